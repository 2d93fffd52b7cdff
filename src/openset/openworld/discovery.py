"""`discover`: groups the inputs that a model rejects."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from openset.classifier import OpenSetClassifier, load_classifier
from openset.data.survey import warn_of_unreadable
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.evaluation.report.groups import Group, write_groups_report
from openset.files import StrPath, check_output_folder
from openset.messages import counted, log
from openset.openworld.group_folders import check_holds_no_input, group_name, write_groups
from openset.openworld.grouping import STRAY, Method, check_method, find_groups
from openset.prediction import STAGES


@dataclass
class Discovery:
    assignments: list[tuple[str | int, str | None]]  # each grouped input; None for a stray
    groups: list[Group]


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
    """Group the rejected inputs, or `everything`. `groups` fixes their number."""
    if any(number is not None and number < 1 for number in (groups, min_size)):
        raise OpenSetError("the number of groups and their least size must be at least 1")
    if output is not None:
        check_output_folder(Path(output), force=force)
    model = load_classifier(model, device=device)
    samples = list(model.read_inputs(inputs, data_root))
    if output is not None:
        paths = inputs if isinstance(inputs, list | tuple) else [inputs]
        check_holds_no_input(Path(output), [*paths, *(sample.source for sample in samples)])
    check_method(model, method)
    model.check_rate(reject_rate)

    embedded = embed(model.encoder, samples, model.config)
    warn_of_unreadable({samples[row].name: error for row, error in embedded.errors.items()})
    verdicts = model.pipeline.judge(embedded.embeddings, reject_rate)
    scored = verdicts.score.isfinite()
    if not scored.any():
        raise OpenSetError("the inputs hold nothing that can be read")
    caught = verdicts.rejected_by == STAGES.index("catch-all")
    rows = torch.nonzero(scored if everything else scored & (verdicts.rejected_by > 0) & ~caught)[
        :, 0
    ]
    log.info("Grouping %d of %s.", len(rows), counted(int(scored.sum()), "input"))

    embeddings, chosen = embedded.embeddings[rows], [samples[row] for row in rows.tolist()]
    numbers = find_groups(model, embeddings, method, count=groups, min_size=min_size, seed=seed)
    found = []
    for number in range(count := int(numbers.max(initial=STRAY)) + 1):
        members = np.flatnonzero(numbers == number)
        nearest, votes = Counter(verdicts.nearest[rows[members]].tolist()).most_common(1)[0]
        name = group_name(number, count)
        found.append(Group(name, members.tolist(), model.classes[nearest], votes / len(members)))
    if groups and count != groups:
        log.warning("No cut gives %d groups; the nearest gives %d.", groups, count)

    names = [None if number == STRAY else found[number].name for number in numbers]
    log.info("Found %s and %s.", counted(count, "group"), counted(names.count(None), "stray"))
    if output is not None:
        write_groups(Path(output), chosen, names, model)
        path = Path(output) / "report.html"
        write_groups_report(
            path, model, verdicts.take(scored), chosen, embeddings, found, reject_rate
        )
        log.info(
            "Look through %s, rename the folders worth learning, then run `openset learn`.", path
        )
    return Discovery([(s.name, name) for s, name in zip(chosen, names, strict=True)], found)
