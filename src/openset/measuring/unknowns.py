"""Unknowns from other data sets, and the figures against each of them."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from openset.data.names import in_order
from openset.data.sample import Array, Sample
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.measuring.labelled import Evaluation, read_data
from openset.metrics.figures import UNKNOWN, Answers, compute_metrics
from openset.model.evaluable import EvaluableModel
from openset.runtime.files import PATH_TYPES, StrPath
from openset.runtime.messages import listing, log, quiet

OWN = "DATA"  # the name of the set that the data's own unknown classes make
FIGURES = "auroc", "oscr", "aupr", "fpr95", "macro_f1", "unknown_rejected"


def named_sets(unknowns: Any) -> dict[str, Any]:
    """From one DATA, a list of paths, or a mapping from names to any form of DATA."""
    if unknowns is None or isinstance(unknowns, Mapping):
        sets = {str(name): data for name, data in (unknowns or {}).items()}
    else:
        is_list = isinstance(unknowns, list | tuple)
        is_list = is_list and all(isinstance(one, (*PATH_TYPES, Data)) for one in unknowns)
        given = list(unknowns) if is_list else [unknowns]
        sources = [Data.of(one).source for one in given]
        paths = [str(one) if isinstance(one, PATH_TYPES) else "unknowns" for one in sources]
        short = [Path(path).absolute().name.removeprefix("torchvision:") for path in paths]
        sets = dict(zip(short if len({OWN, *short}) > len(short) else paths, given, strict=True))
    if OWN in sets:
        raise OpenSetError(f"a set of unknowns cannot be called {OWN}")
    return sets


class OtherSets:
    """Their samples get labels such as `svhn/3`, which no class of the model can have."""

    def __init__(self, model: EvaluableModel, sets: Mapping[str, Any], data_root: StrPath) -> None:
        self._samples = {name: _read(model, data, data_root) for name, data in sets.items()}
        self._known = model.classes
        self._set_of = {
            _label(name, one.label): name for name in sets for one in self._samples[name]
        }
        if empty := [name for name, samples in self._samples.items() if not samples]:
            raise OpenSetError(f"the unknowns {listing(empty)} hold no files")

    @property
    def classes(self) -> list[str]:
        return in_order(one.label for samples in self._samples.values() for one in samples)

    def samples(self, classes: Collection[str] | None = None) -> list[Sample]:
        """Of these classes, or of all."""
        taken = []
        for name, samples in self._samples.items():
            wanted = [one for one in samples if classes is None or one.label in classes]
            if shared := in_order({one.label for one in wanted} & {*self._known}):
                message = (
                    "These classes of %s count as unknown, though the model has their names: %s."
                )
                log.warning(message, name, listing(shared))
            taken += [_marked(one, name) for one in wanted]
        return taken

    def rows_by_set(self, evaluation: Evaluation) -> dict[str, Array]:
        """For each set that has unknowns, a mask of those and of all the knowns."""
        if not self._samples:
            return {}
        known = evaluation.truth.numpy() != UNKNOWN
        sets = np.array([self._set_of.get(one.label, OWN) for one in evaluation.samples])
        masks = {name: ~known & (sets == name) for name in (OWN, *self._samples)}
        return {name: known | mask for name, mask in masks.items() if mask.any()}


def metrics_of_rows(
    answers: Answers, truth: Any, classes: Sequence[str], rows: Array
) -> dict[str, Any]:
    return compute_metrics([column[rows] for column in answers], truth[rows], classes)


def _read(model: EvaluableModel, data: Any, data_root: StrPath) -> list[Sample]:
    """The test part of labelled data. Unknowns need no labels, so any inputs serve too."""
    try:
        with quiet(logging.WARNING):
            return read_data(model, data, "test", data_root)
    except OpenSetError:
        return [replace(one, label="") for one in model.modality.read_inputs(data, Path(data_root))]


def _label(name: str, label: str) -> str:
    return f"{name}/{label}"


def _marked(sample: Sample, name: str) -> Sample:
    own_name = _label(name, str(sample.name)) if isinstance(sample.name, int) else sample.name
    group = sample.group and _label(name, sample.group)
    return replace(sample, name=own_name, label=_label(name, sample.label), group=group)
