"""Messages and progress bars. Both go to standard error."""

import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

log = logging.getLogger("openset")
_SECONDS_BETWEEN_LINES = 30
_MAX_LINES = 50
_MAX_CHARACTERS = 300


def listing(names: Iterable[object], most: int = 10) -> str:
    """`a, b, c and 4 more`."""
    texts = [shortened(str(name)) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:40]}... ({len(text):,} characters)"


def counted(count: int, noun: str) -> str:
    """`1 image`, `1,200 images`, `3 classes`."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def percent(fraction: float | None) -> str:
    digits = 1 if (fraction or 0) >= 0.001 else 3
    return "n/a" if fraction is None else f"{round(100 * fraction, digits):g}%"


def duration(seconds: float) -> str:
    """Of an estimate: `about 40 seconds`, `about 3 minutes`, `about 2.5 hours`."""
    if seconds < 90:
        return f"about {max(10, 10 * round(seconds / 10))} seconds"
    minutes = round(seconds / 60)
    return (
        f"about {minutes} minutes" if minutes < 120 else f"about {round(minutes / 60, 1):g} hours"
    )


def printable(text: str) -> str:
    """Spell out control characters, so that a file name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def progress(task: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work: a bar on a terminal, else occasional lines."""
    from rich.console import Console  # a worker process shows no progress, and starts sooner
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if console.is_terminal and log.level <= logging.INFO:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            identifier = bar.add_task(task, total=total)
            yield lambda steps: bar.advance(identifier, steps)
        return

    done, last_line = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last_line
        done += steps
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            log.info("%s: %d%s", task, done, f" of {total}" if total else "")
            last_line = time.monotonic()

    yield advance


@contextmanager
def quiet(level: int = logging.ERROR, logger: logging.Logger = log) -> Iterator[None]:
    """Hold back lesser messages, for steps that would repeat what was said before."""
    earlier = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(earlier)


@contextmanager
def without_repeats() -> Iterator[None]:
    """Each warning shows once, for work that reads the same data several times."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = record.levelno >= logging.WARNING and record.getMessage() in said
        said.add(record.getMessage())
        return not is_repeat

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@contextmanager
def silenced(*libraries: str, all_warnings: bool = False) -> Iterator[None]:
    """Hold back the logs and warnings of libraries, where the user could not act on them."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="" if all_warnings else "|".join(libraries))
        for name in libraries:
            stack.enter_context(quiet(logging.ERROR, logging.getLogger(name)))
        yield


def warn_with_lines(heading: str, lines: Sequence[str]) -> None:
    """Says nothing where there are no lines."""
    more = [f"and {len(lines) - _MAX_LINES} more"] if len(lines) > _MAX_LINES else []
    if lines:
        log.warning("%s:\n  %s", heading, "\n  ".join([*lines[:_MAX_LINES], *more]))
