"""Which classes share a threshold, so that none pays for another that is small, wide or new."""

from dataclasses import dataclass

import torch
from scipy.special import betainc
from torch import Tensor

from openset.data.splits import Origin, Role, members_of
from openset.stages.examples import Examples

# The shared strata. Any other is one class, and has that class's label.
SHARED = {Origin.TRAINING: -1, Origin.EARLIER_FIELD: -2, Origin.FIELD: -3}


@dataclass(frozen=True)
class StrataTuning:
    """Checked on the training examples of Grocery, the signs, ETH-80 and three tables."""

    # A class is thin with fewer examples than this, and than this share of the usual example's
    # class.
    thin: tuple[int, float] = 20, 0.25
    enlarged_share: float = 0.2
    # A class is wide if most of it scores above this quantile of the median class, beyond chance.
    typical_quantile: float = 0.9
    share_by_chance: float = 0.15
    significance: float = 0.01
    # Of 0 to 5, this rejected few of a class of five and cost little catch.
    prior_groups: int = 1


TUNED = StrataTuning()


def added_classes(examples: Examples, n_classes: int) -> Tensor:
    """A mask of the classes that came after training."""
    trained = examples.labels[examples.origins == Origin.TRAINING]
    return ~torch.isin(torch.arange(n_classes), trained)


def enlarged_classes(rows: Examples, n_classes: int) -> Tensor:
    """A mask of the old classes that gained many of these calibration rows, if most did not."""
    sizes = rows.labels.bincount(rows.weights, n_classes)
    learned = rows.labels.bincount(rows.weights * (rows.origins == Origin.LEARNED), n_classes)
    is_old = learned < sizes
    enlarged = is_old & (learned > TUNED.enlarged_share * sizes)
    return enlarged & (2 * enlarged.sum() <= is_old.sum())


def thin_classes(examples: Examples, n_classes: int) -> Tensor:
    """A mask. Their examples are scored by fits on very few others, and so score high."""
    fitted = examples.without_embeddings()[examples.have(Role.FIT) & (examples.labels < n_classes)]
    sizes = fitted.labels.bincount(fitted.weights, n_classes)
    usual = sizes[fitted.labels[fitted.origins == Origin.TRAINING]].median().nan_to_num(0)
    return sizes < min(TUNED.thin[0], TUNED.thin[1] * float(usual))


def assign_strata(rows: Examples, changed: Tensor, thin: Tensor, reject_rate: float) -> Tensor:
    """The stratum of each class, given the calibration rows."""
    labels = torch.arange(len(thin))
    shared = torch.full_like(labels, SHARED[Origin.TRAINING])
    for origin, stratum in SHARED.items():
        shared[rows.labels[rows.origins == origin]] = stratum
    # Where the first classes are too few for the rate, they need the other classes' examples.
    for apart in (changed | thin, thin):
        strata = torch.where(apart, labels, shared)
        if (largest_shared(strata, rows)[1] + 1) * reject_rate >= 1:
            return strata
    return shared


def largest_shared(strata: Tensor, rows: Examples) -> tuple[int, int]:
    """The stratum whose scores are the common ones, and the number of its groups."""
    sizes = {s: len(rows.groups[strata[rows.labels] == s].unique()) for s in SHARED.values()}
    return max(sizes.items(), key=lambda pair: pair[1])


def wide_classes(scores: Tensor, rows: Examples) -> list[int]:
    """The labels of those whose usual example is as unfamiliar as another class's rarest."""
    labels, groups = rows.labels, rows.groups
    classes = members_of(labels.numpy())
    if len(classes) < 2:
        return []
    cut = torch.stack(
        [scores[members].quantile(TUNED.typical_quantile) for members in classes]
    ).median()
    wide = []
    for members in classes:
        share, count = float((scores[members] > cut).float().mean()), len(groups[members].unique())
        chance = betainc(share * count, (1 - share) * count + 1, TUNED.share_by_chance)
        if share >= 0.5 and chance < TUNED.significance / len(classes):
            wide.append(int(labels[members[0]]))
    return wide
