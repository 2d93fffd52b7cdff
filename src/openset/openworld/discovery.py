"""`discover`: clusters the inputs that a model rejects."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from openset.backbones.embedding import embed
from openset.data.modality import warn_of_unreadable
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.opening import load_classifier
from openset.openworld.cluster_folders import check_cluster_folder, cluster_name, write_clusters
from openset.openworld.clustering import STRAY, Method, check_method, find_clusters
from openset.openworld.report import Cluster, write_clusters_report
from openset.prediction import STAGES
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, log


@dataclass
class Discovery:
    assignments: list[tuple[str | int, str | None]]  # each clustered input; None for a stray
    groups: list[Cluster]  # the released name for what `discover` finds


def discover(
    model: OpenSetClassifier | StrPath,
    inputs: Any,
    output: StrPath | None = None,
    *,
    method: Method = "linkage",
    groups: int | None = None,
    min_size: int | None = None,
    everything: bool = False,
    reject_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Discovery:
    """Cluster the rejected inputs, or `everything`. `groups` fixes their number."""
    if any(number is not None and number < 1 for number in (groups, min_size)):
        raise OpenSetError("the number of clusters and their least size must be at least 1")
    if output is not None:
        check_cluster_folder(Path(output), [model, inputs], force=force)
    model = load_classifier(model, device=device)
    samples = list(model.modality.read_inputs(inputs, Path(data_root)))
    if output is not None:
        # An iterator has shown its files only now.
        files = [sample.source for sample in samples if isinstance(sample.source, Path)]
        check_cluster_folder(Path(output), [files], force=force)
    check_method(model, method)
    model.check_rate(reject_rate)

    embedded = embed(model.encoder, samples, model.config)
    warn_of_unreadable({samples[row].name: error for row, error in embedded.errors.items()})
    verdicts = model.pipeline.judge(embedded.embeddings, reject_rate)
    scored = verdicts.score.isfinite()
    if not scored.any():
        raise OpenSetError("the inputs hold nothing that can be read")
    caught = verdicts.rejected_by == STAGES.index("catch-all")
    wanted = scored if everything else scored & (verdicts.rejected_by > 0) & ~caught
    rows = wanted.nonzero()[:, 0]
    log.info("Clustering %d of %s.", len(rows), counted(int(scored.sum()), "input"))

    embeddings, chosen = embedded.embeddings[rows], [samples[row] for row in rows.tolist()]
    numbers = find_clusters(model, embeddings, method, count=groups, min_size=min_size, seed=seed)
    found = []
    for number in range(count := int(numbers.max(initial=STRAY)) + 1):
        members = np.flatnonzero(numbers == number)
        nearest, votes = Counter(verdicts.nearest[rows[members]].tolist()).most_common(1)[0]
        name = cluster_name(number, count)
        found.append(Cluster(name, members.tolist(), model.classes[nearest], votes / len(members)))
    if groups and count != groups:
        log.warning("No cut gives %d clusters; the nearest gives %d.", groups, count)

    names = [None if number == STRAY else found[number].name for number in numbers]
    log.info("Found %s and %s.", counted(count, "cluster"), counted(names.count(None), "stray"))
    if output is not None:
        write_clusters(Path(output), chosen, names, model.modality)
        path = Path(output) / "report.html"
        everyone = verdicts.take(scored)
        write_clusters_report(path, model, everyone, chosen, embeddings, found, reject_rate)
        log.info("Look through %s, rename the folders to learn, then run `openset learn`.", path)
    return Discovery([(s.name, name) for s, name in zip(chosen, names, strict=True)], found)
