"""An encoder turns a modality's values into embeddings. `encoder_kind` chooses the modality."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.families import (
    choose_mode,
    find_architecture,
    load_weights,
    starting_network,
)
from openset.backbones.last_layer import LAST_LAYER, UpToLayer
from openset.backbones.layers import WithoutRandomWeights
from openset.backbones.weights import State, read_weights
from openset.config.components import Component
from openset.config.networks import registered_for
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.data.images.modality import Images
from openset.data.images.preprocessing import MAX_CONTRAST, Preprocessing, patch_side
from openset.data.images.reading import typical_size
from openset.data.modality import Modality
from openset.data.sample import Sample
from openset.data.tables.modality import Tables
from openset.errors import OpenSetError
from openset.runtime.devices import (
    is_out_of_memory,
    memory_advice,
    memory_format_for,
    survive_forks,
)

_SCRATCH_SIZES = 16, 64
_SMALLEST_FINETUNE_SIZE = 160
_SIZE_STEP = 32
_IMAGENET = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def encoder_kind(config: Config) -> type["Encoder"]:
    return TableEncoder if config.label else ImageEncoder


class Encoder(nn.Module, ABC):
    modality_kind: ClassVar[type[Modality]]
    input_name: ClassVar[str]  # of the values, in an export
    has_network: ClassVar[bool] = True
    anchor: Tensor
    passes_with_gradients = 0  # after one of those, any copy of the weights may be out of date

    def __init__(self, modality: Modality) -> None:
        super().__init__()
        survive_forks()
        self.modality = modality
        self.unused_weights: State = {}  # of the user's file, such as its classifier's last layer
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # shows the device

    @staticmethod
    def with_defaults(config: Config) -> Config:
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

    def with_backbone(self, config: Config, samples: Sequence[Sample]) -> Self:
        """Another network on the same device, for samples that this encoder has checked."""
        raise OpenSetError("a table has no backbone")

    def follow(self, config: Config) -> None:
        """Take over what the modality needs of the config."""
        return

    def average_with_mirror_image(self) -> None:
        """From now on, embed each input as the mean of itself and its mirror image."""
        raise NotImplementedError

    def use_plain_layout(self) -> None:
        """Keep tensors in torch's usual order in memory, until the next move to a device."""
        return

    @abstractmethod
    def task_fields(self, config: Config) -> dict[str, Any]:
        """What the pipeline's `Task` must know of the embeddings."""

    def chosen_settings(self) -> dict[str, Any]:
        """The keys of the config that `start` has decided."""
        return {}

    @property
    def device(self) -> torch.device:
        return self.anchor.device


