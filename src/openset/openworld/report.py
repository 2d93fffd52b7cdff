"""The report of `discover`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor

from openset.data.sample import Sample
from openset.model.classifier import OpenSetClassifier
from openset.prediction import STAGES
from openset.reports.charts import score_histogram
from openset.reports.embedding_map import colour_of, map_points
from openset.reports.page import about_model, threshold_of, write_page
from openset.stages.pipeline import Verdicts

_SHEET = 16
_MAX_THUMBNAILS = 1600


@dataclass(frozen=True)
class Cluster:
    name: str
    members: list[int] = field(repr=False)  # positions among the clustered inputs
    nearest: str  # the known class that most of them are nearest to
    nearest_share: float
    suggested: str | None = None  # of the user's names, the one that fits best
    suggested_share: float | None = None


def write_clusters_report(
    path: Path,
    model: OpenSetClassifier,
    verdicts: Verdicts,
    samples: Sequence[Sample],
    embeddings: Tensor,
    clusters: Sequence[Cluster],
    other_counts: tuple[int | None, int | None],
    reject_rate: float | None,
) -> None:
    """`verdicts` are those of all inputs; `samples` and `embeddings`, of the clustered ones."""
    embeddings = model.pipeline.task.prepare(embeddings)
    numbers = np.full(len(samples), -1)
    for number, cluster in enumerate(clusters):
        numbers[cluster.members] = number
    shown = max(4, min(_SHEET, _MAX_THUMBNAILS // max(1, len(clusters))))

    def sheet(members: Sequence[int], most: int) -> list[Sample]:
        """From the most typical to the least, so that a mixed cluster shows as one."""
        rows = embeddings[list(members)]
        order = (rows - rows.mean(0)).norm(dim=1).argsort()
        steps = np.linspace(0, len(members) - 1, min(most, len(members))).round().astype(int)
        return [samples[members[order[step]]] for step in steps]

    strays = np.flatnonzero(numbers < 0).tolist()
    held_out = model.pipeline.calibration.scores.cpu()
    scores = {"Known examples": held_out, "These inputs": verdicts.score}
    write_page(
        path,
        "clusters.html",
        model.modality,
        **about_model(model),
        inputs=len(verdicts.score),
        rejected=int((verdicts.rejected_by > 0).sum()),
        caught=int((verdicts.rejected_by == STAGES.index("catch-all")).sum()),
        clustered=len(samples),
        clusters=[
            (cluster, colour_of(n), sheet(cluster.members, shown))
            for n, cluster in enumerate(clusters)
        ],
        coarser=other_counts[0],
        finer=other_counts[1],
        stray_count=len(strays),
        strays=sheet(strays, 2 * _SHEET),
        histogram=score_histogram(
            {n: s.numpy() for n, s in scores.items()}, threshold_of(model, reject_rate)
        ),
        points=map_points(
            embeddings, numbers, [clusters[n].name if n >= 0 else "stray" for n in numbers]
        ),
    )
