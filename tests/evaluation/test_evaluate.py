import csv
import json
import shutil

import pytest
from support import write_classes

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
