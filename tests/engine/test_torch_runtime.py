"""What the runtime does on a GPU. Without one, CI runs these on the simulated device."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import openset
from openset.backbones.encoders import ImageEncoder
from openset.backbones.families import find_architecture
from openset.config.merging import make_config
from openset.data.images.preprocessing import Preprocessing
from openset.engine import accelerating, torch_runtime
from openset.stages.pipeline import Pipeline


@pytest.fixture
def on_device(model_file):
    if (model := openset.load(model_file)).device.type == "cpu":
        pytest.skip("auto is the CPU")
    return model


@pytest.fixture
def rounding(monkeypatch):
    monkeypatch.setattr(torch_runtime, "has_fast_bfloat16", lambda device: device.type != "cpu")
    monkeypatch.setattr(torch_runtime, "_LARGE_NETWORK", 0)


def scores(model, inputs):
    return np.array([p.score for p in model.predict(inputs)])


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)


@pytest.mark.device
def test_a_job_of_many_batches_gives_the_cpus_answers(on_device, model, eager_workers):
    inputs = [*noise(2500), b"no", *noise(3)]
    ours, theirs = (
        on_device.predict(inputs, reject_rate=0.5),
        model.predict(inputs, reject_rate=0.5),
    )
    assert [p.input for p in ours] == list(range(2504))
    assert ours.pop(2500) == theirs.pop(2500)
    assert [p.score for p in ours] == pytest.approx([p.score for p in theirs], abs=0.1, rel=0.02)
    assert np.mean([a.status == b.status for a, b in zip(ours, theirs, strict=True)]) > 0.99


@pytest.mark.device
def test_batches_have_few_sizes_and_their_embeddings_stay_on_the_device(on_device, monkeypatch):
    sizes = []
    on_device.encoder.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    monkeypatch.setattr(Pipeline, "predict", None)
    assert [len(on_device.predict(noise(count))) for count in (1, 3, 5, 8)] == [1, 3, 5, 8]
    assert sizes == [1, 4, 8, 8]
    sizes.clear()
    on_device.runtime.warm_up(on_device.engine.then)
    assert sizes == [2**power for power in range(11)]


@pytest.mark.device
def test_the_copy_in_bfloat16_follows_the_weights(on_device, model, photos, rounding):
    inputs, saved = photos / "test", on_device.id
    assert 0.98 < np.corrcoef(scores(on_device, inputs), scores(model, inputs))[0, 1] < 1 - 1e-9
    assert on_device.runtime._rounded.backbone[0].weight.dtype == torch.bfloat16
    assert on_device.id == saved
    assert copy.deepcopy(on_device).runtime._rounded is None

    before = on_device.embed(inputs)
    with torch.no_grad():
        on_device.encoder.backbone[0].weight.neg_()
    assert np.abs(on_device.embed(inputs) - before).max() > 0.1
    on_device.encoder(torch.rand(2, 3, 16, 16).to(on_device.device))
    on_device.encoder.backbone[0].weight.data.neg_()  # as a fused optimiser writes
    assert on_device.embed(inputs) == pytest.approx(before)


@pytest.mark.device
@pytest.mark.parametrize("fails", [False, True])
def test_a_long_job_compiles_once_and_goes_on_if_that_fails(
    on_device, rounding, monkeypatch, fails
):
    calls = []

    def compile_(network, **options):
        def run(batch):
            calls.append(len(batch))
            return 1 / 0 if fails else network(batch)

        return run

    monkeypatch.setattr(torch, "compile", compile_)
    monkeypatch.setattr(torch_runtime, "_MAX_GPU_BATCH", 8)
    expected = scores(on_device, noise(35))
    assert calls == []
    monkeypatch.setattr(torch_runtime, "_WAIT_THAT_REPAYS", 0)
    assert scores(on_device, noise(35)) == pytest.approx(expected)
    assert calls == [8] * (1 if fails else 3)  # the first two batches had started by then


@pytest.mark.parametrize(
    "name",
    [
        "test_convnext",
        "test_resnet",
        "test_vit",
        "test_convnext:earlier",
        "siglip2",
        "test_vit+siglip2",
    ],
)
def test_each_kind_of_network_runs_and_traces_with_bfloat16_weights(name, tiny_siglip, monkeypatch):
    config = make_config(
        {"backbone": name, "mode": "scratch", "pooling": "centre", "image_size": 64}
    )
    steps = Preprocessing(64)
    encoder = ImageEncoder(find_architecture(config).build(64, download=False), steps).eval()
    values = encoder.made_up_values(2)
    with torch.no_grad():
        rounded, exact = accelerating.with_bfloat16_weights(encoder), encoder.embed_values(values)
        assert torch.cosine_similarity(rounded.embed_values(values).float(), exact).min() > 0.995
        if name == "test_convnext":  # tracing takes seconds
            monkeypatch.setattr(
                torch, "compile", partial(torch.compile, backend="eager", fullgraph=True)
            )
            traced = accelerating.compiled(rounded.embed_values, values)(values)
            assert torch.cosine_similarity(traced.float(), exact).min() > 0.995


def test_a_network_that_mixes_in_float32_gets_no_such_copy(model):
    model.encoder.backbone[1].register_forward_hook(lambda layer, inputs, output: output.float())
    assert accelerating.with_bfloat16_weights(model.encoder) is None


def test_a_model_pickles_after_it_has_predicted(model):
    expected = model.predict(noise(2))
    assert pickle.loads(pickle.dumps(model)).predict(noise(2)) == expected
