import pytest
import torch
from support import TINY
from torch.utils._python_dispatch import TorchDispatchMode

import openset
from openset.backbones.small_resnet import SmallResNet
from openset.planning.preparing import prepare
from openset.planning.settings import resolve_config
from openset.training.lightning.network import NetworkTraining
from openset.training.lightning.trainer import train_network

EVERY_CHANGE = {"flip": True, "light": 0.5, "colour": 1, "turns": 0.6}
RESNET = {**TINY, "backbone": "small-resnet", "small_resnet": {"width": 8}}
# These read a value from the device, or bring one to it, and a CUDA graph can hold neither.
CROSSING = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "bincount", "equal"}


def prepared(photos, **settings):
    config = resolve_config([RESNET, settings], None, None)
    return prepare(photos, config, None, None, torch.device("cpu"))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("head", ["blend", "doc", "knn"])
def test_a_static_step_runs_the_same_operations_and_reads_no_value(photos, head):
    module = NetworkTraining().adopt(prepared(photos, head=head, augment=EVERY_CHANGE))
    assert module.has_static_step
    step, runs = module._step.train(), []
    for _ in range(2):
        batch = torch.randint(256, (8, 16, 16, 3)).byte(), torch.randint(3, (8,)), torch.arange(8)
        with Operations() as operations:
            # A graph needs a gradient for every parameter, so this must not allow unused ones.
            torch.autograd.grad(step(*batch)[0].sum(), list(step.parameters()))
        runs.append(operations.names)
    assert runs[0] == runs[1]
    assert "convolution_backward" in runs[0] and CROSSING.isdisjoint(runs[0])


def test_capturing_leaves_the_run_as_it_would_be(photos, monkeypatch):
    """A stand-in makes the trial runs of a capture, and checks each batch against the sample."""
    replays = []

    def graphed(module, sample):
        module(*sample)
        shapes = [(one.shape, one.dtype) for one in sample]
        module.register_forward_pre_hook(
            lambda _, batch: replays.append([(one.shape, one.dtype) for one in batch] == shapes)
        )
        return module

    train_network(plain := prepared(photos))
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", graphed)
    monkeypatch.setattr("openset.training.lightning.trainer._GRAPH_DEVICES", ["cpu"])
    train_network(captured := prepared(photos))
    assert len(replays) >= 32 and all(replays)
    torch.testing.assert_close(captured.model.state_dict(), plain.model.state_dict())


@pytest.mark.parametrize("size", [8, 32, 48, 49, 64, 100, 224])
def test_the_stages_of_the_residual_network_see_a_small_map_at_any_size(size):
    network, sides = SmallResNet(4, size), []
    network[-2].register_forward_pre_hook(lambda _, given: sides.append(given[0].shape[-1]))
    assert network(torch.rand(2, 3, size, size)).shape == (2, 16)
    assert min(size // 8, 3) <= sides[0] <= 6


def test_the_residual_network_is_saved_and_exported(photos, tmp_path):
    model = openset.train(photos, RESNET, image_size=64, output=tmp_path / "model.ckpt")
    openset.export(tmp_path / "model.ckpt", tmp_path / "model.onnx")
    assert openset.evaluate(model, photos).metrics["closed_accuracy"] > 0.9
    ours, theirs = (
        [p.score for p in one.predict(photos / "test")]
        for one in (model, openset.load(tmp_path / "model.onnx"))
    )
    assert ours == pytest.approx(theirs, abs=0.01, rel=0.01)
