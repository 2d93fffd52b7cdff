"""Every command, head, filter and family of backbones on the simulated device."""

import inspect
import json
import sys
import traceback
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import on_simulated_device  # noqa: F401
import pytest
import simulated_device
import torch
from simulated_device import DEVICE, NAME, rules
from support import COLOURS, KNOWN, TINY, write_classes
from tiny_siglip import standing_in, write_tiny_siglip

import openset
from openset.backbones.timm_models import TimmArchitecture
from openset.choosing import auto
from openset.config.methods import BACKBONE_FAMILIES, FILTERS, HEADS
from openset.training.modes import choose, rounds

# One of each family.
BACKBONES = {
    "small-cnn": "small-cnn",
    "small-resnet": "small-resnet",
    "siglip2": "siglip2",
    "torchvision:*": "torchvision:shufflenet_v2_x0_5",
    "*": "test_convnext.r160_in1k",
    "*:earlier": "test_convnext.r160_in1k:earlier",
    "*+*": "test_convnext.r160_in1k:earlier+siglip2",
}
# These compute nothing but through `predict`, `discover`, `learn`, `train` and `evaluate`.
NOT_RUN = {
    "register_network",
    "cache",
    "demo",
    "register_filter",
    "register_head",
    "review",
    "serve",
}
SETTINGS = TINY | {"device": "auto", "training": {"epochs": 1}, "calibration": {"folds": 2}}


def agrees_with_the_cpu(model, inputs, folder):
    assert model.device.type == NAME
    model.save(folder / "copy.ckpt")
    ours = [p.score for p in model.predict(inputs)]
    on_cpu = openset.load(folder / "copy.ckpt", device="cpu").predict(inputs)
    assert ours == pytest.approx([p.score for p in on_cpu], abs=0.02, rel=0.02)


