"""What a reviewer does with the rejects. Each step can be undone by the tab that took it.

A request says what its page showed. If that has changed since, it is refused, so that nobody
overwrites another's work.
"""

import json
import sqlite3
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from openset.runtime.messages import counted
from openset.serving.limits import ConflictError, RefusalError
from openset.serving.store.database import WAITING, Database, among

Decision = Literal["name", "reject", "discard"]
Number = Annotated[int, Field(ge=-1, lt=2**63)]
TOKEN = "count(*) || '-' || sum(number)"  # of a cluster's members
_STATE = "decision", "label", "cluster", "pinned"
_MAX_ACTIONS = 200
CHANGED = "These have changed since the page showed them, perhaps in another tab. Look again."
States = dict[int, dict[str, Any]]  # by item


class Selection(BaseModel):
    """A whole cluster with its token, or single items with the cluster of each."""

    cluster: Number | None = None
    token: str = ""
    items: dict[Number, Number] = {}


class Decisions:
    def __init__(self, database: Database, noun: str) -> None:
        self._database, self._noun = database, noun

    def decide(self, tab: str, selection: Selection, decision: Decision, label: str | None) -> None:
        words = {
            "name": f"Named {{}} “{label}”",
            "reject": "Marked {} to keep rejecting",
            "discard": "Discarded {}",
        }
        with self._database.transaction() as transaction:
            before = self._selected(selection)
            said = words[decision].replace("{}", counted(len(before), self._noun), 1)
            self._act(transaction, tab, said, before, decision=decision, label=label)

    def move(self, tab: str, selection: Selection, target: int | None) -> None:
        """Into that cluster, or into a new one. Sorting again then leaves the cluster as it is."""
        with self._database.transaction() as transaction:
            before = self._selected(selection)
            moved = counted(len(before), self._noun)
            if target is None:
                target = transaction.execute("INSERT INTO clusters VALUES (NULL, NULL)").lastrowid
            elif target > 0 and (members := self._states(f"cluster = ? AND {WAITING}", target)):
                before |= members
            else:
                raise ConflictError(CHANGED)
            said = f"Moved {moved}" if selection.items else "Merged two clusters"
            self._act(transaction, tab, said, before, cluster=target, pinned=1)

    def restore(self, tab: str, decision: Decision, label: str | None) -> None:
        with self._database.transaction() as transaction:
            before = self._states("decision = ? AND label IS ?", decision, label)
            if not before:
                raise ConflictError(CHANGED)
            said = f"Sent back {counted(len(before), self._noun)}"
            self._act(transaction, tab, said, before, decision=None, label=None)

    def last_action(self, tab: str) -> sqlite3.Row | None:
        query = "SELECT number, words FROM actions WHERE tab = ? ORDER BY number DESC LIMIT 1"
        return next(iter(self._database.rows(query, tab)), None)

    def undo(self, tab: str) -> None:
        """A step that can no longer be undone is forgotten, so that it blocks no earlier one."""
        with self._database.transaction() as transaction:
            if not (action := self.last_action(tab)):
                raise RefusalError("There is nothing to undo.")
            step = "FROM actions WHERE number = ?"
            changes = json.loads(self._database.value(f"SELECT changes {step}", action["number"]))
            transaction.execute(f"DELETE {step}", [action["number"]])
            before = {int(number): state for number, state in changes["before"].items()}
            after = changes["after"]
            now = self._states(f"number IN {among(list(before))}")
            is_untouched = all(
                s[key] == value for s in now.values() for key, value in after.items()
            )
            for number in now if is_untouched else []:
                self._set(transaction, [number], {key: before[number][key] for key in after})
        if not (now and is_untouched):
            raise ConflictError("That cannot be undone: these have changed since.")

    def _selected(self, selection: Selection) -> States:
        if selection.cluster is not None:
            members = f"cluster = ? AND {WAITING}"
            token = self._database.value(
                f"SELECT {TOKEN} FROM items WHERE {members}", selection.cluster
            )
            if token != selection.token:
                raise ConflictError(CHANGED)
            return self._states(members, selection.cluster)
        found = self._states(f"number IN {among(list(selection.items))} AND {WAITING}")
        if not found or {n: state["cluster"] for n, state in found.items()} != selection.items:
            raise ConflictError(CHANGED)
        return found

    def _states(self, condition: str, *values: Any) -> States:
        rows = self._database.rows(f"SELECT * FROM items WHERE {condition}", *values)
        return {row["number"]: {key: row[key] for key in _STATE} for row in rows}

    def _act(
        self, transaction: sqlite3.Connection, tab: str, words: str, before: States, **after: Any
    ) -> None:
        self._set(transaction, list(before), after)
        changes = json.dumps({"before": before, "after": after})
        number = transaction.execute(
            "INSERT INTO actions VALUES (NULL, ?, ?, ?)", (tab, words, changes)
        ).lastrowid
        transaction.execute("DELETE FROM actions WHERE number <= ? - ?", (number, _MAX_ACTIONS))

    def _set(
        self, transaction: sqlite3.Connection, numbers: Sequence[int], values: dict[str, Any]
    ) -> None:
        # What is no longer decided returns to the queue, even if the live version has learned it.
        if "decision" in values and values["decision"] is None:
            values = {**values, "settled": 0}
        columns = ", ".join(f"{key} = ?" for key in values)
        transaction.execute(
            f"UPDATE items SET {columns} WHERE number IN {among(numbers)}", list(values.values())
        )
