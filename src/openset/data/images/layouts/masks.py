"""Tells segmentation masks from photos. A name only raises the question: a mask is also worn."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from statistics import median

import numpy as np
from PIL import Image

from openset.data.archives import File
from openset.data.folders import files_below
from openset.data.images.layouts.finding import could_be_picture
from openset.data.images.layouts.namesakes import Pairs, namesakes
from openset.data.images.reading import open_image
from openset.data.names import clean, words_of
from openset.data.sample import Array, Sample
from openset.errors import UnreadableInputError

_MASK_WORD = re.compile(
    r"(bin|binary|pixel)?(masks?|seg|segs|segm|segmaps?|segmasks?|segment(ed|ations?)|gts?"
    r"|(ground)?truths?|labels?|labelmaps?|anno|annot|annotations?|(tri)?maps?|mattes?|alpha|rois?"
    r"|lesions?|instances?|semantic|silhouettes?|contours?|masken?|manual)"
)
# Quicker than parting each name into words.
_HINT = re.compile(
    "mask|seg|gt|truth|label|anno|map|matte|alpha|roi|lesi|inst|sema|silh|cont|manual"
)
_NO_CLASS = re.compile("segmentations?|segmaps?|segmasks?|(ground)?truths?|annotations?")
_LIKE_MASKS = ("ann", "anns", "target", "targets")  # as a folder's whole name
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
_JPEG = (".jpg", ".jpeg")
_PROBES = 5
_SIDE = 64
_MAX_COLOURS = 32
_NOISE = 24  # levels, that JPEG adds around an edge
_PAPER = 0.8  # the share of white in a line drawing; a mask's background is black
_MARGIN = 0.25  # of flatness over the photos, where no word marks a mask
_FLAT = 0.9  # the flatness that tells a mask from a photo
_SOFT = 0.6  # enough where the name pairs it with a photo too, since a mask may have soft edges


def is_mask_folder(folder: File, siblings: Sequence[File]) -> bool:
    """One beside the classes, which holds masks under the names of their photos."""
    words = _mask_words(folder.name)
    if not words and folder.name.lower() not in _LIKE_MASKS:
        return False
    masks = _pictures([folder])
    photos = _pictures(one for one in siblings if one != folder and not _mask_words(one.name))
    if not _are_paired(masks, photos):
        return bool(photos) and any(map(_NO_CLASS.fullmatch, words)) and _stand_out(masks, photos)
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
    by_pattern = defaultdict(list)
    for label, members in by_class.items():
        names = [str(sample.name) for sample in members]
        start = os.path.commonprefix(names).rfind(os.sep) + 1  # noqa: RUF071
        names, files = [name[start:] for name in names], [sample.source for sample in members]
        if _HINT.search("\n".join(names).lower()):
            masks.update(_marked(files, label))
        for pattern, pairs in namesakes(names, files).items():
            by_pattern[pattern].append(pairs)
    for classes in by_pattern.values():
        # All classes at once first, so that ordinary data costs only a few probes.
        if _are_masks_of_photos([pair for pairs in classes for pair in pairs]):
            masks.update(
                mask for pairs in filter(_are_masks_of_photos, classes) for mask, _ in pairs
            )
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


def _are_masks_of_photos(pairs: Pairs) -> bool:
    """With no word to mark them, the content must leave no doubt."""
    masks, photos = zip(*pairs, strict=True)
    if (flatness := _flatness(masks) or 0) < _FLAT or (_typical(_whiteness, masks) or 0) >= _PAPER:
        return False
    is_lossless = masks[0].suffix.lower() in _LOSSLESS and photos[0].suffix.lower() in _JPEG
    most = _FLAT if is_lossless else flatness - _MARGIN
    return (_flatness(photos) or 0) < most


@lru_cache
def _words_below(folders: tuple[str, ...], label: str) -> tuple[str, ...]:
    names = [*map(clean, reversed(folders)), label]
    return tuple(word for name in names[: names.index(label)] for word in _mask_words(name))


def _mask_words(name: str) -> tuple[str, ...]:
    return tuple(filter(_MASK_WORD.fullmatch, words_of(name))) if _HINT.search(name.lower()) else ()


def _are_paired(masks: Sequence[File], photos: Sequence[File]) -> bool:
    subjects = {_subject(photo.stem) for photo in photos}
    starts = ((s[: n + 1] for n in range(len(s) or 1)) for s in (_subject(m.stem) for m in masks))
    return 2 * sum(not subjects.isdisjoint(one) for one in starts) > len(masks)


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
    return _typical(_flat_share, files)


def _typical(measure: Callable[[Array], float], files: Sequence[File]) -> float | None:
    """The median of a few. None if none of those can be read."""
    probes = files[:: max(1, len(files) // _PROBES)][:_PROBES]
    shares = [measure(pixels) for pixels in map(_pixels, probes) if pixels is not None]
    return median(shares) if shares else None


def _pixels(file: File) -> Array | None:
    try:
        with open_image(file) as image:
            picture = image.decode(_SIDE).picture
            if isinstance(picture, Image.Image):
                picture = picture.resize((_SIDE, _SIDE), Image.Resampling.NEAREST).convert("RGB")
            values = np.asarray(picture)
            values = values[:: 1 + len(values) // _SIDE, :: 1 + values.shape[1] // _SIDE]
    except UnreadableInputError:
        return None
    return values.reshape(-1, values.shape[2])


def _whiteness(pixels: Array) -> float:
    return float((pixels >= 255 - _NOISE).all(1).mean()) if pixels.dtype == np.uint8 else 0


def _flat_share(pixels: Array) -> float:
    """1 for a picture of a few colours; else the share that is black, white or a pure colour."""
    if len(np.unique(pixels, axis=0)) <= _MAX_COLOURS:
        return 1
    is_pure = ((pixels <= _NOISE) | (pixels >= 255 - _NOISE)).all(1)
    return float(is_pure.mean()) if pixels.dtype == np.uint8 else 0
