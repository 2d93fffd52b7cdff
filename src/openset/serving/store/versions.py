"""Every model that the service has had, and which one is live."""

import json
import shutil
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from openset.serving.limits import RefusalError
from openset.serving.store.database import Database

_FOLDER = "models"
_TAUGHT = "decision IN ('name', 'reject')"


class Version(NamedTuple):
    number: int
    id: str
    file: str  # within the store
    family: int
    created: float
    summary: dict[str, Any]  # for the page


def learned_by(version: Version) -> str:
    """A condition on the items: the version was taught the decision that stands now."""
    lesson = f"version = {version.number} AND item = number AND lessons.label IS items.label"
    return f"coalesce({_TAUGHT} AND EXISTS (SELECT 1 FROM lessons WHERE lessons.{lesson}), 0)"


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database
        kept = {self.path(version).parent for version in self.all()}
        for folder in (database.folder / _FOLDER).glob("[0-9a-f]" * 12 + "-" + "[0-9a-f]" * 8):
            if folder not in kept:
                shutil.rmtree(folder)

    def all(self) -> list[Version]:
        rows = self._database.rows("SELECT * FROM versions ORDER BY number")
        return [Version(**{**row, "summary": json.loads(row["summary"])}) for row in rows]

    def get(self, number: int) -> Version:
        if found := [version for version in self.all() if version.number == number]:
            return found[0]
        raise RefusalError(f"there is no version {number}")

    def find(self, model_id: str, suffix: str) -> Version | None:
        """A checkpoint and its export have the same ID, and are two versions."""
        return next((v for v in self.all() if v.id == model_id and v.file.endswith(suffix)), None)

    def path(self, version: Version) -> Path:
        return self._database.folder / version.file

    def live(self) -> Version:
        return self.get(self._database.setting("live"))

    def unlearned(self, version: Version) -> list[sqlite3.Row]:
        """The decisions that the version was not taught."""
        query = f"SELECT number, digest, label FROM items WHERE {_TAUGHT}"
        return self._database.rows(f"{query} AND NOT {learned_by(version)} ORDER BY number")

    def withdrawn(self, version: Version) -> int:
        """How many of its lessons have been taken back or changed since."""
        taught = self._database.value(
            "SELECT count(*) FROM lessons WHERE version = ?", version.number
        )
        standing = self._database.value(f"SELECT count(*) FROM items WHERE {learned_by(version)}")
        return int(taught - standing)

    def is_up_to_date(self, version: Version) -> bool:
        return not (self.unlearned(version) or self.withdrawn(version))

    def make_live(self, version: Version) -> None:
        with self._database.transaction():
            self._database.set("live", version.number)

    def add(
        self,
        model_id: str,
        suffix: str,
        write: Callable[[Path], None],
        summary: Mapping[str, Any],
        *,
        parent: Version | None = None,
        lessons: Sequence[tuple[int, str | None]] = (),
    ) -> Version:
        """`write` makes the file. One without a `parent` was given at the start, and goes live."""
        file = f"{_FOLDER}/{model_id}-{uuid4().hex[:8]}/model{suffix}"
        write(self._database.folder / file)
        with self._database.transaction() as transaction:
            values = model_id, file, time.time(), json.dumps(summary)
            number = transaction.execute(
                "INSERT INTO versions VALUES (NULL, ?, ?, 0, ?, ?)", values
            ).lastrowid
            family = parent.family if parent else number
            transaction.execute("UPDATE versions SET family = ? WHERE number = ?", (family, number))
            if parent:
                inherited = (
                    "INSERT INTO lessons SELECT ?, item, label FROM lessons WHERE version = ?"
                )
                transaction.execute(inherited, (number, parent.number))
                rows = [(number, *lesson) for lesson in lessons]
                transaction.executemany("INSERT INTO lessons VALUES (?, ?, ?)", rows)
            else:
                self._database.set("live", number)
        return self.all()[-1]
