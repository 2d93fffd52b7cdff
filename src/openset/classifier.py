"""The model: a plain torch module from an image to a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from openset import checkpoint as model_file
from openset.backbones import Encoder, TableEncoder, as_images, find_architecture
from openset.config import Config
from openset.data.columns import Column
from openset.data.names import CATCH_ALL, is_negative
from openset.data.preprocessing import Preprocessing
from openset.data.records import table_inputs, table_samples
from openset.data.sample import Array, Record, Sample
from openset.data.sources import Part, read_samples
from openset.data.splits import Origin
from openset.devices import choose_device
from openset.errors import NotFittedError, OpenSetError, UnreadableInputError
from openset.example_record import ExampleRecord
from openset.examples import Examples
from openset.files import PATH_TYPES, StrPath
from openset.history import History
from openset.pairs import PairNetwork
from openset.pipeline import Pipeline, Verdicts
from openset.predictor import Predictor, as_decimal
from openset.settings import make_config
from openset.stage import Task


class OpenSetClassifier(nn.Module, Predictor):
    """Get one from `openset.train` or `openset.load`."""

    def __init__(
        self,
        config: Config,
        classes: Sequence[str],
        encoder: Encoder,
        history: History,
        task: Task,
        examples: ExampleRecord,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.preprocessing = encoder.preprocessing
        self.history = history
        self.examples = examples
        self.encoder = encoder
        self.pipeline = Pipeline(config, task)
        self.pairs = PairNetwork(task.n_features) if config.pcn.validation else None

    @property
    def config(self) -> Config:
        return self.pipeline.config

    @property
    def columns(self) -> list[Column]:
        """The features of a model of tables; none for one of images."""
        return self.encoder.columns if isinstance(self.encoder, TableEncoder) else []

    @property
    def described(self) -> list[str]:
        """The classes that are known only from a description."""
        return [self.classes[index] for index in self.pipeline.task.described]

    @property
    def real_examples(self) -> Examples:
        """The stored examples of known classes, without negatives or synthetic ones."""
        stored = self.stored
        return stored[(stored.labels < len(self.classes)) & (stored.origins != Origin.SYNTHETIC)]

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    @property
    def lowest_rate(self) -> float:
        self.require_fitted()
        return as_decimal(self.pipeline.calibration.lowest_rate)

    @property
    def reject_rate(self) -> float:
        """The rate that was asked for, or the lowest one that can be kept."""
        return max(self.config.reject_rate, self.lowest_rate)

    @property
    def batch_size(self) -> int:
        return self.encoder.batch_size

    @property
    def stored(self) -> Examples:
        """The sample of labelled embeddings that stands in for the training images."""
        self.require_fitted()
        return self.examples.embedded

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

    def read_inputs(self, inputs: Any, data_root: StrPath) -> Iterator[Sample]:
        return (
            table_inputs(inputs, self.columns)
            if self.columns
            else super().read_inputs(inputs, data_root)
        )

    def read_data(self, data: Any, part: Part, data_root: StrPath) -> list[Sample]:
        """The labelled samples of DATA, as images or as rows."""
        if self.columns:
            # A row's hash includes its label, and negatives were hashed under the catch-all's.
            return [
                replace(row, label=CATCH_ALL)
                if is_negative(row.label, self.config.catch_all)
                else row
                for row in table_samples(data, self.columns, str(self.config.label))
            ]
        if not isinstance(data, PATH_TYPES):
            raise OpenSetError("this model takes images, so DATA is a path or a data set's name")
        return read_samples(data, part, Path(data_root))

    def _read(self, sample: Sample) -> Array:
        if not isinstance(sample.source, Record):
            return super()._read(sample)
        if sample.source.error:
            raise UnreadableInputError(sample.source.error)
        return sample.source.vector

    @torch.no_grad()
    def _judge_batch(self, batch: Array, reject_rate: float | None) -> Verdicts:
        self.require_fitted()
        values = torch.from_numpy(batch).to(self.device)
        verdicts: Verdicts = self.eval()(values if self.columns else as_images(values), reject_rate)
        return verdicts

    def save(self, path: StrPath) -> None:
        """Write the model file. A file that is already there is replaced, atomically."""
        self.require_fitted()
        model_file.write_checkpoint(
            model_file.make_checkpoint(self.record(), self.state_dict()), path
        )

    def record(self) -> dict[str, Any]:
        """All that the model file holds beside the state dict."""
        # Where and on what a run was made says nothing about the model, and paths are private.
        config = self.config.model_dump(mode="json", exclude={"device", "data_root"})
        config["weights"] = self.config.weights and self.config.weights.name
        config["pcn"]["validation"] = (
            self.pairs and Path(config["pcn"]["validation"]).absolute().name
        )
        if Path(self.config.describe.encoder).exists():
            config["describe"]["encoder"] = Path(self.config.describe.encoder).name
        return {
            "format": model_file.FORMAT_VERSION,
            "config": config,
            "classes": self.classes,
            "preprocessing": asdict(self.preprocessing),
            "columns": [asdict(column) for column in self.columns],
            "task": asdict(self.pipeline.task),
            "history": vars(self.history),
            "examples": vars(self.examples),
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any], backbone: nn.Module | None) -> Self:
        model_file.migrate(checkpoint)
        record = checkpoint[model_file.RECORD_KEY]
        config = make_config(record["config"])
        preprocessing = Preprocessing(**record["preprocessing"])
        # Loading must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            if record["columns"]:
                encoder: Encoder = TableEncoder([Column(**column) for column in record["columns"]])
            elif backbone is None:
                encoder = Encoder(
                    find_architecture(config).build(preprocessing.size, download=False),
                    preprocessing,
                )
            else:
                encoder = Encoder(backbone, preprocessing)
            history, task = History(**record["history"]), Task(**record["task"])
            examples = ExampleRecord(**record["examples"])
            model = cls(config, record["classes"], encoder, history, task, examples)
        model.load_state_dict(model_file.classifier_state(checkpoint))
        return model.eval()


def read_model(path: StrPath, backbone: nn.Module | None = None) -> OpenSetClassifier:
    """The model in a file, on the CPU, also if it is from the middle of training."""
    checkpoint = model_file.read_checkpoint(path)
    try:
        return OpenSetClassifier.from_checkpoint(checkpoint, backbone)
    except OpenSetError as error:
        raise OpenSetError(f"cannot open {path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        problem = "is damaged" if backbone is None else "does not fit the given backbone"
        raise OpenSetError(f"{path} {problem}: {str(error)[:300]}") from error


def load_classifier(
    model: OpenSetClassifier | StrPath, *, device: str = "auto", backbone: nn.Module | None = None
) -> OpenSetClassifier:
    """A finished model: the one given, or the one in the file, on the device."""
    if not isinstance(model, OpenSetClassifier):
        target = choose_device(device)
        model = read_model(Path(model), backbone).to(target)
    model.require_fitted()
    return model
