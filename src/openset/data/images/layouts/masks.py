"""Finds segmentation masks among the photos of a data set.

A file's name only makes it a candidate, since `mask` may also be a class of faces. Its pixels
decide.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from statistics import median

import numpy as np
from PIL import Image

from openset.data.archives import File
from openset.data.folders import as_file
from openset.data.images.layouts.paths import images_below
from openset.data.images.reading import open_image
from openset.data.names import clean, words_of
from openset.data.sample import Array, Sample
from openset.errors import UnreadableInputError

_MASK_WORD = re.compile(
    r"(bin|binary|pixel)?(masks?|seg|segs|segm|segmaps?|segmasks?|segment(ed|ations?)|gts?"
    r"|(ground)?truths?|labels?|labelmaps?|anno|annot|annotations?|(tri)?maps?|mattes?|alpha|rois?"
    r"|lesions?|instances?|semantic|silhouettes?|contours?|masken?|manual)"
)
# A quick first test, which spares most names from being split into words.
_HINT = re.compile(
    "mask|seg|gt|truth|label|anno|map|matte|alpha|roi|lesi|inst|sema|silh|cont|manual"
)
_NO_CLASS = re.compile("segmentations?|segmaps?|segmasks?|(ground)?truths?|annotations?")
_LIKE_MASKS = ("ann", "anns", "target", "targets")  # as a folder's whole name
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
_JPEG = (".jpg", ".jpeg")
_SAMPLED_FILES = 5
_SIDE = 64
Pairs = list[tuple[File | str, File | str]]  # a file, and the one that it is named after


@dataclass(frozen=True)
class MaskRules:
    """The limits that tell a mask from a photo. They are judgements, and no data set chose them.

    An image's flatness is 1 if it has few colours, and otherwise its share of pure colours.
    """

    max_colours: int = 32
    jpeg_noise: int = 24  # in grey levels, around an edge
    flat: float = 0.9  # the flatness that tells a mask from a photo
    soft: float = 0.6  # enough where the name also pairs the file with a photo; edges may be soft
    margin: float = 0.25  # of flatness over the photos, where no word marks a mask
    paper: float = 0.8  # the share of white in a line drawing; a mask's background is black
    max_same_stem: int = 4  # more files with one stem are numbered alike, as frames of videos are


_RULES = MaskRules()


def is_mask_folder(folder: File, siblings: Sequence[File]) -> bool:
    """Whether a folder beside the class folders holds the masks of their photos."""
    words = _mask_words(folder.name)
    if not words and folder.name.lower() not in _LIKE_MASKS:
        return False
    masks = list(images_below(folder))
    others = (one for one in siblings if one != folder and not _mask_words(one.name))
    photos = [file for one in others for file in images_below(one)]
    if not _are_paired(masks, photos):
        return bool(photos) and any(map(_NO_CLASS.fullmatch, words)) and _are_flatter(masks, photos)
    # A class `mask` may number its files as other classes do, but does not repeat their folders.
    if {mask.parent.name for mask in masks} <= {photo.parent.name for photo in photos}:
        return _flatness(masks) >= _RULES.soft
    return _are_flatter(masks, photos)


def find_masks(samples: Sequence[Sample]) -> set[str]:
    """The names of the masks in class folders, beside their photos or in a subfolder."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.label].append(sample)
    masks: set[File | str] = set()
    by_pattern = defaultdict(list)
    for label, members in by_class.items():
        names = [str(sample.name) for sample in members]
        start = os.path.commonprefix(names).rfind(os.sep) + 1  # noqa: RUF071
        names, files = [name[start:] for name in names], [sample.source for sample in members]
        if _HINT.search("\n".join(names).lower()):
            masks.update(_masks_by_word(list(map(as_file, files)), label))
        for pattern, pairs in _pairs_by_name(names, files).items():
            by_pattern[pattern].append(pairs)
    for classes in by_pattern.values():
        # All classes are tested together first, so that ordinary data opens only a few files.
        if _are_masks_of_photos([pair for pairs in classes for pair in pairs]):
            masks.update(
                mask for pairs in filter(_are_masks_of_photos, classes) for mask, _ in pairs
            )
    return set(map(str, masks))


def _masks_by_word(files: list[File], label: str) -> Iterator[File]:
    """The masks that a word marks, in their own name or in that of a subfolder of the class."""
    by_mark = defaultdict(list)
    for file in files:
        by_mark[_words_below(file.parts[:-1], label) + _mask_words(file.stem)].append(file)
    photos = by_mark.pop((), [])
    for group in by_mark.values() if photos else ():
        if _are_paired(group, photos):
            yield from group if _flatness(group, if_unreadable=1) >= _RULES.soft else ()
        elif _are_flatter(group, photos):
            yield from group


