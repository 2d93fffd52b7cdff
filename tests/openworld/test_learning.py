import numpy as np
import pytest
from support import picture, same_weights, write_classes

import openset
from openset.config.methods import FILTERS, HEADS


@pytest.fixture(scope="module")
def pink(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("new"), {"pink": 15}, seed=3)


@pytest.mark.parametrize(
    "method",
    [
        *({"head": h} for h in HEADS.names),
        *({"filter": f} for f in FILTERS.names),
        {"head": "doc", "threshold": "published"},
    ],
    ids=str,
)
def test_every_head_and_filter_learns_a_class(model, photos, pink, method):
    old = openset.train(photos, source=model, **method)
    new = openset.learn(old, pink).model
    metrics = openset.evaluate(new, photos).metrics
    assert new.classes == ["blue", "green", "pink", "red"]
    assert same_weights(new.encoder, old.encoder)
    assert (metrics["n_known"], metrics["closed_accuracy"] > 0.9) == (80, True)
    assert metrics["known_rejected"] < (0.5 if "threshold" in method else 0.12)


def test_what_the_backbone_trained_on_never_calibrates(model, model_file, pink):
    learned = openset.learn(model, pink)
    held_out = {name: figures["held_out"] for name, figures in learned.after.items()}
    assert held_out == {name: figures["held_out"] for name, figures in learned.before.items()} | {
        "pink": 15
    }
    assert same_weights(model, openset.load(model_file, device="cpu"))
    with pytest.raises(openset.OpenSetError, match="trained or calibrated on all"):
        openset.learn(learned.model, pink)


def test_more_examples_and_negatives(photos, frozen, tmp_path):
    write_classes(
        tmp_path, {"RED": 7, "Unknown": 25}, seed=3, colours={"RED": "red", "Unknown": "yellow"}
    )
    learned = openset.learn(openset.train(photos, frozen), tmp_path)
    assert learned.model.classes == ["blue", "green", "red"]
    assert (learned.before["red"]["examples"], learned.after["red"]["examples"]) == (50, 57)
    rng = np.random.default_rng(0)
    stages = [
        p.rejected_by for p in learned.model.predict([picture("yellow", rng) for _ in range(20)])
    ]
    assert stages.count("catch-all") >= 16


def test_steps_through_files_end_as_well_as_one_step(photos, frozen, tmp_path):
    colours = ["yellow", "pink", "black"]
    start = openset.train(photos, frozen, known=["red"])
    stepwise = start
    for colour in colours:
        write_classes(tmp_path / "all", {colour: 15}, seed=3)
        step = write_classes(tmp_path / colour, {colour: 15}, seed=3)
        openset.learn(stepwise, step).model.save(tmp_path / "step.ckpt")
        stepwise = openset.load(tmp_path / "step.ckpt")
    at_once = openset.learn(start, tmp_path / "all").model
    test = write_classes(tmp_path / "test", dict.fromkeys([*colours, "red"], 20), seed=9)
    assert stepwise.classes == at_once.classes
    assert [p.nearest for p in stepwise.predict(test)] == [p.nearest for p in at_once.predict(test)]
    assert openset.evaluate(stepwise, test).metrics["closed_accuracy"] > 0.85
