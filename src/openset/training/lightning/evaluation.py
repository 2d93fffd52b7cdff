"""`Trainer.validate`, `test` and `predict`, and the data module that feeds them.

They run in the precision that the model was calibrated in. The trainer's is for training alone.
"""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from openset.data.sample import Sample
from openset.data.sources import check_data
from openset.data.splits import Origin, validation_role
from openset.engine.engine import refuse_changed
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.measuring.labelled import labels_of, read_data, report_seen
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.model.classifier import OpenSetClassifier
from openset.runtime.devices import true_float32
from openset.runtime.files import PATH_TYPES
from openset.runtime.processes import Processes
from openset.stages.heads.linear import LinearHead
from openset.stages.pipeline import Verdicts
from openset.training.lightning.network import NetworkTraining


class Inputs:
    """A batch of samples for the engine, which Lightning is not to look into."""

    def __init__(self, entries: list[tuple[int, tuple[Sample, int]]]) -> None:
        self.rows = [row for row, _ in entries]
        self.samples = [sample for _, (sample, _) in entries]
        self.labels = [label for _, (_, label) in entries]


class EvaluationSteps(NetworkTraining):
    def setup(self, stage: str) -> None:
        self._tested: list[list[Tensor]] = []
        self._rows_seen = 0

    @property
    def has_validation_part(self) -> bool:
        return self.model.history.backbone_trained

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        if self.trainer.state.fn == "fit":
            super().validation_step(batch, batch_idx)
        elif isinstance(batch, int):
            # A frozen run validated on a fold, which the finished model has since been fitted on.
            curves = self.model.history.curves[-1:]
            figures = {k: v for point in curves for k, v in point.items() if k.startswith("val_")}
            self.log_dict(figures, batch_size=1)
        else:
            rows, labels, embeddings = self._embedded(batch)
            with true_float32(self.model.device):
                self.note_validated(rows, labels, *self._losses_and_hits(embeddings, labels))

    def _losses_and_hits(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        pipeline = self.model.pipeline
        if isinstance(head := pipeline.head, LinearHead):
            logits = head.linear(pipeline.scaled(embeddings))
            return head.loss(logits, labels), logits.argmax(1) == labels
        logits = pipeline.scores(embeddings).head.probabilities.clamp_min(1e-6).log()
        logits = functional.pad(logits, (0, 1), value=logits.min().item())  # the catch-all
        return functional.nll_loss(logits, labels, reduction="none"), logits.argmax(1) == labels

    def on_validation_epoch_end(self) -> None:
        if self._validated:
            super().on_validation_epoch_end()

    def test_step(self, batch: Any, batch_idx: int) -> None:
        """A label that is negative, or past the last class, is an unknown."""
        rows, labels, embeddings = self._embedded(batch)
        is_known = (labels >= 0) & (labels < len(self.model.classes))
        columns = rows, labels.masked_fill(~is_known, UNKNOWN), *self.model.pipeline(embeddings)
        self._tested.append([column.cpu() for column in columns])

    def on_test_epoch_end(self) -> None:
        parts = [part for mine in Processes.current().gather(self._tested) for part in mine]
        self._tested = []
        rows, truth, *columns = map(torch.cat, zip(*parts, strict=True))
        # DDP pads the set with repeats; each row counts once.
        once = torch.from_numpy(np.unique(rows, return_index=True)[1])
        metrics = compute_metrics(Verdicts(*columns).take(once), truth[once], self.model.classes)
        shares = {f"test_{name}": v for name, v in metrics.items() if isinstance(v, float)}
        self.log_dict(shares, sync_dist=True)

    def predict_step(self, batch: Any, batch_idx: int) -> Verdicts | list[dict[str, Any]]:
        """The fields of each `Prediction` for a data module; `Verdicts` for a batch of tensors."""
        if isinstance(batch, Inputs):
            return [one.as_row() for one in self.model.predict_samples(batch.samples, None)]
        images = batch if isinstance(batch, Tensor) else batch[0]
        verdicts: Verdicts = self.model.pipeline(self.model.runtime.embed_tensor(images))
        return verdicts

    def _embedded(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Rows, labels and embeddings, from the data module or from the user's own loader."""
        self.model.require_fitted()
        if isinstance(batch, Inputs):
            rows, labels = torch.tensor(batch.rows), torch.tensor(batch.labels)
            parts = list(self.model.engine.stream(batch.samples))
            for part in parts:
                refuse_changed(part.errors_by_name)
            embeddings = torch.cat([torch.from_numpy(part.embeddings) for part in parts])
        else:
            images, labels = batch
            start, self._rows_seen = self._rows_seen, self._rows_seen + len(labels)
            rows = torch.arange(start, self._rows_seen) * self.trainer.world_size + self.global_rank
            embeddings = self.model.runtime.embed_tensor(images)
        device = self.model.device
        return rows.to(device), labels.to(device), embeddings.to(device)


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
    roles, is_of_training = model.examples.roles, model.examples.origins == Origin.TRAINING
    wanted = (rows != NEW) & (roles[rows] == validation_role(roles[is_of_training]))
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
