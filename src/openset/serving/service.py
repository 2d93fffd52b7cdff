"""The running service, without HTTP: the live model, the store, and the work in the background."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.exporting.recorded import RecordedExport
from openset.loading import load_recorded
from openset.model.classifier import OpenSetClassifier
from openset.model.recorded import RecordedModel
from openset.monitoring.monitor import Observation
from openset.openworld.suggesting import Names
from openset.runtime.files import atomic_write
from openset.runtime.messages import log
from openset.serving.batching import Batcher, Result
from openset.serving.chore import Chore
from openset.serving.limits import RefusalError
from openset.serving.live import Live
from openset.serving.metrics import Metrics
from openset.serving.sorting import Sorter
from openset.serving.store.counts import Counts
from openset.serving.store.database import Database
from openset.serving.store.decisions import Decisions
from openset.serving.store.rejects import Reject, Rejects
from openset.serving.store.versions import Version, Versions
from openset.serving.teaching import summary_of, teach


class Service:
    """Started with the same model as last time, it goes on with the store's live version."""

    def __init__(
        self,
        model: RecordedModel,
        store: Path,
        *,
        megabytes: float,
        keep_images: bool,
        names: Names | None,
        device: str,
    ) -> None:
        self.keeps_images, self._device = keep_images, device
        self.metrics, self._switching = Metrics(), Lock()
        self.sorting, self.learning = Chore("Sorting"), Chore("Learning")
        self.learned: Version | None = None  # by the last Learn
        with ExitStack() as stack:
            self.database = Database(store)
            stack.callback(self.database.close)
            self.versions, self.rejects = Versions(self.database), Rejects(self.database, megabytes)
            self.decisions = Decisions(self.database, model.modality.noun)
            self.counts, self._sorter = (
                Counts(self.database),
                Sorter(self.database, self.rejects, names),
            )
            stack.callback(self.counts.flush)
            self.live = self._start_with(model)
            self._sorter.suggester(self.live)  # names that cannot serve are refused at once
            self._sorter.rejudge(self.live)
            self.batcher = Batcher(self.metrics.batches.observe)
            for step in (self.batcher.close, self.sorting.wait, self.learning.wait):
                stack.callback(step)
            self.close = stack.pop_all().close

    def record(self, live: Live, samples: Sequence[Sample], results: Sequence[Result]) -> None:
        """Called before the answer goes out, so that every answered reject is on the disk."""
        judged = [
            (s, p, row)
            for s, (p, row) in zip(samples, results, strict=True)
            if row is not None and not p.error
        ]
        rejected = [(s, p, row) for s, p, row in judged if p.status == "unknown"]
        if rejected and self.keeps_images:
            rejects = [Reject(p, row, live.payloads.content_of(s)) for s, p, row in rejected]
            self.rejects.add(rejects, live.version)
            if live is not self.live:  # another version went live during this request
                self._sorter.rejudge(self.live)
        if judged:
            self.counts.add(len(judged), len(rejected), live.promised)
        live.observe(Observation(prediction, row) for _, prediction, row in judged)
        for prediction, _ in results:
            self.metrics.predictions.labels(prediction.status).inc()

    def status(self) -> dict[str, Any]:
        live = self.live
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
            "store": {"keeps_images": self.keeps_images, **self.rejects.summary()},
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
            live = Live(version, load_recorded(self.versions.path(version), self._device))
            self.versions.make_live(version)
            self.live, self.learned = live, None
            self._sorter.rejudge(live)
        log.info("Version %d, the model %s, is live.", number, version.id)

    def _start_with(self, model: RecordedModel) -> Live:
        kind = [model.modality.noun, *model.modality.feature_names]
        if self.database.setting("kind") not in (None, repr(kind)):
            raise OpenSetError(
                f"{self.database.folder} holds another kind of input; name another --store"
            )
        with self.database.transaction():
            self.database.set("kind", repr(kind))
        model_id, suffix = model.id, ".onnx" if isinstance(model, RecordedExport) else ".ckpt"
        given = self.versions.find(model_id, suffix)
        if given is None:
            given = self.versions.add(model_id, suffix, partial(_write, model), summary_of(model))
        elif self.database.setting("given") != given.number:
            self.versions.make_live(given)
        with self.database.transaction():
            self.database.set("given", given.number)
        if (version := self.versions.live()) != given:
            log.info("The store's live version is %d, the model %s.", version.number, version.id)
            model = load_recorded(self.versions.path(version), self._device)
        return Live(version, model)


def _write(model: RecordedModel, path: Path) -> None:
    if isinstance(model, OpenSetClassifier):
        model.save(path)
        return
    assert isinstance(model, RecordedExport)
    copies = {model.path: path}
    if name := model.metadata.get("weights_file"):
        copies[model.path.with_name(name)] = path.with_name(name)
    for source, target in copies.items():
        with source.open("rb") as file, atomic_write(target) as out:
            shutil.copyfileobj(file, out)
