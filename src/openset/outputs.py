"""The one rule for what a command may replace. It is checked before any long work.

Without `force`, a command replaces only what it can tell is its own earlier result, unedited.
With it, the command still never replaces or deletes an input.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from openset.data.archives import Member, archive_of, on_disk
from openset.data.folders import entries, files_below
from openset.data.images.inputs import iterate_inputs
from openset.data.images.reading import Excerpt
from openset.data.named_sets import is_named_set
from openset.data.sources import Data, without_box
from openset.errors import OpenSetError
from openset.runtime.files import PATH_TYPES, RESULT_SUFFIXES, is_unedited

IsOwn = Callable[[Path], bool]
_MODEL_SUFFIXES = (".ckpt", ".onnx")
_START = 4096


def starts_with(pattern: str) -> IsOwn:
    """Tells a result by a regular expression for its first bytes."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern.encode(), file.read(_START), re.DOTALL) is not None

    return matches


def check_output_file(
    path: Path, *, force: bool, inputs: Iterable[Any], is_own: IsOwn | None = None
) -> None:
    """`inputs` are the command's models, configs and DATA, in any form."""
    if path.is_dir():
        raise OpenSetError(f"{path} is a folder; name a file to write")
    if path.exists():
        own = bool(is_own and is_own(path))
        # A model or a result may lie in a folder of data without being part of it.
        if is_input(path, inputs, in_folders=not own and path.suffix not in _MODEL_SUFFIXES):
            raise OpenSetError(f"{path} is an input; write to another file")
        if not (force or own):
            whose = ", and is not an earlier result of this command" if is_own else ""
            raise OpenSetError(f"{path} exists{whose}; pass --force to replace it")
        if not force and path.suffix.lower() in RESULT_SUFFIXES and not is_unedited(path):
            raise OpenSetError(
                f"{path} has been edited, or was written elsewhere or by an earlier version; "
                "write to another place, or pass --force to replace it"
            )
    _check_writable(path)


def check_output_folder(
    folder: Path, results: Mapping[str, IsOwn | None], *, force: bool, inputs: Iterable[Any]
) -> None:
    """`results` has each file that the command writes there, and how to tell an earlier one."""
    if folder.exists() and not folder.is_dir():
        raise OpenSetError(f"{folder} is a file; name a folder to write to")
    inputs = list(inputs)
    for name, is_own in results.items():
        check_output_file(folder / name, force=force, inputs=inputs, is_own=is_own)
    if folder.is_dir() and not force and any(e.name not in results for e in entries(folder)):
        raise OpenSetError(f"{folder} is not empty; name a new folder, or pass --force")


def check_apart(folder: Path, inputs: Iterable[Any]) -> None:
    """For a folder that gets pictures: among the inputs, they would be read as data next time."""
    target = folder.resolve()
    for given in _named(inputs):
        if given.is_dir() and target.is_relative_to(given.resolve()):
            raise OpenSetError(f"{folder} lies in the input {given}; write somewhere else")


def check_no_input_in(folder: Path, inputs: Iterable[Any]) -> None:
    target = folder.resolve()
    for file in _files_of(inputs, in_folders=True):
        if target in (file.resolve().parent, file.parent.resolve()):
            raise OpenSetError(f"{folder} holds the input {file}; write somewhere else")


def check_deletable(folders: Iterable[Path], inputs: Iterable[Any]) -> None:
    """Even an earlier result is not deleted once it holds an input or a model."""
    targets = {folder.resolve(): folder for folder in folders}
    for file in _files_of(inputs, in_folders=True) if targets else []:
        for place in (file.resolve(), file.parent.resolve() / file.name):  # a link is one too
            for folder in targets.keys() & {place, *place.parents}:
                raise OpenSetError(
                    f"{targets[folder]} holds the input {file}; write somewhere else"
                )
    for folder in targets.values():
        for model in (file for file in folder.rglob("*") if file.suffix in _MODEL_SUFFIXES):
            raise OpenSetError(f"{folder} would be replaced, and holds the model {model}; move it")


def is_input(path: Path, inputs: Iterable[Any], *, in_folders: bool = False) -> bool:
    files = _files_of(inputs, in_folders=in_folders)
    return path.exists() and any(file.exists() and path.samefile(file) for file in files)


def _named(inputs: Iterable[Any]) -> Iterator[Path]:
    """The files and folders that the user spelled out."""
    for given in inputs:
        if isinstance(given, Data):
            yield from _named([given.source, given.images, given.unseen])
        elif isinstance(given, list | tuple):
            yield from _named(one for one in given if isinstance(one, PATH_TYPES))
        elif isinstance(given, PATH_TYPES) and not is_named_set(given):
            yield archive_of(path := Path(without_box(given)[0])) or path


def _files_of(inputs: Iterable[Any], *, in_folders: bool) -> Iterator[Path]:
    inputs = list(inputs)
    yield from (named := list(_named(inputs)))
    if not in_folders:
        return
    yield from (
        on_disk(file) for folder in named if folder.is_dir() for file in files_below(folder)
    )
    for given in inputs:
        source = Data.of(given).source
        # Reading would use up an iterator, and a folder's files have been named above.
        if isinstance(source, Iterator) or is_named_set(source):
            continue
        if not (isinstance(source, PATH_TYPES) and Path(source).is_dir()):
            with suppress(OpenSetError):  # it is no list of images
                parts = (sample.source for sample in iterate_inputs(given, Path("data")))
                sources = (one.whole if isinstance(one, Excerpt) else one for one in parts)
                yield from (on_disk(one) for one in sources if isinstance(one, Path | Member))


def _check_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OpenSetError(f"cannot write under {folder}: it is not a writable folder")
