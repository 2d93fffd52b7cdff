import csv
import json
import shutil
from pathlib import Path

import pytest
from support import write_classes, write_list

import openset
from openset import OpenSetError


def test_the_files_agree_with_predict(model, photos, tmp_path):
    evaluation = openset.evaluate(model, photos, tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text()) == evaluation.metrics
    assert (evaluation.metrics["n_known"], evaluation.metrics["n_unknown"]) == (60, 20)
    assert evaluation.metrics["auroc"] > 0.9
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    expected = [(p.input, p.label or "") for p in model.predict(photos / "test")]
    assert [(row["input"], row["label"]) for row in rows] == expected


def test_classes_are_matched_by_name(model, tmp_path, caplog):
    colours = {"RED": "red", "Unknown": "blue"}
    write_classes(tmp_path, {"RED": 10, "green": 10, "Unknown": 3}, seed=7, colours=colours)
    metrics = openset.evaluate(model, tmp_path).metrics
    assert (metrics["closed_accuracy"], metrics["n_known"], metrics["n_unknown"]) == (1, 20, 3)
    assert metrics["per_class"]["blue"]["support"] == 0
    assert "Taking 'RED' as the class 'red'" in caplog.text


def test_training_images_and_broken_files_do_not_count(model, photos, tmp_path):
    write_classes(tmp_path, {"red": 5}, seed=7)
    shutil.copy(photos / "train" / "red" / "0-0.png", tmp_path / "red" / "renamed.png")
    (tmp_path / "red" / "broken.png").write_bytes(b"")
    evaluation = openset.evaluate(model, tmp_path)
    assert evaluation.metrics["n_known"] == 5
    assert [p.status == "error" for p in evaluation.predictions] == [False] * 5 + [True]
    with pytest.raises(OpenSetError, match="would flatter it"):
        openset.evaluate(model, photos / "train")


def test_a_burst_widens_the_interval_as_one_observation(model, tmp_path):
    files = sorted(write_classes(tmp_path, {"red": 60}, seed=9).glob("*/*"))
    alone, grouped = (
        openset.evaluate(model, write_list(tmp_path / "list.csv", files, groups)).metrics
        for groups in (range(60), [number // 15 for number in range(60)])
    )
    assert (alone["n_groups"], grouped["n_groups"]) == (60, 4)
    assert (
        grouped["intervals"]["closed_accuracy"][0]
        < 0.6
        < 0.9
        < alone["intervals"]["closed_accuracy"][0]
    )
    assert alone["intervals"]["auroc"] is None


def test_against_another_model(run, model_file, photos, tmp_path):
    data = shutil.copytree(photos / "test", tmp_path / "data")
    lessons = write_classes(tmp_path / "lessons", {"pink": 25}, seed=4)
    shutil.copytree(lessons, data, dirs_exist_ok=True)
    learned = openset.learn(model_file, lessons).model
    learned.save("learned.ckpt")
    outcome = run("evaluate", model_file, data, "--against", "learned.ckpt", "-o", "out")
    assert "Only the other model knows pink" in outcome.out
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    against = metrics["against"]
    assert (metrics["n_unknown"], against["n"], against["model"]["id"]) == (20, 60, learned.id)
    assert against["differences"]["auroc"] is None

    ours, theirs = (openset.load(m).predict(photos / "test") for m in (model_file, "learned.ckpt"))
    changed = {
        Path(a.input).parts[-2:] for a, b in zip(ours, theirs, strict=True) if a.label != b.label
    }
    rows = list(csv.DictReader((tmp_path / "out/changes.csv").read_text().splitlines()))
    assert {Path(row["input"]).parts[-2:] for row in rows} == changed
    assert {row["change"] for row in rows if row["other"] == row["truth"] == "pink"} == {"worse"}
    assert run("evaluate", model_file, data, "-o", "out").status == 0
    assert not (tmp_path / "out/changes.csv").exists()


def test_a_stricter_rate_is_clearly_worse_for_the_knowns(model, photos):
    strict = openset.calibrate(model, reject_rate=0.5)
    figures = openset.evaluate(strict, photos, against=model).metrics["against"]["differences"]
    assert figures["known_rejected"]["change"] == "worse"
    assert (figures["auroc"]["difference"], figures["auroc"]["change"]) == (0, "unclear")
