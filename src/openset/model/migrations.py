"""Brings a checkpoint of an earlier format up to date. No migration changes a verdict.

The numbers and names here are those that the formats store, so they follow no later change.
"""

from typing import Any

import torch
from torch import Tensor

State = dict[str, Tensor]

_FIT, _TUNE, _CALIBRATE, _CROSS = 1, 2, 4, 7
_TRAINING, _FIELD, _LEARNED, _SYNTHETIC = range(4)
# A hash that is in several splits takes the role of the last one here.
_SPLITS = {
    "test": 0,
    "cross-validation": _CROSS,
    "calibration": _CALIBRATE,
    "validation": _TUNE,
    "train": _FIT,
}


def _add_blend_angle(record: dict[str, Any], state: State) -> None:
    """The new view has no weight in a fitted head, and gets its setting at the next fit."""
    record["config"]["blend"]["angle_weight"] = 3.0
    head = "classifier.pipeline.head."
    if head + "view_weight" in state:
        state[head + "radius"] = torch.ones(len(state[head + "means"]))
        for name in (head + "view_mean", head + "view_weight"):
            if state[name].numel():  # empty in the middle of training
                state[name] = torch.cat([state[name], state[name].new_zeros(1)])


def _join_examples(record: dict[str, Any]) -> None:
    """Format 2 did not say which hash had which embedding, so each becomes a row of its own."""
    history, stored = record["history"], record["examples"]
    trained, class_sizes = history["backbone_trained"], history.pop("class_sizes")
    splits, task = history.pop("splits"), record["task"]
    history["unknown_classes"] = history.pop("held_out")
    task["length_matters"] = task.pop("tabular", False)
    # With cross-validated examples, the linear layer had been solved anew.
    task["trained_layer"] = trained and "cross-validation" not in splits
    task.pop("decoder_sizes", None)
    parts = [_hash_rows(splits, trained=trained)]
    if stored:
        parts.append(_embedding_rows(stored, class_sizes, task, trained=trained))
    columns = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    columns["fingerprints"] = torch.empty(len(columns["labels"]), 0).half()
    columns["embeddings"] = stored["embeddings"] if stored else torch.empty(0)
    record["examples"] = columns


def _to_format_3(record: dict[str, Any], state: State) -> None:
    _join_examples(record)
    record["config"]["precision"] = "float32"
    record["task"]["trained_per_class"] = int(record["history"]["backbone_trained"])
    # The blend's three new views have no weight, so any values serve as what they rest on.
    head = "classifier.pipeline.head."
    if head + "view_weight" in state:
        is_fitted, n_classes = state[head + "centre"].numel() > 0, record["task"]["n_classes"]
        origin = torch.zeros_like(state[head + "centre"])
        state[head + "origin"], state[head + "references"] = origin, origin[None].clone()
        state[head + "normals"] = torch.ones(n_classes * is_fitted, n_classes)
        state[head + "group_size"] = torch.ones(())
        for name in (head + "view_mean", head + "view_weight"):
            state[name] = torch.cat([state[name], state[name].new_zeros(3 * is_fitted)])


def _to_format_4(record: dict[str, Any], state: State) -> None:
    """All classes shared one threshold, and all votes were equal."""
    config = record["config"]
    if (head := config["head"]) in ("maxlogit", "energy", "mahalanobis"):  # none was built in
        config["head"], own = f"own-{head}", config.setdefault("custom", {})
        own |= {config["head"]: own.pop(head)} if head in own else {}
    added = {
        "calibration.steps": (
            "class_offsets.knots",
            "class_offsets.offsets",
            "filter_allowance.by_class",
        ),
        "head.voters": ("head.vote_weights",),
    }
    pipeline = "classifier.pipeline."
    for beside, names in added.items():
        if pipeline + beside in state:
            state |= {pipeline + name: torch.empty(0) for name in names}


def _to_format_5(record: dict[str, Any], state: State) -> None:
    """No class had a rate of its own, and the negatives counted only where the catch-all won."""
    if (pipeline := "classifier.pipeline.") + "calibration.steps" in state:
        state |= {
            pipeline + n: torch.empty(0) for n in ("class_offsets.shifts", "lead_weight.weight")
        }


def _hash_rows(splits: dict[str, Tensor], *, trained: bool) -> dict[str, Tensor]:
    present = [name for name in _SPLITS if name in splits]
    role_of = {digest: _SPLITS[name] for name in present for digest in splits[name].tolist()}
    digests, roles = torch.tensor(list(role_of.items()), dtype=torch.long).reshape(-1, 2).T
    # A frozen run cross-validated all its images, and a training run none.
    later_role, later_origin = (_CROSS, _LEARNED) if trained else (_CALIBRATE, _FIELD)
    return {
        "hashes": torch.stack([digests, torch.zeros_like(digests)], dim=1),
        "labels": torch.full_like(digests, -1),
        "groups": digests,
        "roles": roles,
        "origins": torch.where(roles == later_role, later_origin, _TRAINING),
        "weights": torch.zeros(len(digests)).double(),
    }


def _embedding_rows(
    stored: dict[str, Tensor], class_sizes: list[int], task: dict[str, Any], *, trained: bool
) -> dict[str, Tensor]:
    labels, roles = stored["labels"], stored["roles"]
    synthetic = torch.isin(labels, torch.tensor(task.get("described", ()))) & (roles == _FIT)
    field = roles == _CALIBRATE
    origins = torch.full_like(labels, _TRAINING)
    if trained and field.any():
        # `calibrate` dropped the run's own calibration rows, and put its rows after the run's.
        of_run = ((roles == _FIT) | (roles == _TUNE)) & ~synthetic
        field &= field.nonzero().min() > of_run.nonzero().max()
    origins[field], origins[synthetic] = _FIELD, _SYNTHETIC

    # The class sizes counted neither field examples nor synthetic ones.
    counted = ~field & ~synthetic
    stored_sizes = labels[counted].bincount(minlength=len(class_sizes))
    growth = torch.tensor(class_sizes).double() / stored_sizes
    return {
        "hashes": torch.zeros(len(labels), 2, dtype=torch.long),
        "labels": labels,
        "groups": stored["groups"],
        "roles": roles,
        "origins": origins,
        "weights": torch.where(counted, growth[labels], 1.0),
    }


# Each changes the record and the state dict of its format, in place, into those of the next.
MIGRATIONS = {1: _add_blend_angle, 2: _to_format_3, 3: _to_format_4, 4: _to_format_5}
