"""The Lightning adapter: the modules, and the trainer that `train` sets up."""

from openset.training.lightning.importing import transformers_deferred

with transformers_deferred():
    import torchmetrics  # noqa: F401
