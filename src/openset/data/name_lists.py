"""Reads a list of names: a table's column of classes, or a file with one name on each line."""

from itertools import islice
from pathlib import Path

from openset.data.names import folded
from openset.data.sheets import open_sheet
from openset.errors import OpenSetError

_HEADERS = "class", "name", "label"


def read_names(path: Path, most: int) -> list[str]:
    if not path.is_file():
        raise OpenSetError(f"there is no file {path}")
    sheet = open_sheet(path, [], _HEADERS)
    headed = [index for index, name in enumerate(sheet.columns) if folded(name) in _HEADERS]
    if len(headed) != 1 and len(sheet.columns) > 1:
        raise OpenSetError(f"{path} has several columns; head only that of the names `class`")
    rows = (sheet if headed else sheet.without_header()).rows()
    return [cells[headed[0] if headed else 0] for _, cells in islice(rows, most)]
