"""DATA as the user gives it. What does not exist is refused before anything slow is read."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from openset.data import named_sets
from openset.data.archives import locate
from openset.data.sheets import JSON_SUFFIXES, TABLE_SUFFIXES
from openset.errors import OpenSetError
from openset.runtime.files import StrPath

Layout = Literal["classes", "folders", "list"]


@dataclass(frozen=True)
class Data:
    """Any form of DATA, with the choices that decide how to read it where two readings fit.

    `layout` is "classes" (the folders directly inside are the classes, and every name stands as it
    is), "folders" (labels come from the folders in each part) or "list" (from a list in the
    folder). The others name a list's columns, and the folder that holds its images.
    """

    source: Any
    _: KW_ONLY
    layout: Layout | None = None
    path_column: str | None = None
    label_column: str | None = None
    images: StrPath | None = None

    def __post_init__(self) -> None:
        if self.layout not in (None, *get_args(Layout)):
            raise OpenSetError(f"layout is {', '.join(get_args(Layout))}, not {self.layout!r}")

    @staticmethod
    def of(given: Any) -> "Data":
        return given if isinstance(given, Data) else Data(given)


def check_data(data: StrPath) -> None:
    check_inputs([data])
    file = locate(data)
    if file.is_file() and file.suffix.lower() not in (*TABLE_SUFFIXES, *JSON_SUFFIXES):
        raise OpenSetError(
            f"{data} is not a folder, a zip archive, a list of images or a table; "
            "unpack any other archive first"
        )


def check_inputs(inputs: Iterable[StrPath]) -> None:
    for given in inputs:
        if named_sets.is_named_set(given):
            named_sets.check_name(str(given))
        elif not locate(given).exists():
            raise OpenSetError(f"there is no file or folder {given}")


def is_frame(given: Any) -> bool:
    """A data frame of any library."""
    return isinstance(getattr(given, "columns", None), Sequence) or hasattr(given, "iterrows")
