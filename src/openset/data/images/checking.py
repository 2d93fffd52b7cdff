"""Reads every labelled image once before the long work: damage, copies, ranges and groups."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from openset.data.images.bit_depth import ValueExtent, choose_range, extent_of
from openset.data.images.bursts import find_bursts, find_bursts_of_few
from openset.data.images.bursts.rules import RULES
from openset.data.images.near_duplicates import find_originals, fingerprint, make_thumbnail
from openset.data.images.preprocessing import Preprocessing, is_blank
from openset.data.images.reading import open_image, portable_image
from openset.data.images.rendering import to_square
from openset.data.modality import Hints, Share, warn_of_unreadable
from openset.data.prefetch import none_readable, read_ahead
from openset.data.sample import Array, Checked, Sample, digest_of_array
from openset.data.splits import UNNAMED, named_groups
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.messages import counted, log, progress, warn_with_lines

_BATCH = 16


@dataclass
class CheckedImage(Checked):
    thumbnail: Array = field(kw_only=True)
    is_blank: bool = field(kw_only=True)

    @classmethod
    def edited_from(cls, samples: Sequence[Self], fingerprints: Array) -> list[int]:
        return find_originals(np.stack([one.thumbnail for one in samples]), fingerprints)

    @property
    def is_grey(self) -> bool:
        return bool((self.thumbnail == self.thumbnail[..., :1]).all())


def checked_image(sample: Sample, digest: int, pixels: Array) -> CheckedImage:
    thumbnail = make_thumbnail(pixels)
    signature = [digest], digest_of_array(pixels), fingerprint(thumbnail)
    return CheckedImage(sample, *signature, thumbnail=thumbnail, is_blank=is_blank(pixels))


def check_images(
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    *,
    fix_ranges: bool = False,
    kept: int = 0,
    share: Share = lambda samples, work: work(samples),
) -> tuple[list[CheckedImage], Preprocessing]:
    """The usable images, and the preprocessing, with value ranges chosen if `fix_ranges`.

    The first `kept` images keep their pixels.
    """
    causes: dict[str | int, str] = {}
    keeping = set(samples[:kept])

    def read_part(part: Sequence[Sample]) -> list[Any]:
        outcomes, read = [], partial(_check, preprocessing, defers_deep=fix_ranges)
        with progress("Checking images", len(part)) as advance:
            for sample, pixels, outcome in read_ahead(part, read, portable_image, _BATCH):
                if pixels is not None and sample in keeping:
                    outcome.values = pixels.copy()
                outcomes.append(outcome)
                advance(1)
        return outcomes

    def read_all(wanted: Sequence[Sample]) -> dict[Sample, Any]:
        outcomes = dict(zip(wanted, share(wanted, read_part), strict=True))
        for sample, outcome in outcomes.items():
            if isinstance(outcome, UnreadableInputError):
                causes[sample.name] = str(outcome)
            elif isinstance(outcome, CheckedImage):
                outcome.sample = sample
        return outcomes

    results = read_all(samples)
    if deep := {sample: one for sample, one in results.items() if isinstance(one, ValueExtent)}:
        extents = list(deep.values())
        integers, floats = (choose_range(extents, is_float=is_float) for is_float in (False, True))
        preprocessing = replace(preprocessing, integer_range=integers, float_range=floats)
        fix_ranges = False
        results |= read_all(list(deep))

    readable = [one for one in results.values() if isinstance(one, CheckedImage)]
    if causes and not readable:
        raise none_readable(causes, "the images")
    warn_of_unreadable(causes)
    if not (images := _without_duplicates(readable)):
        raise OpenSetError("none of the images can be used")
    return images, preprocessing


def _check(
    preprocessing: Preprocessing, sample: Sample, *, defers_deep: bool
) -> tuple[Array | None, CheckedImage | ValueExtent]:
    with open_image(sample.source, preprocessing.colour_managed) as image:
        decoded = image.decode(preprocessing.size)
        # A deep image is read again once the range of all of them is known.
        if defers_deep and (extent := extent_of(decoded)):
            return None, extent
        pixels, digest = to_square(decoded, preprocessing), sample.digest(image.digest())
    # The caller puts the sample back, so that a worker need not return its source.
    return pixels, checked_image(Sample(sample.name, None), digest, pixels)


def _without_duplicates(images: Sequence[CheckedImage]) -> list[CheckedImage]:
    """Keeps one of each set of equal images, or none if their labels conflict."""
    same_pixels = defaultdict(list)
    for image in images:
        same_pixels[image.pixel_digest].append(image)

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


def group_pictures(
    pictures: Sequence[CheckedImage], labels: Array, cut: float, hints: Hints
) -> Array:
    groups = named_groups([picture.sample.group for picture in pictures])
    if not (rows := np.flatnonzero(groups == UNNAMED)).size:
        return groups

    def number(rows: Array, bursts: Array) -> None:
        """A burst takes the hash of its first picture."""
        firsts = rows[np.unique(bursts, return_index=True)[1]]
        groups[rows] = np.array([pictures[row].pixel_digest for row in firsts.tolist()])[bursts]

    # Training squeezes each class together, so that unrelated pictures would look like bursts.
    embeddings = None if hints.trained else hints.embeddings
    if embeddings is not None and len(rows) < len(pictures):
        embeddings = embeddings[rows]
    thumbnails = np.stack([pictures[row].thumbnail for row in rows.tolist()])
    number(rows, find_bursts(labels[rows], cut, embeddings=embeddings, thumbnails=thumbnails))

    few = rows[np.bincount(labels[rows])[labels[rows]] < RULES.min_rows]
    if few.size and hints.embeddings is not None and hints.known:
        number(few, find_bursts_of_few(labels[few], hints.embeddings[few], cut, *hints.known))
    return groups
