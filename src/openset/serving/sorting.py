"""Keeps the queue in step with the live version, and sorts it into clusters."""

from collections import Counter

import numpy as np
import torch

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.model.classifier import OpenSetClassifier
from openset.openworld.merge_tree import STRAY
from openset.openworld.neighbour_tree import NeighbourTree
from openset.openworld.suggesting import Names, Suggester
from openset.serving.live import Live
from openset.serving.store.database import STRAYS, WAITING, Database
from openset.serving.store.rejects import Rejects

_LOOSE = f"{WAITING} AND NOT pinned"
_MOST_LINKED = 4000  # the rest join the nearest cluster, so that sorting takes seconds
_AT_ONCE = 32


class Sorter:
    def __init__(self, database: Database, rejects: Rejects, names: Names | None) -> None:
        self._database, self._rejects, self._names = database, rejects, names
        self._tree: tuple[object, NeighbourTree] | None = None  # with what it was made from

    def rejudge(self, live: Live) -> None:
        """What the live version knows leaves the queue, and what it does not comes back."""
        if isinstance(live.model, OpenSetClassifier):
            stale = f"version != {live.version.number}"
            numbers, embeddings = self._rejects.embeddings(stale, live.version.family)
            if numbers:
                verdicts = live.model.pipeline.judge(torch.from_numpy(embeddings))
                self._rejects.rejudge(live.model.name_verdicts(verdicts, numbers), live.version)
        self._rejects.unsort_other_families(live.version)

    def sort(self, live: Live, step: int) -> None:
        """A `step` of -1 gives fewer clusters than there are now, and 1 more."""
        self._embed_again(live)
        self.rejudge(live)
        numbers, vectors = self._rejects.embeddings(_LOOSE, live.version.family)
        if not numbers:
            return
        embeddings, source = torch.from_numpy(vectors), (live.version.number, numbers)
        if self._tree is None or self._tree[0] != source:
            self._tree = source, NeighbourTree(live.model, embeddings, most_linked=_MOST_LINKED)
        self._store(live, np.array(numbers), embeddings, self._cut(self._tree[1], step))

    def _cut(self, tree: NeighbourTree, step: int) -> Array:
        """Later sorts keep the reviewer's choice, as a multiple of the count that is found."""
        natural = tree.cut()
        found, fineness = max(1, int(natural.max()) + 1), self._database.setting("fineness") or 1
        count = max(1, round(found * fineness))
        if step:
            query = f"SELECT count(DISTINCT cluster) FROM items WHERE {_LOOSE} AND cluster > 0"
            now = self._database.value(query)
            count = tree.counts_beside(now)[step > 0] or max(1, now + step)
            with self._database.transaction():
                self._database.set("fineness", count / found)
        return natural if count == found else tree.cut(count)

    def _store(self, live: Live, numbers: Array, embeddings: torch.Tensor, clusters: Array) -> None:
        suggester = self.suggester(live)
        rows, found = live.model.task.prepare(embeddings), []
        for members in members_of(clusters):
            is_real = clusters[members[0]] != STRAY
            suggested = suggester.suggest(embeddings[members])[0] if suggester and is_real else None
            positions = (rows[members] - rows[members].mean(0)).norm(dim=1).tolist()
            found.append(
                (is_real, suggested, dict(zip(numbers[members].tolist(), positions, strict=True)))
            )
        with self._database.transaction() as transaction:
            before = dict(
                transaction.execute(f"SELECT number, cluster FROM items WHERE {_LOOSE}").fetchall()
            )
            sizes = Counter(before.values())
            for is_real, suggested, position_of in found:
                # A cluster that keeps most members keeps its number, and so its place on a page.
                ((old, shared),) = Counter(map(before.get, position_of)).most_common(1)
                cluster = old if old and old > 0 and 2 * shared > sizes[old] else None
                add = "REPLACE INTO clusters VALUES (?, ?)"
                cluster = (
                    transaction.execute(add, (cluster, suggested)).lastrowid if is_real else STRAYS
                )
                # What a reviewer has touched meanwhile stays where it is.
                transaction.executemany(
                    f"UPDATE items SET cluster = ?, position = ? WHERE number = ? AND {_LOOSE}",
                    [(cluster, position, number) for number, position in position_of.items()],
                )
            transaction.execute(
                "DELETE FROM clusters WHERE number NOT IN (SELECT cluster FROM items)"
            )

    def suggester(self, live: Live) -> Suggester | None:
        if self._names is None or not isinstance(live.model, OpenSetClassifier):
            return None
        return Suggester(live.model, self._names)

    def _embed_again(self, live: Live) -> None:
        """The rejects of a model with another backbone, and those that were recovered."""
        rows = self._database.rows(
            "SELECT number, digest FROM items JOIN embeddings ON item = number "
            "WHERE decision IS NULL AND family != ?",
            live.version.family,
        )
        for start in range(0, len(rows), _AT_ONCE):
            contents = {
                r["number"]: self._rejects.content(r["digest"])
                for r in rows[start : start + _AT_ONCE]
            }
            named = live.payloads.from_store(contents, {})
            judged = [(p, e) for p, e in live.model.judge_and_embed(named, None) if e is not None]
            self._rejects.rejudge([prediction for prediction, _ in judged], live.version)
            self._rejects.replace_embeddings({int(p.input): e for p, e in judged}, live.version)
