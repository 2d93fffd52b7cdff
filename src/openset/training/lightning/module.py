"""The steps of `train`, as a module for a user's own Lightning `Trainer`."""

from copy import deepcopy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from openset.config.merging import ConfigSource, make_config, merge_settings
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier, model_in, read_model
from openset.model.file import RECORD_KEY, STATE_PREFIX, stored_record
from openset.planning.datasets import without_augmentation
from openset.planning.plan import VALIDATION_SHARE
from openset.planning.preparing import prepare
from openset.planning.settings import resolve_config
from openset.runtime.files import StrPath
from openset.runtime.messages import quiet
from openset.runtime.processes import Processes
from openset.stages.pipeline import Verdicts
from openset.training.lightning.evaluation import EvaluationSteps, OpenSetDataModule
from openset.training.resuming import take_up
from openset.training.train import finish


class OpenSetModule(EvaluationSteps):
    """Trains on an `OpenSetDataModule`, then fits and calibrates as `Trainer.fit` ends.

    The parameters are those of `openset.train`. After `fit`, the model is `module.model`.

    Example:
        >>> Trainer(max_epochs=10).fit(OpenSetModule(head="doc"), OpenSetDataModule("photos/"))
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
        self.config = resolve_config([config, options], backbone, source)
        self._frozen = self.config.mode == "frozen"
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
        super().setup(stage)
        if stage != "fit":
            return
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, OpenSetDataModule):
            raise OpenSetError("calibration needs an OpenSetDataModule's splits; pass one to fit")
        (backbone, source), device = self._given, self.trainer.strategy.root_device
        pictures, settings = without_augmentation(data.data, merge_settings(self.config))
        config = self.config if pictures is data.data else make_config(settings)
        is_monitored = any(getattr(one, "monitor", None) for one in self.trainer.callbacks)  # type: ignore[attr-defined]
        if is_monitored and config.training.validation_share is None:
            training = config.training.model_copy(update={"validation_share": VALIDATION_SHARE})
            config = config.model_copy(update={"training": training})
        self.adopt(prepare(pictures, config, backbone, self.classifier or source, device))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.trainer.state.fn == "fit":
            take_up(self.run, checkpoint)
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
        finish(self.run, self.loggers)
        self.eval()
        for path in sorted(last - {""}):
            self.trainer.save_checkpoint(path)

    def _finish_checkpoint(self, path: str) -> None:
        """Fit and calibrate that epoch's network, and then return to this one."""
        strategy, own_state = self.trainer.strategy, deepcopy(self.state_dict())
        load = partial(strategy.checkpoint_io.load_checkpoint, path, weights_only=False)
        checkpoint = Processes.current().run_on_first(load)  # this very run wrote it
        self.load_state_dict(checkpoint["state_dict"])
        self.to(strategy.root_device).finish_auxiliary_tasks()
        with quiet():
            finish(self.run)
        checkpoint["state_dict"] = self.state_dict()
        curves = checkpoint[RECORD_KEY]["history"]["curves"]
        checkpoint[RECORD_KEY] = stored_record(self.model.record)
        checkpoint[RECORD_KEY]["history"]["curves"] = curves
        strategy.save_checkpoint(checkpoint, path)
        self.load_state_dict(own_state)
        self.to(strategy.root_device)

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
