"""The folder that `discover` writes: a folder of copies per cluster, to be renamed and learned."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from openset.data.modality import Modality
from openset.data.sample import Sample
from openset.data.sheets import open_sheet
from openset.errors import OpenSetError
from openset.outputs import check_apart, check_deletable, check_output_folder
from openset.prediction import write_csv
from openset.runtime.files import atomic_write
from openset.runtime.messages import listing

STRAYS = "strays"
_WRITTEN = re.compile(rf"group-\d\d+|{STRAYS}")
_FILES = ("groups.csv", "report.html")
_GENERATED = re.compile(rf"group-\d+|{STRAYS}")


def cluster_name(number: int, count: int) -> str:
    return f"group-{number + 1:0{max(2, len(str(count)))}}"


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


def check_cluster_folder(folder: Path, inputs: Sequence[object], *, force: bool) -> None:
    """The user sorts pictures by hand in there, so not even an earlier result goes unasked."""
    check_apart(folder, inputs)
    if foreign := set(_generated_in(folder)) - _listed_in(folder):
        names = listing(sorted(entry.name for entry in foreign))
        raise OpenSetError(f"{folder} holds {names}, which no groups.csv there lists; move them")
    check_deletable(_generated_in(folder), inputs)
    check_output_folder(folder, dict.fromkeys(_FILES), force=force, inputs=inputs)


def write_clusters(
    folder: Path, samples: Sequence[Sample], names: Sequence[str | None], modality: Modality
) -> None:
    """Replaces an earlier run's clusters, except those that have been renamed."""
    for earlier in _generated_in(folder):
        shutil.rmtree(earlier)
    with atomic_write(folder / "groups.csv", text=True) as out:
        rows = ({"input": s.name, "group": name} for s, name in zip(samples, names, strict=True))
        write_csv(rows, ("input", "group"), out)
    modality.copy(samples, [folder / (name or STRAYS) for name in names])


def _listed_in(folder: Path) -> set[Path]:
    """The folders that an earlier run wrote."""
    try:
        rows = open_sheet(folder / "groups.csv", ("input", "group")).rows()
        listed = {folder / (cells[1] or STRAYS) for _, cells in rows}
    except (OSError, OpenSetError):
        return set()
    return {entry for entry in listed if not entry.is_symlink()}


def _generated_in(folder: Path) -> list[Path]:
    return [
        entry for entry in folder.glob("*/") if _WRITTEN.fullmatch(entry.name) and entry.is_dir()
    ]
