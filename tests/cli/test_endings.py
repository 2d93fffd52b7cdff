"""`predict` on more input than it is given time for."""

import signal
import subprocess
import sys

import pytest

from openset.prediction import FIELDS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and pipes")


@pytest.fixture
def predicting(model_file, photos, tmp_path):
    (tmp_path / "many.csv").write_text("path\n" + f"{photos}/test/red/1-0.png\n" * 100_000)
    command = [sys.executable, "-m", "openset", "predict", model_file, tmp_path / "many.csv"]
    command += ["--device", "cpu"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline().startswith("input,")
        assert ",red," in process.stdout.readline()
        yield process
        process.kill()


def test_a_closed_pipe(predicting):
    predicting.stdout.close()
    assert (predicting.wait(60), predicting.stderr.read()) == (
        141,
        "Embedding on the CPU, in float32.\n",
    )


def test_ctrl_c_leaves_whole_rows(predicting):
    predicting.send_signal(signal.SIGINT)
    rows = predicting.stdout.read().splitlines()
    assert predicting.wait(60) == 130
    assert "Traceback" not in predicting.stderr.read()
    assert all(row.count(",") == len(FIELDS) - 1 for row in rows)
