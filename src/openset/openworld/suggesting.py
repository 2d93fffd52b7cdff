"""Suggests a name for each cluster, from the user's list, with an image and text backbone."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from torch import Tensor

from openset.backbones.texts import Texts, text_encoder_of
from openset.data.names import as_text, clean
from openset.data.sheets import read_names
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.runtime.files import PATH_TYPES, StrPath
from openset.runtime.messages import log
from openset.vectors.geometry import unit

Names = StrPath | Sequence[str]
MAX_NAMES = 2000


class Suggester:
    def __init__(self, model: OpenSetClassifier, names: Names) -> None:
        if not (kind := text_encoder_of(model.config)):
            raise OpenSetError(
                "suggesting names needs a backbone that reads text; train with --backbone siglip2"
            )
        if model.history.backbone_trained:
            log.warning("Training has moved this backbone away from its texts; names may fit less.")
        given = read_names(Path(names), MAX_NAMES + 1) if isinstance(names, PATH_TYPES) else names
        cleaned = (clean(as_text(name)) for name in islice(given, MAX_NAMES + 1))
        self._names = list(dict.fromkeys(name for name in cleaned if name))
        if not 0 < len(self._names) <= MAX_NAMES:
            raise OpenSetError(f"give from 1 to {MAX_NAMES:,} names to choose among")
        self._vectors = Texts(kind, model.config, model.device).of_names(self._names)

    def suggest(self, embeddings: Tensor) -> tuple[str, float]:
        """The name that fits these inputs best, and the share of them that it fits best."""
        fits = unit(embeddings) @ self._vectors.T
        best = int(fits.mean(0).argmax())
        return self._names[best], float((fits.argmax(1) == best).float().mean())
