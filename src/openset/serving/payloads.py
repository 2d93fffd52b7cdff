"""Inputs as they travel and are stored: an image as its bytes, and a table's row as JSON.

Nothing here takes a path, so no client can make the service open one.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import starmap
from typing import Any, ClassVar, NamedTuple

import numpy as np

from openset.data.images.boxes.crop_files import context_in
from openset.data.images.modality import Images
from openset.data.images.reading import PLAIN
from openset.data.modality import Modality
from openset.data.names import folded
from openset.data.sample import Array, Sample
from openset.data.tables.frames import read_frame
from openset.data.tables.modality import Tables
from openset.data.tables.rows import read_rows
from openset.engine.decoder import Decoder
from openset.runtime.messages import listing
from openset.serving import limits
from openset.serving.boxes import check_boxes, samples_of
from openset.serving.json_pictures import pictures_in_json
from openset.serving.limits import RefusalError, TooLargeError
from openset.serving.pictures import kept_copy, preview

_THUMBNAIL, _LARGE = 200, 1400  # pixels
Contents = Mapping[int, bytes | None]  # by the number of each stored item


class Upload(NamedTuple):
    name: str | int
    content: bytes
    boxes: Any = None  # as the client's JSON has them


class Payloads(ABC):
    _modality: Modality
    preview_type: ClassVar[str]
    max_queued: ClassVar[int]
    is_instant: ClassVar[bool] = False  # whether `from_uploads` leaves the decoding for later

    @abstractmethod
    def from_uploads(self, uploads: Sequence[Upload], *, is_json: bool) -> list[Sample]: ...

    @abstractmethod
    def content_of(self, sample: Sample) -> bytes: ...

    def to_keep(self, content: bytes) -> tuple[None, bytes | None]:
        """The copy to keep, or None for the content itself, in the form of a worker's result."""
        return None, None

    def decode(self, source: Any) -> tuple[Array | None, object]:
        """This and `to_keep` may run in a worker, so this module imports no torch."""
        return Decoder(self._modality).decode(Sample(0, source))

    @abstractmethod
    def from_store(self, contents: Contents, labels: Mapping[int, str]) -> list[Sample]:
        """Each sample is named by its item's number. An item whose file is gone is left out."""

    @abstractmethod
    def preview(self, content: bytes, *, large: bool) -> bytes: ...


class ImagePayloads(Payloads):
    _modality: Images
    preview_type = "image/jpeg"
    max_queued = limits.MAX_QUEUED_IMAGES
    is_instant = True

    def __init__(self, modality: Images) -> None:
        self._modality = modality

    def from_uploads(self, uploads: Sequence[Upload], *, is_json: bool) -> list[Sample]:
        if is_json:
            uploads = [*starmap(Upload, pictures_in_json(uploads[0].content))]
        check_boxes([upload.boxes for upload in uploads])
        return [one for name, content, boxes in uploads for one in samples_of(name, content, boxes)]

    def content_of(self, sample: Sample) -> bytes:
        source = sample.source
        return source if isinstance(source, bytes) else self._modality.as_file(sample)[1]

    def to_keep(self, content: bytes) -> tuple[None, bytes | None]:
        copy = kept_copy(content, self._modality.preprocessing)
        return None, None if copy is content else copy

    def from_store(self, contents: Contents, labels: Mapping[int, str]) -> list[Sample]:
        return [
            Sample(
                n, content, labels.get(n, ""), found.group if (found := context_in(content)) else ""
            )
            for n, content in contents.items()
            if content
        ]

    def preview(self, content: bytes, *, large: bool) -> bytes:
        if large and (context := context_in(content)):
            return preview(context.jpeg, PLAIN, _LARGE, context.shares)
        return preview(content, self._modality.preprocessing, _LARGE if large else _THUMBNAIL)


class RowPayloads(Payloads):
    _modality: Tables
    preview_type = "application/json"
    max_queued = limits.MAX_QUEUED_ROWS

    def __init__(self, modality: Tables) -> None:
        self._modality = modality

    def from_uploads(self, uploads: Sequence[Upload], *, is_json: bool) -> list[Sample]:
        usage = "this model takes a JSON list of rows, each an object with a value for each column"
        if max(len(upload.content) for upload in uploads) > limits.MAX_JSON:
            raise TooLargeError(f"the rows are over the limit of {limits.MAX_JSON / 1e6:g} MB")
        try:
            (rows,) = (json.loads(upload.content) for upload in uploads)
        except (ValueError, RecursionError):
            raise RefusalError(usage) from None
        rows = [rows] if isinstance(rows, dict) else rows
        if not (isinstance(rows, list) and rows and all(map(_is_row, rows))):
            raise RefusalError(usage)
        if len(rows) > limits.MAX_ROWS:
            raise TooLargeError(f"{len(rows):,} rows is over the limit of {limits.MAX_ROWS:,}")
        return self._samples(rows, ())

    def content_of(self, sample: Sample) -> bytes:
        cells = zip(self._modality.feature_names, self._modality.preview(sample), strict=True)
        return json.dumps(dict(cells)).encode()

    def from_store(self, contents: Contents, labels: Mapping[int, str]) -> list[Sample]:
        rows = {}
        for number, content in contents.items():
            with suppress(ValueError):  # a damaged file must not block the others
                rows[number] = json.loads(content or b"")
        names = [labels.get(number, "") for number in rows]
        samples = self._samples([*rows.values()], names) if rows else []
        return [
            replace(s, name=n, label=labels.get(n, "")) for s, n in zip(samples, rows, strict=True)
        ]

    def preview(self, content: bytes, *, large: bool) -> bytes:
        return content

    def _samples(self, rows: list[dict[str, Any]], labels: Sequence[str]) -> list[Sample]:
        """A value may be null, but every row must name every column."""
        wanted = {folded(name) for name in self._modality.feature_names}
        names = [n for n in rows[0] if folded(n) in wanted and all(n in row for row in rows)]
        if not names:
            raise RefusalError(
                f"each row needs the columns {listing(self._modality.feature_names)}"
            )
        frame = read_frame({name: np.array([row[name] for row in rows], object) for name in names})
        frame.origin = "the request"
        return [Sample(row.number, row) for row in read_rows(frame, self._modality.columns, labels)]


def payloads_for(modality: Modality) -> Payloads:
    kinds: dict[type, Any] = {Images: ImagePayloads, Tables: RowPayloads}
    payloads: Payloads = kinds[type(modality)](modality)
    return payloads


def _is_row(row: Any) -> bool:
    return isinstance(row, dict) and not any(isinstance(cell, list | dict) for cell in row.values())
