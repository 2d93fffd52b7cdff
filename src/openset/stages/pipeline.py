"""Everything after the backbone: embedding -> filter -> head -> calibration -> verdict."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from openset.config.methods import FILTERS, HEADS, POST_PROCESSORS
from openset.config.schema import Config
from openset.prediction import rejecting_stage
from openset.runtime.devices import true_float32
from openset.stages.calibration import Calibration, ScoreNormaliser
from openset.stages.class_offsets import ClassOffsets, FilterAllowance
from openset.stages.filters.base import build_filter
from openset.stages.heads.base import HeadOutput, build_head
from openset.stages.heads.linear import LinearHead
from openset.stages.negatives import LeadWeight
from openset.stages.stage import Fitted, PostProcessor, Task
from openset.vectors.geometry import CHUNK

# Where negatives look like a known class, the catch-all spends about this part of the reject rate.
_CATCH_ALL_SHARE = 1 / 3
# This share of each end is drawn in first, so that a long tail does not squeeze the rest together.
_TAIL = 0.025


class Verdicts(NamedTuple):
    """One value per row. A row that could not be scored is rejected, with an infinite score."""

    nearest: Tensor
    confidence: Tensor
    score: Tensor
    p_value: Tensor
    rejected_by: Tensor  # an index into `prediction.STAGES`; 0 is accepted

    @property
    def answers(self) -> Tensor:
        """The class, or -1 for unknown."""
        return self.nearest.masked_fill(self.rejected_by > 0, -1)

    def take(self, rows: Tensor) -> "Verdicts":
        return Verdicts(*(column[rows] for column in self))


class Scores(NamedTuple):
    head: HeadOutput
    filter: Tensor  # the filter's part of `total`
    caught: Tensor  # where the catch-all wins
    total: Tensor


def is_thread_safe(config: Config) -> bool:
    """A user's own stage may draw on global random numbers, so its fits must take turns."""
    return config.head not in HEADS.registered and config.filter not in FILTERS.registered


