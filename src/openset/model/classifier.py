"""The model: a plain torch module from an input to a verdict."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder
from openset.config.methods import COMPANIONS
from openset.config.schema import Config
from openset.data.sample import Array
from openset.data.splits import Origin
from openset.errors import NotFittedError, OpenSetError
from openset.model.file import make_checkpoint, write_checkpoint
from openset.model.predictor import Predictor, as_decimal
from openset.model.record import ModelRecord
from openset.runtime.files import StrPath
from openset.runtime.memory import memory_advice
from openset.stages.examples import Examples
from openset.stages.pipeline import Pipeline, Verdicts
from openset.stages.stage import Companion


class OpenSetClassifier(nn.Module, Predictor):
    """An encoder and a pipeline. Get one from `openset.train` or `openset.load`."""

    def __init__(self, record: ModelRecord, encoder: Encoder) -> None:
        super().__init__()
        self.classes, self.history, self.examples = record.classes, record.history, record.examples
        self.modality = encoder.modality
        self.encoder = encoder
        encoder.follow(record.config)
        self.pipeline = Pipeline(record.config, record.task)
        for name, kind in COMPANIONS.load_all().items():
            needed = kind.is_needed(record.config)
            self.add_module(name, kind(record.task.n_features) if needed else None)

    @property
    def record(self) -> ModelRecord:
        parts = {name: getattr(self, name) for name in ("config", "classes", "history", "examples")}
        return ModelRecord(**parts, task=self.pipeline.task, **self.modality.stored())

    @property
    def config(self) -> Config:
        return self.pipeline.config

    @property
    def companions(self) -> dict[str, Companion]:
        return {name: part for name, part in self.named_children() if isinstance(part, Companion)}

    @property
    def described(self) -> list[str]:
        """The classes that are known only from a description."""
        return [self.classes[index] for index in self.pipeline.task.described]

    @property
    def stored(self) -> Examples:
        """The sample of labelled embeddings that stands in for the training data."""
        self.require_fitted()
        return self.examples.embedded

    @property
    def real_examples(self) -> Examples:
        """The stored examples of known classes, without negatives or synthetic ones."""
        stored = self.stored
        return stored[(stored.labels < len(self.classes)) & (stored.origins != Origin.SYNTHETIC)]

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    @property
    def batch_size(self) -> int:
        return self.encoder.batch_size

    @property
    def lowest_rate(self) -> float:
        self.require_fitted()
        return as_decimal(self.pipeline.calibration.lowest_rate)

    @property
    def reject_rate(self) -> float:
        """The rate that was asked for, or the lowest one that can be kept."""
        return max(self.config.reject_rate, self.lowest_rate)

    def report_device(self) -> None:
        self.encoder.report_device()

    def require_fitted(self) -> None:
        if not self.pipeline.calibration.is_fitted:
            raise NotFittedError(
                "this model is from the middle of training and has no threshold yet; "
                "finish it with `openset train DATA --from THIS_FILE`"
            )

    def forward(self, images: Tensor, reject_rate: float | None = None) -> Verdicts:
        """`images` is batch x 3 x size x size, from 0 to 1."""
        verdicts: Verdicts = self.pipeline(self.encoder(images), reject_rate)
        return verdicts

    @torch.no_grad()
    def _judge_batch(self, batch: Array, reject_rate: float | None) -> Verdicts:
        self.require_fitted()
        verdicts: Verdicts = self.pipeline(self.eval().encoder.embed_batch(batch), reject_rate)
        return verdicts

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """torch sends `half`, `to` and their like through here."""
        if (dtype := fn(torch.zeros(1)).dtype) != torch.float32:
            raise OpenSetError(
                f"a model cannot be converted to {dtype}: its threshold rests on float32 scores. "
                "`predict` uses bfloat16 where that is faster; call the model under torch.autocast "
                "for the same"
            )
        with memory_advice("take a smaller backbone, or pass --device cpu"):
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def save(self, path: StrPath) -> None:
        """Write the model file. A file that is already there is replaced, atomically."""
        self.require_fitted()
        write_checkpoint(make_checkpoint(self.record, self.state_dict()), path)
