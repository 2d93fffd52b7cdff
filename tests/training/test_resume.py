import json
import subprocess
import sys

import pytest
from support import TINY, same_weights

import openset
from openset import OpenSetError
from openset.training.lightning.network import NetworkTraining


@pytest.mark.parametrize("loading", [{}, {"memory_mb": 0, "workers": 1}], ids=["memory", "workers"])
def test_a_killed_run_ends_where_an_unbroken_one_does(photos, tmp_path, loading):
    settings = {**TINY, "training": {"epochs": 12, "keep": "best", **loading}}
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    output, last = tmp_path / "model.ckpt", tmp_path / "model.ckpt.run" / "last.ckpt"
    command = [
        sys.executable,
        "-m",
        "openset",
        "train",
        photos,
        "-c",
        tmp_path / "config.yaml",
        "-o",
        output,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Epoch 2/"))
        process.kill()
    assert (output.exists(), last.exists()) == (False, True)

    with pytest.raises(OpenSetError, match="pass --resume"):
        openset.train(photos, settings, output=output)
    with pytest.raises(OpenSetError, match=r"the run had training\.epochs = 12"):
        openset.train(photos, settings, output=output, resume=True, training={"epochs": 5})
    with pytest.raises(OpenSetError, match="the data has changed"):
        openset.train(photos / "test", settings, output=output, resume=True)

    resumed = openset.train(photos, settings, output=output, resume=True)
    unbroken = openset.train(photos, settings, training={"memory_mb": 100, "workers": 0})
    assert same_weights(resumed, unbroken)
    assert resumed.history.curves == unbroken.history.curves
    assert not last.exists()
    # The resumed run logs only the epochs that it ran.
    assert "\n0," not in (last.parent / "version_1" / "metrics.csv").read_text()


def interrupt(*args):
    raise KeyboardInterrupt


@pytest.fixture
def stopped_while_fitting(photos, tmp_path, monkeypatch):
    output = tmp_path / "model.ckpt"
    with monkeypatch.context() as patch:
        patch.setattr("openset.updating.refitting.fit_pipeline", interrupt)
        with pytest.raises(KeyboardInterrupt):
            openset.train(photos, TINY, output=output)
    return output


def test_a_run_stopped_while_fitting_repeats_no_epoch(photos, stopped_while_fitting, monkeypatch):
    unbroken = openset.train(photos, TINY)
    monkeypatch.setattr(NetworkTraining, "training_step", interrupt)
    resumed = openset.train(photos, TINY, output=stopped_while_fitting, resume=True)
    assert same_weights(resumed, unbroken)


def test_resuming_before_any_epoch_finished_starts_afresh(photos, frozen, tmp_path):
    openset.train(photos, frozen, output=tmp_path / "model.ckpt", resume=True)
    assert openset.load(tmp_path / "model.ckpt").classes == ["blue", "green", "red"]
