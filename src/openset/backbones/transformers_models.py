"""An image classifier of the transformers library, which `wrap` has taken apart."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from torch import nn

from openset.backbones.families import Architecture
from openset.backbones.last_layer import LAST_LAYER, UpToLayer
from openset.errors import OpenSetError
from openset.runtime.messages import silenced

PREFIX = "transformers:"
# These keys say nothing of the backbone's shape, or would have the library fetch and run code.
_LEFT_OUT = re.compile(
    "^_|implementation|auto_map|quantization|use_kernels|custom_pipelines|dtype|"
    "id2label|label2id|transformers_version|^architectures$"
)


class TransformersArchitecture(Architecture):
    """The config's `backbone_args` hold its shape, so that a model file opens without the hub."""

    def construct(self, size: int, *, download: bool) -> nn.Module:
        shape, kind = shape_of(self.config.backbone_args), self.config.backbone.removeprefix(PREFIX)
        if LAST_LAYER not in shape or kind == "timm_wrapper":
            raise OpenSetError(f"{self.config.backbone} is a backbone that only `wrap` makes")
        layer = shape.pop(LAST_LAYER)
        shape.pop("model_type", None)
        with transformers_library() as library:
            network = library.AutoModelForImageClassification.from_config(
                library.AutoConfig.for_model(kind, **shape), trust_remote_code=False
            )
        return UpToLayer(network, layer)


def shape_of(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if not _LEFT_OUT.search(str(key))}
    return {key: shape_of(v) if isinstance(v, dict) else v for key, v in kept.items()}


@contextmanager
def transformers_library() -> Iterator[Any]:
    """Without its bars, or its reports on weights."""
    if not find_spec("transformers"):
        raise OpenSetError('this network needs transformers; run pip install ".[transformers]"')
    import transformers
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with silenced("transformers"):
            yield transformers
    finally:
        if had_bars:
            logging.enable_progress_bar()
