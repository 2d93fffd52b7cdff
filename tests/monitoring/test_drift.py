import json

import numpy as np
import pytest
import torch
from support import KNOWN, Blobs, write_classes

import openset
from openset.monitoring.drift import Monitor, Observation
from openset.monitoring.tracker import Condition, Tracker
from openset.prediction import Prediction


@pytest.fixture(scope="module")
def world():
    blobs = Blobs(classes=7, features=12, spread=0.4)
    model = openset.train(tuple(part.numpy() for part in blobs.draw([200] * 6)))
    monitor = Monitor(model)

    def draw(count, classes=range(6)):
        labels = torch.tensor(classes)[
            torch.randint(len(classes), (count,), generator=blobs.generator)
        ]
        return blobs.centres[labels] + 0.4 * blobs.noise(count)

    def observe(rows):
        embeddings = model.embed(rows.numpy())
        predictions = model.name_verdicts(
            model.pipeline.predict(torch.from_numpy(embeddings)), range(len(rows))
        )
        return [*map(Observation, predictions, embeddings)]

    def examine(rows):
        return monitor.examine(observe(rows))

    examine.observe, examine.monitor = observe, monitor
    return blobs, draw, examine


@pytest.mark.parametrize("burst", [1, 4, 40])
def test_known_inputs_rarely_raise_an_alarm(world, burst):
    blobs, draw, examine = world
    streams = (
        draw(1000 // burst).repeat_interleave(burst, 0) + 0.04 * blobs.noise(1000)
        for _ in range(20)
    )
    assert sum(examine(rows).drifted for rows in streams) <= 1


def test_a_new_class_that_triples_the_rejects_is_found_and_named(world):
    blobs, draw, examine = world
    reports = []
    for _ in range(20):
        is_new = torch.rand(200, 1, generator=blobs.generator) < 0.115
        reports.append(
            examine(torch.cat([draw(300), torch.where(is_new, draw(200, [6]), draw(200))]))
        )
    assert [report.cause for report in reports].count("new-class") >= 17
    assert all(report.evidence["stop"] > 300 for report in reports if report.drifted)


def test_a_shift_of_everything_is_a_camera_and_ends_when_it_is_undone(world):
    _, draw, examine = world
    shifted = draw(200) + 0.35
    assert examine(shifted).cause == "camera"
    over, tracker = (
        torch.cat([draw(300), shifted, draw(100)]),
        Tracker(examine.monitor, Condition()),
    )
    timed = [one._replace(moment=row) for row, one in enumerate(examine.observe(over))]
    changed, recovered = tracker.advance(timed)
    assert (changed.state, recovered.state, recovered.cause) == ("changed", "recovered", "camera")
    assert (changed.since, recovered.since) == pytest.approx((300, 500), abs=15)
    assert not tracker.advance(examine.observe(draw(500)))
    assert (examine(over).drifted, tracker.report().drifted) == (True, False)


def test_one_rejected_scene_is_one_observation_until_it_never_ends(world):
    blobs, draw, examine = world
    report = examine(draw(1, [6]) + 0.02 * blobs.noise(60))
    assert (report.rejected, report.drifted) == (1, False)
    assert examine(draw(1, [6]) + 0.02 * blobs.noise(500)).cause == "unclear"


def test_a_run_of_unreadable_inputs_is_said_until_it_is_over(model):
    monitor, rng = Monitor(model), np.random.default_rng(0)
    bad = [Observation(Prediction("cut.jpg", "error", error="truncated"), None)]
    rows = model.stored.embeddings[rng.permutation(len(model.stored))]
    predictions = model.name_verdicts(model.pipeline.predict(rows), range(len(rows)))
    good = [*map(Observation, predictions, rows.numpy())]
    for stream, ever, now in (
        ([], False, False),
        (bad * 3, True, False),
        (bad * 30, True, True),
        (good + bad * 5, False, False),
        (good + bad * 60, True, True),
        (bad * 60 + good, True, False),
    ):
        (tracker := Tracker(monitor, Condition())).advance(stream)
        for report, expected in ((monitor.examine(stream), ever), (tracker.report(), now)):
            assert (report.drifted, report.cause == "unreadable") == (expected, expected)
        count = sum(one is bad[0] for one in stream)
        assert monitor.examine(stream).n_unreadable == count
        assert (f"{count} inputs could not be read" in repr(monitor.examine(stream))) == bool(count)


def test_the_command_says_that_most_inputs_are_unreadable(run, model_file, tmp_path):
    write_classes(tmp_path / "today", dict.fromkeys(KNOWN, 2), seed=3)
    for number in range(14):
        (tmp_path / "today" / f"{number}.jpg").write_bytes(b"cut short")
    outcome = run("drift", model_file, "today", "--json")
    report = json.loads(outcome.out)
    assert (outcome.status, report["cause"], report["n_unreadable"]) == (3, "unreadable", 14)
    assert (report["n_inputs"], report["evidence"]["unreadable"]) == (6, 0.7)
    assert "No drift" not in run("drift", model_file, "today").out


def test_the_command(run, model, tmp_path):
    # On the model's own 45 examples, the threshold is so unsure that some seeds alarm falsely.
    field = write_classes(tmp_path / "field", dict.fromkeys(KNOWN, 100), seed=4)
    openset.calibrate(model, field, threshold_only=True).save(model_file := tmp_path / "model.ckpt")
    write_classes(tmp_path / "same", dict.fromkeys(KNOWN, 40), seed=3)
    write_classes(tmp_path / "dark", dict.fromkeys(KNOWN, 40), seed=3, light=0.3)
    for folder, status in (("same", 0), ("dark", 3)):
        outcome = run("drift", model_file, folder, "--json")
        report = json.loads(outcome.out)
        assert (outcome.status, report["drifted"], report["promised"]) == (
            status,
            status == 3,
            0.05,
        )
    assert np.isclose(report["rejected"], report["evidence"]["unfamiliar"], atol=0.3)
    assert report["change"] == "darker"
    assert (
        "The inputs have drifted. The pictures are darker" in run("drift", model_file, "dark").out
    )
