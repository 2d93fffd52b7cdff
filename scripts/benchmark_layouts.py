"""Grocery, repacked as data sets are published: python scripts/benchmark_layouts.py ROOT grocery"""

import csv
import json
import random
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmark_data import images, known_classes, run_parts

import openset

Repack = Callable[[Path, str, list[Path]], None]  # into a folder: a part's name, and its files


def link(files: Iterable[Path], folder: Path, suffix: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        (folder / f"{file.stem}{suffix}{file.suffix}").symlink_to(file)


def write_rows(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows(rows)


def kaggle(folder: Path, part: str, files: list[Path]) -> None:
    link(files, folder / f"{part}_images")
    rows = ((file.stem, file.parent.name) for file in files)
    write_rows(folder / f"{part}.csv", [("id", "product"), *rows])


def roboflow(folder: Path, part: str, files: list[Path]) -> None:
    link(files, folder := folder / {"test": "valid"}.get(part, part), "_jpg.rf.0f3a")
    names = sorted({file.parent.name for file in files})
    rows = ((f"{f.stem}_jpg.rf.0f3a.jpg", *(int(f.parent.name == n) for n in names)) for f in files)
    write_rows(folder / "_classes.csv", [("filename", *(f" {name}" for name in names)), *rows])


def hugging_face(folder: Path, part: str, files: list[Path]) -> None:
    link(files, folder / "data" / part)
    rows = ((file.name, file.parent.name) for file in files)
    write_rows(folder / "data" / part / "metadata.csv", [("file_name", "label"), *rows])


def label_studio(folder: Path, part: str, files: list[Path]) -> None:
    link(files, folder / part / "photos")
    tasks = [
        {"id": n, "image": f"/data/upload/1/{n:08x}-{file.name}", "choice": file.parent.name}
        for n, file in enumerate(files)
    ]
    (folder / part / "project-1.json").write_text(json.dumps(tasks))


def grocery(root: Path) -> None:
    def measure(name: str, data: str | Path) -> None:
        model = openset.train(data, known=known_classes("grocery")[0])
        metrics = openset.evaluate(model, data).metrics
        keys = "auroc", "closed_accuracy", "known_rejected", "unknown_rejected"
        print(
            f"| {name} |", " | ".join(f"{100 * metrics[key]:.2f}" for key in keys), "|", flush=True
        )

    measure("class folders", root / "grocery")
    repacks: list[Repack] = [kaggle, roboflow, hugging_face, label_studio]
    with tempfile.TemporaryDirectory() as scratch:
        for repack in repacks:
            for part in ("train", "test"):
                random.Random(0).shuffle(files := images(root / "grocery" / part))
                repack(Path(scratch) / repack.__name__, part, files)
            measure(repack.__name__, Path(scratch) / repack.__name__)
        with zipfile.ZipFile(path := f"{scratch}/grocery.zip", "w") as archive:
            for file in (root / "grocery").rglob("*.*"):
                archive.writestr(file.relative_to(root).as_posix(), file.read_bytes())
        measure("zip", path)


if __name__ == "__main__":
    run_parts(__doc__, {"grocery": grocery})
