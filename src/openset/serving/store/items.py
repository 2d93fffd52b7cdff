"""An item is an input that the store keeps. At any time it is in exactly one `State`."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

UNSORTED, STRAYS = 0, -1  # in place of a cluster's number
ITEM = "number, digest, name, cluster"  # the columns of an `Item`
# It tells a set of items from the same set after a change. The squares tell an exchange too.
TOKEN = "count(*) || '-' || sum(number) || '-' || sum(number * number % 1000000007)"


class State(Flag):
    UNPINNED = auto()  # waits for a reviewer, and clustering may move it
    PINNED = auto()  # waits for a reviewer, in a cluster that a reviewer chose
    ANSWERED = auto()  # the live version accepts it, or its catch-all takes it
    ANSWERED_PINNED = auto()  # likewise, and is pinned again if a version rejects it
    TO_CHECK = auto()  # a spot check, whose answer waits to be confirmed or corrected
    NAMED = auto()
    NEGATIVE = auto()  # a reviewer chose "Keep rejecting"
    DISCARDED = auto()

    WAITING = UNPINNED | PINNED
    UNREVIEWED = UNPINNED | ANSWERED  # a full store may drop these
    UNDECIDED = WAITING | ANSWERED | ANSWERED_PINNED | TO_CHECK
    LABELLED = NAMED | NEGATIVE  # a version can learn these
    ANY = UNDECIDED | LABELLED | DISCARDED


# The state is derived, since a verdict, a pin and a decision are each reversed independently.
_CONDITIONS = {
    State.UNPINNED: "decision IS NULL AND NOT is_check AND NOT pinned AND settled = 0",
    State.PINNED: "decision IS NULL AND NOT is_check AND pinned AND settled = 0",
    State.ANSWERED: "decision IS NULL AND NOT is_check AND NOT pinned AND settled = 1",
    State.ANSWERED_PINNED: "decision IS NULL AND NOT is_check AND pinned AND settled = 1",
    State.TO_CHECK: "decision IS NULL AND is_check",
    State.NAMED: "decision IS 'name'",
    State.NEGATIVE: "decision IS 'reject'",
    State.DISCARDED: "decision IS 'discard'",
}


def is_in(states: State) -> str:
    """An SQL condition on the table of items."""
    return f"({' OR '.join(_CONDITIONS[state] for state in states)})"


@dataclass(frozen=True)
class Item:
    number: int
    digest: str
    name: str
    cluster: int


class LabelledItem(NamedTuple):
    number: int
    label: str | None  # None for a negative
