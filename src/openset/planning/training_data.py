"""Loads, checks and embeds the samples that a run is made from."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import filterfalse
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder, encoder_kind
from openset.backbones.weights import last_layer_among
from openset.config.schema import Config
from openset.data.exclusions import without_listed
from openset.data.named_sets import is_named_set
from openset.data.sample import Array, Checked, Sample
from openset.data.sources import Data
from openset.engine.torch_runtime import embed_checked, runtime_for
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.planning.classes import choose_classes, of_same_classes
from openset.planning.inheritance import learned_classes
from openset.planning.unseen import has_trained_on, is_all_unseen, read_unseen
from openset.runtime.devices import memory_advice
from openset.runtime.messages import counted, log, quiet
from openset.runtime.processes import ALONE, Processes


class TrainingData:
    """The samples of the known classes, and an encoder that was made for them.

    `train`, `audit` and `compare` prepare inputs alike, and so share their cached embeddings.
    """

    def __init__(
        self,
        data: Any,
        config: Config,
        device: torch.device,
        own_backbone: nn.Module | None = None,
        source: OpenSetClassifier | None = None,
        processes: Processes = ALONE,
        classes: Sequence[str] = (),
    ) -> None:
        """`source` is the model whose backbone is reused.

        `own_backbone` may be a whole encoder, of a classifier that has these `classes` alone.
        """
        kind = encoder_kind(config)
        if processes.size > 1 and is_named_set(data):  # one process downloads; the others wait
            processes.run_on_first(lambda: len(kind.modality_kind.read_for_training(data, config)))
        found = kind.modality_kind.read_for_training(data, config)
        kept = without_listed(found, config.exclude)
        self.excluded = list(filterfalse(set(kept).__contains__, found)) if config.exclude else []
        learned = learned_classes(source) if source else ()
        self.samples, self.unknown_classes = choose_classes(kept, config, learned, classes)
        self._data = Data.of(data)
        self._unseen: set[Sample] = set()

        if source or isinstance(own_backbone, Encoder):
            self.encoder = deepcopy(source.encoder) if source else cast(Encoder, own_backbone)
        else:
            self.encoder = kind.start(config, self.samples, own_backbone)
        self.chosen_settings = self.encoder.chosen_settings()
        self._config, self._processes = config.model_copy(update=self.chosen_settings), processes
        self.encoder.follow(self._config)
        with memory_advice():  # a backbone that fails does so before the long work
            self.encoder.to(device).count_features()
        self.runtime = runtime_for(self.encoder, self._config)
        self.backbone_trained = bool(classes or (source and source.history.backbone_trained))

    def add_unseen(self, why: str) -> None:
        """For a network that has trained on the samples: others, which can set its threshold."""
        found = without_listed(
            read_unseen(self._data, self._config, why), self._config.exclude, is_test=True
        )
        self._unseen = set(added := of_same_classes(found, self.samples, self._config))
        if not added:
            raise OpenSetError("the unseen images have none of the known classes")
        log.info("The threshold comes from %s.", counted(len(added), "unseen image"))
        self.samples += added  # last, so that a copy of a training image counts as that image

    def unseen_among(self, checked: list[Checked]) -> Array | None:
        mask = np.array([one.sample in self._unseen for one in checked])
        if self._unseen and not mask.any():
            raise OpenSetError(
                "every unseen image is unreadable, or is also a training image. If the network "
                "has seen none of DATA, give DATA itself as --unseen"
            )
        return mask if self._unseen else None

    def check_and_embed(self, *, is_brought: bool) -> tuple[list[Checked], Tensor | None]:
        """A network that the user has brought, with its weights, may have trained on this data."""
        may_know = is_brought and not is_all_unseen(self._data)
        if may_know and self._data.unseen is not None:
            self.add_unseen("")
        checked = self.check()
        if self._config.mode == "scratch":
            return checked, None
        embeddings = self.embed(checked)
        layer = last_layer_among(self.encoder.unused_weights, self.encoder.count_features())
        self.encoder.unused_weights = {}
        n_classes = len({one.label for one in self.samples}) + len(self.unknown_classes)
        if (
            may_know
            and not self._unseen
            and has_trained_on(self._data, checked, embeddings, layer, n_classes)
        ):
            log.warning(
                "Your network seems to have trained on these classes. To keep its own answers and "
                "preprocessing, use `openset wrap`."
            )
            self.add_unseen("your network seems to have trained on these images")
            with quiet(logging.WARNING):
                return self.check_and_embed(is_brought=False)
        return checked, embeddings

    def check(self) -> list[Checked]:
        """The usable samples. The modality adapts to them, unless the backbone has trained."""
        return self.encoder.modality.check_for_training(
            self.samples, self._config, self._processes.share, may_adapt=not self.backbone_trained
        )

    def embed(self, checked: list[Checked]) -> Tensor:
        """With the weights that a run starts from, which the next run will have too."""
        return embed_checked(self.runtime, checked, self.runtime.open_cache(), self._processes)

    def excluded_hashes(self) -> list[int]:
        """Of those that can be read. The user has already been told of the others."""
        if self.excluded:
            with quiet(logging.ERROR), suppress(OpenSetError):
                reader = deepcopy(self.encoder.modality)  # checking adapts it
                share = self._processes.share
                checked = reader.check_for_training(
                    self.excluded, self._config, share, may_adapt=False
                )
                return [digest for one in checked for digest in one.digests]
        return []
