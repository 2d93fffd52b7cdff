"""`demo`: the whole product on scikit-learn's bundled digits, with nothing to download."""

from pathlib import Path
from typing import Any

from openset.data.named_sets import DIGITS
from openset.errors import OpenSetError
from openset.evaluation.evaluate import RESULT_FILES, evaluate
from openset.model.file import make_checkpoint, read_checkpoint, write_checkpoint
from openset.outputs import check_output_folder
from openset.runtime.files import StrPath
from openset.runtime.messages import log, quiet
from openset.training.train import train

_SETTINGS = {
    "backbone": "small-cnn",
    "small_cnn": {"width": 16},
    "known": list("012345"),
    "training": {"epochs": 30, "batch_size": 32},
    "calibration": {"held_out": 0.15, "burst_cut": 0},
    "cache": False,
}
_OTHER_HEADS = ("softmax", "openmax", "doc")
_MODEL = "digits.ckpt"
_MARK = "openset_demo"  # `save` never writes it, so a model made from the demo's has none


def demo(
    output: StrPath = "checkpoints/demo",
    *,
    seed: int = 0,
    device: str = "auto",
    force: bool = False,
) -> dict[str, dict[str, Any]]:
    """Train on the digits 0 to 5, test with 6 to 9 as unknowns, and return each head's metrics."""
    folder = Path(output)
    check_output_folder(folder, {_MODEL: _is_demo_model, **RESULT_FILES}, force=force, inputs=[])
    model = train(DIGITS, _SETTINGS, seed=seed, device=device)
    checkpoint = make_checkpoint(model.record, model.state_dict())
    write_checkpoint({**checkpoint, _MARK: True}, folder / _MODEL)
    log.info("Saved %s.", folder / _MODEL)
    results = {model.config.head: evaluate(model, DIGITS, folder, force=True).metrics}
    for head in _OTHER_HEADS:
        log.info("Swapping in the %s head.", head)
        with quiet():
            swapped = train(DIGITS, source=model, head=head, device=device, cache=False)
            results[head] = evaluate(swapped, DIGITS).metrics
    return results


def _is_demo_model(path: Path) -> bool:
    try:
        return _MARK in read_checkpoint(path)
    except OpenSetError:
        return False
