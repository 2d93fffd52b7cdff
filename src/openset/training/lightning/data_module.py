"""DATA for a user's own Lightning `Trainer`."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from openset.data.sample import Sample
from openset.data.sources import check_data
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.measuring.labelled import labels_of, read_data, report_seen
from openset.metrics.figures import UNKNOWN
from openset.model.classifier import OpenSetClassifier
from openset.runtime.files import PATH_TYPES
from openset.training.lightning.evaluation_steps import EvaluationSteps, Inputs


class OpenSetDataModule(LightningDataModule):
    """Any form of DATA. Classes, splits and batches follow the config of the `OpenSetModule`."""

    def __init__(self, data: Any) -> None:
        super().__init__()
        if isinstance(data, PATH_TYPES):
            check_data(data)
        self.data = data

    def train_dataloader(self) -> Any:
        return self._module().train_dataloader()

    def val_dataloader(self) -> Any:
        module = self._module()
        if module.trainer.state.fn == "fit":
            return module.val_dataloader()
        return _validation_part(module.model, self.data) if module.has_validation_part else [0]

    def test_dataloader(self) -> Any:
        return _test_part(self._module().model, self.data)

    def predict_dataloader(self) -> Any:
        return _prediction_rows(self._module().model, self.data)

    def _module(self) -> EvaluationSteps:
        module = self.trainer and self.trainer.lightning_module
        if not isinstance(module, EvaluationSteps):
            raise OpenSetError("pass this data module to a Trainer, with an OpenSetModule")
        return module


def _validation_part(model: OpenSetClassifier, data: Any) -> DataLoader[Any]:
    """The examples that were held out for validation while the backbone trained."""
    samples, labels, rows = _recognised(model, data, "train")
    wanted = (rows != NEW) & (model.examples.roles[rows] == Role.TUNE)
    if not wanted.any():
        raise OpenSetError("the data has none of the model's validation examples; use Trainer.test")
    return _loader(model, compress(zip(samples, labels.tolist(), strict=True), wanted))


def _test_part(model: OpenSetClassifier, data: Any) -> DataLoader[Any]:
    """What `evaluate` would measure."""
    samples, labels, rows = _recognised(model, data, "test")
    is_new = (rows == NEW) | ~model.examples.used[rows]
    report_seen(int((~is_new).sum()), len(samples))
    return _loader(model, compress(zip(samples, labels.tolist(), strict=True), is_new))


def _prediction_rows(model: OpenSetClassifier, data: Any) -> DataLoader[Any]:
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
    return samples, labels, DuplicateIndex(model.examples).rows_of(checked, labels)


def _loader(model: OpenSetClassifier, labelled: Iterable[tuple[Sample, int]]) -> DataLoader[Any]:
    entries: Any = list(enumerate(labelled))
    return DataLoader(entries, batch_size=model.batch_size, collate_fn=Inputs)
