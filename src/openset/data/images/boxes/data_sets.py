"""A detection data set as samples: each box with its label, in its picture."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from openset.data.archives import File
from openset.data.folders import entries, subfolders
from openset.data.images.boxes.annotation import Annotation, WrongSizeError
from openset.data.images.boxes.annotation_files import YAML, AnnotationReader
from openset.data.images.boxes.cutting import measure
from openset.data.images.boxes.finding import PICTURES_BESIDE, Finder
from openset.data.images.layouts.lists import ImageList, read_list
from openset.data.images.layouts.parts import PartName, is_generic, part_in
from openset.data.images.layouts.paths import PathResolver, images_below, resolver_for
from openset.data.images.layouts.subsets import Subset
from openset.data.names import clean
from openset.data.sample import Sample
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.runtime.messages import counted, listing, log

_MOST_FOLDERS = 10
_PURE = 0.9  # the share of a class folder's boxes that have one label
Found = list[tuple[Annotation, File]]  # each with its picture


def read_annotations(
    path: File, data: Data, *, of_detector: bool = False
) -> tuple[PathResolver, dict[File, list[Annotation]]]:
    """Where the pictures are, and what each annotation file says. `path` is one, or holds them."""
    is_yaml = path.suffix.lower() in YAML and not path.is_dir()
    is_whole, folder = is_yaml or path.is_dir(), path if path.is_dir() else path.parent
    root = folder.parent if folder.name.lower() in PICTURES_BESIDE else folder
    if folder.parent.name.lower() in PICTURES_BESIDE:  # such as `labels/train`
        root = folder.parent.parent
    resolver = resolver_for(root, data)
    finder = Finder(data.encoding, resolver.folder if is_whole and not of_detector else None)
    if is_whole:
        files = finder.find(folder, everywhere=is_yaml or of_detector or data.layout == "boxes")
    else:
        files = [path] if finder.is_annotation(path) else []
    reader = AnnotationReader(root, data.encoding, path if is_yaml else None)
    return resolver, reader.read(files) if files else {}


def read_detection_data(path: File, data: Data) -> list[Subset]:
    """Nothing where `path` is no detection data. The samples are yet to become cutouts."""
    if data.layout not in (None, "boxes"):
        return []
    resolver, annotations = read_annotations(path, data)
    found = with_pictures(annotations, resolver)
    if found and path.is_dir() and data.layout is None:
        if not any(picture.is_file() for _, picture in found):
            log.warning(
                "The pictures of %s are not in %s. Name their folder with --images.",
                next(iter(annotations)),
                resolver.folder,
            )
            return []
        if _lie_in_class_folders(found, path):
            log.info("The folders give the classes. To use the boxes instead, pass --layout boxes.")
            return []
    subsets: dict[PartName | None, Subset] = {}
    left_out = defaultdict(list)
    for annotation, file in found:
        subset = subsets.setdefault(annotation.part, Subset(str(path), [], annotation.part, True))
        try:
            boxes = annotation.boxes(measure(file))
        except WrongSizeError as error:
            left_out[annotation.part].append(error)
            continue
        pairs = zip(annotation.marks, boxes, strict=True)
        subset.samples += [Sample(str(file), file, clean(m.label), box=box) for m, box in pairs]
    for part, errors in left_out.items():
        if not subsets[part].samples:
            raise errors[0]
        pictures = counted(len(errors), "picture")
        subsets[part].warnings.append(f"Left out {pictures} of another size: {listing(errors, 3)}.")
    return list(subsets.values())


def with_pictures(annotations: dict[File, list[Annotation]], resolver: PathResolver) -> Found:
    """A picture that is not found stays a path, and is reported when its boxes are read."""
    by_place = defaultdict(list)
    for file, own in annotations.items():
        for one in (one for one in own if one.marks):
            by_place[file.parent, one.part].append((file, one))
    found: dict[File, tuple[File, Annotation]] = {}
    for (folder, part), pairs in by_place.items():
        pictures = _pictures([one for _, one in pairs], folder, part, resolver)
        for (file, one), picture in zip(pairs, pictures, strict=True):
            first_file, first = found.setdefault(picture, (file, one))
            if first is not one and {*first.marks} != {*one.marks}:
                raise OpenSetError(
                    f"{first_file} and {file} give different boxes for {picture}; name the file or "
                    "the folder that you mean"
                )
            first.part = first.part or one.part  # a file of all boxes may lie beside the parts'
    return [(one, picture) for picture, (_, one) in found.items()]


def _pictures(
    annotations: Sequence[Annotation], folder: File, part: PartName | None, resolver: PathResolver
) -> Iterator[File]:
    beside = PathResolver(folder, search=False)
    cells = [one.picture for one in annotations]
    is_searched = resolver.folder in (folder, *folder.parents)  # and not overruled by --images
    is_beside = [is_searched and beside.is_path(cell) for cell in cells]
    sought = [cell for cell, is_here in zip(cells, is_beside, strict=True) if not is_here]
    others = iter(resolver.find_all(sought, [""] * len(sought), part or "training"))
    for cell, is_here in zip(cells, is_beside, strict=True):
        yield beside.as_path(cell) if is_here else next(others)


def _lie_in_class_folders(found: Iterable[tuple[Annotation, File]], root: File) -> bool:
    """Such as ImageNet, whose boxes say nothing of a picture's class that its folder does not."""
    labels: dict[File, Counter[str]] = defaultdict(Counter)
    for annotation, file in found:
        labels[file.parent].update(mark.label for mark in annotation.marks)
    if not all(root in one.parents and one.is_dir() and _could_be_class(one) for one in labels):
        return False
    beside = (one for one in subfolders(next(iter(labels)).parent) if _could_be_class(one))
    if len(list(islice((one for one in beside if any(images_below(one))), 2))) < 2:
        return False
    for folder, own in labels.items():
        if max(own.values()) < _PURE * own.total():
            raise OpenSetError(
                f"{folder} could be a class folder, and its pictures have boxes of "
                f"{listing(own, 4)}. Choose with --layout boxes or --layout folders"
            )
    return True


def _could_be_class(folder: File) -> bool:
    return not (is_generic(folder.name) or part_in(folder.name))


def has_box_list(folder: File, data: Data) -> bool:
    """Whether a CSV file in the folder, or in one of its parts, has boxes for its pictures."""
    with suppress(OSError):
        for inner in islice(_with_parts(folder), _MOST_FOLDERS):
            for file in entries(inner, ".csv")[:_MOST_FOLDERS]:
                with suppress(OpenSetError):
                    table = ImageList.from_file(file, data)
                    if table.box_columns and read_list(table, data, labelled=False):
                        return True
    return False


def _with_parts(folder: File) -> Iterator[File]:
    yield folder
    for one in (inside := subfolders(folder)):
        if len(inside) == 1 or part_in(one.name):
            yield from _with_parts(one)
