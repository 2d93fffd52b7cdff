"""A timm network without its last stage, named `NAME:earlier`.

The last stage says what a thing is, wherever it lies and however it is posed. The one before it
still holds shapes and their places, which is what tells hand signs or digits apart.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.timm_models import TimmArchitecture
from openset.config.schema import EARLIER, Config
from openset.errors import OpenSetError

_SOFTENING = 4  # values beyond its inverse count by their logarithm


class EarlierStage(nn.Module):
    """The mean of the feature map in each quarter of the picture."""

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
