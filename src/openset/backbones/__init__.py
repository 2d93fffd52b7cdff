"""The networks that turn an image into an embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from openset.backbones.base import Architecture
from openset.backbones.small_cnn import SmallCnnArchitecture
from openset.backbones.weights import load_weights
from openset.config import CUSTOM_BACKBONE, SMALL_CNN, Config, Mode
from openset.data.columns import Column
from openset.data.preprocessing import Preprocessing
from openset.errors import OpenSetError

_GPU_BATCH_FACTOR = 8


def find_architecture(config: Config) -> Architecture:
    """timm and torchvision take seconds to import, so each is imported only when it is named."""
    if config.backbone == SMALL_CNN:
        return SmallCnnArchitecture(config)
    if config.backbone == CUSTOM_BACKBONE:
        raise OpenSetError(
            "this model has a backbone of your own; pass it in Python: load(path, backbone=module)"
        )
    if config.backbone.startswith("torchvision:"):
        from openset.backbones.torchvision_models import TorchvisionArchitecture

        return TorchvisionArchitecture(config)
    from openset.backbones.timm_models import TimmArchitecture

    return TimmArchitecture(config)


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
            load_weights(network, config.weights)
        return network
    try:
        return architecture.build(size, download=True)
    except Exception as error:  # each hub client has its own errors
        cause = str(error).strip().partition("\n")[0]
        raise OpenSetError(
            f"could not get the weights of {config.backbone} ({cause})\n"
            "Run once with a network connection, pass a copy with --weights FILE, reuse a model's "
            "with --from MODEL, or train from scratch with --backbone small-cnn."
        ) from error


class Encoder(nn.Module):
    """Normalisation, then the backbone."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.preprocessing = preprocessing
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(1, -1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def batch_size(self) -> int:
        on_cpu = self.device.type == "cpu"
        return self.preprocessing.batch_size * (1 if on_cpu else _GPU_BATCH_FACTOR)

    def forward(self, images: Tensor) -> Tensor:
        """batch x 3 x size x size, from 0 to 1, to batch x features."""
        normalised = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.backbone(normalised)
        return features.mean(dim=(2, 3)) if features.ndim == 4 else features

    def count_features(self) -> int:
        size, was_training = self.preprocessing.size, self.training
        try:
            with torch.no_grad():
                features = self.eval()(torch.zeros(2, 3, size, size, device=self.device))
        except (RuntimeError, AssertionError, AttributeError) as error:
            raise OpenSetError(f"the backbone fails on {size} x {size} images: {error}") from error
        finally:
            self.train(was_training)
        if features.ndim != 2:
            raise OpenSetError("the backbone must return one vector or feature map per image")
        return int(features.shape[1])


class TableEncoder(Encoder):
    """Stands where the backbone would. The columns have made each row a vector already."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__(nn.Identity(), Preprocessing(size=1))
        self.columns = list(columns)

    def forward(self, images: Tensor) -> Tensor:
        return images

    def count_features(self) -> int:
        return sum(len(column.categories) or 1 for column in self.columns)


def as_images(pixels: Tensor) -> Tensor:
    """Bytes as the image reader gives them, channels last, to the encoder's input."""
    return pixels.permute(0, 3, 1, 2).float() / 255
