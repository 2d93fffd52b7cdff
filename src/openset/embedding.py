"""Runs the backbone once over many samples, through the cache and across processes."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.backbones import Encoder, TableEncoder, as_images
from openset.config import CUSTOM_BACKBONE, Config
from openset.data.cache import EmbeddingCache
from openset.data.images import open_image
from openset.data.prefetch import read_batches
from openset.data.records import record_digest
from openset.data.sample import Array, Record, Sample
from openset.distributed import ALONE, Team
from openset.errors import OpenSetError, UnreadableInputError
from openset.messages import counted, log, progress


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


@torch.no_grad()
def embed(
    encoder: Encoder,
    samples: Sequence[Sample],
    config: Config,
    *,
    skip: Collection[int] = (),
    team: Team = ALONE,
) -> Embedded:
    """Embed each sample exactly once, except those whose content hash is in `skip`."""
    if isinstance(encoder, TableEncoder):
        return _stack_records(samples, encoder.count_features(), skip)
    encoder.eval()
    cache = _cache_for(encoder, config)

    def read(sample: Sample) -> _Read:
        with open_image(sample.source) as image:
            digest = image.digest() if cache or skip else 0
            if digest in skip:
                return _Read(digest)
            if cache and (cached := cache.get(digest)) is not None:
                return _Read(digest, cached)
            return _Read(digest, pixels=image.pixels(encoder.preprocessing))

    rows = range(team.rank, len(samples), team.size)
    mine = Embedded(torch.full((len(rows), encoder.count_features()), torch.nan), {}, set())
    done = from_cache = 0
    with progress("Embedding", len(rows)) as advance:
        for batch in read_batches((samples[row] for row in rows), read, encoder.batch_size):
            fresh: dict[int, tuple[int, Array]] = {}
            for place, (_, outcome) in enumerate(batch, start=done):
                if isinstance(outcome, UnreadableInputError):
                    mine.errors[rows[place]] = str(outcome)
                elif outcome.pixels is not None:
                    fresh[place] = outcome.digest, outcome.pixels
                elif outcome.cached is not None:
                    mine.embeddings[place] = torch.tensor(outcome.cached)
                    from_cache += 1
                else:
                    mine.skipped.add(rows[place])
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


def _stack_records(samples: Sequence[Sample], width: int, skip: Collection[int]) -> Embedded:
    vectors = np.full((len(samples), width), np.nan, dtype=np.float32)
    embedded = Embedded(torch.from_numpy(vectors), {}, set())
    for row, sample in enumerate(samples):
        assert isinstance(sample.source, Record)
        if sample.source.error:
            embedded.errors[row] = sample.source.error
        elif skip and record_digest(sample) in skip:
            embedded.skipped.add(row)
        else:
            vectors[row] = sample.source.vector
    return embedded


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
