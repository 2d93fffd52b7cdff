"""Reads and embeds every input, also those that training would drop."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from openset.config.schema import Config
from openset.data.exclusions import without_listed
from openset.data.modality import Modality
from openset.data.names import in_order
from openset.data.sample import Checked, Sample
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine
from openset.engine.torch_runtime import TorchRuntime
from openset.planning.classes import choose_classes
from openset.planning.training_data import TrainingData
from openset.runtime.devices import choose_device
from openset.runtime.messages import quiet


@dataclass
class Collection:
    """The first `n_training` rows are the training part's readable inputs. Test inputs follow."""

    modality: Modality
    checked: list[Checked]
    embeddings: Tensor
    n_training: int
    unreadable: dict[Sample, str]


def collect(data: Any, config: Config) -> Collection:
    loaded = TrainingData(data, config, choose_device(config.device))
    modality, classes = loaded.encoder.modality, in_order(s.label for s in loaded.samples)
    with quiet():
        usable = loaded.check()
        # Read again, since a table's rows have values only once its columns are known.
        training = modality.read_data(data, "train", config, config.data_root, ())
        training = choose_classes(without_listed(training, config.exclude), config)[0]
        test = []
        if modality.has_test_part(data):
            test = modality.read_data(data, "test", config, config.data_root, classes)
    embeddings = loaded.embed(usable)
    done = {
        (c.sample.name, c.sample.label): (c, row) for c, row in zip(usable, embeddings, strict=True)
    }
    read = {s: done.pop((s.name, s.label)) for s in training if (s.name, s.label) in done}
    rest, unreadable = _read(loaded.runtime, [s for s in (*training, *test) if s not in read])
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
