"""Each tab's steps, which that tab can undo and redo while nobody else has touched their items."""

import json
import sqlite3
from collections import defaultdict
from typing import Any, NamedTuple

from openset.serving.limits import ConflictError
from openset.serving.store.database import Database, among

Snapshot = dict[int, dict[str, Any]]  # columns, by item
_COLUMNS = "decision", "label", "cluster", "pinned", "position"
_MAX_STEPS = 200
# Undo takes the last step that stands, and Redo the first that was undone.
_NEXT = "FROM actions WHERE tab = ? AND is_undone = ?2 ORDER BY iif(?2, number, -number) LIMIT 1"


class Step(NamedTuple):
    number: int
    words: str


class Steps:
    def __init__(self, database: Database) -> None:
        self._database = database

    def snapshot(self, condition: str, *values: Any) -> Snapshot:
        query = f"SELECT number, {', '.join(_COLUMNS)} FROM items WHERE {condition}"
        rows = self._database.rows(query, *values)
        return {number: dict(zip(_COLUMNS, row, strict=True)) for number, *row in rows}

    def take(
        self,
        transaction: sqlite3.Connection,
        tab: str,
        words: str,
        before: Snapshot,
        each: Snapshot | None = None,
        **after: Any,
    ) -> None:
        """All the items get the values `after`, and some get those of `each` too."""
        changes = {"before": before, "after": after, "each": each or {}}
        _write(transaction, before, _after(changes))
        if not tab:  # a program's steps have no Undo, and must not crowd out a reviewer's
            return
        transaction.execute("DELETE FROM actions WHERE tab = ? AND is_undone", [tab])
        number = transaction.execute(
            "INSERT INTO actions VALUES (NULL, ?, ?, ?, 0)", (tab, words, json.dumps(changes))
        ).lastrowid
        transaction.execute("DELETE FROM actions WHERE number <= ? - ?", (number, _MAX_STEPS))

    def next(self, tab: str, *, redo: bool) -> Step | None:
        rows = self._database.rows(f"SELECT number, words {_NEXT}", tab, redo)
        return Step(*rows[0]) if rows else None

    def reverse(self, tab: str, number: int | None, *, redo: bool) -> None:
        """`number` is the step that the page showed, so that a repeated request takes no other.

        A step whose items have changed is forgotten, so that it blocks no other step.
        """
        with self._database.transaction() as transaction:
            step = self.next(tab, redo=redo)
            if step is None or number not in (None, step.number):
                raise ConflictError(f"There is nothing to {'redo' if redo else 'undo'}.")
            stored = self._database.value(
                "SELECT changes FROM actions WHERE number = ?", step.number
            )
            changes = json.loads(stored, object_hook=_with_numbers)
            sides = changes["before"], _after(changes)
            expected, wanted = sides if redo else sides[::-1]
            now = self.snapshot(f"number IN {among(list(expected))}")
            if now and all(_is_as(now[item], expected[item]) for item in now):
                _write(transaction, now, wanted)
                query = "UPDATE actions SET is_undone = ? WHERE number = ?"
                transaction.execute(query, (not redo, step.number))
                return
            transaction.execute("DELETE FROM actions WHERE number = ?", [step.number])
        raise ConflictError(
            f"That has changed since, perhaps in another tab, so it cannot be "
            f"{'redone' if redo else 'undone'}: {step.words}."
        )


def _is_as(row: dict[str, Any], expected: dict[str, Any]) -> bool:
    """Sorting may have given it another position within its cluster, which is no change."""
    return all(row[key] == value for key, value in expected.items() if key != "position")


def _with_numbers(mapping: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in mapping.items()}


def _after(changes: dict[str, Any]) -> Snapshot:
    each = changes.get("each", {})
    return {n: was | changes["after"] | each.get(n, {}) for n, was in changes["before"].items()}


def _write(transaction: sqlite3.Connection, now: Snapshot, wanted: Snapshot) -> None:
    by_columns = defaultdict(list)
    for number, row in now.items():
        if changed := {key: value for key, value in wanted[number].items() if row[key] != value}:
            by_columns[tuple(changed)].append((*changed.values(), number))
    for keys, rows in by_columns.items():
        columns = ", ".join(f"{key} = ?{place}" for place, key in enumerate(keys, 1))
        if keys[0] == "decision":
            # What is no longer decided returns to the queue, even if the live version has learned
            # it. A spot check returns to the checks, and keeps its verdict.
            columns += ", settled = settled AND (is_check OR ?1 NOTNULL)"
        transaction.executemany(f"UPDATE items SET {columns} WHERE number = ?", rows)
