"""What a family of backbones provides, and how a run finds one and builds its network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from openset.backbones.layers import pool_towards_centre, use_pointwise_layers
from openset.config.methods import BACKBONE_FAMILIES
from openset.config.schema import CUSTOM_BACKBONE, Config, Mode
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError
from openset.runtime.messages import listing

_WITHOUT_DOWNLOAD = (
    "Run once with a network connection, or pass a copy with --weights FILE. `train` can also "
    "reuse a model's with --from MODEL, or start from scratch with --backbone small-resnet."
)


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


def find_architecture(config: Config) -> Architecture:
    if config.backbone == CUSTOM_BACKBONE:
        raise OpenSetError(
            "this model has a backbone of your own; pass it in Python: load(path, backbone=module)"
        )
    family = next(f for f in BACKBONE_FAMILIES.names if fnmatchcase(config.backbone, f))
    architecture: Architecture = BACKBONE_FAMILIES.load(family)(config)
    return architecture


def trains_with_muon(config: Config) -> bool:
    is_ours = config.mode == "scratch" and config.backbone != CUSTOM_BACKBONE
    return is_ours and find_architecture(config).trains_with_muon


def choose_mode(architecture: Architecture) -> Mode:
    config = architecture.config
    has_weights = bool(config.weights) or architecture.has_published_weights
    if not has_weights and config.mode in ("frozen", "finetune"):
        raise OpenSetError(
            f"{config.backbone} has no pretrained weights, so its mode cannot be {config.mode}; "
            "train it from scratch, or give --weights FILE or --from MODEL"
        )
    return config.mode or ("frozen" if has_weights else "scratch")


def starting_network(architecture: Architecture, size: int) -> nn.Module:
    """The network with the weights that its mode starts from."""
    config = architecture.config
    if config.weights or choose_mode(architecture) == "scratch":
        network = architecture.build(size, download=False)
        if config.weights:
            load_weights(network, config.weights, architecture)
        return network
    with downloading(config.backbone, _WITHOUT_DOWNLOAD):
        return architecture.build(size, download=True)


@contextmanager
def downloading(name: str, advice: str) -> Iterator[None]:
    try:
        yield
    except OpenSetError:
        raise
    except Exception as error:  # each hub client has its own errors
        cause = str(error).strip().partition("\n")[0]
        raise OpenSetError(f"could not get the weights of {name} ({cause})\n{advice}") from error


def load_weights(network: nn.Module, path: Path, architecture: Architecture) -> None:
    """Every weight of the network must be in the file. Others, such as a classifier's, may be."""
    if not path.is_file():
        raise OpenSetError(f"there is no weights file {path}")
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise OpenSetError(f"{path} is not a safetensors file or a plain state dict") from error
    if not isinstance(state, dict):
        raise OpenSetError(f"{path} holds no state dict")
    if "openset" in state:
        raise OpenSetError(f"{path} is an openset model; pass it with --from")

    state = state.get("state_dict", state)
    network = network.get_submodule(architecture.weights_holder)
    needed = {n: t.shape for n, t in network.state_dict().items() if "num_batches_tracked" not in n}
    differs = any(
        getattr(state.get(name), "shape", shape) != shape for name, shape in needed.items()
    )
    if differs and architecture.has_fixed_size:
        with suppress(KeyError, ValueError, RuntimeError, AssertionError):  # it is then named below
            state = architecture.resized(dict(state), network)
    unmatched = [name for name in needed if getattr(state.get(name), "shape", None) != needed[name]]
    if unmatched:
        raise OpenSetError(f"{path} is for another backbone: it lacks {listing(unmatched, 3)}")
    network.load_state_dict(state, strict=False)
