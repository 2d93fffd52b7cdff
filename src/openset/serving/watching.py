"""Tells the webhook of each event, and looks for new clusters while nobody has the page open."""

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event, Thread

import numpy as np
import torch

from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.monitoring.drift import Drift
from openset.monitoring.tracker import Condition
from openset.openworld.merge_tree import STRAY
from openset.openworld.neighbour_tree import NeighbourTree
from openset.runtime.messages import log
from openset.runtime.threads import one_thread
from openset.serving.background import run_in_new_thread
from openset.serving.clustering import MOST_LINKED
from openset.serving.live import LiveModel
from openset.serving.store.items import State
from openset.serving.store.store import Store
from openset.serving.webhook import Webhook

SECONDS = 5.0
_SHARE_OF_TIME = 0.02  # that clustering may take


class Watcher:
    def __init__(
        self, url: str, cluster_size: int, store: Store, live: Callable[[], LiveModel]
    ) -> None:
        self._webhook, self._size, self._store, self._live = Webhook(url), cluster_size, store, live
        self._next_clustering, self._last_clustered = 0.0, 0
        self._closed = Event()
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._webhook.close()

    def went_live(self, live: LiveModel) -> None:
        self._post(live, "version.live", f"Version {live.version.number} is live.")

    def drift_changed(self, live: LiveModel, condition: Condition, drift: Drift) -> None:
        fields = {"cause": condition.cause, "change": condition.change, "promised": drift.promised}
        if condition.state == "changed":
            alarm = replace(drift, drifted=True, evidence=condition.evidence)
            text = " ".join(replace(alarm, cause=condition.cause, change=condition.change).lines)
            self._post(live, "drift.began", text, rejected=drift.rejected, **fields)
        else:
            text = "The inputs are back to normal."
            self._post(live, "drift.ended", text, rejected=drift.rejected, **fields)

    def _run(self) -> None:
        while not self._closed.wait(SECONDS):
            try:
                if time.monotonic() >= self._next_clustering:
                    self._watch_clusters(self._live())
            except Exception as error:  # the next look must still take place
                log.warning(
                    "Could not look for events: %s.",
                    error,
                    exc_info=not isinstance(error, OpenSetError),
                )

    def _watch_clusters(self, live: LiveModel) -> None:
        """It sorts for itself, since the page's clusters must not move under a reviewer's hands."""
        rejects, clusters = self._store.rejects, self._store.clusters
        if (latest := rejects.latest()) == self._last_clustered or not live.can_cluster:
            return
        self._last_clustered, start = latest, time.monotonic()
        numbers, vectors = rejects.embeddings(State.WAITING, live.version)
        announced = clusters.announced() & {*numbers}
        if 2 * (len(numbers) - len(announced)) <= self._size or len(numbers) < self._size:
            return
        for members in members_of(cut := run_in_new_thread(_cut, live, vectors), self._size):
            if cut[members[0]] == STRAY:
                continue
            items = {numbers[row] for row in members}
            if 2 * len(items & announced) < self._size:  # else it has only grown
                text = f"A new cluster of {len(items):,} rejects waits for a name."
                self._post(live, "cluster.new", text, size=len(items))
            announced |= items
        if not self._store.in_memory:
            clusters.set_announced(announced)
        self._next_clustering = start + (time.monotonic() - start) / _SHARE_OF_TIME

    def _post(self, live: LiveModel, event: str, text: str, **fields: object) -> None:
        self._webhook.post(
            event, text, version=live.version.number, model=live.version.id, **fields
        )


@one_thread()
def _cut(live: LiveModel, vectors: np.ndarray) -> np.ndarray:
    return NeighbourTree(live.model, torch.from_numpy(vectors), most_linked=MOST_LINKED).cut()
