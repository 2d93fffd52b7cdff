"""What an export says about itself, in its metadata and a JSON file, and how that is read back."""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

import torch

from openset.config.merging import make_config
from openset.config.schema import Config
from openset.data.images.preprocessing import Preprocessing
from openset.data.modality import Modality
from openset.errors import OpenSetError
from openset.exporting.runner import FORMAT_VERSION, OnnxClassifier
from openset.model.classifier import OpenSetClassifier
from openset.model.evaluable import DriftReference, EvaluableModel
from openset.model.file import RECORD_KEY, record_in, stored_record
from openset.model.record import History, ModelRecord
from openset.runtime.messages import counted
from openset.stages.calibration import Calibration
from openset.stages.stage import Task

# The buffers in which a head or a filter keeps single examples.
_EXAMPLE_BUFFERS = ("references", "negatives")
RECORD = "openset_record"
CONTENTS = "contents"
CALIBRATION = "calibration."
DRIFT_REFERENCE = "drift_reference"
_VERDICT_SETTINGS = {"label", "head", "filter", "threshold", "reject_rate", "class_rates"}
_TEXTS = ("id", "parent", "made_by", "resizing", "threshold", "weights_file", "weights_sha256")
# Enough embeddings to show how wide a class is, which clustering needs.
_EMBEDDINGS_PER_CLASS = 20
_EMBEDDINGS = 600, 4000


class Contents(TypedDict):
    examples: int  # in the record of examples, with their hashes
    embeddings: int  # in that record
    references: dict[str, int]  # embeddings in the graph, by the head or filter that needs them


class ExportFigures(TypedDict, total=False):
    """The result of `export`. All fields but the first compare int8 with float32."""

    megabytes: float
    images_compared: int
    verdicts_changed: float
    embedding_cosine: float
    caught_before: float
    caught_after: float
    auroc_before: float | None
    auroc_after: float | None


def _references_of(model: OpenSetClassifier) -> dict[str, int]:
    counts = {}
    for kind in ("head", "filter"):
        stage = getattr(model.pipeline, kind)
        held = (getattr(stage, name) for name in _EXAMPLE_BUFFERS if hasattr(stage, name))
        if count := sum(len(rows) for rows in held if rows.any()):
            counts[f"{getattr(model.config, kind)} {kind}"] = count
    return counts


def describe_contents(contents: Contents, model: OpenSetClassifier) -> list[str]:
    has_network = model.encoder.has_network
    noun, what = ("embedding", "network") if has_network else ("row", "columns' names and texts")
    lines = [f"The file holds the {what}, the class names, and figures fitted to the examples."]
    if contents["examples"]:
        marks = "hashes and fingerprints" if has_network else "hashes"
        lines.append(
            f"It also holds the {marks} of {counted(contents['examples'], 'example')}, and "
            f"{counted(contents['embeddings'], noun)} of them. Share it as you would the data."
        )
    else:
        lines.append("It has no record of the examples; `evaluate` needs --with-examples for that.")
    if references := contents["references"]:
        parts = " and ".join(f"{counted(n, noun)} in the {name}" for name, n in references.items())
        lines.append(
            f"Predicting compares an input with training examples, so the graph holds {parts}. "
            "For a file with none, train with --head softmax --filter cluster."
        )
    return lines


def metadata_of(model: OpenSetClassifier, *, with_examples: bool) -> dict[str, str]:
    record = _record_with_examples(model) if with_examples else _bare_record(model)
    contents = Contents(
        examples=len(record.examples),
        embeddings=len(record.examples.embeddings),
        references=_references_of(model),
    )
    return {
        "openset_format": str(FORMAT_VERSION),
        **{name: value or "" for name, value in model.version.items()},
        "classes": json.dumps(model.classes),
        **input_metadata(model.modality),
        "threshold": str(model.config.threshold),
        "reject_rate": str(model.reject_rate),
        "class_rates": json.dumps(model.config.class_rates),
        "lowest_rate": str(model.lowest_rate),
        CONTENTS: json.dumps(contents),
        RECORD: _packed(model, record),
    }


