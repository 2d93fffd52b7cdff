"""BCCD in other formats, and boxes for data sets that have none. It uses no reader of `openset`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from scipy import ndimage

CLASSES = ["Platelets", "RBC", "WBC"]
EDGES = ("xmin", "ymin", "xmax", "ymax")
_WIDTH, _HEIGHT = 640, 480
Record = dict[str, Any]  # a path, a label and the edges


def bccd(root: Path, part: str) -> list[Record]:
    folder = root / "bccd"
    return [
        {
            "path": str(folder / f"JPEGImages/{name}.jpg"),
            "label": one.findtext("name"),
            **{edge: int(one.findtext(f"bndbox/{edge}") or 0) for edge in EDGES},
        }
        for name in (folder / f"ImageSets/Main/{part}.txt").read_text().split()
        for one in ElementTree.parse(folder / f"Annotations/{name}.xml").iterfind("object")
    ]


def loosened(records: Iterable[Record], seed: int) -> list[Record]:
    """Each box is moved and resized by up to a tenth of its width and of its height."""
    rng, loose = np.random.default_rng(seed), []
    for record in records:
        start, stop = np.array([record[edge] for edge in EDGES]).reshape(2, 2)
        centre = (start + stop) / 2 + (stop - start) * rng.uniform(-0.1, 0.1, 2)
        half = (stop - start) * rng.uniform(0.9, 1.1, 2) / 2
        loose.append(record | dict(zip(EDGES, [*centre - half, *centre + half], strict=True)))
    return loose


def around_subject(file: Path) -> Record:
    """The box of the largest patch whose colour differs from that of the picture's border."""
    with Image.open(file) as picture:
        colours = np.asarray(picture.convert("YCbCr"), float)[..., 1:]
    border = np.median(np.concatenate([colours[0], colours[:, 0], colours[:, -1]]), axis=0)
    change = np.linalg.norm(colours - border, axis=2)
    patches, _ = ndimage.label(change > change.max() / 3)
    rows, columns = ndimage.find_objects(patches)[np.bincount(patches.ravel())[1:].argmax()]
    edges = columns.start, rows.start, columns.stop, rows.stop
    return {"path": str(file), "label": file.parent.name, **dict(zip(EDGES, edges, strict=True))}


def repack(root: Path, kind: str, folder: Path) -> Path:
    """BCCD as COCO or as YOLO."""
    for part in ("train", "val", "test"):
        records = bccd(root, part)
        files = [*map(Path, dict.fromkeys(record["path"] for record in records))]
        (pictures := folder / "images" / part).mkdir(parents=True)
        for file in files:
            (pictures / file.name).write_bytes(file.read_bytes())
        (_write_coco if kind == "COCO" else _write_yolo)(records, files, folder, part)
    return folder


def _write_coco(records: list[Record], files: list[Path], folder: Path, part: str) -> None:
    size = {"width": _WIDTH, "height": _HEIGHT}
    content = {
        "images": [{"id": n, "file_name": file.name, **size} for n, file in enumerate(files)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [
            {
                "image_id": files.index(Path(r["path"])),
                "category_id": CLASSES.index(r["label"]),
                "bbox": [r["xmin"], r["ymin"], r["xmax"] - r["xmin"], r["ymax"] - r["ymin"]],
            }
            for r in records
        ],
    }
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / f"annotations/instances_{part}.json").write_text(json.dumps(content))


def _write_yolo(records: list[Record], files: list[Path], folder: Path, part: str) -> None:
    (labels := folder / "labels" / part).mkdir(parents=True)
    (folder / "data.yaml").write_text(f"names: {CLASSES}\n")
    for record in records:
        start, stop = np.array([record[edge] for edge in EDGES]).reshape(2, 2) / (_WIDTH, _HEIGHT)
        numbers = (f"{number:.6f}" for number in (*(start + stop) / 2, *stop - start))
        with (labels / f"{Path(record['path']).stem}.txt").open("a") as out:
            print(CLASSES.index(record["label"]), *numbers, file=out)
