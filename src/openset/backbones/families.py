"""What a family of backbones provides, and how a run finds one and builds its network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from torch import Tensor, nn

from openset.backbones.layers import pool_towards_centre, use_pointwise_layers
from openset.backbones.weights import State, fill, renamed_for, shapes_of
from openset.config.methods import BACKBONE_FAMILIES
from openset.config.schema import CUSTOM_BACKBONE, Config, Mode
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError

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

    def published_transform(self) -> Callable[[Any], Any] | None:
        """From a PIL image to the network's input, exactly as its publisher evaluates it."""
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
        raise OpenSetError("a backbone of your own needs its class as `network`, or a module")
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
    """With published weights, unless it trains from scratch or the user has weights for it."""
    config = architecture.config
    if config.weights or choose_mode(architecture) == "scratch":
        return architecture.build(size, download=False)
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


def load_weights(
    network: nn.Module, state: State, origin: object, architecture: Architecture | None
) -> State:
    """Returns the tensors that are not the network's, such as those of a classifier's head."""
    network = network.get_submodule(architecture.weights_holder if architecture else "")
    own, others = renamed_for(network, state)
    needed, held = shapes_of(network.state_dict()), shapes_of(own)
    differs = any(held.get(name, shape) != shape for name, shape in needed.items())
    if differs and architecture and architecture.has_fixed_size:
        with suppress(KeyError, ValueError, RuntimeError, AssertionError):  # it is then named below
            own = architecture.resized(dict(own), network)
    fill(network, own, origin)
    return others
