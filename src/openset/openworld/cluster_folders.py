"""The folder that `discover` writes: a folder of copies per cluster, to be renamed and learned."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from openset.data.folders import is_system_file
from openset.data.modality import Modality
from openset.data.names import clean
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.outputs import check_apart, check_deletable, check_output_folder
from openset.prediction import write_csv
from openset.runtime.files import atomic_write, checksum_of, writing
from openset.runtime.messages import listing

STRAYS = "strays"
_WRITTEN = re.compile(rf"group-\d\d+|{STRAYS}")
_LIST, REPORT = _FILES = "groups.csv", "report.html"
# The report ends with a checksum of each other file, so the record moves with the folder.
_CHECKSUMS = re.compile(rb"<!-- checksums ([0-9a-f ]*) -->\s*\Z")
_GENERATED = re.compile(rf"group-\d+|{STRAYS}")


def cluster_name(number: int, count: int) -> str:
    return f"group-{number + 1:0{max(2, len(str(count)))}}"


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


def check_cluster_folder(folder: Path, inputs: Sequence[object], *, force: bool) -> None:
    """The user sorts pictures in this folder, so even an earlier result needs `force`."""
    check_apart(folder, inputs)
    check_deletable(_generated_in(folder), inputs)
    _check_untouched(folder)
    check_output_folder(folder, dict.fromkeys(_FILES), force=force, inputs=inputs)


def write_clusters(
    folder: Path, samples: Sequence[Sample], names: Sequence[str | None], modality: Modality
) -> None:
    """Replaces an earlier run's clusters, except those that have been renamed."""
    _check_untouched(folder)  # the user may have gone on sorting during this run
    for earlier in _generated_in(folder):
        shutil.rmtree(earlier)
    with atomic_write(folder / _LIST, text=True) as out:
        rows = ({"input": s.name, "group": name} for s, name in zip(samples, names, strict=True))
        write_csv(rows, ("input", "group"), out)
    modality.copy(samples, [folder / (name or STRAYS) for name in names])


def record_clusters(folder: Path) -> None:
    """Appends the checksums to the report. A later run deletes only the files recorded there."""
    checksums = " ".join(_checksum(folder, file) for file in (folder / _LIST, *_copies_in(folder)))
    with writing(folder / REPORT), (folder / REPORT).open("ab") as report:
        report.write(f"\n<!-- checksums {checksums} -->\n".encode())


def _check_untouched(folder: Path) -> None:
    report = folder / REPORT
    record = _CHECKSUMS.search(report.read_bytes()) if report.is_file() else None
    advice = "Rename the folders that you want to keep, or write to a new folder"
    if not record:
        if names := listing(sorted(entry.name for entry in _generated_in(folder))):
            raise OpenSetError(
                f"{folder} holds {names}, and no {REPORT} there shows that they are as discover "
                f"wrote them. {advice}"
            )
        return
    written = set(record[1].decode().split())
    files = [*folder.glob(_LIST), *_copies_in(folder)]
    if touched := [file for file in files if _checksum(folder, file) not in written]:
        names = listing(file.relative_to(folder).as_posix() for file in sorted(touched))
        raise OpenSetError(
            f"{folder} holds files that were added, moved or edited since discover wrote it, which "
            f"not even --force deletes: {names}. Move them out, or write to a new folder"
        )


def _copies_in(folder: Path) -> Iterator[Path]:
    for cluster in _generated_in(folder):
        inside = [cluster] if cluster.is_symlink() else cluster.iterdir()
        yield from (entry for entry in inside if not is_system_file(entry.name))


def _checksum(folder: Path, entry: Path) -> str:
    """Covers a file's place and content. It is empty for what `discover` never writes."""
    if entry.is_symlink() or not entry.is_file():
        return ""
    place = clean(entry.relative_to(folder).as_posix())
    return hashlib.sha256(os.fsencode(place + checksum_of(entry))).hexdigest()[:16]


def _generated_in(folder: Path) -> list[Path]:
    return [
        entry for entry in folder.glob("*/") if _WRITTEN.fullmatch(entry.name) and entry.is_dir()
    ]
