"""From a request's body to judged inputs, and from an answer to its body."""

import asyncio
import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from openset.data.sample import Sample
from openset.serving import limits
from openset.serving.batching import Batcher, Result
from openset.serving.limits import RefusalError, TooLargeError
from openset.serving.live import Live
from openset.serving.multipart import read_parts
from openset.serving.payloads import Upload

_START = 300  # bytes, in which these are looked for
# A data URL, or how JPEG, PNG, GIF, WebP, TIFF, BMP, and HEIC or AVIF begin in base64.
_BASE64 = re.compile(
    rb";base64,|(^|[\"'=])(/9j/|%2F9j|_9j_|iVBORw0|R0lGOD|UklGR|SUkqA|TU0AK|Qk...AAAAA|AAAA.GZ0eX)"
)
_BINARY = re.compile(rb"\0|^P[1-6]\s+[#\d]")  # each format has a zero in its head, but for PPM
_GZIP = b"\x1f\x8b"


async def judge_request(
    request: Request, live: Live, batcher: Batcher
) -> tuple[list[Sample], list[Result]]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await request.body()
    if not body:
        raise RefusalError("the request holds no input")
    uploads = await _files(request, body) if kind.startswith("multipart/") else [Upload(0, body)]
    read = partial(live.payloads.from_uploads, uploads, is_json=kind == "application/json")
    samples = read() if live.payloads.is_instant else await run_in_threadpool(read)
    futures = batcher.submit(live.model, samples, live.payloads.max_queued)
    results = await asyncio.gather(*map(asyncio.wrap_future, futures))
    for row, (sample, (prediction, _)) in enumerate(zip(samples, results, strict=True)):
        if prediction.error and (encoding := _encoding_of(sample.source)):
            cause = f"is in {encoding}; send the image's own bytes"
            if len(samples) == 1:
                raise RefusalError(f"the input {cause}")
            results[row] = replace(prediction, error=f"it {cause}"), None
    return samples, results


async def _files(request: Request, body: bytes) -> list[Upload]:
    """Every part but the fields of plain text, which a form may send along."""
    uploads: list[Upload] = []
    for part in await read_parts(request.headers["content-type"], body):
        content, kind = b"".join(part.pieces), part.headers.get(b"content-type", b"").lower()
        is_file = part.file_name is not None or kind.startswith(b"image/")
        if is_file or _BINARY.search(content[:_START]) or _encoding_of(content):
            uploads.append(Upload(part.file_name or len(uploads), content))
    if len(uploads) > limits.MAX_FILES:
        raise TooLargeError(f"a request holds at most {limits.MAX_FILES} files")
    if not uploads:
        raise RefusalError("the request holds no input: no part has a file name or is an image")
    return uploads


def _encoding_of(source: Any) -> str | None:
    start = source[:_START] if isinstance(source, bytes) else b""
    if start.startswith(_GZIP):
        return "gzip"
    return "base64" if _BASE64.search(start) and not _BINARY.search(start) else None


def as_json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a client's file name need not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")
