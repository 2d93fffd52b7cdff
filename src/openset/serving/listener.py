"""Runs the app on a socket, which is opened first so that a bad address is refused at once."""

import os
import signal
import socket
from contextlib import ExitStack
from importlib.util import find_spec
from threading import current_thread, main_thread
from typing import Any

from openset.errors import OpenSetError
from openset.serving.access import Access, PublicUrl, is_loopback

_PACKAGES = "fastapi", "uvicorn", "httptools", "prometheus_client", "python_multipart"


class Listener:
    def __init__(
        self,
        host: str,
        port: int,
        token: str | None,
        public_url: str | None = None,
        predict_token: str | None = None,
    ) -> None:
        if not all(map(find_spec, _PACKAGES)):
            raise OpenSetError('the service needs its extra; run pip install ".[serve]"')
        token = token or os.environ.get("OPENSET_TOKEN") or None
        public = None if public_url is None else PublicUrl.of(public_url)
        for name in (host, public.host) if public else (host,):
            if not (token or is_loopback(name)):
                raise OpenSetError(
                    f"other machines could reach {name or 'that address'}, so it needs a token; "
                    "set OPENSET_TOKEN to a long random text"
                )
        if predict_token and token in (None, predict_token):
            raise OpenSetError(
                "a token that can only predict needs another token that can do everything; "
                "set OPENSET_TOKEN to a different long random text"
            )
        self.access = Access(token, is_loopback(host), public, predict_token)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            self._socket.bind((host, port))
        except (OSError, OverflowError) as error:
            raise OpenSetError(f"cannot listen on {host}, port {port}: {error}") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}/"
        self._server: Any = None

    def open(self) -> None:
        """From here on, a client waits for its answer instead of being turned away."""
        self._socket.listen()

    def run(self, app: Any) -> None:
        """Serves until `stop`, Ctrl-C or SIGTERM. Requests that have begun are answered."""
        from openset.serving.connections import Server

        self._server = Server(app)
        with ExitStack() as stack:
            if current_thread() is main_thread():
                # uvicorn raises the signal again once it has stopped, before the store is closed.
                earlier = signal.signal(signal.SIGTERM, lambda *_: None)
                stack.callback(signal.signal, signal.SIGTERM, earlier)
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def close(self) -> None:
        self._socket.close()
