"""Decides, before any training, what each picture is used for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from openset.config import Config
from openset.data.bursts import group_embeddings, group_thumbnails
from openset.data.names import CATCH_ALL
from openset.data.sample import Array, Sample
from openset.data.splits import SPLIT_NAMES, Role, members_of, split_for_training, take_groups
from openset.data.survey import Picture
from openset.errors import OpenSetError
from openset.fitting import TOO_FEW
from openset.history import History
from openset.messages import counted, log

_TEST_SHARE = 0.2
_UNDECIDED = -1


@dataclass
class Plan:
    """One row per picture."""

    classes: list[str]
    pictures: list[Picture]
    labels: Array
    groups: Array
    roles: Array
    embeddings: Tensor | None  # where the backbone is frozen

    @property
    def catch_all(self) -> bool:
        return bool(self.labels.max() == len(self.classes))

    def rows(self, role: Role) -> Array:
        """The rows with any part of this role."""
        return np.flatnonzero(self.roles & role)

    def history(self, held_out: list[str], *, backbone_trained: bool) -> History:
        sizes = np.bincount(self.labels[self.rows(Role.CROSS)]).tolist()
        history = History(sizes, held_out, backbone_trained)
        for role, name in SPLIT_NAMES.items():
            rows = np.flatnonzero(self.roles == role)
            history.record(name, (digest for row in rows for digest in self.pictures[row].digests))
        return history


def make_plan(
    pictures: list[Picture],
    classes: list[str],
    config: Config,
    embed: Callable[[Sequence[Sample]], Tensor],
    *,
    set_test_aside: bool,
    earlier_roles: dict[int, Role],
) -> Plan:
    """`earlier_roles` are those of the run that trained the backbone, by content hash."""
    number = {name: index for index, name in enumerate([*classes, CATCH_ALL])}
    samples = [picture.sample for picture in pictures]
    labels = np.array([number[sample.label] for sample in samples])

    given, cut = [sample.group for sample in samples], config.calibration.burst_cut
    embeddings = None if config.mode == "scratch" else embed(samples)
    if embeddings is None or earlier_roles:
        groups = group_thumbnails(np.stack([p.thumbnail for p in pictures]), labels, given, cut)
    else:
        groups = group_embeddings(embeddings.numpy(), labels, given, cut)

    roles = _inherited_roles(pictures, groups, earlier_roles)
    frozen = config.mode == "frozen"
    if not frozen:
        roles[roles == Role.CROSS] = _UNDECIDED
    rng = np.random.default_rng(config.seed)
    if set_test_aside and not earlier_roles:
        roles[take_groups(labels, groups, _TEST_SHARE, rng)] = Role.SET_ASIDE
        log.info(
            "Set %s aside for `evaluate`.", counted((roles == Role.SET_ASIDE).sum(), "example")
        )
    if (rest := np.flatnonzero(roles == _UNDECIDED)).size:
        share, rate = config.calibration.held_out, config.reject_rate
        roles[rest] = (
            Role.CROSS
            if frozen
            else split_for_training(labels[rest], groups[rest], share, rate, rng)
        )

    plan = Plan(classes, pictures, labels, groups, roles, embeddings if frozen else None)
    if not (labels[plan.rows(Role.CALIBRATE)] < len(classes)).any():
        raise OpenSetError(TOO_FEW)
    if absent := set(labels.tolist()) - set(labels[plan.rows(Role.FIT)].tolist()):
        name = [*classes, CATCH_ALL][min(absent)]
        raise OpenSetError(f"the data has none of the backbone's training images of {name!r}")
    return plan


def _inherited_roles(pictures: list[Picture], groups: Array, earlier: dict[int, Role]) -> Array:
    """A picture keeps its role, and a new one takes its group's. Having been trained on wins."""

    def first(roles: Iterable[int | None]) -> int:
        present = set(roles)
        return next((role for role in SPLIT_NAMES if role in present), _UNDECIDED)

    roles = np.array([first(map(earlier.get, picture.digests)) for picture in pictures])
    for rows in members_of(groups) if earlier else []:
        roles[rows[roles[rows] == _UNDECIDED]] = first(roles[rows])
    return roles
