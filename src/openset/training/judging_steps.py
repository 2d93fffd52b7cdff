"""`Trainer.validate`, `test` and `predict`, on a finished model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openset.model.metrics import compute_metrics
from openset.model.new_data import UNKNOWN
from openset.runtime.processes import Processes
from openset.stages.heads.linear import LinearHead
from openset.stages.pipeline import Verdicts
from openset.training.batches import Batch
from openset.training.judging_batches import Inputs
from openset.training.network import NetworkTraining


class JudgingSteps(NetworkTraining):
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
            batch, embeddings = self._embedded(batch)
            head = self.model.pipeline.head
            if isinstance(head, LinearHead):
                logits = head.linear(self.model.pipeline.scaled(embeddings)).float()
                losses = head.loss(logits, batch.labels)
            else:
                logits = (
                    self.model.pipeline.scores(embeddings).head.probabilities.clamp_min(1e-6).log()
                )
                logits = functional.pad(logits, (0, 1), value=logits.min().item())  # the catch-all
                losses = functional.nll_loss(logits, batch.labels, reduction="none")
            self.note_validated(batch, losses, logits.argmax(1) == batch.labels)

    def on_validation_epoch_end(self) -> None:
        if self._validated:
            super().on_validation_epoch_end()

    def test_step(self, batch: Any, batch_idx: int) -> None:
        """A label that is negative, or past the last class, is an unknown."""
        batch, embeddings = self._embedded(batch)
        is_known = (batch.labels >= 0) & (batch.labels < len(self.model.classes))
        columns = batch.rows, batch.labels.masked_fill(~is_known, UNKNOWN)
        self._tested.append(
            [column.cpu() for column in (*columns, *self.model.pipeline(embeddings))]
        )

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
            return [vars(one) for one in self.model.judge_samples(batch.samples, None)]
        verdicts: Verdicts = self(batch if isinstance(batch, Tensor) else batch[0])
        return verdicts

    def _embedded(self, batch: Any) -> tuple[Batch, Tensor]:
        """From the data module, or images and labels from the user's own loader."""
        self.model.require_fitted()
        if isinstance(batch, Batch):
            return batch, self.model.encoder.embed_values(batch.pixels).float()
        images, labels = batch
        start, self._rows_seen = self._rows_seen, self._rows_seen + len(labels)
        rows = torch.arange(start, self._rows_seen) * self.trainer.world_size + self.global_rank
        return Batch(images, labels, rows), self.model.encoder(images).float()
