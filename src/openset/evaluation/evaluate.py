"""`evaluate`: runs a model over labelled data that it has not seen, and writes the results."""

import json
from pathlib import Path
from typing import Any

from openset.evaluation.measuring import Evaluation, evaluate_samples
from openset.evaluation.report import write_results_report
from openset.model.classifier import OpenSetClassifier
from openset.model.new_data import read_data
from openset.model.opening import load_classifier
from openset.outputs import check_output_folder, starts_with
from openset.prediction import FIELDS, write_csv
from openset.reports.page import is_page
from openset.runtime.files import StrPath, atomic_write
from openset.runtime.messages import listing, log

_COLUMNS = (*FIELDS, "truth")
RESULT_FILES = {
    "metrics.json": starts_with(r'{(?=.*"oscr": )(?=.*"fpr95": )(?=.*"known_rejected": )'),
    "predictions.csv": starts_with(",".join(_COLUMNS) + "\n"),
    "report.html": is_page("evaluation"),
}


def evaluate(
    model: OpenSetClassifier | StrPath,
    data: Any,
    output: StrPath | None = None,
    *,
    reject_rate: float | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Evaluation:
    """Measure the model on DATA's test part. Classes that the model lacks are the unknowns."""
    if output is not None:
        check_output_folder(Path(output), RESULT_FILES, force=force, inputs=[model, data])
    model = load_classifier(model, device=device)
    model.check_rate(reject_rate)
    evaluation = evaluate_samples(model, read_data(model, data, "test", data_root), reject_rate)
    if output is not None:
        _write(evaluation, Path(output), model, reject_rate)
    return evaluation


def _write(
    evaluation: Evaluation, folder: Path, model: OpenSetClassifier, reject_rate: float | None
) -> None:
    with atomic_write(folder / "metrics.json", text=True) as out:
        json.dump(evaluation.metrics, out, allow_nan=False)
        out.write("\n")
    with atomic_write(folder / "predictions.csv", text=True) as out:
        pairs = zip(evaluation.predictions, evaluation.labels, strict=True)
        write_csv(({**vars(p), "truth": label} for p, label in pairs), _COLUMNS, out)
    write_results_report(folder / "report.html", model, evaluation, reject_rate)
    log.info("Wrote %s to %s.", listing(RESULT_FILES), folder)
