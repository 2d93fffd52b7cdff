"""The open store, with one part for each kind of record."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from openset.serving.store.backup import as_tar
from openset.serving.store.checks import Checks
from openset.serving.store.clusters import Clusters
from openset.serving.store.counts import Counts
from openset.serving.store.database import Database
from openset.serving.store.decisions import Decisions
from openset.serving.store.events import Events
from openset.serving.store.rejects import Rejects
from openset.serving.store.steps import Steps
from openset.serving.store.versions import Versions


@dataclass(frozen=True)
class Usage:
    is_writable: bool
    megabytes: float
    reject_megabytes: float
    limit_megabytes: float | None
    dropped: int
    is_dropping: bool
    last_dropped: str | None
    versions: int
    version_megabytes: float


class Store:
    """With `whole`, any number of rejects may wait. With `in_memory`, nothing is written."""

    def __init__(
        self, folder: Path, noun: str, megabytes: float | None, *, whole: bool, in_memory: bool
    ) -> None:
        with ExitStack() as stack:
            self._database = database = Database(folder, in_memory=in_memory)
            stack.callback(database.close)
            self.folder, self.in_memory, self.is_new = folder, in_memory, database.is_new
            self.noun = noun  # for one item, on the page
            self.steps, self.events = Steps(database), Events(database)
            self.versions, self.clusters = Versions(database), Clusters(database, self.steps)
            self.rejects, self.counts = Rejects(database, megabytes, whole=whole), Counts(database)
            self.checks = Checks(database, self.rejects)
            self.decisions = Decisions(database, self.rejects, self.steps, noun)
            stack.callback(self.rejects.close)
            stack.callback(self.counts.flush)
            self.close = stack.pop_all().close

    def input_kind(self) -> str | None:
        """Images, or rows with certain columns. A store holds one kind."""
        kind: str | None = self._database.setting("kind")
        return kind

    def set_input_kind(self, kind: str) -> None:
        with self._database.transaction():
            self._database.set("kind", kind)

    def backup(self) -> Iterator[bytes]:
        self.counts.flush()
        return as_tar(self._database)

    def make_read_only(self) -> None:
        """From here on a change fails, rather than seem to be saved."""
        self._database.rows("PRAGMA query_only = ON")

    def usage(self) -> Usage:
        rejects, versions = self.rejects, self.versions
        return Usage(
            is_writable=not self.in_memory,
            megabytes=rejects.megabytes + versions.megabytes,
            reject_megabytes=rejects.megabytes,
            limit_megabytes=rejects.limit_megabytes,
            dropped=rejects.dropped(),
            is_dropping=rejects.is_dropping,
            last_dropped=self._database.setting("last_dropped"),
            versions=len(versions.all()),
            version_megabytes=versions.megabytes,
        )
