import numpy as np
import pytest
from support import Blobs, write_classes

import openset


def table(spread, counts=(60,) * 8, classes=8):
    """A model, and rows of classes that it lacks."""
    blobs = Blobs(classes=classes + 24, features=8, spread=spread)
    rows, labels = blobs.draw([*counts, *[30] * 24])
    known = labels < len(counts)
    return rows[known].numpy(), labels[known].numpy(), rows[~known].numpy()


@pytest.mark.parametrize("spread", [0.2, 0.7, 1.5])
def test_the_left_out_classes_foretell_the_share_that_is_caught(spread, caplog):
    rows, labels, unknown = table(spread)
    model = openset.train((rows, labels))
    outlook = openset.info(model)["verdict"]
    caught = np.mean([p.status == "unknown" for p in model.predict(unknown)])
    assert outlook["catch"] == pytest.approx(caught, abs=0.2)
    shares = outlook["catch_by_class"]
    assert outlook["mostly_missed"] == [name for name in shares if shares[name] <= 0.5]
    mostly_caught = len(shares) - len(outlook["mostly_missed"]) or "none"
    (line,) = (line for line in outlook["lines"] if "Of 8 known classes" in line)
    assert f"it mostly caught {mostly_caught}," in line
    assert ("It mostly missed" in line) == (mostly_caught not in (8, "none"))
    assert outlook["lines"][0].startswith("Do not count on it") == (spread > 1)
    assert ("Do not count on it" in caplog.text) == (spread > 1)


def test_it_is_kept_shown_and_follows_the_rate(run, tmp_path):
    rows, labels, _ = table(0.7)
    model = openset.train((rows, labels), output="model.ckpt")
    outlook = openset.info(model)["verdict"]
    assert openset.info("model.ckpt")["verdict"] == outlook
    assert run("info", "model.ckpt").out.startswith("\n".join(outlook["lines"]))
    assert (
        openset.info(openset.calibrate(model, reject_rate=0.3))["verdict"]["catch"]
        > outlook["catch"] + 0.1
    )


def test_the_advice_fits_the_fault():
    rows, labels, _ = table(0.15)
    assert openset.info(openset.train((rows, labels)))["verdict"]["advice"] == "none"
    wrong = np.where(np.arange(len(labels)) % 15 == 0, (labels + 1) % 8, labels)
    assert openset.info(openset.train((rows, wrong)))["verdict"]["advice"] == "audit"

    rows, labels, _ = table(0.5, [60] * 7 + [6])
    rows[labels == 7] = rows[labels == 0][:6] + 0.3
    outlook = openset.info(openset.train((rows, labels)))["verdict"]
    assert (outlook["advice"], outlook["weakest"][0]) == ("more-examples", "7")
    assert outlook["lines"][-1].endswith("more examples of 7.")


def test_one_class_has_no_estimate(frozen, tmp_path):
    outlook = openset.info(openset.train(write_classes(tmp_path, {"red": 25}), frozen))["verdict"]
    assert (outlook["catch"], outlook["accuracy"]) == (None, None)
    assert "no estimate" in outlook["lines"][0]
