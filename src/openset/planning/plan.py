"""Decides, before any training, what each sample is used for."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from openset.config.schema import Config
from openset.data.modality import Hints, Modality
from openset.data.names import CATCH_ALL
from openset.data.sample import Array, Checked
from openset.data.splits import Origin, Role, is_from_field, split_for_training, take_groups
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import SeenExamples
from openset.planning.inheritance import UNDECIDED, Inheritance
from openset.runtime.messages import counted, log
from openset.runtime.threads import side_by_side
from openset.stages.fitting import TOO_FEW

_TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1


@dataclass
class Plan:
    """One row per sample."""

    classes: list[str]
    samples: list[Checked]
    labels: Array
    groups: Array
    roles: Array
    origins: Array
    embeddings: Tensor | None  # where the backbone is frozen
    carried: list[SeenExamples]  # from a reused model, without samples

    @property
    def catch_all(self) -> bool:
        kept = (record.embedded.labels.numpy() for record in self.carried)
        return len(self.classes) in np.concatenate([self.labels, *kept])

    @property
    def described(self) -> tuple[int, ...]:
        return tuple(
            label for one in self.carried for label in one.labels[one.synthetic].unique().tolist()
        )

    @property
    def used_rows(self) -> Array:
        return np.flatnonzero(self.roles != Role.SET_ASIDE)

    @property
    def n_training(self) -> int:
        """How many rows a network trains on."""
        return int((self.roles == Role.FIT).sum())

    @property
    def trained_per_class(self) -> int:
        """How many of those the median class has."""
        return int(np.median(np.bincount(self.labels[self.roles == Role.FIT])[: len(self.classes)]))

    def examples(self, embeddings: Tensor | None = None) -> SeenExamples:
        """`embeddings` are those of the `used_rows`."""
        own = SeenExamples.of(self.samples, self.labels, self.groups, self.roles, self.origins)
        own = own if embeddings is None else own.with_embeddings(embeddings)
        return SeenExamples.join([own, *self.carried])


def make_plan(
    modality: Modality,
    samples: list[Checked],
    classes: list[str],
    embeddings: Tensor | None,
    config: Config,
    source: OpenSetClassifier | None,
    set_test_aside: bool | Array,
    unseen: Array | None = None,
) -> Plan:
    """`source` is the model whose backbone is reused. A mask says which rows to set aside.

    Where the user's own network has trained on the data, `unseen` marks the rows that it has not.
    """
    number = {name: index for index, name in enumerate([*classes, CATCH_ALL])}
    labels = np.array([number[one.sample.label] for one in samples])
    frozen, trained = config.mode == "frozen", bool(source and source.history.backbone_trained)
    trained |= unseen is not None
    hints = Hints(
        None if embeddings is None else embeddings.numpy(), trained, map_tasks=side_by_side
    )
    groups = modality.find_groups(samples, labels, config.calibration.burst_cut, hints)

    roles, origins = np.full(len(labels), UNDECIDED), np.full(len(labels), Origin.TRAINING)
    carried = []
    if source:
        inheritance = Inheritance(source, classes, samples, labels)
        groups = inheritance.groups(groups)
        roles, origins = (
            inheritance.roles(groups, frozen=frozen),
            inheritance.origins(frozen=frozen),
        )
        carried.append(inheritance.carried(embeddings, frozen=frozen))
    if unseen is not None:
        roles = np.where(unseen, Role.HELD_OUT, Role.FIT)
        if _validation_share(config) and not frozen:
            rng = np.random.default_rng(config.seed)
            roles[unseen.nonzero()[0][take_groups(labels[unseen], groups[unseen], 1 / 3, rng)]] = (
                Role.TUNE
            )
    final = embeddings if frozen else None
    plan = Plan(classes, samples, labels, groups, roles, origins, final, carried)
    if isinstance(set_test_aside, np.ndarray):
        roles[set_test_aside] = Role.SET_ASIDE
    _decide_roles(plan, config, set_test_aside=set_test_aside is True)

    has_unseen = any((record.embedded.roles == Role.HELD_OUT).any() for record in carried)
    if not (has_unseen or (labels[(roles & Role.CALIBRATE) > 0] < len(classes)).any()):
        raise OpenSetError(TOO_FEW)
    if absent := set(labels.tolist()) - set(labels[(roles & Role.FIT) > 0].tolist()):
        name = [*classes, CATCH_ALL][min(absent)]
        raise OpenSetError(f"the data has none of the backbone's training images of {name!r}")
    return plan


def _decide_roles(plan: Plan, config: Config, *, set_test_aside: bool) -> None:
    labels, groups, roles = plan.labels, plan.groups, plan.roles
    rng = np.random.default_rng(config.seed)
    if set_test_aside:
        in_use = np.isin(groups, [g for record in plan.carried for g in record.groups.tolist()])
        roles[take_groups(labels, groups, _TEST_SHARE, rng) & ~in_use] = Role.SET_ASIDE
        count = int((roles == Role.SET_ASIDE).sum())
        log.info("Set %s aside for `evaluate`.", counted(count, "example"))
    if config.mode == "frozen":
        roles[roles == UNDECIDED] = Role.CROSS
        return

    # The network does not train on field examples, so that they can go on setting the threshold.
    field = (roles == UNDECIDED) & ~np.isin(groups, groups[~is_from_field(plan.origins)])
    if np.isin(labels[field], labels[~field & np.isin(roles, [UNDECIDED, Role.FIT])]).all():
        roles[field] = Role.CROSS
    if (rest := np.flatnonzero(roles == UNDECIDED)).size:
        shares = config.calibration.held_out, _validation_share(config)
        roles[rest] = split_for_training(
            labels[rest], groups[rest], *shares, config.reject_rate, rng
        )


def _validation_share(config: Config) -> float:
    """Examples that choose the epoch must not also set its threshold."""
    training = config.training
    if training.validation_share is not None:
        return training.validation_share
    return VALIDATION_SHARE * (training.keep == "best" or training.watches_validation)
