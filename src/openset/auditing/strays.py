"""Finds examples that are like no class at all."""

import torch
from torch import Tensor

from openset.auditing.likeness import Comparer
from openset.vectors.geometry import distances, in_chunks, unit

# Of the median example's cosine to its nearest class. No clean example of five data sets had less.
_LEAST_LIKENESS = 0.35
_MOST_DEVIATIONS = 8
_SHARPNESS = 6
_FEW_VALUES = 5
_WORTH_A_LOOK = 0.5
# In a table, a stray has not even this many rows within so many times the usual distance to a mean.
_COMPANY = 3
_ALONE = 3
_AT_ONCE = 256


def stray_scores(comparer: Comparer, *, length_matters: bool) -> Tensor:
    """From 0 to 1, with 0.5 at the limit of either measure."""
    rows, means = comparer.rows, comparer.means
    if length_matters:  # a rare answer among a few possible ones is far from the mean, and no fault
        measured = [len(column.unique()) > _FEW_VALUES for column in rows.T]
        rows, means = rows[:, measured], means[:, measured]
    away = in_chunks(lambda part: distances(part, means).amin(1), rows)
    excess = away - away.median()
    # Where most rows are equal, the median deviation is 0.
    deviation = max(1.48 * float(excess.abs().median()), float(excess.abs().mean()) / 2, 1e-6)
    oddness = excess.clamp_min(0) / deviation / _MOST_DEVIATIONS
    if length_matters:
        # So is the long tail of a measurement, where rows still have company.
        odd = (oddness > _WORTH_A_LOOK).nonzero()[:, 0]
        rank, reach = min(_COMPANY + 1, len(away)), _ALONE * away.median().clamp_min(1e-6)
        for part in odd.split(_AT_ONCE):
            apart = distances(rows[part], rows).kthvalue(rank).values
            oddness[part] = oddness[part].minimum(apart / reach)
    else:
        cosines = in_chunks(lambda part: (part @ unit(means).T).amax(1), rows)
        shortfall = (1 - cosines / cosines.median()) / (1 - _LEAST_LIKENESS)
        oddness = oddness.maximum(shortfall)
    return torch.sigmoid(_SHARPNESS * oddness.double().log())
