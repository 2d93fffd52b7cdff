import json
import shutil

import pytest
import torch
from support import KNOWN, ROOT, TINY, known_rejected, rows_in_record, write_classes

import openset
from openset import OpenSetError
from openset.config.methods import HEADS

RELEASED = ROOT / "tests" / "model" / "released"
EXPECTED = json.loads((RELEASED / "verdicts.json").read_text())


def pictures(root, names, count, seed, light=1.0):
    """As BMP, whose bytes, and so whose hashes, no library version changes."""
    return write_classes(root, dict.fromkeys(names, count), seed, light=light, suffix=".bmp")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    pictures(root / "train", KNOWN, 50, 0)
    pictures(root / "field", KNOWN, 40, 5, light=0.5)
    pictures(root / "later", KNOWN, 60, 6, light=0.5)
    pictures(root / "dim", KNOWN, 70, 10, light=0.5)
    pictures(root / "probes", [*KNOWN, "pink"], 3, 7)
    pictures(root / "probes", KNOWN, 2, 8, light=0.5)
    pictures(root / "new", ["yellow"], 20, 9)
    return root


@pytest.mark.parametrize("name", EXPECTED)
def test_it_gives_the_verdicts_that_it_gave_also_when_saved_again(name, data, tmp_path):
    path = RELEASED / f"{name}.ckpt"
    assert name.startswith(f"format-{torch.load(path, weights_only=True)['openset']['format']}")
    openset.load(path).save(tmp_path / "copy.ckpt")
    for file in (path, tmp_path / "copy.ckpt"):
        predictions = openset.load(file, device="cpu").predict(data / "probes")
        assert [[p.label, p.score, p.p_value] for p in predictions] == [
            [label, pytest.approx(score, rel=1e-2, abs=1e-2), pytest.approx(p_value, abs=1e-3)]
            for label, score, p_value in EXPECTED[name]["verdicts"]
        ]
        assert openset.info(file)["splits"] == EXPECTED[name]["splits"]
        sizes = [c["examples"] for c in openset.info(file)["classes"].values()]
        assert sizes == [EXPECTED[name].get("class_size", 50)] * 3
        assert openset.info(file)["field_examples"] == (120 if "field" in name else 0)
        with pytest.raises(OpenSetError, match="on all 150"):
            openset.evaluate(file, data / "train")


@pytest.mark.parametrize("name", EXPECTED)
def test_it_learns_and_calibrates(name, data):
    learned = openset.learn(RELEASED / f"{name}.ckpt", data / "new").model
    assert learned.classes == [*KNOWN, "yellow"]
    calibrated = openset.calibrate(learned, data / "dim", reject_rate=0.1)
    assert 0.02 < known_rejected(calibrated, data / "later") < 0.18
    moved = openset.calibrate(RELEASED / f"{name}.ckpt", data / "dim", threshold_only=True)
    assert openset.info(moved)["field_examples"] == 210


@pytest.mark.parametrize("name", [name for name in EXPECTED if "field" in name])
def test_its_field_calibration_outlives_learn_and_train_from(name, data):
    path = RELEASED / f"{name}.ckpt"
    for model in (
        openset.learn(path, data / "new").model,
        openset.train(data / "train", source=path),
    ):
        assert openset.info(model)["field_examples"] == 120
        assert 0.005 < known_rejected(model, data / "later") < 0.13


def test_a_run_begun_in_format_1_is_finished_from_its_network(data, tmp_path):
    (tmp_path / "model.ckpt.run").mkdir()
    last = shutil.copy(
        RELEASED / "format-1-interrupted.ckpt", tmp_path / "model.ckpt.run/last.ckpt"
    )
    saved = torch.load(last, weights_only=True)
    with pytest.raises(OpenSetError, match=r"an earlier version.*--from"):
        openset.train(data / "train", TINY, output=tmp_path / "model.ckpt", resume=True)
    model = openset.train(data / "train", source=last)

    rows = rows_in_record(model, sorted((data / "train").glob("*/*")))
    trained_on = model.examples.hashes[rows, 0][model.examples.roles[rows] == 1]
    assert set(trained_on.tolist()) == set(saved["openset"]["history"]["splits"]["train"].tolist())
    for name, weights in model.encoder.state_dict().items():
        assert torch.equal(weights.cpu(), saved["state_dict"][f"classifier.encoder.{name}"])


def test_its_field_examples_count_once_when_most_come_again(data, tmp_path):
    for part in ("train", "field"):
        shutil.copytree(data / part, tmp_path / "data", dirs_exist_ok=True)
    (tmp_path / "data" / "red" / "5-0.bmp").unlink()
    model = openset.train(tmp_path / "data", source=RELEASED / "format-2-frozen-field.ckpt")
    assert openset.info(model)["field_examples"] == 120


def test_after_finetuning_it_calibrates_on_its_field_examples_again(data):
    source = RELEASED / "format-2-trained-field.ckpt"
    tuned = openset.train(data / "train", source=source, mode="finetune", training={"epochs": 1})
    assert openset.info(openset.calibrate(tuned, data / "field"))["field_examples"] == 120


def test_a_registered_head_keeps_its_model_when_its_name_is_built_in(data, tmp_path, monkeypatch):
    content = torch.load(path := RELEASED / "format-3-trained.ckpt")
    config = content["openset"]["config"]
    own, config["head"] = HEADS.load(config["head"]), "energy"
    torch.save(content, tmp_path / "own.ckpt")
    with pytest.raises(OpenSetError, match="own-energy"):
        openset.load(tmp_path / "own.ckpt")
    monkeypatch.setitem(HEADS.registered, "own-energy", own)
    assert openset.load(tmp_path / "own.ckpt").predict(data / "dim") == openset.load(path).predict(
        data / "dim"
    )
