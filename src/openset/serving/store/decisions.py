"""What a reviewer does with the rejects.

A request says what its page showed. If that has changed since, it is refused, so that nobody
overwrites another's work.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from openset.data.names import CATCH_ALL
from openset.runtime.messages import counted
from openset.serving.limits import ConflictError, NoRoomError, RefusalError
from openset.serving.store.database import Database, among
from openset.serving.store.items import ITEM, TOKEN, Item, State, is_in
from openset.serving.store.rejects import Rejects
from openset.serving.store.steps import Snapshot, Steps
from openset.serving.store.versions import Version, learned_by, skipped_by

Decision = Literal["name", "reject", "discard"]
GroupKind = Literal[Decision, "answered"]
Number = Annotated[int, Field(ge=-1, lt=2**63)]
_WAITING = is_in(State.WAITING)
_IN_A_GROUP = is_in(~(State.WAITING | State.TO_CHECK))
_GROUP_KIND = f"CASE WHEN {_IN_A_GROUP} THEN coalesce(decision, 'answered') END"
_IN_GROUP = f"{_GROUP_KIND} = ? AND label IS ?"
_TYPICAL_FIRST = "cluster <= 0, position, number"
_SHEET = 4
_CHANGED = (
    "Nothing was done: these have changed since the page showed them, perhaps in another tab. "
    "Look at them again."
)


@dataclass(frozen=True)
class Group:
    """Items that no longer wait, with the same decision and name."""

    decision: GroupKind
    label: str | None
    size: int
    token: str
    learned: int  # by the live version
    skipped: int
    reasons: str | None  # for skipping, separated by commas
    digests: list[str]  # of the most typical few


class Selection(BaseModel):
    """A whole cluster with its token and `without` some items, or items with their clusters."""

    cluster: Number | None = None
    token: str = ""
    without: list[Number] = []
    items: dict[Number, Number] = {}


def _decision_for(truth: str | None) -> dict[str, str | None]:
    if truth in (None, CATCH_ALL):
        return {"decision": "reject" if truth else "discard", "label": None}
    return {"decision": "name", "label": truth}


class Decisions:
    def __init__(self, database: Database, rejects: Rejects, steps: Steps, noun: str) -> None:
        self._database, self._rejects, self._steps, self._noun = database, rejects, steps, noun

    def groups(self, live: Version) -> list[Group]:
        skipped = skipped_by(live)
        rows = self._database.rows(
            f"SELECT {_GROUP_KIND} AS kind, label, count(*), {TOKEN}, sum({learned_by(live)}), "
            f"count({skipped}), group_concat(DISTINCT {skipped}), group_concat(digest) "
            f"FROM (SELECT * FROM items WHERE {_IN_A_GROUP} ORDER BY {_TYPICAL_FIRST} LIMIT -1) "
            "AS items GROUP BY kind, label "
            "ORDER BY kind = 'answered', kind != 'name', label"
        )
        return [Group(*[*row, digests.split(",", _SHEET)[:_SHEET]]) for *row, digests in rows]

    def group_members(self, kind: GroupKind, label: str | None) -> list[Item]:
        query = f"SELECT {ITEM} FROM items WHERE {_IN_GROUP} ORDER BY {_TYPICAL_FIRST}"
        return [Item(*row) for row in self._database.rows(query, kind, label)]

    def labels(self) -> list[str]:
        return self._database.column("SELECT DISTINCT label FROM items WHERE label != ''")

    def delete(self, kind: GroupKind, label: str | None, token: str, item: int | None) -> None:
        """Deletes a whole group, given its token, or one item of it. This cannot be undone."""
        with self._database.lock:
            self._rejects.delete(list(self._of_group(kind, label, token, item)))

    def restore(
        self, tab: str, kind: Decision, label: str | None, token: str, item: int | None
    ) -> None:
        """Sends a whole group back to the queue, given its token, or one item of it."""
        with self._database.transaction() as transaction:
            before = self._of_group(kind, label, token, item)
            said = f"Sent back {self._counted(before)}" + (f" of “{label}”" if label else "")
            self._steps.take(transaction, tab, said, before, decision=None, label=None)

    def decide(self, tab: str, selection: Selection, decision: Decision, label: str | None) -> None:
        with self._database.transaction() as transaction:
            before = self.selected(selection)
            said = {
                "name": f"Named {self._counted(before)} “{label}”",
                "reject": f"Marked {self._counted(before)} to keep rejecting",
                "discard": f"Discarded {self._counted(before)}",
            }
            self._steps.take(
                transaction, tab, said[decision], before, decision=decision, label=label
            )

    def answer_checks(self, tab: str, truths: Mapping[int, str | None]) -> None:
        """A truth is a name, `CATCH_ALL`, or None where the reviewer cannot tell."""
        with self._database.transaction() as transaction:
            given = f"number IN {among(list(truths))}"
            before = self._steps.snapshot(f"{given} AND {is_in(State.TO_CHECK)}")
            # The day's sample may have replaced a picture meanwhile, which takes nothing back.
            if not before or len(self._steps.snapshot(f"{given} AND is_check")) > len(before):
                raise ConflictError(_CHANGED)
            each = {number: _decision_for(truths[number]) for number in before}
            self._steps.take(transaction, tab, f"Checked {self._counted(before)}", before, each)

    def give_feedback(self, tab: str, digests: Sequence[str], truth: str) -> None:
        """It replaces any earlier decision. Raises if the store has had no room for one of them."""
        with self._database.transaction() as transaction:
            before = self._steps.snapshot(
                "digest IN (SELECT value FROM json_each(?))", json.dumps(digests)
            )
            if len(before) < len({*digests}):
                raise NoRoomError("the store has no room for it; raise --store-mb, or delete some")
            said = f"Gave “{truth}” as the answer for {self._counted(before)}"
            self._steps.take(transaction, tab, said, before, None, **_decision_for(truth))

    def move(self, tab: str, selection: Selection, target: Selection | None) -> None:
        """Moves items into the target or a new cluster. Sorting then leaves both ends alone."""
        with self._database.transaction() as transaction:
            moved = self.selected(selection)
            sources = among([row["cluster"] for row in moved.values() if row["cluster"] > 0])
            before = moved | self._steps.snapshot(f"cluster IN {sources} AND {_WAITING}")
            if target is None:
                number = _new_cluster(transaction)
            elif (number := target.cluster or 0) > 0:
                before |= self.selected(target)
            else:
                raise RefusalError("These can only move into a group.")
            whole = f"Merged {self._counted(moved)} into another group"
            said = f"Moved {self._counted(moved)}" if selection.items else whole
            each = {item: {"cluster": number} for item in moved}
            self._steps.take(transaction, tab, said, before, each, pinned=1)

    def split(self, tab: str, selection: Selection, parts: Sequence[Mapping[int, float]]) -> None:
        """Each part gives its items' distances from its centre. The first keeps the number."""
        with self._database.transaction() as transaction:
            before, each = self.selected(selection), Snapshot()
            for place, part in enumerate(parts):
                is_kept = not place and (selection.cluster or 0) > 0
                number = selection.cluster if is_kept else _new_cluster(transaction)
                each |= {item: {"cluster": number, "position": part[item]} for item in part}
            said = f"Split {self._counted(before)} into {len(parts)} groups"
            self._steps.take(transaction, tab, said, before, each, pinned=1)

    def selected(self, selection: Selection) -> Snapshot:
        if selection.cluster is None:
            found = self._steps.snapshot(f"number IN {among(list(selection.items))} AND {_WAITING}")
            is_as_shown = {n: row["cluster"] for n, row in found.items()} == selection.items
        else:
            members, others = f"cluster = ? AND {_WAITING}", among(selection.without)
            is_as_shown = self._token(members, selection.cluster) == selection.token
            found = self._steps.snapshot(f"{members} AND number NOT IN {others}", selection.cluster)
        if not (found and is_as_shown):
            raise ConflictError(_CHANGED)
        return found

    def _of_group(
        self, kind: GroupKind, label: str | None, token: str, item: int | None
    ) -> Snapshot:
        members = self._steps.snapshot(_IN_GROUP, kind, label)
        if item is None and token == self._token(_IN_GROUP, kind, label):
            return members
        if item is None or item not in members:
            raise ConflictError(_CHANGED)
        return {item: members[item]}

    def _token(self, condition: str, *values: Any) -> Any:
        return self._database.value(f"SELECT {TOKEN} FROM items WHERE {condition}", *values)

    def _counted(self, items: Snapshot) -> str:
        return counted(len(items), self._noun)


def _new_cluster(transaction: sqlite3.Connection) -> int:
    return transaction.execute("INSERT INTO clusters VALUES (NULL, NULL)").lastrowid or 0
