from .auditing.audit import audit as audit
from .config.schema import Config as Config
from .data.sources import Data as Data
from .errors import OpenSetError as OpenSetError
from .evaluation.comparison import compare as compare
from .evaluation.demo import demo as demo
from .evaluation.evaluate import evaluate as evaluate
from .explaining.explain import explain as explain
from .exporting.export import export as export
from .field.calibrate import calibrate as calibrate
from .loading import load as load
from .model.classifier import OpenSetClassifier as OpenSetClassifier
from .model.summary import info as info
from .openworld.discovery import discover as discover
from .openworld.learning import learn as learn
from .prediction import Prediction as Prediction
from .runtime.cache import cache as cache
from .stages.filters.base import Filter as Filter
from .stages.filters.base import register_filter as register_filter
from .stages.heads.base import Head as Head
from .stages.heads.base import HeadOutput as HeadOutput
from .stages.heads.base import register_head as register_head
from .stages.heads.linear import LinearHead as LinearHead
from .training.data_module import OpenSetDataModule as OpenSetDataModule
from .training.own_trainer import OpenSetModule as OpenSetModule
from .training.train import train as train

__version__: str
