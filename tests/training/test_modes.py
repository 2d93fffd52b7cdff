"""`--mode auto`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import Blobs, rows_in_record

import openset
from openset import OpenSetError
from openset.choosing.search import score_rounds
from openset.data.splits import Role
from openset.stages.stage import Task
from openset.training.lightning.network import NetworkTraining
from openset.training.modes import choose, trial
from openset.training.modes.choose import Tried, best_of
from openset.training.modes.rounds import Rounds


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """The classes differ in the direction of their stripes, and every picture has a random tint."""
    root, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    rows, columns = np.mgrid[:16, :16]
    patterns = {
        "across": rows,
        "down": columns,
        "rising": rows + columns,
        "falling": rows - columns,
    }
    for name, pattern in patterns.items():
        (root / name).mkdir()
        for index in range(40):
            wave = 40 * np.sin(1.2 * pattern + rng.uniform(0, 7))[..., None]
            pixels = wave + rng.uniform(60, 200, 3) + rng.normal(0, 10, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{index}.png")
    return root


@pytest.fixture
def settings(frozen):
    return {
        **frozen,
        "small_resnet": {"width": 8},
        "training": {"epochs": 10},
        "calibration": {"burst_cut": 0},
    }


@pytest.fixture
def one_round(monkeypatch):
    monkeypatch.setattr("openset.training.modes.rounds._MAX_ROUNDS", 1)


def always(mode):
    return lambda candidates, rounds: next(one for one in candidates if one.config.mode == mode)


def six_classes():
    labels = np.arange(6).repeat(40)
    plan = SimpleNamespace(classes=range(6), labels=labels, groups=np.arange(240))
    plan.used_rows = np.arange(240)
    return Rounds(plan, seed=0)


@pytest.mark.parametrize(
    ("aurocs", "winner"),
    [
        ([0.8, 0.85, 0.9], 2),
        ([0.8, 0.85, 0.855], 1),  # the slower one adds too little
        ([0.8, 0.805, 0.7], 0),
        ([0.99, 0.995], 1),
        ([0.8, [1, 0.7, 1, 0.7, 0.9, 0.7]], 0),  # large, but it rests on a few classes
    ],
)
def test_only_a_gain_beyond_the_noise_wins(aurocs, winner):
    rounds = six_classes()
    candidates = [
        Tried(name, [np.resize(by_class, 6)[rounds.labels[one.tested]] for one in rounds.drawn])
        for name, by_class in enumerate(aurocs)
    ]
    assert best_of(candidates, rounds).config == winner


def test_the_placements_give_the_auroc():
    rounds, config = six_classes(), openset.Config()
    (embeddings, _), one = Blobs(classes=6, spread=1.0).draw([40] * 6), rounds.drawn[0]
    placements = rounds.placements(one, embeddings, config, Task(16, 6))
    expected = score_rounds(embeddings, rounds.labels, rounds.groups, [one], config).auroc
    is_known = np.isin(rounds.labels[one.tested], one.known)
    assert 0.55 < expected < 0.99
    assert placements[is_known].mean() == pytest.approx(placements[~is_known].mean(), abs=1e-4)
    assert placements.mean() == pytest.approx(expected, abs=0.03)  # that one tunes on its own rows


def test_a_clear_winner_is_named_and_is_the_model_of_its_mode(run, stripes, settings, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    outcome = run("train", stripes, "-c", "config.yaml", "--mode", "auto", "-o", "auto.ckpt")
    said = outcome.err
    assert said.index("will take about") < said.index("Round 1 of 3") < said.index("Choosing mode")
    chosen = openset.load("auto.ckpt", device="cpu")
    assert (chosen.config.backbone, chosen.config.mode) == ("small-resnet", "scratch")
    assert chosen.id == openset.train(stripes, settings, backbone="small-resnet", weights=None).id
    assert "--mode" not in "".join(openset.info(chosen)["verdict"]["lines"])


@pytest.mark.usefixtures("one_round")
def test_no_trial_sees_what_is_set_aside_or_trains_on_what_it_scores(
    stripes, settings, monkeypatch
):
    seen, trained, train_network = [], [], trial.train_network

    def recording(run):
        seen.extend(Path(one.sample.source) for one in run.plan.samples)
        trained.append(run.plan.classes)
        train_network(run)

    monkeypatch.setattr(trial, "train_network", recording)
    monkeypatch.setattr(choose, "best_of", always("finetune"))
    model = openset.train(stripes, settings, mode="auto", hold_out=1, training={"epochs": 2})
    assert (model.config.mode, len(trained)) == ("finetune", 2)
    assert {file.parent.name for file in seen} == {*trained[0]} < {*model.classes}
    assert (model.examples.roles == Role.SET_ASIDE).any()
    assert (model.examples.roles[rows_in_record(model, seen)] != Role.SET_ASIDE).all()


def test_a_budget_leaves_out_what_would_exceed_it(stripes, settings, monkeypatch, caplog):
    seconds = {"scratch": 1e-6, "finetune": 10}
    monkeypatch.setattr(
        trial.Trial, "_seconds_per_image", property(lambda one: (seconds[one.config.mode],) * 2)
    )
    quick = {"mode": "auto", "training": {"epochs": 1}}
    with caplog.at_level("INFO", "openset"):
        openset.train(stripes, settings, time_budget=10, **quick)
    assert "no room for mode finetune, which needs about" in caplog.text
    assert "Round 1 of 3: mode scratch" in caplog.text and ": mode finetune" not in caplog.text
    assert openset.train(stripes, settings, time_budget=0.001, **quick).config.mode == "frozen"


@pytest.mark.usefixtures("one_round")
def test_a_resumed_run_keeps_its_choice(stripes, settings, monkeypatch, tmp_path):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    options = {"mode": "auto", "output": tmp_path / "model.ckpt", "training": {"epochs": 2}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(choose, "best_of", always("scratch"))
        patch.setattr("openset.updating.refitting.fit_pipeline", interrupt)
        openset.train(stripes, settings, **options)
    monkeypatch.setattr(NetworkTraining, "training_step", interrupt)
    assert openset.train(stripes, settings, resume=True, **options).config.mode == "scratch"


def test_without_a_choice_to_make(stripes, settings, caplog):
    two = openset.train(stripes, settings, mode="auto", known=["across", "down"])
    assert (two.config.mode, "too few" in caplog.text) == ("frozen", True)
    untrained = openset.train(stripes, settings, mode="auto", weights=None, training={"epochs": 1})
    assert (untrained.config.backbone, untrained.config.mode) == ("small-cnn", "scratch")


def test_the_verdict_advises_it_until_it_was_tried(stripes, settings):
    assert openset.info(openset.train(stripes, settings))["verdict"]["advice"] == "mode"
    tried = openset.train(stripes, settings, mode="auto", time_budget=0.001)
    assert openset.info(tried)["verdict"]["advice"] != "mode"


def test_refusals(stripes, settings, model):
    with pytest.raises(OpenSetError, match="needs that mode"):
        openset.train(stripes, settings, time_budget=5)
    for network in {"source": model}, {"backbone": torch.nn.Flatten()}:
        with pytest.raises(OpenSetError, match="may know them already"):
            openset.train(stripes, mode="auto", **network)
    with pytest.raises(OpenSetError, match="only `train` can choose a mode"):
        openset.compare(stripes, settings, mode="auto")
