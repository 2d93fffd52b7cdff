"""The one record of what a model has seen. docs/model-file.md lists its columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openset.data.sample import Checked, fingerprints_of
from openset.data.splits import SPLIT_NAMES, Origin, Role, balanced_sample, is_from_field
from openset.errors import OpenSetError
from openset.runtime.messages import listing
from openset.stages.examples import Examples, as_columns

# A model keeps every embedding up to this many numbers (128 MiB), or rows if those are more.
MAX_STORED_VALUES = 2**25
MIN_STORED_ROWS = 20_000
NO_HASH = 0
NO_CLASS = -1


@dataclass(frozen=True)
class SeenExamples:
    """One row per example, of which a capped sample also has its embedding."""

    hashes: Tensor  # rows x 2: of the content, and of the pixels as the network sees them
    fingerprints: Tensor  # NaN where there is none
    labels: Tensor
    groups: Tensor
    roles: Tensor
    origins: Tensor
    weights: Tensor  # how many examples the row's embedding stands for; 0 where it has none
    embeddings: Tensor  # of the rows with a weight, in their order

    @classmethod
    def of(
        cls, samples: Sequence[Checked], labels: Any, groups: Any, roles: Any, origins: Any
    ) -> Self:
        """Rows that have no embeddings yet. One role or origin may stand for all."""
        labels, groups, roles, origins = as_columns(len(samples), labels, groups, roles, origins)
        hashes = ((one.digests[0], one.pixel_digest) for one in samples)
        return cls(
            torch.from_numpy(np.fromiter(hashes, np.dtype((np.int64, 2)), len(samples))),
            torch.from_numpy(fingerprints_of(samples)).half(),
            labels,
            groups,
            roles,
            origins,
            torch.zeros(len(labels)).double(),
            torch.empty(0),
        )

    @classmethod
    def of_embeddings(cls, examples: Examples) -> Self:
        """Rows that no input will be recognised as, such as synthetic ones."""
        count = len(examples)
        hashes, fingerprints = torch.full((count, 2), NO_HASH), torch.empty(count, 0).half()
        return cls(hashes, fingerprints, **vars(examples))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:  # its embeddings may be mapped from disk, and too large to copy
            return parts[0]
        width = max(part.fingerprints.shape[1] for part in parts)
        columns = {f.name: [getattr(part, f.name) for part in parts] for f in fields(cls)}
        padding = partial(functional.pad, value=torch.nan)
        columns["fingerprints"] = [
            padding(c, (0, width - c.shape[1])) for c in columns["fingerprints"]
        ]
        return cls(**{name: torch.cat(column) for name, column in columns.items()})

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, mask: Tensor) -> Self:
        columns = {name: rows[mask] for name, rows in vars(self).items() if name != "embeddings"}
        return type(self)(**columns, embeddings=self.embeddings[mask[self.weights > 0]])

    def check(self, n_outputs: int) -> None:
        """Refuse a record whose columns do not belong together."""
        lengths = {len(column) for name, column in vars(self).items() if name != "embeddings"}
        if len(lengths) > 1 or len(self.embeddings) != (self.weights > 0).sum():
            raise ValueError("the columns of its examples differ in length")
        if ((self.labels < NO_CLASS) | (self.labels >= n_outputs)).any():
            raise ValueError("its examples have classes that it lacks")

    def require_rows_of(self, classes: Sequence[str], change: str, advice: str) -> None:
        """Refuse a change that has left a class with nothing to fit on."""
        fitted = {*self.labels[(self.weights > 0) & ((self.roles & Role.FIT) > 0)].tolist()}
        if empty := [name for label, name in enumerate(classes) if label not in fitted]:
            raise OpenSetError(f"{change} would leave no example of {listing(empty)}; {advice}")

    @property
    def embedded(self) -> Examples:
        """The rows that a pipeline can be fitted on."""
        rows = self.weights > 0
        columns = self.labels, self.groups, self.roles, self.origins, self.weights
        return Examples(self.embeddings, *(column[rows] for column in columns))

    @property
    def used(self) -> Tensor:
        """A mask of the rows that must never count as new."""
        return self.roles != Role.SET_ASIDE

    @property
    def hashed(self) -> Tensor:
        return self.hashes[:, 0] != NO_HASH

    @property
    def from_field(self) -> Tensor:
        mask: Tensor = is_from_field(self.origins)
        return mask

    @property
    def synthetic(self) -> Tensor:
        return self.origins == Origin.SYNTHETIC

    @property
    def cross_validated(self) -> Tensor:
        """A mask of the rows that are fitted on, and scored out of fold."""
        return ((self.roles & Role.FIT) > 0) & (self.roles != Role.FIT)

    @property
    def n_dropped(self) -> int:
        """How many examples a refit would lack, since the record has only a sample of them."""
        return round(float(self.weights.sum())) - len(self.embeddings)

    def class_sizes(self, count: int) -> list[int]:
        """The real examples of each class, but for later ones that only set the threshold."""
        only_threshold = ((self.roles & Role.FIT) == 0) & (self.origins != Origin.TRAINING)
        rows = (self.weights > 0) & ~self.synthetic & ~only_threshold
        return self.labels[rows].bincount(self.weights[rows], count).round().long().tolist()

    def split_sizes(self) -> dict[str, int]:
        roles = self.roles.masked_fill(self.cross_validated, Role.CROSS)[self.hashed]
        sizes: Counter[str] = Counter()
        for role, name in SPLIT_NAMES.items():
            sizes[name] += int((roles == role).sum())
        return dict(+sizes)

    def roles_open_to(self, groups: Tensor, wanted: Role) -> Tensor:
        """What new examples of these groups may be used for, if no group is to be on two sides."""

        def joins(rows: Tensor) -> Tensor:
            return torch.isin(groups, self.groups[rows])

        roles = torch.full_like(groups, wanted)
        # Fitting again can hold out a group, unless a backbone has trained on it.
        trained_on, fitted_on = self.roles == Role.FIT, (self.roles & Role.FIT) > 0
        roles[joins(trained_on if wanted & Role.FIT else fitted_on)] &= Role.FIT
        roles[joins(~self.used)] = Role.SET_ASIDE
        return roles

    def with_named_groups(self, rows: Tensor, groups: Tensor) -> Tensor:
        """`groups`, but examples that the record has in a named group, at `rows`, stay in it."""
        # A burst's number is a hash of one of its pictures.
        named = ~torch.isin(self.groups[rows], self.hashes) & (rows >= 0)
        return torch.where(named, self.groups[rows], groups)

    def with_embeddings(self, embeddings: Tensor) -> Self:
        """One for each row that is not set aside."""
        return replace(self, embeddings=embeddings, weights=self.used.double())

    def without_embeddings(self) -> Self:
        return replace(self, embeddings=torch.empty(0), weights=torch.zeros_like(self.weights))

    def with_new_field(self, field: Self) -> Self:
        """Its classes' earlier field examples stay as learned ones, and set no threshold."""
        # A row of an older format may have no class.
        replaced = self.from_field & (torch.isin(self.labels, field.labels) | (self.labels < 0))
        retired = replaced & ((self.roles & Role.CALIBRATE) > 0)
        roles = torch.where(retired, (self.roles & Role.FIT) | Role.TUNE, self.roles)
        origins = self.origins.masked_fill(self.from_field, Origin.EARLIER_FIELD)
        origins[replaced] = Origin.LEARNED
        return self.join([replace(self, roles=roles, origins=origins), field])

    def relabelled(self, old_names: Sequence[str | None], new_names: Sequence[str]) -> Self:
        number: dict[str | None, int] = {name: label for label, name in enumerate(new_names)}
        # The last entry is the one that `NO_CLASS` selects.
        labels = torch.tensor([*(number.get(name, NO_CLASS) for name in old_names), NO_CLASS])
        return replace(self, labels=labels[self.labels])

    def capped(self, seed: int, most: int | None = None) -> Self:
        """With embeddings for a sample that is balanced over classes, roles and origins."""
        examples = self.embedded
        most = most or max(MIN_STORED_ROWS, MAX_STORED_VALUES // self.embeddings.shape[1])
        if len(examples) <= most:
            return self
        traits = torch.stack([examples.labels, examples.roles, examples.origins], dim=1)
        kinds = torch.from_numpy(np.unique(traits.numpy(), axis=0, return_inverse=True)[1].ravel())
        kept = balanced_sample(kinds.numpy(), most, np.random.default_rng(seed))
        growth = kinds.bincount(examples.weights) / kinds[kept].bincount(examples.weights[kept])
        weights = torch.zeros_like(self.weights)
        weights[self.weights.nonzero()[kept, 0]] = examples.weights[kept] * growth[kinds[kept]]
        return replace(self, weights=weights, embeddings=examples.embeddings[kept])
