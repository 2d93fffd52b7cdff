"""An image classifier that names a known class or says "unknown"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openset.classifier import OpenSetClassifier as OpenSetClassifier
    from openset.config import Config as Config
    from openset.demonstration import demo as demo
    from openset.errors import OpenSetError as OpenSetError
    from openset.evaluation.comparison import compare as compare
    from openset.evaluation.evaluate import evaluate as evaluate
    from openset.exporting.export import export as export
    from openset.filters import Filter as Filter
    from openset.filters import register_filter as register_filter
    from openset.heads import Head as Head
    from openset.heads import HeadOutput as HeadOutput
    from openset.heads import LinearHead as LinearHead
    from openset.heads import register_head as register_head
    from openset.loading import load as load
    from openset.openworld.discovery import discover as discover
    from openset.openworld.learning import learn as learn
    from openset.prediction import Prediction as Prediction
    from openset.recalibration import calibrate as calibrate
    from openset.summary import info as info
    from openset.training.datamodule import OpenSetDataModule as OpenSetDataModule
    from openset.training.module import OpenSetModule as OpenSetModule
    from openset.training.run import train as train

# Imported on first use: torch and Lightning take seconds, and many uses need neither.
_HOMES = {
    "Config": "config",
    "Filter": "filters",
    "Head": "heads",
    "HeadOutput": "heads",
    "LinearHead": "heads",
    "OpenSetClassifier": "classifier",
    "OpenSetDataModule": "training.datamodule",
    "OpenSetError": "errors",
    "OpenSetModule": "training.module",
    "Prediction": "prediction",
    "calibrate": "recalibration",
    "compare": "evaluation.comparison",
    "demo": "demonstration",
    "discover": "openworld.discovery",
    "evaluate": "evaluation.evaluate",
    "export": "exporting.export",
    "info": "summary",
    "learn": "openworld.learning",
    "load": "loading",
    "register_filter": "filters",
    "register_head": "heads",
    "train": "training.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("openset")
    if name not in _HOMES:
        raise AttributeError(f"module 'openset' has no attribute {name!r}")
    return getattr(import_module(f"openset.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
