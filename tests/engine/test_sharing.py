"""`predict` and `evaluate` under `torchrun`, against the same commands in one process."""

import os
import shutil
import subprocess
import sys

import pytest
from support import KNOWN, write_classes

_PROGRAM = """
import os, sys
from pathlib import Path
from openset.cli import main
from openset.engine.torch_runtime import TorchRuntime

sizes, embed = [], TorchRuntime.embed
TorchRuntime.batch_size = 5
TorchRuntime.embed = lambda runtime, batch: (sizes.append(len(batch)), embed(runtime, batch))[1]
try:
    main(sys.argv[1:])
finally:
    Path(f"{sys.argv[1]}-{os.environ['RANK']}.txt").write_text(str(sum(sizes)))
"""


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_two_processes_share_the_inputs_and_give_the_same_file(
    command, run, model_file, photos, tmp_path, monkeypatch
):
    data = write_classes(tmp_path / "data", dict.fromkeys([*KNOWN, "pink"], 26), seed=5)
    (data / "red" / "bad.png").write_bytes(b"no")
    shutil.copy(min((photos / "train" / "blue").iterdir()), data / "blue" / "seen.png")
    (tmp_path / "program.py").write_text(_PROGRAM)
    suffix, files = (
        (".csv", [""]) if command == "predict" else ("", ["predictions.csv", "metrics.json"])
    )
    arguments = [command, str(model_file), "data", "--device", "cpu"]

    monkeypatch.setattr("openset.engine.torch_runtime.TorchRuntime.batch_size", 5)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = run(*arguments, "-o", f"alone{suffix}")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "program.py"]
    shared = subprocess.run(
        [sys.executable, *launch, *arguments, "-o", f"shared{suffix}"],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert (shared.returncode, shared.stdout) == (alone.status, alone.out), shared.stderr
    for file in files:
        ours, theirs = (tmp_path / f"{name}{suffix}" / file for name in ("shared", "alone"))
        assert ours.read_text() == theirs.read_text()
    counts = [int((tmp_path / f"{command}-{rank}.txt").read_text()) for rank in (0, 1)]
    assert sum(counts) == 104 + (command == "predict")
    assert min(counts) > 45
