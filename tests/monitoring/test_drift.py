import json

import numpy as np
import pytest
import torch
from support import KNOWN, Blobs, write_classes

import openset
from openset.monitoring.monitor import Monitor, Observation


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

    def examine(rows, **options):
        embeddings = model.embed(rows.numpy())
        predictions = model.name_verdicts(
            model.pipeline.judge(torch.from_numpy(embeddings)), range(len(rows))
        )
        return monitor.examine([*map(Observation, predictions, embeddings)], **options)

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
    over = torch.cat([shifted, draw(2000)])
    assert (examine(over).drifted, examine(over, only_last=True).drifted) == (True, False)


def test_one_rejected_scene_is_one_observation_until_it_never_ends(world):
    blobs, draw, examine = world
    report = examine(draw(1, [6]) + 0.02 * blobs.noise(60))
    assert (report.rejected, report.drifted) == (1, False)
    assert examine(draw(1, [6]) + 0.02 * blobs.noise(500)).cause == "unclear"


def test_the_command(run, model_file, tmp_path):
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
    assert "The inputs have drifted" in run("drift", model_file, "dark").out
