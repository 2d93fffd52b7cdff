"""From a request's body to judged inputs, and from an answer to its body."""

import asyncio
import json
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response

from openset.data.sample import Sample
from openset.serving import limits
from openset.serving.batching import Batcher, Result
from openset.serving.limits import RefusalError, TooLargeError
from openset.serving.live import Live
from openset.serving.payloads import Upload

_PIECE = 2**18


class _InMemory(MultiPartParser):
    """The usual parser writes a large file to the disk, where no image may go unasked."""

    spool_max_size = limits.MAX_BODY


async def judge_request(
    request: Request, live: Live, batcher: Batcher
) -> tuple[list[Sample], list[Result]]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await request.body()
    uploads = await _parts(request, body) if kind == "multipart/form-data" else [Upload(0, body)]
    if not (body and uploads):
        raise RefusalError("the request holds no input")
    read = partial(live.payloads.from_uploads, uploads, is_json=kind == "application/json")
    samples = read() if live.payloads.is_instant else await run_in_threadpool(read)
    results = batcher.submit(live.model, samples, live.payloads.max_queued)
    return samples, await asyncio.gather(*map(asyncio.wrap_future, results))


async def _parts(request: Request, body: bytes) -> list[Upload]:
    async def pieces() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(body), _PIECE):
            yield body[start : start + _PIECE]
            await asyncio.sleep(0)  # other requests get their turn

    try:
        form = await _InMemory(request.headers, pieces(), max_files=limits.MAX_FILES).parse()
    except (MultiPartException, ValueError) as error:
        if str(error).startswith("Too many files"):
            raise TooLargeError(f"a request holds at most {limits.MAX_FILES} files") from None
        raise RefusalError(f"the multipart body cannot be read: {error}") from None
    files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
    uploads = [Upload(file.filename or row, await file.read()) for row, file in enumerate(files)]
    await form.close()
    return uploads


def as_json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a client's file name need not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")
