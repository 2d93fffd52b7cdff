"""Reads Parquet files, with images and class names as Hugging Face's `datasets` stores them."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from threading import Lock
from typing import Any

from openset.data.archives import File, Member
from openset.data.archives.members import Archive, Parts, check_total, read_range
from openset.data.encodings import POINTER, refuse_pointer
from openset.errors import OpenSetError
from openset.runtime.scratch import ScratchFile

PARQUET = ".parquet"
_ROWS_AT_ONCE = 64
_ROW_NUMBERS = re.compile(r"__index_level_\d+__")  # pandas adds them
_UNPACKING = Lock()


def read_columns(file: File) -> dict[str, list[Any]]:
    """An image's cell is a `Member`, which is read later. A class number becomes its name."""
    columns: dict[str, list[Any]] = {}
    with _opened(file) as table:
        import pyarrow

        schema = table.schema_arrow
        for field in (field for field in schema if not _ROW_NUMBERS.fullmatch(field.name)):
            name = field.name
            if field.type in (pyarrow.binary(), pyarrow.large_binary()):
                columns[name] = _ImageColumn(file, name, [None] * table.metadata.num_rows).members
            elif pyarrow.types.is_struct(field.type) and {"bytes", "path"} == {
                child.name for child in field.type
            }:
                paths = table.read([f"{name}.path"]).flatten().column(0).to_pylist()
                columns[name] = _ImageColumn(file, f"{name}.bytes", paths).members
            else:
                cells = table.read([name]).column(0).to_pylist()
                columns[name] = _with_class_names(cells, schema.metadata, name)
    return columns


class _ImageColumn(Archive):
    """Parquet cannot read a single row, so the first read unpacks the whole column."""

    def __init__(self, file: File, column: str, paths: list[str | None]) -> None:
        super().__init__(Path(str(file)))
        self._file, self._column = file, column
        self._unpacked: tuple[ScratchFile, list[int]] | OpenSetError | None = None
        for row, path in enumerate(paths):
            self.add(f"{row}-{PureWindowsPath(path).name}" if path else str(row), row)

    @property
    def members(self) -> list[Member]:
        return [Member(self, parts) for parts in self.files]

    def reader(self, parts: Parts) -> Callable[[], bytes]:
        (scratch, offsets), row = self._unpack_once(), self.files[parts]
        if offsets[row] == offsets[row + 1]:
            raise OpenSetError("the row holds no picture")
        return partial(read_range, scratch.path, offsets[row], offsets[row + 1] - offsets[row])

    def _unpack_once(self) -> tuple[ScratchFile, list[int]]:
        if not self._unpacked:
            with _UNPACKING:
                try:
                    self._unpacked = self._unpacked or self._unpack()
                except OpenSetError as error:  # it is kept, or every row would try again
                    self._unpacked = error
        if isinstance(self._unpacked, OpenSetError):
            raise OpenSetError(str(self._unpacked))
        return self._unpacked

    def _unpack(self) -> tuple[ScratchFile, list[int]]:
        scratch, offsets = ScratchFile(), [0]
        with self._file.open("rb") as content:
            packed = content.seek(0, os.SEEK_END)
        with _opened(self._file) as table, scratch.filling(self._file) as out:
            for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[self._column]):
                for cell in batch.column(0).to_pylist():
                    picture = cell["bytes"] if isinstance(cell, dict) else cell
                    offsets.append(offsets[-1] + out.write(picture or b""))
                check_total(self._file, offsets[-1], packed)
        return scratch, offsets


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open("rb") as content:
        refuse_pointer(file, content.read(len(POINTER)))
        if not find_spec("pyarrow"):
            raise OpenSetError(
                f"{file} is a Parquet file, which needs pyarrow; run pip install 'openset[parquet]'"
            )
        from pyarrow import ArrowException, parquet

        try:
            # With a buffer, a large row group is not read into memory whole.
            yield parquet.ParquetFile(content, buffer_size=2**20, pre_buffer=False)
        except (ArrowException, OSError) as error:
            raise OpenSetError(f"{file} is truncated or damaged, or is not Parquet") from error


def _with_class_names(cells: list[Any], metadata: Any, column: str) -> list[Any]:
    """The number -1 stands for no label."""
    try:
        names = [*json.loads(metadata[b"huggingface"])["info"]["features"][column]["names"]]
    except (KeyError, TypeError, ValueError):
        return cells
    by_number = {-1: None, **dict(enumerate(names))}
    return [by_number.get(cell, cell) for cell in cells] if names else cells
