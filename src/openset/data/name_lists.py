"""Reads a list of names: a table's column of classes, or a file with one name on each line."""

import re
from itertools import islice
from pathlib import Path

from openset.data.names import folded
from openset.data.sheets import CODE_FENCE, JSON_SUFFIXES, SHEET_SUFFIXES, open_sheet, text_of
from openset.errors import OpenSetError

_HEADERS = {"class", "name", "label"}
_TABLES = {*SHEET_SUFFIXES, *JSON_SUFFIXES} - {".txt"}


def read_names(path: Path, most: int) -> list[str]:
    if not path.is_file():
        raise OpenSetError(f"there is no file {path}")
    if path.suffix.lower() not in _TABLES:
        lines = (line.strip() for line in text_of(path).splitlines())
        names = [line for line in lines if line and not line.startswith(CODE_FENCE)]
        if not names or _HEADERS.isdisjoint(map(folded, re.split("[,;\t]", names[0]))):
            return names[:most]
    sheet = open_sheet(path, [], _HEADERS)
    headed = [index for index, name in enumerate(sheet.columns) if folded(name) in _HEADERS]
    if len(headed) != 1 and len(sheet.columns) > 1:
        raise OpenSetError(f"{path} has several columns; head only that of the names `class`")
    rows = sheet.rows() if headed else sheet.read()
    return [cells[headed[0] if headed else 0] for _, cells in islice(rows, most)]
