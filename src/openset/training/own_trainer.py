"""The steps of `train`, as a module and a data module for a user's own Lightning `Trainer`."""

from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn
from torch.nn import functional

from openset.config.merging import ConfigSource
from openset.data.sources import check_data
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.file import RECORD_KEY, STATE_PREFIX, record_in, stored_record
from openset.model.metrics import compute_metrics
from openset.model.new_data import UNKNOWN
from openset.model.opening import model_in, read_model
from openset.runtime.files import PATH_TYPES, StrPath
from openset.runtime.messages import quiet
from openset.runtime.processes import Processes
from openset.stages.heads.linear import LinearHead
from openset.stages.pipeline import Verdicts
from openset.training.batches import Batch
from openset.training.finish import finish
from openset.training.judging import Inputs, prediction_rows, test_part, validation_part
from openset.training.network import NetworkTraining
from openset.training.preparing import prepare
from openset.training.resuming import take_up
from openset.training.settling import settle_config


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
        return validation_part(module.model, self.data) if module.has_validation_part else [0]

    def test_dataloader(self) -> Any:
        return test_part(self._module().model, self.data)

    def predict_dataloader(self) -> Any:
        return prediction_rows(self._module().model, self.data)

    def _module(self) -> "OpenSetModule":
        module = self.trainer and self.trainer.lightning_module
        if not isinstance(module, OpenSetModule):
            raise OpenSetError("pass this data module to a Trainer, with an OpenSetModule")
        return module


class OpenSetModule(NetworkTraining):
    """Trains on an `OpenSetDataModule`, then fits and calibrates as `Trainer.fit` ends.

    `config` is a YAML path, a mapping or a `Config`, and `options` override its keys. `backbone`
    is a name or your own module. `source` is a model whose backbone is reused.
    """

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        backbone: nn.Module | str | None = None,
        source: OpenSetClassifier | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.config = settle_config([config, options], backbone, source)
        self._frozen = self.config.mode == "frozen"
        self._tested: list[list[Tensor]] = []
        # In a tuple, torch does not take these for submodules.
        self._given = backbone if isinstance(backbone, nn.Module) else None, source

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: StrPath,
        map_location: torch.device | str = "cpu",
        *,
        backbone: nn.Module | None = None,
        **ignored: Any,
    ) -> Self:
        """Open a model file. It is read with `weights_only=True`, whatever is passed."""
        model = read_model(checkpoint_path, backbone)
        module = cls(source=model)
        module._given = backbone, model
        module.config, module.classifier = model.config, model
        module._frozen = model.config.mode == "frozen"
        return module.to(map_location or "cpu").eval()

    def forward(self, images: Tensor) -> Verdicts:
        """`images` is batch x 3 x size x size, from 0 to 1."""
        verdicts: Verdicts = self.model(images)
        return verdicts

    def setup(self, stage: str) -> None:
        self._rows_seen = 0
        if stage != "fit":
            return
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, OpenSetDataModule):
            raise OpenSetError("calibration needs an OpenSetDataModule's splits; pass one to fit")
        (backbone, source), device = self._given, self.trainer.strategy.root_device
        self.adopt(prepare(data.data, self.config, backbone, self.classifier or source, device))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.trainer.state.fn == "fit":
            take_up(self.run, record_in(checkpoint))
            return
        # `ckpt_path` of `validate`, `test` or `predict`, whose weights Lightning loads next.
        self.classifier = model_in(checkpoint, self._given[0]).to(self.device)
        others = {k: v for k, v in self.state_dict().items() if not k.startswith(STATE_PREFIX)}
        saved = checkpoint["state_dict"]
        checkpoint["state_dict"] = {
            k: saved[k] for k in saved if k.startswith(STATE_PREFIX)
        } | others

    def on_fit_end(self) -> None:
        """The files that the trainer kept lack the threshold, which is set only now."""
        best: set[str] = set()
        last: set[str] = set()
        for callback in self.trainer.checkpoint_callbacks:
            is_monitored = getattr(callback, "monitor", None) is not None
            (best if is_monitored else last).add(getattr(callback, "best_model_path", ""))
            last.add(getattr(callback, "last_model_path", ""))
        super().on_fit_end()
        processes = Processes.current()
        for path in processes.run_on_first(lambda: sorted(best - last - {""})):
            self._finish_checkpoint(path)
        finish(self.run, self.logger)
        self.eval()
        for path in sorted(last - {""}):
            self.trainer.save_checkpoint(path)

    def _finish_checkpoint(self, path: str) -> None:
        """Fit and calibrate that epoch's network, and then return to this one."""
        strategy, own_state = self.trainer.strategy, deepcopy(self.state_dict())
        load = partial(strategy.checkpoint_io.load_checkpoint, path, weights_only=False)
        checkpoint = Processes.current().run_on_first(load)  # this very run wrote it
        self.load_state_dict(checkpoint["state_dict"])
        self.to(strategy.root_device).finish_side_tasks()
        with quiet():
            finish(self.run)
        checkpoint["state_dict"] = self.state_dict()
        history = checkpoint[RECORD_KEY]["history"]
        checkpoint[RECORD_KEY] = stored_record(self.model.record) | {"history": history}
        strategy.save_checkpoint(checkpoint, path)
        self.load_state_dict(own_state)
        self.to(strategy.root_device)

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
        return self.forward(batch if isinstance(batch, Tensor) else batch[0])

    def _embedded(self, batch: Any) -> tuple[Batch, Tensor]:
        """From the data module, or images and labels from the user's own loader."""
        self.model.require_fitted()
        if isinstance(batch, Batch):
            return batch, self.model.encoder.embed_values(batch.pixels).float()
        images, labels = batch
        start, self._rows_seen = self._rows_seen, self._rows_seen + len(labels)
        rows = torch.arange(start, self._rows_seen) * self.trainer.world_size + self.global_rank
        return Batch(images, labels, rows), self.model.encoder(images).float()

    # A frozen backbone has nothing to train, but a trainer insists on a batch before it ends.

    def train_dataloader(self) -> Any:
        return [0] if self._frozen else super().train_dataloader()

    def val_dataloader(self) -> Any:
        return [] if self._frozen else super().val_dataloader()

    def configure_optimizers(self) -> Any:
        return None if self._frozen else super().configure_optimizers()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        self.trainer.should_stop |= self._frozen
        return -1 if self._frozen else super().on_train_batch_start(batch, batch_idx)

    def on_train_epoch_end(self) -> None:
        if not self._frozen:
            super().on_train_epoch_end()
