"""Any network in timm's name table."""

from inspect import getmodule
from typing import Any

import timm
from timm.models import get_pretrained_cfg
from torch import nn

from openset.backbones.base import Architecture
from openset.config.schema import SMALL_CNN, Config
from openset.data.images.preprocessing import Preprocessing


class TimmArchitecture(Architecture):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # Only table names pass: timm would follow a `hf-hub:` name in a model file to the network.
        name = config.backbone
        if not timm.is_model(name):
            raise self.no_such_name([SMALL_CNN, *timm.list_models()])
        try:
            self._card: Any = get_pretrained_cfg(name)
        except RuntimeError:
            raise self.no_such_name(timm.list_pretrained()) from None
        self.has_fixed_size = bool(self._card and self._card.fixed_input_size)

    @property
    def has_published_weights(self) -> bool:
        return bool(self._card and self._card.has_weights)

    def published_preprocessing(self) -> Preprocessing | None:
        card = self._card
        return card and Preprocessing(card.input_size[-1], tuple(card.mean), tuple(card.std))

    def construct(self, size: int, *, download: bool) -> nn.Module:
        sized: dict[str, Any] = {}
        if self.has_fixed_size and size != self._card.input_size[-1]:
            sized["img_size"] = size
        return timm.create_model(self.config.backbone, download, num_classes=0, **sized)

    def resized(self, state: dict[str, Any], network: nn.Module) -> dict[str, Any]:
        # It is what timm itself passes downloaded weights through.
        convert = getattr(getmodule(type(network)), "checkpoint_filter_fn", None)
        return dict(convert(state, network)) if convert else state