def steps(folder):
    names = list(COLOURS)
    data = write_classes(
        folder / "data", dict.fromkeys([*names[:4], "unknown"], 8), colours={"unknown": "black"}
    )
    later = write_classes(folder / "later", dict.fromkeys(names[:5], 6), seed=1)
    path = folder / "model.ckpt"
    frozen = {"image_size": 32, "calibration": {"folds": 2}, "cache": False}

    def made(model):
        agrees_with_the_cpu(model, later / "pink", folder)

    def trained(source=None, **options):
        settings = {"calibration": {"folds": 2}} if source else SETTINGS
        return lambda: made(openset.train(data, settings, source=source, **options))

    def described(generator):
        rows = [f"{name},{','.join(map(str, colour))}" for name, colour in COLOURS.items()]
        (folder / "classes.csv").write_text("\n".join(["class,r,g,b", *rows[:5]]))
        options = {"describe": {"generator": generator, "steps": 2, "hidden": 8, "rows": 5}}
        made(openset.learn(path, None, options, describe=folder / "classes.csv").model)

    def table():
        rows, labels = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
        model = openset.train((rows, labels), head="tree")
        agrees_with_the_cpu(model, rows, folder)
        openset.evaluate(model, (rows + 0.1, labels), folder / "table")
        assert openset.info(model)["rules"]

    def pairwise():
        others = write_classes(folder / "others", {"a": 4, "b": 4}, 2, {"a": "pink", "b": "black"})
        model = openset.train(data, SETTINGS, pcn={"validation": str(others)})
        assert openset.discover(model, later, method="pcn", everything=True).assignments

    def own_trainer():
        module, given = openset.OpenSetModule(SETTINGS), openset.OpenSetDataModule(data)
        lightning = simulated_device.trainer(max_epochs=1, default_root_dir=folder, logger=False)
        lightning.fit(module, given)
        assert lightning.validate(module, given, verbose=False)[0]
        assert lightning.test(module, openset.OpenSetDataModule(later), verbose=False)[0]
        assert lightning.predict(module, openset.OpenSetDataModule(later))[0]

    def another_device():
        model = openset.load(path)
        assert openset.calibrate(model, later, device="cpu").device.type == "cpu"
        assert model.device.type == NAME

    def calls_on_the_model():
        model = openset.load(path)
        assert model.embed(later).shape == (30, model.n_features)
        assert model(torch.rand(2, 3, 16, 16).to(DEVICE)).score.device.type == NAME
        assert model.pipeline.predict(torch.randn(2, model.n_features)).score.is_cpu

    def texts():
        model = openset.train(data, frozen, backbone="siglip2")
        (folder / "names.csv").write_text("class,description\npink,\ncyan,blue green")
        new = openset.learn(model, describe=folder / "names.csv").model
        made(new)
        made(openset.learn(new, later).model)
        assert openset.discover(model, later, names=names, everything=True).assignments

    def backbone(family):
        mode = "frozen" if "+" in family or family == "siglip2" else "scratch"
        settings = frozen | {"training": {"epochs": 1}, "head": "knn", "filter": "none"}
        made(openset.train(data, settings, backbone=BACKBONES[family], mode=mode))

    def wrapped():
        import transformers

        shape = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], num_labels=4)
        network = transformers.ResNetForImageClassification(shape)
        given = {"transform": "Resize((16, 16)), ToTensor()", "classes": [*KNOWN, "lacking"]}
        made(model := openset.wrap(network, data, unseen=True, **given))
        made(openset.learn(model, later).model)

    def own_recipe():
        loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 1.0, 1.0, 1.0]))
        own = {"transforms": "torchvision.transforms.v2.RandAugment", "loss": loss, "workers": 0}
        own["optimizer"] = "torch.optim.SGD"
        made(openset.train(data, SETTINGS, training=own))

    def choosing():
        with patch.object(auto, "SHORT_LIST", [BACKBONES["*"], "siglip2"]):
            made(openset.train(data, frozen, backbone="auto"))
        openset.compare(data, frozen, backbones=[BACKBONES["*"], "siglip2"], splits=1)
        with (
            patch.object(choose, "TUNED", choose.ModeTuning(no_room=2)),
            patch.object(rounds, "_MAX_ROUNDS", 1),
        ):
            small = {"training": {"epochs": 1}, "small_resnet": {"width": 4}}
            made(openset.train(data, frozen | small, backbone=BACKBONES["*"], mode="auto"))

    def the_simulation_notices():
        with pytest.raises(RuntimeError, match="both the CPU and the device"):
            torch.ones(2, device=DEVICE) + torch.ones(2)

    yield "the simulation", the_simulation_notices
    yield "train", trained(output=path, augment={"flip": True, "erase": 0.2})
    yield "one class", trained(known=["red"])
    yield "turns", trained(augment={"turns": 0.5, "colour": 1, "flip": True})
    yield "finetune", trained(path, mode="finetune", training={"epochs": 1, "keep": "best"})
    for head in HEADS.names:
        yield head, trained(path, head=head)
    for name in FILTERS.names:
        yield f"filter {name}", trained(path, filter=name)
    for head in ("softmax", "openmax", "doc"):
        yield f"published {head}", trained(path, head=head, threshold="published")
    yield "evaluate", lambda: openset.evaluate(path, later, folder / "results")
    yield (
        "explain",
        lambda: openset.explain(path, sorted(later.glob("*/*"))[:2], folder / "why.html"),
    )
    yield "drift", lambda: openset.drift(path, later)
    yield "catch", lambda: made(openset.calibrate(path, later, catch=0.5))
    yield "calibrate", lambda: made(openset.calibrate(path, later))
    yield "threshold only", lambda: made(openset.calibrate(path, later, threshold_only=True))
    yield "discover", lambda: openset.discover(path, later, folder / "found", everything=True)
    yield "learn", lambda: made(openset.learn(path, later).model)
    yield "edit", lambda: made(openset.edit(path, merge={"cool": KNOWN[:2]}, remove=[]).model)
    yield (
        "remove",
        lambda: made(openset.edit(path, remove="red", forget=next(data.rglob("blue/*"))).model),
    )
    yield "class rate", lambda: made(openset.calibrate(path, class_rates={"red": 0.5}))
    yield "ridge", lambda: described("ridge")
    yield "tfvaegan", lambda: described("tfvaegan")
    yield "info", lambda: openset.info(openset.load(path))
    yield (
        "compare",
        lambda: openset.compare(data, SETTINGS, heads=["blend"], filters=["lof"], splits=1),
    )
    yield "table", table
    yield "pairwise", pairwise
    yield "own trainer", own_trainer
    yield "another device", another_device
    yield "calls on the model", calls_on_the_model
    if rules.has_float64:  # the rest is slow, and what runs without float64 also runs with it
        return
    yield "export", lambda: openset.export(openset.load(path), folder / "model.onnx")
    yield "texts", texts
    yield "own recipe", own_recipe
    for family in BACKBONE_FAMILIES.names:
        step = wrapped if family == "transformers:*" else partial(backbone, family)
        yield f"backbone {family}", step
    yield "choosing a backbone", choosing
    yield "audit", lambda: openset.audit(data, None, frozen, backbone="siglip2")


def failing_steps(root):
    failures = {}
    for rules.has_float64 in (True, False):
        for name, step in steps(root / str(rules.has_float64)):
            before = rules.operations
            try:
                step()
                assert rules.operations > before, "nothing ran on the device"
            except Exception:
                failures[f"{name}, float64 {rules.has_float64}"] = traceback.format_exc()
    return failures


def main(root):
    """A public function that no step calls is a failure too, so a new command cannot be missed."""
    public = [name for name in openset.__all__ if inspect.isfunction(getattr(openset, name))]
    construct = TimmArchitecture.construct
    with ExitStack() as stack:
        stack.enter_context(standing_in(write_tiny_siglip(root / "siglip")))
        offline = lambda self, size, download: construct(self, size, download=False)  # noqa: E731
        stack.enter_context(patch.object(TimmArchitecture, "construct", offline))
        spies = {
            name: stack.enter_context(patch.object(openset, name, wraps=getattr(openset, name)))
            for name in set(public) - NOT_RUN
        }
        failures = failing_steps(root)
    failures |= {name: "no step calls it" for name, spy in spies.items() if not spy.called}
    (root / "failures.json").write_text(json.dumps(failures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
