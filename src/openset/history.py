"""What a model remembers of how it was made."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from openset.data.splits import SPLIT_NAMES, Role


@dataclass
class History:
    class_sizes: list[int]  # examples that each class was learned from, the catch-all's last
    held_out: list[str]  # classes in the data that were left out
    backbone_trained: bool  # on this data, so that only held-out rows look like new ones
    splits: dict[str, Tensor] = field(default_factory=dict)  # content hashes
    curves: list[dict[str, float]] = field(default_factory=list)

    def record(self, split: str, digests: Iterable[int]) -> None:
        new = torch.tensor(list(digests), dtype=torch.long)
        if len(new):
            self.splits[split] = torch.cat([self.splits.get(split, new[:0]), new]).unique()

    def seen(self) -> set[int]:
        """The content hashes of everything that must never count as new."""
        used = (
            hashes for name, hashes in self.splits.items() if name != SPLIT_NAMES[Role.SET_ASIDE]
        )
        return {digest for hashes in used for digest in hashes.tolist()}

    def roles(self) -> dict[int, Role]:
        return {
            digest: role
            for role, name in reversed(SPLIT_NAMES.items())
            if name in self.splits
            for digest in self.splits[name].tolist()
        }
