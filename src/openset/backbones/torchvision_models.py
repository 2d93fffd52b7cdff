"""torchvision's classifiers, named `torchvision:NAME`."""

import sys
from contextlib import redirect_stdout
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from openset.backbones.families import Architecture
from openset.config.schema import Config
from openset.data.images.preprocessing import Preprocessing

PREFIX = "torchvision:"
_INCEPTION = {"aux_logits": False, "transform_input": True, "init_weights": True}


class TorchvisionArchitecture(Architecture):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._name = config.backbone.removeprefix(PREFIX)
        names = models.list_models(models)
        if self._name not in names:
            raise self.no_such_name(PREFIX + name for name in names)
        self._weights: Any = models.get_model_weights(self._name).DEFAULT
        self._is_vit = self._name.startswith("vit_")
        self.has_fixed_size = self._is_vit or self._name.startswith("maxvit")

    @property
    def has_published_weights(self) -> bool:
        return True

    def published_preprocessing(self) -> Preprocessing:
        steps = self._weights.transforms()
        return Preprocessing(steps.crop_size[0], tuple(steps.mean), tuple(steps.std))

    def published_transform(self) -> Any:
        return self._weights.transforms()

    def construct(self, size: int, *, download: bool) -> nn.Module:
        # Built bare either way: with weights, torchvision changes some networks' structure.
        options: dict[str, Any] = _INCEPTION if self._name in ("googlenet", "inception_v3") else {}
        options = {"image_size": size} if self._is_vit else options
        network: nn.Module = models.get_model(self._name, **options)
        if download:
            with redirect_stdout(sys.stderr):
                published = models.get_model(self._name, weights=self._weights)
            network.load_state_dict(self.resized(published.state_dict(), network), strict=False)
        layers = network.named_modules()
        last_layer = [name for name, one in layers if isinstance(one, nn.Linear | nn.Conv2d)][-1]
        network.set_submodule(last_layer, nn.Identity())
        return network

    def resized(self, state: dict[str, Any], network: nn.Module) -> dict[str, Any]:
        if not self._is_vit:
            return state
        return dict(interpolate_embeddings(network.image_size, network.patch_size, state))
