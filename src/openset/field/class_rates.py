"""A class's own reject rate, as the user names it or as a precision calls for it."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.measuring.labelled import evaluate_samples, labels_of
from openset.metrics.figures import UNKNOWN
from openset.metrics.intervals import share_interval
from openset.model.classifier import OpenSetClassifier
from openset.model.predictor import as_decimal
from openset.planning.classes import find_classes
from openset.runtime.messages import counted, log, percent, quiet
from openset.stages.calibration import Calibration
from openset.stages.class_rates import class_table


def by_class(model: OpenSetClassifier, shares: Mapping[Any, Any], flag: str) -> dict[str, Any]:
    """In the model's spelling of each name."""
    return {
        find_classes([str(name)], model.classes, flag, "model")[0]: shares[name] for name in shares
    }


def require_examples(model: OpenSetClassifier, rates: Mapping[str, float | None]) -> None:
    for name, rate in rates.items():
        if rate is not None and as_decimal((own := _table(model, name)).lowest_rate) > rate:
            raise OpenSetError(
                f"a rate of {percent(rate)} for {name} needs {math.ceil(1 / rate - 1):,} "
                f"independent held-out examples of it, and the model has "
                f"{own.independent_examples:,}. Give `calibrate` more as DATA, or ask for "
                f"{math.ceil(1000 * own.lowest_rate) / 10:g}% or more"
            )


def rates_for_precision(
    model: OpenSetClassifier, samples: list[Sample], wanted: Mapping[str, float]
) -> dict[str, float]:
    """For each class, the lowest rate at which that share of its answers are right."""
    if not (labels_of(model, samples) == UNKNOWN).any():
        raise OpenSetError(
            "a precision depends on the unknowns that pass, so --precision needs data with classes "
            "that the model lacks, in the mix that it will meet. Of a split folder it reads train/"
        )
    with quiet(logging.ERROR):
        measured = evaluate_samples(model, samples)
    verdicts, shifts, rates = measured.verdicts, model.pipeline.class_offsets.shifts.cpu(), {}
    for name, precision in wanted.items():
        label, own = model.classes.index(name), _table(model, name)
        is_named, is_own = verdicts.nearest == label, measured.truth == label
        scores = verdicts.score + (shifts[label] if len(shifts) else 0)
        before = is_named & (verdicts.rejected_by == 0)
        if _expected(before, is_own) >= precision:
            log.info("%s has that precision already: %s.", name, _share(is_own[before]))
            continue
        options = {
            as_decimal(rate): is_named & (scores <= own.threshold(rate))
            for rate in own.p_values[own.p_values < 1].unique().tolist()
        }
        reached = {rate: _expected(accepted, is_own) for rate, accepted in options.items()}
        if not (enough := [rate for rate in options if reached[rate] >= precision]):
            raise OpenSetError(
                f"no rate gives {name} a precision of {percent(precision)} on this data, which has "
                f"{counted(int(is_own.sum()), 'example')} of it; the most is "
                f"{percent(max(reached.values(), default=0))}"
            )
        rates[name] = min(enough)
        after = options[rates[name]]
        log.info(
            "Of the inputs named %s, %s are now right, against %s before.\n"
            "The cost: its reject rate becomes %s. Of its examples in the data, %s get its name, "
            "against %s before.",
            *(name, _share(is_own[after]), _share(is_own[before]), percent(rates[name])),
            *(_share(after[is_own]), _share(before[is_own])),
        )
    return rates


def _expected(accepted: Tensor, is_own: Tensor) -> float:
    """The precision on further inputs. The cut is chosen just before a mistake, so one is added."""
    return int((accepted & is_own).sum()) / (int(accepted.sum()) + 1)


def _share(outcomes: Tensor) -> str:
    if not (count := len(outcomes)):
        return "none"
    hits = int(outcomes.sum())
    return "{} ({} to {})".format(*map(percent, (hits / count, *share_interval(hits, count))))


def _table(model: OpenSetClassifier, name: str) -> Calibration:
    if (own := class_table(model.pipeline, model.stored, model.classes.index(name))) is None:
        raise OpenSetError(f"the model has no rightly named held-out example of {name}")
    return own
