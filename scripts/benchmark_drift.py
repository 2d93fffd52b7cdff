"""False alarms and detection: python scripts/benchmark_drift.py ROOT PART...

Part test draws its streams from test images. Part validation draws them from a third of the
training images, which its models do not get.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from benchmark_data import images, known_classes, other_classes, print_means, run_parts
from made_images import first_images
from PIL import Image, ImageEnhance, ImageFilter

import openset
from openset.data.images.bursts import find_bursts
from openset.data.sample import Sample
from openset.data.splits import members_of, take_groups
from openset.monitoring.monitor import Monitor, Observation

STREAMS = 40
CHANGED_IMAGES = 100
FRAME_NOISE = 0.1  # of the usual distance between two embeddings
CAMERAS: list[Callable[[Image.Image], Image.Image]] = [
    lambda image: ImageEnhance.Brightness(image).enhance(0.3),
    lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 60)),
    lambda image: ImageEnhance.Color(image).enhance(0.2),
]


def observe(model: Any, files: list[Any]) -> list[Observation]:
    samples = [Sample(n, file) for n, file in enumerate(files)]
    embedded, verdicts = model.judge_all(samples, None, model.frozen_cache())
    predictions = model.name_verdicts(verdicts, range(len(files)))
    return [*map(Observation, predictions, embedded.embeddings)]


def share_rejected(stream: list[Observation]) -> float:
    return float(np.mean([one.prediction.status == "unknown" for one in stream]))


def streams(
    known: list[Observation], new: list[Observation], bursts: list[Any], rng: Any
) -> dict[str, Any]:
    def draw(pool: list[Observation], count: int) -> list[Observation]:
        return [pool[row] for row in rng.integers(len(pool), size=count)]

    def tripled() -> list[Observation]:
        """With so many unknowns that three times the promised share is rejected."""
        base = share_rejected(known)
        count = rng.binomial(200, np.clip((0.15 - base) / (share_rejected(new) - base), 0, 1))
        mixed = draw(new, count) + draw(known, 200 - count)
        return [mixed[row] for row in rng.permutation(200)]

    def frames() -> Iterator[Observation]:
        """Each picture 1 to 40 times, with its verdict, and an embedding that shakes."""
        spread = FRAME_NOISE * np.std([one.embedding for one in known], axis=0) * 2**0.5
        for prediction, row in draw(known, 1000):
            for _ in range(rng.integers(1, 41)):
                yield Observation(prediction, np.float32(row + spread * rng.normal(size=len(row))))

    in_bursts = [known[r] for b in rng.integers(len(bursts), size=1000) for r in bursts[b]]
    shaking = frames()
    return {
        "false alarms": draw(known, 1000),
        "in the files' order": known[rng.integers(max(1, len(known) - 1000)) :][:1000],
        "in real bursts": in_bursts[:1000],
        "in made bursts": [next(shaking) for _ in range(1000)],
        "tripled, from the start": tripled(),
        "tripled, after 500": draw(known, 500) + tripled(),
    }


def measure(model: Any, files: list[Path], unknown: list[Path], seed: int) -> dict[str, float]:
    rng, monitor = np.random.default_rng(seed), Monitor(model)
    known, new = observe(model, files), observe(model, unknown)
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    rows = np.stack([one.embedding for one in known])
    bursts = members_of(find_bursts(labels, 0.5, embeddings=rows))
    reports = [
        {name: monitor.examine(stream) for name, stream in streams(known, new, bursts, rng).items()}
        for _ in range(STREAMS)
    ]
    figures = {name: np.mean([one[name].drifted for one in reports]) for name in reports[0]}
    found = [r for one in reports for name, r in one.items() if "tripled" in name and r.drifted]
    figures["called a new class"] = np.mean([report.cause == "new-class" for report in found])

    chosen = [
        Image.open(files[row]).convert("RGB")
        for row in rng.permutation(len(files))[:CHANGED_IMAGES]
    ]
    report = monitor.examine(observe(model, [CAMERAS[seed](image) for image in chosen]))
    print("camera", seed, report.rejected, report.cause, report.evidence, flush=True)
    print(
        "moved, for a new class",
        np.quantile([r.evidence["accepted_moved"] for r in found], [0.5, 0.9]),
    )
    return {"rejected": share_rejected(known), **figures}


def run(root: Path, *, on_test: bool) -> None:
    sets = {name: root / name for name in ("grocery", "signs")}
    sets["cifar10"] = first_images(root, "cifar10", {"train": 200, "test": 100})
    for name, data in sets.items():
        results, lists = [], known_classes(name)
        for seed, known in enumerate(lists[-3:] if name == "cifar10" else lists[:3]):
            part = data / ("test" if on_test else "train")
            training, files = images(data / "train", known), images(part, known)
            if not on_test:
                labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
                whole = openset.train(data, known=known, seed=seed)
                rows = np.stack([one.embedding for one in observe(whole, files)])
                groups = find_bursts(labels, 0.5, embeddings=rows)
                apart = take_groups(labels, groups, 1 / 3, np.random.default_rng(seed))
                training, files = list(np.array(files)[~apart]), list(np.array(files)[apart])
            model = openset.train((training, [f.parent.name for f in training]), seed=seed)
            unknown = images(part, other_classes(part, known))
            results.append({name: measure(model, files, unknown, seed)})
        print_means(results)


if __name__ == "__main__":
    run_parts(
        __doc__, {"test": partial(run, on_test=True), "validation": partial(run, on_test=False)}
    )
