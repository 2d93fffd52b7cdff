"""What the reports share: rendering, and the model's own sections."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from openset.model.classifier import OpenSetClassifier
from openset.outputs import IsOwn, starts_with
from openset.reports.charts import setting_curve, training_curve
from openset.runtime.files import atomic_write
from openset.runtime.messages import counted, percent


def write_page(path: Path, template: str, model: OpenSetClassifier, **content: Any) -> None:
    """Every value is escaped, so a name like `<script>` stays text."""
    loader = PackageLoader("openset.reports")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters.update(percent=percent, counted=counted, preview=model.modality.preview)
    environment.filters["file_name"] = lambda sample: Path(str(sample.name)).name
    with atomic_write(path, text=True) as out:
        out.write(environment.get_template(template).render(**_about(model), **content))


def is_page(title: str) -> IsOwn:
    """Tells a page that `write_page` wrote, by the title that its template gives it."""
    return starts_with(f"<!DOCTYPE html>\n.*<title>openset: {title}</title>")


def _about(model: OpenSetClassifier) -> dict[str, Any]:
    curves, setting = model.history.curves, model.pipeline.head.chosen_setting()
    return {
        "config": model.config.for_file(),
        "title": model.modality.title(model.config),
        "features": model.modality.feature_names,
        "n_classes": len(model.classes),
        "described": model.described,
        "curves": {name: training_curve(curves, name) for name in ("loss", "accuracy") if curves},
        "by_examples": bool(curves) and "examples" in curves[0],
        "setting_name": setting and setting.name,
        "setting": setting and len(setting.curve) > 1 and setting_curve(*setting),
    }


def threshold_of(model: OpenSetClassifier, reject_rate: float | None) -> float | None:
    """The score above which inputs are rejected, unless a fixed rule decides."""
    if reject_rate is None and model.config.threshold != "calibrated":
        return None
    return model.pipeline.calibration.threshold(reject_rate or model.reject_rate)
