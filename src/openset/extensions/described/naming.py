"""Naming, where some classes are known only from a description.

A classifier fitted on real and synthetic embeddings favours the real classes. `bias` is added to
the described classes' logits to even that out. Where a real class still wins, the head names it.
Among described classes TF-VAEGAN's classifier decides. Without its decoder the nearest mean does,
which named left-out classes better.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.config.options import SoftmaxOptions
from openset.stages.calibration import ScoreNormaliser
from openset.stages.heads.softmax import SoftmaxHead
from openset.stages.stage import Fitted, PostProcessor, Task
from openset.vectors.geometry import class_means, distances, in_chunks, unit
from openset.vectors.space import HALF_SHRINKAGE, Space, whitening

SLOPE = 0.2


@dataclass(frozen=True)
class DescribedSettings:
    """Naming from descriptions was developed on Grocery and CIFAR-100. No record shows that data
    chose a single value here, so each counts as a judgement.
    """

    held_out_share: float = 0.25  # of the real examples, in a rehearsal
    near_best: float = 0.97  # the bias may give up the rest of the best harmonic mean
    sharpness: float = 20  # of the logits among described classes
    # Of the embeddings' length. It applies where real classes are few, or have names such as "A1".
    min_text_scale: float = 0.3
    # An unknown often resembles a real class too, and an input of a described class does not.
    real_weight: float = 0.5


DESCRIBED = DescribedSettings()


class DescribedScore(Fitted):
    """How unknown an input is whose nearest class is a described one.

    The head would reject most such inputs, because their class's mean is only a guess. This score
    is scaled on real classes whose means were guessed in the same way.
    """

    centre: Tensor
    whiten: Tensor
    means: Tensor
    is_aligned: Tensor  # whether the texts lay in the pictures' own space

    def __init__(self, task: Task, *, is_aligned: bool = False) -> None:
        super().__init__()
        self._task = task
        self.declare("centre", "whiten", "means")
        self.register_buffer("is_aligned", torch.tensor(is_aligned))
        self.surprise = ScoreNormaliser()  # model files store it under this name

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        metric, rows = self._task.metric, self._task.prepare(embeddings)
        means = class_means(rows, labels, self._task.n_classes)
        residuals = rows - means[labels]
        # A table's columns each have a unit of their own.
        spread = torch.ones(1) if metric.is_angular else residuals.std(0).clamp_min(1e-6)
        space = Space.around(metric, means, residuals / spread, HALF_SHRINKAGE)
        self.centre, self.whiten = space.centre, space.whiten / spread[:, None]
        self.means = Space(metric, self.centre, self.whiten).whitened(means)

    def raw_score(self, embeddings: Tensor, is_described: Tensor) -> Tensor:
        metric = self._task.metric
        rows = Space(metric, self.centre, self.whiten).whitened(metric.normalised(embeddings))
        if not metric.is_angular:
            return distances(rows, self.means).masked_fill(~is_described, torch.inf).amin(1)
        cosines = unit(rows) @ unit(self.means).T
        described, real = (
            cosines.masked_fill(others, -1).amax(1) for others in (~is_described, is_described)
        )
        return DESCRIBED.real_weight * real - described

    def forward(self, embeddings: Tensor, is_described: Tensor) -> Tensor:
        """The score on the pipeline's common scale."""
        score: Tensor = self.surprise(self.raw_score(embeddings, is_described))
        return score


