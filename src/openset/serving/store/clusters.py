"""The clusters of the items that wait for a reviewer."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from openset.serving.store.database import Database
from openset.serving.store.items import ITEM, STRAYS, TOKEN, UNSORTED, Item, State, is_in

_WAITING, _UNPINNED = is_in(State.WAITING), is_in(State.UNPINNED)
_SHEET = 12


@dataclass(frozen=True)
class Cluster:
    number: int
    size: int
    token: str
    sheet: list[Item]  # from the most typical to the least, so that a mixed cluster looks mixed
    nearest: str | None
    nearest_share: float
    suggested: str | None


class Queue(NamedTuple):
    n_clusters: int
    unsorted: int
    clusters: list[Cluster]


class NewCluster(NamedTuple):
    distances: dict[int, float]  # from the centre, by item
    suggested: str | None
    is_strays: bool


class Clusters:
    def __init__(self, database: Database) -> None:
        self._database = database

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

    def fineness(self) -> float:
        """The reviewer's choice of how many clusters, as a multiple of the count that is found."""
        return float(self._database.setting("fineness") or 1)

    def set_fineness(self, fineness: float) -> None:
        with self._database.transaction():
            self._database.set("fineness", fineness)

    def announced(self) -> set[int]:
        """The items of the clusters that the webhook has been told of."""
        return set(json.loads(self._database.setting("announced") or "[]"))

    def set_announced(self, items: set[int]) -> None:
        with self._database.transaction():
            self._database.set("announced", json.dumps(sorted(items)))

    def replace(self, clusters: Sequence[NewCluster]) -> None:
        """An item that a reviewer has touched meanwhile stays where it is."""
        with self._database.transaction() as transaction:
            query = f"SELECT number, cluster FROM items WHERE {_UNPINNED}"
            before = dict(transaction.execute(query).fetchall())
            sizes = Counter(before.values())
            for distances, suggested, is_strays in clusters:
                # A cluster that keeps most members keeps its number, and so its place on a page.
                ((old, shared),) = Counter(map(before.get, distances)).most_common(1)
                kept = old if old and old > 0 and 2 * shared > sizes[old] else None
                add = "REPLACE INTO clusters VALUES (?, ?)", (kept, suggested)
                number = STRAYS if is_strays else transaction.execute(*add).lastrowid
                transaction.executemany(
                    f"UPDATE items SET cluster = ?, position = ? WHERE number = ? AND {_UNPINNED}",
                    [(number, distance, item) for item, distance in distances.items()],
                )
            transaction.execute(
                "DELETE FROM clusters WHERE number NOT IN (SELECT cluster FROM items)"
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
        return Cluster(number, size, token, sheet, nearest, votes / size, suggested)

    def _member_rows(self, cluster: int, start: int, count: int) -> list[tuple[int, str, str, int]]:
        query = f"SELECT {ITEM} FROM items WHERE cluster = ? AND {_WAITING}"
        order = "ORDER BY position, number LIMIT ? OFFSET ?"
        return self._database.rows(f"{query} {order}", cluster, count, start)
