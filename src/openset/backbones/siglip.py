"""SigLIP 2 (Tschannen et al. 2025), which embeds pictures and texts in one space."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from openset.backbones.families import Architecture, TextEncoder
from openset.backbones.layers import use_pointwise_layers
from openset.backbones.transformers_models import transformers_library
from openset.config.schema import Config
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError

REPOSITORY = "google/siglip2-base-patch16-224"
# Stated here, so that a model file opens without the hub.
VISION_SHAPE: dict[str, Any] = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
}
_TOKENS = 64  # it was trained on lower-case texts that were padded to this length


class SiglipImages(nn.Module):
    """The weights have the names of the published file, whichever version of transformers runs."""

    def __init__(self, tower: Any, size: int) -> None:
        super().__init__()
        self.vision_model = getattr(tower, "vision_model", tower)
        self._is_resized = size != VISION_SHAPE["image_size"]

    def forward(self, images: Tensor) -> Tensor:
        output = self.vision_model(images, interpolate_pos_encoding=self._is_resized)
        embeddings: Tensor = output.pooler_output
        return embeddings


class SiglipTexts(TextEncoder):
    name = REPOSITORY

    def __init__(self) -> None:
        super().__init__()
        with _transformers(download=True) as transformers:
            self._tokenise = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
            self.tower = _published(transformers.SiglipTextModel)
        use_pointwise_layers(self.tower)

    def forward(self, texts: list[str]) -> Tensor:
        lowered = [text.lower() for text in texts]
        tokens = self._tokenise(lowered, padding="max_length", max_length=_TOKENS, truncation=True)
        output = self.tower(torch.tensor(tokens["input_ids"], device=self.tower.device))
        vectors: Tensor = output.pooler_output
        return vectors


class SiglipArchitecture(Architecture):
    has_fixed_size = True
    text_encoder = SiglipTexts

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if not find_spec("transformers"):
            raise OpenSetError('siglip2 needs transformers; run pip install ".[siglip]"')

    @property
    def has_published_weights(self) -> bool:
        return True

    def published_preprocessing(self) -> Preprocessing:
        return Preprocessing(VISION_SHAPE["image_size"], mean=(0.5,) * 3, std=(0.5,) * 3)

    def construct(self, size: int, *, download: bool) -> nn.Module:
        with _transformers(download=download) as transformers:
            kind = transformers.SiglipVisionModel
            if download:
                return SiglipImages(_published(kind), size).train()
            return SiglipImages(kind(transformers.SiglipVisionConfig(**VISION_SHAPE)), size)


def _published(kind: Any) -> Any:
    tower = kind.from_pretrained(REPOSITORY)
    # transformers may otherwise fetch kernels from the hub for each device that the tower meets,
    # and the same model from its file would run without them.
    tower.use_kernels = False
    return tower


@contextmanager
def _transformers(*, download: bool) -> Iterator[Any]:
    if download:  # this bar is worth showing: the file has 1.5 GB
        hf_hub_download(REPOSITORY, "model.safetensors")
    with transformers_library() as library:
        yield library
