"""Refuses DATA and inputs that do not exist, before anything slow is imported or read."""

from collections.abc import Iterable
from pathlib import Path

from openset.data import named_sets
from openset.data.csv_files import TABLE_SUFFIXES
from openset.errors import OpenSetError
from openset.runtime.files import StrPath


def check_data(data: StrPath) -> None:
    check_inputs([data])
    if Path(data).is_file() and Path(data).suffix.lower() not in TABLE_SUFFIXES:
        raise OpenSetError(f"{data} is neither a folder of class folders nor a table")


def check_inputs(inputs: Iterable[StrPath]) -> None:
    for given in inputs:
        if named_sets.is_named_set(given):
            named_sets.check_name(str(given))
        elif not Path(given).exists():
            raise OpenSetError(f"there is no file or folder {given}")
