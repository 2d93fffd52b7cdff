"""Labelled embeddings: what a pipeline is fitted on, and what a model file keeps a sample of."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from openset.data.splits import Role, balanced_sample

MAX_STORED = 20_000
_MAX_STORED_PER_CLASS = 600


@dataclass(frozen=True)
class Examples:
    """CPU tensors with one row per example. The catch-all's label follows the last class's."""

    embeddings: Tensor
    labels: Tensor
    groups: Tensor
    roles: Tensor

    @classmethod
    def of(cls, embeddings: Any, labels: Any, groups: Any, roles: Any) -> Self:
        """From arrays or tensors. `roles` may be one role for all."""
        columns = (np.broadcast_to(column, len(embeddings)) for column in (labels, groups, roles))
        integers = (torch.tensor(column, dtype=torch.long) for column in columns)
        return cls(torch.as_tensor(embeddings, dtype=torch.float32), *integers)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The parts in a row, with their groups kept apart."""
        starts = np.cumsum([0] + [int(part.groups.max()) + 1 if len(part) else 0 for part in parts])
        return cls(
            torch.cat([part.embeddings for part in parts]),
            torch.cat([part.labels for part in parts]),
            torch.cat([part.groups + start for part, start in zip(parts, starts, strict=False)]),
            torch.cat([part.roles for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def have(self, role: Role) -> Tensor:
        """A mask of the rows with any part of this role."""
        return (self.roles & role) > 0

    def sample_to_store(self, seed: int) -> Self:
        """A capped sample, balanced over classes and, within them, over roles."""
        most = min(MAX_STORED, _MAX_STORED_PER_CLASS * len(self.labels.unique()))
        kinds = self.labels * (Role.CROSS + 1) + self.roles
        return self[balanced_sample(kinds.numpy(), most, np.random.default_rng(seed))]
