"""`demo`: the whole product on scikit-learn's bundled digits, with nothing to download."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from openset.data.named_sets import DIGITS, digit_images
from openset.data.sample import Array
from openset.data.splits import members_of
from openset.errors import OpenSetError
from openset.evaluation.evaluate import RESULT_FILES, evaluate
from openset.metrics.figures import PLAIN, TECHNICAL
from openset.model.file import make_checkpoint, read_checkpoint, write_checkpoint
from openset.outputs import check_output_folder
from openset.runtime.files import StrPath
from openset.runtime.messages import log, quiet
from openset.training.train import train

_SETTINGS = {
    "backbone": "small-cnn",
    "small_cnn": {"width": 16},
    "training": {"epochs": 30, "batch_size": 32},
    "calibration": {"held_out": 0.3, "burst_cut": 0},
    "cache": False,
}
_KNOWN = list("012345")
_SPLITS = 5
_OTHER_HEADS = ("softmax", "openmax", "doc")
_MODEL = "digits.ckpt"
_MARK = "openset_demo"  # `save` omits this key, so a model made from the demo's lacks it


def demo(
    output: StrPath = "checkpoints/demo",
    *,
    seed: int = 0,
    device: str = "auto",
    force: bool = False,
) -> dict[str, dict[str, Any]]:
    """Train on the digits 0 to 5, and test with the digits 6 to 9 as unknowns.

    Args:
        output: A folder for the first split's model and report.
        seed: Fixes every random choice.
        device, force: As for `evaluate`.

    Returns:
        Each head's metrics. Each share is the mean of five splits, and `intervals` has its range.

    Example:
        >>> openset.demo()["blend"]["auroc"]
    """
    folder = Path(output)
    check_output_folder(folder, {_MODEL: _is_demo_model, **RESULT_FILES}, force=force, inputs=[])
    runs: dict[str, list[dict[str, Any]]] = {}
    for split, data in enumerate(_training_parts()):
        log.info("Split %d of %d.", split + 1, _SPLITS)
        with quiet() if split else nullcontext():
            model = train(data, _SETTINGS, seed=seed, device=device)
            if not split:
                checkpoint = make_checkpoint(model.record, model.state_dict())
                write_checkpoint({**checkpoint, _MARK: True}, folder / _MODEL)
                log.info("Saved %s.", folder / _MODEL)
            found = evaluate(model, DIGITS, None if split else folder, force=True)
        runs.setdefault(model.config.head, []).append(found.metrics)
        with quiet():
            for head in _OTHER_HEADS:
                swapped = train(data, source=model, head=head, device=device, cache=False)
                runs.setdefault(head, []).append(evaluate(swapped, DIGITS).metrics)
    return {head: _summary(splits) for head, splits in runs.items()}


def _training_parts() -> Iterator[tuple[Array, Array]]:
    """Each part lacks a fifth of each class, so that every image is tested once."""
    images, labels = map(np.array, digit_images())
    places = np.empty(len(labels), int)
    for rows in members_of(labels.astype(int)):
        places[rows] = np.arange(len(rows))
    for split in range(_SPLITS):
        rows = np.isin(labels, _KNOWN) & (places % _SPLITS != split)
        yield images[rows], labels[rows]


def _summary(splits: list[dict[str, Any]]) -> dict[str, Any]:
    """The first split's counts and tables, with each share averaged over all splits."""
    means, intervals = {}, {}
    for key in PLAIN | TECHNICAL:
        shares = np.array([metrics[key] for metrics in splits])
        reach = stdtrit(len(shares) - 1, 0.975) * shares.std(ddof=1) / len(shares) ** 0.5
        means[key] = float(shares.mean())
        intervals[key] = np.clip([means[key] - reach, means[key] + reach], 0, 1).tolist()
    return splits[0] | means | {"intervals": intervals, "splits": splits}


def _is_demo_model(path: Path) -> bool:
    try:
        return _MARK in read_checkpoint(path)
    except OpenSetError:
        return False
