"""Every model that the service has had, and which one is live."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from openset.errors import OpenSetError
from openset.model.evaluable import EvaluableModel
from openset.runtime.files import atomic_write
from openset.serving.limits import RefusalError
from openset.serving.store import model_files
from openset.serving.store.database import Database
from openset.serving.store.folder import CHOICE, MODELS, make_private
from openset.serving.store.items import LabelledItem, State, is_in

Renaming = Mapping[str, str | None]
_LABELLED = is_in(State.LABELLED)
_IN_RENAMING = "label IN (SELECT key FROM json_each(?1))"
_NEW_NAME = "(SELECT value FROM json_each(?1) WHERE key = label)"
# Why a decision was not learned. The page splits a list of these at commas.
SEEN = "the model was made from them already"
UNUSABLE = "their files cannot be read or one picture has two names"


class Version(NamedTuple):
    number: int
    id: str
    file: str  # within the store
    family: int
    created: float
    summary: dict[str, Any]  # for the page

    @property
    def is_export(self) -> bool:
        return self.file.endswith(".onnx")

    @property
    def renamed(self) -> Renaming:
        """Its parent's classes that it calls otherwise. None stands for one that it rejects."""
        renamed: Renaming = self.summary.get("renamed", {})
        return renamed

    @property
    def has_learned(self) -> bool:
        """Whether the version has learned anything since its model was given at a start."""
        return "from_version" in self.summary


def chained(renamings: Iterable[Renaming]) -> dict[str, str | None]:
    """One renaming that does all of these, in order."""
    whole: dict[str, str | None] = {}
    for step in renamings:
        whole = dict(step) | {old: now and step.get(now, now) for old, now in whole.items()}
    return whole


def learned_by(version: Version) -> str:
    """A condition on the items: the version has learned the decision that stands now."""
    lesson = f"version = {version.number} AND item = number AND lessons.label IS items.label"
    return f"coalesce({_LABELLED} AND EXISTS (SELECT 1 FROM lessons WHERE lessons.{lesson}), 0)"


def skipped_by(version: Version) -> str:
    """A column for the items: why the version cannot learn the decision, or NULL."""
    return f"(SELECT reason FROM skips WHERE item = number AND skips.version = {version.number})"


