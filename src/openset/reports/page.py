"""What the reports share: rendering, and what they say of the model."""

import base64
import io
from collections.abc import Sequence
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from openset.data.modality import Modality
from openset.model.evaluable import EvaluableModel
from openset.outputs import IsOwn, starts_with
from openset.runtime.files import atomic_write
from openset.runtime.messages import counted, listing, percent

_SHOWN_START = 12  # characters that a phone has room for


def write_page(path: Path, template: str, modality: Modality, **content: Any) -> None:
    """Every value is escaped, so a name like `<script>` stays text."""
    loader = PackageLoader("openset.reports")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.globals.update(features=modality.feature_names, noun=modality.noun)
    environment.filters.update(counted=counted, listing=listing, preview=modality.preview)
    environment.filters["percent"] = lambda share: "" if share is None else percent(share)
    environment.filters["span"] = lambda ends: " to ".join(map(percent, ends))
    environment.filters["file_name"] = lambda sample: Path(str(sample.name)).name
    environment.filters["told_apart"] = told_apart
    with atomic_write(path, text=True) as out:
        out.write(environment.get_template(template).render(**content))


def told_apart(names: Sequence[str]) -> dict[str, str]:
    """Short forms for a narrow column, which cuts off the end: a shared beginning is left out."""
    ordered, shared = sorted(names), dict.fromkeys(names, 0)
    for pair in pairwise(ordered):
        length = sum(takewhile(bool, map(eq, *pair)))
        shared |= {name: max(shared[name], length) for name in pair}
    return {
        name: name if length <= _SHOWN_START else f"{name[:4]}…{name[length - 4 :]}"
        for name, length in shared.items()
    }


def is_page(title: str) -> IsOwn:
    """Tells a page that `write_page` wrote, by the title that its template gives it."""
    return starts_with(f"<!DOCTYPE html>\n.*<title>openset: {title}</title>")


def about_model(model: EvaluableModel) -> dict[str, Any]:
    return {
        "version": model.version,
        "config": model.config.for_file(),
        "title": model.title,
        "n_classes": len(model.classes),
        "described": model.described,
    }


def threshold_of(model: EvaluableModel, reject_rate: float | None) -> float | None:
    """The score above which inputs are rejected, unless a fixed rule decides."""
    if reject_rate is None and model.config.threshold != "calibrated":
        return None
    return model.calibration.threshold(reject_rate or model.reject_rate)


def as_jpeg_uri(picture: Image.Image) -> str:
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
