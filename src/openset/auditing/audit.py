"""`audit`, and the files that it writes."""

import hashlib
from pathlib import Path
from typing import Any

from openset.auditing.collecting import Collection, collect
from openset.auditing.examining import Examination
from openset.auditing.findings import COLUMNS, Audit
from openset.config.merging import ConfigSource, files_in_settings, merge_settings
from openset.config.schema import AUTO_BACKBONE
from openset.errors import OpenSetError
from openset.outputs import check_output_folder, starts_with
from openset.planning.settings import resolve_config, resolve_data
from openset.prediction import write_csv
from openset.reports.page import is_page, write_page
from openset.runtime.files import StrPath, atomic_write
from openset.runtime.messages import log

_ISSUES, _REPORT = "issues.csv", "report.html"


def audit(
    data: Any,
    output: StrPath | None = None,
    config: ConfigSource = None,
    *,
    force: bool = False,
    **options: Any,
) -> Audit:
    """Find wrong labels, strays, copies and unreadable inputs in DATA. It changes no input.

    `config` and `options` are those of `train`, with a backbone that is pretrained and frozen.
    """
    data, settings = resolve_data(data, merge_settings(config, options))
    if output is not None:
        results = {_ISSUES: _is_unedited, _REPORT: is_page("audit")}
        inputs = [data, config, *files_in_settings(settings)]
        check_output_folder(Path(output), results, force=force, inputs=inputs)
    settled = resolve_config([settings], None, None)
    if settled.mode == "scratch" or settled.backbone == AUTO_BACKBONE:
        raise OpenSetError("audit needs one pretrained backbone; name one, or leave the default")
    settled = settled.model_copy(update={"mode": "frozen"})

    found = collect(data, settled)
    examination = Examination(found, settled)
    result = examination.result()
    if output is not None:
        _write(Path(output), result, found, examination)
    return result


def _write(folder: Path, result: Audit, found: Collection, examination: Examination) -> None:
    with atomic_write(folder / _ISSUES, text=True) as out:
        write_csv(map(vars, result.issues), COLUMNS, out)
    write_page(
        folder / _REPORT,
        "audit.html",
        found.modality,
        audit=result,
        checksum=_checksum(folder / _ISSUES),
        samples={one.sample.name: one.sample for one in found.checked},
        errors={sample.name: error for sample, error in found.unreadable.items()},
        typical=examination.typical(),
        n_test=len(found.checked) - found.n_training,
    )
    log.info("Wrote %s and %s to %s.", _ISSUES, _REPORT, folder)


def _is_unedited(issues: Path) -> bool:
    """The user deletes the rows that are wrong, and that work must not be replaced unasked."""
    report = issues.with_name(_REPORT)
    return report.is_file() and starts_with(f'.*content="{_checksum(issues)}"')(report)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
