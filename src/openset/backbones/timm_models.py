"""Any network in timm's name table, whole or, as `NAME:earlier`, without its last stage."""

from inspect import getmodule
from typing import Any

import timm
from timm.models import get_pretrained_cfg
from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.families import Architecture
from openset.config.schema import EARLIER, SMALL_CNN, SMALL_RESNET, Config
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError

_LOADING = "pretrained", "checkpoint", "cache_dir"
_SOFTENING = 4  # values beyond its inverse count by their logarithm


class TimmArchitecture(Architecture):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # Only table names pass: timm would follow a `hf-hub:` name in a model file to the network.
        name = config.backbone
        if not timm.is_model(name):
            raise self.no_such_name([SMALL_CNN, SMALL_RESNET, *timm.list_models()])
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

    def published_transform(self) -> Any:
        from timm.data.config import resolve_data_config
        from timm.data.transforms_factory import create_transform

        return self._card and create_transform(
            **resolve_data_config(pretrained_cfg=self._card.to_dict())
        )

    def construct(self, size: int, *, download: bool) -> nn.Module:
        # With the others, a model file could have timm read or fetch another file.
        sized = {k: v for k, v in self.config.backbone_args.items() if not k.startswith(_LOADING)}
        if self.has_fixed_size and size != self._card.input_size[-1]:
            sized["img_size"] = size
        sized["num_classes"] = 0
        return timm.create_model(self.config.backbone, download, **sized)

    def resized(self, state: dict[str, Any], network: nn.Module) -> dict[str, Any]:
        # It is what timm itself passes downloaded weights through.
        convert = getattr(getmodule(type(network)), "checkpoint_filter_fn", None)
        return dict(convert(state, network)) if convert else state


class EarlierStage(nn.Module):
    """The mean of the feature map in each quarter of the picture.

    The last stage says what a thing is, wherever it lies and however it is posed. The one before it
    still holds shapes and their places, which is what tells hand signs or digits apart.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self._stage = network.prune_intermediate_layers([-2], prune_norm=True, prune_head=True)
        network.head = nn.Identity()
        self.network = network
        self.feature_map = nn.Identity()  # a layer, so that a heat map can find the normalised map

    def forward(self, images: Tensor) -> Tensor:
        (features,) = self.network.forward_intermediates(
            images, self._stage, intermediates_only=True
        )
        # A few positions have huge values, which would otherwise be all that the means show.
        features = features.permute(0, 2, 3, 1)
        features = functional.layer_norm(features, features.shape[-1:]).permute(0, 3, 1, 2)
        features = self.feature_map(features)
        side = -(-features.shape[-1] // 2)  # with an odd size, the quarters share the middle
        means = functional.avg_pool2d(features, side, max(1, features.shape[-1] - side))
        # One channel can be huge in every picture, and would make all embeddings point one way.
        return (_SOFTENING * means.flatten(1).float()).asinh()


class EarlierStageArchitecture(TimmArchitecture):
    weights_holder = "network"

    def __init__(self, config: Config) -> None:
        name = config.backbone.removesuffix(EARLIER)
        super().__init__(config.model_copy(update={"backbone": name}))

    def construct(self, size: int, *, download: bool) -> nn.Module:
        network = super().construct(size, download=download)
        if not hasattr(network, "prune_intermediate_layers"):
            raise OpenSetError(f"timm cannot give an earlier stage of {self.config.backbone}")
        return EarlierStage(network)
