"""Predicts in children that were forked after `load`. It needs a process with several threads."""

import gc
import os
import signal
import sys

import numpy as np
import torch

import openset
from openset.engine import onnx_runtime

onnx_runtime.usable_cores = lambda: 2
torch.set_num_threads(2)
inputs = list(np.random.default_rng(0).integers(0, 256, (64, 8, 8), dtype=np.uint8))

for path in sys.argv[1:]:
    model = openset.load(path, device="cpu")
    expected = [p.score for p in model.predict(inputs)]
    if not os.fork():
        signal.alarm(30)  # which ends a hang
        scores = [p.score for p in model.predict(inputs)]
        del model  # as at the child's exit
        gc.collect()
        os._exit(not np.allclose(scores, expected, atol=1e-3))
    assert os.wait()[1] == 0, path
    assert torch.get_num_threads() == 2
