"""Turns embedded inputs into findings about single inputs and about classes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from openset.auditing.collecting import Collection, copy_sets, exact_originals
from openset.auditing.findings import CONFIDENT, ISSUES, Audit, Confusion, Finding, Issue
from openset.auditing.scores import score_labels, stray_scores
from openset.auditing.settings import AUDIT
from openset.auditing.similarity import ClassSimilarity
from openset.config.schema import Config
from openset.data.images.reading import typical_size
from openset.data.modality import Hints
from openset.data.names import CATCH_ALL, in_order
from openset.data.sample import Array, Sample
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.planning.classes import THIN_CLASS
from openset.runtime.messages import counted
from openset.runtime.threads import side_by_side
from openset.vectors.space import metric_for

_MAX_DOUBTFUL = 40
_FULL_SIZE = 10_000  # a side that asks the decoder to reduce nothing
_TYPICAL = 3


class Auditor:
    """Labels are scored on `_rows`: the training part, without negatives and exact repeats."""

    def __init__(self, found: Collection, config: Config) -> None:
        self._found, self._originals = found, exact_originals(found)
        self._samples = samples = [one.sample for one in found.checked]
        training = reversed(range(found.n_training))
        firsts = {(self._originals[row], samples[row].label): row for row in training}
        self._rows = np.array(sorted(r for (_, label), r in firsts.items() if label != CATCH_ALL))
        if not len(self._rows):
            raise OpenSetError("no class has a usable example")
        self._names = in_order(samples[row].label for row in self._rows)
        number = {name: label for label, name in enumerate(self._names)}
        self._labels = np.array([number[samples[row].label] for row in self._rows])

        modality, embeddings = found.modality, found.embeddings[self._rows]
        checked = [found.checked[row] for row in self._rows]
        hints = Hints(embeddings.numpy(), map_tasks=side_by_side)
        self._groups = modality.find_groups(
            checked, self._labels, config.calibration.burst_cut, hints
        )
        metric = metric_for(modality.length_matters)
        similarity = ClassSimilarity(embeddings, self._labels, self._groups, metric)
        self._label_scores = score_labels(similarity, self._groups, config.seed)
        self._is_scored = self._label_scores.log_odds.isfinite().numpy()
        self._is_scored &= np.bincount(self._labels)[self._labels] >= AUDIT.min_class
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
        every = [Finding(s.name, s.label, "unreadable", None, 1.0) for s in self._found.unreadable]
        every += [*self._copies(), *self._of_labels()]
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
            _thin_classes(self._names, self._labels, self._groups),
            self._confused,
            int((~scored).sum())
            + sum(s.label == CATCH_ALL for s in self._samples[: self._found.n_training]),
            dict(zip(names, self._chances[scored].tolist(), strict=True)),
        )

    def _find_confused(self) -> list[Confusion]:
        """Also makes the wrong labels between two confused classes merely doubtful."""
        rows = self._is_scored & (self._strays < CONFIDENT)
        found = _confused_classes(
            self._names, self._labels[rows], self._label_scores.likeliest.numpy()[rows]
        )
        pairs = {frozenset((pair.first, pair.second)) for pair in found}
        for index in np.flatnonzero(self._chances >= CONFIDENT):
            ends = self._labels[index], self._label_scores.suggested[index]
            if frozenset(self._names[end] for end in ends) in pairs:
                self._chances[index] = CONFIDENT - 0.01
        return found

    def typical(self) -> dict[str, list[Sample]]:
        """Each class's most central examples, from different groups where it has several."""
        suspects = (self._chances > AUDIT.doubtful_label) | (self._strays > AUDIT.doubtful_stray)
        outlyingness, typical = self._from_mean + self._from_mean.max() * suspects, {}
        for name, rows in zip(self._names, members_of(self._labels), strict=True):
            rows = rows[np.argsort(outlyingness[rows], kind="stable")]
            firsts = np.sort(np.unique(self._groups[rows], return_index=True)[1])
            chosen = list(dict.fromkeys([*rows[firsts], *rows]))[:_TYPICAL]
            typical[name] = [self._samples[row] for row in self._rows[chosen]]
        return typical

    def _copies(self) -> Iterator[Finding]:
        """A copy in the test part is kept. Otherwise the largest with the likeliest label is."""
        samples, scored = self._samples, self._is_scored
        chance_of = {
            (self._originals[row], samples[row].label): chance
            for row, chance in zip(self._rows[scored], self._chances[scored], strict=True)
        }

        def doubt(row: int) -> float:
            return float(chance_of.get((self._originals[row], samples[row].label), CONFIDENT))

        for rows in members_of(copy_sets(self._found, self._originals)):
            if rows[-1] >= self._found.n_training:
                for row in rows[rows < self._found.n_training]:
                    yield self._finding(row, "in-two-splits", samples[rows[-1]].name, 1.0)
            elif len(rows) > 1:
                label = samples[min(rows, key=doubt)].label
                alike = [samples[row] for row in rows if samples[row].label == label]
                kept = alike[0]
                if not self._found.modality.feature_names:
                    kept = max(alike, key=lambda picture: typical_size([picture], 0, _FULL_SIZE))
                for row in rows:
                    # A list may name one file twice, and `train` then takes the file once.
                    if (samples[row].name, samples[row].label) != (kept.name, label):
                        yield self._finding(row, "near-copy", kept.name, AUDIT.copy_score)

    def _of_labels(self) -> Iterator[Finding]:
        looks_other = (self._label_scores.likeliest.numpy() != self._labels) & self._is_scored
        for index in np.flatnonzero(looks_other | (self._chances > AUDIT.doubtful_label)):
            suggested = self._names[self._label_scores.suggested[index]]
            yield self._finding(self._rows[index], "wrong-label", suggested, self._chances[index])
        for index in np.flatnonzero(self._strays > AUDIT.doubtful_stray):
            yield self._finding(self._rows[index], "stray", None, self._strays[index])

    def _finding(
        self, row: int, issue: Issue, suggested: str | int | None, score: float
    ) -> Finding:
        sample = self._samples[row]
        return Finding(sample.name, sample.label, issue, suggested, float(score))


def _thin_classes(names: Sequence[str], labels: Array, groups: Array) -> dict[str, str]:
    thin = {}
    for name, rows in zip(names, members_of(labels), strict=True):
        examples, independent = counted(len(rows), "example"), len(np.unique(groups[rows]))
        if len(rows) < THIN_CLASS:
            thin[name] = examples
        elif independent < AUDIT.min_groups:
            thin[name] = f"{examples}, but only {counted(independent, 'independent one')}"
    return thin


def _confused_classes(names: Sequence[str], labels: Array, likeliest: Array) -> list[Confusion]:
    """Both classes weigh the same in a pair's share. Two identical classes get 0.5."""
    sizes = np.bincount(labels, minlength=len(names))
    counts = Counter(zip(labels.tolist(), likeliest.tolist(), strict=True))
    found = []
    for a, b in sorted({(min(pair), max(pair)) for pair in counts if pair[0] != pair[1]}):
        share = (counts[a, b] / max(sizes[a], 1) + counts[b, a] / max(sizes[b], 1)) / 2
        if share >= AUDIT.confused_share and counts[a, b] + counts[b, a] >= AUDIT.min_confused:
            found.append(Confusion(names[a], names[b], float(share)))
    return sorted(found, key=lambda pair: -pair.share)
