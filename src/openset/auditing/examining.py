"""From embedded inputs to findings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from openset.auditing.classes import confused_classes, thin_classes, typical_rows
from openset.auditing.collecting import Collection
from openset.auditing.copies import copy_sets, exact_originals
from openset.auditing.findings import CONFIDENT, ISSUES, Audit, Confusion, Finding, Issue
from openset.auditing.similarity import ClassSimilarity
from openset.auditing.strays import stray_scores
from openset.auditing.wrong_labels import score_labels
from openset.config.schema import Config
from openset.data.images.reading import typical_size
from openset.data.modality import Hints
from openset.data.names import CATCH_ALL, in_order
from openset.data.sample import Sample
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.vectors.metric import metric_for

_MAX_DOUBTFUL = 40
_DOUBTFUL_STRAY = 0.2
_DOUBTFUL_LABEL = 0.05
_COPY_SCORE = 0.9  # a copy is certain, but harms less than a sure wrong label
_FULL_SIZE = 10_000  # a side that asks the decoder to reduce nothing
_LEAST_CLASS = 3  # fewer examples do not show what a class looks like


class Examination:
    """Labels are scored on `_rows`: the training part, without negatives and exact repeats."""

    def __init__(self, found: Collection, config: Config) -> None:
        self._found, self._originals = found, exact_originals(found)
        self._samples = samples = [one.sample for one in found.checked]
        firsts = {
            (self._originals[r], samples[r].label): r for r in reversed(range(found.n_training))
        }
        self._rows = np.array(sorted(r for (_, label), r in firsts.items() if label != CATCH_ALL))
        if not len(self._rows):
            raise OpenSetError("no class has a usable example")
        self._names = in_order(samples[row].label for row in self._rows)
        number = {name: label for label, name in enumerate(self._names)}
        self._labels = np.array([number[samples[row].label] for row in self._rows])

        modality, embeddings = found.modality, found.embeddings[self._rows]
        checked, hints = [found.checked[row] for row in self._rows], Hints(embeddings.numpy())
        self._groups = modality.find_groups(
            checked, self._labels, config.calibration.burst_cut, hints
        )
        metric = metric_for(modality.length_matters)
        similarity = ClassSimilarity(embeddings, self._labels, self._groups, metric)
        self._label_scores = score_labels(similarity, self._groups, config.seed)
        self._is_scored = self._label_scores.log_odds.isfinite().numpy()
        self._is_scored &= np.bincount(self._labels)[self._labels] >= _LEAST_CLASS
        if width := len(modality.feature_names):  # a row that is mostly filled in says little
            self._is_scored &= [2 * modality.preview(c.sample).count("") < width for c in checked]
        self._chances = self._label_scores.log_odds.sigmoid().numpy() * self._is_scored
        self._strays = stray_scores(similarity).numpy()
        self._confused = self._find_confused()
        residuals = similarity.rows - similarity.means[similarity.labels]
        self._from_mean = residuals.norm(dim=1).numpy()

    def result(self) -> Audit:
        """An input is listed once, with the first of its issues that is certain enough."""
        findings: dict[str | int, Finding] = {}
        every = [*self._unreadable(), *self._copies(), *self._of_labels()]
        for one in sorted(every, key=lambda f: (f.score < CONFIDENT, ISSUES.index(f.issue))):
            findings.setdefault(one.input, one)
        ranked = [
            replace(one, score=round(one.score, 6))
            for one in sorted(findings.values(), key=lambda f: (-f.score, ISSUES.index(f.issue)))
        ]
        scored = self._is_scored
        names = (self._samples[row].name for row in self._rows[scored])
        return Audit(
            len(self._samples) + len(self._found.unreadable),
            [one for one in ranked if one.score >= CONFIDENT],
            [one for one in ranked if one.score < CONFIDENT][:_MAX_DOUBTFUL],
            thin_classes(self._names, self._labels, self._groups),
            self._confused,
            int((~scored).sum())
            + sum(s.label == CATCH_ALL for s in self._samples[: self._found.n_training]),
            dict(zip(names, self._chances[scored].tolist(), strict=True)),
        )

    def _find_confused(self) -> list[Confusion]:
        """Between two such classes no label is clearly wrong, so those become doubtful."""
        rows = self._is_scored & (self._strays < CONFIDENT)
        found = confused_classes(
            self._names, self._labels[rows], self._label_scores.likeliest.numpy()[rows]
        )
        pairs = {frozenset((pair.first, pair.second)) for pair in found}
        for index in np.flatnonzero(self._chances >= CONFIDENT):
            ends = self._labels[index], self._label_scores.suggested[index]
            if frozenset(self._names[end] for end in ends) in pairs:
                self._chances[index] = CONFIDENT - 0.01
        return found

    def typical(self) -> dict[str, list[Sample]]:
        suspects = (self._chances > _DOUBTFUL_LABEL) | (self._strays > _DOUBTFUL_STRAY)
        outlyingness = self._from_mean + self._from_mean.max() * suspects
        typical = typical_rows(self._labels, self._groups, outlyingness)
        chosen = zip(self._names, typical, strict=True)
        return {name: [self._samples[row] for row in self._rows[rows]] for name, rows in chosen}

    def _unreadable(self) -> Iterator[Finding]:
        for sample in self._found.unreadable:
            yield Finding(sample.name, sample.label, "unreadable", None, 1.0)

    def _copies(self) -> Iterator[Finding]:
        """The test part keeps its copy. Otherwise the largest with the likeliest label stays."""
        scored = self._is_scored
        chance_of = {
            (self._originals[row], self._samples[row].label): chance
            for row, chance in zip(self._rows[scored], self._chances[scored], strict=True)
        }

        def doubt(row: int) -> tuple[str, float]:
            label = self._samples[row].label
            return label, chance_of.get((self._originals[row], label), CONFIDENT)

        for rows in members_of(copy_sets(self._found, self._originals)):
            training = rows[rows < self._found.n_training].tolist()
            if not training or len(rows) == 1:
                continue
            best_label = min(map(doubt, training), key=lambda pair: pair[1])[0]
            alike = [row for row in training if self._samples[row].label == best_label]
            kept = alike[0]
            if not self._found.modality.feature_names:  # of pictures, keep the largest
                kept = max(alike, key=lambda r: typical_size([self._samples[r]], 0, _FULL_SIZE))
            kept = kept if len(training) == len(rows) else int(rows[-1])
            kept_as = self._samples[kept].name, self._samples[kept].label
            for row in training:
                # A list may name one file twice. `train` takes it once.
                if row == kept or (
                    kept in training
                    and (self._samples[row].name, self._samples[row].label) == kept_as
                ):
                    continue
                if kept in training:
                    yield self._finding(row, "near-copy", self._samples[kept].name, _COPY_SCORE)
                else:
                    yield self._finding(row, "in-two-splits", self._samples[kept].name, 1.0)

    def _of_labels(self) -> Iterator[Finding]:
        looks_other = (self._label_scores.likeliest.numpy() != self._labels) & self._is_scored
        for index in np.flatnonzero(looks_other | (self._chances > _DOUBTFUL_LABEL)):
            suggested = self._names[self._label_scores.suggested[index]]
            yield self._finding(self._rows[index], "wrong-label", suggested, self._chances[index])
        for index in np.flatnonzero(self._strays > _DOUBTFUL_STRAY):
            yield self._finding(self._rows[index], "stray", None, self._strays[index])

    def _finding(
        self, row: int, issue: Issue, suggested: str | int | None, score: float
    ) -> Finding:
        sample = self._samples[row]
        return Finding(sample.name, sample.label, issue, suggested, float(score))
