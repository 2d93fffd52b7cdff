"""Is the reject rate kept?"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

import openset
from benchmarks.shared.data import Pairs, Setup, Split, labelled, measure
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import bursts_of
from benchmarks.shared.made_images import darkened

RATES = "Knowns rejected", "Unknowns caught"


def as_given(split: Split) -> tuple[Pairs, Pairs]:
    return labelled(split.files("train", split.known)), labelled(split.files("test"))


def two_to_a_class(split: Split) -> tuple[Pairs, Pairs]:
    shuffled = np.random.default_rng(split.seed).permutation(split.known)
    merged = {name: f"pair-{index // 2}" for index, name in enumerate(shuffled)}
    train, test = ([(f, merged.get(name, name)) for f, name in part] for part in as_given(split))
    return train, test


def wrong_labels(split: Split) -> tuple[Pairs, Pairs]:
    (train, test), rng = as_given(split), np.random.default_rng(split.seed)
    for row in sorted(rng.permutation(len(train))[: len(train) // 20]):
        file, label = train[row]
        train[row] = file, str(rng.choice([name for name in split.known if name != label]))
    return train, test


CASES: list[tuple[str, str, Callable[[Split], tuple[Pairs, Pairs]]]] = [
    *((data, "", as_given) for data in ("Grocery", "ETH-80", "Signs, shaken", "CIFAR-10, filmed")),
    *((data, "", as_given) for data in ("Signs", "MNIST", "CIFAR-10")),
    *((data, ", two to a class", two_to_a_class) for data in ("Signs", "MNIST", "CIFAR-10")),
    ("Signs", ", 5% wrong labels", wrong_labels),
]


def reject_rate(setup: Setup) -> Iterator[Row]:
    """Each figure is the mean of five splits, with the default settings. The last two columns are
    for `calibration.burst_cut=0`, which takes every image to be independent. "Shaken" and "filmed"
    data consist of bursts of 3 to 100 frames, made by shifting, zooming, turning and brightening 17
    images of each class. "Two to a class" gives pairs of classes one label."""
    for data, variant, parts_of in CASES:
        for split in setup.splits(data):
            train, test = parts_of(split)
            default = measure(openset.train(train, seed=split.seed), test, ["AUROC", *RATES])
            ungrouped = openset.train(train, seed=split.seed, calibration={"burst_cut": 0})
            rates = {f"{k}, bursts ignored": v for k, v in measure(ungrouped, test, RATES).items()}
            yield {"Data": data + variant, **default, **rates}


def field(setup: Setup) -> Iterator[Row]:
    """`calibrate` gets 3 random test photos of each known Grocery class, or 30 test images of each
    known CIFAR-10 class at a quarter of their brightness. `learn` then adds a ninth of the unknown
    classes. The test leaves out those images and those classes, so "as trained" differs from the
    figure on the whole test part. "Bursts apart" also leaves out every photo that shares a burst
    with a field photo. Each figure is the mean of five splits."""
    for split in setup.splits("Grocery"):
        yield from in_the_field("Grocery", split, split, 3)
        yield from in_the_field("Grocery, bursts apart", split, split, 3, apart=True)
    for split in setup.splits("CIFAR-10"):
        dark = replace(split, folder=darkened(setup.root, "cifar10"))
        yield from in_the_field("CIFAR-10, dark", split, dark, 30)


def in_the_field(
    title: str, split: Split, place: Split, count: int, *, apart: bool = False
) -> Iterator[Row]:
    rng, model = np.random.default_rng(split.seed), split.train()
    pool = np.array(place.files("test", split.known))
    labels = np.array([file.parent.name for file in pool])
    rows = [rng.permutation(np.flatnonzero(labels == name))[:count] for name in sorted(split.known)]
    chosen = np.concatenate(rows)
    groups = bursts_of(model, list(pool)) if apart else np.arange(len(pool))
    added = rng.permutation(split.unknown)[: max(1, len(split.unknown) // 9)]
    test = [*pool[~np.isin(groups, groups[chosen])]]
    test += place.files("test", np.setdiff1d(split.unknown, added))

    photos = labelled(pool[chosen])
    calibrated = openset.calibrate(model, photos)
    learned = openset.learn(calibrated, labelled(split.files("train", added))).model
    for name, one in {
        "As trained": model,
        "`calibrate --threshold-only`": openset.calibrate(model, photos, threshold_only=True),
        "`calibrate`": calibrated,
        "`calibrate`, then `learn`": learned,
    }.items():
        yield {"Data": title, "Model": name, **measure(one, labelled(test), ["AUROC", *RATES])}
