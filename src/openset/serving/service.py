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
from openset.monitoring.drift import Drift
from openset.monitoring.tracker import Condition
from openset.openworld.suggesting import Names
from openset.runtime.files import StrPath
from openset.runtime.messages import log
from openset.serving.background import BackgroundJob, run_in_new_thread
from openset.serving.batching import Batcher, Result
from openset.serving.classes import edit_version
from openset.serving.clustering import Clusterer, refresh_verdicts
from openset.serving.drift_watch import DriftWatch
from openset.serving.estimates import estimates_by_version
from openset.serving.keeping import Keeper
from openset.serving.learning import class_name, learn_decisions
from openset.serving.limits import CLUSTER_SIZE, ConflictError, NoRoomError, RefusalError
from openset.serving.live import LiveModel
from openset.serving.metrics import Metrics
from openset.serving.readers import Readers
from openset.serving.spot_checks import SpotChecks
from openset.serving.startup import first_live, recover
from openset.serving.store.database import NO_ROOM, explaining_failure
from openset.serving.store.decisions import Selection
from openset.serving.store.folder import is_disk_full
from openset.serving.store.items import State
from openset.serving.store.rejects import is_answered
from openset.serving.store.store import Store
from openset.serving.store.versions import Version
from openset.serving.watching import Watcher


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
        name: str,
        spot_check: int | None = None,
        webhook: str | None = None,
        cluster_size: int = CLUSTER_SIZE,
    ) -> None:
        self.store, self.keeps_images, self._device = store, keep_images, device
        self.name = name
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
            per_day = store.checks.per_day() if spot_check is None else spot_check
            may_check = keep_images and not (for_review or store.in_memory)
            self.spot_checks = SpotChecks(store, self._keeper, per_day * may_check)
            stack.callback(self.spot_checks.close)
            self._watcher = None
            if webhook:
                self._watcher = Watcher(webhook, cluster_size, store, lambda: self.live)
                stack.callback(self._watcher.close)
            self.drift = DriftWatch(store, live, keep_images, self._on_drift)
            stack.callback(self.drift.close)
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
        # An input that the catch-all takes needs no review, so it is not kept.
        unanswered = [(s, p, row) for s, p, row in rejected if not is_answered(p)]
        counts = len(scored), len(rejected), len(rejected) - len(unanswered)
        if scored and self.store.counts.add(*counts, live.promised):
            self._keeper.save_counts()
        for prediction, _ in results:
            self.metrics.predictions(prediction.status).inc()
        if self.spot_checks.per_day:
            self.spot_checks.offer(live, scored)
        return self._keeper.submit(live, unanswered) if unanswered and self.keeps_images else None

    def keep_for_feedback(
        self, live: LiveModel, samples: Sequence[Sample], results: Sequence[Result]
    ) -> Future[list[str]]:
        """As `record`, for any verdict. Feedback is no part of the stream, so it is not counted."""
        scored = []
        for sample, (prediction, row) in zip(samples, results, strict=True):
            if row is None or prediction.error:
                raise RefusalError(f"input {sample.name}: {prediction.error}; nothing was saved")
            scored.append((sample, prediction, row))
        return self._keeper.submit(live, scored)

    def require_keeping(self) -> None:
        if not self.keeps_images:
            raise ConflictError("the service was started with --no-images, so it keeps no input")
        if self.store.in_memory:
            raise NoRoomError(NO_ROOM)

    def class_names(self) -> list[str]:
        """The live version's, and those that wait to be learned."""
        return [*self.live.model.classes, *self.store.decisions.labels()]

    def set_spot_checks(self, per_day: int) -> None:
        self.require_keeping()
        self.store.checks.set_per_day(per_day)
        self.spot_checks.per_day = per_day

    def status(self) -> dict[str, Any]:
        live = self.live
        about = {key: live.version.summary[key] for key in ("id", "parent", "made_by")}
        return {
            "model": {
                **about,
                "name": self.name,
                "version": live.version.number,
                "classes": live.model.classes,
                "reject_rate": live.promised,
                "can_learn": not live.version.is_export,
            },
            "drift": self.drift.status(),
            "waiting": self.store.rejects.count(State.WAITING),
            "checks": {
                "per_day": self.spot_checks.per_day,
                "waiting": self.store.rejects.count(State.TO_CHECK),
                "estimates": estimates_by_version(self.store),
            },
            "store": {"keeps_images": self.keeps_images, **vars(self.store.usage())},
        }

    def sort(self, step: int, tab: str) -> None:
        self.sorting.start(partial(self._clusterer.cluster, self.live, step, tab))

    def split(self, tab: str, selection: Selection) -> None:
        run_in_new_thread(self._clusterer.split, self.live, tab, selection)

    def learn(self) -> None:
        """A second request for the same does nothing more."""
        if self.live.version.is_export:
            raise RefusalError("An ONNX file cannot learn. Serve its .ckpt file with this store.")
        with self._switching:
            if self.learning.is_busy or self.ready_version():
                return
            if self.store.versions.is_up_to_date(self.live.version):
                raise RefusalError("There is nothing new to learn. Name a group first.")
            self.learning.start(self.learn_now)

    def learn_now(self) -> Version:
        self.learned = learn_decisions(self.store, self.live.version, self._device)
        return self.learned

    def edit(self, given: dict[str, str | None], version: int) -> None:
        """Starts a version with other classes. `version` is the live one, as the page showed it."""
        live = self.live
        if live.version.is_export:
            raise RefusalError(
                "An ONNX file cannot be changed. Serve its .ckpt file with this store."
            )
        if version != live.version.number or not given.keys() <= {*live.model.classes}:
            raise ConflictError("Another version has gone live since the page showed this one.")
        others = [name for name in live.model.classes if name not in given]
        renaming = {
            old: new if new is None else class_name(new, others) for old, new in given.items()
        }
        if taken := [name for name in others if name in renaming.values()]:
            raise RefusalError(f"There is a class “{taken[0]}” already. Choose Merge to join them.")
        if not (renaming := {old: new for old, new in renaming.items() if old != new}):
            raise RefusalError("That changes nothing.")

        def make() -> None:
            self.learned = edit_version(self.store, live.version, renaming, self._device)

        self.learning.start(make)

    def ready_version(self) -> Version | None:
        """The last one that was made, while it is still the one to go live with."""
        made, live, versions = self.learned, self.live.version, self.store.versions
        if made is None or made.number == live.number:
            return None
        # An edit's names are not those of the decisions until it goes live.
        return made if versions.renaming_since(live, made) or versions.is_up_to_date(made) else None

    def go_live(self, number: int) -> None:
        """The old version answers until the new one is ready, and finishes what it has begun."""
        with self._switching:
            if self.learning.is_busy:
                raise ConflictError("A new version is being made. Switch when that is done.")
            version = self.store.versions.get(number)
            live = LiveModel(version, self.store.versions.load(version, self._device))
            self.batcher.call(live.warm_up)
            self.store.versions.correct_learned(version, live.model.classes)
            self.store.versions.choose(live=version)
            self.store.versions.follow_edits(self.live.version, version)
            self.drift.follow(live)
            self.live, self.learned = live, None
            self.learning.forget_error()
            refresh_verdicts(self.store, live, self.batcher)
        log.info("Version %d, the model %s, is live.", number, version.id)
        if self._watcher:
            self._watcher.went_live(live)

    def delete_version(self, number: int) -> None:
        with self._switching:
            if self.learning.is_busy:
                raise ConflictError("Learning is under way. Delete the version when that is done.")
            self.store.versions.delete(self.store.versions.get(number))
            if self.learned and self.learned.number == number:
                self.learned = None

    def _on_drift(self, live: LiveModel, condition: Condition, drift: Drift) -> None:
        if self._watcher:
            self._watcher.drift_changed(live, condition, drift)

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
    **options: Any,
) -> Service:
    """The `options` are those of `Service`."""
    if megabytes is not None and not 0 < megabytes < 1e12:
        raise OpenSetError("the store's size is a number of megabytes above 0")
    loaded = load_evaluable(model, device)
    loaded.report_device()

    def start(*, in_memory: bool) -> Service:
        with explaining_failure(folder):
            noun = "picture" if loaded.modality.has_pixels else loaded.modality.noun
            store = Store(folder, noun, megabytes, whole=for_review, in_memory=in_memory)
            name = Path(model).stem
            return Service(loaded, store, keep_images, names, device, for_review, name, **options)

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
