"""Every command, head and filter on the simulated device. Notes each step that fails."""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import simulated_device
import torch
from simulated_device import DEVICE, NAME, rules
from support import COLOURS, TINY, write_classes

import openset
from openset.config.methods import FILTERS, HEADS
from openset.extensions.described import gan
from openset.runtime import devices
from openset.training import trainer

devices.ACCELERATORS = {NAME: lambda: True}
trainer.Trainer = gan.Trainer = simulated_device.trainer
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

    def the_simulation_notices():
        with pytest.raises(RuntimeError, match="both the CPU and the device"):
            torch.ones(2, device=DEVICE) + torch.ones(2)

    yield "the simulation", the_simulation_notices
    yield "train", trained(output=path, augment={"flip": True, "erase": 0.2})
    yield "one class", trained(known=["red"])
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
    if not rules.has_float64:  # it is slow, and leaves the device at once
        yield "export", lambda: openset.export(openset.load(path), folder / "model.onnx")


def main(root):
    failures = {}
    for rules.has_float64 in (True, False):
        for name, step in steps(root / str(rules.has_float64)):
            before = rules.operations
            try:
                step()
                assert rules.operations > before, "nothing ran on the device"
            except Exception:
                failures[f"{name}, float64 {rules.has_float64}"] = traceback.format_exc()
    (root / "failures.json").write_text(json.dumps(failures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
