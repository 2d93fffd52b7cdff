import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import KNOWN, ROOT, write_classes

import openset


def frames(levels=(0, 128, 255, (220, 40, 40)), noise=3, count=1, seed=0):
    rng = np.random.default_rng(seed)
    made = [rng.normal(level, noise, (24, 24, 3)) for level in levels for _ in range(count)]
    return [frame.clip(0, 255).astype(np.uint8) for frame in made]


@pytest.mark.parametrize("settings", [{}, {"head": "softmax", "threshold": 0.34}], ids=str)
def test_a_frame_with_no_content_is_unknown(photos, frozen, settings, tmp_path):
    model, blank = openset.train(photos, frozen, **settings), [*frames(), *frames(noise=0)]
    for rate in (None, 0.001):
        assert {(p.status, p.rejected_by) for p in model.predict(blank, reject_rate=rate)} == {
            ("unknown", "filter")
        }
    assert model(torch.zeros(1, 3, 16, 16)).rejected_by.item()
    for _ in range(2):  # the second time from the cache
        assert openset.evaluate(model, (blank, ["red"] * 8)).metrics["known_rejected"] == 1


def test_a_speck_is_content(model):
    (frame,) = frames([0], noise=0)
    frame[10:13, 10:13] = 255
    assert model.encoder.embed_values(torch.from_numpy(frame[None, :16, :16])).any()


def test_unless_the_model_was_trained_on_such_frames(photos, frozen, tmp_path):
    (tmp_path / "empty").mkdir()
    for number, frame in enumerate(frames([20], count=40)):
        Image.fromarray(frame).save(tmp_path / "empty" / f"{number}.png")
    first = openset.train(photos, frozen)
    learned = openset.learn(first, tmp_path).model
    trained = openset.train(write_classes(tmp_path, dict.fromkeys(KNOWN, 20)), frozen)
    later = frames([20], count=20, seed=1)
    for model in (learned, trained):
        assert [p.label for p in model.predict(later)].count("empty") >= 16
    assert {p.label for p in first.predict(later)} == {None}


@pytest.mark.parametrize("others", [0, 6], ids=["alone", "among other negatives"])
@pytest.mark.parametrize("head", ["blend", "knn"])
def test_such_a_frame_as_a_negative_leaves_the_rule_on(photos, frozen, tmp_path, others, head):
    write_classes(tmp_path, {"Unknown": others}, colours={"Unknown": "pink"})
    Image.new("RGB", (24, 24)).save(tmp_path / "Unknown" / "black.png")
    learned = openset.learn(openset.train(photos, frozen, head=head), tmp_path).model
    trained = openset.train(write_classes(tmp_path, dict.fromkeys(KNOWN, 20)), frozen, head=head)
    for model in (learned, trained):
        assert model.modality.preprocessing.rejects_blank
        assert {p.status for p in model.predict(frames(), reject_rate=0.001)} == {"unknown"}
        assert [p.label for p in model.predict(photos / "test" / "red")].count("red") >= 16


def test_the_shipped_model():
    model, digits = openset.load(ROOT / "checkpoints" / "digits.ckpt"), load_digits()
    assert model.predict(Image.new("L", (8, 8)))[0].status == "unknown"
    assert [p.label for p in model.predict(digits.images[:3] / 16)] == ["0", "1", "2"]
    metrics = openset.evaluate(model, "builtin:digits").metrics
    assert (metrics["auroc"] > 0.95, metrics["unknown_rejected"] > 0.8) == (True, True)
