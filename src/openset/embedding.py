"""Runs the backbone once over many samples, through the cache and across processes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.backbones import Encoder, TableEncoder, as_images
from openset.config import CUSTOM_BACKBONE, Config
from openset.data.cache import EmbeddingCache
from openset.data.images import open_image
from openset.data.prefetch import read_batches
from openset.data.sample import Array, Record, Sample
from openset.data.survey import Picture, picture_of, picture_of_row
from openset.distributed import ALONE, Team
from openset.errors import OpenSetError, UnreadableInputError
from openset.messages import counted, log, progress

# Given some samples' row numbers and pictures, says for each whether to leave it out.
Skip = Callable[[list[int], list[Picture]], Sequence[bool]]


@dataclass
class Embedded:
    """One row per sample. Rows that were skipped or could not be read are NaN."""

    embeddings: Tensor
    errors: dict[int, str]
    skipped: set[int]

    def complete(self, samples: Sequence[Sample]) -> Tensor:
        """The embeddings of samples that were readable a moment ago."""
        for row, error in self.errors.items():
            raise OpenSetError(f"{samples[row].name} changed during the run: {error}")
        return self.embeddings


class _Read(NamedTuple):
    digest: int
    cached: Array | None = None
    pixels: Array | None = None
    picture: Picture | None = None


@torch.no_grad()
def embed(
    encoder: Encoder,
    samples: Sequence[Sample],
    config: Config,
    *,
    skip: Skip | None = None,
    team: Team = ALONE,
) -> Embedded:
    """Embed each sample exactly once, except those to `skip`."""
    if isinstance(encoder, TableEncoder):
        return _stack_records(samples, encoder.count_features(), skip)
    encoder.eval()
    cache = _cache_for(encoder, config)

    def read(sample: Sample) -> _Read:
        with open_image(sample.source) as image:
            digest = image.digest() if cache or skip else 0
            cached = cache.get(digest) if cache else None
            if cached is not None and not skip:
                return _Read(digest, cached)
            pixels = image.pixels(encoder.preprocessing)
            return _Read(digest, cached, pixels, skip and picture_of(sample, digest, pixels))

    rows = range(team.rank, len(samples), team.size)
    mine = Embedded(torch.full((len(rows), encoder.count_features()), torch.nan), {}, set())
    done = from_cache = 0
    with progress("Embedding", len(rows)) as advance:
        for batch in read_batches((samples[row] for row in rows), read, encoder.batch_size):
            fresh: dict[int, tuple[int, Array]] = {}
            pictures = {
                rows[place]: outcome.picture
                for place, (_, outcome) in enumerate(batch, start=done)
                if isinstance(outcome, _Read) and outcome.picture
            }
            mine.skipped |= _to_skip(pictures, skip)
            for place, (_, outcome) in enumerate(batch, start=done):
                if isinstance(outcome, UnreadableInputError):
                    mine.errors[rows[place]] = str(outcome)
                elif rows[place] in mine.skipped:
                    continue
                elif outcome.cached is not None:
                    mine.embeddings[place] = torch.tensor(outcome.cached)
                    from_cache += 1
                elif outcome.pixels is not None:
                    fresh[place] = outcome.digest, outcome.pixels
            if fresh:
                pixels = torch.from_numpy(np.stack([pixels for _, pixels in fresh.values()]))
                embeddings = encoder(as_images(pixels.to(encoder.device))).float().cpu()
                mine.embeddings[list(fresh)] = embeddings
                for (digest, _), embedding in zip(fresh.values(), embeddings, strict=True):
                    if cache:
                        cache.put(digest, embedding.numpy())
            done += len(batch)
            advance(len(batch))
    if from_cache:
        log.info("Took %s from the cache.", counted(from_cache, "embedding"))
    return _interleave(team.gather(mine), len(samples))


def _stack_records(samples: Sequence[Sample], width: int, skip: Skip | None) -> Embedded:
    vectors = np.full((len(samples), width), np.nan, dtype=np.float32)
    embedded = Embedded(torch.from_numpy(vectors), {}, set())
    for row, sample in enumerate(samples):
        assert isinstance(sample.source, Record)
        if sample.source.error:
            embedded.errors[row] = sample.source.error
        else:
            vectors[row] = sample.source.vector
    if skip:
        pictures = {r: picture_of_row(s) for r, s in enumerate(samples) if r not in embedded.errors}
        embedded.skipped = _to_skip(pictures, skip)
        vectors[list(embedded.skipped)] = np.nan
    return embedded


def _to_skip(pictures: dict[int, Picture], skip: Skip | None) -> set[int]:
    if not skip:
        return set()
    return set(compress(pictures, skip(list(pictures), list(pictures.values()))))


def _interleave(shares: list[Embedded], count: int) -> Embedded:
    if len(shares) == 1:
        return shares[0]
    whole = Embedded(torch.empty(count, shares[0].embeddings.shape[1]), {}, set())
    for rank, share in enumerate(shares):
        whole.embeddings[rank :: len(shares)] = share.embeddings
        whole.errors |= share.errors
        whole.skipped |= share.skipped
    return whole


def _cache_for(encoder: Encoder, config: Config) -> EmbeddingCache | None:
    """Only frozen weights come round again, and a user's own code may change under them."""
    if not config.cache or config.mode != "frozen" or config.backbone == CUSTOM_BACKBONE:
        return None
    recipe = (
        version("openset"),
        version("pillow"),
        config.backbone,
        config.pooling,
        encoder.preprocessing,
    )
    fingerprint = hashlib.sha256(repr(recipe).encode())
    for tensor in encoder.state_dict().values():
        fingerprint.update(tensor.cpu().contiguous().numpy().data)
    return EmbeddingCache(fingerprint.hexdigest()[:32])
