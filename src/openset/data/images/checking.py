"""Reads every labelled image once before the long work: damage, copies, and value ranges."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from openset.data.images.bit_depth import ValueExtent, choose_range, extent_of
from openset.data.images.checked import CheckedImage, checked_image, move_to_disk
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import open_image, portable_image
from openset.data.images.rendering import to_square
from openset.data.modality import Share, warn_of_unreadable
from openset.data.prefetch import none_readable, read_ahead
from openset.data.sample import Array, Sample
from openset.data.splits import members_of
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.cache import EmbeddingCache
from openset.runtime.messages import counted, log, progress, warn_with_lines

_BATCH = 16
_MAX_IN_MEMORY = 2**16  # thumbnails, of 2 kB each
# The caller puts each sample back, so that a worker need not return its source.
_NO_SAMPLE = Sample(0, None)


def check_images(
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    *,
    fix_ranges: bool = False,
    kept: int = 0,
    cache: EmbeddingCache | None = None,
    share: Share = lambda samples, work: work(samples),
) -> tuple[list[CheckedImage], Preprocessing]:
    """The usable images, and the preprocessing, with value ranges chosen if `fix_ranges`.

    The first `kept` images keep their pixels. An image that the `cache` has is not decoded.
    """
    keeping = set(samples[:kept])

    def read_part(advance: Callable[[int], None], part: Sequence[Sample]) -> list[Any]:
        outcomes, fresh = [], {}
        read = partial(_check, preprocessing, cache, defers_deep=fix_ranges)
        for sample, pixels, outcome in read_ahead(part, read, portable_image, _BATCH):
            if isinstance(outcome, _ForCache):
                outcome = outcome.image
                fresh[outcome.digests[0]] = outcome.to_bytes()
            if pixels is not None and sample in keeping:
                outcome.values = pixels.copy()
            outcomes.append(outcome)
            if not len(outcomes) % _BATCH:
                advance(_BATCH)
        if cache:
            cache.put(fresh)
        return outcomes

    def read_all(wanted: Sequence[Sample]) -> Iterator[Any]:
        with progress("Checking images", len(wanted)) as advance:
            for start in range(0, len(wanted), _MAX_IN_MEMORY):
                outcomes = share(
                    wanted[start : start + _MAX_IN_MEMORY], partial(read_part, advance)
                )
                if len(samples) > _MAX_IN_MEMORY:
                    move_to_disk([one for one in outcomes if isinstance(one, CheckedImage)])
                yield from outcomes

    results = list(read_all(samples))
    if deep := [row for row, one in enumerate(results) if isinstance(one, ValueExtent)]:
        extents = [results[row] for row in deep]
        integers, floats = (choose_range(extents, is_float=is_float) for is_float in (False, True))
        preprocessing = replace(preprocessing, integer_range=integers, float_range=floats)
        fix_ranges = False
        for row, outcome in zip(deep, read_all([samples[row] for row in deep]), strict=True):
            results[row] = outcome

    readable, causes = [], {}
    for sample, outcome in zip(samples, results, strict=True):
        if isinstance(outcome, UnreadableInputError):
            causes[sample.name] = str(outcome)
        else:
            outcome.sample = sample
            readable.append(outcome)
    if causes and not readable:
        raise none_readable(causes, "the images")
    warn_of_unreadable(causes)
    if not (images := _without_duplicates(readable)):
        raise OpenSetError("none of the images can be used")
    return images, preprocessing


def cache_of_checks(preprocessing: Preprocessing) -> EmbeddingCache:
    settings = (
        version("openset"),
        version("pillow"),
        preprocessing.size,
        preprocessing.colour_managed,
        preprocessing.margin,
        ImageFile.LOAD_TRUNCATED_IMAGES,  # with it, Pillow passes a file that it would refuse
    )
    return EmbeddingCache(f"check {settings}{preprocessing.resizing or ''} ", gives_way=True)


class _ForCache(NamedTuple):
    image: CheckedImage


def _check(
    preprocessing: Preprocessing, cache: EmbeddingCache | None, sample: Sample, *, defers_deep: bool
) -> tuple[Array | None, CheckedImage | _ForCache | ValueExtent]:
    with open_image(sample.source, preprocessing) as image:
        digest = sample.digest(image.digest()) if cache else None
        if cache and digest and (cached := cache.get(digest)):
            return None, CheckedImage.from_bytes(_NO_SAMPLE, digest, cached)
        decoded = image.decode(preprocessing.decoded_size)
        # A deep image is read again once the range of all of them is known.
        if defers_deep and (extent := extent_of(decoded)):
            return None, extent
        pixels = to_square(decoded, preprocessing)
        digest = digest or sample.digest(image.digest())
    checked = checked_image(_NO_SAMPLE, digest, pixels)
    # The pixels of a deep image depend on that range, and so on the other images.
    is_lasting = cache and isinstance(decoded.picture, Image.Image)
    return pixels, _ForCache(checked) if is_lasting else checked


def _without_duplicates(images: Sequence[CheckedImage]) -> list[CheckedImage]:
    """Keeps one of each set of equal images, or none if their labels conflict."""
    digests = [image.pixel_digest for image in images]
    _, firsts, sets = np.unique(np.array(digests, np.int64), return_index=True, return_inverse=True)
    is_kept = np.bincount(sets)[sets] == 1
    repeated, conflicts, repeats = np.flatnonzero(~is_kept), [], 0
    for rows in (repeated[part] for part in members_of(firsts[sets[repeated]])):
        copies = [images[row] for row in rows.tolist()]
        if len({copy.sample.label for copy in copies}) > 1:
            conflicts.append(" = ".join(f"{c.sample.name} ({c.sample.label})" for c in copies))
            continue
        copies[0].digests = sorted({copy.digests[0] for copy in copies})
        is_kept[rows[0]] = True
        repeats += len(copies) - 1
    if repeats:
        log.info("Left out %s.", counted(repeats, "repeated picture"))
    heading = f"Left out {counted(len(conflicts), 'picture')} with conflicting labels"
    warn_with_lines(heading, conflicts)
    return list(compress(images, is_kept.tolist()))