class ImageEncoder(Encoder):
    """Normalisation, then the backbone. A frame with no content is embedded as zeros."""

    modality_kind, input_name = Images, "pixels"
    modality: Images
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__(Images(preprocessing))
        self.backbone = backbone
        self._needs_plain_layout = False
        self._use_layout(memory_format_for(self.device))
        self._size = preprocessing.size
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(1, -1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def suit_own_network(self) -> Self:
        """A user's network may flatten with `view`, which fails where the channels come last."""
        try:
            self.count_features()
        except OpenSetError:
            self._needs_plain_layout = True
            self.use_plain_layout()
        return self

    @staticmethod
    def with_defaults(config: Config) -> Config:
        if config.network:
            mode = config.mode or ("frozen" if config.weights else "scratch")
            return config.model_copy(update={"mode": mode})
        mode = choose_mode(find_architecture(config))
        pooling = config.pooling or ("average" if mode == "scratch" else "centre")
        return config.model_copy(update={"mode": mode, "pooling": pooling})

    @classmethod
    def start(cls, config: Config, samples: Sequence[Sample], own: nn.Module | None) -> Self:
        """A network without a size of its own gets that of the images, within a CPU's means."""
        if own is None and config.network:
            own = module_of(config.network)
        architecture = None if own is not None else find_architecture(config)
        published = architecture and architecture.published_preprocessing()
        steps = published or (Preprocessing(0) if architecture else _IMAGENET)
        size = config.image_size
        if config.training.transforms and config.mode != "frozen":
            from openset.backbones.transforms import OwnTransforms

            transforms = OwnTransforms(config.training.transforms)
            size, (mean, std) = (
                size or transforms.size,
                transforms.normalisation or (steps.mean, steps.std),
            )
            steps = replace(steps, mean=mean, std=std)
        is_free = architecture and not (size or architecture.has_fixed_size)
        size = size or (published and published.size) or typical_size(samples, *_SCRATCH_SIZES)
        if is_free and config.mode == "finetune" and size > _SMALLEST_FINETUNE_SIZE:
            # Enlarging adds no detail, and a network that trains adapts to the scale.
            own_size = typical_size(samples, _SMALLEST_FINETUNE_SIZE, size)
            size = min(size, -(-own_size // _SIZE_STEP) * _SIZE_STEP)
        network = starting_network(architecture, size) if architecture else cast(nn.Module, own)
        steps = steps.with_margin(config.box_margin)
        encoder = cls(network, replace(steps, size=size, colour_managed=True))
        if config.weights:
            state, _ = read_weights(config.weights)
            encoder.unused_weights = load_weights(network, state, config.weights, architecture)
        return encoder if architecture else encoder.suit_own_network()

    @classmethod
    def restore(cls, config: Config, stored: Any, own: nn.Module | None) -> Self:
        if own is None and config.backbone != CUSTOM_BACKBONE:
            architecture = find_architecture(config)
            with WithoutRandomWeights():
                network = architecture.build(stored.preprocessing.size, download=False)
            return cls(network, stored.preprocessing)
        own = module_of(registered_for(config.network)) if own is None else own
        if LAST_LAYER in config.backbone_args:
            own = UpToLayer(deepcopy(own), config.backbone_args[LAST_LAYER])
        return cls(own, stored.preprocessing).suit_own_network()

    def with_backbone(self, config: Config, samples: Sequence[Sample]) -> Self:
        other = self.start(config, samples, None)
        steps = other.modality.preprocessing
        other.modality.preprocessing = replace(
            self.modality.preprocessing, size=steps.size, mean=steps.mean, std=steps.std
        )
        with memory_advice():
            return other.to(self.device)

    def forward(self, images: Tensor) -> Tensor:
        """batch x 3 x size x size, from 0 to 1, to batch x features."""
        features = self.features(images)
        if self.modality.preprocessing.mirrored and not self.training:
            features = (features + self.features(images.flip(3))) / 2
        if self.modality.preprocessing.rejects_blank and not self.training:
            return features.masked_fill(self._are_blank(images)[:, None], 0)
        return features

    def features(self, images: Tensor) -> Tensor:
        """Of one view of each image, blank or not."""
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            self.passes_with_gradients += 1
        features: Tensor = self.backbone(
            self.normalised(images).contiguous(memory_format=self._layout)
        )
        return features.mean(dim=(2, 3)) if features.ndim == 4 else features

    def normalised(self, images: Tensor) -> Tensor:
        """A network of grey pictures has one mean, and gets one of the three equal channels."""
        if self.mean.shape[1] == 1:
            images = images[:, :1].clone(memory_format=torch.contiguous_format)
        return (images - self.mean) / self.std

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Each move to a device also gives the weights the layout that suits it."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._use_layout(memory_format_for(self.device))
        return self

    def average_with_mirror_image(self) -> None:
        self.modality.preprocessing = replace(self.modality.preprocessing, mirrored=True)

    def use_plain_layout(self) -> None:
        self._use_layout(torch.contiguous_format)

    def _use_layout(self, layout: torch.memory_format) -> None:
        self._layout = torch.contiguous_format if self._needs_plain_layout else layout
        self.backbone.to(memory_format=self._layout)

    def _are_blank(self, images: Tensor) -> Tensor:
        patches = functional.avg_pool2d(images, patch_side(self._size)).flatten(2).contiguous()
        return (patches.amax(2) - patches.amin(2)).amax(1) <= MAX_CONTRAST / 255

    def embed_values(self, values: Tensor) -> Tensor:
        embeddings: Tensor = self(as_images(values))
        return embeddings

    def count_features(self) -> int:
        return self._n_features

    @cached_property
    def _n_features(self) -> int:
        size, was_training = self._size, self.training
        try:
            with torch.no_grad():
                features = self.eval()(torch.zeros(2, 3, size, size, device=self.device))
        except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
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

    def task_fields(self, config: Config) -> dict[str, Any]:
        return {"zero_is_blank": True}

    def chosen_settings(self) -> dict[str, Any]:
        return {"image_size": self._size}


class TableEncoder(Encoder):
    """There is no network: the columns have made each row a vector already."""

    modality_kind, input_name = Tables, "features"
    modality: Tables
    has_network = False
    fills: Tensor
    counted: Tensor

    def __init__(self, modality: Tables) -> None:
        super().__init__(modality)
        if gaps := modality.gaps:
            self.register_buffer("fills", torch.tensor(gaps.fills), persistent=False)
            self.register_buffer("counted", torch.tensor(gaps.counted), persistent=False)

    @classmethod
    def start(cls, config: Config, samples: Sequence[Sample], own: nn.Module | None) -> Self:
        return cls(Tables.fitted_to(samples, config))

    @classmethod
    def restore(cls, config: Config, stored: Any, own: nn.Module | None) -> Self:
        return cls(Tables(stored.columns))

    def task_fields(self, config: Config) -> dict[str, Any]:
        return {"scaled": self.modality.scaled_features if config.standardise else ()}

    def chosen_settings(self) -> dict[str, Any]:
        return {"group": self.modality.found_group} if self.modality.found_group else {}

    def follow(self, config: Config) -> None:
        self.modality.group, self.modality.found_group = config.group, None

    def forward(self, values: Tensor) -> Tensor:
        """Missing values are filled in, and the row's emptiness follows as a last feature."""
        if (gaps := self.modality.gaps) is None:
            return values.clone()  # an export needs an output that is not its input
        missing = values.isnan()
        excess = ((missing * self.counted).sum(1, keepdim=True) - gaps.usual).clamp_min(0)
        return torch.cat([torch.where(missing, self.fills, values), gaps.cost * excess], dim=1)

    embed_values = forward

    def count_features(self) -> int:
        return self.modality.shape[0] + (self.modality.gaps is not None)

    def made_up_values(self, count: int) -> Tensor:
        values = torch.randn(
            count, *self.modality.shape, generator=torch.Generator().manual_seed(0)
        )
        if self.modality.gaps:
            values[1, ::2] = torch.nan
        return values


def module_of(network: Component) -> nn.Module:
    """A copy of one that Python gave, since several runs or models may start from it."""
    if not isinstance(module := network.build(), nn.Module):
        raise OpenSetError(f"network: {network.class_path} gives no torch module")
    return deepcopy(module) if module is network.given else module


def as_images(pixels: Tensor) -> Tensor:
    """Bytes as the image reader gives them, channels last, to the image encoder's input."""
    return pixels.permute(0, 3, 1, 2).float() / 255