def _are_masks_of_photos(pairs: Pairs) -> bool:
    """Whether the first files of the pairs are masks. No word marks them, so the test is strict."""
    masks, photos = zip(*pairs, strict=True)
    if (flatness := _flatness(masks)) < _RULES.flat:
        return False
    if median([*map(_whiteness, _sampled_pixels(masks))] or [0]) >= _RULES.paper:
        return False
    mask, photo = (str(file).lower() for file in pairs[0])
    is_lossless = mask.endswith(_LOSSLESS) and photo.endswith(_JPEG)
    most = _RULES.flat if is_lossless else flatness - _RULES.margin
    return _flatness(photos) < most


@lru_cache
def _words_below(folders: tuple[str, ...], label: str) -> tuple[str, ...]:
    names = [*map(clean, reversed(folders)), label]
    return tuple(word for name in names[: names.index(label)] for word in _mask_words(name))


def _mask_words(name: str) -> tuple[str, ...]:
    return tuple(filter(_MASK_WORD.fullmatch, words_of(name))) if _HINT.search(name.lower()) else ()


def _are_paired(masks: Sequence[File], photos: Sequence[File]) -> bool:
    of_photos = {_shared_words(photo.stem) for photo in photos}
    starts = (
        (s[: n + 1] for n in range(len(s) or 1)) for s in (_shared_words(m.stem) for m in masks)
    )
    return 2 * sum(not of_photos.isdisjoint(one) for one in starts) > len(masks)


def _shared_words(stem: str) -> tuple[str, ...]:
    """What a mask's name shares with its photo's: `7_mask_2`, `mask_7` and `img_7` all give 7."""
    words: list[str] = []
    for word in words_of(stem):
        if words and _MASK_WORD.fullmatch(word):
            break
        if not (_MASK_WORD.fullmatch(word) or word in ("ground", "img", "image")):
            words.append(word)
    return tuple(words)


def _are_flatter(masks: Sequence[File], photos: Sequence[File]) -> bool:
    """Whether the masks are flat and the photos are not. Among drawings, all are flat."""
    return _flatness(masks) >= _RULES.flat > _flatness(photos)


def _flatness(files: Sequence[File | str], if_unreadable: float = 0) -> float:
    return median([*map(_flat_share, _sampled_pixels(files))] or [if_unreadable])


def _sampled_pixels(files: Sequence[File | str]) -> list[Array]:
    sampled = files[:: max(1, len(files) // _SAMPLED_FILES)][:_SAMPLED_FILES]
    return [pixels for pixels in map(_pixels, sampled) if pixels is not None]


def _pixels(file: File | str) -> Array | None:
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
    return (
        float((pixels >= 255 - _RULES.jpeg_noise).all(1).mean()) if pixels.dtype == np.uint8 else 0
    )


def _flat_share(pixels: Array) -> float:
    """1 for a picture of a few colours; else the share that is black, white or a pure colour."""
    if len(np.unique(pixels, axis=0)) <= _RULES.max_colours:
        return 1
    is_pure = ((pixels <= _RULES.jpeg_noise) | (pixels >= 255 - _RULES.jpeg_noise)).all(1)
    return float(is_pure.mean()) if pixels.dtype == np.uint8 else 0


def _pairs_by_name(
    names: Sequence[str], files: Sequence[File | str]
) -> dict[tuple[str, ...], Pairs]:
    """Pairs such as `7_m.png`, `7.jpg.png` or `ann/7.png` with `7.jpg`, by how their paths differ.

    `names` are the paths of the files. This runs on every class folder, and so opens no file.
    """
    stems = [name[name.rfind(os.sep) + 1 :].rpartition(".")[0] for name in names]
    if not (extended := list(_prefix_pairs(set(stems)))) and len(set(stems)) == len(stems):
        return {}
    rows = defaultdict(list)
    for row, stem in enumerate(stems):
        rows[stem].append(row)
    few = {stem: same for stem, same in rows.items() if stem and len(same) <= _RULES.max_same_stem}
    pairs = [pair for same in few.values() for pair in permutations(same, 2)]
    pairs += [
        (a, b) for long, short in extended for a in few.get(long, ()) for b in few.get(short, ())
    ]

    places = [
        _without_digits(name[: name.rfind(os.sep) + 1] + name[name.rfind(".") :].lower())
        for name in names
    ]
    by_pattern = defaultdict(list)
    for a, b in pairs:
        addition = _without_digits(stems[a][len(stems[b]) :])
        if addition or places[a] != places[b]:
            by_pattern[places[a], addition, places[b]].append((a, b))
    # `cat_1` and `cat_2` are not named after `cat`. A mask's ending is added to several names.
    return {
        pattern: [(files[a], files[b]) for a, b in found]
        for pattern, found in by_pattern.items()
        if not pattern[1] or len({b for _, b in found}) > 1
    }


def _prefix_pairs(stems: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each stem with each shorter stem that it starts with. `10` does not count for `1`."""
    starts: list[str] = []
    for stem in sorted(stems):
        while starts and not stem.startswith(starts[-1]):
            starts.pop()
        for start in starts:
            if not stem[len(start) - 1 : len(start) + 1].isdecimal():
                yield stem, start
        starts.append(stem)


@lru_cache(maxsize=1024)
def _without_digits(text: str) -> str:
    return re.sub(r"\d+", "0", text)
