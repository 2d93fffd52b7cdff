"""Makes a new version from the reviewers' decisions, and sums a version up for the page."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from openset.data.names import CATCH_ALL, clean, folded
from openset.data.sample import Checked, Sample
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.model.changes import Row
from openset.model.classifier import OpenSetClassifier
from openset.model.new_data import new_samples
from openset.model.outlook import outlook_of
from openset.model.recorded import RecordedModel
from openset.openworld.learning import learn_samples
from openset.serving import limits
from openset.serving.limits import RefusalError
from openset.serving.payloads import payloads_for
from openset.serving.store.database import WAITING
from openset.serving.store.rejects import Rejects
from openset.serving.store.versions import SEEN, UNUSABLE, Version, Versions


def class_name(given: str, existing: Sequence[str]) -> str:
    """A name in the spelling that it already has, if any."""
    name = clean(given)
    if not (0 < len(name) <= limits.MAX_NAME and name.isprintable()):
        raise RefusalError(f"A name has from 1 to {limits.MAX_NAME} characters of plain text.")
    if folded(name) == CATCH_ALL:
        raise RefusalError(f"“{name}” is the answer for a reject. Choose “Keep rejecting” instead.")
    alike = (one for one in existing if folded(one) == folded(name))
    return name if name in existing else next(alike, name)


def teach(rejects: Rejects, versions: Versions, parent: Version, device: str) -> Version:
    """On a copy of the parent, which goes on serving meanwhile.

    A model cannot forget. So where a lesson was taken back, this starts from before that lesson.
    """
    lineage = versions.lineage(versions.get(parent.number))
    parent = next(v for v in lineage if not (v.is_export or versions.withdrawn(v)))
    return teach_items(rejects, versions, parent, versions.unlearned(parent), device)


def teach_items(
    rejects: Rejects, versions: Versions, parent: Version, rows: Sequence[sqlite3.Row], device: str
) -> Version:
    """The parent itself, if it can use none of them. It notes which it cannot use, and why."""
    if not rows:
        return parent
    old = versions.load(parent, device)
    assert isinstance(old, OpenSetClassifier)
    samples = payloads_for(old.modality).from_store(
        {row["number"]: rejects.content(row["digest"]) for row in rows},
        {row["number"]: row["label"] or CATCH_ALL for row in rows},
    )
    usable = _among(old, samples, lambda: new_samples(old, samples, Role.CROSS))
    others = [sample for sample in samples if sample.name not in usable]
    seen = _among(old, others, lambda: old.modality.check(others))
    skipped = (row["number"] for row in rows if row["number"] not in usable)
    versions.skip(parent, {number: SEEN if number in seen else UNUSABLE for number in skipped})
    if not usable:
        return parent
    learned = learn_samples(old, [sample for sample in samples if sample.name in usable])
    new = learned.model
    if (same := versions.find(new)) and versions.is_up_to_date(same):
        return same

    numbers, embeddings = rejects.embeddings(WAITING, parent.family)
    # A table's model encodes rows differently once it has learned a text, or emptier rows.
    is_kin = old.record.columns == new.record.columns
    named = 0
    if numbers and is_kin:
        named = int((new.pipeline.judge(torch.from_numpy(embeddings)).rejected_by == 0).sum())
    elif numbers:
        waiting = payloads_for(new.modality).from_store(rejects.contents_of(numbers), {})
        named = sum(one.status == "known" for one in new.judge_samples(waiting, None))
    summary = summary_of(new) | {
        "examples": len(usable),
        "comparison": [_for_page(row) for row in learned.comparison],
        "waiting": {"before": len(numbers), "named": named},
    }
    lessons = [(row["number"], row["label"]) for row in rows if row["number"] in usable]
    return versions.add(new, summary, parent=parent, lessons=lessons, is_kin=is_kin)


def _among(
    model: OpenSetClassifier, samples: Sequence[Sample], check: Callable[[], list[Checked]]
) -> set[str | int]:
    """The names of the samples that pass the check, with their exact copies."""
    digests: set[int] = set()
    with suppress(OpenSetError):  # it refuses when none passes
        digests = {digest for one in check() for digest in one.digests}
    names = set()
    for sample in samples:
        with suppress(OpenSetError), model.modality.open(sample) as opened:
            names |= {sample.name} if opened.digest() in digests else set()
    return names


def summary_of(model: RecordedModel) -> dict[str, Any]:
    lines = []
    if isinstance(model, OpenSetClassifier):
        outlook = outlook_of(model)
        # The advice names commands, which a reviewer does not have.
        lines = outlook["lines"] if outlook["advice"] == "none" else outlook["lines"][:-1]
    classes = {"classes": model.classes, "n_classes": len(model.classes)}
    return {**model.version, **classes, "verdict": lines}


def _for_page(row: Row) -> dict[str, Any]:
    """As the store keeps it: the figures before and after, of those that the row has."""
    pairs = {
        "examples": (row["examples"],) * 2,
        "accuracy": row["named"],
        "rejected": row["rejected"],
    }
    before, after = (
        {key: pair[side] for key, pair in pairs.items() if pair != (None, None)} for side in (0, 1)
    )
    return {"title": row["title"].strip(), "before": before, "after": after}
