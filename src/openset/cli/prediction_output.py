"""Where `predict` puts its rows, and how it ends."""

import errno
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from openset.errors import OpenSetError
from openset.outputs import check_output_file, starts_with
from openset.prediction import FIELDS, Prediction, write_predictions
from openset.runtime.files import atomic_write
from openset.runtime.messages import log, progress

_SOME_UNREADABLE = 1
_CLOSED_PIPE = 141  # as the shell reports SIGPIPE
_JSON_LINE = "{" + ", ".join(f'"{field}": [^\n]+' for field in FIELDS) + "}\n"
_is_own = starts_with(",".join(FIELDS) + "\n|" + _JSON_LINE)


def check_predictions_file(path: Path, *, force: bool, inputs: Sequence[object]) -> None:
    """Earlier predictions are replaced without asking; any other file is the user's."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise OpenSetError(f"predictions go to a .csv or .jsonl file, not {path}")
    check_output_file(path, force=force, inputs=inputs, is_own=_is_own)


def deliver_predictions(predictions: Iterable[Prediction], output: Path | None) -> int:
    """Write the rows as they come, and return the exit status."""
    statuses: Counter[str] = Counter()
    rows_show_progress = output is None and sys.stdout.isatty()

    def counting() -> Iterator[Prediction]:
        with nullcontext(None) if rows_show_progress else progress("Predicting", None) as advance:
            for prediction in predictions:
                statuses[prediction.status] += 1
                yield prediction
                if advance:
                    advance(1)
        if not statuses:
            raise OpenSetError("the inputs hold no files")

    try:
        with atomic_write(output, text=True) if output else nullcontext(sys.stdout) as out:
            jsonl = output is not None and output.suffix.lower() == ".jsonl"
            write_predictions(counting(), out, jsonl=jsonl)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows' closed pipe
            raise
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    log.info("%(known)d known, %(unknown)d unknown, %(error)d unreadable.", statuses)
    return _SOME_UNREADABLE if statuses["error"] else 0
