"""The commands that run a model on inputs, and leave the model as it is."""

import errno
import json
import logging
import os
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.errors import OpenSetError
from openset.outputs import check_output_file, starts_with
from openset.prediction import FIELDS, Prediction, write_predictions
from openset.runtime.files import atomic_write
from openset.runtime.messages import log, printable, progress

_SOME_UNREADABLE = 1
_DRIFTED = 3
_CLOSED_PIPE = 141  # as the shell reports SIGPIPE
_JSON_LINE = "{" + ", ".join(f'"{field}": [^\n]+' for field in FIELDS) + "}\n"
_is_own = starts_with(",".join(FIELDS) + "\n|" + _JSON_LINE)


@o.with_flags("reject_rate", "device")
def predict(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[
        Path | None, o.output_flag("A .csv or .jsonl file. Default: CSV on standard output.")
    ] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Name each image's class, or say that it is unknown."""
    if output:
        _check_predictions_file(output, force=force, inputs=[model, inputs])
    is_first = _share_inputs()
    classifier = openset.load(model, device=flags.pop("device", "auto"))
    predictions = classifier.stream(inputs, **flags)
    if is_first:
        raise typer.Exit(_deliver_predictions(predictions, output))
    deque(predictions, maxlen=0)


def _share_inputs() -> bool:
    """Under `torchrun`, the processes share the work. Returns whether this one is to write."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        return True
    from openset.engine.sharing import PEERS
    from openset.runtime.processes import join_launched

    PEERS.set(processes := join_launched())
    if processes.rank:
        log.setLevel(logging.ERROR)
    return not processes.rank


def _check_predictions_file(path: Path, *, force: bool, inputs: Sequence[object]) -> None:
    """Earlier predictions are replaced without asking; any other file is the user's."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise OpenSetError(f"predictions go to a .csv or .jsonl file, not {path}")
    check_output_file(path, force=force, inputs=inputs, is_own=_is_own)


def _deliver_predictions(predictions: Iterable[Prediction], output: Path | None) -> int:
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
            write_predictions(counting(), out, jsonl=jsonl, flush=output is None)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows' closed pipe
            raise
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    log.info("%(known)d known, %(unknown)d unknown, %(error)d unreadable.", statuses)
    return _SOME_UNREADABLE if statuses["error"] else 0


@o.with_flags("unknowns", "reject_rate", "exclude", "device")
def evaluate(
    model: o.Model,
    data: o.Data,
    output: Annotated[
        Path | None, o.output_flag("The folder for the results. Default: MODEL-evaluation.")
    ] = None,
    against: Annotated[Path | None, o.model_flag("--against", "Compare with this one.")] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Measure a model on labelled images that it has not seen."""
    folder = output or model.with_name(f"{model.stem}-evaluation")
    if _share_inputs():
        evaluation = openset.evaluate(model, data, folder, against=against, force=force, **flags)
        display.show_metrics(evaluation.metrics)
    else:
        openset.evaluate(model, data, against=against, **flags)


@o.with_flags("reject_rate", "device")
def explain(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path | None, o.output_flag("A .html page, with a heat map of each.")] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Show each input's nearest classes, and where in its picture the evidence lies."""
    display.show_explanations(openset.explain(model, inputs, output, force=force, **flags))


@o.with_flags("device")
def drift(
    model: o.Model,
    inputs: o.Inputs,
    as_json: Annotated[bool, typer.Option("--json", help="Print the evidence, as JSON.")] = False,
    **flags: Any,
) -> None:
    """Say whether inputs have stopped looking like the calibration examples."""
    found = openset.drift(model, inputs, **flags)
    print(json.dumps(found.as_dict(), indent=2) if as_json else printable("\n".join(found.lines)))
    raise typer.Exit(_DRIFTED if found.drifted else 0)


@o.with_flags("names", "reject_rate", "seed", "device")
def discover(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, o.output_flag("A new folder for the clusters and their report.")],
    method: Annotated[
        Literal["linkage", "pcn"], typer.Option(help="pcn needs a model trained for it.")
    ] = "linkage",
    groups: Annotated[
        int | None, o.flag("How many clusters to make. Default: as many as are found.")
    ] = None,
    min_size: Annotated[
        int | None, o.flag("Smaller clusters are strays. Default: about 5.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Cluster accepted inputs too.")] = False,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Cluster the rejected inputs into folders that can be renamed and learned."""
    flags |= o.given(groups=groups, min_size=min_size, everything=everything)
    found = openset.discover(model, inputs, output, method=method, force=force, **flags)
    display.show_clusters(found.groups)
    for word, count in (("coarser", found.coarser), ("finer", found.finer)):
        if count:
            log.info("For %s clusters, run this again with --groups %d --force.", word, count)
