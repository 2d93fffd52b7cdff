"""Finds examples that are like no class at all."""

import torch
from torch import Tensor

from openset.auditing.likeness import Comparer
from openset.stages.geometry import distances, in_chunks, unit

# Of the median example's cosine to its nearest class. No clean example of five data sets had less.
_LEAST_LIKENESS = 0.35
_MOST_DEVIATIONS = 8
_SHARPNESS = 6


def stray_scores(comparer: Comparer, *, length_matters: bool) -> Tensor:
    """From 0 to 1, with 0.5 at the limit of either measure."""
    away = in_chunks(lambda rows: distances(rows, comparer.means).amin(1), comparer.rows)
    excess = away - away.median()
    # Where most rows are equal, the median deviation is 0.
    deviation = max(1.48 * float(excess.abs().median()), float(excess.abs().mean()) / 2, 1e-6)
    oddness = excess.clamp_min(0) / deviation / _MOST_DEVIATIONS
    if not length_matters:
        cosines = in_chunks(lambda rows: (rows @ unit(comparer.means).T).amax(1), comparer.rows)
        shortfall = (1 - cosines / cosines.median()) / (1 - _LEAST_LIKENESS)
        oddness = oddness.maximum(shortfall)
    return torch.sigmoid(_SHARPNESS * oddness.double().log())
