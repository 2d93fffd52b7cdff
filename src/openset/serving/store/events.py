"""What Monitor remembers through a restart: the inputs' condition, and when versions went live."""

import json
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from openset.serving.store.database import Database


@dataclass(frozen=True)
class Switch:
    moment: float
    version: int


class Events:
    """A full disk must not stop the monitor, so a write may fail."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def monitor(self) -> dict[str, Any]:
        return dict(json.loads(self._database.setting("monitor") or "{}"))

    def set_monitor(self, state: dict[str, Any]) -> None:
        with suppress(sqlite3.Error), self._database.transaction():
            self._database.set("monitor", json.dumps(state))

    def note_live(self, version: int) -> bool:
        """Returns whether another version was live before."""
        last = self._database.value("SELECT version FROM switches ORDER BY rowid DESC LIMIT 1")
        if last != version:
            with suppress(sqlite3.Error):
                self._database.write("INSERT INTO switches VALUES (?, ?)", (time.time(), version))
        return last not in (None, version)

    def switches(self, seconds: float) -> list[Switch]:
        """The first version's start is no switch."""
        query = "SELECT moment, version FROM switches WHERE rowid > 1 AND moment >= ?"
        return [Switch(*row) for row in self._database.rows(query, time.time() - seconds)]
