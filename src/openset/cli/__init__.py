"""The `openset` command. It imports torch only once its arguments have passed."""

import io
import logging
import os
import sys

from openset.cli.commands import app
from openset.errors import OpenSetError
from openset.messages import log, printable

_REFUSED = 2


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(arguments, prog_name="openset")
    except OpenSetError as error:
        log.error("%s", error)
        sys.exit(_REFUSED)
    except OSError as error:
        log.error("%s%s", f"{error.filename}: " if error.filename else "", error.strerror or error)
        sys.exit(_REFUSED)
