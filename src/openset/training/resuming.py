"""Checks that an interrupted run may go on, and gives it back the split that it began with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from openset.classifier import OpenSetClassifier
from openset.data.groups import UNNAMED, named_groups
from openset.errors import OpenSetError
from openset.example_record import NO_CLASS, ExampleRecord
from openset.messages import listing
from openset.recognising import NEW, Recogniser
from openset.training.plan import Plan

# A resumed run may change these, since none affects what the network learns.
_MAY_CHANGE = ("workers", "memory_mb", "logger", "devices", "nodes", "cache", "folds")
_DATA_CHANGED = "cannot resume: the data has changed since the run began"


def resume(model: OpenSetClassifier, plan: Plan, saved: Mapping[str, Any]) -> None:
    """`model` and `plan` were made afresh, and `saved` is the record in the run's checkpoint."""
    before, now = _flat(saved["config"]), _flat(model.record()["config"])
    changed = [k for k in now if before.get(k) != now[k] and k.split(".")[-1] not in _MAY_CHANGE]
    if changed:
        was = listing(f"{key} = {before.get(key)}" for key in changed)
        raise OpenSetError(f"cannot resume with other settings; the run had {was}")
    if saved["classes"] != model.classes:
        raise OpenSetError(_DATA_CHANGED)
    _restore_split(plan, ExampleRecord(**saved["examples"]), model.examples)
    model.examples = plan.record()
    model.history.curves = saved["history"]["curves"]


def _restore_split(plan: Plan, saved: ExampleRecord, fresh: ExampleRecord) -> None:
    """Another release or device may find other bursts, but training began on this split."""
    recogniser = Recogniser(saved)
    rows = recogniser.exact_rows(plan.pictures)
    present = recogniser.found(plan.pictures, rows)
    present |= torch.isin(saved.hashes[:, 0], fresh.hashes[:, 0])
    if (rows == NEW).any() or not present[saved.hashed].all():
        raise OpenSetError(_DATA_CHANGED)

    labels, groups = saved.labels[rows].numpy(), saved.groups[rows].numpy()
    listed = labels != NO_CLASS  # an older format stored neither labels nor groups
    named = named_groups([picture.sample.group for picture in plan.pictures]) != UNNAMED
    if (listed & ((labels != plan.labels) | (named & (groups != plan.groups)))).any():
        raise OpenSetError(_DATA_CHANGED)
    plan.roles, plan.groups = saved.roles[rows].numpy(), np.where(listed, groups, plan.groups)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