def input_metadata(modality: Modality) -> dict[str, str]:
    """How a program without this package should prepare the input."""
    stored = modality.stored()
    if (steps := stored.get("preprocessing")) is None:
        return {"columns": json.dumps([asdict(column) for column in stored["columns"]])}
    return {
        "image_size": str(steps.size),
        "resizing": _resizing_in_words(steps),
        "preprocessing": json.dumps(asdict(steps)),
    }


def _resizing_in_words(steps: Preprocessing) -> str:
    colour = (
        "First convert a picture that declares another colour space to sRGB, with 203 nits of HDR "
        "as white. "
    )
    squeezing = (
        "resize the whole picture to image_size x image_size with Pillow's bicubic filter. Decode "
        "a JPEG with Pillow's draft mode at 1.5 times that size"
    )
    resizing = steps.resizing.in_words(steps.size) if steps.resizing else squeezing
    return (
        f"{colour * bool(steps.colour_managed)}Apply the EXIF orientation, blend transparency on "
        f"white, convert to RGB, and {resizing}. "
        "The input is uint8, batch x height x width x 3."
    )


def as_json(metadata: Mapping[str, str]) -> str:
    plain: dict[str, Any] = {
        name: (value or None) if name in _TEXTS else json.loads(value)
        for name, value in metadata.items()
        if name != RECORD
    }
    return json.dumps(plain, indent=1) + "\n"


def _record_with_examples(model: OpenSetClassifier) -> ModelRecord:
    most = min(max(_EMBEDDINGS_PER_CLASS * len(model.classes), _EMBEDDINGS[0]), _EMBEDDINGS[1])
    examples = model.examples.capped(model.config.seed, most)
    return model.record.model_copy(update={"examples": examples})


def _bare_record(model: OpenSetClassifier) -> ModelRecord:
    """Lists the fields to export, so that a new field of the record is not exported by default."""
    past = model.history
    return ModelRecord(
        config=make_config(model.config.model_dump(include=_VERDICT_SETTINGS)),
        classes=model.classes,
        task=model.task,
        history=History([], past.backbone_trained, parent=past.parent, made_by=past.made_by),
        examples=model.examples[torch.zeros(len(model.examples), dtype=torch.bool)],
        **model.modality.stored(),
    )


def _packed(model: OpenSetClassifier, record: ModelRecord) -> str:
    """A checkpoint without weights, for `evaluate`, `drift` and `serve`."""
    checkpoint = {
        RECORD_KEY: stored_record(record),
        "state_dict": model.calibration.state_dict(prefix=CALIBRATION),
        DRIFT_REFERENCE: model.drift_reference._asdict(),
    }
    torch.save(checkpoint, packed := io.BytesIO())
    return base64.b64encode(packed.getvalue()).decode()


class EvaluableExport(OnnxClassifier, EvaluableModel):
    """An export with the record in its metadata. Unlike predicting, reading that needs torch."""

    def __init__(self, model: Path, device: str = "auto") -> None:
        super().__init__(model, device)
        if RECORD not in self.metadata:
            raise OpenSetError(
                f"{model} is of a format that can only predict; export its model again"
            )
        packed = io.BytesIO(base64.b64decode(self.metadata[RECORD]))
        checkpoint = torch.load(packed, weights_only=True)
        self._record, self._calibration = record_in(checkpoint), Calibration()
        self.history, self.examples = self._record.history, self._record.examples
        self.modality.former_names = self.history.former_names
        state = checkpoint["state_dict"].items()
        self._calibration.load_state_dict({k.removeprefix(CALIBRATION): v for k, v in state})
        self._drift_reference = checkpoint.get(DRIFT_REFERENCE)  # from format 3 on

    def require_examples(self, purpose: str) -> None:
        if not len(self.examples):
            raise OpenSetError(
                f"{self.path.name} has no record of its examples, which is needed {purpose}. "
                "Use its .ckpt file, or export that again with --with-examples"
            )

    @property
    def drift_reference(self) -> DriftReference:
        stored = self._drift_reference
        return DriftReference(**stored) if stored else super().drift_reference

    @property
    def config(self) -> Config:
        return self._record.config

    @property
    def task(self) -> Task:
        return self._record.task

    @property
    def calibration(self) -> Calibration:
        return self._calibration
