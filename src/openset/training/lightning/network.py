"""Trains a prepared run's backbone by gradient."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from openset.backbones.families import trains_with_muon
from openset.config.methods import AUXILIARY_TASKS
from openset.config.options import SoftmaxOptions
from openset.data.splits import Role
from openset.errors import NotFittedError, OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.file import RECORD_KEY, stored_record
from openset.planning.preparing import Run
from openset.planning.recipe import trains_by_cosines
from openset.runtime.processes import Processes
from openset.stages.examples import take_rows
from openset.stages.heads.linear import LinearHead
from openset.stages.heads.softmax import SoftmaxHead
from openset.training.auxiliary_task import AuxiliaryTask
from openset.training.batches import Batch, batch_size_per_process
from openset.training.finetuning import CosineLayer, fixed_in_finetuning, use_stochastic_depth
from openset.training.lightning.own_parts import built, own_schedule
from openset.training.loaders import training_batches, validation_batches
from openset.training.optimiser import make_optimiser, make_schedule
from openset.training.step import Step, captured
from openset.vectors.geometry import balancing_weights

BEST_KEY = "openset_best"
_MIXED_PRECISIONS = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class NetworkTraining(LightningModule):
    """Its attributes' names are keys in the checkpoints of unfinished runs."""

    captures_step = False  # only a trainer that is known to suit a CUDA graph sets this

    def __init__(self) -> None:
        super().__init__()
        self.classifier: OpenSetClassifier | None = None
        self.stand_in: nn.Module | None = None  # trains in place of the head's linear layer
        self._steps: list[nn.Module] = []  # in a list, so that no weight is saved twice
        self._sums: Tensor | int = 0  # of the losses, the hits and the rows, within an epoch
        self._validated: list[Tensor] = []
        self._best: dict[str, Any] = {}
        self._steps_taken = 0
        self._fixed: list[nn.Parameter] = []

    def adopt(self, run: Run) -> Self:
        self.run, self.classifier, model = run, run.model, run.model
        for name, kind in AUXILIARY_TASKS.load_all().items():
            self.add_module(name, kind(model) if kind.is_needed(model) else None)
        if model.config.mode == "frozen":
            return self
        if model.config.mode == "finetune":
            self._fixed = fixed_in_finetuning(model.encoder, model.config.training.fixed_share)
            use_stochastic_depth(model.encoder)
        for parameter in self._fixed:
            parameter.requires_grad_(False)
        layer, loss = self._last_layer()
        if own := model.config.training.loss:
            loss = self.own_loss = own.build()  # as an attribute, a module moves to the device
        self._steps = [Step(model, layer, loss, self._auxiliary_tasks)]
        return self

    def _last_layer(self) -> tuple[nn.Module, Callable[[Tensor, Tensor], Tensor]]:
        """The layer that gives the logits in training, and their loss."""
        run, head, self.stand_in = self.run, self.model.pipeline.head, None
        if not isinstance(head, LinearHead):
            head = self.stand_in = SoftmaxHead(self.model.task, SoftmaxOptions())
        if run.first_embeddings is None or self.model.task.n_outputs == 1:
            return head.linear, head.loss
        rows = run.plan.roles == Role.FIT
        examples = take_rows(run.first_embeddings, rows), torch.from_numpy(run.plan.labels[rows])
        if trains_by_cosines(self.model.config, len(self.model.classes)):
            self.stand_in = CosineLayer(*examples, self.model.task.n_outputs)
            head.linear.requires_grad_(False)  # DDP would wait for its gradients
            self._fixed += head.linear.parameters()
            return self.stand_in, head.loss
        head.cpu().solve(*examples)
        return head.linear, head.loss

    @property
    def model(self) -> OpenSetClassifier:
        if self.classifier is None:
            raise NotFittedError("this module has no classifier before Trainer.fit")
        return self.classifier

    def train_dataloader(self) -> Any:
        return training_batches(self.run)

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        return validation_batches(self.run)

    def configure_optimizers(self) -> Any:
        training = self.model.config.training
        if training.optimizer:
            trained = [weights for weights in self._step.parameters() if weights.requires_grad]
            optimiser: Optimizer = built("optimizer", training.optimizer, Optimizer, trained)
        else:
            new, clips = self._step.new_layers, bool(self.trainer.gradient_clip_val)
            optimiser = make_optimiser(self.run, new, self._n_steps, self._computes_in, clips=clips)
        if training.lr_scheduler:
            return {"optimizer": optimiser, "lr_scheduler": own_schedule(training, optimiser)}
        if training.optimizer:
            return optimiser
        schedule = make_schedule(optimiser, self._n_steps, self._steps_taken)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    @property
    def _n_steps(self) -> int:
        if not 0 <= (steps := self.trainer.estimated_stepping_batches) < float("inf"):
            raise OpenSetError("the learning rate follows a schedule: set max_epochs or max_steps")
        return int(steps)

    def on_fit_start(self) -> None:
        # Before any loader starts, since a thread that pins memory would spoil the capture.
        if self.captures_step:
            size = batch_size_per_process(self.model.config, self.run.plan.n_training)
            self._steps.append(captured(self._step, size, self._computes_in))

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

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if not isinstance(batch, Batch):  # the user's loader gives images and labels
            images, labels = batch
            batch = Batch(images, labels, torch.arange(len(labels), device=self.device))
        losses, correct = self._steps[-1](*batch)
        # These stay on the device, since reading one would wait for the step to end.
        self._sums += torch.stack([losses.detach(), correct, torch.ones_like(correct)]).sum(1)
        return cast(Tensor, losses.mean())

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.note_validated(batch.rows, batch.labels, *self._step(*batch))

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
        if not isinstance(self._sums, Tensor):  # the run was resumed after this epoch's last step
            return
        sums = Processes.current().gather(self._sums.cpu())
        (losses, hits, rows), self._sums = torch.stack(sums).sum(0).tolist(), 0
        point = {"train_loss": losses / rows, "train_accuracy": hits / rows}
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
        del self._steps[1:]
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
            if not self.model.config.training.lr_scheduler:
                checkpoint["lr_schedulers"] = []  # the step alone decides where ours stands

    @property
    def has_static_step(self) -> bool:
        """Whether it is known to run the same kernels for every batch."""
        is_plain = type(self.model.pipeline.head).__module__.startswith("openset.")
        is_plain &= all(task.is_static for task in self._auxiliary_tasks)
        is_plain &= not self.model.config.training.own_parts
        return is_plain and trains_with_muon(self.model.config)

    @property
    def _step(self) -> Step:
        return cast(Step, self._steps[0])

    @property
    def _computes_in(self) -> torch.dtype:
        return _MIXED_PRECISIONS.get(self.trainer.precision, torch.float32)

    @property
    def _auxiliary_tasks(self) -> list[AuxiliaryTask]:
        return [child for child in self.children() if isinstance(child, AuxiliaryTask)]
