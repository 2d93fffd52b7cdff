"""What a reviewer does with the rejects. Each step can be undone by the tab that took it.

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
from openset.serving.store.versions import Version, learned_by, skipped_by

Decision = Literal["name", "reject", "discard"]
GroupKind = Literal[Decision, "answered"]
Number = Annotated[int, Field(ge=-1, lt=2**63)]
_Snapshot = dict[int, dict[str, Any]]  # the columns that Undo restores, by item
_UNDONE_COLUMNS = "decision", "label", "cluster", "pinned"
_WAITING = is_in(State.WAITING)
_IN_A_GROUP = is_in(~(State.WAITING | State.TO_CHECK))
_GROUP_KIND = f"CASE WHEN {_IN_A_GROUP} THEN coalesce(decision, 'answered') END"
_IN_GROUP = f"{_GROUP_KIND} = ? AND label IS ?"
_LATEST_ACTION = "FROM actions WHERE tab = ? ORDER BY number DESC LIMIT 1"
_MAX_ACTIONS = 200
_SHEET = 4
_CHANGED = "These have changed since the page showed them, perhaps in another tab. Look again."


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
    digests: list[str]  # of the first few


class Selection(BaseModel):
    """A whole cluster with its token, or single items with the cluster of each."""

    cluster: Number | None = None
    token: str = ""
    items: dict[Number, Number] = {}


def _decision_for(truth: str | None) -> dict[str, str | None]:
    if truth in (None, CATCH_ALL):
        return {"decision": "reject" if truth else "discard", "label": None}
    return {"decision": "name", "label": truth}


class Decisions:
    def __init__(self, database: Database, rejects: Rejects, noun: str) -> None:
        self._database, self._rejects, self._noun = database, rejects, noun

    def groups(self, live: Version) -> list[Group]:
        skipped = skipped_by(live)
        rows = self._database.rows(
            f"SELECT {_GROUP_KIND} AS kind, label, count(*), {TOKEN}, sum({learned_by(live)}), "
            f"count({skipped}), group_concat(DISTINCT {skipped}), group_concat(digest) "
            f"FROM items WHERE {_IN_A_GROUP} GROUP BY kind, label "
            "ORDER BY kind = 'answered', kind != 'name', label"
        )
        return [Group(*[*row, digests.split(",", _SHEET)[:_SHEET]]) for *row, digests in rows]

    def group_members(self, kind: GroupKind, label: str | None) -> list[Item]:
        query = f"SELECT {ITEM} FROM items WHERE {_IN_GROUP} ORDER BY number"
        return [Item(*row) for row in self._database.rows(query, kind, label)]

    def labels(self) -> list[str]:
        return self._database.column("SELECT DISTINCT label FROM items WHERE label != ''")

    def delete(self, kind: GroupKind, label: str | None, token: str, item: int | None) -> None:
        """Deletes a whole group, given its token, or one item of it. This cannot be undone."""
        with self._database.lock:
            numbers = [member.number for member in self.group_members(kind, label)]
            if item in numbers:
                numbers = [item]
            elif item is not None or token != self._token(_IN_GROUP, kind, label):
                raise ConflictError(_CHANGED)
            self._rejects.delete(numbers)

    def decide(self, tab: str, selection: Selection, decision: Decision, label: str | None) -> None:
        words = {
            "name": f"Named {{}} “{label}”",
            "reject": "Marked {} to keep rejecting",
            "discard": "Discarded {}",
        }
        with self._database.transaction() as transaction:
            before = self._selected(selection)
            said = words[decision].replace("{}", counted(len(before), self._noun), 1)
            self._apply(transaction, tab, said, before, decision=decision, label=label)

    def answer_checks(self, tab: str, truths: Mapping[int, str | None]) -> None:
        """A truth is a name, `CATCH_ALL`, or None where the reviewer cannot tell."""
        with self._database.transaction() as transaction:
            before = self._snapshot(f"number IN {among(list(truths))} AND {is_in(State.TO_CHECK)}")
            # The day's sample may have replaced a picture meanwhile, which takes nothing back.
            others = (
                f"SELECT count(*) FROM items WHERE number IN {among(list(truths))} AND is_check"
            )
            if not before or self._database.value(others) > len(before):
                raise ConflictError(_CHANGED)
            after = {number: _decision_for(truths[number]) for number in before}
            self._apply_each(
                transaction, tab, f"Checked {counted(len(before), self._noun)}", before, after
            )

    def give_feedback(self, tab: str, digests: Sequence[str], truth: str) -> None:
        """It replaces any earlier decision. Raises if the store has had no room for one of them."""
        with self._database.transaction() as transaction:
            before = self._snapshot(
                "digest IN (SELECT value FROM json_each(?))", json.dumps(digests)
            )
            if len(before) < len({*digests}):
                raise NoRoomError("the store has no room for it; raise --store-mb, or delete some")
            said = f"Gave “{truth}” as the answer for {counted(len(before), self._noun)}"
            self._apply(transaction, tab, said, before, **_decision_for(truth))

    def move(self, tab: str, selection: Selection, target: int | None) -> None:
        """Moves items into the target or a new cluster, which later sorting leaves as it is."""
        with self._database.transaction() as transaction:
            before = self._selected(selection)
            moved = counted(len(before), self._noun)
            if target is None:
                target = transaction.execute("INSERT INTO clusters VALUES (NULL, NULL)").lastrowid
            elif target > 0 and (members := self._snapshot(f"cluster = ? AND {_WAITING}", target)):
                before |= members
            else:
                raise ConflictError(_CHANGED)
            said = f"Moved {moved}" if selection.items else "Merged two clusters"
            self._apply(transaction, tab, said, before, cluster=target, pinned=1)

    def restore(self, tab: str, decision: Decision, label: str | None) -> None:
        with self._database.transaction() as transaction:
            before = self._snapshot("decision = ? AND label IS ?", decision, label)
            if not before:
                raise ConflictError(_CHANGED)
            said = f"Sent back {counted(len(before), self._noun)}"
            self._apply(transaction, tab, said, before, decision=None, label=None)

    def last_action(self, tab: str) -> str | None:
        """The description of the tab's last step."""
        words: str | None = self._database.value(f"SELECT words {_LATEST_ACTION}", tab)
        return words

    def undo(self, tab: str) -> None:
        """A step that can no longer be undone is forgotten, so that it blocks no earlier one."""
        with self._database.transaction() as transaction:
            if not (found := self._database.rows(f"SELECT number, changes {_LATEST_ACTION}", tab)):
                raise RefusalError("There is nothing to undo.")
            transaction.execute("DELETE FROM actions WHERE number = ?", [found[0][0]])
            changes = json.loads(found[0][1])
            before = {int(number): state for number, state in changes["before"].items()}
            each = changes.get("each", {})
            now = self._snapshot(f"number IN {among(list(before))}")
            after = {number: changes["after"] | each.get(str(number), {}) for number in now}
            is_untouched = all(after[number].items() <= now[number].items() for number in now)
            for number in now if is_untouched else []:
                self._set(
                    transaction, [number], {key: before[number][key] for key in after[number]}
                )
        if not (now and is_untouched):
            raise ConflictError("That cannot be undone: these have changed since.")

    def _selected(self, selection: Selection) -> _Snapshot:
        if selection.cluster is not None:
            members = f"cluster = ? AND {_WAITING}"
            if self._token(members, selection.cluster) != selection.token:
                raise ConflictError(_CHANGED)
            return self._snapshot(members, selection.cluster)
        found = self._snapshot(f"number IN {among(list(selection.items))} AND {_WAITING}")
        if not found or {n: state["cluster"] for n, state in found.items()} != selection.items:
            raise ConflictError(_CHANGED)
        return found

    def _token(self, condition: str, *values: Any) -> Any:
        return self._database.value(f"SELECT {TOKEN} FROM items WHERE {condition}", *values)

    def _snapshot(self, condition: str, *values: Any) -> _Snapshot:
        query = f"SELECT number, {', '.join(_UNDONE_COLUMNS)} FROM items WHERE {condition}"
        rows = self._database.rows(query, *values)
        return {number: dict(zip(_UNDONE_COLUMNS, row, strict=True)) for number, *row in rows}

    def _apply(
        self, transaction: sqlite3.Connection, tab: str, words: str, before: _Snapshot, **after: Any
    ) -> None:
        self._set(transaction, list(before), after)
        self._note(transaction, tab, words, {"before": before, "after": after})

    def _apply_each(
        self,
        transaction: sqlite3.Connection,
        tab: str,
        words: str,
        before: _Snapshot,
        after: _Snapshot,
    ) -> None:
        for number, values in after.items():
            self._set(transaction, [number], values)
        self._note(transaction, tab, words, {"before": before, "after": {}, "each": after})

    def _note(self, transaction: sqlite3.Connection, tab: str, words: str, changes: Any) -> None:
        if not tab:  # a program's steps have no Undo, and must not crowd out a reviewer's
            return
        number = transaction.execute(
            "INSERT INTO actions VALUES (NULL, ?, ?, ?)", (tab, words, json.dumps(changes))
        ).lastrowid
        transaction.execute("DELETE FROM actions WHERE number <= ? - ?", (number, _MAX_ACTIONS))

    def _set(
        self, transaction: sqlite3.Connection, numbers: Sequence[int], values: dict[str, Any]
    ) -> None:
        # What is no longer decided returns to the queue, even if the live version has learned it.
        # A spot check returns to the checks, and keeps its verdict.
        columns = ", ".join(f"{key} = ?" for key in values)
        if "decision" in values and values["decision"] is None:
            columns += ", settled = settled AND is_check"
        transaction.execute(
            f"UPDATE items SET {columns} WHERE number IN {among(numbers)}", list(values.values())
        )
