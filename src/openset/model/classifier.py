"""The model, a plain torch module from an input to a prediction, and how a file becomes one."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from openset.backbones.encoders import Encoder, encoder_kind
from openset.config.methods import AUXILIARY_NETWORKS
from openset.config.schema import Config
from openset.data.sample import Checked, Sample
from openset.engine.engine import Engine
from openset.engine.runtime import Outputs
from openset.engine.torch_runtime import TorchRuntime, embed_checked, runtime_for
from openset.errors import NotFittedError, OpenSetError
from openset.model.evaluable import EvaluableModel
from openset.model.file import (
    classifier_state,
    make_checkpoint,
    read_checkpoint,
    record_in,
    write_checkpoint,
)
from openset.model.predictor import as_decimal
from openset.model.record import ModelRecord, content_id
from openset.runtime.devices import choose_device, memory_advice
from openset.runtime.files import StrPath
from openset.runtime.messages import percent
from openset.runtime.processes import ALONE, Processes
from openset.stages.calibration import Calibration
from openset.stages.examples import Examples
from openset.stages.pipeline import Pipeline, Verdicts
from openset.stages.stage import AuxiliaryNetwork, Task


class OpenSetClassifier(nn.Module, EvaluableModel):
    """An encoder and a pipeline. Get one from `openset.train` or `openset.load`."""

    runtime: TorchRuntime

    def __init__(self, record: ModelRecord, encoder: Encoder) -> None:
        super().__init__()
        self.classes, self.history, self.examples = record.classes, record.history, record.examples
        self.modality = encoder.modality
        self.modality.former_names = record.history.former_names
        self.encoder = encoder
        encoder.follow(record.config)
        self.runtime = runtime_for(encoder, record.config)
        self.pipeline = Pipeline(record.config, record.task)
        for name, kind in AUXILIARY_NETWORKS.load_all().items():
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
    def task(self) -> Task:
        return self.pipeline.task

    @property
    def calibration(self) -> Calibration:
        return self.pipeline.calibration

    @property
    def id(self) -> str:
        return content_id(self.record, self.state_dict())

    @property
    def n_features(self) -> int:
        return self.task.n_features

    @property
    def auxiliary_networks(self) -> dict[str, AuxiliaryNetwork]:
        return {
            name: part for name, part in self.named_children() if isinstance(part, AuxiliaryNetwork)
        }

    @property
    def stored(self) -> Examples:
        """The sample of labelled embeddings that stands in for the training data."""
        self.require_fitted()
        return self.examples.embedded

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    @property
    def lowest_rate(self) -> float:
        self.require_fitted()
        return as_decimal(self.pipeline.calibration.lowest_rate)

    @property
    def reject_rate(self) -> float:
        return max(self.config.reject_rate, self.lowest_rate)

    def __repr__(self) -> str:
        rule = f"threshold {self.config.threshold}"
        if not self.calibration.is_fitted:
            rule = "no threshold yet"
        elif self.config.threshold == "calibrated":
            rule = f"rejects {percent(self.reject_rate)} of knowns"
        return self.describe(type(self).__name__, self.title, rule)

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

    def engine_at(self, reject_rate: float | None) -> Engine:
        """The pipeline follows the network on the device, so a batch makes only one round trip."""
        self.require_fitted()
        pipeline = self.pipeline.eval() if self.pipeline.training else self.pipeline
        engine = super().engine_at(reject_rate)
        return replace(engine, then=lambda rows: pipeline(rows, reject_rate)._asdict())

    def decide(self, outputs: Outputs, reject_rate: float | None) -> Sequence[Any]:
        if outputs.others.keys() >= {*Verdicts._fields}:
            return [outputs.others[name] for name in Verdicts._fields]
        self.require_fitted()
        return self.pipeline.eval().predict(torch.from_numpy(outputs.embeddings), reject_rate)

    def embed_checked(
        self, samples: Sequence[Sample | Checked], processes: Processes = ALONE
    ) -> Tensor:
        """The embeddings of samples that were readable a moment ago."""
        return embed_checked(self.runtime, samples, self.frozen_cache(), processes)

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


def load_classifier(
    model: OpenSetClassifier | StrPath, *, device: str = "auto", backbone: nn.Module | None = None
) -> OpenSetClassifier:
    """A finished model, on the device. A given one stays as it is, and on `auto` where it is."""
    if not isinstance(model, OpenSetClassifier):
        target = choose_device(device)
        model = read_model(Path(model), backbone).to(target)
    elif device not in ("auto", model.device.type):
        model = deepcopy(model).to(choose_device(device))
    model.require_fitted()
    return model


def read_model(path: StrPath, backbone: nn.Module | None = None) -> OpenSetClassifier:
    """The model in a file, on the CPU, also if it is from the middle of training."""
    checkpoint = read_checkpoint(path)
    try:
        return model_in(checkpoint, backbone)
    except OpenSetError as error:
        raise OpenSetError(f"cannot open {path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        problem = "is damaged" if backbone is None else "does not fit the given backbone"
        raise OpenSetError(f"{path} {problem}: {str(error)[:300]}") from error


def model_in(checkpoint: Mapping[str, Any], backbone: nn.Module | None) -> OpenSetClassifier:
    record = record_in(checkpoint)
    # Loading must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        encoder = encoder_kind(record.config).restore(record.config, record, backbone)
        model = OpenSetClassifier(record, encoder)
        model.load_state_dict(classifier_state(checkpoint))
    return model.eval()
