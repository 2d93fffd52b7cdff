"""An encoder turns a modality's values into embeddings. `encoder_kind` chooses the modality."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.families import choose_mode, find_architecture, starting_network
from openset.config.schema import Config
from openset.data.images.blank import MAX_CONTRAST, patch_side
from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import typical_size
from openset.data.modality import Modality
from openset.data.sample import Sample
from openset.data.tables.modality import Tables
from openset.errors import OpenSetError

_GPU_BATCH_FACTOR = 8
_IMAGENET = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def encoder_kind(config: Config) -> type["Encoder"]:
    return TableEncoder if config.label else ImageEncoder


class Encoder(nn.Module, ABC):
    modality_kind: ClassVar[type[Modality]]
    has_network: ClassVar[bool] = True
    anchor: Tensor

    def __init__(self, modality: Modality) -> None:
        super().__init__()
        self.modality = modality
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # shows the device

    @staticmethod
    def settle(config: Config) -> Config:
        """The config, with what it leaves to the backbone filled in."""
        return config

    @classmethod
    @abstractmethod
    def start(cls, config: Config, samples: Sequence[Sample], own: nn.Module | None) -> Self:
        """For a new run on these samples. `own` is the user's own network, if there is one."""

    @classmethod
    @abstractmethod
    def restore(cls, config: Config, stored: Any, own: nn.Module | None) -> Self:
        """For a model file's weights to be loaded into. `stored` is the model's record."""

    @abstractmethod
    def embed_values(self, values: Tensor) -> Tensor:
        """From a batch as the modality reads it."""

    @abstractmethod
    def count_features(self) -> int: ...

    @abstractmethod
    def made_up_values(self, count: int) -> Tensor:
        """A batch for `embed_values`, always the same, on which to trace and check an export."""

    def chosen_settings(self) -> dict[str, Any]:
        """The keys of the config that `start` has decided."""
        return {}

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def batch_size(self) -> int:
        return self.modality.batch_size * (1 if self.device.type == "cpu" else _GPU_BATCH_FACTOR)


class ImageEncoder(Encoder):
    """Normalisation, then the backbone. A frame with no content is embedded as zeros."""

    modality_kind = Images
    modality: Images
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__(Images(preprocessing))
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self._size = preprocessing.size
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(1, -1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    @staticmethod
    def settle(config: Config) -> Config:
        mode = choose_mode(find_architecture(config))
        pooling = config.pooling or ("average" if mode == "scratch" else "centre")
        return config.model_copy(update={"mode": mode, "pooling": pooling})

    @classmethod
    def start(cls, config: Config, samples: Sequence[Sample], own: nn.Module | None) -> Self:
        """A network without a size of its own gets that of the images, within a CPU's means."""
        if own is not None:
            return cls(own, replace(_IMAGENET, size=config.image_size or typical_size(samples)))
        architecture = find_architecture(config)
        published = architecture.published_preprocessing()
        size = config.image_size or (published.size if published else typical_size(samples))
        preprocessing = replace(published, size=size) if published else Preprocessing(size)
        return cls(starting_network(architecture, size), preprocessing)

    @classmethod
    def restore(cls, config: Config, stored: Any, own: nn.Module | None) -> Self:
        if own is None:
            own = find_architecture(config).build(stored.preprocessing.size, download=False)
        return cls(own, stored.preprocessing)

    def forward(self, images: Tensor) -> Tensor:
        """batch x 3 x size x size, from 0 to 1, to batch x features."""
        normalised = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.backbone(normalised)
        features = features.mean(dim=(2, 3)) if features.ndim == 4 else features
        if self.modality.preprocessing.rejects_blank and not self.training:
            return features.masked_fill(self._are_blank(images)[:, None], 0)
        return features

    def _are_blank(self, images: Tensor) -> Tensor:
        patches = functional.avg_pool2d(images, patch_side(self._size)).flatten(2)
        return (patches.amax(2) - patches.amin(2)).amax(1) <= MAX_CONTRAST / 255

    def embed_values(self, values: Tensor) -> Tensor:
        embeddings: Tensor = self(as_images(values))
        return embeddings

    def count_features(self) -> int:
        size, was_training = self._size, self.training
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

    def made_up_values(self, count: int) -> Tensor:
        coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(0))
        smooth = functional.interpolate(coarse, self._size, mode="bilinear")
        return (255 * smooth).byte().permute(0, 2, 3, 1).contiguous()

    def chosen_settings(self) -> dict[str, Any]:
        return {"image_size": self._size}


class TableEncoder(Encoder):
    """There is no network: the columns have made each row a vector already."""

    modality_kind = Tables
    has_network = False

    @classmethod
    def start(cls, config: Config, samples: Sequence[Sample], own: nn.Module | None) -> Self:
        return cls(Tables.fitted_to(samples, config))

    @classmethod
    def restore(cls, config: Config, stored: Any, own: nn.Module | None) -> Self:
        return cls(Tables(stored.columns))

    def forward(self, values: Tensor) -> Tensor:
        return values

    embed_values = forward

    def count_features(self) -> int:
        return self.modality.shape[0]

    def made_up_values(self, count: int) -> Tensor:
        return torch.randn(count, *self.modality.shape, generator=torch.Generator().manual_seed(0))


def as_images(pixels: Tensor) -> Tensor:
    """Bytes as the image reader gives them, channels last, to the image encoder's input."""
    return pixels.permute(0, 3, 1, 2).float() / 255
