"""Finds a backbone's family in the table, and builds the network that a run starts from."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

from torch import nn

from openset.backbones.base import Architecture
from openset.backbones.weights import load_weights
from openset.config.methods import BACKBONE_FAMILIES
from openset.config.schema import CUSTOM_BACKBONE, Config, Mode
from openset.errors import OpenSetError

_WITHOUT_DOWNLOAD = (
    "Run once with a network connection, or pass a copy with --weights FILE. `train` can also "
    "reuse a model's with --from MODEL, or start from scratch with --backbone small-cnn."
)


def find_architecture(config: Config) -> Architecture:
    if config.backbone == CUSTOM_BACKBONE:
        raise OpenSetError(
            "this model has a backbone of your own; pass it in Python: load(path, backbone=module)"
        )
    family = next(f for f in BACKBONE_FAMILIES.names if fnmatchcase(config.backbone, f))
    architecture: Architecture = BACKBONE_FAMILIES.load(family)(config)
    return architecture


def trains_with_muon(config: Config) -> bool:
    is_ours = config.mode == "scratch" and config.backbone != CUSTOM_BACKBONE
    return is_ours and find_architecture(config).trains_with_muon


def choose_mode(architecture: Architecture) -> Mode:
    config = architecture.config
    has_weights = bool(config.weights) or architecture.has_published_weights
    if not has_weights and config.mode in ("frozen", "finetune"):
        raise OpenSetError(
            f"{config.backbone} has no pretrained weights, so its mode cannot be {config.mode}; "
            "train it from scratch, or give --weights FILE or --from MODEL"
        )
    return config.mode or ("frozen" if has_weights else "scratch")


def starting_network(architecture: Architecture, size: int) -> nn.Module:
    """The network with the weights that its mode starts from."""
    config = architecture.config
    if config.weights or choose_mode(architecture) == "scratch":
        network = architecture.build(size, download=False)
        if config.weights:
            load_weights(network, config.weights, architecture)
        return network
    with downloading(config.backbone, _WITHOUT_DOWNLOAD):
        return architecture.build(size, download=True)


@contextmanager
def downloading(name: str, advice: str) -> Iterator[None]:
    try:
        yield
    except OpenSetError:
        raise
    except Exception as error:  # each hub client has its own errors
        cause = str(error).strip().partition("\n")[0]
        raise OpenSetError(f"could not get the weights of {name} ({cause})\n{advice}") from error