class SemanticDecoder(Fitted):
    """TF-VAEGAN's map from an embedding back to its class's description."""

    low: Tensor
    span: Tensor

    def __init__(self, n_features: int, hidden: int, n_semantic: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(n_features, hidden)
        self.output = nn.Linear(hidden, n_semantic)
        self.declare("low", "span")

    def fit_range(self, embeddings: Tensor) -> None:
        self.low = embeddings.amin(0)
        self.span = (embeddings.amax(0) - self.low).clamp_min(1e-6)

    def scaled(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.low) / self.span

    def forward(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden layer, and the unit-length description."""
        hidden = functional.leaky_relu(self.hidden(2 * scaled - 1), SLOPE)
        return hidden, functional.normalize(self.output(hidden))


class DescribedClasses(PostProcessor):
    is_described: Tensor
    bias: Tensor
    toward_means: Tensor
    offsets: Tensor

    def __init__(self, task: Task, decoder: SemanticDecoder | None = None) -> None:
        super().__init__()
        self._task = task
        mask = torch.isin(torch.arange(task.n_classes), torch.tensor(task.described))
        self.register_buffer("is_described", mask, persistent=False)
        self.register_buffer("bias", torch.zeros(()))
        self.declare("toward_means", "offsets")
        # Model files store it under this name. A model of an earlier release has none.
        self.likeness: DescribedScore | None = None
        self._use(decoder)

    @staticmethod
    def is_needed(task: Task) -> bool:
        return bool({*task.described} - {*task.wrapped})

    def take_over(self, earlier: Self) -> None:
        self._use(deepcopy(earlier.decoder))
        self.bias.copy_(earlier.bias)
        if earlier.likeness:
            self.likeness = DescribedScore(self._task)
            self.likeness.load_state_dict(earlier.likeness.state_dict())

    def _use(self, decoder: SemanticDecoder | None) -> None:
        self.decoder, width = decoder, self._task.n_features
        if decoder:
            width += sum(decoder.output.weight.shape)
            del self.toward_means, self.offsets
        self.final = SoftmaxHead(Task(width, self._task.n_classes), SoftmaxOptions())

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """The file shows which parts there are, and how large the decoder is."""
        if prefix + "likeness.centre" in state_dict:
            self.likeness = DescribedScore(self._task)
        weights = state_dict.get(prefix + "decoder.output.weight")
        if weights is not None and self.decoder is None:
            self._use(SemanticDecoder(self._task.n_features, *reversed(weights.shape)))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def fit(self, embeddings: Tensor, labels: Tensor) -> None:
        self.final.fit(in_chunks(self._features, embeddings), labels)
        if self.likeness:
            self.likeness.fit(embeddings, labels)
        if self.decoder is not None:
            return
        means = class_means(embeddings, labels, len(self.is_described))
        centre = means.mean(0)
        if self.likeness and self.likeness.is_aligned:
            # An aligned text predicts the direction of its class's mean better than the distance.
            spread = (embeddings - centre).norm(dim=1).mean().clamp_min(1e-9)
            self.toward_means = DESCRIBED.sharpness * unit(means - centre).T / spread
            self.offsets = -centre @ self.toward_means
        else:
            # Minus half the whitened squared distance to each mean, up to a constant for the row.
            whiten = whitening(embeddings - means[labels], HALF_SHRINKAGE)
            whiten /= embeddings.shape[1] ** 0.25
            whitened = (means - centre) @ whiten
            self.toward_means = whiten @ whitened.T
            self.offsets = -centre @ self.toward_means - whitened.square().sum(1) / 2

    def logits_and_margin(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Logits to compare within a side, and the described side's margin before `bias`."""
        logits = self.final.known_logits(self._features(embeddings))
        sides = ~self.is_described, self.is_described
        best = [logits.masked_fill(others, -1e30).amax(1) for others in sides]
        if self.decoder is None:
            closeness = embeddings @ self.toward_means + self.offsets
            logits = torch.where(self.is_described, closeness, logits)
        return logits, best[0] - best[1]

    def forward(self, embeddings: Tensor, probabilities: Tensor) -> Tensor:
        """The head's probabilities, revised so that the winning side holds the largest."""
        logits, margin = self.logits_and_margin(embeddings)
        margin = (margin + self.bias)[:, None]
        described = logits.masked_fill(~self.is_described, -1e30).softmax(1)
        real = (probabilities + 1e-12) * ~self.is_described
        winners = torch.where(margin > 0, described, real / real.sum(1, keepdim=True))
        return winners * margin.abs().sigmoid()

    def rescore(self, embeddings: Tensor, nearest: Tensor, score: Tensor) -> Tensor:
        if self.likeness is None:
            return score
        own = self.likeness(embeddings, self.is_described)
        return torch.where(self.is_described[nearest], score.minimum(own), score)

    def _features(self, embeddings: Tensor) -> Tensor:
        """The feature transformation: the embedding, with what the decoder makes of it."""
        if self.decoder is None:
            return embeddings
        scaled = self.decoder.scaled(embeddings)
        return torch.cat([scaled, *self.decoder(scaled)], dim=1)
