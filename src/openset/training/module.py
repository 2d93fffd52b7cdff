"""The Lightning module that trains an `OpenSetClassifier`."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import MeanMetric

from openset.backbones import as_images
from openset.checkpoint import BEST_KEY, RECORD_KEY, migrate
from openset.classifier import OpenSetClassifier, read_model
from openset.config import SoftmaxOptions
from openset.data.augment import augment
from openset.data.sample import Sample
from openset.distributed import Team
from openset.errors import NotFittedError, OpenSetError
from openset.examples import Examples
from openset.files import StrPath
from openset.geometry import balancing_weights
from openset.heads import LinearHead
from openset.heads.softmax import SoftmaxHead
from openset.pipeline import Verdicts
from openset.settings import ConfigSource
from openset.training.assemble import assemble
from openset.training.datamodule import OpenSetDataModule
from openset.training.finish import finish
from openset.training.loading import Batch
from openset.training.optimiser import make_optimiser
from openset.training.pairwise import Decoder, learn_height, validation_samples
from openset.training.resuming import resume
from openset.training.start import settle_config

_TURNS = 4


class OpenSetModule(LightningModule):
    """Trains on an `OpenSetDataModule`, then fits and calibrates as `Trainer.fit` ends.

    `config` is a YAML path, a mapping or a `Config`, and `options` override its keys. `backbone`
    is a name or your own module. `source` is a model whose backbone is reused.
    """

    examples: Examples  # after `fit`: every embedding, of which the model keeps a sample

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        backbone: nn.Module | str | None = None,
        source: OpenSetClassifier | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(backbone, str):
            options["backbone"], backbone = backbone, None
        self.config = settle_config([config, options], backbone, source)
        # In a tuple, torch does not take these for submodules.
        self._given = backbone, source
        self.classifier: OpenSetClassifier | None = None
        self.stand_in: LinearHead | None = None
        self.decoder: Decoder | None = None
        self._pair_validation: list[Sample] = []
        self.train_loss = MeanMetric(nan_strategy="disable")
        self.train_accuracy = MeanMetric(nan_strategy="disable")
        self._validated: list[Tensor] = []
        self._best: dict[str, Any] = {}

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
        module.config, module.classifier = model.config, model
        return module.to(map_location or "cpu").eval()

    @property
    def model(self) -> OpenSetClassifier:
        if self.classifier is None:
            raise NotFittedError("this module has no classifier before Trainer.fit")
        return self.classifier

    def forward(self, images: Tensor) -> Verdicts:
        """`images` is batch x 3 x size x size, from 0 to 1."""
        verdicts: Verdicts = self.model(images)
        return verdicts

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        backbone, source = self._given
        device = self.trainer.strategy.root_device
        self.classifier = assemble(
            self._data, self.config, backbone, self.classifier or source, device
        )
        self.stand_in = None
        if not isinstance(self.model.pipeline.head, LinearHead):
            task = self.model.pipeline.task
            task = replace(task, n_classes=_TURNS) if task.n_outputs == 1 else task
            self.stand_in = SoftmaxHead(task, SoftmaxOptions())
        if self.model.pairs and not self._frozen:
            self._pair_validation = validation_samples(self.model)
            self.decoder = Decoder(self.model.pipeline.task.n_features)

    def configure_optimizers(self) -> Any:
        if self._frozen:
            return None
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise OpenSetError("the learning rate follows a schedule: set max_epochs or max_steps")
        heads = nn.ModuleList(
            part for part in (self._learner, self.model.pairs, self.decoder) if part
        )
        optimiser, schedule = make_optimiser(self.config, self.model.encoder, heads, int(steps))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        self.train(not self._frozen)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if self._frozen:
            self.trainer.should_stop = True
            return -1  # the embeddings are there already; go straight to fitting
        if batch_idx == 0:
            # Seeding each epoch lets a resumed run draw what an unbroken one would.
            place = [self.config.seed, self.current_epoch, self.global_rank]
            torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        return None

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        losses, correct = self._step(augment(as_images(batch.pixels), self.config.augment), batch)
        self.train_loss.update(losses.detach())
        self.train_accuracy.update(correct)
        return losses.mean()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        columns = batch.rows, batch.labels, *self._step(as_images(batch.pixels), batch)
        self._validated.append(torch.stack([column.float() for column in columns], dim=1).cpu())

    def on_validation_epoch_end(self) -> None:
        gathered = torch.cat(Team.current().gather(torch.cat(self._validated)))
        self._validated.clear()
        # DDP pads the set with repeats; each row counts once.
        _, labels, losses, correct = gathered[np.unique(gathered[:, 0], return_index=True)[1]].T
        weights = balancing_weights(labels.long())
        metrics = {"val_loss": weights @ losses, "val_accuracy": weights @ correct}
        self.log_dict(
            {name: float(value) for name, value in metrics.items()}, prog_bar=True, sync_dist=True
        )

    def on_train_epoch_end(self) -> None:
        if self._frozen:
            return
        point = {}
        for name in ("train_loss", "train_accuracy"):
            point[name] = float(getattr(self, name).compute())
            getattr(self, name).reset()
        if not np.isfinite(point["train_loss"]):
            raise OpenSetError("the loss became NaN or infinite; lower training.learning_rate")
        self.log_dict(point, prog_bar=True, sync_dist=True)
        logged = self.trainer.callback_metrics
        point |= {
            name: float(logged[name]) for name in ("val_loss", "val_accuracy") if name in logged
        }
        self.model.history.curves.append({"epoch": self.current_epoch + 1, **point})

        loss = point.get("val_loss", np.inf)
        if self.config.training.keep == "best" and loss < self._best.get("loss", np.inf):
            self._best = {"loss": loss, "state": deepcopy(self.state_dict())}

    def on_fit_end(self) -> None:
        # Unlike `on_train_end`, this also runs when a resumed run has no epoch left.
        self.to(self.trainer.strategy.root_device)
        if self._best:
            self.load_state_dict(self._best.pop("state"))
            self._best = {}
        if self.decoder:
            learn_height(self.model, self._pair_validation)
        self.examples = finish(self.model, self._data.plan, Team.current())
        self.eval()
        if self._frozen and self.logger:
            for point in self.model.history.curves:
                self.logger.log_metrics(point, int(point.get("examples") or point["epoch"]))
        for path in self._latest_checkpoints():
            self.trainer.save_checkpoint(path)

    def predict_step(self, batch: Any, batch_idx: int) -> Verdicts:
        return self.forward(batch if isinstance(batch, Tensor) else batch[0])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD_KEY] = self.model.record()
        checkpoint[BEST_KEY] = self._best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)
        if self.trainer.state.fn == "fit":
            resume(self.model, self._data.plan, checkpoint[RECORD_KEY])
            self._best = checkpoint.get(BEST_KEY, {})

    @property
    def _frozen(self) -> bool:
        return self.config.mode == "frozen"

    @property
    def _data(self) -> OpenSetDataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, OpenSetDataModule):
            raise OpenSetError(
                "calibration needs the splits of an OpenSetDataModule; pass one to fit"
            )
        return data

    @property
    def _learner(self) -> LinearHead:
        """The head that the backbone trains with: a softmax stands in for one that has no loss."""
        head = self.stand_in or self.model.pipeline.head
        assert isinstance(head, LinearHead)
        return head

    def _step(self, images: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        labels = batch.labels
        if self.model.pipeline.task.n_outputs == 1:
            # One class gives no gradient, so the network learns which way up its pictures are.
            labels = torch.randint_like(labels, _TURNS) if self.training else batch.rows % _TURNS
            turned = torch.stack([images.rot90(turn, (2, 3)) for turn in range(_TURNS)], dim=1)
            images = turned[torch.arange(len(labels)), labels]
        embeddings = self.model.encoder(images)
        logits = self._learner.linear(embeddings).float()
        losses = self._learner.loss(logits, labels)
        if self.decoder and self.model.pairs:
            rebuilding = self.config.pcn.reconstruction_weight * self.decoder.loss(
                embeddings, images
            )
            losses = losses + self.model.pairs.loss(embeddings, labels) + rebuilding
        return losses, (logits.argmax(1) == labels).float()

    def _latest_checkpoints(self) -> list[str]:
        """The files in which the trainer keeps the last epoch. They lack what was fitted since."""
        paths = set()
        for callback in self.trainer.checkpoint_callbacks:
            if getattr(callback, "monitor", True) is None:
                paths.add(getattr(callback, "best_model_path", ""))
            paths.add(getattr(callback, "last_model_path", ""))
        return sorted(paths - {""})
