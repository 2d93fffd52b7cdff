"""Verdicts for boxes and for tracks."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

import openset
from benchmarks.shared.data import Setup, Split, labelled, measure, percent
from benchmarks.shared.detection_data import CLASSES, Record, around_subject, bccd, loosened, repack
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import observe

_FIGURES = ("AUROC", "Knowns rejected", "Unknowns caught")
_OBJECTS = 6  # of each class in ETH-80's training part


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
    """The eight views of each ETH-80 object are one track. For the training part, each of a class's
    six objects is left out of training in turn. "At the tracks' rate" gives single frames the
    threshold at which they reject as large a share of the known frames as the tracks do of the
    known tracks. The AUROC is that of the p-values. Each figure is for the five splits together."""
    seen: dict[str, list[_Track]] = {"Test": [], "Training": []}
    for split in setup.splits("ETH-80"):
        seen["Test"] += _as_tracks(split.train(), _objects(split.files("test")), split)
        objects = _objects(split.files("train"))
        for turn in range(_OBJECTS):
            rest = (views for n, views in enumerate(objects) if n % _OBJECTS != turn)
            data = labelled(chain.from_iterable(rest))
            model = openset.train(data, known=split.known, seed=split.seed)
            seen["Training"] += _as_tracks(model, objects[turn::_OBJECTS], split)
    for part, own in seen.items():
        frames = [(one.is_known, frame) for one in own for frame in one.frames]
        excess = np.concatenate([one.excess for one in own])
        rate = np.mean([one.span.label is None for one in own if one.is_known])
        matched = excess > np.quantile(excess[[is_known for is_known, _ in frames]], 1 - rate)
        yield {"Part": part, "Verdict for": "Single frames", **_figures(frames)}
        yield {
            "Part": part,
            "Verdict for": "Frames, at the tracks' rate",
            **_figures(frames, matched),
        }
        spans = [(one.is_known, one.span) for one in own]
        yield {"Part": part, "Verdict for": "Tracks", **_figures(spans)}


class _Track(NamedTuple):
    is_known: bool
    frames: Sequence[openset.Prediction]
    span: openset.Span
    excess: list[float]  # of each frame's score over the threshold


def _objects(files: list[Path]) -> list[list[Path]]:
    return [list(views) for _, views in groupby(files, lambda file: file.name.partition("-")[0])]


def _as_tracks(model: Any, objects: list[list[Path]], split: Split) -> Iterator[_Track]:
    for views in objects:
        predictions = (one.prediction for one in observe(model, views))
        frames = [p.placed(input=0, time=t / 5, track=1) for t, p in enumerate(predictions)]
        excess = [(p.score or 0) - model.calibration.threshold(model.reject_rate) for p in frames]
        yield _Track(views[0].parent.name in split.known, frames, next(model.spans(frames)), excess)


def _figures(verdicts: Sequence[tuple[bool, Any]], rejected: Any = None) -> Row:
    known = np.array([is_known for is_known, _ in verdicts])
    rejected = (
        np.array([one.label is None for _, one in verdicts]) if rejected is None else rejected
    )
    shares = {
        "AUROC": roc_auc_score(known, [one.p_value for _, one in verdicts]),
        "Knowns rejected": rejected[known].mean(),
        "Unknowns caught": rejected[~known].mean(),
    }
    return {**percent(shares), "Unknown ones": int((~known).sum())}
