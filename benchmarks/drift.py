"""The drift test's false alarms and its power."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from benchmarks.shared.data import Setup
from benchmarks.shared.figures import Row
from benchmarks.shared.internals import Monitor, Observation, bursts_of, observe

STREAMS = 40
FRAME_NOISE = 0.1  # of the usual distance between two embeddings
Stream = list[Observation]


def streams(known: Stream, new: Stream, bursts: Any, rng: Any) -> dict[str, Stream]:
    def draw(pool: Stream, count: int) -> Stream:
        return [pool[row] for row in rng.integers(len(pool), size=count)]

    def shifted() -> Stream:
        base, caught = (np.mean([o.prediction.label is None for o in p]) for p in (known, new))
        count = rng.binomial(200, np.clip((0.15 - base) / (caught - base), 0, 1))
        mixed = draw(new, count) + draw(known, 200 - count)
        return [mixed[row] for row in rng.permutation(200)]

    def real_bursts() -> Iterator[Observation]:
        for burst in rng.choice(np.unique(bursts), 1000):
            yield from (known[row] for row in np.flatnonzero(bursts == burst))

    def made_bursts() -> Iterator[Observation]:
        """Each frame keeps its picture's prediction, and has an embedding that shakes."""
        spread = FRAME_NOISE * 2**0.5 * np.array([one.embedding for one in known]).std(0)
        for prediction, embedding, *_ in draw(known, 1000):
            frames = rng.normal(embedding, spread, (rng.integers(1, 41), len(spread)))
            yield from (Observation(prediction, frame) for frame in frames.astype(np.float32))

    return {
        "Knowns, independent": draw(known, 1000),
        "Knowns, class by class": known[rng.integers(max(1, len(known) - 1000)) :][:1000],
        "Knowns, in the data's own bursts": [*islice(real_bursts(), 1000)],
        "Knowns, in made bursts of 1 to 40 frames": [*islice(made_bursts(), 1000)],
        "Shifted from the start": shifted(),
        "Shifted after 500 knowns": draw(known, 500) + shifted(),
    }


def alarms(setup: Setup) -> Iterator[Row]:
    """The table gives the share of streams that raised the alarm, out of 40 streams of each kind
    from the test images of each of three splits. A stream of knowns has up to 1,000 images. A
    shifted stream has 200, with so many unknowns among them that 15% are rejected."""
    for data in ("Grocery", "Signs", "CIFAR-10"):
        for split in setup.splits(data)[-3:]:  # CIFAR-10's first two splits have the same classes
            model, files = split.train(), split.files("test", split.known)
            known, new = observe(model, files), observe(model, split.files("test", split.unknown))
            monitor, bursts = Monitor(model), bursts_of(model, files)
            rng = np.random.default_rng(split.seed)
            reports = [
                {kind: monitor.examine(s) for kind, s in streams(known, new, bursts, rng).items()}
                for _ in range(STREAMS)
            ]
            flags = {kind: [one[kind].drifted for one in reports] for kind in reports[0]}
            shifted = [r for one in reports for kind, r in one.items() if "Shifted" in kind]
            causes = [report.cause == "new-class" for report in shifted if report.drifted]
            flags["Share of those alarms that name a new class as the cause"] = causes
            for kind in filter(flags.get, flags):
                yield {"Stream": kind, data: 100 * float(np.mean(flags[kind]))}
