import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import DIGITS_MODEL, ROOT

import openset
from openset import OpenSetError


def test_every_kind_of_input_gives_the_same_prediction(model, photos):
    path = photos / "test" / "red" / "1-0.png"
    array = np.array(Image.open(path))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    inputs = [
        path,
        str(path),
        Image.open(path),
        array,
        array / 255,
        array.astype(int),
        tensor,
        tensor / 255,
    ]
    predictions = model.predict(inputs)
    assert [p.input for p in predictions] == [str(path), str(path), 2, 3, 4, 5, 6, 7]
    assert [p.score for p in predictions] == pytest.approx([predictions[0].score] * 8, abs=1e-3)
    assert {p.nearest for p in predictions} == {"red"}
    assert [len(model.predict(one)) for one in inputs] == [1] * 8
    assert len(model.predict(torch.stack([tensor] * 3))) == 3


def test_unreadable_inputs_are_errors_in_their_place(model, photos, tmp_path):
    good = photos / "test" / "red" / "1-0.png"
    normalised = np.random.default_rng(0).normal(size=(8, 8, 3))
    predictions = model.predict(
        [tmp_path / "gone.png", good, np.full((8, 8), np.nan), normalised, good]
    )
    assert [p.status == "error" for p in predictions] == [True, False, True, True, False]
    assert "no such file" in predictions[0].error
    assert "from 0 to 1" in predictions[3].error


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.6])
def test_an_input_is_rejected_when_its_p_value_is_within_the_rate(model, photos, rate):
    predictions = model.predict(photos / "test", reject_rate=rate)
    assert {p.status for p in predictions} == {"known", "unknown"}
    for p in predictions:
        assert (
            (p.status == "unknown")
            == (p.p_value <= rate)
            == (p.label is None)
            == bool(p.rejected_by)
        )
    by_score = [p.p_value for p in sorted(predictions, key=lambda p: p.score)]
    assert by_score == sorted(by_score, reverse=True)


def test_a_rate_too_low_to_keep_says_so_and_still_rejects(model, photos, caplog):
    predictions = model.predict(photos / "test" / "pink", reject_rate=0.0001)
    assert "the lowest rate that it can keep" in caplog.text
    assert sum(p.status == "unknown" for p in predictions) > 10


@pytest.mark.parametrize(("inputs", "rate"), [([], 5), ([3], None), (None, None)])
def test_refusals(model, inputs, rate):
    with pytest.raises(OpenSetError):
        model.predict(inputs, reject_rate=rate)


@pytest.mark.device
def test_streaming_reads_only_a_bounded_way_ahead(model):
    counter = itertools.count()
    endless = (np.zeros((8, 8), np.uint8) for _ in counter)
    assert len(list(itertools.islice(model.stream(endless), 1000))) == 1000
    assert next(counter) < 1000 + 10 * model.batch_size


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_gives_the_same_verdicts(tmp_path):
    openset.export(DIGITS_MODEL, tmp_path / "digits.onnx")
    models = [DIGITS_MODEL, tmp_path / "digits.onnx"]
    subprocess.run([sys.executable, ROOT / "tests" / "forked_runs.py", *models], check=True)
