"""How many inputs came and were rejected, over time."""

import math
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

from openset.serving.store.database import Database

_STEP = 10  # seconds
_KEPT = 30 * 24 * 3600
_MAX_BARS = 60


@dataclass(frozen=True)
class Bar:
    start: int
    inputs: int
    rejected: int
    caught: int  # by the catch-all; these are among the rejected
    promised: float


@dataclass(frozen=True)
class History:
    seconds: int  # of one bar
    now: float  # by the service's clock, which a browser's need not match
    bars: list[Bar]


class Counts:
    """The current step is in memory, so that counting waits for no disk."""

    def __init__(self, database: Database) -> None:
        self._database, self._adding = database, Lock()
        self._open: dict[tuple[int, float], tuple[int, int, int]] = {}

    def add(self, inputs: int, rejected: int, caught: int, promised: float | None) -> bool:
        """Returns whether this ended a step, so that it is time to `flush`."""
        key = int(time.time()) // _STEP * _STEP, promised or 0
        with self._adding:
            has_ended = bool(self._open) and key not in self._open
            before = self._open.get(key, (0, 0, 0))
            self._open[key] = before[0] + inputs, before[1] + rejected, before[2] + caught
        return has_ended

    def flush(self) -> None:
        with self._adding:
            rows, self._open = [(*key, *counts) for key, counts in self._open.items()], {}
        if rows:
            with suppress(sqlite3.Error), self._database.transaction() as transaction:
                transaction.executemany(
                    "INSERT INTO counts VALUES (?, ?, ?, ?, ?) ON CONFLICT (moment, promised) "
                    "DO UPDATE SET inputs = inputs + excluded.inputs, "
                    "rejected = rejected + excluded.rejected, caught = caught + excluded.caught",
                    rows,
                )
                transaction.execute("DELETE FROM counts WHERE moment < ?", [time.time() - _KEPT])

    def has_any(self) -> bool:
        return bool(self._open or self._database.rows("SELECT 1 FROM counts LIMIT 1"))

    def history(self, seconds: int) -> History:
        """The last `seconds` at most, in bars of equal time. A bar without inputs is left out."""
        self.flush()
        query = "SELECT min(moment) FROM counts WHERE moment >= ?"
        if (first := self._database.value(query, (now := time.time()) - seconds)) is None:
            return History(_STEP, now, [])
        width = _STEP * math.ceil((max(0, now - first) + _STEP) / _STEP / _MAX_BARS)
        bars = self._database.rows(
            "SELECT moment - (moment - ?) % ? AS start, sum(inputs), sum(rejected), sum(caught), "
            "sum(promised * inputs) / sum(inputs) "
            "FROM counts WHERE moment >= ? GROUP BY start ORDER BY start",
            first,
            width,
            first,
        )
        return History(width, now, [Bar(*bar) for bar in bars])
