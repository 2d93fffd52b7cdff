"""Turns descriptions into one vector per class."""

from collections.abc import Sequence
from importlib.util import find_spec

import torch
from torch import Tensor

from openset.backbones.families import downloading
from openset.backbones.texts import Texts, as_words
from openset.errors import OpenSetError
from openset.extensions.described.descriptions import Descriptions
from openset.runtime.messages import silenced
from openset.vectors.geometry import unit

_WITHOUT_DOWNLOAD = (
    "Run once with a network connection, or name a folder with --set describe.encoder=FOLDER."
)


def attribute_vectors(found: Descriptions, names: Sequence[str]) -> Tensor:
    vectors = torch.tensor([found.attributes[name] for name in names])
    return vectors / vectors.std(0).clamp_min(1e-9)


def backbone_vectors(found: Descriptions, names: Sequence[str], texts: Texts) -> Tensor:
    """The name often says most and would be lost in the text, so it is encoded apart."""
    vectors = texts.of_names(names)
    if rows := [row for row, name in enumerate(names) if found.texts.get(name)]:
        vectors[rows] += texts.of([found.texts[names[row]] for row in rows])
    return unit(vectors)


def sentence_vectors(found: Descriptions, names: Sequence[str], encoder: str) -> Tensor:
    if not find_spec("sentence_transformers"):
        raise OpenSetError('text needs a sentence encoder; run pip install ".[text]"')
    texts = [f"a photo of {as_words(name)}" for name in names]
    texts += [found.texts[name] or as_words(name) for name in names]
    with silenced("sentence_transformers", "transformers", "huggingface_hub"):
        from sentence_transformers import SentenceTransformer

        with downloading(f"the text encoder {encoder}", _WITHOUT_DOWNLOAD):
            network = SentenceTransformer(encoder, device="cpu")
        vectors = network.encode(texts, normalize_embeddings=True, show_progress_bar=False)
    return unit(torch.tensor(vectors).view(2, len(names), -1).sum(0))
