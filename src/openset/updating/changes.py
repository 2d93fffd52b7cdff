"""What a refit changed: the old model and the new one on the same held-out examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from openset.data.names import CATCH_ALL
from openset.data.sample import Sample
from openset.data.splits import Origin
from openset.measuring.held_out import ClassFigures, catch_by_class, class_figures, count_by_class
from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import percent
from openset.stages.pipeline import Verdicts
from openset.updating.refitting import Refit

_NOTABLE_LOSS = 0.1
_MOST_HURT = 8
Pair = tuple[float | None, float | None]  # before and after


class Row(TypedDict):
    title: str
    examples: int | None
    named: Pair  # rightly, leaving rejection aside
    rejected: Pair


@dataclass
class Changes:
    before: dict[str, ClassFigures]
    after: dict[str, ClassFigures]
    catch: Pair  # of a new, similar class; an estimate
    comparison: list[Row]  # all that is worth showing


class _Tally(NamedTuple):
    """Counts for each of the new model's classes, and last for the negatives."""

    examples: Tensor
    named: Tensor  # before and after, by class
    rejected: Tensor

    def row(self, title: str, labels: Sequence[int]) -> Row:
        count = int(self.examples[labels].sum())

        def shares(counts: Tensor) -> Pair:
            before, after = (counts[:, labels].sum(1) / count).tolist()
            return None if np.isnan(before) else before, None if np.isnan(after) else after

        return Row(
            title=title, examples=count, named=shares(self.named), rejected=shares(self.rejected)
        )


def parents_verdicts(
    old: OpenSetClassifier, new: OpenSetClassifier, samples: Sequence[Sample], embeddings: Tensor
) -> Verdicts:
    """On the given samples, whose embeddings in the new model these are."""
    if old.modality.stored() != new.modality.stored():  # it adapted to them
        embeddings = old.embed_checked(samples)
    return old.pipeline.predict(embeddings)


def changes_between(
    old: OpenSetClassifier, new: OpenSetClassifier, refit: Refit, verdicts: Verdicts | None = None
) -> Changes:
    """The refit's examples are the old model's real ones, then those of its `parents_verdicts`."""
    earlier, given = _tallies(old, new, refit, verdicts)
    both = _Tally(*(first + second for first, second in zip(earlier, given, strict=True)))
    labels = {name: label for label, name in enumerate(new.classes)}
    before, after = class_figures(old), class_figures(new)
    for side, figures in enumerate((before, after)):
        for name in figures:
            if (row := both.row(name, [labels[name]]))["examples"]:
                figures[name]["held_out"] = row["examples"]
                figures[name]["accuracy"] = row["named"][side]
                figures[name]["rejected"] = row["rejected"][side]

    def loss(name: str) -> float:
        named = earlier.row(name, [labels[name]])["named"]
        return (named[0] or 0) - (named[1] or 0)

    old_labels = [labels[name] for name in old.classes]
    hurt = sorted((name for name in old.classes if loss(name) > _NOTABLE_LOSS), key=loss)
    rows = [earlier.row("All old classes, earlier examples", old_labels)]
    rows += [earlier.row(f"  {name}", [labels[name]]) for name in reversed(hurt[-_MOST_HURT:])]
    rows += [given.row("Old classes, given examples", old_labels)]
    rows += [given.row("Given as unknown", [len(labels)]) | {"named": (None, None)}]
    rows = [row for row in rows if row["examples"]]
    for name in (name for name in new.classes if name not in before):
        kind = "described" if after[name]["described"] else "new"
        rows.append(given.row(f"{name} ({kind})", [labels[name]]))
    # The estimate has no described class, so it cannot see what adding one costs.
    is_blind = not set(new.described) <= set(old.described)
    if (catch := (None, None) if is_blind else _catch(old, new, refit)) != (None, None):
        title = "Unknowns caught, estimated"
        rows.append(Row(title=title, examples=None, named=(None, None), rejected=catch))
    return Changes(before, after, catch, rows)


def in_words(comparison: Sequence[Row]) -> str:
    def line(row: Row) -> str:
        pairs = {
            "rightly named ": row["named"],
            "rejected " * bool(row["examples"]): row["rejected"],
        }
        figures = (
            words + " -> ".join(map(percent, pair))
            for words, pair in pairs.items()
            if pair != (None, None)
        )
        count = f" ({row['examples']:,})" if row["examples"] else ""
        return f"  {row['title']}{count}: {', '.join(figures) or 'none could be held out'}"

    return "\n".join(["Before -> after, on held-out examples:", *map(line, comparison)])


def _tallies(
    old: OpenSetClassifier, new: OpenSetClassifier, refit: Refit, verdicts: Verdicts | None
) -> tuple[_Tally, _Tally]:
    """Of the examples that set the old model's threshold, and of the given ones."""
    size, (rows, scores, nearest) = len(new.classes) + 1, refit.held_out
    as_new = torch.tensor([[*new.classes, CATCH_ALL].index(name) for name in old.classes])
    stored = old.stored.without_embeddings()
    stored = stored[stored.origins != Origin.SYNTHETIC]
    is_real = refit.examples.origins != Origin.SYNTHETIC
    places, labels = (is_real.cumsum(0) - 1)[rows], refit.examples.labels[rows]
    is_given = is_real[rows] & (places >= len(stored))
    is_earlier = is_real[rows] & torch.isin(places, stored.calibration_rows().nonzero())

    def count(labels: Tensor, nearest: Tensor, rejected: Tensor) -> Tensor:
        return count_by_class(labels, nearest, rejected, size).double()

    device = new.device
    moved = new.pipeline.class_offsets(scores.to(device), nearest.to(device)).cpu()
    rejected = moved > new.calibration.threshold(new.reject_rate)
    now = [count(labels[mask], nearest[mask], rejected[mask]) for mask in (is_earlier, is_given)]

    # The old model kept its held-out scores by class, and not by example.
    table = old.calibration
    was_rejected = table.rejected_rows(old.reject_rate).cpu()
    held_out = count(as_new[table.labels.cpu()], as_new[table.nearest.cpu()], was_rejected)
    now[0] *= held_out[0] > 0
    then = [held_out / held_out[0].clamp_min(1) * now[0][0], torch.zeros_like(held_out)]
    if verdicts is not None:
        verdicts = verdicts.take(places[is_given] - len(stored))
        then[1] = count(labels[is_given], as_new[verdicts.nearest], verdicts.rejected_by > 0)
    for model, sides in ((old, then), (new, now)):
        if model.config.threshold != "calibrated":  # a fixed rule is not a cut on the score
            for counts in sides:
                counts[2] = torch.nan
    earlier, given = (torch.stack(pair, dim=1) for pair in zip(then, now, strict=True))
    return _Tally(earlier[0, 1], *earlier[1:]), _Tally(given[0, 1], *given[1:])


def _catch(old: OpenSetClassifier, new: OpenSetClassifier, refit: Refit) -> Pair:
    """Over the same classes, left out in turn, and on the same examples of those."""
    before = catch_by_class(old, refit.rounds.score(old.pipeline, old.stored, old.classes))
    after = catch_by_class(new, new.history.left_out)
    if not (names := [name for name in before if name in after]):
        return None, None
    return float(np.mean([before[n] for n in names])), float(np.mean([after[n] for n in names]))
