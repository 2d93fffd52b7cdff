"""Verdicts for boxes and for tracks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import openset
from benchmarks.shared.data import Setup, measure, percent
from benchmarks.shared.detection_data import CLASSES, Record, around_subject, bccd, loosened, repack
from benchmarks.shared.figures import Row

_FIGURES = ("AUROC", "Knowns rejected", "Unknowns caught")


def boxes(setup: Setup) -> Iterator[Row]:
    """A model with the default settings trains on BCCD's training part, and is tested on its test
    part. Each of the three kinds of cell is unknown in turn, and each figure is the mean of those.
    A loose box is moved, and resized, by up to a tenth of its width and of its height."""
    with TemporaryDirectory() as scratch:
        forms = {"Pascal VOC": setup.root / "bccd"}
        forms |= {kind: repack(setup.root, kind, Path(scratch) / kind) for kind in ("COCO", "YOLO")}
        for seed in setup.seeds(len(CLASSES)):
            known = [name for name in CLASSES if name != CLASSES[seed]]
            for title, data in forms.items():
                model = openset.train(data, known=known, seed=seed)
                yield {"Boxes": title, **measure(model, data, _FIGURES)}
            loose = loosened(bccd(setup.root, "test"), seed)
            yield {"Boxes": "Loose boxes", **measure(model, loose, _FIGURES)}


def margin(setup: Setup) -> Iterator[Row]:
    """No test image is used. A model trains on exact boxes, and is measured on exact and on loose
    boxes of other pictures. For BCCD those are its validation part, and only a third of the red
    cells are taken. The signs and ETH-80 get a box around the subject by its colour, and the last
    third of each class's training images is measured. Each figure is the mean of three splits."""
    for title, fitted, measured, splits in _with_boxes(setup):
        for share in (0, 0.1, 0.2, 0.35):
            for seed, known in enumerate(splits):
                model = openset.train(fitted, known=known, seed=seed, box_margin=share)
                exact, loose = (
                    measure(model, d, _FIGURES[:2]) for d in (measured, loosened(measured, 0))
                )
                figures = exact | {f"{name}, loose": value for name, value in loose.items()}
                yield {"Data": title, "Margin": f"{share:g}", **figures}


def _with_boxes(setup: Setup) -> Iterator[tuple[str, list[Record], list[Record], list[Any]]]:
    fitted, measured = (
        [
            one
            for row, one in enumerate(bccd(setup.root, part))
            if one["label"] != "RBC" or not row % 3
        ]
        for part in ("train", "val")
    )
    yield "BCCD", fitted, measured, [{*CLASSES} - {name} for name in CLASSES[: setup.max_splits]]
    for title in ("Signs", "ETH-80"):
        splits, fitted, measured = setup.splits(title)[:3], [], []
        for _, files in groupby(splits[0].files("train"), lambda file: file.parent):
            records = [*map(around_subject, files)]
            fitted += records[: 2 * len(records) // 3]
            measured += records[2 * len(records) // 3 :]
        yield title, fitted, measured, [split.known for split in splits]


def tracks(setup: Setup) -> Iterator[Row]:
    """The eight test views of each ETH-80 object are one track. The last row gives single frames
    the threshold at which they reject the same share of the known test frames as the tracks do of
    the known tracks. Each figure is for the five splits together."""
    by_frame, by_track = [], []
    for split in setup.splits("ETH-80"):
        model = split.train()
        for _, own in groupby(split.files("test"), lambda file: file.name.partition("-")[0]):
            is_known = (views := list(own))[0].parent.name in split.known
            frames = [
                replace(p, input=0, time=t / 5, track=1) for t, p in enumerate(model.predict(views))
            ]
            (track,) = model.spans(frames)
            by_frame += [(is_known, p.label is None, p.p_value, -(p.score or 0)) for p in frames]
            by_track.append((is_known, track.label is None))
    are_known, rejected, p_values, scores = map(np.array, zip(*by_frame, strict=True))
    known_tracks, rejected_tracks = map(np.array, zip(*by_track, strict=True))
    ranks = np.lexsort([scores, p_values]).argsort()
    matched = ranks <= np.quantile(ranks[are_known], rejected_tracks[known_tracks].mean())
    for title, known, flags in (
        ("Single frames", are_known, rejected),
        ("Tracks", known_tracks, rejected_tracks),
        ("Single frames, at the tracks' rate", are_known, matched),
    ):
        shares = {"Knowns rejected": flags[known].mean(), "Unknowns caught": flags[~known].mean()}
        yield {"Verdict for": title, **percent(shares), "Known ones": int(known.sum())}