class Pipeline(nn.Module):
    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.scaling = Scaling(task) if task.scaled else None
        self.filter = build_filter(config, task)
        self.head = build_head(config, task)
        for name, kind in POST_PROCESSORS.load_all().items():
            self.add_module(name, kind(task) if kind.is_needed(task) else None)
        filter_share = config.calibration.filter_share
        shares = {"head": 0.5, "filter": filter_share, "catch-all": _CATCH_ALL_SHARE}
        present = {"head": True, "filter": self.filter is not None, "catch-all": task.catch_all}
        # The head starts at 0 on the common scale, and a stage with a smaller share lower.
        odds = {name: share / (1 - share) for name, share in shares.items() if present[name]}
        normalisers = {name: ScoreNormaliser(math.log(odds[name])) for name in odds}
        self.surprise = nn.ModuleDict(normalisers)  # model files store them under this name
        self.lead_weight = LeadWeight()
        self.filter_allowance = FilterAllowance()
        self.class_offsets = ClassOffsets()
        self.calibration = Calibration()

    @property
    def device(self) -> torch.device:
        return self.calibration.steps.device

    @property
    def post_processors(self) -> dict[str, PostProcessor]:
        return {
            name: part for name, part in self.named_children() if isinstance(part, PostProcessor)
        }

    def keep_trained_layer(self, other: "Pipeline") -> None:
        """The layer that trained with a backbone serves any head with the same loss and outputs."""
        if other.task.trained_layer and isinstance(theirs := other.head, LinearHead):
            self.use_trained_layer(theirs.linear.weight, theirs.linear.bias, theirs.loss)

    def use_trained_layer(self, weight: Tensor, bias: Tensor, loss: object) -> None:
        head = self.head
        if isinstance(head, LinearHead) and head.loss is loss and len(bias) == self.task.n_outputs:
            head.linear.load_state_dict({"weight": weight, "bias": bias})
            self.task = head.task = replace(self.task, trained_layer=True)

    def borrow_class_thresholds(self, whole: "Pipeline", labels: Tensor) -> None:
        """Take those of a pipeline that has more classes, of which ours are the `labels`.

        A rate that the user gave one class says nothing of how well the model tells classes apart.
        """
        for part in ("filter_allowance", "class_offsets"):
            for name, values in whole.get_submodule(part).named_buffers():
                ours = values.cpu()[labels] if len(values) else values.cpu()
                setattr(self.get_submodule(part), name, ours[:0] if name == "shifts" else ours)

    def shift_thresholds(self, shift: float) -> None:
        """For embeddings that give every score this much more."""
        for scores in (self.calibration.steps, self.calibration.scores, self.class_offsets.knots):
            scores += shift

    def scaled(self, embeddings: Tensor) -> Tensor:
        """As the filter and the head get them."""
        scaled: Tensor = self.scaling(embeddings) if self.scaling else embeddings
        return scaled

    def stage_scores(self, embeddings: Tensor) -> tuple[HeadOutput, dict[str, Tensor]]:
        """The raw score of each stage, in the order of their normalisers."""
        embeddings = self.scaled(embeddings)
        head: HeadOutput = self.head(embeddings)
        scores = {"head": self.lead_weight(head.score, head.catch_all_lead)}
        if self.filter:
            scores["filter"] = self.filter(self.task.prepare(embeddings))
        if self.task.catch_all:
            # A head that ignores negatives never lets the catch-all win.
            lead = head.catch_all_lead
            scores["catch-all"] = torch.full_like(head.score, -1) if lead is None else lead
        return head, scores

    def scores(self, embeddings: Tensor) -> Scores:
        """The highest normalised score stands. The catch-all has a say only where it wins."""
        head, raw = self.stage_scores(embeddings)
        normalised = {name: self.surprise[name](score) for name, score in raw.items()}
        filtered = normalised.get("filter", torch.full_like(head.score, -math.inf))
        filtered = self.filter_allowance(filtered, head.probabilities.argmax(1))
        total = normalised["head"].maximum(filtered)
        for post_processor in self.post_processors.values():
            head = head._replace(probabilities=post_processor(embeddings, head.probabilities))
            total = post_processor.rescore(embeddings, head.probabilities.argmax(1), total)
        caught = torch.zeros_like(total, dtype=torch.bool)
        if self.task.catch_all:
            caught = raw["catch-all"] > 0
            total = torch.where(caught, total.maximum(normalised["catch-all"]), total)
        nearest = head.probabilities.argmax(1)
        filtered, total = (self.class_offsets(score, nearest) for score in (filtered, total))
        if self.task.zero_is_blank and self.calibration.is_fitted:
            blank, highest = embeddings.abs().amax(1) == 0, self.calibration.steps[-1] + 1
            filtered, total = (torch.where(blank, highest, score) for score in (filtered, total))
        # 0 times NaN or infinity is NaN, so this also catches a broken embedding.
        sound = (total + (0 * embeddings).sum(1)).isfinite()
        return Scores(head, filtered, caught, torch.where(sound, total, math.inf))

    def forward(self, embeddings: Tensor, reject_rate: float | None = None) -> Verdicts:
        """Giving a reject rate overrides the model's own rate or fixed threshold."""
        with true_float32(self.device):
            return self.decide(self.scores(embeddings.to(self.device).float()), reject_rate)

    @torch.no_grad()
    def predict(self, embeddings: Tensor, reject_rate: float | None = None) -> Verdicts:
        """Verdicts on the CPU for any number of embeddings."""
        parts = [self(rows, reject_rate) for rows in embeddings.split(CHUNK)]
        return Verdicts(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))

    def decide(self, scores: Scores, reject_rate: float | None = None) -> Verdicts:
        head, filtered, caught, score = scores
        confidence, nearest = head.probabilities.max(1)
        p_value = self.calibration(score)

        rule = self.config.threshold if reject_rate is None else "calibrated"
        asked = self.config.reject_rate if reject_rate is None else reject_rate
        rate = self.calibration.p_values[-1].clamp_min(asked)  # at least the lowest one there is
        by_filter = self.calibration(filtered) <= rate
        if rule == "calibrated":
            rejected = p_value <= rate
        else:
            by_head = head.rejected if rule == "published" else confidence < float(rule)
            assert by_head is not None, "the config admits only heads with a published rule"
            rejected = by_head | by_filter | caught | (score == math.inf)

        stage = rejecting_stage(rejected, by_filter, caught)
        return Verdicts(nearest, confidence, score, p_value, stage)


class Scaling(Fitted):
    """Standardises measurements. It is a stage, so no held-out row has a say in its own scale."""

    centre: Tensor
    scale: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._features = list(task.scaled)
        self.declare("centre", "scale")

    def fit(self, embeddings: Tensor) -> None:
        values = embeddings[:, self._features].numpy().astype(np.float64)
        low, high = (np.quantile(values, q, axis=0, method="nearest") for q in (_TAIL, 1 - _TAIL))
        # A column that is nearly always the same says all that it has to say in its tails.
        values = np.where(high > low, values.clip(low, high), values)
        self.centre, self.scale = torch.zeros(embeddings.shape[1]), torch.ones(embeddings.shape[1])
        self.centre[self._features] = torch.from_numpy(values.mean(0)).float()
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)
        self.scale[self._features] = torch.from_numpy(spread).float()

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) / self.scale

    def undo(self, feature: int, value: float) -> float:
        return value * float(self.scale[feature]) + float(self.centre[feature])
