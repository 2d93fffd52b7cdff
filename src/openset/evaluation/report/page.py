"""What the reports share: rendering, thumbnails and the model's own sections."""

import base64
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from openset.classifier import OpenSetClassifier
from openset.data.images import read_pixels
from openset.data.records import cells_of
from openset.data.sample import Sample
from openset.errors import UnreadableInputError
from openset.evaluation.report.charts import setting_curve, training_curve
from openset.files import atomic_write
from openset.heads.classic import ClassicHead
from openset.messages import counted, percent

_THUMBNAIL_SIZE = 128


def write_page(path: Path, template: str, model: OpenSetClassifier, **content: Any) -> None:
    """Every value is escaped, so a name like `<script>` stays text."""
    environment = Environment(
        loader=PackageLoader("openset.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "counted": counted,
        "thumbnail": lambda sample: _thumbnail(sample, model),
        "cells": cells_of,
        "file_name": lambda sample: Path(str(sample.name)).name,
    }
    curves = model.history.curves
    charts = {
        measure: training_curve(curves, measure) for measure in ("loss", "accuracy") if curves
    }
    head = model.pipeline.head
    setting = setting_curve(head) if isinstance(head, ClassicHead) and len(head.curve) > 1 else None
    with atomic_write(path, text=True) as out:
        out.write(
            environment.get_template(template).render(
                model=model, curves=charts, setting=setting, **content
            )
        )


def threshold_of(model: OpenSetClassifier, reject_rate: float | None) -> float | None:
    """The score above which inputs are rejected, unless a fixed rule decides."""
    if reject_rate is None and model.config.threshold != "calibrated":
        return None
    return model.pipeline.calibration.threshold(reject_rate or model.reject_rate)


def _thumbnail(sample: Sample, model: OpenSetClassifier) -> str:
    size = min(_THUMBNAIL_SIZE, 2 * model.preprocessing.size)
    try:
        pixels = read_pixels(sample.source, replace(model.preprocessing, size=size))
    except UnreadableInputError:
        return "data:,"  # it was readable a moment ago; the report is still worth having
    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
