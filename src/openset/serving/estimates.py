"""What the answered random spot checks say of a version in the field."""

from collections.abc import Collection, Sequence
from typing import TypedDict

from openset.metrics.intervals import share_interval
from openset.serving.store.checks import Outcome
from openset.serving.store.store import Store


class Estimate(TypedDict):
    share: float
    interval: tuple[float, float]
    count: int


class Estimates(TypedDict):
    version: int
    checked: int
    accepted_right: Estimate | None
    unknowns_accepted: Estimate | None
    knowns_rejected: Estimate | None


def estimates_by_version(store: Store) -> list[Estimates]:
    """From the latest version. Each counts only the checks that it answered itself."""
    outcomes, found = store.checks.outcomes(), []
    for version in reversed(store.versions.all()):
        own = [one for one in outcomes if one.version == version.number]
        if own and (classes := version.summary.get("classes")):
            renamed = store.versions.renaming_since(version)
            found.append(_estimates(version.number, own, classes, renamed))
    return found


def _estimates(
    version: int,
    outcomes: Sequence[Outcome],
    classes: Collection[str],
    renamed: dict[str, str | None],
) -> Estimates:
    """The decisions have the live version's names, which the older names are `renamed` to."""
    names = {renamed.get(name, name) for name in classes} - {None}
    accepted = [one for one in outcomes if one.answer is not None]
    return Estimates(
        version=version,
        checked=len(outcomes),
        accepted_right=_estimate([renamed.get(str(a), a) == truth for _, a, truth in accepted]),
        unknowns_accepted=_estimate(
            [a is not None for _, a, truth in outcomes if truth not in names]
        ),
        knowns_rejected=_estimate([a is None for _, a, truth in outcomes if truth in names]),
    )


def _estimate(events: Sequence[bool]) -> Estimate | None:
    hits, count = sum(events), len(events)
    return (
        Estimate(share=hits / count, interval=share_interval(hits, count), count=count)
        if count
        else None
    )
