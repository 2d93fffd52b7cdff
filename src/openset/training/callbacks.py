"""What `openset.train` adds to Lightning's trainer."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from openset.model.file import read_checkpoint, write_checkpoint
from openset.runtime.messages import log, progress


class SafeCheckpointIO(TorchCheckpointIO):
    """Atomic writes, and reads that run nothing."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Epochs(Checkpoint):
    """Shows each epoch's progress and figures, and saves it for `--resume` if given a path.

    Lightning calls a `Checkpoint` after the module, so the epoch's figures are there.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._bar = ExitStack()
        self._advance: Callable[[int], None] | None = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        bar = progress(_title(trainer), int(trainer.num_training_batches))
        self._advance = self._bar.enter_context(bar)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._advance:
            self._advance(1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
        if self._path:
            trainer.save_checkpoint(self._path, weights_only=False)
        figures = (f"{name} {float(v):.3f}" for name, v in sorted(trainer.callback_metrics.items()))
        log.info("%s: %s", _title(trainer), ", ".join(figures))

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self._bar.close()


def _title(trainer: Trainer) -> str:
    return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
