"""The batches of `Trainer.validate`, `test` and `predict`."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from openset.data.sample import Sample
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.new_data import UNKNOWN, labels_of, read_data, report_seen
from openset.model.recognising import NEW, Recogniser
from openset.training.batches import Batch, already_collated


class Labelled(Dataset[Batch]):
    def __init__(self, model: OpenSetClassifier, samples: Sequence[Sample], labels: Tensor) -> None:
        self._modality, self._samples, self._labels = model.modality, samples, labels

    def __len__(self) -> int:
        return len(self._samples)

    def __getitems__(self, rows: list[int]) -> Batch:
        values = np.stack([self._modality.read(self._samples[row]) for row in rows])
        return Batch(torch.from_numpy(values), self._labels[rows], torch.tensor(rows))


def validation_part(model: OpenSetClassifier, data: Any) -> DataLoader[Batch]:
    """The examples that were held out for validation while the backbone trained."""
    samples, labels, rows = _recognised(model, data, "train")
    wanted = (rows != NEW) & (model.examples.roles[rows] == Role.TUNE)
    if not wanted.any():
        raise OpenSetError("the data has none of the model's validation examples; use Trainer.test")
    return _loader(model, samples, labels, wanted)


def test_part(model: OpenSetClassifier, data: Any) -> DataLoader[Batch]:
    """What `evaluate` would measure."""
    samples, labels, rows = _recognised(model, data, "test")
    is_new = (rows == NEW) | ~model.examples.used[rows]
    report_seen(int((~is_new).sum()), len(samples))
    return _loader(
        model, samples, labels.masked_fill(labels == len(model.classes), UNKNOWN), is_new
    )


def prediction_rows(model: OpenSetClassifier, data: Any) -> DataLoader[Any]:
    """Of the test part where there is one, and otherwise of every input."""
    try:
        has_test_part = model.modality.has_test_part(data)
    except OpenSetError:  # it has no labels
        has_test_part = False
    root = model.config.data_root
    found = (
        read_data(model, data, "test", root)
        if has_test_part
        else model.modality.read_inputs(data, root)
    )
    samples: Any = list(found)
    return DataLoader(samples, batch_size=model.batch_size, collate_fn=Inputs)


class Inputs:
    """A batch of samples, which Lightning is not to look into."""

    def __init__(self, samples: list[Sample]) -> None:
        self.samples = samples


def _recognised(
    model: OpenSetClassifier, data: Any, part: Any
) -> tuple[list[Sample], Tensor, Tensor]:
    checked = model.modality.check(read_data(model, data, part, model.config.data_root))
    samples = [one.sample for one in checked]
    labels = labels_of(model, samples, negatives=True)
    return samples, labels, Recogniser(model.examples).rows_of(checked, labels)


def _loader(
    model: OpenSetClassifier, samples: list[Sample], labels: Tensor, wanted: Tensor
) -> DataLoader[Batch]:
    dataset = Labelled(model, list(compress(samples, wanted)), labels[wanted])
    return DataLoader(dataset, batch_size=model.batch_size, collate_fn=already_collated)  # type: ignore[arg-type]
