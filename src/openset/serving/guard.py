"""What every request passes first: who may ask, from where, and how much they may send."""

import asyncio
import json
import time
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from openset.serving import limits
from openset.serving.access import Access, Refusal

Headers = dict[str, str]
_HEADERS = {
    b"content-security-policy": b"default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
}
_HINTS = {
    401: (b"www-authenticate", b'Basic realm="openset", charset="UTF-8"'),
    429: (b"retry-after", b"1"),
}
_DRAIN_SECONDS = 5
_GZIP, _GZIP_WINDOW, _PIECE = ("gzip", "x-gzip"), 16 + zlib.MAX_WBITS, 2**18


class Guard:
    """Reads the whole body first, so that no handler gets a body too large or too slow."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        routes: Collection[str],
        count: Callable[[int], None],
        large_json: Collection[str],
    ) -> None:
        """`routes` has the first step of each of the app's paths.

        At the paths `large_json`, JSON holds pictures, and may be as large as any other body.
        """
        self._app, self._access, self._routes, self._count = app, access, routes, count
        self._prefix = access.public.prefix if access.public else ""
        self._large_json, self._held = large_json, 0  # bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers, status = dict(message["headers"]), message["status"]
                hint = _HINTS.get(status, (b"cache-control", b"no-cache"))
                added = (pair for pair in (*_HEADERS.items(), hint) if pair[0] not in headers)
                message["headers"] = [*message["headers"], *added]
                self._count(status)
            await send(message)

        scope, headers = self._without_prefix(scope), _headers_of(scope)
        if not (refusal := self._access.check_address(headers)):
            if scope["path"] == "/health" and scope["method"] in ("GET", "HEAD"):
                return await self._app(scope, receive, send_guarded)  # a probe has no token
            if scope["path"] == self._prefix and self._prefix[1:] not in self._routes:
                # The page's addresses are relative.
                return await RedirectResponse(f"{self._prefix}/")(scope, receive, send_guarded)
        is_json = "json" in headers.get("content-type", "").partition(";")[0]
        is_small = is_json and scope["path"] not in self._large_json
        limit = limits.MAX_JSON if is_small else limits.MAX_BODY
        refusal = refusal or self._access.check_token(headers, scope["path"])
        refusal = refusal or _check_body(headers, limit)
        parts: list[bytes] = []
        held = 0
        try:
            refusal = refusal or await self._read(receive, limit, parts)
            if not refusal and _encoding_of(headers) in _GZIP:
                refusal = await self._inflate(limit, parts)
            if not refusal:
                body, held = b"".join(parts), sum(map(len, parts))
                parts.clear()
                return await self._app(scope, _replaying(body, receive), send_guarded)
        finally:
            self._held -= held + sum(map(len, parts))
            parts.clear()
        return await _refuse(refusal, receive, send_guarded)

    def _without_prefix(self, scope: Scope) -> Scope:
        """A proxy may pass its own path on, or take it off."""
        path = scope["path"].removeprefix(self._prefix)
        is_route = path.startswith("/") and path.split("/")[1] in self._routes
        return {**scope, "path": path} if self._prefix and is_route else scope

    async def _read(self, receive: Receive, limit: int, parts: list[bytes]) -> Refusal | None:
        size, has_more, deadline = 0, True, time.monotonic() + limits.BODY_SECONDS
        try:
            while has_more:
                async with asyncio.timeout(min(limits.IDLE_SECONDS, deadline - time.monotonic())):
                    message = await receive()
                if message["type"] == "http.disconnect":
                    return 400, "the body is incomplete"
                part, has_more = message.get("body", b""), message.get("more_body", False)
                if refusal := self._hold(part, parts) or _size_refusal(
                    size := size + len(part), limit
                ):
                    return refusal
        except TimeoutError:
            return 408, f"the body stalled, or took over {limits.BODY_SECONDS} seconds"
        return None

    async def _inflate(self, limit: int, parts: list[bytes]) -> Refusal | None:
        """In place, and in pieces, so that the limits hold before a small body grows large."""
        packed, inflater, size = len(parts), zlib.decompressobj(_GZIP_WINDOW), 0
        try:
            for part in parts[:packed]:
                while part and not inflater.eof:
                    piece, part = inflater.decompress(part, _PIECE), inflater.unconsumed_tail
                    size += len(piece)
                    if refusal := self._hold(piece, parts) or _size_refusal(size, limit):
                        return refusal
                    await asyncio.sleep(0)  # other requests get their turn
                if inflater.eof and (inflater.unused_data or part):
                    return 400, "the body goes on after the end of its gzip stream"
        except zlib.error:
            return 400, "the body is not valid gzip, although its Content-Encoding says so"
        if not inflater.eof:
            return 400, "the gzip body is cut short"
        self._held -= sum(map(len, parts[:packed]))
        del parts[:packed]
        return None

    def _hold(self, part: bytes, parts: list[bytes]) -> Refusal | None:
        parts.append(part)
        self._held += len(part)
        if part and self._held > limits.MAX_BODIES:
            return 429, "too much is being sent at once; try again in a moment"
        return None


def _headers_of(scope: Scope) -> Headers:
    """Of a repeated header the first counts, as it does for the handlers."""
    return {name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"][::-1]}


def _encoding_of(headers: Headers) -> str:
    return headers.get("content-encoding", "").strip().lower()


def _check_body(headers: Headers, limit: int) -> Refusal | None:
    if (encoding := _encoding_of(headers)) not in ("", "identity", *_GZIP):
        return 415, f"a body in {encoding} is not read; send it as it is, or in gzip"
    return _size_refusal(int(headers.get("content-length", 0)), limit)


def _size_refusal(size: int, limit: int) -> Refusal | None:
    advice = " for JSON; send fewer rows" if limit == limits.MAX_JSON else ""
    return (
        (413, f"the body is over the limit of {limit / 1e6:g} MB{advice}") if size > limit else None
    )


def _replaying(body: bytes, receive: Receive) -> Receive:
    messages = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return messages.pop() if messages else await receive()

    return replay


async def _refuse(refusal: Refusal, receive: Receive, send: Send) -> None:
    """Answers at once, and then drains the body: many clients read only after sending it all."""
    content = json.dumps({"detail": refusal[1]}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": refusal[0], "headers": headers})
    await send({"type": "http.response.body", "body": content, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while (await asyncio.wait_for(receive(), 0.5)).get("more_body"):
                pass
    await send({"type": "http.response.body"})
