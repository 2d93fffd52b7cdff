"""The steps of `train`, as a module and a data module for a user's own Lightning `Trainer`."""

from typing import Any, Self

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn

from openset.config.merging import ConfigSource
from openset.data.sources import check_data
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.file import record_in
from openset.model.opening import read_model
from openset.runtime.files import PATH_TYPES, StrPath
from openset.stages.pipeline import Verdicts
from openset.training.finish import finish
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
        return self._module().val_dataloader()

    def _module(self) -> "OpenSetModule":
        module = self.trainer and self.trainer.lightning_module
        if not (isinstance(module, OpenSetModule) and hasattr(module, "run")):
            raise OpenSetError("pass this data module to Trainer.fit, with an OpenSetModule")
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
        module.config, module.classifier = model.config, model
        module._frozen = model.config.mode == "frozen"
        return module.to(map_location or "cpu").eval()

    def forward(self, images: Tensor) -> Verdicts:
        """`images` is batch x 3 x size x size, from 0 to 1."""
        verdicts: Verdicts = self.model(images)
        return verdicts

    def predict_step(self, batch: Any, batch_idx: int) -> Verdicts:
        return self.forward(batch if isinstance(batch, Tensor) else batch[0])

    def setup(self, stage: str) -> None:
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

    def on_fit_end(self) -> None:
        super().on_fit_end()
        finish(self.run, self.logger)
        self.eval()
        # The files in which the trainer keeps the last epoch lack what was fitted since.
        paths = set()
        for callback in self.trainer.checkpoint_callbacks:
            if getattr(callback, "monitor", True) is None:
                paths.add(getattr(callback, "best_model_path", ""))
            paths.add(getattr(callback, "last_model_path", ""))
        for path in sorted(paths - {""}):
            self.trainer.save_checkpoint(path)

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
