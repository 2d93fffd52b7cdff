"""Runs of more than one process, against the same runs in one."""

import os
import subprocess
import sys
from pathlib import Path

import process_runs
import pytest
import torch
from support import TINY, same_weights, write_classes

import openset


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("processes")
    write_classes(root / "data", {"red": 61, "green": 50, "blue": 50})
    return root


def run_script(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([sys.executable, *map(str, arguments)], check=True, env=environment, timeout=240)


@pytest.fixture(scope="module")
def two_processes(folder):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    run_script(*launch, *loopback, process_runs.__file__, "ddp", folder)


@pytest.mark.parametrize("mode", ["frozen", "scratch"])
def test_two_processes_give_the_model_of_one(folder, two_processes, mode):
    alone, _ = process_runs.train(folder, mode, None)
    shared = openset.load(folder / f"{mode}.ckpt", backbone=process_runs.Recording(), device="cpu")
    assert openset.info(shared)["splits"] == openset.info(alone)["splits"]
    assert torch.equal(shared.examples.roles, alone.examples.roles)
    torch.testing.assert_close(
        shared.examples.embeddings, alone.examples.embeddings, atol=1e-4, rtol=1e-3
    )
    torch.testing.assert_close(
        shared.pipeline.calibration.scores, alone.pipeline.calibration.scores, atol=0.05, rtol=0.02
    )
    for ours, theirs in zip(shared.history.curves, alone.history.curves, strict=True):
        assert ours == pytest.approx(theirs, abs=0.02)

    ranks = [torch.load(folder / f"{mode}-{rank}.pt") for rank in (0, 1)]
    assert [rank["saves"] for rank in ranks] == [1, 0]
    assert torch.equal(ranks[0]["scores"], ranks[1]["scores"])
    assert len(list(Path(f"{folder / mode}.ckpt.run").iterdir())) == 1
    if mode == "frozen":
        assert [rank["embedded"] for rank in ranks] == [81, 80]


def test_streaming_from_disk_under_spawn_gives_the_same_model(folder):
    run_script(process_runs.__file__, "spawn", folder)
    in_memory = openset.train(folder / "data", TINY, training={"epochs": 2})
    assert same_weights(openset.load(folder / "spawn.ckpt", device="cpu"), in_memory)
