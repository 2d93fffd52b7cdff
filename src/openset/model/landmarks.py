"""What drift is measured against. It sums the examples up, so an export can do without them."""

from typing import NamedTuple, Self

from torch import Tensor

from openset.stages.examples import Examples
from openset.stages.stage import Task
from openset.vectors.geometry import class_means, distances
from openset.vectors.neighbours import kneighbors

_MAX_EXAMPLES = 1000
_TIGHT_QUANTILE = 0.01
_TIGHT_SHARE = 0.7


class Landmarks(NamedTuple):
    """Among embeddings as `Task.prepare` gives them."""

    class_means: Tensor
    # Independent examples are never this near. It finds a scene that fills a whole stream.
    tight_distance: float

    @classmethod
    def of(cls, stored: Examples, task: Task) -> Self:
        known = stored[stored.labels < task.n_classes]
        rows, step = task.prepare(known.embeddings), 1 + len(known) // _MAX_EXAMPLES
        some, groups = rows[::step] - rows[::step].mean(0), known.groups[::step]
        nearest = kneighbors(some, some, 1, distances, excluded=groups[:, None] == groups).distances
        tight = _TIGHT_SHARE * float(nearest.nan_to_num(posinf=0).quantile(_TIGHT_QUANTILE))
        return cls(class_means(rows, known.labels, task.n_classes), tight)
