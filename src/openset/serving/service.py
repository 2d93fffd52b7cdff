"""The running service, without HTTP: the live model, the store, and the work in the background."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.loading import load_evaluable
from openset.model.evaluable import EvaluableModel
from openset.monitoring.drift import Observation
from openset.openworld.suggesting import Names
from openset.runtime.files import StrPath
from openset.runtime.messages import log
from openset.serving.background import BackgroundJob
from openset.serving.batching import Batcher, Result
from openset.serving.clustering import Clusterer, refresh_verdicts
from openset.serving.keeping import Keeper
from openset.serving.learning import learn_decisions
from openset.serving.limits import ConflictError, RefusalError
from openset.serving.live import LiveModel
from openset.serving.metrics import Metrics
from openset.serving.readers import Readers
from openset.serving.startup import first_live, recover
from openset.serving.store.database import explaining_failure
from openset.serving.store.folder import is_disk_full
from openset.serving.store.items import State
from openset.serving.store.rejects import is_answered
from openset.serving.store.store import Store
from openset.serving.store.versions import Version


class Service:
    """The service owns the store. With `for_review`, a changed model always goes live."""

    def __init__(
        self,
        model: EvaluableModel,
        store: Store,
        keep_images: bool,
        names: Names | None,
        device: str,
        for_review: bool,
    ) -> None:
        self.store, self.keeps_images, self._device = store, keep_images, device
        self.metrics, self._switching = Metrics(), Lock()
        self.sorting, self.learning = BackgroundJob("Sorting"), BackgroundJob("Learning")
        self.learned: Version | None = None  # the version that the last Learn made
        with ExitStack() as stack:
            stack.callback(store.close)
            recover(store, model)
            self.live = live = first_live(model, store, device, insist=for_review)
            live.suggester(names)  # names that cannot serve are refused at once
            readers = Readers()
            self.batcher = Batcher(readers, self.metrics.batches.observe)
            self._keeper = Keeper(store, readers, self._follow_switch)
            self._clusterer = Clusterer(store, names, self.batcher)
            for part in (self.batcher, self._keeper, readers):
                stack.callback(part.close)
            for job in (self.sorting, self.learning):
                stack.callback(job.wait)
            if not for_review:
                # With a GPU, the interpreter's lock is what limits the service.
                if live.payloads.is_instant and live.model.runtime.batches_ahead:
                    readers.start_workers(live.payloads.decode)
                self.batcher.call(live.warm_up)
            refresh_verdicts(store, live, self.batcher)
            if store.in_memory:
                store.make_read_only()
            self.close = stack.pop_all().close

    def record(
        self, live: LiveModel, samples: Sequence[Sample], results: Sequence[Result]
    ) -> Future[list[str]] | None:
        """Counts the inputs, and begins to keep any rejects that call for a review. Never blocks.

        The future gives the digests of those rejects. An answer waits for it, so that every
        answered reject is on the disk.
        """
        scored = [
            (s, p, row)
            for s, (p, row) in zip(samples, results, strict=True)
            if row is not None and not p.error
        ]
        rejected = [(s, p, row) for s, p, row in scored if p.status == "unknown"]
        if scored and self.store.counts.add(len(scored), len(rejected), live.promised):
            self._keeper.save_counts()
        live.observe(Observation(*result) for result in results)
        for prediction, _ in results:
            self.metrics.predictions(prediction.status).inc()
        # An input that the catch-all takes needs no review, so it is not kept.
        unanswered = [(s, p, row) for s, p, row in rejected if not is_answered(p)]
        return self._keeper.submit(live, unanswered) if unanswered and self.keeps_images else None

    def status(self) -> dict[str, Any]:
        live = self.live
        about = {key: live.version.summary[key] for key in ("id", "parent", "made_by")}
        return {
            "model": {
                **about,
                "version": live.version.number,
                "classes": live.model.classes,
                "reject_rate": live.promised,
                "can_learn": not live.version.is_export,
            },
            "drift": live.drift().as_dict(),
            "waiting": self.store.rejects.count(State.WAITING),
            "store": {"keeps_images": self.keeps_images, **vars(self.store.usage())},
        }

    def sort(self, step: int = 0) -> None:
        self.sorting.start(partial(self._clusterer.cluster, self.live, step))

    def learn(self) -> None:
        if self.live.version.is_export:
            raise RefusalError("An ONNX file cannot learn. Serve its .ckpt file with this store.")
        if self.store.versions.is_up_to_date(self.live.version):
            raise RefusalError("There is nothing new to learn. Name a cluster first.")
        self.learning.start(self.learn_now)

    def learn_now(self) -> Version:
        self.learned = learn_decisions(self.store, self.live.version, self._device)
        return self.learned

    def go_live(self, number: int) -> None:
        """The old version answers until the new one is ready, and finishes what it has begun."""
        with self._switching:
            version = self.store.versions.get(number)
            live = LiveModel(version, self.store.versions.load(version, self._device))
            self.batcher.call(live.warm_up)
            self.store.versions.correct_learned(version, live.model.classes)
            self.store.versions.choose(live=version)
            self.live, self.learned = live, None
            refresh_verdicts(self.store, live, self.batcher)
        log.info("Version %d, the model %s, is live.", number, version.id)

    def delete_version(self, number: int) -> None:
        with self._switching:
            if self.learning.state["busy"]:
                raise ConflictError("Learning is under way. Delete the version when that is done.")
            self.store.versions.delete(self.store.versions.get(number))
            if self.learned and self.learned.number == number:
                self.learned = None

    def _follow_switch(self, rejecting: LiveModel) -> None:
        if rejecting is not self.live:  # another version went live during those requests
            refresh_verdicts(self.store, self.live, self.batcher)


def open_service(
    model: StrPath,
    folder: Path,
    megabytes: float | None,
    keep_images: bool,
    names: Names | None,
    device: str,
    *,
    for_review: bool = False,
) -> Service:
    if megabytes is not None and not 0 < megabytes < 1e12:
        raise OpenSetError("the store's size is a number of megabytes above 0")
    loaded = load_evaluable(model, device)
    loaded.report_device()

    def start(*, in_memory: bool) -> Service:
        with explaining_failure(folder):
            noun = loaded.modality.noun
            store = Store(folder, noun, megabytes, whole=for_review, in_memory=in_memory)
            return Service(loaded, store, keep_images, names, device, for_review)

    try:
        return start(in_memory=False)
    except OpenSetError as error:
        if for_review or not is_disk_full(error):
            raise
    log.warning(
        "The disk of %s is full. The service predicts, but keeps no reject and saves no decision "
        "until you make room and start it again.",
        folder,
    )
    return start(in_memory=True)
