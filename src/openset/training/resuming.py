"""Checks that an interrupted run may go on, and gives it back the split that it began with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from openset.data.splits import UNNAMED, named_groups
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.model.file import FORMAT_VERSION, RECORD_KEY, record_in
from openset.model.seen_examples import SeenExamples
from openset.planning.plan import Plan
from openset.planning.preparing import Run
from openset.runtime.messages import listing, log

# A resumed run may change these, since none affects what the network learns.
_MAY_CHANGE = (
    "blend.",
    "cache",
    "precision",
    "calibration.folds",
    "calibration.filter_share",
    "training.workers",
    "training.memory_mb",
    "training.logger",
    "training.callbacks",
    "training.devices",
    "training.nodes",
)
_DATA_CHANGED = "cannot resume: the data has changed since the run began"


def resume_point(last_epoch: Path | None, *, resume: bool, force: bool) -> Path | None:
    """The checkpoint to go on from, if any."""
    if resume and last_epoch is None:
        raise OpenSetError("resume needs the output of the run that was interrupted")
    if last_epoch is None or not last_epoch.exists():
        if resume:
            log.info("No epoch had finished, so the run starts from the beginning.")
        return None
    if not (resume or force):
        raise OpenSetError(
            f"{last_epoch.parent} holds an interrupted run; "
            "pass --resume to continue it, or --force to start again"
        )
    return last_epoch if resume else None


def take_up(run: Run, checkpoint: Mapping[str, Any]) -> None:
    """`run` was prepared afresh, and `checkpoint` is the interrupted run's."""
    if checkpoint[RECORD_KEY]["format"] != FORMAT_VERSION:
        raise OpenSetError(
            "cannot resume a run that an earlier version of openset began. Pass --force to start "
            "again, or keep its network with `openset train DATA --from THAT_RUN/last.ckpt`"
        )
    model, saved = run.model, record_in(checkpoint)
    before, now = _flat(saved.config.for_file()), _flat(model.config.for_file())
    changed = [k for k in now if before.get(k) != now[k] and not k.startswith(_MAY_CHANGE)]
    if changed:
        was = listing(f"{key} = {before.get(key)}" for key in changed)
        raise OpenSetError(f"cannot resume with other settings; the run had {was}")
    if saved.classes != model.classes:
        raise OpenSetError(_DATA_CHANGED)
    _restore_split(run.plan, saved.examples, model.examples)
    model.examples, model.history.curves = run.plan.examples(), saved.history.curves


def _restore_split(plan: Plan, saved: SeenExamples, fresh: SeenExamples) -> None:
    """Another device may find other bursts, but training began on this split."""
    duplicates = DuplicateIndex(saved)
    rows = duplicates.exact_rows(plan.samples)
    present = duplicates.found(plan.samples, rows)
    present |= torch.isin(saved.hashes[:, 0], fresh.hashes[:, 0])
    if (rows == NEW).any() or not present[saved.hashed].all():
        raise OpenSetError(_DATA_CHANGED)

    labels, groups = saved.labels[rows].numpy(), saved.groups[rows].numpy()
    named = named_groups([one.sample.group for one in plan.samples]) != UNNAMED
    if ((labels != plan.labels) | (named & (groups != plan.groups))).any():
        raise OpenSetError(_DATA_CHANGED)
    plan.roles, plan.groups = saved.roles[rows].numpy(), groups


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
