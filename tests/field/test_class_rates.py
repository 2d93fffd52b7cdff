import numpy as np
import pytest

import openset
from openset import OpenSetError

CENTRES = {"a": [0, 0, 0], "b": [9, 0, 0], "c": [0, 9, 0], "d": [9, 9, 9], "near-a": [0, 0, 2.5]}


def table(names, count, seed):
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.normal(CENTRES[name], 1, (count, 3)) for name in names])
    return rows, np.repeat(names, count)


def rejected(model, name):
    return np.mean([p.status == "unknown" for p in model.predict(table([name], 3000, 9)[0])])


@pytest.fixture(scope="module")
def old():
    return openset.train(table([*"abc"], 400, 0), head="blend")


def test_one_class_gets_its_rate_through_every_change(old, tmp_path):
    new = openset.calibrate(old, class_rates={"a": 0.2, "c": 0.01})
    assert rejected(new, "b") == rejected(old, "b")
    info = openset.info(new)
    assert info["classes"]["a"]["rejected"] == pytest.approx(0.2, abs=0.005)
    for name in "ac":
        low, high = info["class_rates"][name]["rate_range"]
        assert low < rejected(new, name) < high

    openset.export(new, tmp_path / "m.onnx")
    new.save(tmp_path / "m.ckpt")
    for later in (
        openset.load(tmp_path / "m.onnx"),
        openset.learn(tmp_path / "m.ckpt", table(["d"], 60, 1)).model,
        openset.edit(new, remove="c").model,
        openset.calibrate(new, table([*"ab"], 400, 2)),
        openset.calibrate(new, table(["b"], 400, 2), threshold_only=True),
        openset.calibrate(new, reject_rate=0.03),
    ):
        assert rejected(later, "a") == pytest.approx(0.2, abs=0.045)
        assert 0.015 < rejected(later, "b") < 0.08
    renamed = openset.edit(new, rename={"a": "z"}).model
    assert renamed.config.class_rates == {"z": 0.2, "c": 0.01}
    plain = openset.calibrate(new, class_rates={"a": None, "c": None})
    assert rejected(plain, "a") == rejected(old, "a")


def test_the_command_and_the_reports(run, old, tmp_path):
    old.save(tmp_path / "m.ckpt")
    assert (
        "a rejects about 20%"
        in run("calibrate", "m.ckpt", "--class-rate", "a=0.2", "-o", "n.ckpt").err
    )
    assert "Rate of a" in run("info", "n.ckpt").out
    openset.evaluate("n.ckpt", table([*"abc"], 300, 3), "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "rate of its own, 20%" in page
    assert "more known inputs than was asked" not in page
    for flag, message in [
        ("a=0.001", "needs 999 independent"),
        ("a=20", "less than 1"),
        ("a=20%", "such as 0.2"),
        ("x=0.1", "no class 'x'"),
    ]:
        assert message in run("calibrate", "m.ckpt", "--class-rate", flag, "-o", "o.ckpt").err


def test_a_precision_finds_the_rate_and_says_what_it_costs(old, caplog):
    def precision(model):
        rows, truth = table(["a", "b", "near-a"], 3000, 5)
        return np.mean(truth[[p.label == "a" for p in model.predict(rows)]] == "a")

    caplog.set_level("INFO", "openset")
    field = table(["a", "b", "near-a"], 500, 4)
    new = openset.calibrate(old, field, precision={"a": 0.85, "b": 0.85})
    assert precision(old) < 0.75
    assert precision(new) == pytest.approx(0.85, abs=0.03)
    assert list(new.config.class_rates) == ["a"]
    assert rejected(new, "a") == pytest.approx(new.config.class_rates["a"], abs=0.05)
    assert "The cost: its reject rate becomes" in caplog.text
    with pytest.raises(OpenSetError, match="the most is"):
        openset.calibrate(old, field, precision={"a": 0.999})
    with pytest.raises(OpenSetError, match="classes that the model lacks"):
        openset.calibrate(old, table([*"ab"], 50, 6), precision={"a": 0.9})
