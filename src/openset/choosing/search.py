"""Tries backbones on the same sample of training examples, and in the same rounds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from openset.backbones.encoders import Encoder
from openset.backbones.joined import join_embeddings
from openset.config.schema import JOINED, Config
from openset.data.sample import Array, Checked
from openset.data.splits import Role, balanced_sample, rotating_splits, take_groups
from openset.engine.torch_runtime import TorchRuntime, embed_checked, runtime_for
from openset.metrics.figures import UNKNOWN, auroc, compute_metrics
from openset.runtime.messages import counted, log
from openset.runtime.processes import Processes
from openset.runtime.threads import one_thread
from openset.stages.examples import Examples
from openset.stages.fitting import fit_each
from openset.stages.leave_classes_out import fit_without
from openset.stages.pipeline import Verdicts
from openset.stages.stage import Task

# Fitted on more, any backbone does so well on easy data that none can be seen to do better.
_FITTED_SHARE = 0.3
MIN_CLASSES = 3
ROUNDS = 18
_MAX_CLASSES = 24
_MAX_IMAGES = 480
_SCREENED_FROM = 300  # images
_SCREENING_PARTS = 3


class Round(NamedTuple):
    known: Array  # the labels that stay known
    tested: Array  # a mask of the rows that are not fitted on


@dataclass
class Outcome:
    rounds: list[dict[str, Any]]  # the metrics of each
    by_class: Array  # the mean AUROC against each class that passed for unknown

    @property
    def auroc(self) -> float:
        return float(np.mean([metrics["auroc"] for metrics in self.rounds]))


def draw_rounds(
    labels: Array, groups: Array, known_lists: Sequence[Array], rng: np.random.Generator
) -> list[Round]:
    """Rounds that have no group of a known class to test on are left out."""
    rounds = []
    for known in known_lists:
        fitted = take_groups(labels, groups, _FITTED_SHARE, rng)
        tested = ~np.isin(groups, groups[fitted | ~np.isin(labels, labels[fitted])])
        if (tested & np.isin(labels, known)).any():
            rounds.append(Round(np.sort(known), tested | ~np.isin(labels, known)))
    return rounds


@one_thread()
@torch.no_grad()
def score_rounds(
    embeddings: Tensor, labels: Array, groups: Array, rounds: Sequence[Round], config: Config
) -> Outcome:
    if len(embeddings) < embeddings.shape[1]:
        # A few rows span few directions. Leaving out the others keeps every length and angle.
        embeddings = torch.linalg.qr(embeddings.T).R.T
    task = Task(
        embeddings.shape[1],
        int(labels.max()) + 1,
        published=config.threshold == "published",
        seed=config.seed,
    )
    examples = Examples.of(embeddings, labels, groups, Role.FIT)

    def play(one: Round) -> Verdicts:
        masks = map(torch.from_numpy, (~np.isin(labels, one.known), one.tested))
        return fit_without(config, task, examples, *masks).predict(embeddings[one.tested])

    metrics, played = [], fit_each(play, rounds, config, examples)
    by_class: dict[int, list[float]] = {}
    for (known, tested), verdicts in zip(rounds, played, strict=True):
        truth = np.where(np.isin(labels, known), np.searchsorted(known, labels), UNKNOWN)
        is_known = truth[tested] != UNKNOWN
        names = [str(label) for label in known]
        metrics.append(compute_metrics(verdicts, torch.from_numpy(truth[tested]), names))
        for label in np.unique(labels[truth == UNKNOWN]).tolist():
            rows = is_known | (labels[tested] == label)
            by_class.setdefault(label, []).append(auroc(verdicts.score[rows], is_known[rows]))
    return Outcome(metrics, np.array([np.mean(by_class[label]) for label in sorted(by_class)]))


@dataclass(frozen=True)
class SearchTuning:
    """Chosen on the training images of the signs and ETH-80, after test figures had been seen."""

    # A gain is worth a slower backbone if it is one point of AUROC, or this share of what is
    # missing.
    least_gain: float = 0.01
    least_share_gained: float = 0.25
    behind: float = 0.02  # a loss in the screening that the rest of the sample will not make up for
    no_room: float = 0.997  # an AUROC above which no gain is worth another backbone's time

    def gain_needed(self, missing: float) -> float:
        """Over an AUROC that lacks this much of 1."""
        return min(self.least_gain, self.least_share_gained * missing)


TUNED = SearchTuning()


@dataclass
class Candidate:
    backbone: str
    outcome: Outcome
    images_per_second: float

    @property
    def least_gain(self) -> float:
        missing = max(1 - self.outcome.auroc, 0.001)  # rounding must not part two perfect ones
        return TUNED.gain_needed(missing)

    def gain_over(self, other: "Candidate") -> tuple[float, float]:
        """In AUROC, and its standard error. Rounds share images, so the classes are the draws."""
        gains = self.outcome.by_class - other.outcome.by_class
        error = gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else 1
        return self.outcome.auroc - other.outcome.auroc, float(error)


def best_of(candidates: Sequence[Candidate]) -> Candidate:
    """The first, unless another beats it by more than the noise. Of close winners, the earliest."""
    first = candidates[0]
    gains = [(candidate, *candidate.gain_over(first)) for candidate in candidates]
    ahead = [candidate for candidate, gain, error in gains if gain > max(first.least_gain, error)]
    best = max((candidate.outcome.auroc for candidate in ahead), default=0)
    return next((e for e in ahead if e.outcome.auroc + e.least_gain >= best), first)


class BackboneSearch:
    """Leave-classes-out validation of backbones. `encoder` made the samples' `embeddings`."""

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

        self.samples = [samples[row] for row in rows.tolist()]
        self._labels, self._groups = labels[rows], groups[rows]
        self.rounds = draw_rounds(self._labels, self._groups, rounds, rng)
        self._first_rows = balanced_sample(self._labels, len(rows) // _SCREENING_PARTS, rng)
        first = self._labels[self._first_rows], self._groups[self._first_rows]
        is_worth_it = len(rows) >= _SCREENED_FROM
        self._first_rounds = draw_rounds(*first, rounds, rng) if is_worth_it else []
        self._config = config.model_copy(update={"mode": "frozen"})
        self._tried = {config.backbone: _Tried(runtime_for(encoder, config), embeddings[rows])}
        self._encoder = encoder

    def evaluate(self, backbone: str) -> Candidate:
        return self._score(backbone, np.arange(len(self.samples)), self.rounds)

    def screen(self, backbone: str) -> Candidate | None:
        """On a part of the sample, to spare a clear loser the rest. None if the sample is small."""
        rows, rounds = self._first_rows, self._first_rounds
        return self._score(backbone, rows, rounds) if rounds else None

    def embed_all(self, backbone: str, samples: Sequence[Checked]) -> tuple[Encoder, Tensor]:
        """The encoder of a backbone that was evaluated, and its embeddings of all the samples."""
        # Part by part, so that the cache has what the search embedded.
        names = backbone.split(JOINED)
        embeddings = _together([self._tried[n].embed(samples) for n in names])
        tried = self._tried.get(backbone)
        return (tried.runtime if tried else self._runtime_for(backbone)).encoder, embeddings

    def _score(self, backbone: str, rows: Array, rounds: Sequence[Round]) -> Candidate:
        log.info("Trying %s on %s.", backbone, counted(len(rows), "training image"))
        names = [backbone] if backbone in self._tried else backbone.split(JOINED)
        parts = [self._try(name, rows) for name in names]
        embeddings = _together([part.embeddings[rows] for part in parts])
        columns = embeddings, self._labels[rows], self._groups[rows]
        score = partial(score_rounds, *columns, rounds, self._config)
        seconds = sum(part.seconds_per_image for part in parts)
        return Candidate(backbone, Processes.current().run_on_first(score), 1 / seconds)

    def _try(self, name: str, rows: Array) -> "_Tried":
        if name not in self._tried:
            runtime = self._runtime_for(name)
            blank = torch.full((len(self.samples), runtime.encoder.count_features()), torch.nan)
            self._tried[name] = _Tried(runtime, blank)
        tried = self._tried[name]
        if missing := rows[tried.embeddings[rows, 0].isnan().numpy()].tolist():
            tried.embeddings[missing] = tried.embed([self.samples[row] for row in missing])
        return tried

    def _runtime_for(self, name: str) -> TorchRuntime:
        config = self._config.model_copy(update={"backbone": name})
        encoder = self._encoder.with_backbone(config, [one.sample for one in self.samples])
        return runtime_for(encoder, config)


@dataclass
class _Tried:
    runtime: TorchRuntime
    embeddings: Tensor  # NaN for rows that it has not embedded

    def embed(self, samples: Sequence[Checked]) -> Tensor:
        return embed_checked(self.runtime, samples, self.runtime.open_cache(), Processes.current())

    @cached_property
    def seconds_per_image(self) -> float:
        """Timed apart, since the embeddings may have come from the cache."""
        values = self.runtime.encoder.made_up_values(self.runtime.batch_size // 2).numpy()
        seconds = []
        for _ in range(2):  # the first call sets things up
            start = time.perf_counter()
            self.runtime.run(values)
            seconds.append(time.perf_counter() - start)
        return min(seconds) / len(values)


def _together(parts: Sequence[Tensor]) -> Tensor:
    return join_embeddings(parts) if parts[1:] else parts[0]
