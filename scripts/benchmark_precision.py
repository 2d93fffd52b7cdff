"""What bfloat16 changes: python scripts/benchmark_precision.py ROOT grocery signs eth80

A model is made in each precision and tested in each, on the first split. It runs on any CPU.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from benchmark_data import known_classes, run_parts
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import openset

_PRODUCTS = {torch.ops.aten.convolution.default, torch.ops.aten.addmm.default}


class Float32Sums(TorchDispatchMode):
    """Multiplies as bfloat16 instructions do: rounded inputs, float32 sums, a rounded result."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _PRODUCTS and args[0].dtype == torch.bfloat16:
            return func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs).bfloat16()
        return func(*args, **(kwargs or {}))


@contextmanager
def machine(precision: str, cache: str) -> Iterator[None]:
    """As on a processor that is fastest in this precision. The user's cache gets no emulation."""
    reduced = precision == "bfloat16"
    with patch("openset.backbones.encoders.has_fast_bfloat16", return_value=reduced):
        if reduced:
            with patch.dict(os.environ, OPENSET_CACHE=cache), Float32Sums():
                yield
        else:
            yield


def compare(name: str, root: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        for made in ("float32", "bfloat16"):
            with machine(made, cache):
                model = openset.train(root / name, known=known_classes(name)[0], device="cpu")
            for used in ("float32", "bfloat16"):
                with machine(used, cache):
                    metrics = openset.evaluate(model, root / name).metrics
                figures = (f"{100 * metrics[key]:.2f}" for key in ("auroc", "known_rejected"))
                print("|", " | ".join([name, made, used, *figures]), "|", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, {name: partial(compare, name) for name in ("grocery", "signs", "eth80")})
