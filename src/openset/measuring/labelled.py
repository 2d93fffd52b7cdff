"""Labelled data as a finished model reads it, matched to the classes of the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from openset.data.modality import Part
from openset.data.names import is_negative, match_classes
from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.metrics.figures import UNKNOWN
from openset.model.evaluable import EvaluableModel
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, log


def read_data(model: EvaluableModel, data: Any, part: Part, data_root: StrPath) -> list[Sample]:
    return model.modality.read_data(data, part, model.config, Path(data_root), model.classes)


def labels_of(
    model: EvaluableModel, samples: Sequence[Sample], *, negatives: bool = False
) -> Tensor:
    """Each sample's class in the model, or `UNKNOWN`. With `negatives`, the catch-all is one."""
    names = {sample.label for sample in samples}
    matches = match_classes(names, model.classes, distinct=model.history.unknown_classes)
    if negatives and model.task.catch_all:
        matches |= {n: len(model.classes) for n in names if is_negative(n, model.config.catch_all)}
    return torch.tensor([matches.get(s.label, UNKNOWN) for s in samples], dtype=torch.long)


def report_seen(seen: int, total: int) -> None:
    if seen == total:
        raise OpenSetError(
            f"the model was trained or calibrated on all {counted(total, 'example')}, and they "
            "would flatter it; give new ones, or train with --hold-out or --known"
        )
    if seen:
        log.info("Left out %s that the model was made from.", counted(seen, "example"))
