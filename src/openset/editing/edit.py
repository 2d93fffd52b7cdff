"""`edit`: changes a model's classes and examples, without its old images."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from openset.data.names import CATCH_ALL, as_text, clean, folded, warn_of_case_twins
from openset.editing.forgetting import without_inputs
from openset.errors import OpenSetError
from openset.measuring.held_out import ClassFigures, class_figures
from openset.model.classifier import OpenSetClassifier, load_classifier
from openset.planning.classes import find_classes
from openset.runtime.files import StrPath
from openset.runtime.messages import listing
from openset.updating.changes import Row
from openset.updating.refitting import (
    Refit,
    Renaming,
    fit_again,
    record_descent,
    rename_classes,
    unfitted_copy,
)


@dataclass
class Edited:
    """The new model, and how it and the old one fare on their held-out examples."""

    model: OpenSetClassifier
    before: dict[str, ClassFigures]
    after: dict[str, ClassFigures]
    comparison: list[Row]

    def __repr__(self) -> str:
        return f"<Edited: the new model {self.model.id} is in .model>"


def edit(
    model: OpenSetClassifier | StrPath,
    *,
    rename: Mapping[str, str] | None = None,
    merge: Mapping[str, Sequence[str]] | None = None,
    remove: str | Iterable[str] = (),
    forget: Any = None,
    negatives: bool = True,
    device: str = "auto",
    data_root: StrPath = "data",
) -> Edited:
    """Rename, merge or remove classes, or forget examples. The old images are not needed.

    Args:
        model: A model, or its `.ckpt` file. It is not changed.
        rename: From a class's name to its new name.
        merge: From the name of each merged class to the classes that it is made of.
        remove: Classes that the model is to reject from now on.
        forget: Examples to take out of the model, as inputs of `predict`.
        negatives: Whether a removed class's examples stay as negatives. If not, they are dropped.
        device, data_root: As for `evaluate`.

    Returns:
        The new `model`, and each class's figures `before` and `after`.

    Example:
        >>> openset.edit("m.ckpt", merge={"pet": ["cat", "dog"]}, remove="fox").model.save("n.ckpt")
    """
    removed = [remove] if isinstance(remove, str | int) else list(remove)
    if not (rename or merge or removed) and forget is None:
        raise OpenSetError("give at least one of --rename, --merge, --remove and --forget")
    old = load_classifier(model, device=device)
    renaming = _renaming(old, rename or {}, merge or {}, removed, negatives=negatives)
    source = old
    if forget is not None:
        source = deepcopy(old)
        source.examples = without_inputs(old, forget, Path(data_root))
    return edit_classes(source, renaming, parent=old)


def edit_classes(
    old: OpenSetClassifier, renaming: Renaming, parent: OpenSetClassifier | None = None
) -> Edited:
    """`parent` is the model as it was before it forgot examples."""
    parent, refit = parent or old, None
    names = [renaming.get(name, name) for name in old.classes]
    if not (kept := {*names} - {CATCH_ALL, None}):
        raise OpenSetError("that would leave the model with no class")
    if parent is old and len(kept) == len(names):  # new names alone change no verdict
        rename_classes(new := deepcopy(old), renaming)
    else:
        new = unfitted_copy(old, old.config, renaming=renaming)
        if new.classes == names:
            new.pipeline.keep_trained_layer(old.pipeline)
        new.examples.require_rows_of(new.classes, "forgetting those", "remove the class instead")
        refit = fit_again(new, new.examples)
    warn_of_case_twins(new.classes)
    record_descent(new, parent.id, "edit")
    rows = _comparison(parent, new, names, refit)
    return Edited(new, class_figures(parent), class_figures(new), rows)


def _renaming(
    model: OpenSetClassifier,
    rename: Mapping[str, str],
    merge: Mapping[str, Sequence[str]],
    remove: Sequence[str],
    *,
    negatives: bool,
) -> Renaming:
    if any(isinstance(parts, str) or len(parts) < 2 for parts in merge.values()):
        raise OpenSetError("a merge takes two classes or more, as in --merge cat,dog=pet")
    targets = [([old], _new_name(new)) for old, new in rename.items()]
    targets += [(list(parts), _new_name(new)) for new, parts in merge.items()]
    renaming: dict[str, str | None] = {}
    for parts, target in [*targets, (list(remove), CATCH_ALL if negatives else None)]:
        for name in find_classes([*map(as_text, parts)], model.classes, "edit", "model"):
            if name in renaming:
                raise OpenSetError(f"{name} is named twice; each class can take part in one change")
            renaming[name] = target
    taken = [name for name in model.classes if name not in renaming]
    taken += [target for _, target in targets]
    if twice := {target for _, target in targets if taken.count(target) > 1}:
        raise OpenSetError(
            f"two classes would be called {listing(sorted(twice))}; "
            "to join them, name both in one --merge"
        )
    return renaming


def _new_name(given: str) -> str:
    if not (name := clean(as_text(given))) or folded(name) == CATCH_ALL:
        raise OpenSetError(f"a class cannot be called {name!r}; to reject a class, use --remove")
    return name


def _comparison(
    old: OpenSetClassifier, new: OpenSetClassifier, names: list[str | None], refit: Refit | None
) -> list[Row]:
    """The old model is measured by the new classes, so a mix-up within a merge counts as right."""
    number = {name: label for label, name in enumerate(new.classes)}
    as_new = torch.tensor([number.get(name or CATCH_ALL, len(number)) for name in names])
    sides = [
        (labels[table.labels.cpu()], labels[table.nearest.cpu()], table.rejected_rows(rate).cpu())
        for labels, table, rate in (
            (as_new, old.calibration, old.reject_rate),
            (torch.arange(len(number)), new.calibration, new.reject_rate),
        )
    ]
    is_calibrated = new.config.threshold == "calibrated"

    def mean(values: torch.Tensor) -> float | None:
        return float(values.float().mean()) if len(values) else None

    def row(title: str, wanted: Sequence[int]) -> Row:
        masks = [torch.isin(labels, torch.tensor(wanted)) for labels, _, _ in sides]
        pairs = zip(sides, masks, strict=True)
        named, rejected = zip(
            *(
                (mean((one == near)[m]), mean(out[m & is_calibrated]))
                for (one, near, out), m in pairs
            ),
            strict=True,
        )
        return Row(title=title, examples=int(masks[1].sum()), named=named, rejected=rejected)

    rows = [row("All classes that stay", range(len(number)))]
    changed = {now for was, now in zip(old.classes, names, strict=True) if now != was}
    rows += [row(f"  {name}", [label]) for name, label in number.items() if name in changed]
    if refit and CATCH_ALL in changed and is_calibrated:
        held_out = refit.held_out.take(refit.examples.labels[refit.held_out.rows] == len(number))
        scores = new.pipeline.class_offsets(*(c.to(new.device) for c in held_out[1:]))
        before = row("", [len(number)])["rejected"][0]
        after = mean(scores > new.calibration.threshold(new.reject_rate))
        title, count = "Removed classes, and other negatives", len(scores)
        rows.append(Row(title=title, examples=count, named=(None, None), rejected=(before, after)))
    return rows
