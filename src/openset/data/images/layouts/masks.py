"""Tells segmentation masks from photos. A name only raises the question: a mask is also worn."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from statistics import median

import numpy as np
from PIL import Image

from openset.data.archives import File
from openset.data.folders import files_below
from openset.data.images.layouts.finding import could_be_picture
from openset.data.images.reading import open_image
from openset.data.names import clean, words_of
from openset.data.sample import Sample
from openset.errors import UnreadableInputError

_MASK_WORD = re.compile(
    r"(bin|binary|pixel)?(masks?|seg|segs|segm|segmaps?|segmasks?|segment(ed|ations?)|gts?"
    r"|(ground)?truths?|labels?|labelmaps?|anno|annot|annotations?|(tri)?maps?|mattes?|alpha|rois?"
    r"|lesions?|instances?|semantic|silhouettes?|contours?)"
)
# Quicker than parting each name into words.
_HINT = re.compile("mask|seg|gt|truth|label|anno|map|matte|alpha|roi|lesi|inst|sema|silh|cont")
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
_PROBES = 5
_SIDE = 64
_MAX_COLOURS = 32
_NOISE = 24  # levels, that JPEG adds around an edge
_FLAT = 0.9  # the flatness that tells a mask from a photo
_SOFT = 0.6  # enough where the name pairs it with a photo too, since a mask may have soft edges


def is_mask_folder(folder: File, siblings: Sequence[File]) -> bool:
    """One beside the classes, which holds masks under the names of their photos."""
    if not _mask_words(folder.name):
        return False
    masks = _pictures([folder])
    photos = _pictures(one for one in siblings if not _mask_words(one.name))
    if not _are_paired(masks, photos):
        return False
    # A class `mask` may well number its files as the others do, but repeats no class's folder.
    if {mask.parent.name for mask in masks} <= {photo.parent.name for photo in photos}:
        return (_flatness(masks) or 0) >= _SOFT
    return _stand_out(masks, photos)


def masks_among(samples: Sequence[Sample]) -> set[File]:
    """Of samples in class folders, the masks that lie beside their photos or in a sub-folder."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.label].append(sample)
    masks: set[File] = set()
    for label, members in by_class.items():
        names = [str(sample.name) for sample in members]
        start = os.path.commonprefix(names).rfind(os.sep) + 1  # noqa: RUF071
        text = "\n".join(name[start:] for name in names).lower()
        if _HINT.search(text):
            masks.update(_marked([sample.source for sample in members], label))
        if ".jp" in text and any(suffix in text for suffix in _LOSSLESS):
            masks.update(_twins([sample.source for sample in members]))
    return masks


def _marked(files: list[File], label: str) -> Iterator[File]:
    """Those with a word for a mask in their name, or in a folder's below the class's own."""
    by_mark = defaultdict(list)
    for file in files:
        by_mark[_words_below(file.parts[:-1], label) + _mask_words(file.stem)].append(file)
    photos = by_mark.pop((), [])
    for group in by_mark.values() if photos else ():
        if _are_paired(group, photos):
            flatness = _flatness(group)
            yield from group if flatness is None or flatness >= _SOFT else ()
        elif _stand_out(group, photos):
            yield from group


def _twins(files: list[File]) -> list[File]:
    """`1.png` beside `1.jpg`, with no word to mark it."""
    jpegs = {(f.parent, f.stem): f for f in files if f.suffix.lower() in (".jpg", ".jpeg")}
    twins = [f for f in files if f.suffix.lower() in _LOSSLESS and (f.parent, f.stem) in jpegs]
    return twins if _stand_out(twins, [jpegs[f.parent, f.stem] for f in twins]) else []


@lru_cache
def _words_below(folders: tuple[str, ...], label: str) -> tuple[str, ...]:
    names = [*map(clean, reversed(folders)), label]
    return tuple(word for name in names[: names.index(label)] for word in _mask_words(name))


def _mask_words(name: str) -> tuple[str, ...]:
    return tuple(filter(_MASK_WORD.fullmatch, words_of(name))) if _HINT.search(name.lower()) else ()


def _are_paired(masks: Sequence[File], photos: Sequence[File]) -> bool:
    subjects = {_subject(photo.stem) for photo in photos}
    return 2 * sum(_subject(mask.stem) in subjects for mask in masks) > len(masks)


def _subject(stem: str) -> tuple[str, ...]:
    """What a mask's name shares with its photo's: `7_mask_2`, `mask_7` and `img_7` all give 7."""
    words: list[str] = []
    for word in words_of(stem):
        if words and _MASK_WORD.fullmatch(word):
            break
        if not (_MASK_WORD.fullmatch(word) or word in ("ground", "img", "image")):
            words.append(word)
    return tuple(words)


def _pictures(folders: Iterable[File]) -> list[File]:
    return [file for folder in folders for file in files_below(folder) if could_be_picture(file)]


def _stand_out(masks: Sequence[File], photos: Sequence[File]) -> bool:
    """Among drawings, which are all flat, nothing does."""
    return (_flatness(masks) or 0) >= _FLAT > (_flatness(photos) or 0)


def _flatness(files: Sequence[File]) -> float | None:
    """The median of a few. None if none of those can be read."""
    probes = files[:: max(1, len(files) // _PROBES)][:_PROBES]
    shares = [share for share in map(_flatness_of, probes) if share is not None]
    return median(shares) if shares else None


def _flatness_of(file: File) -> float | None:
    """1 for a picture of a few colours; else the share that is black, white or a pure colour."""
    try:
        with open_image(file) as image:
            picture = image.decode(_SIDE).picture
            if isinstance(picture, Image.Image):
                picture = picture.resize((_SIDE, _SIDE), Image.Resampling.NEAREST).convert("RGB")
            values = np.asarray(picture)
            values = values[:: 1 + len(values) // _SIDE, :: 1 + values.shape[1] // _SIDE]
    except UnreadableInputError:
        return None
    pixels = values.reshape(-1, values.shape[2])
    if len(np.unique(pixels, axis=0)) <= _MAX_COLOURS:
        return 1
    is_pure = ((pixels <= _NOISE) | (pixels >= 255 - _NOISE)).all(1)
    return float(is_pure.mean()) if pixels.dtype == np.uint8 else 0
