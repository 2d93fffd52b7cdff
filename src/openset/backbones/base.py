"""What a family of backbones has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, ClassVar

from torch import Tensor, nn

from openset.backbones.layers import pool_towards_centre, use_pointwise_layers
from openset.config.schema import Config
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError


class TextEncoder(nn.Module, ABC):
    """Embeds texts in the space of a backbone's pictures. Making one loads its weights."""

    name: ClassVar[str]  # of those weights

    @abstractmethod
    def forward(self, texts: list[str]) -> Tensor: ...


class Architecture(ABC):
    """One named network. Making this object checks the name and builds nothing."""

    has_fixed_size = False  # if so, its weights are made for one size of image
    # Whether a batch normalisation follows each convolution, and Muon is known to train it well.
    trains_with_muon = False
    weights_holder = ""  # the part of the network whose names a file of weights has
    text_encoder: ClassVar[type[TextEncoder] | None] = None

    def __init__(self, config: Config) -> None:
        self.config = config

    @property
    def has_published_weights(self) -> bool:
        return False

    def published_preprocessing(self) -> Preprocessing | None:
        return None

    @abstractmethod
    def construct(self, size: int, *, download: bool) -> nn.Module:
        """A network from images to embeddings, with published or random weights."""

    def resized(self, state: dict[str, Any], network: nn.Module) -> dict[str, Any]:
        """Weights for another size of image, made to fit this network."""
        return state

    def build(self, size: int, *, download: bool) -> nn.Module:
        network = self.construct(size, download=download)
        use_pointwise_layers(network)
        if self.config.pooling == "centre":
            pool_towards_centre(network)
        return network

    def no_such_name(self, names: Iterable[str]) -> OpenSetError:
        close = get_close_matches(self.config.backbone, list(names), n=3)
        advice = f"did you mean {' or '.join(close)}?" if close else "see docs/configuration.md"
        return OpenSetError(f"there is no backbone {self.config.backbone!r}; {advice}")
