"""The report of `discover`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.sample import Sample
from openset.evaluation.report.charts import score_histogram
from openset.evaluation.report.embedding_map import colour_of, map_points
from openset.evaluation.report.page import threshold_of, write_page
from openset.pipeline import Verdicts
from openset.prediction import STAGES

_SHEET = 16
_MAX_THUMBNAILS = 1600


@dataclass(frozen=True)
class Group:
    name: str
    members: list[int]  # positions among the grouped inputs
    nearest: str  # the known class that most of them are nearest to
    nearest_share: float


def write_groups_report(
    path: Path,
    model: OpenSetClassifier,
    verdicts: Verdicts,
    samples: Sequence[Sample],
    embeddings: Tensor,
    groups: Sequence[Group],
    reject_rate: float | None,
) -> None:
    """`verdicts` are those of all inputs; `samples` and `embeddings`, of the grouped ones."""
    embeddings = model.pipeline.task.prepare(embeddings)
    numbers = np.full(len(samples), -1)
    for number, group in enumerate(groups):
        numbers[group.members] = number
    shown = max(4, min(_SHEET, _MAX_THUMBNAILS // max(1, len(groups))))

    def sheet(members: Sequence[int], most: int) -> list[Sample]:
        """From the most typical to the least, so that a mixed group shows as one."""
        rows = embeddings[list(members)]
        order = (rows - rows.mean(0)).norm(dim=1).argsort()
        steps = np.linspace(0, len(members) - 1, min(most, len(members))).round().astype(int)
        return [samples[members[order[step]]] for step in steps]

    strays = np.flatnonzero(numbers < 0).tolist()
    scores = {
        "Held-out knowns": model.pipeline.calibration.scores.cpu(),
        "These inputs": verdicts.score,
    }
    write_page(
        path,
        "groups.html",
        model,
        inputs=len(verdicts.score),
        rejected=int((verdicts.rejected_by > 0).sum()),
        caught=int((verdicts.rejected_by == STAGES.index("catch-all")).sum()),
        grouped=len(samples),
        groups=[
            (group, colour_of(n), sheet(group.members, shown)) for n, group in enumerate(groups)
        ],
        stray_count=len(strays),
        strays=sheet(strays, 2 * _SHEET),
        histogram=score_histogram(
            {n: s.numpy() for n, s in scores.items()}, threshold_of(model, reject_rate)
        ),
        points=map_points(
            embeddings, numbers, [groups[n].name if n >= 0 else "stray" for n in numbers]
        ),
    )