class Versions:
    def __init__(self, database: Database) -> None:
        self._database, self.megabytes = database, 0.0
        # The choice has a file of its own, so that it outlasts the database.
        self._choice: dict[str, str] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._choice = dict(json.loads((database.folder / CHOICE).read_bytes()))
        self._measure()

    def all(self) -> list[Version]:
        rows = self._database.rows("SELECT * FROM versions ORDER BY number")
        return [Version(*[*row, json.loads(summary)]) for *row, summary in rows]

    def get(self, number: int) -> Version:
        if found := [version for version in self.all() if version.number == number]:
            return found[0]
        raise RefusalError(f"there is no version {number}")

    def find(self, model: EvaluableModel) -> Version | None:
        """A checkpoint and its export have the same ID, and are two versions."""
        key = model.id, model_files.as_classifier(model) is None
        return next((v for v in self.all() if (v.id, v.is_export) == key), None)

    def path(self, version: Version) -> Path:
        return self._database.folder / version.file

    def load(self, version: Version, device: str) -> EvaluableModel:
        return model_files.load(self.path(version), device)

    def whole_file(self, version: Version) -> bytes:
        return model_files.whole_file(self.path(version))

    def lineage(self, version: Version) -> list[Version]:
        """The version, the one that it was made from, and so on."""
        by_number, found = {one.number: one for one in self.all()}, [version]
        while found[-1].has_learned:
            found.append(by_number[found[-1].summary["from_version"]])
        return found

    def renaming_since(
        self, version: Version, until: Version | None = None
    ) -> dict[str, str | None]:
        """By the edits that `until`, or the live version, has and the version lacks."""
        last = until or self.chosen("live") or version
        earlier = {one.number for one in self.lineage(self.get(version.number))}
        later = (
            v for v in reversed(self.lineage(self.get(last.number))) if v.number not in earlier
        )
        return chained(one.renamed for one in later)

    def follow_edits(self, left: Version, live: Version) -> None:
        """The decisions take the names that the new live version has for their classes."""
        undone, done = self.renaming_since(live, left), self.renaming_since(left, live)
        decision = "decision = iif({0} ISNULL, 'reject', 'name'), label = {0}"
        lesson = "(SELECT label FROM lessons WHERE version = ?2 AND item = number)"
        with self._database.transaction() as transaction:
            if undone:  # only a lesson says which of two merged classes an item was of
                transaction.execute(
                    f"UPDATE items SET {decision.format(lesson)} WHERE {_LABELLED} AND EXISTS "
                    f"(SELECT 1 FROM json_each(?1) WHERE key = {lesson} AND value IS items.label)",
                    (json.dumps(undone), live.number),
                )
            if done:
                renamed = f"UPDATE items SET {decision.format(_NEW_NAME)} WHERE {_IN_RENAMING}"
                transaction.execute(renamed, [json.dumps(done)])

    def chosen(self, role: Literal["live", "given"]) -> Version | None:
        """The live version, or the one that the last start was given."""
        if self._choice:
            return next((v for v in self.all() if v.file == self._choice.get(role)), None)
        number = self._database.setting(role)  # where format 1 has it
        return next((v for v in self.all() if v.number == number), None)

    def is_live(self, path: Path) -> bool:
        """This also works for a file that the database does not list."""
        return path == self._database.folder / self._choice.get("live", "")

    def choose(self, **roles: Version) -> None:
        choice = self._choice | {role: version.file for role, version in roles.items()}
        if choice != self._choice and not self._database.in_memory:
            with atomic_write(path := self._database.folder / CHOICE, text=True) as out:
                json.dump(choice, out)
            make_private(path)
            with suppress(sqlite3.Error):
                self._database.write("DELETE FROM settings WHERE key IN ('live', 'given')", ())
        self._choice = choice

    def unlearned(self, version: Version, renamed: Renaming | None = None) -> list[LabelledItem]:
        """The decisions that the version has not learned, and may learn.

        `renamed` leads from the version's names to those that the decisions have.
        """
        items = self._items(
            f"{_LABELLED} AND NOT {learned_by(version)} AND {skipped_by(version)} ISNULL"
        )
        learned = self._under_other_names(version, renamed or {})
        return [item for item in items if item not in learned]

    def _under_other_names(self, version: Version, renamed: Renaming) -> set[LabelledItem]:
        """The decisions that the version has learned, before their classes were renamed."""
        query = f"SELECT item, {_NEW_NAME} FROM lessons WHERE {_IN_RENAMING} AND version = ?2"
        if not renamed:
            return set()
        lessons = self._database.rows(query, json.dumps(renamed), version.number)
        return {LabelledItem(*row) for row in lessons} & {*self._items(_LABELLED)}

    def repeatable_items(self, version: Version) -> list[LabelledItem] | None:
        """All items that the version has learned, or None if some cannot be learned again."""
        rows = self._items(learned_by(version))
        query = "SELECT count(*) FROM lessons WHERE version = ?"
        is_lost = any(v.has_learned and v.summary.get("recovered") for v in self.lineage(version))
        return None if is_lost or len(rows) < self._database.value(query, version.number) else rows

    def withdrawn(self, version: Version, renamed: Renaming | None = None) -> int:
        """How many of the decisions that it learned have been taken back or changed since."""
        learned = self._database.value(
            "SELECT count(*) FROM lessons WHERE version = ? AND NOT is_deleted", version.number
        )
        standing = self._database.value(f"SELECT count(*) FROM items WHERE {learned_by(version)}")
        return int(learned - standing) - len(self._under_other_names(version, renamed or {}))

    def is_up_to_date(self, version: Version) -> bool:
        return not (self.unlearned(version) or self.withdrawn(version))

    def skipped(self, version: Version) -> dict[str, int]:
        query = "SELECT reason, count(*) FROM skips WHERE version = ? GROUP BY reason"
        return dict(self._database.rows(query, version.number))

    def skip(self, version: Version, reasons: Mapping[int, str]) -> None:
        self._database.write(
            f"REPLACE INTO skips SELECT number, ?, ? FROM items WHERE number = ? AND {_LABELLED}",
            *((version.number, reason, number) for number, reason in reasons.items()),
        )

    def correct_learned(self, version: Version, classes: Sequence[str]) -> None:
        """Format 1 also listed what Learn had left out, even whole classes."""
        unknown = "label NOT IN (SELECT value FROM json_each(?))"
        values = version.number, json.dumps(list(classes))
        self._database.write(f"DELETE FROM lessons WHERE version = ? AND {unknown}", values)

    def add(
        self,
        model: EvaluableModel,
        summary: Mapping[str, Any],
        *,
        parent: Version | None = None,
        learned: Sequence[LabelledItem] = (),
        same_family: bool = False,
    ) -> Version:
        """With `same_family`, the model gives the same embeddings as its `parent`."""
        folder = self._database.folder / MODELS / f"{model.id}-{uuid4().hex[:8]}"
        bases = [self.path(version) for version in self.all()]
        if self._database.in_memory:
            path = folder / model_files.whole_name(model)
        else:
            path = model_files.write(model, folder, bases)
        return self.register(path, model.id, summary, parent, learned, same_family=same_family)

    def register(
        self,
        path: Path,
        model_id: str,
        summary: Mapping[str, Any],
        parent: Version | None,
        learned: Sequence[LabelledItem] = (),
        *,
        same_family: bool,
        created: float | None = None,
    ) -> Version:
        """The new version inherits the items that its `parent` has learned or skipped."""
        summary = {**summary, **({"from_version": parent.number} if parent else {})}
        file = path.relative_to(self._database.folder).as_posix()
        with self._database.transaction() as transaction:
            values = model_id, file, created or time.time(), json.dumps(summary)
            number = transaction.execute(
                "INSERT INTO versions VALUES (NULL, ?, ?, 0, ?, ?)", values
            ).lastrowid
            family = parent.family if parent and same_family else number
            transaction.execute("UPDATE versions SET family = ? WHERE number = ?", (family, number))
            for inherited in (
                "INSERT INTO lessons SELECT ?, item, label, is_deleted FROM lessons",
                "INSERT INTO skips SELECT item, ?, reason FROM skips",
            ):
                origin = parent and parent.number
                transaction.execute(f"{inherited} WHERE version = ?", (number, origin))
            if renamed := summary.get("renamed"):
                transaction.execute(
                    f"UPDATE lessons SET label = {_NEW_NAME} WHERE {_IN_RENAMING} AND version = ?2",
                    (json.dumps(renamed), number),
                )
            rows = [(number, *item) for item in learned]
            transaction.executemany(
                "REPLACE INTO lessons VALUES (?1, ?2, ?3, ?2 NOT IN (SELECT number FROM items))",
                rows,
            )
        self._measure()
        return self.all()[-1]

    def delete(self, version: Version) -> None:
        if version in (self.chosen("live"), self.chosen("given")):
            raise RefusalError("The live version stays, and so does the service's own MODEL.")
        for other in self.all():
            is_origin = not version.has_learned and version in self.lineage(other)[1:]
            with suppress(OpenSetError):  # a damaged file needs nothing
                is_origin |= model_files.base_of(self.path(other)) == self.path(version)
            if is_origin:
                raise RefusalError(f"Version {other.number} needs this one. Delete that first.")
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path(version).parent)
        self.forget(version)

    def forget(self, version: Version) -> None:
        """The version's children become children of its parent."""
        version = self.get(version.number)
        origin = {"from_version": version.summary["from_version"]} if version.has_learned else {}
        children = [v for v in self.all() if v.summary.get("from_version") == version.number]
        with self._database.transaction() as transaction:
            for child in children:
                summary = child.summary
                del summary["from_version"]
                if version.renamed:
                    summary["renamed"] = chained([version.renamed, child.renamed])
                if version.summary.get("recovered"):
                    summary["recovered"] = True
                elif "examples" in summary:
                    summary["examples"] += version.summary.get("examples", 0)
                transaction.execute(
                    "UPDATE versions SET summary = ? WHERE number = ?",
                    (json.dumps(summary | origin), child.number),
                )
            # With nothing to start again from, a learned decision cannot be taken back.
            for one in [version] if origin else [version, *children]:
                transaction.execute("DELETE FROM lessons WHERE version = ?", [one.number])
            transaction.execute("DELETE FROM skips WHERE version = ?", [version.number])
            transaction.execute("DELETE FROM versions WHERE number = ?", [version.number])
        self._measure()

    def _items(self, condition: str) -> list[LabelledItem]:
        query = f"SELECT number, label FROM items WHERE {condition} ORDER BY number"
        return [LabelledItem(*row) for row in self._database.rows(query)]

    def _measure(self) -> None:
        files = (self._database.folder / MODELS).glob("*/[!.]*")
        self.megabytes = sum(file.stat().st_size for file in files) / 1e6
