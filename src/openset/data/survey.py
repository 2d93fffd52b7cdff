"""Reads every labelled image once before the long work: damage, copies and the range of values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from openset.data.deep_colour import Extent, choose_range, extent_of
from openset.data.images import digest_of_array, open_image, to_square
from openset.data.prefetch import read_batches
from openset.data.preprocessing import Preprocessing
from openset.data.records import record_digest
from openset.data.sample import Array, Record, Sample, Signature
from openset.data.thumbnails import fingerprint, make_thumbnail
from openset.errors import OpenSetError, UnreadableInputError
from openset.messages import counted, log, progress

_MAX_NAMED = 50
_NOTHING = np.empty(0)


@dataclass
class Picture(Signature):
    """One distinct, readable picture, or a row of a table."""

    sample: Sample
    thumbnail: Array
    pixels: Array | None


def picture_of(sample: Sample, digest: int, pixels: Array, *, keep_pixels: bool = False) -> Picture:
    thumbnail = make_thumbnail(pixels)
    signature = [digest], digest_of_array(pixels), fingerprint(thumbnail)
    return Picture(*signature, sample, thumbnail, pixels if keep_pixels else None)


def picture_of_row(sample: Sample) -> Picture:
    """Equal rows are one group, unless they name their own."""
    digest = record_digest(sample)
    grouped = replace(sample, group=sample.group or f"#{digest}")
    return Picture([digest], 0, _NOTHING, grouped, _NOTHING, None)


def survey(
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    *,
    fix_ranges: bool = False,
    keep_pixels: bool = False,
) -> tuple[list[Picture], Preprocessing]:
    """The usable pictures, and the preprocessing, with value ranges chosen if `fix_ranges`."""
    errors: dict[Sample, UnreadableInputError] = {}

    def read_all(batch: Sequence[Sample], defer_deep: bool) -> dict[Sample, Picture | Extent]:
        def read(sample: Sample) -> Picture | Extent:
            return _read(sample, preprocessing, defer_deep=defer_deep, keep_pixels=keep_pixels)

        results = {}
        with progress("Checking images", len(batch)) as advance:
            for outcomes in read_batches(batch, read, preprocessing.batch_size):
                for sample, outcome in outcomes:
                    if isinstance(outcome, UnreadableInputError):
                        errors[sample] = outcome
                    else:
                        results[sample] = outcome
                advance(len(outcomes))
        return results

    results = read_all(samples, fix_ranges)
    if deep := {sample: found for sample, found in results.items() if isinstance(found, Extent)}:
        extents = list(deep.values())
        preprocessing = replace(
            preprocessing,
            integer_range=choose_range(extents, is_float=False),
            float_range=choose_range(extents, is_float=True),
        )
        results |= read_all(list(deep), False)

    warn_of_unreadable({sample.name: str(error) for sample, error in errors.items()})
    pictures = _without_copies([found for found in results.values() if isinstance(found, Picture)])
    if not pictures:
        raise OpenSetError("none of the images can be used")
    return pictures, preprocessing


def survey_records(samples: Sequence[Sample]) -> list[Picture]:
    """The usable rows of a table. Equal rows all stay, as one group: they are real observations."""
    errors = {
        s.name: s.source.error for s in samples if isinstance(s.source, Record) and s.source.error
    }
    warn_of_unreadable(errors)
    usable = [
        sample
        for sample in samples
        if isinstance(sample.source, Record) and not sample.source.error
    ]
    if not usable:
        raise OpenSetError("none of the rows can be used")
    return [picture_of_row(sample) for sample in usable]


def warn_of_unreadable(errors: Mapping[str | int, str]) -> None:
    if errors:
        heading = f"Skipped {counted(len(errors), 'unreadable input')}"
        _warn_with_lines(
            heading,
            [f"{'row ' * isinstance(name, int)}{name}: {error}" for name, error in errors.items()],
        )


def _read(
    sample: Sample, preprocessing: Preprocessing, *, defer_deep: bool, keep_pixels: bool
) -> Picture | Extent:
    with open_image(sample.source) as image:
        decoded = image.decode(preprocessing.size)
        values = decoded.picture
        if defer_deep and isinstance(values, np.ndarray) and (extent := extent_of(values)):
            return extent
        pixels = to_square(decoded, preprocessing)
        return picture_of(sample, image.digest(), pixels, keep_pixels=keep_pixels)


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
    if conflicts:
        heading = f"Left out {counted(len(conflicts), 'picture')} with conflicting labels"
        _warn_with_lines(heading, conflicts)
    return pictures


def _warn_with_lines(heading: str, lines: Sequence[str]) -> None:
    more = [f"and {len(lines) - _MAX_NAMED} more"] if len(lines) > _MAX_NAMED else []
    log.warning("%s:\n  %s", heading, "\n  ".join([*lines[:_MAX_NAMED], *more]))
