"""The folder that `discover` writes: a folder of copies per cluster, to be renamed and learned."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from openset.data.modality import Modality
from openset.data.sample import Sample
from openset.outputs import check_apart, check_deletable, check_output_folder
from openset.prediction import write_csv
from openset.runtime.files import atomic_write

STRAYS = "strays"
_FILES = ("groups.csv", "report.html")
_GENERATED = re.compile(rf"group-\d+|{STRAYS}")


def cluster_name(number: int, count: int) -> str:
    return f"group-{number + 1:0{max(2, len(str(count)))}}"


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


def check_cluster_folder(folder: Path, inputs: Sequence[object], *, force: bool) -> None:
    """The user sorts pictures by hand in there, so not even an earlier result goes unasked."""
    check_apart(folder, inputs)
    check_deletable(_generated_in(folder), inputs)
    check_output_folder(folder, dict.fromkeys(_FILES), force=force, inputs=inputs)


def write_clusters(
    folder: Path, samples: Sequence[Sample], names: Sequence[str | None], modality: Modality
) -> None:
    """Replaces an earlier run's clusters, except those that have been renamed."""
    for earlier in _generated_in(folder):
        shutil.rmtree(earlier)
    modality.copy(samples, [folder / (name or STRAYS) for name in names])
    with atomic_write(folder / "groups.csv", text=True) as out:
        rows = ({"input": s.name, "group": name} for s, name in zip(samples, names, strict=True))
        write_csv(rows, ("input", "group"), out)


def _generated_in(folder: Path) -> list[Path]:
    return [entry for entry in folder.glob("*/") if is_generated(entry.name) and entry.is_dir()]
