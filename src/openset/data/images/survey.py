"""Reads every labelled image once before the long work: damage, copies and the range of values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from openset.data.images.blank import is_blank
from openset.data.images.deep_colour import Extent, choose_range, extent_of
from openset.data.images.edits import originals_of
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import open_image
from openset.data.images.rendering import to_square
from openset.data.images.thumbnails import fingerprint, make_thumbnail
from openset.data.modality import Share, warn_of_unreadable
from openset.data.prefetch import none_readable, read_batches
from openset.data.sample import Array, Checked, Sample, digest_of_array
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.messages import counted, log, progress, warn_with_lines

_BATCH = 16


@dataclass
class Picture(Checked):
    thumbnail: Array = field(kw_only=True)
    is_blank: bool = field(kw_only=True)

    @classmethod
    def edited_from(cls, samples: Sequence[Self], fingerprints: Array) -> list[int]:
        return originals_of(np.stack([one.thumbnail for one in samples]), fingerprints)

    @property
    def is_grey(self) -> bool:
        return bool((self.thumbnail == self.thumbnail[..., :1]).all())


def picture_of(sample: Sample, digest: int, pixels: Array, *, keep_pixels: bool = False) -> Picture:
    thumbnail = make_thumbnail(pixels)
    signature = [digest], digest_of_array(pixels), fingerprint(thumbnail)
    kept = pixels if keep_pixels else None
    return Picture(sample, *signature, kept, thumbnail=thumbnail, is_blank=is_blank(pixels))


def survey(
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    *,
    fix_ranges: bool = False,
    kept: int = 0,
    share: Share = lambda samples, work: work(samples),
) -> tuple[list[Picture], Preprocessing]:
    """The usable pictures, and the preprocessing, with value ranges chosen if `fix_ranges`.

    The first `kept` pictures keep their pixels.
    """
    errors: dict[Sample, UnreadableInputError] = {}
    keeping = set(samples[:kept])

    def read_all(wanted: Sequence[Sample], defer_deep: bool) -> dict[Sample, Picture | Extent]:
        def read(sample: Sample) -> Picture | Extent:
            return _read(
                sample, preprocessing, defer_deep=defer_deep, keep_pixels=sample in keeping
            )

        def read_part(part: Sequence[Sample]) -> list[Any]:
            outcomes: list[Any] = []
            with progress("Checking images", len(part)) as advance:
                for batch in read_batches(part, read, _BATCH):
                    outcomes += [outcome for _, outcome in batch]
                    advance(len(batch))
            return outcomes

        results = {}
        for sample, outcome in zip(wanted, share(wanted, read_part), strict=True):
            if isinstance(outcome, UnreadableInputError):
                errors[sample] = outcome
                continue
            if isinstance(outcome, Picture):
                outcome.sample = sample  # another process sends a copy
            results[sample] = outcome
        return results

    results = read_all(samples, fix_ranges)
    if deep := {sample: found for sample, found in results.items() if isinstance(found, Extent)}:
        extents = list(deep.values())
        integers, floats = (choose_range(extents, is_float=is_float) for is_float in (False, True))
        preprocessing = replace(preprocessing, integer_range=integers, float_range=floats)
        results |= read_all(list(deep), False)

    causes = {sample.name: str(error) for sample, error in errors.items()}
    if errors and len(errors) == len(samples):
        raise none_readable(causes, "the images")
    warn_of_unreadable(causes)
    pictures = _without_copies([found for found in results.values() if isinstance(found, Picture)])
    if not pictures:
        raise OpenSetError("none of the images can be used")
    return pictures, preprocessing


def _read(
    sample: Sample, preprocessing: Preprocessing, *, defer_deep: bool, keep_pixels: bool
) -> Picture | Extent:
    with open_image(sample.source, preprocessing.colour_managed) as image:
        decoded = image.decode(preprocessing.size)
        if defer_deep and (extent := extent_of(decoded)):
            return extent
        pixels = to_square(decoded, preprocessing)
        return picture_of(sample, sample.digest(image.digest()), pixels, keep_pixels=keep_pixels)


def _without_copies(readings: Sequence[Picture]) -> list[Picture]:
    """One of each picture; none of a picture that has two labels."""
    same_pixels = defaultdict(list)
    for reading in readings:
        same_pixels[reading.pixel_digest].append(reading)

    pictures, conflicts, repeats = [], [], 0
    for copies in same_pixels.values():
        if len({copy.sample.label for copy in copies}) > 1:
            conflicts.append(" = ".join(f"{c.sample.name} ({c.sample.label})" for c in copies))
            continue
        copies[0].digests = sorted({copy.digests[0] for copy in copies})
        pictures.append(copies[0])
        repeats += len(copies) - 1
    if repeats:
        log.info("Left out %s.", counted(repeats, "repeated picture"))
    heading = f"Left out {counted(len(conflicts), 'picture')} with conflicting labels"
    warn_with_lines(heading, conflicts)
    return pictures
