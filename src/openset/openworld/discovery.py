"""`discover`: clusters the inputs that a model rejects."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from openset.data.modality import warn_of_unreadable
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.opening import load_classifier
from openset.openworld.cluster_folders import (
    REPORT,
    check_cluster_folder,
    cluster_name,
    record_clusters,
    write_clusters,
)
from openset.openworld.merge_tree import STRAY, MergeTree
from openset.openworld.neighbour_tree import NeighbourTree
from openset.openworld.pairwise_tree import PairwiseTree
from openset.openworld.report import Cluster, write_clusters_report
from openset.openworld.suggesting import Names, Suggester
from openset.prediction import STAGES
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log
from openset.stages.pipeline import Verdicts

Method = Literal["linkage", "pcn"]
_TREES: dict[str, type[MergeTree]] = {"linkage": NeighbourTree, "pcn": PairwiseTree}


@dataclass
class _Pile:
    """All that another cut needs."""

    model: OpenSetClassifier
    samples: list[Sample]
    embeddings: Tensor
    nearest: Tensor
    tree: MergeTree
    suggester: Suggester | None
    all_verdicts: Verdicts  # also of the inputs that are not clustered
    reject_rate: float | None
    inputs: list[Any]  # that no output may touch


@dataclass
class Discovery:
    assignments: list[tuple[str | int, str | None]]  # each clustered input; None for a stray
    groups: list[Cluster]  # the released name for what `discover` finds
    coarser: int | None  # a good smaller number of clusters, if there is one
    finer: int | None
    _pile: _Pile = field(repr=False, compare=False)

    def __repr__(self) -> str:
        sizes = listing((len(cluster.members) for cluster in self.groups), 8)
        strays = sum(name is None for _, name in self.assignments)
        clusters = counted(len(self.groups), "cluster") + (f" of {sizes}" if sizes else "")
        return f"<Discovery: {clusters}; {counted(strays, 'stray')}>"

    def regroup(
        self, groups: int | None, output: StrPath | None = None, *, force: bool = False
    ) -> "Discovery":
        """Another cut of the same tree, with nothing read or embedded again."""
        _check_counts(groups)
        if output is not None:
            check_cluster_folder(Path(output), self._pile.inputs, force=force)
        return _cut(self._pile, groups, output)


def discover(
    model: OpenSetClassifier | StrPath,
    inputs: Any,
    output: StrPath | None = None,
    *,
    method: Method = "linkage",
    groups: int | None = None,
    min_size: int | None = None,
    names: Names | None = None,
    everything: bool = False,
    reject_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Discovery:
    """Cluster the rejected inputs, or `everything`. `groups` fixes their number.

    `names` is a list, or a file of one, from which each cluster gets a suggestion.
    """
    _check_counts(groups, min_size)
    protected = [model, inputs, names if isinstance(names, str | Path) else None]
    if output is not None:
        check_cluster_folder(Path(output), protected, force=force)
    model = load_classifier(model, device=device)
    samples = list(model.modality.read_inputs(inputs, Path(data_root)))
    # An iterator has shown its files only now.
    files = [sample.source for sample in samples if isinstance(sample.source, Path)]
    if output is not None:
        check_cluster_folder(Path(output), [files], force=force)
    _check_method(model, method)
    model.check_rate(reject_rate)
    suggester = None if names is None else Suggester(model, names)

    # The weights are final now, so the cache can spare a run with another count the embedding.
    embedded, verdicts = model.predict_all(samples, reject_rate, model.runtime.open_cache())
    warn_of_unreadable(embedded.errors_by_name)
    scored = verdicts.score.isfinite()
    if not scored.any():
        raise OpenSetError("the inputs hold nothing that can be read")
    caught = verdicts.rejected_by == STAGES.index("catch-all")
    wanted = scored if everything else scored & (verdicts.rejected_by > 0) & ~caught
    rows = wanted.nonzero()[:, 0]
    log.info("Clustering %d of %s.", len(rows), counted(int(scored.sum()), "input"))

    embeddings = torch.from_numpy(embedded.embeddings)[rows]
    pile = _Pile(
        model,
        [samples[embedded.rows[row]] for row in rows.tolist()],
        embeddings,
        verdicts.nearest[rows],
        _TREES[method](model, embeddings, min_size=min_size, seed=seed),
        suggester,
        verdicts.take(scored),
        reject_rate,
        [*protected, files],
    )
    return _cut(pile, groups, output)


def _cut(pile: _Pile, groups: int | None, output: StrPath | None) -> Discovery:
    numbers, found = pile.tree.cut(groups), []
    for number in range(count := int(numbers.max(initial=STRAY)) + 1):
        members = np.flatnonzero(numbers == number)
        nearest, votes = Counter(pile.nearest[members].tolist()).most_common(1)[0]
        suggestion = pile.suggester.suggest(pile.embeddings[members]) if pile.suggester else ()
        known = pile.model.classes[nearest], votes / len(members)
        found.append(Cluster(cluster_name(number, count), members.tolist(), *known, *suggestion))
    if groups and count != groups:
        log.warning("No cut gives %d clusters; the nearest gives %d.", groups, count)

    names = [None if number == STRAY else found[number].name for number in numbers]
    log.info("Found %s and %s.", counted(count, "cluster"), counted(names.count(None), "stray"))
    others = pile.tree.counts_beside(count)
    if output is not None:
        write_clusters(Path(output), pile.samples, names, pile.model.modality)
        path = Path(output) / REPORT
        shown = pile.all_verdicts, pile.samples, pile.embeddings, found, others
        write_clusters_report(path, pile.model, *shown, pile.reject_rate)
        record_clusters(Path(output))
        log.info("Look through %s, rename the folders to learn, then run `openset learn`.", path)
    assignments = [(sample.name, name) for sample, name in zip(pile.samples, names, strict=True)]
    return Discovery(assignments, found, *others, pile)


def _check_counts(*counts: int | None) -> None:
    if any(count is not None and count < 1 for count in counts):
        raise OpenSetError("the number of clusters and their least size must be at least 1")


def _check_method(model: OpenSetClassifier, method: str) -> None:
    if method not in _TREES:
        raise OpenSetError(f"the method is linkage or pcn, not {method!r}")
    if method == "pcn" and "pairs" not in model.auxiliary_networks:
        raise OpenSetError(
            "this model has no pairwise network; train one with pcn.validation set, "
            "as configs/mnist-pcn.yaml does, or use --method linkage"
        )
