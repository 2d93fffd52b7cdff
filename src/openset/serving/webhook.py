"""Posts events to the operator's address, in order, from a thread of its own."""

import json
import time
from datetime import UTC, datetime
from http.client import HTTPException
from queue import Full, Queue
from threading import Event, Thread
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener
from uuid import uuid4

from openset.errors import OpenSetError
from openset.runtime.messages import log

RETRY_SECONDS: tuple[float, ...] = (1, 4, 15, 60, 240, 600)
_TIMEOUT, _MAX_WAITING, _CLOSING_SECONDS = 10, 1000, 2
_WORTH_RETRYING = 408, 425, 429


def check_webhook(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and url.isascii() and url.isprintable()) or " " in url or parts.username:
        raise OpenSetError(
            "--webhook takes an address like https://example.org/hook, with no password"
        )


class _NoRedirects(HTTPRedirectHandler):
    """Events go to the address that the operator gave, and to no other."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class Webhook:
    def __init__(self, url: str) -> None:
        self._url, self._opener, self._closed = url, build_opener(_NoRedirects), Event()
        self._bodies: Queue[bytes] = Queue(_MAX_WAITING)
        Thread(target=self._run, daemon=True).start()

    def post(self, event: str, text: str, **fields: Any) -> None:
        """Never blocks. A chat may read `text` as markup, so it holds none of a user's words."""
        moment = datetime.now(UTC).isoformat(timespec="seconds")
        content = {"event": event, "id": uuid4().hex, "time": moment, "text": text, **fields}
        try:
            self._bodies.put_nowait(json.dumps(content).encode())
        except Full:
            log.warning("The webhook is %d events behind, so it misses %s.", _MAX_WAITING, event)

    def close(self) -> None:
        """The events that wait get a short last chance."""
        self._closed.set()
        end = time.monotonic() + _CLOSING_SECONDS
        while self._bodies.unfinished_tasks and time.monotonic() < end:
            time.sleep(0.01)

    def _run(self) -> None:
        while True:
            body = self._bodies.get()
            for pause in (*RETRY_SECONDS, None):
                failure, may_pass = self._send(body)
                if not (failure and may_pass) or pause is None or self._closed.wait(pause):
                    break
            if failure:  # without the address, whose path is often a secret
                log.warning(
                    "The webhook at %s missed an event: %s.", urlsplit(self._url).hostname, failure
                )
            self._bodies.task_done()

    def _send(self, body: bytes) -> tuple[str, bool]:
        """What went wrong, if anything, and whether that may pass."""
        request = Request(
            self._url, body, {"Content-Type": "application/json", "User-Agent": "openset"}
        )
        try:
            self._opener.open(request, timeout=_TIMEOUT).close()
        except HTTPError as error:
            error.close()
            return f"status {error.code}", error.code >= 500 or error.code in _WORTH_RETRYING
        except (OSError, HTTPException) as error:
            return str(getattr(error, "reason", error)) or type(error).__name__, True
        return "", False
