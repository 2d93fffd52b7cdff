"""Embeds class names and descriptions with a backbone's own text encoder."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openset.backbones.families import TextEncoder, downloading, find_architecture
from openset.config.schema import CUSTOM_BACKBONE, NO_BACKBONE, Config
from openset.data.sample import as_digest
from openset.runtime.cache import EmbeddingCache
from openset.runtime.devices import true_float32
from openset.runtime.messages import progress

_PROMPTS = "{}", "a photo of {}.", "this is a photo of a {}."
_BATCH = 16


def text_encoder_of(config: Config) -> type[TextEncoder] | None:
    """A network that trained from scratch has lost the space that the texts lie in."""
    if config.backbone in (CUSTOM_BACKBONE, NO_BACKBONE) or config.mode == "scratch":
        return None
    return find_architecture(config).text_encoder


def as_words(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").split())


class Texts:
    """The encoder is loaded only for texts that the cache lacks. Every vector has unit length."""

    def __init__(self, kind: type[TextEncoder], config: Config, device: torch.device) -> None:
        self._kind, self._device = kind, device
        self._cache = EmbeddingCache(f"{kind.name} ") if config.cache else None
        self._encoder: TextEncoder | None = None

    def of_names(self, names: Sequence[str]) -> Tensor:
        """The mean over a few wordings, which is steadier than any one."""
        vectors = self.of([prompt.format(as_words(name)) for name in names for prompt in _PROMPTS])
        return torch.nn.functional.normalize(vectors.view(len(names), len(_PROMPTS), -1).mean(1))

    def of(self, texts: Sequence[str]) -> Tensor:
        keys = {t: as_digest(hashlib.sha256(t.encode(errors="replace")).digest()) for t in texts}
        found = {text: self._cache and self._cache.get(key) for text, key in keys.items()}
        if self._cache:
            self._cache.put({}, [keys[text] for text in found if found[text]])
        missing = [text for text in found if not found[text]]
        with progress("Reading texts", len(missing)) as advance:
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                fresh = dict(zip(batch, self._encode(batch), strict=True))
                found |= fresh
                if self._cache:
                    self._cache.put({keys[text]: vector for text, vector in fresh.items()})
                advance(len(batch))
        vectors = np.stack([np.frombuffer(found[text] or b"", np.float32) for text in texts])
        return torch.nn.functional.normalize(torch.from_numpy(vectors))

    @torch.no_grad()
    def _encode(self, texts: list[str]) -> list[bytes]:
        if self._encoder is None:
            with downloading(self._kind.name, "Run once with a network connection."):
                self._encoder = self._kind().eval().to(self._device)
        with true_float32(self._device):
            return [vector.tobytes() for vector in self._encoder(texts).float().cpu().numpy()]
