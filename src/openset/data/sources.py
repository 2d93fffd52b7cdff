"""DATA as the user gives it. What does not exist is refused before anything slow is read."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

from openset.data import named_sets
from openset.data.archives import File, locate
from openset.data.encodings import POINTER, check_encoding, refuse_pointer
from openset.data.sheets import JSON_SUFFIXES, TABLE_SUFFIXES
from openset.errors import OpenSetError
from openset.prediction import Box
from openset.runtime.files import StrPath

Layout = Literal["classes", "folders", "list", "boxes"]
_EDGE = r"-?(?:0|[1-9]\d*)(?:\.\d)?"
_BOX_NAME = re.compile(rf"(.+)#({_EDGE}(?:,{_EDGE}){{3}})")


@dataclass(frozen=True)
class Data:
    """Any form of DATA, with the choices that decide how to read it where two readings fit.

    `layout` is "classes" (the folders directly inside are the classes, and every name stands as it
    is), "folders" (labels come from the folders in each part), "list" (from a list in the
    folder, for whole pictures) or "boxes" (from the annotations of detection data).
    `path_column` and `label_column` name a list's columns, and `images` the folder that
    holds its images. `encoding`, such as "cp932", is that of a list, a table or the names in an
    archive, where they are not in Unicode. `unseen` is other DATA that a network which you bring
    has not trained on, or True if it has not trained on this.
    """

    source: Any
    _: KW_ONLY
    layout: Layout | None = None
    path_column: str | None = None
    label_column: str | None = None
    images: StrPath | None = None
    encoding: str | None = None
    unseen: Any = None

    def __post_init__(self) -> None:
        if self.layout not in (None, *get_args(Layout)):
            raise OpenSetError(f"layout is {', '.join(get_args(Layout))}, not {self.layout!r}")
        if self.encoding is not None:
            check_encoding(self.encoding)

    @staticmethod
    def of(given: Any) -> "Data":
        return given if isinstance(given, Data) else Data(given)


def with_unseen(data: Any, unseen: Any) -> Any:
    return data if unseen is None else replace(Data.of(data), unseen=unseen)


def check_data(data: StrPath, encoding: str | None = None) -> None:
    check_inputs([data], encoding)
    if not (file := locate(data, encoding)).is_file():
        return
    check_not_pointer(file)
    if file.suffix.lower() not in (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".xml", ".yaml", ".yml"):
        raise OpenSetError(
            f"{data} is not a folder, a zip or tar archive, a list of images or a table; "
            "unpack any other archive first"
        )


def check_inputs(inputs: Iterable[StrPath], encoding: str | None = None) -> None:
    for given in inputs:
        if named_sets.is_named_set(given):
            named_sets.check_name(str(given))
        elif not (file := locate(without_box(given)[0], encoding)).exists():
            raise OpenSetError(f"there is no file or folder {given}")
        elif file.suffix.lower() == ".npz":  # the readers of all other tables see for themselves
            check_not_pointer(file)


def without_box(given: StrPath) -> tuple[StrPath, Box | None]:
    """Splits the name that reports give a box, such as `smear.jpg#260,177,491,376`."""
    if not (found := _BOX_NAME.fullmatch(str(given))) or Path(given).exists():
        return given, None
    left, top, right, bottom = json.loads(f"[{found[2]}]")
    return found[1], (left, top, right, bottom)


def check_not_pointer(file: File) -> None:
    if file.is_file():
        with file.open("rb") as content:
            refuse_pointer(file, content.read(len(POINTER)))


def is_frame(given: Any) -> bool:
    """A data frame of any library."""
    return isinstance(getattr(given, "columns", None), Sequence) or hasattr(given, "iterrows")
