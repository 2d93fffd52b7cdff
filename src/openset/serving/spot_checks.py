"""Chooses the day's spot checks from the stream of inputs, beside the predictions.

Each input gets a priority for each kind of check, and the lowest of the day are kept. For a random
priority that is reservoir sampling, so every input of the day has the same chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from threading import Condition, Thread

import numpy as np
import torch

from openset.errors import OpenSetError
from openset.runtime.messages import log
from openset.runtime.threads import one_thread
from openset.serving import limits
from openset.serving.keeping import Keeper, Rejected
from openset.serving.live import LiveModel
from openset.serving.store.checks import Kind, NewCheck
from openset.serving.store.database import DatabaseError
from openset.serving.store.items import State
from openset.serving.store.store import Store
from openset.vectors.geometry import distances
from openset.vectors.neighbours import kneighbors


@dataclass(frozen=True)
class CheckTuning:
    """On the training images of four data sets, random checks taught a model at least as much as
    those near the threshold. They alone can measure it, so they get most. The rest are judgements.
    """

    near_share: float = 0.2
    cluster_share: float = 0.1
    neighbours: int = 3
    recent_inputs: int = 2000
    examples: int = 4000


TUNED = CheckTuning()
_MAX_BACKLOG, _MAX_BACKLOG_BYTES = 4096, 128 * 10**6
_PAUSE = 0.5  # seconds between two choices, so that a burst of requests costs one


def places_by_kind(per_day: int) -> dict[Kind, int]:
    near, cluster = (int(share * per_day) for share in (TUNED.near_share, TUNED.cluster_share))
    return {"random": per_day - near - cluster, "near": near, "cluster": cluster}


class Surroundings:
    """The accepted inputs that came lately, beside the examples that the model was made from."""

    def __init__(self, live: LiveModel) -> None:
        self.live, model = live, live.model
        stored = model.examples.embedded.embeddings if len(model.examples) else None
        means = model.drift_reference.class_means
        self._examples = (
            means
            if stored is None
            else model.task.prepare(stored[:: 1 + len(stored) // TUNED.examples])
        )
        self._recent, self._labels = means[:0], torch.empty(0, dtype=torch.long)

    @one_thread()
    def crowding(self, accepted: Sequence[Rejected]) -> torch.Tensor:
        """Low where others of an input's class crowd around it, far from every example.

        An unknown class that passes for a known one looks like that.
        """
        model, number = self.live.model, {n: i for i, n in enumerate(self.live.model.classes)}
        rows = model.task.prepare(torch.from_numpy(np.stack([row for _, _, row in accepted])))
        labels = torch.tensor([number[str(p.nearest)] for _, p, _ in accepted])
        recent = torch.cat([self._recent, rows])[-TUNED.recent_inputs :]
        self._recent, self._labels = recent, torch.cat([self._labels, labels])[-len(recent) :]
        # One more, since an input finds itself too.
        others = kneighbors(
            rows, recent, TUNED.neighbours + 1, distances, excluded=labels[:, None] != self._labels
        )
        to_example = kneighbors(rows, self._examples, 1).distances[:, 0].clamp_min(1e-9)
        has_others = len(recent) > TUNED.neighbours
        return others.distances.amax(1) / to_example if has_others else torch.ones(len(rows))


class SpotChecks:
    def __init__(self, store: Store, keeper: Keeper, per_day: int) -> None:
        self._store, self._keeper, self.per_day = store, keeper, per_day
        self._rng = np.random.default_rng()
        self._surroundings: Surroundings | None = None
        self._backlog: list[tuple[LiveModel, Rejected]] = []
        self._bytes, self._changed, self._is_closed = 0, Condition(), False
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, live: LiveModel, scored: Sequence[Rejected]) -> None:
        """Never blocks. Under a flood some inputs are passed over, whatever their answer."""
        with self._changed:
            if (
                self.per_day
                and len(self._backlog) < _MAX_BACKLOG
                and self._bytes < _MAX_BACKLOG_BYTES
            ):
                self._backlog += [(live, one) for one in scored]
                uploads = (getattr(s.source, "whole", s.source) for s, _, _ in scored)
                self._bytes += sum(map(len, {one for one in uploads if isinstance(one, bytes)}))
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def choose(self, live: LiveModel, scored: Sequence[Rejected], per_day: int, day: int) -> None:
        """Keeps those that beat the day's open checks, and drops the ones that they replace."""
        checks = self._store.checks
        held, priorities = checks.of_day(day), self._priorities(live, scored)
        chosen: dict[int, Kind] = {}
        dropped: list[int] = []
        for kind, places in places_by_kind(per_day).items():
            # An answered check keeps its place.
            places -= sum(one.kind == kind and not one.is_open for one in held)
            old = [
                (one.priority, False, one.number)
                for one in held
                if one.kind == kind and one.is_open
            ]
            rows = (
                row for row in np.flatnonzero(priorities[kind] < 1).tolist() if row not in chosen
            )
            worst = max(old)[0] if len(old) >= places and old else 1
            new = [(own, True, row) for row in rows if (own := priorities[kind][row]) < worst]
            if new and kind != "random":
                new = self._of_other_scenes(live, scored, sorted(new), places)
            ranked = sorted(old + new)
            chosen |= {row: kind for _, is_new, row in ranked[: max(0, places)] if is_new}
            dropped += [number for _, is_new, number in ranked[max(0, places) :] if not is_new]

        kept = {row: self._keeper.submit(live, [scored[row]]) for row in chosen}
        version, added = live.version.number, []
        for row, kind in chosen.items():
            for digest in kept[row].result():
                priority, answer = float(priorities[kind][row]), scored[row][1].label
                added.append(NewCheck(digest, kind, day, priority, version, answer))
        if added:
            before = len(held)
            checks.add(added)
            # An input that came before is no new check, and replaces none.
            repeats = len(chosen) - (len(checks.of_day(day)) - before)
            checks.drop(dropped[: max(0, len(dropped) - repeats)])

    def _priorities(self, live: LiveModel, scored: Sequence[Rejected]) -> dict[Kind, np.ndarray]:
        """Below 1 for a candidate. The random checks include rejects, or they would not be fair."""
        if self._surroundings is None or self._surroundings.live is not live:
            self._surroundings = Surroundings(live)
        accepted = [row for row, (_, prediction, _) in enumerate(scored) if prediction.label]
        near, cluster = np.ones(len(scored)), np.ones(len(scored))
        near[accepted] = [scored[row][1].p_value for row in accepted]
        for start in range(0, len(accepted), TUNED.recent_inputs):
            part = accepted[start : start + TUNED.recent_inputs]
            cluster[part] = self._surroundings.crowding([scored[row] for row in part]).numpy()
        return {"random": self._rng.random(len(scored)), "near": near, "cluster": cluster}

    def _of_other_scenes(
        self,
        live: LiveModel,
        scored: Sequence[Rejected],
        ranked: list[tuple[float, bool, int]],
        most: int,
    ) -> list[tuple[float, bool, int]]:
        """A second frame of one scene would teach nothing more."""
        taken: list[tuple[float, bool, int]] = []
        _, vectors = self._store.rejects.embeddings(State.TO_CHECK, live.version)
        scenes = live.model.task.prepare(torch.from_numpy(vectors).view(-1, live.model.n_features))
        for entry in ranked:
            if len(taken) >= most:
                break
            row = live.model.task.prepare(torch.from_numpy(scored[entry[2]][2][None]))
            if not ((scenes - row).norm(dim=1) <= live.scene_distance).any():
                taken.append(entry)
                scenes = torch.cat([scenes, row])
        return taken

    def _run(self) -> None:
        while backlog := self._next_backlog():
            today = date.today().toordinal()
            try:
                if expired := self._store.checks.open_before(today - limits.CHECK_DAYS):
                    self._store.checks.drop(expired)
                # Only a switch of versions leaves inputs of two, and the older ones can go.
                live = backlog[-1][0]
                self.choose(live, [one for by, one in backlog if by is live], self.per_day, today)
            except (OSError, OpenSetError, DatabaseError) as error:
                log.warning("Could not keep a spot check: %s.", error)
            del backlog
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed, _PAUSE)

    def _next_backlog(self) -> list[tuple[LiveModel, Rejected]]:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._is_closed)
            backlog, self._backlog, self._bytes = self._backlog, [], 0
        return backlog
