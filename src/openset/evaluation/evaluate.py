"""`evaluate`: runs a model over labelled data that it has not seen, and writes the results."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from openset.data.exclusions import without_listed
from openset.data.sample import Array
from openset.errors import OpenSetError
from openset.evaluation.against import (
    CHANGE_COLUMNS,
    Change,
    Side,
    compare_sides,
    keep_common_inputs,
)
from openset.evaluation.report import map_of, write_results_report
from openset.loading import load_evaluable
from openset.measuring.labelled import Evaluation, evaluate_samples, read_data
from openset.measuring.unknowns import FIGURES, OtherSets, metrics_of_rows, named_sets
from openset.metrics.intervals import GroupedOutcomes, intervals_of
from openset.model.evaluable import EvaluableModel
from openset.model.predictor import Predictor
from openset.outputs import check_output_folder, starts_with
from openset.prediction import FIELDS, write_csv
from openset.reports.maps import Point
from openset.reports.page import is_page
from openset.runtime.files import StrPath, atomic_write
from openset.runtime.messages import listing, log, quiet
from openset.runtime.threads import one_thread

_CHANGES = "changes.csv"
RESULT_FILES = {
    "metrics.json": starts_with(r'{(?=.*"oscr": )(?=.*"fpr95": )(?=.*"known_rejected": )'),
    "predictions.csv": starts_with(",".join(FIELDS) + "(,box,time,track)?,truth\n"),
    _CHANGES: starts_with(",".join(CHANGE_COLUMNS) + "\n"),
    "report.html": is_page("evaluation"),
}


def evaluate(
    model: Predictor | StrPath,
    data: Any,
    output: StrPath | None = None,
    *,
    unknowns: Any = None,
    against: Predictor | StrPath | None = None,
    reject_rate: float | None = None,
    exclude: StrPath | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Evaluation:
    """Measure a model on labelled data. Classes that the model lacks count as unknowns.

    Args:
        model: A model or an export, or its file.
        data: As for `train`. Its test part is used, without the inputs that the model has seen.
        output: A folder for `metrics.json`, `predictions.csv` and `report.html`.
        unknowns: Other data whose every input counts as unknown, labelled or not: one path, a list
            of paths, or a dict from a name to any form of data. `metrics["unknowns"]` then has the
            figures against each.
        against: Another model, which is compared with this one on the same inputs.
        reject_rate: A rate to use in place of the model's own.
        exclude: A file that lists inputs to leave out, such as the `issues.csv` of `audit`.
        device: `auto`, `cpu`, `cuda` or `mps`.
        data_root: Where torchvision's data sets are kept.
        force: Whether to replace files that are not an unedited earlier result.

    Returns:
        The `metrics`, with their 95% intervals, and the `predictions`.

    Example:
        >>> openset.evaluate("model.ckpt", "photos/").metrics["auroc"]
    """
    sets = named_sets(unknowns)
    if output is not None:
        inputs = [model, against, data, exclude, *sets.values()]
        check_output_folder(Path(output), RESULT_FILES, force=force, inputs=inputs)
    first = load_evaluable(model, device)
    second = None if against is None else load_evaluable(against, device)
    if second and type(second.modality) is not type(first.modality):
        raise OpenSetError("a model of images cannot be compared with one of a table")
    for one in filter(None, (first, second)):
        one.require_examples("to keep training examples from flattering it")

    others = OtherSets(first, sets, data_root)

    def measure(one: EvaluableModel) -> Side:
        one.check_rate(reject_rate)
        samples = read_data(one, data, "test", data_root)
        samples += (others if one is first else OtherSets(one, sets, data_root)).samples()
        samples = without_listed(samples, None if exclude is None else Path(exclude), is_test=True)
        return Side(one, evaluate_samples(one, samples, reject_rate))

    this, other, changes = measure(first), None, None
    if second:
        with quiet(logging.WARNING):
            other = measure(second)
        keep_common_inputs(this, other)
    evaluation = this.evaluation
    metrics = evaluation.metrics
    with one_thread(), ThreadPoolExecutor(1) as beside:  # the map takes about as long as the rest
        points = None if output is None else beside.submit(map_of, first, evaluation)
        groups = evaluation.groups(first)
        answers = evaluation.verdicts, evaluation.truth, len(first.classes)
        metrics["intervals"] = intervals_of(GroupedOutcomes(*answers, groups), metrics)
        for name, rows in others.rows_by_set(evaluation).items():
            metrics.setdefault("unknowns", {})[name] = _against_set(this, groups, rows)
    metrics |= {"n_groups": int(groups.max()) + 1, "model": first.version}
    if other:
        metrics["against"], changes = compare_sides(this, other, groups)
    if output is not None and points:
        _write(Path(output), this, points.result(), changes, reject_rate)
    return evaluation


def _against_set(side: Side, groups: Array, rows: Array) -> dict[str, Any]:
    verdicts, truth, classes = side.evaluation.verdicts, side.evaluation.truth, side.model.classes
    metrics = metrics_of_rows(verdicts, truth, classes, rows)
    outcomes = GroupedOutcomes([c[rows] for c in verdicts], truth[rows], len(classes), groups[rows])
    intervals = intervals_of(outcomes, metrics)
    figures = {key: metrics[key] for key in (*FIGURES, "n_unknown")}
    return figures | {"intervals": {key: intervals[key] for key in FIGURES}}


def _write(
    folder: Path, this: Side, points: list[Point], changes: list[Change] | None, rate: float | None
) -> None:
    with atomic_write(folder / "metrics.json", text=True) as out:
        json.dump(this.evaluation.metrics, out, allow_nan=False)
        out.write("\n")
    with atomic_write(folder / "predictions.csv", text=True) as out:
        write_csv(this.evaluation.rows, this.evaluation.columns, out)
    if changes is not None:
        with atomic_write(folder / _CHANGES, text=True) as out:
            write_csv((change.row for change in changes), CHANGE_COLUMNS, out)
    elif (folder / _CHANGES).exists() and RESULT_FILES[_CHANGES](folder / _CHANGES):
        (folder / _CHANGES).unlink()  # an earlier run's file would pass for this run's
    write_results_report(
        folder / "report.html", this.model, this.evaluation, points, changes or [], rate
    )
    written = [name for name in RESULT_FILES if name != _CHANGES or changes is not None]
    log.info("Wrote %s to %s.", listing(written), folder)
