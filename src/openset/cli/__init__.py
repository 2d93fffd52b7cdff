"""The `openset` command. Each subcommand is a thin call of the public function of its name.

It imports torch only once its arguments have passed.
"""

import io
import logging
import os
import sys
from typing import Annotated

import typer

import openset
from openset.cli.model_commands import cache, calibrate, edit, export, info, learn
from openset.cli.predict_commands import discover, drift, evaluate, explain, predict
from openset.cli.service_commands import review, serve
from openset.cli.train_commands import audit, compare, demo, train, wrap
from openset.errors import OpenSetError
from openset.runtime.allocator import collect_seldom, keep_freed_memory
from openset.runtime.messages import log, printable

_REFUSED = 2

app = typer.Typer(
    help='An image classifier that names a known class or says "unknown".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


for command in (
    *(demo, audit, train, wrap, predict, evaluate, explain, calibrate, compare),
    *(serve, review, drift, export, discover, learn, edit, info, cache),
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(openset.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    keep_freed_memory()
    collect_seldom()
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
