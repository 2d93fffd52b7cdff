"""Where the rows of `predict` go, and in which form."""

import csv
import errno
import logging
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from openset.data.images.boxes.coco import START
from openset.data.images.inputs import iterate_inputs
from openset.data.images.video.opening import Stream, is_live, is_video
from openset.data.named_sets import is_named_set
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.objects.coco import write_coco
from openset.objects.spans import SPAN_FIELDS, Span, Spans
from openset.outputs import check_output_file, starts_with
from openset.prediction import FIELDS, Prediction, as_cell, write_predictions
from openset.runtime.files import atomic_write
from openset.runtime.messages import counted, log, progress, quiet

_SOME_UNREADABLE = 1
_CLOSED_PIPE = 141  # as the shell reports SIGPIPE
_JSON_LINE = "{" + ", ".join(f'"{field}": [^\n]+' for field in FIELDS) + "}\n"
_is_own = starts_with(f"{','.join(FIELDS)}(,box,time,track)?\n|{_JSON_LINE}|{START}")
_are_own_spans = starts_with(",".join(SPAN_FIELDS) + "\n")


class Delivery:
    def __init__(self, inputs: Data | list[str], output: Path | None, finds_boxes: bool) -> None:
        data = Data.of(inputs)
        self.inputs = replace(data, source=[Stream(s) if is_live(s) else s for s in data.source])
        self.streams = [one for one in self.inputs.source if isinstance(one, Stream)]
        self._output, self._finds_boxes = output, finds_boxes
        self._suffix = output.suffix.lower() if output else ""
        # A CSV's header comes first, so it must be known whether any row will have a place.
        kinds = _kinds_among(self.inputs) | ({"box"} if finds_boxes else set())
        self._has_video, self._has_parts = "video" in kinds, bool(kinds - {"whole"})
        self._has_only_boxes = finds_boxes or kinds == {"box"}
        self._kind = "tracks" if finds_boxes else "segments"
        self._spans_file = None
        if output and self._has_video:
            self._spans_file = output.with_name(f"{output.stem}-{self._kind}.csv")

    def check(self, *, force: bool, others: Sequence[object]) -> None:
        """Earlier predictions are replaced without asking; any other file is the user's."""
        if self._output and self._suffix not in (
            ".csv",
            ".jsonl",
            *[".json"] * self._has_only_boxes,
        ):
            raise OpenSetError(
                f"predictions go to a .csv or .jsonl file, not {self._output}; those of boxes may "
                "also go to COCO's .json"
            )
        for path, is_own in (self._output, _is_own), (self._spans_file, _are_own_spans):
            if path:
                check_output_file(path, force=force, inputs=[*others, self.inputs], is_own=is_own)

    def deliver(self, predictions: Iterable[Prediction], classes: list[str]) -> int:
        """Write the rows as they come, and return the exit status."""
        statuses: Counter[str] = Counter()
        try:
            with ExitStack() as stack:
                stack.enter_context(_stopping_on_signals(self.streams))
                out = (
                    stack.enter_context(atomic_write(self._output, text=True))
                    if self._output
                    else sys.stdout
                )
                rows = self._counting(predictions, statuses)
                if self._has_video:
                    rows = _with_spans(rows, stack.enter_context(self._reporting()))
                self._write(rows, classes, out)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows' closed pipe
                raise
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _CLOSED_PIPE
        counts = (statuses[status] for status in ("known", "unknown", "error"))
        log.info("%d known, %d unknown, %d unreadable.", *counts)
        return _SOME_UNREADABLE if statuses["error"] else 0

    def _write(self, rows: Iterable[Prediction], classes: list[str], out: IO[str]) -> None:
        if self._suffix == ".json":
            write_coco(rows, classes, out)
        else:
            jsonl, flush = self._suffix == ".jsonl", not self._output
            write_predictions(rows, out, jsonl=jsonl, flush=flush, has_parts=self._has_parts)

    def _counting(self, rows: Iterable[Prediction], statuses: Counter[str]) -> Iterator[Prediction]:
        rows_show_progress = not self._output and sys.stdout.isatty()
        with nullcontext(None) if rows_show_progress else progress("Predicting", None) as advance:
            for one in rows:
                statuses[one.status] += 1
                if one.error and (self._suffix == ".json" or self._is_of_video(one)):
                    log.warning("%s: %s.", one.name, one.error)
                yield one
                if advance:
                    advance(1)
        if not (statuses or self._finds_boxes or self.streams):
            raise OpenSetError("the inputs hold no files")

    def _is_of_video(self, one: Prediction) -> bool:
        return one.name == one.input and (is_video(one.input) or is_live(one.input))

    @contextmanager
    def _reporting(self) -> Iterator[Callable[[Span], None]]:
        """Spans go to a file beside the rows, or else among the messages."""
        if not self._spans_file:
            yield _log_span
            return
        statuses: Counter[str] = Counter()
        with atomic_write(self._spans_file, text=True) as out:
            (writer := csv.writer(out, lineterminator="\n")).writerow(SPAN_FIELDS)

            def write(span: Span) -> None:
                statuses[span.status] += 1
                writer.writerow(map(as_cell, vars(span).values()))

            yield write
        total = counted(statuses.total(), self._kind[:-1])
        log.info("Wrote %s to %s: %d unknown.", total, self._spans_file, statuses["unknown"])


def _kinds_among(inputs: Data) -> set[str]:
    """A table of features has none. What cannot be read is reported when its turn comes."""
    kinds = set()
    for given in inputs.source:
        with suppress(OpenSetError), quiet(logging.ERROR):
            for one in (
                [] if is_named_set(given) else iterate_inputs(replace(inputs, source=given), Path())
            ):
                kinds.add("video" if is_video(one.source) else "box" if one.box else "whole")
    return kinds


def _with_spans(rows: Iterable[Prediction], report: Callable[[Span], None]) -> Iterator[Prediction]:
    spans = Spans()
    for one in rows:
        for span in spans.add(one):
            report(span)
        yield one
    for span in spans.finish():
        report(span)


def _log_span(span: Span) -> None:
    track = "" if span.track is None else f", track {span.track}"
    when = f"{span.start:g} to {span.end:g} s"
    log.info("%s%s, %s: %s", span.input, track, when, span.label or "unknown")


@contextmanager
def _stopping_on_signals(streams: Sequence[Stream]) -> Iterator[None]:
    """Ctrl-C is how a live source ends, so it must keep the results. A second one does not wait."""

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def stop(*_: Any) -> None:
        restore()
        for stream in streams:
            stream.stop()

    numbers = (signal.SIGINT, signal.SIGTERM) if streams else ()
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        restore()
