"""Keeps the review queue in step with the live version, and sorts the queue into clusters."""

import numpy as np
import torch

from openset.data.sample import Array
from openset.data.splits import members_of
from openset.openworld.merge_tree import STRAY
from openset.openworld.neighbour_tree import NeighbourTree
from openset.openworld.suggesting import Names
from openset.serving.batching import Batcher, Result
from openset.serving.limits import RefusalError
from openset.serving.live import LiveModel
from openset.serving.store.clusters import NewCluster
from openset.serving.store.decisions import Selection
from openset.serving.store.items import State
from openset.serving.store.store import Store

MOST_LINKED = 4000  # the rest join the nearest cluster, so that sorting takes seconds
_SORTED = {
    -1: "Sorted into fewer groups",
    0: "Sorted the new arrivals",
    1: "Sorted into more groups",
}
_EMBEDDED_AT_ONCE, _SCORED_AT_ONCE = 32, 1024  # predictions get their turn between the parts


def refresh_verdicts(store: Store, live: LiveModel, batcher: Batcher) -> None:
    """Items that the live version knows leave the queue, and items that it rejects come back."""
    numbers, vectors = store.rejects.embeddings(State.ANY, live.version, only_stale=True)
    predictions = []
    for start in range(0, len(numbers), _SCORED_AT_ONCE):
        part = slice(start, start + _SCORED_AT_ONCE)
        predictions += batcher.call(live.predict_embeddings, numbers[part], vectors[part])
    store.rejects.set_verdicts(predictions, live.version)
    store.rejects.unsort_other_families(live.version)


class Clusterer:
    def __init__(self, store: Store, names: Names | None, batcher: Batcher) -> None:
        self._store, self._names, self._batcher = store, names, batcher
        # With its version and its items.
        self._tree: tuple[object, NeighbourTree] | None = None

    def cluster(self, live: LiveModel, step: int, tab: str) -> None:
        """A `step` of -1 gives fewer clusters than there are now, and 1 more."""
        self._embed_again(live)
        refresh_verdicts(self._store, live, self._batcher)
        numbers, vectors = self._store.rejects.embeddings(State.UNPINNED, live.version)
        if not numbers:
            return
        embeddings, source = torch.from_numpy(vectors), (live.version.number, numbers)
        if self._tree is None or self._tree[0] != source:
            self._tree = source, NeighbourTree(live.model, embeddings, most_linked=MOST_LINKED)
        tree, clusters = self._tree[1], self._store.clusters
        found = max(1, int((cut := tree.cut()).max()) + 1)
        count = max(1, found + clusters.extra())
        if step:
            now = clusters.count_unpinned()
            count = tree.counts_beside(now)[step > 0] or max(1, now + step)
        cut = cut if count == found else tree.cut(count)
        new = self._described(live, np.array(numbers), embeddings, cut)
        clusters.replace(new, count - found, tab, _SORTED[step])

    def split(self, live: LiveModel, tab: str, selection: Selection) -> None:
        """Into the kinds that the cluster holds, or else into two."""
        members = self._store.decisions.selected(selection)
        numbers, vectors = self._store.rejects.embeddings(State.WAITING, live.version)
        rows = np.isin(numbers, list(members))
        embeddings = torch.from_numpy(vectors[rows])
        parts = []
        if len(embeddings) > 1:
            tree = NeighbourTree(live.model, embeddings, most_linked=MOST_LINKED)
            cut = cut if (cut := tree.cut()).max() > 0 else tree.cut(2)
            parts = self._described(live, np.array(numbers)[rows], embeddings, cut)
        if len(parts) < 2:
            raise RefusalError("These are too alike to split. Tick those that do not belong.")
        parts.sort(key=lambda part: -len(part.distances))
        self._store.decisions.split(tab, selection, [part.distances for part in parts])

    def _described(
        self, live: LiveModel, numbers: Array, embeddings: torch.Tensor, cut: Array
    ) -> list[NewCluster]:
        suggester = live.suggester(self._names)
        rows, found = live.model.task.prepare(embeddings), []
        for members in members_of(cut):
            is_real = cut[members[0]] != STRAY
            suggested = suggester.suggest(embeddings[members])[0] if suggester and is_real else None
            distances = (rows[members] - rows[members].mean(0)).norm(dim=1).tolist()
            by_item = dict(zip(numbers[members].tolist(), distances, strict=True))
            found.append(NewCluster(by_item, suggested, is_strays=not is_real))
        return found

    def _embed_again(self, live: LiveModel) -> None:
        """Embeds the rejects of a model with another backbone, and recovered rejects."""
        rejects = self._store.rejects
        numbers = rejects.of_other_families(live.version)
        for start in range(0, len(numbers), _EMBEDDED_AT_ONCE):
            contents = rejects.contents_of(numbers[start : start + _EMBEDDED_AT_ONCE])
            stream = live.model.predict_and_embed(live.payloads.from_store(contents, {}), None)
            results: list[Result] = self._batcher.call(list, stream)
            readable = [(p, e) for p, e in results if e is not None]
            rejects.set_verdicts([prediction for prediction, _ in readable], live.version)
            rejects.set_embeddings({int(p.input): e for p, e in readable}, live.version)
