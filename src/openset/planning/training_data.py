"""The first steps of `train`, `audit` and `compare`: load, check and embed the training part."""

from copy import deepcopy
from itertools import filterfalse
from typing import Any

import torch
from torch import Tensor, nn

from openset.backbones.encoders import encoder_kind
from openset.config.schema import Config
from openset.data.exclusions import without_listed
from openset.data.named_sets import is_named_set
from openset.data.sample import Checked
from openset.engine.torch_runtime import TorchRuntime, embed_checked
from openset.model.classifier import OpenSetClassifier
from openset.planning.classes import choose_classes
from openset.planning.inheritance import learned_classes
from openset.runtime.devices import memory_advice
from openset.runtime.processes import ALONE, Processes


class TrainingData:
    """The samples of the known classes, and an encoder that was made for them.

    All three commands prepare an input alike, and so find each other's embeddings in the cache.
    """

    def __init__(
        self,
        data: Any,
        config: Config,
        device: torch.device,
        own_backbone: nn.Module | None = None,
        source: OpenSetClassifier | None = None,
        processes: Processes = ALONE,
    ) -> None:
        """`source` is the model whose backbone is reused."""
        kind = encoder_kind(config)
        if processes.size > 1 and is_named_set(data):  # one process downloads; the others wait
            processes.run_on_first(lambda: len(kind.modality_kind.read_for_training(data, config)))
        found = kind.modality_kind.read_for_training(data, config)
        kept = without_listed(found, config.exclude)
        self.excluded = list(filterfalse(set(kept).__contains__, found)) if config.exclude else []
        learned = learned_classes(source) if source else ()
        self.samples, self.unknown_classes = choose_classes(kept, config, learned)

        self.encoder = (
            deepcopy(source.encoder) if source else kind.start(config, self.samples, own_backbone)
        )
        self.chosen_settings = self.encoder.chosen_settings()
        self._config, self._processes = config.model_copy(update=self.chosen_settings), processes
        self.encoder.follow(self._config)
        with memory_advice():  # a backbone that fails does so before the long work
            self.encoder.to(device).count_features()
        self.runtime = TorchRuntime(self.encoder, self._config)
        self.backbone_trained = bool(source and source.history.backbone_trained)

    def check(self) -> list[Checked]:
        """The usable samples. The modality adapts to them, unless the backbone has trained."""
        return self.encoder.modality.check_for_training(
            self.samples, self._config, self._processes.share, may_adapt=not self.backbone_trained
        )

    def embed(self, checked: list[Checked]) -> Tensor:
        """With the weights that a run starts from, which the next run will have too."""
        return embed_checked(self.runtime, checked, self.runtime.open_cache(), self._processes)
