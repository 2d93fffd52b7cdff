"""From a request's body to predictions, and from an answer to its body."""

import asyncio
import json
import logging
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from openset.data.sample import Sample
from openset.serving import limits
from openset.serving.batching import Batcher, Result, Watch
from openset.serving.boxes import boxes_of_each
from openset.serving.limits import RefusalError, TooLargeError
from openset.serving.live import LiveModel
from openset.serving.payloads import Upload

_START = 300  # the first bytes of an input, in which the patterns below are looked for
# A data URL, or how JPEG, PNG, GIF, WebP, TIFF, BMP, and HEIC or AVIF begin in base64.
_BASE64 = re.compile(
    rb";base64,|(^|[\"'=])(/9j/|%2F9j|_9j_|iVBORw0|R0lGOD|UklGR|SUkqA|TU0AK|Qk...AAAAA|AAAA.GZ0eX)"
)
_BINARY = re.compile(rb"\0|^P[1-6]\s+[#\d]")  # each format has a zero in its head, but for PPM
_GZIP = b"\x1f\x8b"
_REMEDIES = {
    "gzip": "the header Content-Encoding: gzip",
    "base64": 'JSON like {"image": "BASE64"} with Content-Type: application/json',
}
_PIECE = 2**18
_MAX_PARTS = 1000
_QUICKLY_READ = 2**12  # bytes of rows that take less to read than to pass to a thread and back

# The library logs each malformed body, which only the client needs to hear of.
logging.getLogger("python_multipart").setLevel(logging.ERROR)


@dataclass
class _Part:
    headers: dict[bytes, bytes] = field(default_factory=dict)
    pieces: list[bytes] = field(default_factory=list)

    @cached_property
    def disposition(self) -> dict[bytes, bytes]:
        return parse_options_header(self.headers.get(b"content-disposition"))[1]

    @property
    def name(self) -> bytes | None:
        return self.disposition.get(b"name")

    @property
    def file_name(self) -> str | None:
        name = self.disposition.get(b"filename")
        try:
            return None if name is None else name.decode()
        except UnicodeDecodeError:
            return name.decode("latin-1") if name else ""


async def predict_request(
    request: Request, live: LiveModel, batcher: Batcher, watch: Watch | None = None
) -> tuple[list[Sample], list[Result]]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await request.body()
    if not body:
        raise RefusalError("the request holds no input")
    is_form, is_json = kind.startswith("multipart/"), kind == "application/json"
    parts = await _read_parts(request.headers["content-type"], body) if is_form else []
    uploads = _files(parts) if is_form else [Upload(0, body)]
    boxes = request.query_params.get("boxes") or _text_of(filter(_holds_boxes, parts), "boxes")
    if boxes is not None:
        if is_json or not live.model.modality.has_pixels:
            raise RefusalError("in JSON, `boxes` stands beside the `image` that they lie in")
        each = boxes_of_each(boxes, len(uploads))
        uploads = [one._replace(boxes=own) for one, own in zip(uploads, each, strict=True)]
    read = partial(live.payloads.from_uploads, uploads, is_json=is_json)
    is_quick = (live.payloads.is_instant and not is_json) or len(body) <= _QUICKLY_READ
    samples = read() if is_quick and boxes is None else await run_in_threadpool(read)
    if not samples:  # a detector found nothing
        return [], []
    results = await asyncio.wrap_future(batcher.submit(live, samples, watch))
    for row, (sample, (prediction, _)) in enumerate(zip(samples, results, strict=True)):
        if prediction.error and (encoding := _encoding_of(sample.source)):
            cause = f"is in {encoding}; send the image's own bytes, or {_REMEDIES[encoding]}"
            if len(samples) == 1:
                raise RefusalError(f"the input {cause}")
            results[row] = replace(prediction, error=f"it {cause}"), None
    return samples, results


async def text_field(request: Request, name: str) -> str | None:
    """Of a multipart form."""
    if not (kind := request.headers.get("content-type", "")).lower().startswith("multipart/"):
        return None
    parts = await _read_parts(kind, await request.body())
    fields = (part for part in parts if part.file_name is None and part.name == name.encode())
    return _text_of(fields, name)


def _text_of(parts: Iterable[_Part], name: str) -> str | None:
    values = {b"".join(part.pieces) for part in parts}
    if len(values) > 1:
        raise RefusalError(f"a request has one `{name}` for all its inputs; send one for each")
    try:
        return values.pop().decode() if values else None
    except UnicodeDecodeError:
        raise RefusalError(f"the field `{name}` is not UTF-8 text") from None


def _holds_boxes(part: _Part) -> bool:
    """With or without a file name, which `curl -F boxes=@boxes.json` gives it."""
    return part.name == b"boxes"


def _files(parts: Iterable[_Part]) -> list[Upload]:
    """Every part but the boxes and the fields of plain text, which a form may send along."""
    uploads: list[Upload] = []
    for part in filterfalse(_holds_boxes, parts):
        content, kind = b"".join(part.pieces), part.headers.get(b"content-type", b"").lower()
        is_file = part.file_name is not None or kind.startswith(b"image/")
        if is_file or _BINARY.search(content[:_START]) or _encoding_of(content):
            uploads.append(Upload(part.file_name or len(uploads), content))
    if len(uploads) > limits.MAX_FILES:
        raise TooLargeError(f"a request holds at most {limits.MAX_FILES} files")
    if not uploads:
        raise RefusalError("the request holds no input: no part has a file name or is an image")
    return uploads


async def _read_parts(content_type: str, body: bytes) -> list[_Part]:
    """In memory, since no image may go to the disk unasked."""
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise RefusalError("the multipart body cannot be read: its Content-Type has no boundary")
    parts: list[_Part] = []
    name, value, has_ended = bytearray(), bytearray(), False

    def begin_part() -> None:
        if len(parts) == _MAX_PARTS:
            raise TooLargeError(f"a request holds at most {_MAX_PARTS:,} parts")
        parts.append(_Part())

    def end_header() -> None:
        parts[-1].headers[bytes(name).lower()] = bytes(value)
        name.clear()
        value.clear()

    def end() -> None:
        nonlocal has_ended
        has_ended = True

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, stop: name.extend(data[start:stop]),
                "on_header_value": lambda data, start, stop: value.extend(data[start:stop]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, stop: parts[-1].pieces.append(data[start:stop]),
                "on_end": end,
            },
        )
        for start in range(0, len(body), _PIECE):
            if start:
                await asyncio.sleep(0)  # other requests get their turn
            parser.write(body[start : start + _PIECE])
    except ValueError as error:
        raise RefusalError(f"the multipart body cannot be read: {error}") from None
    if not has_ended:
        raise RefusalError("the multipart body is cut short: it lacks its closing boundary")
    return parts


def _encoding_of(source: Any) -> str | None:
    start = source[:_START] if isinstance(source, bytes) else b""
    if start.startswith(_GZIP):
        return "gzip"
    return "base64" if _BASE64.search(start) and not _BINARY.search(start) else None


def as_json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a client's file name need not be valid Unicode."""
    return Response(json.dumps(content, default=asdict), status, media_type="application/json")
