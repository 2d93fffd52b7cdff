import numpy as np
import pytest
from support import Blobs

import openset
from openset import OpenSetError


@pytest.fixture(scope="module")
def blobs():
    return Blobs(classes=12, features=8, spread=0.6)


@pytest.fixture(scope="module")
def table_model(blobs):
    return openset.train(tuple(part.numpy() for part in blobs.draw([80] * 6)))


def test_another_rate_needs_no_data(run, model_file, photos):
    assert run("calibrate", model_file, "--reject-rate", 0.3, "-o", "new.ckpt").status == 0
    expected = openset.load(model_file).predict(photos / "test", reject_rate=0.3)
    assert openset.load("new.ckpt").predict(photos / "test") == expected


@pytest.mark.parametrize("settings", [{"threshold": "published"}, {"threshold": 0.9}])
def test_a_fixed_threshold_becomes_a_calibrated_one(blobs, settings):
    old = openset.train(tuple(p.numpy() for p in blobs.draw([80] * 6)), head="softmax", **settings)
    new = openset.calibrate(old, reject_rate=0.2)
    statuses = [p.status for p in new.predict(blobs.draw([200] * 6)[0].numpy())]
    assert statuses.count("unknown") / 1200 == pytest.approx(0.2, abs=0.05)


def test_the_rate_that_is_found_catches_that_share_of_further_unknowns(table_model, blobs, caplog):
    data = tuple(part.numpy() for part in blobs.draw([50] * 12))
    with caplog.at_level("INFO", "openset"):
        new = openset.calibrate(table_model, data, catch=0.9)
    assert "The cost: about" in caplog.text
    assert "300 new known examples" in caplog.text
    assert 0.9 <= openset.evaluate(new, data).metrics["unknown_rejected"] < 0.92
    further = new.predict(blobs.draw([0] * 6 + [300] * 6)[0].numpy())
    assert np.mean([p.status == "unknown" for p in further]) == pytest.approx(0.9, abs=0.04)
    assert table_model.reject_rate == 0.05 < new.reject_rate


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (None, {}, "give DATA"),
        (None, {"catch": 0.9}, "takes DATA"),
        ([5] * 12, {"catch": 0.9, "reject_rate": 0.1}, "no --reject-rate"),
        ([5] * 12, {"catch": 90}, "between 0 and 1"),
        ([5] * 6, {"catch": 0.9}, "classes that the model lacks"),
    ],
)
def test_refusals(table_model, blobs, counts, options, message):
    data = counts and tuple(part.numpy() for part in blobs.draw(counts))
    with pytest.raises(OpenSetError, match=message):
        openset.calibrate(table_model, data, **options)
