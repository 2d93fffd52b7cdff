"""`audit`, and the files that it writes."""

from pathlib import Path
from typing import Any

from openset.auditing.auditor import Auditor
from openset.auditing.collecting import collect
from openset.auditing.findings import COLUMNS, Audit
from openset.config.merging import ConfigSource, files_in_settings, merge_settings
from openset.config.schema import AUTO_BACKBONE
from openset.errors import OpenSetError
from openset.outputs import check_output_folder, starts_with
from openset.planning.settings import resolve_config, resolve_data
from openset.prediction import write_csv
from openset.reports.page import is_page, write_page
from openset.runtime.files import StrPath, atomic_write, checksum_of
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
    """Find wrong labels, strays, copies and unreadable inputs. No input is changed.

    Args:
        data, config, **options: As for `train`. The backbone must be pretrained, and stays frozen.
        output: A folder for `issues.csv` and `report.html`.
        force: Whether to replace files that are not an unedited earlier result.

    Returns:
        The `issues`, the `doubtful` findings, and the classes that are thin or confused.

    Example:
        >>> openset.audit("photos/", "audit/").to_frame()
    """
    data, settings = resolve_data(data, merge_settings(config, options))
    if output is not None:
        results = {_ISSUES: _is_unedited, _REPORT: is_page("audit")}
        inputs = [data, config, *files_in_settings(settings)]
        check_output_folder(Path(output), results, force=force, inputs=inputs)
    resolved = resolve_config([settings], None, None)
    if resolved.mode == "scratch" or resolved.backbone == AUTO_BACKBONE:
        raise OpenSetError("audit needs one pretrained backbone; name one, or leave the default")
    resolved = resolved.model_copy(update={"mode": "frozen"})

    found = collect(data, resolved)
    auditor = Auditor(found, resolved)
    result = auditor.result()
    if output is None:
        return result
    with atomic_write(issues := Path(output) / _ISSUES, text=True) as out:
        write_csv(map(vars, result.issues), COLUMNS, out)
    write_page(
        Path(output) / _REPORT,
        "audit.html",
        found.modality,
        audit=result,
        checksum=checksum_of(issues),
        samples={one.sample.name: one.sample for one in found.checked},
        errors={sample.name: error for sample, error in found.unreadable.items()},
        typical=auditor.typical(),
        n_test=len(found.checked) - found.n_training,
    )
    log.info("Wrote %s and %s to %s.", _ISSUES, _REPORT, Path(output))
    return result


def _is_unedited(issues: Path) -> bool:
    """The user deletes the rows that are wrong, and that work must not be replaced unasked."""
    report = issues.with_name(_REPORT)
    return report.is_file() and starts_with(f'.*content="{checksum_of(issues)}"')(report)
