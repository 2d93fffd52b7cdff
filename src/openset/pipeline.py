"""Everything after the backbone: embedding -> filter -> head -> calibration -> verdict."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from openset.calibration import Calibration, Surprise
from openset.config import Config
from openset.filters import build_filter
from openset.geometry import unit
from openset.heads import HeadOutput, build_head
from openset.prediction import STAGES
from openset.stage import Task

# Lifts what the catch-all takes above ordinary scores, so that it is rejected first and its
# mistakes count towards the reject rate.
_CATCH_ALL_LIFT = 100.0


class Verdicts(NamedTuple):
    """One value per row. A row that could not be scored is rejected, with an infinite score."""

    nearest: Tensor
    confidence: Tensor
    score: Tensor
    p_value: Tensor
    rejected_by: Tensor  # an index into `prediction.STAGES`; 0 is accepted


class Scores(NamedTuple):
    head: HeadOutput
    filter: Tensor  # the filter's part of `total`
    total: Tensor


class Pipeline(nn.Module):
    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.filter = build_filter(config, task)
        self.head = build_head(config, task)
        self.filter_surprise = Surprise() if self.filter else None
        self.head_surprise = Surprise()
        self.calibration = Calibration()

    def filter_input(self, embeddings: Tensor) -> Tensor:
        return unit(embeddings)

    def scores(self, embeddings: Tensor) -> Scores:
        """The more surprised stage sets the score, with the filter handicapped to its share."""
        head: HeadOutput = self.head(embeddings)
        total: Tensor = self.head_surprise(head.score)
        filtered = torch.full_like(total, -math.inf)
        if self.filter and self.filter_surprise:
            share = self.config.calibration.filter_share
            filtered = self.filter_surprise(self.filter(self.filter_input(embeddings)))
            filtered = filtered + math.log(share / (1 - share))
            total = total.maximum(filtered)
        if (lead := head.catch_all_lead) is not None:
            total = torch.where(lead > 0, total.maximum(_CATCH_ALL_LIFT + lead), total)
        sound = (total + (0 * embeddings).sum(1)).isfinite()
        return Scores(head, filtered, torch.where(sound, total, math.inf))

    def forward(self, embeddings: Tensor, reject_rate: float | Tensor | None = None) -> Verdicts:
        """Giving a reject rate overrides the model's own rate or fixed threshold."""
        with torch.autocast(embeddings.device.type, enabled=False):
            head, filtered, score = self.scores(embeddings.float())
        confidence, nearest = head.probabilities.max(1)
        p_value = self.calibration(score)

        rule = self.config.threshold if reject_rate is None else "calibrated"
        asked = self.config.reject_rate if reject_rate is None else reject_rate
        rate = self.calibration.p_values[-1].clamp_min(asked)
        by_filter = self.calibration(filtered) <= rate
        lead = head.catch_all_lead
        caught = torch.zeros_like(by_filter) if lead is None else lead > 0
        if rule == "calibrated":
            rejected = p_value <= rate
        else:
            by_head = head.rejected if rule == "published" else confidence < float(rule)
            assert by_head is not None, "the config admits only heads with a published rule"
            rejected = by_head | by_filter | caught | (score == math.inf)

        stage = torch.where(by_filter, STAGES.index("filter"), STAGES.index("head"))
        stage = torch.where(caught, STAGES.index("catch-all"), stage)
        return Verdicts(nearest, confidence, score, p_value, stage * rejected)
