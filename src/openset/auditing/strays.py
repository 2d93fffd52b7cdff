"""Finds examples that are like no class at all."""

import torch
from torch import Tensor

from openset.auditing.similarity import ClassSimilarity
from openset.vectors.geometry import distances, unit
from openset.vectors.neighbours import kneighbors

# Of the median example's cosine to its nearest class. No clean example of five data sets had less.
_LEAST_SIMILARITY = 0.35
_MOST_DEVIATIONS = 8
_SHARPNESS = 6
_FEW_VALUES = 5
_WORTH_A_LOOK = 0.5
# In a table, a stray has not even this many rows within so many times the usual distance to a mean.
_NEIGHBOURS = 3
_REACH = 3


def stray_scores(similarity: ClassSimilarity) -> Tensor:
    """From 0 to 1, with 0.5 at the limit of either measure."""
    rows, means, metric = similarity.rows, similarity.means, similarity.metric
    if not metric.is_angular:
        # A rare answer among a few possible ones is far from the mean, and no fault.
        measured = [len(column.unique()) > _FEW_VALUES for column in rows.T]
        rows, means = rows[:, measured], means[:, measured]
    away = kneighbors(rows, means, 1, distances).distances[:, 0]
    excess = away - away.median()
    # Where most rows are equal, the median deviation is 0.
    deviation = max(1.48 * float(excess.abs().median()), float(excess.abs().mean()) / 2, 1e-6)
    outlyingness = excess.clamp_min(0) / deviation / _MOST_DEVIATIONS
    if metric.is_angular:
        cosines = -kneighbors(rows, unit(means), 1, metric.dissimilarity).distances[:, 0]
        shortfall = (1 - cosines / cosines.median()) / (1 - _LEAST_SIMILARITY)
        outlyingness = outlyingness.maximum(shortfall)
    else:
        # The long tail of a measurement is no fault either, where its rows have neighbours.
        far, reach = outlyingness > _WORTH_A_LOOK, _REACH * away.median().clamp_min(1e-6)
        apart = kneighbors(rows[far], rows, _NEIGHBOURS + 1, distances).distances[:, -1]
        outlyingness[far] = outlyingness[far].minimum(apart / reach)
    return torch.sigmoid(_SHARPNESS * outlyingness.double().log())
