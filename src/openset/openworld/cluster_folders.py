"""The folder that `discover` writes: a folder of copies per cluster, to be renamed and learned."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from openset.data.modality import Modality
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.prediction import write_csv
from openset.runtime.files import PATH_TYPES, atomic_write

STRAYS = "strays"
_GENERATED = re.compile(rf"group-\d+|{STRAYS}")


def cluster_name(number: int, count: int) -> str:
    return f"group-{number + 1:0{max(2, len(str(count)))}}"


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


def check_holds_no_input(folder: Path, inputs: Iterable[object]) -> None:
    target = folder.resolve()
    if target.exists():
        for given in inputs:
            if isinstance(given, PATH_TYPES) and Path(given).resolve().is_relative_to(target):
                raise OpenSetError(f"{folder} holds the input {given}; write somewhere else")


def write_clusters(
    folder: Path, samples: Sequence[Sample], names: Sequence[str | None], modality: Modality
) -> None:
    """Replaces an earlier run's clusters, except those that have been renamed."""
    for earlier in folder.glob("*/"):
        if is_generated(earlier.name) and earlier.is_dir():
            shutil.rmtree(earlier)
    modality.copy(samples, [folder / (name or STRAYS) for name in names])
    with atomic_write(folder / "groups.csv", text=True) as out:
        rows = ({"input": s.name, "group": name} for s, name in zip(samples, names, strict=True))
        write_csv(rows, ("input", "group"), out)
