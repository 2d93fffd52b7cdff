"""uvicorn, with a time limit for idle connections and a limit on their number."""

import asyncio
import socket
import sys
from collections import deque
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from openset.serving import limits

_SHUTDOWN_SECONDS = 20
_BACKLOG = 2048
_MAX_HEAD = 2**16  # bytes
_MAX_PIPELINED = 256


class Server(uvicorn.Server):
    def __init__(self, app: Any) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            # Its warnings are about what clients send, and any client could fill the log so.
            log_level="error",
            access_log=False,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            # asyncio accepts this many at a time, some turns before any can be closed.
            backlog=max(1, _max_connections() // 16),
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for one in sockets or ():
            one.listen(_BACKLOG)  # a connection in the system's queue takes no file descriptor


class _Protocol(HttpToolsProtocol):
    """httptools is fast, but it bounds nothing, and drops the body after an offer of HTTP/2."""

    _unparsed = 0  # bytes since the end of a head, or since a piece of a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._unanswered: deque[RequestResponseCycle] = deque()
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        for cycle in self._unanswered:  # uvicorn tells only the last one
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._unparsed += len(data)
        if not self._parse(data) or self._unparsed > _MAX_HEAD:
            self.send_400_response("Invalid HTTP request received.")
        elif len(self._unanswered) > _MAX_PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._unparsed = 0
            super().on_headers_complete()
            self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        super().on_response_complete()

    def _parse(self, data: bytes) -> bool:
        """A request that offers an upgrade is parsed again without the offer. False if invalid."""
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserError:
                return False
            except httptools.HttpParserUpgrade as offer:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                lines = [b"%s: %s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade"]
                if len(lines) == len(self.headers):  # as for CONNECT
                    return False
                start = b"%s %s HTTP/%s\r\n" % (method, self.url, version)
                data = b"".join([start, *lines, b"\r\n", data[offer.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
            else:
                return True


class _Connection(_Protocol):
    """uvicorn itself times only the silence after an answer. `Guard` times a request's body."""

    _timer: asyncio.TimerHandle | None = None
    _unsent = 0  # bytes, when the timer last ran out
    _last_heard = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._last_heard = self.loop.time()
        self._restart_timer()
        if len(self.connections) > _max_connections():
            waiting = (
                c for c in self.connections if isinstance(c, _Connection) and c._awaits_client
            )
            min(waiting, key=lambda connection: connection._last_heard)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._last_heard = self.loop.time()
        super().data_received(data)

    def resume_writing(self) -> None:
        self._unsent, self._last_heard = 0, self.loop.time()
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._last_heard = self.loop.time()
        self._restart_timer()
        super().on_response_complete()

    @property
    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _awaits_client(self) -> bool:
        return not self._has_request or self.cycle.more_body or self.flow.write_paused

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(limits.IDLE_SECONDS, self._check)

    def _check(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent != before if self._unsent else self._has_request:
            self._restart_timer()
        else:
            self._drop()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()


def _max_connections() -> int:
    """Half of the files that the process may open are left for the store and for models."""
    if sys.platform == "win32":
        return limits.MAX_CONNECTIONS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = files == resource.RLIM_INFINITY
    return limits.MAX_CONNECTIONS if is_unlimited else min(limits.MAX_CONNECTIONS, files // 2)
