"""Tables of features in place of images."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

import openset
from benchmarks.shared.data import Setup, measure
from benchmarks.shared.figures import Row
from benchmarks.shared.timing import timed


def penguins(setup: Setup) -> Iterator[Row]:
    """A model learns Adelie and Chinstrap from four body measurements, and Gentoo is unknown. The
    known test rows are those that training set aside. Each figure is the mean of five seeds."""
    path, known = setup.root / "penguins.csv", ["Adelie", "Chinstrap"]
    body = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    for head in (None, "tree", "svm", "softmax"):
        for seed in setup.seeds(5):
            chosen: dict[str, Any] = {"head": head} if head else {}
            model = openset.train(
                path, None, label="species", features=body, known=known, seed=seed, **chosen
            )
            title = f"`{model.config.head}`" + ", the default" * (head is None)
            yield {"Head": title, **measure(model, path)}


def sizes(setup: Setup) -> Iterator[Row]:
    """The tables have four Gaussian classes in 30 columns, and 2,000 new rows of those classes are
    the test. Each figure is a mean over the draws."""
    for count, draws in ((20, 100), (10_000, 3), (100_000, 1)):
        for seed in setup.seeds(draws):
            rng = np.random.default_rng(seed)
            centres, labels = rng.normal(0, 0.5, (4, 30)), np.arange(count) % 4
            model, seconds = timed(openset.train, (rng.normal(centres[labels]), labels))
            predictions = model.predict(rng.normal(centres.repeat(500, 0)))
            yield {
                "Rows": f"{count:,}",
                "Draws": str(draws),
                "Knowns rejected": 100 * fmean(p.status == "unknown" for p in predictions),
                "Seconds to train": seconds,
            }
