"""The running service, without HTTP: the live model, the store, and the work in the background."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from threading import Lock
from typing import Any

from openset.data.sample import Array, Sample
from openset.errors import UnreadableInputError
from openset.model.classifier import OpenSetClassifier
from openset.model.recorded import RecordedModel
from openset.monitoring.monitor import Observation
from openset.openworld.suggesting import Names
from openset.prediction import Prediction
from openset.runtime.messages import log
from openset.serving.batching import Batcher, Result
from openset.serving.chore import Chore
from openset.serving.limits import ConflictError, RefusalError
from openset.serving.live import Live
from openset.serving.metrics import Metrics
from openset.serving.payloads import digest_of
from openset.serving.recovery import recover
from openset.serving.sorting import Sorter
from openset.serving.starting import first_live
from openset.serving.store.counts import Counts
from openset.serving.store.database import Database
from openset.serving.store.decisions import Decisions
from openset.serving.store.rejects import Reject, Rejects, is_settled
from openset.serving.store.versions import Version, Versions
from openset.serving.teaching import teach


class Service:
    """It closes the database. With `for_review`, any number of rejects may wait."""

    def __init__(
        self,
        model: RecordedModel,
        database: Database,
        *,
        megabytes: float | None,
        keep_images: bool,
        names: Names | None,
        device: str,
        for_review: bool,
    ) -> None:
        self.keeps_images, self._device = keep_images, device
        self.metrics, self._switching = Metrics(), Lock()
        self.sorting, self.learning = Chore("Sorting"), Chore("Learning")
        self.learned: Version | None = None  # by the last Learn
        with ExitStack() as stack:
            self.database = database
            stack.callback(self.database.close)
            self.versions = Versions(database)
            self.rejects = Rejects(database, megabytes, whole=for_review)
            stack.callback(self.rejects.report_losses)
            self.decisions = Decisions(self.database, model.modality.noun)
            self.counts, self._sorter = (
                Counts(self.database),
                Sorter(self.database, self.rejects, names),
            )
            stack.callback(self.counts.flush)
            recover(database, self.versions, self.rejects, model)
            self.live = first_live(model, self.versions, self.rejects, device, insist=for_review)
            self._sorter.suggester(self.live)  # names that cannot serve are refused at once
            self._sorter.rejudge(self.live)
            if database.in_memory:
                database.freeze()
            self.batcher = Batcher(self.metrics.batches.observe)
            for step in (self.batcher.close, self.sorting.wait, self.learning.wait):
                stack.callback(step)
            self.close = stack.pop_all().close

    def record(self, live: Live, samples: Sequence[Sample], results: Sequence[Result]) -> list[str]:
        """Called before the answer goes out, so that every answered reject is on the disk.

        Returns the digests of the rejects that call for a review.
        """
        judged = [
            (s, p, row)
            for s, (p, row) in zip(samples, results, strict=True)
            if row is not None and not p.error
        ]
        rejected = [(s, p, row) for s, p, row in judged if p.status == "unknown"]
        # What the catch-all takes needs no review, so it is not kept.
        unsettled = [(s, p, row) for s, p, row in rejected if not is_settled(p)]
        digests = self._keep(live, unsettled) if unsettled and self.keeps_images else []
        if judged:
            self.counts.add(len(judged), len(rejected), live.promised)
        live.observe(Observation(*result) for result in results)
        for prediction, _ in results:
            self.metrics.predictions.labels(prediction.status).inc()
        return digests

    def status(self) -> dict[str, Any]:
        live, rejects, versions = self.live, self.rejects.summary(), self.versions.summary()
        about = {key: live.version.summary[key] for key in ("id", "parent", "made_by")}
        return {
            "model": {
                **about,
                "version": live.version.number,
                "classes": live.model.classes,
                "reject_rate": live.promised,
                "can_learn": isinstance(live.model, OpenSetClassifier),
            },
            "drift": live.drift().as_dict(),
            "waiting": self.rejects.waiting(),
            "store": {
                "keeps_images": self.keeps_images,
                "is_writable": not self.database.in_memory,
                "megabytes": rejects["reject_megabytes"] + versions["version_megabytes"],
                **rejects,
                **versions,
            },
        }

    def sort(self, step: int = 0) -> None:
        self.sorting.start(partial(self._sorter.sort, self.live, step))

    def learn(self) -> None:
        if not isinstance(self.live.model, OpenSetClassifier):
            raise RefusalError("An ONNX file cannot learn. Serve its .ckpt file with this store.")
        if self.versions.is_up_to_date(self.live.version):
            raise RefusalError("There is nothing new to learn. Name a cluster first.")
        self.learning.start(self.teach_live)

    def teach_live(self) -> Version:
        self.learned = teach(self.rejects, self.versions, self.live.version, self._device)
        return self.learned

    def go_live(self, number: int) -> None:
        """The old version answers until the new one is ready, and finishes what it has begun."""
        with self._switching:
            version = self.versions.get(number)
            live = Live(version, self.versions.load(version, self._device))
            self.versions.correct_lessons(version, live.model.classes)
            self.versions.choose(live=version)
            self.live, self.learned = live, None
            self._sorter.rejudge(live)
        log.info("Version %d, the model %s, is live.", number, version.id)

    def delete_version(self, number: int) -> None:
        with self._switching:
            if self.learning.state["busy"]:
                raise ConflictError("Learning is under way. Delete the version when that is done.")
            self.versions.delete(self.versions.get(number))
            if self.learned and self.learned.number == number:
                self.learned = None

    def _keep(self, live: Live, rejected: Sequence[tuple[Sample, Prediction, Array]]) -> list[str]:
        digests, rejects = [], []
        for sample, prediction, embedding in rejected:
            try:
                content = live.payloads.content_of(sample)
                digests.append(digest := digest_of(content))
                if not self.rejects.has(digest):
                    kept = live.payloads.to_keep(content)
                    rejects.append(Reject(prediction, embedding, digest, kept))
            except (OSError, UnreadableInputError) as error:  # a file has changed meanwhile
                log.warning("Could not keep %s: %s.", sample.name, error)
        self.rejects.add(rejects, live.version)
        if live is not self.live:  # another version went live during this request
            self._sorter.rejudge(self.live)
        return digests
