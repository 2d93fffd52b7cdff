"""How similar every example is to each class, measured without the example's own group."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openset.auditing.settings import AUDIT
from openset.data.sample import Array
from openset.data.splits import NEVER_HELD_OUT, assign_folds, members_of
from openset.vectors.geometry import CHUNK, class_means
from openset.vectors.neighbours import kneighbors
from openset.vectors.space import Metric, Space

_FEW_ROWS = 10_000  # with more rows, half the folds are used
_MAX_REFERENCES = 4000
_MAX_CANDIDATES = 12
_MAX_WHITENED = 10_000


@dataclass
class HeldOutViews:
    """For each row and each of its candidate classes, of which the first is its own label.

    The views are its similarity to the class's mean and to the class's nearest examples, both
    whitened, and to those examples as they are.
    """

    views: Tensor  # views x rows x candidates
    scored: Tensor  # a mask of the rows that could be held out


class ClassSimilarity:
    def __init__(self, embeddings: Tensor, labels: Array, groups: Array, metric: Metric) -> None:
        self.rows, self.metric = metric.normalised(embeddings), metric
        self.labels, self._groups = torch.from_numpy(labels), groups
        self.n_classes = int(labels.max()) + 1
        # A group that is most of its class stays in: the few other examples may be wrong.
        parts = np.unique(np.stack([labels, groups]), axis=1, return_inverse=True)[1].ravel()
        self._may_hold_out = 2 * np.bincount(parts)[parts] <= np.bincount(labels)[labels]

        self.means = class_means(self.rows, self.labels, self.n_classes)
        rows, means = self._projected(torch.ones_like(self.labels, dtype=torch.bool), self.means)
        nearest = kneighbors(rows, means, _MAX_CANDIDATES, metric.dissimilarity).indices
        own = self.labels[:, None]
        # The own class comes first. Where it is not among the nearest, the farthest makes room.
        others = (nearest == own).argsort(dim=1, stable=True)[:, :-1]
        self.candidates = torch.cat([own, nearest.gather(1, others)], dim=1)

    def held_out_views(self, trusted: Tensor, rng: np.random.Generator) -> HeldOutViews:
        """Only the `trusted` rows say what a class looks like."""
        count = AUDIT.folds if len(self.rows) <= _FEW_ROWS else AUDIT.folds // 2
        found = assign_folds(self.labels.numpy(), self._groups, self._may_hold_out, count, rng)
        folds, views = torch.from_numpy(found), torch.zeros(3, *self.candidates.shape)
        for fold in set(found.tolist()) - {NEVER_HELD_OUT}:
            others = folds != fold
            fitted = others & (trusted | ~torch.isin(self.labels, self.labels[others & trusted]))
            means = class_means(self.rows[fitted], self.labels[fitted], self.n_classes)
            whitened, whitened_means = self._projected(fitted, means)
            plain = self.metric.normalised(self.rows - means.mean(0))
            references = self._references(fitted, rng)
            for part in (~others).nonzero()[:, 0].split(CHUNK // 4):
                to_each = (
                    self._similarity(whitened[part], whitened_means),
                    self._to_neighbours(whitened, part, references),
                    self._to_neighbours(plain, part, references),
                )
                views[:, part] = torch.stack(to_each).take_along_dim(self.candidates[None, part], 2)
        return HeldOutViews(views, folds != NEVER_HELD_OUT)

    def between_classes(self) -> Tensor:
        """The similarity of each pair of class means, as a z-score among all pairs."""
        means = self.metric.normalised(self.means - self.means.mean(0))
        pairs = self._similarity(means, means)
        others = pairs[~torch.eye(self.n_classes, dtype=torch.bool)]
        return (pairs - others.mean()) / others.std().clamp_min(1e-3)

    def _projected(self, fitted: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
        sample = fitted.nonzero()[:: 1 + int(fitted.sum()) // _MAX_WHITENED, 0]
        residuals = self.rows[sample] - means[self.labels[sample]]
        space = Space.around(self.metric, means, residuals, AUDIT.shrinkage)
        # The one class's mean would be the centre itself, and have no direction.
        space = replace(space, centre=space.centre * (self.n_classes > 1))
        rows, means = (self.metric.normalised(space.whitened(one)) for one in (self.rows, means))
        return rows, means

    def _references(self, fitted: Tensor, rng: np.random.Generator) -> Tensor:
        """A sample of each class's fitted rows, as classes x rows, padded with -1."""
        rows = fitted.nonzero()[:, 0]
        most = max(AUDIT.neighbours, _MAX_REFERENCES // self.n_classes)
        chosen = [rows[rng.permutation(c)[:most]] for c in members_of(self.labels[rows].numpy())]
        return torch.nn.utils.rnn.pad_sequence(chosen, batch_first=True, padding_value=-1)

    def _to_neighbours(self, rows: Tensor, part: Tensor, references: Tensor) -> Tensor:
        present = references >= 0
        similarity = torch.full((len(part), *references.shape), -torch.inf)
        similarity[:, present] = self._similarity(rows[part], rows[references[present]])
        nearest = similarity.topk(min(AUDIT.neighbours, references.shape[1])).values
        return nearest.nan_to_num(neginf=0).sum(2) / nearest.isfinite().sum(2)

    def _similarity(self, rows: Tensor, others: Tensor) -> Tensor:
        return self.metric.dissimilarity(rows, others).neg_()
