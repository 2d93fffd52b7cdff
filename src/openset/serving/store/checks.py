"""Spot checks: inputs that are kept so that a reviewer can confirm or correct their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from openset.serving.store.database import Database, among
from openset.serving.store.items import State, is_in
from openset.serving.store.rejects import Rejects
from openset.serving.store.versions import Renaming

Kind = Literal["random", "near", "cluster"]
_CHECKS, _OPEN = "checks JOIN items ON item = number", is_in(State.TO_CHECK)
_SETTING = "spot_checks"


class NewCheck(NamedTuple):
    digest: str
    kind: Kind
    day: int
    priority: float  # of a day's checks of one kind, the lowest stay
    version: int
    answer: str | None  # None for unknown


class Held(NamedTuple):
    number: int
    kind: Kind
    priority: float
    is_open: bool


@dataclass(frozen=True)
class OpenCheck:
    number: int
    digest: str
    name: str
    answer: str | None


class Outcome(NamedTuple):
    version: int
    answer: str | None
    truth: str | None  # None for a negative


class Checks:
    def __init__(self, database: Database, rejects: Rejects) -> None:
        self._database, self._rejects = database, rejects

    def per_day(self) -> int:
        """As the page's switch has set it."""
        return int(self._database.setting(_SETTING) or 0)

    def set_per_day(self, count: int) -> None:
        with self._database.transaction():
            self._database.set(_SETTING, count)

    def of_day(self, day: int) -> list[Held]:
        query = f"SELECT number, kind, priority, {_OPEN} FROM {_CHECKS} WHERE day = ?"
        return [Held(*row) for row in self._database.rows(query, day)]

    def add(self, checks: Sequence[NewCheck]) -> None:
        """Of kept items. One that a reviewer has already touched stays where it is."""
        untouched = f"digest = ? AND {is_in(State.UNREVIEWED)}"
        with self._database.transaction() as transaction:
            for digest, *values in checks:
                query = (
                    f"REPLACE INTO checks SELECT number, ?, ?, ?, ?, ? FROM items WHERE {untouched}"
                )
                transaction.execute(query, (*values, digest))
                transaction.execute(f"UPDATE items SET is_check = 1 WHERE {untouched}", [digest])

    def drop(self, numbers: Sequence[int]) -> None:
        """Of those that are still open, a reject joins the queue, and any other is deleted."""
        chosen = f"number IN {among(numbers)} AND {_OPEN}"
        with self._database.lock:
            if answered := self._database.column(
                f"SELECT number FROM items WHERE {chosen} AND settled"
            ):
                self._rejects.delete(answered)
            with self._database.transaction() as transaction:
                transaction.execute(
                    f"DELETE FROM checks WHERE item IN (SELECT number FROM items WHERE {chosen})"
                )
                transaction.execute(f"UPDATE items SET is_check = 0 WHERE {chosen}")

    def open_before(self, day: int) -> list[int]:
        return self._database.column(
            f"SELECT number FROM {_CHECKS} WHERE day BETWEEN 1 AND ? AND {_OPEN}", day - 1
        )

    def open(self, most: int, renamed: Mapping[int, Renaming]) -> list[OpenCheck]:
        """Mixed by a hash, so that those which a reviewer gets to are a fair part of them.

        `renamed` leads from each version's names to the live version's.
        """
        query = f"SELECT number, digest, name, answer, checks.version FROM {_CHECKS} WHERE {_OPEN}"
        rows = self._database.rows(f"{query} ORDER BY day, digest LIMIT ?", most)
        checks = (
            OpenCheck(number, digest, name, renamed.get(version, {}).get(answer, answer))
            for number, digest, name, answer, version in rows
        )
        return sorted(checks, key=lambda one: one.answer or "")

    def outcomes(self) -> list[Outcome]:
        """Of the random checks that a reviewer has answered."""
        query = f"SELECT checks.version, answer, label FROM {_CHECKS} WHERE kind = 'random'"
        return [
            Outcome(*row) for row in self._database.rows(f"{query} AND {is_in(State.LABELLED)}")
        ]

    def random_items(self) -> set[int]:
        return set(self._database.column("SELECT item FROM checks WHERE kind = 'random'"))
