"""The clusters of the items that wait for a reviewer."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from openset.serving.store.database import Database
from openset.serving.store.items import ITEM, STRAYS, TOKEN, UNSORTED, Item, State, is_in
from openset.serving.store.steps import Snapshot, Steps

_WAITING, _UNPINNED = is_in(State.WAITING), is_in(State.UNPINNED)
_SHEET = 12
_KEPT_CLUSTERS = 10_000


@dataclass(frozen=True)
class Cluster:
    number: int
    size: int
    token: str
    sheet: list[Item]  # from the most typical to the least, so that a mixed cluster looks mixed
    nearest: str | None
    nearest_share: float
    suggested: str | None
    is_pinned: bool


class Queue(NamedTuple):
    n_clusters: int
    unsorted: int
    clusters: list[Cluster]


class NewCluster(NamedTuple):
    distances: dict[int, float]  # from the centre, by item
    suggested: str | None
    is_strays: bool


class Clusters:
    def __init__(self, database: Database, steps: Steps) -> None:
        self._database, self._steps = database, steps

    def queue(self, most: int) -> Queue:
        """The largest clusters, then the strays and the items that are not sorted yet."""
        with self._database.lock:
            rows = self._database.rows(
                f"SELECT cluster, count(*) AS size, {TOKEN} FROM items WHERE {_WAITING} "
                "GROUP BY cluster ORDER BY size DESC, cluster"
            )
            real = [row for row in rows if row[0] > 0]
            others = [row for number in (STRAYS, UNSORTED) for row in rows if row[0] == number]
            unsorted = sum(size for number, size, _ in others if number == UNSORTED)
            return Queue(len(real), unsorted, [self._cluster(*r) for r in (*real[:most], *others)])

    def members(self, cluster: int, start: int, count: int) -> list[Item]:
        """The most typical member comes first."""
        return [Item(*row) for row in self._member_rows(cluster, start, count)]

    def count_unpinned(self) -> int:
        query = f"SELECT count(DISTINCT cluster) FROM items WHERE {_UNPINNED} AND cluster > 0"
        return int(self._database.value(query))

    def extra(self) -> int:
        """How many more clusters than are found the reviewer has asked for, of those that wait."""
        return int(self._database.setting("extra_clusters") or 0) if self.count_unpinned() else 0

    def announced(self) -> set[int]:
        """The items of the clusters that the webhook has been told of."""
        return set(json.loads(self._database.setting("announced") or "[]"))

    def set_announced(self, items: set[int]) -> None:
        with self._database.transaction():
            self._database.set("announced", json.dumps(sorted(items)))

    def replace(self, clusters: Sequence[NewCluster], extra: int, tab: str, words: str) -> None:
        """An item that a reviewer has touched meanwhile stays where it is."""
        with self._database.transaction() as transaction:
            now = self._steps.snapshot(_UNPINNED)
            before = {item: row["cluster"] for item, row in now.items()}
            sizes, each = Counter(before.values()), Snapshot()
            for distances, suggested, is_strays in clusters:
                # A cluster that keeps most members keeps its number, and so its place on a page.
                ((old, shared),) = Counter(map(before.get, distances)).most_common(1)
                kept = old if old and old > 0 and 2 * shared > sizes[old] else None
                add = "REPLACE INTO clusters VALUES (?, ?)", (kept, suggested)
                number = STRAYS if is_strays else transaction.execute(*add).lastrowid
                each |= {
                    item: {"cluster": number, "position": distance}
                    for item, distance in distances.items()
                    if item in now
                }
            moved = {item: now[item] for item in each if each[item]["cluster"] != before[item]}
            # Only a move is a step. A new place within the same cluster needs no Undo.
            self._steps.take(transaction, "", words, {item: now[item] for item in each}, each)
            if moved:
                self._steps.take(transaction, tab, words, moved, {n: each[n] for n in moved})
            self._database.set("extra_clusters", extra)
            transaction.execute(  # Undo may bring a recent one back
                "DELETE FROM clusters WHERE number NOT IN (SELECT cluster FROM items) "
                f"AND number < (SELECT max(number) FROM clusters) - {_KEPT_CLUSTERS}"
            )

    def _cluster(self, number: int, size: int, token: str) -> Cluster:
        rows, count = self._member_rows(number, 0, size), min(_SHEET, size)
        sheet = [Item(*rows[step * (size - 1) // max(count - 1, 1)]) for step in range(count)]
        ((nearest, votes),) = self._database.rows(
            f"SELECT nearest, count(*) AS votes FROM items WHERE cluster = ? AND {_WAITING} "
            "GROUP BY nearest ORDER BY votes DESC LIMIT 1",
            number,
        )
        suggested = self._database.value("SELECT suggested FROM clusters WHERE number = ?", number)
        query = f"SELECT min(pinned) FROM items WHERE cluster = ? AND {_WAITING}"
        is_pinned = bool(self._database.value(query, number))
        return Cluster(number, size, token, sheet, nearest, votes / size, suggested, is_pinned)

    def _member_rows(self, cluster: int, start: int, count: int) -> list[tuple[int, str, str, int]]:
        query = f"SELECT {ITEM} FROM items WHERE cluster = ? AND {_WAITING}"
        order = "ORDER BY position, number LIMIT ? OFFSET ?"
        return self._database.rows(f"{query} {order}", cluster, count, start)
