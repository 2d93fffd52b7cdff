"""What the page says of a version: what it adds, what to beware of, and whether to go live."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from openset.runtime.messages import counted, percent
from openset.serving.store.versions import Version

_ENOUGH_EXAMPLES = 20
_NOTABLE_LOSS = 0.03
_OLD_CLASSES = "All old classes", "All classes that stay"


class Advice(TypedDict):
    adds: list[str]
    cautions: list[str]
    is_better: bool | None  # None for a version that was not made from another


def advice_on(version: Version, by_number: Mapping[int, Version], noun: str) -> Advice:
    summary = version.summary
    parent = by_number.get(summary.get("from_version", 0))
    if parent is None or "comparison" not in summary:
        return Advice(adds=[], cautions=[], is_better=None)
    earlier = {*parent.summary.get("classes", ()), *version.renamed.values()}
    adds = [name for name in summary.get("classes", ()) if name not in earlier]
    cautions = [_on_class(name, summary, noun) for name in adds]
    loss = _loss_of_old_classes(summary["comparison"])
    if loss > _NOTABLE_LOSS:
        cautions.append(
            f"It mixes up {percent(loss)} more of the classes that it knew. Check that no group "
            "got a wrong name, and that no new class is an old one under another name."
        )
    return Advice(adds=adds, cautions=[*filter(None, cautions)], is_better=loss <= _NOTABLE_LOSS)


def _on_class(name: str, summary: Mapping[str, Any], noun: str) -> str:
    if (left := summary.get("still_rejected", {}).get(name)) is not None:
        return (
            f"It may know only one look of “{name}”: it still rejects {counted(left, noun)} in "
            f"Review that look most like it. If those are “{name}” too, name them and learn again."
        )
    if (size := summary.get("sizes", {}).get(name, _ENOUGH_EXAMPLES)) < _ENOUGH_EXAMPLES:
        return (
            f"“{name}” rests on only {counted(size, noun)}, so it will often be rejected or "
            f"misnamed, whatever the figures say. Name at least {_ENOUGH_EXAMPLES}."
        )
    return ""


def _loss_of_old_classes(comparison: Sequence[Mapping[str, Any]]) -> float:
    for row in comparison:
        if row["title"].startswith(_OLD_CLASSES):
            before, after = ((row[side] or {}).get("accuracy") for side in ("before", "after"))
            return 0 if before is None or after is None else float(before - after)
    return 0
