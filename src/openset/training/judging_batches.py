"""The batches of `Trainer.validate`, `test` and `predict`."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from openset.data.sample import Sample
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.new_data import UNKNOWN, labels_of, read_data, report_seen
from openset.model.recognising import NEW, Recogniser


class Inputs:
    """A batch of samples for the engine, which Lightning is not to look into."""

    def __init__(self, entries: list[tuple[int, tuple[Sample, int]]]) -> None:
        self.rows = [row for row, _ in entries]
        self.samples = [sample for _, (sample, _) in entries]
        self.labels = [label for _, (_, label) in entries]


def validation_part(model: OpenSetClassifier, data: Any) -> DataLoader[Any]:
    """The examples that were held out for validation while the backbone trained."""
    samples, labels, rows = _recognised(model, data, "train")
    wanted = (rows != NEW) & (model.examples.roles[rows] == Role.TUNE)
    if not wanted.any():
        raise OpenSetError("the data has none of the model's validation examples; use Trainer.test")
    return _loader(model, compress(zip(samples, labels.tolist(), strict=True), wanted))


def test_part(model: OpenSetClassifier, data: Any) -> DataLoader[Any]:
    """What `evaluate` would measure."""
    samples, labels, rows = _recognised(model, data, "test")
    is_new = (rows == NEW) | ~model.examples.used[rows]
    report_seen(int((~is_new).sum()), len(samples))
    return _loader(model, compress(zip(samples, labels.tolist(), strict=True), is_new))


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
    return _loader(model, ((sample, UNKNOWN) for sample in found))


def _recognised(
    model: OpenSetClassifier, data: Any, part: Any
) -> tuple[list[Sample], Tensor, Tensor]:
    checked = model.modality.check(read_data(model, data, part, model.config.data_root))
    samples = [one.sample for one in checked]
    labels = labels_of(model, samples, negatives=True)
    return samples, labels, Recogniser(model.examples).rows_of(checked, labels)


def _loader(model: OpenSetClassifier, labelled: Iterable[tuple[Sample, int]]) -> DataLoader[Any]:
    entries: Any = list(enumerate(labelled))
    return DataLoader(entries, batch_size=model.batch_size, collate_fn=Inputs)
