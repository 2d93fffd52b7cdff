"""Tries backbones on the same sample of training examples, and in the same rounds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from openset.backbones.embedding import embed_checked
from openset.backbones.encoders import Encoder
from openset.choosing.rounds import Outcome, draw_rounds, play_rounds
from openset.config.schema import Config
from openset.data.sample import Array, Checked
from openset.data.splits import balanced_sample, rotating_splits
from openset.runtime.processes import Processes

MIN_CLASSES = 3
ROUNDS = 18
_MAX_CLASSES = 24
_MAX_IMAGES = 480
# A smaller gain is not worth leaving the backbone that is best tested.
MIN_GAIN = 0.01


@dataclass
class Entry:
    backbone: str
    outcome: Outcome
    images_per_second: float

    def gain_over(self, other: "Entry") -> tuple[float, float]:
        """In AUROC, and its standard error. Rounds share images, so the classes are the draws."""
        gains = self.outcome.by_class - other.outcome.by_class
        error = gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else 1
        return self.outcome.auroc - other.outcome.auroc, float(error)


def winner_of(entries: Sequence[Entry]) -> Entry:
    """The first, unless another beats it by more than the noise. Of close winners, the earliest."""
    first = entries[0]
    gains = [(entry, *entry.gain_over(first)) for entry in entries]
    ahead = [entry for entry, gain, error in gains if gain > max(MIN_GAIN, error)]
    best = max((entry.outcome.auroc for entry in ahead), default=0)
    return next((entry for entry in ahead if entry.outcome.auroc > best - MIN_GAIN), first)


class Contest:
    """`encoder` made the `embeddings`, which have a row for each sample."""

    def __init__(
        self,
        encoder: Encoder,
        samples: Sequence[Checked],
        embeddings: Tensor,
        labels: Array,
        groups: Array,
        config: Config,
        rounds: int | Sequence[Array] = ROUNDS,
    ) -> None:
        """`rounds` is a number, or the labels that are known in each."""
        rng, classes = np.random.default_rng(config.seed), np.unique(labels)
        if len(classes) < MIN_CLASSES:
            rounds = []
        elif isinstance(rounds, int):
            classes = rng.permutation(classes)[:_MAX_CLASSES]
            unknown = min(config.hold_out or len(classes) // 3, len(classes) - 2)
            rounds = [
                classes[known] for known in rotating_splits(len(classes), unknown, rounds, rng)
            ]
        rows = np.flatnonzero(np.isin(labels, classes))
        most = _MAX_IMAGES * max(_MAX_CLASSES, len(classes)) // _MAX_CLASSES
        rows = rows[balanced_sample(labels[rows], most, rng)]

        self._encoder, self._embeddings = encoder, embeddings[rows]
        self.samples, self._labels, self._groups = (
            [samples[row] for row in rows.tolist()],
            labels[rows],
            groups[rows],
        )
        self.rounds = draw_rounds(self._labels, self._groups, rounds, rng)
        self._config = config.model_copy(update={"mode": "frozen"})

    def enter(self, backbone: str) -> Entry:
        config, processes = (
            self._config.model_copy(update={"backbone": backbone}),
            Processes.current(),
        )
        encoder, embeddings = self._encoder, self._embeddings
        if backbone != self._config.backbone:
            encoder = encoder.with_backbone(config, [one.sample for one in self.samples])
            embeddings = embed_checked(encoder, self.samples, config, processes)
        play = partial(play_rounds, embeddings, self._labels, self._groups, self.rounds, config)
        return Entry(backbone, processes.run_on_first(play), _images_per_second(encoder))


def _images_per_second(encoder: Encoder) -> float:
    """Timed apart, since the embeddings may have come from the cache."""
    values, seconds = encoder.made_up_values(encoder.batch_size).numpy(), []
    for _ in range(2):
        start = time.perf_counter()
        encoder.embed_batch(values).cpu()
        seconds.append(time.perf_counter() - start)
    return len(values) / min(seconds)
