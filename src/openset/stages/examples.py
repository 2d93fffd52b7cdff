"""Labelled embeddings: what a pipeline is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from openset.data.splits import Origin, Role, is_from_field
from openset.runtime.scratch import MAX_IN_MEMORY, large_array


@dataclass(frozen=True)
class Examples:
    """CPU tensors with one row per example. The catch-all's label follows the last class's."""

    embeddings: Tensor
    labels: Tensor
    groups: Tensor
    roles: Tensor
    origins: Tensor
    weights: Tensor  # how many examples the row stands for, where the rows are a sample

    @classmethod
    def of(
        cls, embeddings: Any, labels: Any, groups: Any, roles: Any, origins: Any = Origin.TRAINING
    ) -> Self:
        """From arrays or tensors. One role or origin may stand for all."""
        labels, groups, roles, origins = as_columns(len(embeddings), labels, groups, roles, origins)
        embeddings = torch.as_tensor(embeddings, dtype=torch.float32)
        return cls(embeddings, labels, groups, roles, origins, torch.ones(len(labels)).double())

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> Self:
        others = (getattr(self, field.name)[rows] for field in fields(self)[1:])
        return type(self)(take_rows(self.embeddings, rows), *others)

    def without_embeddings(self) -> Self:
        """For taking rows without copying their largest column."""
        return replace(self, embeddings=self.embeddings[:, :0])

    @property
    def from_field(self) -> Tensor:
        mask: Tensor = is_from_field(self.origins)
        return mask

    def have(self, role: Role) -> Tensor:
        """A mask of the rows with any part of this role."""
        return (self.roles & role) > 0

    def calibration_rows(self) -> Tensor:
        """A mask of those that set the threshold. A class's field rows replace its others."""
        calibrates = self.have(Role.CALIBRATE)
        field = calibrates & self.from_field
        return field | (calibrates & ~torch.isin(self.labels, self.labels[field]))


def take_rows(embeddings: Tensor, rows: Any) -> Tensor:
    """`embeddings[rows]`. A copy that would crowd the memory lies on disk."""
    if embeddings.nbytes <= MAX_IN_MEMORY:
        return embeddings[rows]
    places = torch.arange(len(embeddings))[rows]
    taken = torch.from_numpy(large_array((len(places), embeddings.shape[1])))
    return torch.index_select(embeddings, 0, places, out=taken)


def as_columns(count: int, *values: Any) -> list[Tensor]:
    """Each as `count` whole numbers."""
    return [torch.tensor(np.broadcast_to(value, count), dtype=torch.long) for value in values]
