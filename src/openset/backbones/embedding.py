"""Runs the encoder once over many samples, through the cache and across processes."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.backbones.encoders import Encoder
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.data.prefetch import read_batches
from openset.data.sample import Checked, Sample
from openset.errors import OpenSetError
from openset.runtime.cache import EmbeddingCache
from openset.runtime.messages import counted, log, progress
from openset.runtime.processes import ALONE, Processes

# Given some samples' positions and the samples, says for each whether to leave it out.
Skip = Callable[[list[int], list[Checked]], Sequence[bool]]


@dataclass
class Embedded:
    """One row per sample. Rows that were skipped or could not be read are NaN."""

    embeddings: Tensor
    errors: dict[int, str]
    skipped: set[int]


class _Read(NamedTuple):
    digest: int
    cached: bytes | None
    values: Any
    checked: Any


def embed_checked(
    encoder: Encoder,
    given: Sequence[Sample | Checked],
    config: Config,
    processes: Processes = ALONE,
) -> Tensor:
    """The embeddings of samples that were readable a moment ago."""
    samples = [one.sample if isinstance(one, Checked) else one for one in given]
    shape = encoder.modality.shape  # they may have been checked for a network of another size
    checked = (one for one in given if isinstance(one, Checked))
    kept = {c.sample: c for c in checked if c.values is not None and c.values.shape == shape}
    embedded = embed(encoder, samples, config, kept=kept, processes=processes)
    for row, error in embedded.errors.items():
        raise OpenSetError(f"{samples[row].name} changed during the run: {error}")
    return embedded.embeddings


@torch.no_grad()
def embed(
    encoder: Encoder,
    samples: Sequence[Sample],
    config: Config,
    *,
    skip: Skip | None = None,
    kept: Mapping[Sample, Checked] | None = None,
    processes: Processes = ALONE,
) -> Embedded:
    """Embed each sample exactly once, except those to `skip`. Those `kept` are not read again."""
    modality, cache = encoder.eval().modality, _cache_for(encoder, config)

    def read(sample: Sample) -> _Read:
        if kept and (one := kept.get(sample)):
            return _Read(
                one.digests[0], cache.get(one.digests[0]) if cache else None, one.values, one
            )
        with modality.open(sample) as opened:
            digest = opened.digest() if cache or skip else 0
            cached = cache.get(digest) if cache else None
            values: Any = opened.values() if skip or not cached else None
            checked = skip and modality.as_checked(sample, digest, values)
            return _Read(digest, cached, values, checked)

    rows = range(processes.rank, len(samples), processes.size)
    mine = Embedded(torch.full((len(rows), encoder.count_features()), torch.nan), {}, set())
    done = from_cache = 0
    encoder.report_device()
    with progress("Embedding", len(rows)) as advance, cache or nullcontext():
        for batch in read_batches((samples[row] for row in rows), read, encoder.batch_size):
            outcomes = {place: outcome for place, (_, outcome) in enumerate(batch, start=done)}
            reads = {p: found for p, found in outcomes.items() if isinstance(found, _Read)}
            mine.errors |= {rows[p]: str(error) for p, error in outcomes.items() if p not in reads}
            if skip:
                positions = [rows[place] for place in reads]
                unwanted = skip(positions, [found.checked for found in reads.values()])
                mine.skipped |= set(compress(positions, unwanted))
                reads = {p: found for p, found in reads.items() if rows[p] not in mine.skipped}
            if reads:
                mine.embeddings[list(reads)] = _embed_batch(encoder, list(reads.values()), cache)
            from_cache += sum(bool(found.cached) for found in reads.values())
            done += len(batch)
            advance(len(batch))
    if from_cache:
        log.info("Took %s from the cache.", counted(from_cache, "embedding"))
    return _interleave(processes.gather(mine), len(samples))


def _embed_batch(encoder: Encoder, reads: list[_Read], cache: EmbeddingCache | None) -> Tensor:
    fresh = [found for found in reads if not found.cached]
    computed = np.empty(0)
    if fresh:
        computed = encoder.embed_batch(np.stack([found.values for found in fresh])).cpu().numpy()
        if cache:
            cache.put({f.digest: row.tobytes() for f, row in zip(fresh, computed, strict=True)})
    rest = iter(computed)
    rows = [np.frombuffer(f.cached, np.float32) if f.cached else next(rest) for f in reads]
    return torch.from_numpy(np.stack(rows))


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
    is_fixed = config.mode == "frozen" and config.backbone != CUSTOM_BACKBONE
    if not (config.cache and is_fixed and encoder.has_network):
        return None
    settings = config.backbone, config.pooling, *encoder.modality.stored().values()
    settings += ("bfloat16",) * encoder.uses_bfloat16
    recipe = hashlib.sha256(repr((version("openset"), version("pillow"), *settings)).encode())
    for tensor in encoder.state_dict().values():
        recipe.update(tensor.cpu().contiguous().numpy().data)
    return EmbeddingCache(recipe.hexdigest()[:32])
