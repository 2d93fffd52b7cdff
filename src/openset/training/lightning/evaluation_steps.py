"""`Trainer.validate`, `test` and `predict`, on a finished model.

They run in the precision that the model was calibrated in. The trainer's is for training alone.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openset.data.sample import Sample
from openset.engine.engine import refuse_changed
from openset.metrics.figures import UNKNOWN, compute_metrics
from openset.runtime.devices import true_float32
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
            return [vars(one) for one in self.model.predict_samples(batch.samples, None)]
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
