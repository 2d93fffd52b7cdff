"""What every request passes first: who may ask, from where, and how much they may send."""

import asyncio
import base64
import ipaddress
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from openset.serving import limits

_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}
_HINTS = {
    401: ("www-authenticate", 'Basic realm="openset", charset="UTF-8"'),
    429: ("retry-after", "1"),
}
_DRAIN_SECONDS = 5
Refusal = tuple[int, str]


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class Guard:
    """It reads the whole body, so that no handler meets one that is too large or too slow."""

    def __init__(
        self, app: ASGIApp, *, token: str | None, local: bool, count: Callable[[int], None]
    ) -> None:
        self._app, self._token, self._is_local, self._count = app, token, local, count
        self._held = 0  # bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers, status = MutableHeaders(scope=message), message["status"]
                for name, value in (
                    *_HEADERS.items(),
                    _HINTS.get(status, ("cache-control", "no-cache")),
                ):
                    headers.setdefault(name, value)
                self._count(status)
            await send(message)

        parts: list[bytes] = []
        refusal, held = self._check(Headers(scope=scope)), 0
        try:
            refusal = refusal or await self._read(receive, Headers(scope=scope), parts)
            if not refusal:
                body, held = b"".join(parts), sum(map(len, parts))
                parts.clear()
                return await self._app(scope, _replaying(body, receive), send_guarded)
        finally:
            self._held -= held + sum(map(len, parts))
            parts.clear()
        return await _refuse(refusal, receive, send_guarded)

    def _check(self, headers: Headers) -> Refusal | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # A web page can point its own name at this machine, but cannot make the browser hide that.
        if self._is_local and not is_loopback(_host_name(host)):
            return 403, "this service answers only to localhost"
        if origin is not None and origin.lower().partition("://")[2] != host:
            return 403, "this service answers no other web page"
        if self._token and not secrets.compare_digest(_credential(headers), self._token.encode()):
            return 401, "give the token: as `Authorization: Bearer TOKEN`, or as the password"
        return _size_refusal(int(headers.get("content-length", 0)), headers)

    async def _read(self, receive: Receive, headers: Headers, parts: list[bytes]) -> Refusal | None:
        size, has_more = 0, True
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                while has_more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        return 400, "the body is incomplete"
                    parts.append(part := message.get("body", b""))
                    size, self._held = size + len(part), self._held + len(part)
                    has_more = message.get("more_body", False)
                    if refusal := _size_refusal(size, headers):
                        return refusal
                    if part and self._held > limits.MAX_BODIES:
                        return 429, "too much is being sent at once; try again in a moment"
        except TimeoutError:
            return 408, f"the body took over {limits.BODY_SECONDS} seconds"
        return None


def _size_refusal(size: int, headers: Headers) -> Refusal | None:
    limit = limits.MAX_JSON if "json" in headers.get("content-type", "") else limits.MAX_BODY
    return (413, f"the body is over the limit of {limit / 1e6:g} MB") if size > limit else None


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _credential(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _replaying(body: bytes, receive: Receive) -> Receive:
    messages = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return messages.pop() if messages else await receive()

    return replay


async def _refuse(refusal: Refusal, receive: Receive, send: Send) -> None:
    """Answers at once. Many clients read only when they have sent it all, so the rest is let in."""
    content = json.dumps({"detail": refusal[1]}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": refusal[0], "headers": headers})
    await send({"type": "http.response.body", "body": content, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while (await asyncio.wait_for(receive(), 0.5)).get("more_body"):
                pass
    await send({"type": "http.response.body"})
