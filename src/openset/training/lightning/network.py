"""Trains a prepared run's backbone by gradient."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric

from openset.backbones.encoders import as_images
from openset.backbones.families import trains_with_muon
from openset.config.methods import AUXILIARY_TASKS
from openset.config.options import SoftmaxOptions
from openset.data.splits import Role
from openset.errors import NotFittedError, OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.file import RECORD_KEY, stored_record
from openset.planning.preparing import Run
from openset.runtime.processes import Processes
from openset.stages.examples import take_rows
from openset.stages.heads.linear import LinearHead
from openset.stages.heads.softmax import SoftmaxHead
from openset.training.augment import augment
from openset.training.auxiliary_task import AuxiliaryTask
from openset.training.batches import Batch, training_batches, validation_batches
from openset.training.optimiser import depths_of, make_optimiser, make_schedule
from openset.vectors.geometry import balancing_weights

BEST_KEY = "openset_best"


class NetworkTraining(LightningModule):
    """Its attributes' names are keys in the checkpoints of unfinished runs."""

    def __init__(self) -> None:
        super().__init__()
        self.classifier: OpenSetClassifier | None = None
        self.stand_in: LinearHead | None = None  # trains in place of a head that has no loss
        self.train_loss = MeanMetric(nan_strategy="disable")
        self.train_accuracy = MeanMetric(nan_strategy="disable")
        self._validated: list[Tensor] = []
        self._best: dict[str, Any] = {}
        self._steps_taken = 0
        self._fixed: list[nn.Parameter] = []

    def adopt(self, run: Run) -> Self:
        self.run, self.classifier, self.stand_in = run, run.model, None
        kinds = {
            n: kind for n, kind in AUXILIARY_TASKS.load_all().items() if kind.is_needed(run.model)
        }
        if not run.model.pipeline.head.trains_by_gradient:
            task = run.model.pipeline.task
            for kind in kinds.values():
                task = replace(task, n_classes=kind.n_classes or task.n_classes)
            self.stand_in = SoftmaxHead(task, SoftmaxOptions())
        for name in AUXILIARY_TASKS.names:
            self.add_module(name, kinds[name](run.model) if name in kinds else None)
        if run.model.config.mode == "finetune":
            self._start_finetuning(keeps_classes=not any(k.n_classes for k in kinds.values()))
        return self

    def _start_finetuning(self, *, keeps_classes: bool) -> None:
        """A random head would first bend good features to suit itself (Kumar et al. 2022)."""
        plan, embeddings = self.run.plan, self.run.first_embeddings
        if embeddings is not None and keeps_classes:
            rows = plan.roles == Role.FIT
            self._head.cpu().solve(take_rows(embeddings, rows), torch.from_numpy(plan.labels[rows]))
        share, depths = self.model.config.training.fixed_share, depths_of(self.model.encoder)
        self._fixed = [
            p for p, depth in depths.items() if share and depth <= share and p.requires_grad
        ]
        for parameter in self._fixed:
            parameter.requires_grad_(False)

    @property
    def model(self) -> OpenSetClassifier:
        if self.classifier is None:
            raise NotFittedError("this module has no classifier before Trainer.fit")
        return self.classifier

    def train_dataloader(self) -> DataLoader[Any]:
        return training_batches(self.run)

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        return validation_batches(self.run)

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise OpenSetError("the learning rate follows a schedule: set max_epochs or max_steps")
        new = nn.ModuleList(
            [self._head, *self.model.auxiliary_networks.values(), *self._auxiliary_tasks]
        )
        config, muon = self.model.config, trains_with_muon(self.model.config)
        optimiser = make_optimiser(config, self.model.encoder, new, int(steps), muon=muon)
        schedule = make_schedule(optimiser, int(steps), self._steps_taken)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        self.train()
        if self.model.config.mode == "finetune":
            # Small batches would give poor statistics, and move what the fixed layers compute.
            for layer in self.model.encoder.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if batch_idx == 0:
            # Seeding each epoch lets a resumed run draw what an unbroken one would.
            place = [self.model.config.seed, self.current_epoch, self.global_rank]
            torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        return None

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images = augment(as_images(batch.pixels), self.model.config.augment)
        losses, correct = self._step(images, batch)
        self.train_loss.update(losses.detach())
        self.train_accuracy.update(correct)
        return losses.mean()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.note_validated(batch.rows, batch.labels, *self._step(as_images(batch.pixels), batch))

    def note_validated(self, rows: Tensor, labels: Tensor, losses: Tensor, correct: Tensor) -> None:
        columns = rows, labels, losses, correct
        self._validated.append(torch.stack([column.float() for column in columns], dim=1).cpu())

    def on_validation_epoch_end(self) -> None:
        gathered = torch.cat(Processes.current().gather(torch.cat(self._validated)))
        self._validated.clear()
        # DDP pads the set with repeats; each row counts once.
        _, labels, losses, correct = gathered[np.unique(gathered[:, 0], return_index=True)[1]].T
        weights = balancing_weights(labels.long())
        metrics = {"val_loss": float(weights @ losses), "val_accuracy": float(weights @ correct)}
        self.log_dict(metrics, prog_bar=True, sync_dist=True)

    def on_train_epoch_end(self) -> None:
        point = {}
        for name in ("train_loss", "train_accuracy"):
            point[name] = float(getattr(self, name).compute())
            getattr(self, name).reset()
        if not np.isfinite(point["train_loss"]):
            raise OpenSetError("the loss became NaN or infinite; lower training.learning_rate")
        self.log_dict(point, prog_bar=True, sync_dist=True)
        logged = self.trainer.callback_metrics
        point |= {key: float(logged[key]) for key in ("val_loss", "val_accuracy") if key in logged}
        self.model.history.curves.append({"epoch": self.current_epoch + 1, **point})

        loss = point.get("val_loss", np.inf)
        if self.model.config.training.keep == "best" and loss < self._best.get("loss", np.inf):
            self._best = {"loss": loss, "state": deepcopy(self.state_dict())}

    def on_fit_end(self) -> None:
        # Unlike `on_train_end`, this also runs when a resumed run has no epoch left.
        self.to(self.trainer.strategy.root_device)
        if self._best:
            self.load_state_dict(self._best["state"])
        self._best, self._steps_taken = {}, 0
        while self._fixed:
            self._fixed.pop().requires_grad_(True)
        self.finish_auxiliary_tasks()

    def finish_auxiliary_tasks(self) -> None:
        for task in self._auxiliary_tasks:
            task.finish(self.model)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD_KEY] = stored_record(self.model.record)
        checkpoint[BEST_KEY] = self._best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.fn == "fit":
            self._best, self._steps_taken = checkpoint.get(BEST_KEY, {}), checkpoint["global_step"]
            checkpoint["lr_schedulers"] = []  # the step alone decides where the schedule stands

    @property
    def _head(self) -> LinearHead:
        return cast(LinearHead, self.stand_in or self.model.pipeline.head)

    @property
    def _auxiliary_tasks(self) -> list[AuxiliaryTask]:
        return [child for child in self.children() if isinstance(child, AuxiliaryTask)]

    def _step(self, images: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        labels = batch.labels
        for task in self._auxiliary_tasks:
            images, labels = task.change_batch(images, labels, batch.rows)
        embeddings = self.model.encoder(images)
        logits = self._head.linear(embeddings).float()
        losses = self._head.loss(logits, labels)
        for task in self._auxiliary_tasks:
            losses = losses + task.loss(self.model, embeddings, images, labels)
        return losses, (logits.argmax(1) == labels).float()
