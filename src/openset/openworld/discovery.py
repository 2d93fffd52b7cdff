"""`discover`: clusters the inputs that a model rejects."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from openset.data.modality import warn_of_unreadable
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier, load_classifier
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
from openset.openworld.suggesting import Names, Suggester
from openset.prediction import STAGES
from openset.reports.charts import colour_of, score_histogram
from openset.reports.maps import map_points
from openset.reports.page import about_model, threshold_of, write_page
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log
from openset.stages.pipeline import Verdicts

Method = Literal["linkage", "pcn"]
_TREES: dict[str, type[MergeTree]] = {"linkage": NeighbourTree, "pcn": PairwiseTree}
_SHEET = 16
_MAX_THUMBNAILS = 1600


@dataclass(frozen=True)
class Cluster:
    name: str
    members: list[int] = field(repr=False)  # positions among the clustered inputs
    nearest: str  # the known class that most of them are nearest to
    nearest_share: float
    suggested: str | None = None  # of the user's names, the one that fits best
    suggested_share: float | None = None


@dataclass
class _Run:
    """The tree over the inputs, with all else that another cut needs."""

    model: OpenSetClassifier
    samples: list[Sample]  # the clustered inputs
    embeddings: Tensor
    nearest: Tensor
    tree: MergeTree
    suggester: Suggester | None
    all_verdicts: Verdicts  # also of the inputs that are not clustered
    reject_rate: float | None
    inputs: list[Any]  # no output may touch these


@dataclass
class Discovery:
    assignments: list[tuple[str | int, str | None]]  # each input's cluster; None for a stray
    groups: list[Cluster]  # the largest first
    coarser: int | None  # a good smaller number of clusters, if there is one
    finer: int | None
    _run: _Run = field(repr=False, compare=False)

    def __repr__(self) -> str:
        sizes = listing((len(cluster.members) for cluster in self.groups), 8)
        strays = sum(name is None for _, name in self.assignments)
        clusters = counted(len(self.groups), "cluster") + (f" of {sizes}" if sizes else "")
        return f"<Discovery: {clusters}; {counted(strays, 'stray')}>"

    def regroup(
        self, groups: int | None, output: StrPath | None = None, *, force: bool = False
    ) -> "Discovery":
        """Cut the same tree into another number of clusters. Nothing is embedded again."""
        _check_counts(groups)
        if output is not None:
            check_cluster_folder(Path(output), self._run.inputs, force=force)
        return _cut(self._run, groups, output)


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
    """Cluster the inputs that a model rejects, so that the clusters can be named and learned.

    Args:
        model: A model, or its `.ckpt` file.
        inputs: Anything that `predict` takes.
        output: A folder for the report, and for a folder of copies for each cluster.
        method: `linkage`, or `pcn` for a model that was trained with a pairwise network.
        groups: The number of clusters. By default the number is found.
        min_size: The inputs of a smaller cluster become strays. By default it is about 5.
        names: Candidate class names, or a file of them. Each cluster gets one as a suggestion.
        everything: Cluster the accepted inputs too.
        seed: Fixes every random choice.
        reject_rate, device, data_root, force: As for `evaluate`.

    Returns:
        The clusters as `groups`, and each input's cluster in `assignments`.

    Example:
        >>> openset.discover("model.ckpt", "new-photos/", "clusters/").groups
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
    if method not in _TREES:
        raise OpenSetError(f"the method is linkage or pcn, not {method!r}")
    if method == "pcn" and "pairs" not in model.auxiliary_networks:
        raise OpenSetError(
            "this model has no pairwise network; train one with pcn.validation set, "
            "as configs/mnist-pcn.yaml does, or use --method linkage"
        )
    model.check_rate(reject_rate)
    suggester = None if names is None else Suggester(model, names)

    # The weights are final, so a second run with another count can use the cache.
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
    run = _Run(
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
    return _cut(run, groups, output)


def _cut(run: _Run, groups: int | None, output: StrPath | None) -> Discovery:
    numbers, found = run.tree.cut(groups), []
    for number in range(count := int(numbers.max(initial=STRAY)) + 1):
        members = np.flatnonzero(numbers == number)
        nearest, votes = Counter(run.nearest[members].tolist()).most_common(1)[0]
        suggestion = run.suggester.suggest(run.embeddings[members]) if run.suggester else ()
        known = run.model.classes[nearest], votes / len(members)
        found.append(Cluster(cluster_name(number, count), members.tolist(), *known, *suggestion))
    if groups and count != groups:
        log.warning("No cut gives %d clusters; the nearest gives %d.", groups, count)

    names = [None if number == STRAY else found[number].name for number in numbers]
    log.info("Found %s and %s.", counted(count, "cluster"), counted(names.count(None), "stray"))
    assignments = [(sample.name, name) for sample, name in zip(run.samples, names, strict=True)]
    discovery = Discovery(assignments, found, *run.tree.counts_beside(count), run)
    if output is not None:
        write_clusters(Path(output), run.samples, names, run.model.modality)
        _write_report(path := Path(output) / REPORT, discovery, numbers)
        record_clusters(Path(output))
        log.info("Look through %s, rename the folders to learn, then run `openset learn`.", path)
    return discovery


def _write_report(path: Path, found: Discovery, numbers: Array) -> None:
    run = found._run
    model, verdicts = run.model, run.all_verdicts
    embeddings = model.task.prepare(run.embeddings)
    shown = max(4, min(_SHEET, _MAX_THUMBNAILS // max(1, len(found.groups))))

    def sheet(members: list[int], most: int) -> list[Sample]:
        """From the most typical to the least, so that a mixed cluster is seen to be mixed."""
        rows = embeddings[members]
        order = (rows - rows.mean(0)).norm(dim=1).argsort()
        steps = np.linspace(0, len(members) - 1, min(most, len(members))).round().astype(int)
        return [run.samples[members[order[step]]] for step in steps]

    strays = np.flatnonzero(numbers == STRAY).tolist()
    titles = [name or "stray" for _, name in found.assignments]
    held_out = model.calibration.scores.cpu().numpy()
    scores = {"Known examples": held_out, "These inputs": verdicts.score.numpy()}
    write_page(
        path,
        "clusters.html",
        model.modality,
        **about_model(model),
        inputs=len(verdicts.score),
        rejected=int((verdicts.rejected_by > 0).sum()),
        caught=int((verdicts.rejected_by == STAGES.index("catch-all")).sum()),
        clustered=len(run.samples),
        clusters=[(c, colour_of(n), sheet(c.members, shown)) for n, c in enumerate(found.groups)],
        coarser=found.coarser,
        finer=found.finer,
        stray_count=len(strays),
        strays=sheet(strays, 2 * _SHEET),
        histogram=score_histogram(scores, threshold_of(model, run.reject_rate)),
        points=map_points(run.embeddings, model.task.metric, numbers, titles),
    )


def _check_counts(*counts: int | None) -> None:
    if any(count is not None and count < 1 for count in counts):
        raise OpenSetError("the number of clusters and their least size must be at least 1")
