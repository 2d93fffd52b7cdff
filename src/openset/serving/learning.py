"""Makes a new version from the reviewers' decisions, and sums a version up for the page."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from openset.data.names import CATCH_ALL, clean, folded, meaning_of
from openset.data.sample import Checked, Sample
from openset.editing.edit import edit_classes
from openset.errors import OpenSetError
from openset.model.evaluable import EvaluableModel
from openset.openworld.learning import learn_examples
from openset.prediction import Prediction
from openset.reports.summary import outlook_of
from openset.serving import limits
from openset.serving.limits import RefusalError
from openset.serving.payloads import payloads_for
from openset.serving.store.items import LabelledItem, State
from openset.serving.store.model_files import as_classifier
from openset.serving.store.rejects import is_answered
from openset.serving.store.store import Store
from openset.serving.store.versions import SEEN, UNUSABLE, Renaming, Version
from openset.updating.changes import Row
from openset.updating.corrections import new_or_corrected

_JOINERS = str.maketrans("", "", "\u200c\u200d")  # Persian and emoji need them
_NOTABLE_REST = 5, 0.2  # a count, and a share of the class


def class_name(given: str, existing: Sequence[str]) -> str:
    """A name in the spelling that it already has, if any."""
    name = clean(given)
    visible = name.translate(_JOINERS).strip()
    if not (visible and len(name) <= limits.MAX_NAME and visible.isprintable()):
        raise RefusalError(f"A name has from 1 to {limits.MAX_NAME} characters of plain text.")
    if folded(name) == CATCH_ALL:
        raise RefusalError(f"“{name}” is the answer for a reject. Choose “Keep rejecting” instead.")
    alike = (one for one in existing if meaning_of(one) == meaning_of(name))
    return name if name in existing else next(alike, name)


def truth_of(given: str, existing: Sequence[str]) -> str:
    """A class's name, or `CATCH_ALL`."""
    return CATCH_ALL if folded(given) == CATCH_ALL else class_name(given, existing)


def learn_decisions(store: Store, live: Version, device: str) -> Version:
    """On a copy of the live version, which goes on serving meanwhile.

    Where a learned decision was taken back, this starts from the last version that lacks the
    decision, and repeats any later edits of the classes.
    """
    versions = store.versions
    lineage = versions.lineage(versions.get(live.number))
    edits = ((v, versions.renaming_since(v, live)) for v in lineage if not v.is_export)
    parent, renamed = next(
        (v, renamed) for v, renamed in edits if not versions.withdrawn(v, renamed)
    )
    return learn_items(store, parent, versions.unlearned(parent, renamed), device, renamed)


def learn_items(
    store: Store,
    parent: Version,
    items: Sequence[LabelledItem],
    device: str,
    renamed: Renaming | None = None,
) -> Version:
    """Returns the parent itself if it can use no item. Unusable items are noted, with a reason."""
    if not (items or renamed):
        return parent
    rejects, versions = store.rejects, store.versions
    old = as_classifier(versions.load(parent, device))
    assert old is not None
    if renamed:
        edits = {name: renamed[name] or CATCH_ALL for name in old.classes if name in renamed}
        (old := edit_classes(old, edits).model).history.parent = parent.id
    labels = {number: label or CATCH_ALL for number, label in items}
    samples = payloads_for(old.modality).from_store(rejects.contents_of(list(labels)), labels)
    checked, usable = _passing(old, samples, partial(new_or_corrected, old))
    _, seen = _passing(old, [s for s in samples if s.name not in usable], old.modality.check)
    versions.skip(parent, {n: SEEN if n in seen else UNUSABLE for n in labels if n not in usable})
    edited = {"renamed": renamed} if renamed else {}
    if not usable:
        summary = summary_of(old) | edited
        return versions.add(old, summary, parent=parent, same_family=True) if edited else parent
    learned = learn_examples(old, checked, fair=store.checks.random_items())
    (new := learned.model).history.parent = parent.id
    if (same := versions.find(new)) and versions.is_up_to_date(same):
        return same

    numbers, embeddings = rejects.embeddings(State.WAITING, parent)
    # A table's model encodes rows differently once it has learned a text, or emptier rows.
    same_family = old.record.columns == new.record.columns
    waiting: Iterable[Prediction] = []
    if numbers and same_family:
        waiting = new.name_verdicts(new.pipeline.predict(torch.from_numpy(embeddings)), numbers)
    elif numbers:
        rows = payloads_for(new.modality).from_store(rejects.contents_of(numbers), {})
        waiting = list(new.predict_samples(rows, None))
    named = sum(one.status == "known" for one in waiting)
    sizes = Counter(labels[number] for number, _ in items if number in usable)
    rest = Counter(str(one.nearest) for one in waiting if not is_answered(one))
    added = [name for name in new.classes if name not in old.classes]
    summary = summary_of(new) | {
        "sizes": {name: sizes[name] for name in added},
        "still_rejected": {
            name: rest[name]
            for name in added
            if rest[name] >= max(_NOTABLE_REST[0], _NOTABLE_REST[1] * sizes[name])
        },
        "examples": len(usable),
        "comparison": comparison_for_page(learned.comparison),
        **edited,
        "waiting": {"before": len(numbers), "named": named},
    }
    used = [item for item in items if item.number in usable]
    return versions.add(new, summary, parent=parent, learned=used, same_family=same_family)


def _passing(
    model: EvaluableModel,
    samples: Sequence[Sample],
    check: Callable[[Sequence[Sample]], list[Checked]],
) -> tuple[list[Checked], set[str | int]]:
    """The samples that pass the check, and the names of those and of their exact copies."""
    try:
        passed = check(samples)
    except OpenSetError:  # it refuses when none passes
        return [], set()
    names, digests = {one.sample.name for one in passed}, {d for one in passed for d in one.digests}
    # The check returns one sample for each set of copies, so only the others need a hash.
    for sample in [sample for sample in samples if sample.name not in names]:
        with suppress(OpenSetError), model.modality.open(sample) as opened:
            if opened.digest() in digests:
                names.add(sample.name)
    return passed, names


def summary_of(model: EvaluableModel) -> dict[str, Any]:
    classifier = as_classifier(model)
    lines = outlook_of(classifier, advises=False)["lines"] if classifier else []
    classes = {"classes": model.classes, "n_classes": len(model.classes)}
    return {**model.version, **classes, "verdict": lines}


def comparison_for_page(rows: Sequence[Row]) -> list[dict[str, Any]]:
    return [_for_page(row) for row in rows]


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
