"""What can be known of devices without a GPU."""

import json
import logging
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import ROOT, TINY
from torch.utils import backend_registration

import openset
from openset import OpenSetError
from openset.engine import torch_runtime
from openset.runtime import devices
from openset.training.lightning.network import NetworkTraining


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot simulate a device",
)
def test_everything_runs_across_a_device_boundary(tmp_path):
    subprocess.run([sys.executable, ROOT / "tests" / "device_runs.py", tmp_path], check=True)
    failures = json.loads((tmp_path / "failures.json").read_text())
    assert not failures, "\n".join(f"{name}:\n{trace}" for name, trace in failures.items())


def test_a_gpu_that_torch_has_no_kernels_for_is_passed_by(monkeypatch, caplog):
    def no_kernel(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(devices, "ACCELERATORS", {"cuda": lambda: True})
    monkeypatch.setattr(devices, "_fault_of", devices._fault_of.__wrapped__)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices.choose_device("auto").type == "cpu"
    assert "no kernel image is available" in caplog.text
    with pytest.raises(OpenSetError, match=r"no kernel image.*--device cpu"):
        devices.choose_device("cuda")


def test_a_run_says_its_device_and_precision(photos, caplog):
    caplog.set_level(logging.INFO)
    model = openset.train(photos, TINY, training={"epochs": 1})
    assert "Training for 1 epoch on the CPU, in float32" in caplog.text
    caplog.clear()
    model.predict(photos / "test" / "red")
    assert "Embedding on the CPU, in float32" in caplog.text


def test_cuda_computes_float32_without_tf32():
    switch = torch.backends.cudnn.conv
    with devices.true_float32(torch.device("cuda")):
        assert switch.fp32_precision == "ieee"
    assert switch.fp32_precision == "tf32"


def test_mps_does_not_get_channels_last():
    assert devices.memory_format_for(SimpleNamespace(type="mps")) == torch.contiguous_format


def with_memory_for(model, most):
    def check(module, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.encoder.backbone.register_forward_pre_hook(check)
    return model


def test_a_batch_is_halved_until_it_fits(model, photos):
    expected = [p.score for p in model.predict(photos / "test")]
    scores = [p.score for p in with_memory_for(model, 1).predict(photos / "test")]
    assert scores == pytest.approx(expected, abs=1e-2, rel=1e-3)
    with pytest.raises(OpenSetError, match=r"out of memory.*--image-size"):
        with_memory_for(model, 0).predict(photos / "test")


def test_training_out_of_memory_names_the_batch_size(photos, monkeypatch):
    def fail(*args):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")

    monkeypatch.setattr(NetworkTraining, "training_step", fail)
    with pytest.raises(OpenSetError, match=r"lower training\.batch_size from 10"):
        openset.train(photos, TINY, training={"batch_size": 10})


def test_bfloat16_where_it_is_fast_but_not_for_older_models(model_file, photos, monkeypatch):
    def scores(path):
        return np.array(
            [p.score for p in openset.load(path, device="cpu").predict(photos / "test")]
        )

    older = ROOT / "tests/model/released/format-2-trained.ckpt"
    exact = scores(model_file), scores(older)
    monkeypatch.setattr(torch_runtime, "has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr(torch_runtime, "_LARGE_NETWORK", 0)
    rounded = scores(model_file)
    assert 0.98 < np.corrcoef(rounded, exact[0])[0, 1] < 1 - 1e-9
    assert scores(older) == pytest.approx(exact[1], abs=1e-3, rel=1e-4)


def test_a_model_refuses_another_type_and_stays_whole(model, photos):
    before = model.predict(photos / "test" / "red")
    for convert in (model.half, model.bfloat16, lambda: model.to(torch.float16)):
        with pytest.raises(OpenSetError, match="cannot be converted"):
            convert()
    assert model.float().predict(photos / "test" / "red") == before
