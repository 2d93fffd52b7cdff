"""Reads and embeds every input, also those that training would drop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from openset.backbones.encoders import encoder_kind
from openset.config.schema import Config
from openset.data.exclusions import without_listed
from openset.data.modality import Modality
from openset.data.names import in_order
from openset.data.sample import Checked, Sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine
from openset.engine.torch_runtime import TorchRuntime, embed_checked
from openset.runtime.devices import choose_device
from openset.runtime.memory import memory_advice
from openset.runtime.messages import quiet
from openset.runtime.processes import ALONE
from openset.training.classes import choose_classes


@dataclass
class Collection:
    """The training part's readable inputs come first, in their order, and then the test part's."""

    modality: Modality
    checked: list[Checked]
    embeddings: Tensor
    n_training: int
    unreadable: dict[Sample, str]


def collect(data: Any, config: Config) -> Collection:
    kind, device = encoder_kind(config), choose_device(config.device)

    def chosen(samples: Sequence[Sample]) -> list[Sample]:
        return choose_classes(without_listed(samples, config.exclude), config)[0]

    samples = chosen(kind.modality_kind.read_for_training(data, config))
    encoder = kind.start(config, samples, None)
    encoder.follow(config)
    with memory_advice():
        encoder.to(device).count_features()
    modality, classes = encoder.modality, in_order(sample.label for sample in samples)

    # The check is that of `train`, so that both prepare an input alike and share the cache.
    with quiet():
        usable = modality.check_for_training(samples, config, ALONE.share, may_adapt=True)
        training = chosen(modality.read_data(data, "train", config, config.data_root, ()))
        test = []
        if modality.has_test_part(data):
            test = modality.read_data(data, "test", config, config.data_root, classes)
    runtime = TorchRuntime(encoder, config)
    embeddings = embed_checked(runtime, usable, runtime.open_cache())
    done = {
        (c.sample.name, c.sample.label): (c, row) for c, row in zip(usable, embeddings, strict=True)
    }
    read = {s: done.pop((s.name, s.label)) for s in training if (s.name, s.label) in done}
    rest, unreadable = _read(runtime, [s for s in (*training, *test) if s not in read])
    read |= rest

    checked, rows = zip(*(read[s] for s in (*training, *test) if s in read), strict=True)
    n_training = sum(sample in read for sample in training)
    return Collection(modality, list(checked), torch.stack(rows), n_training, unreadable)


def _read(
    runtime: TorchRuntime, samples: list[Sample]
) -> tuple[dict[Sample, tuple[Checked, Tensor]], dict[Sample, str]]:
    if not samples:
        return {}, {}
    runtime.report_device()
    decoder = Decoder(runtime.encoder.modality, checks=True)
    embedded = Engine(decoder, runtime, runtime.open_cache()).collect(samples)
    pairs = zip(embedded.rows, torch.from_numpy(embedded.embeddings), strict=True)
    read = {samples[row]: (embedded.checks[row], embedding) for row, embedding in pairs}
    return read, {samples[row]: error for row, error in embedded.errors.items()}
