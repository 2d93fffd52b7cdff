import os
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from worker_readers import crashing_at, crashing_once, faulty, numbers, portable, slowly

import openset
from openset.data.images import pixel_budget
from openset.data.prefetch import MAX_AHEAD, read_ahead
from openset.data.sample import Sample
from openset.errors import OpenSetError, TooLargeForWorkerError
from openset.runtime import pool, workers
from openset.runtime.pool import POOL

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setenv("OPENSET_WORKERS", "2")


def read_all(read, total=1500):
    results = read_ahead(numbers(total), read, portable, 4)
    return [(s.name, None if v is None else int(v[-1, -1]), rest) for s, v, rest in results]


def errors_among(results):
    assert [name for name, _, _ in results] == list(range(len(results)))
    assert all(value == name for name, value, _ in results if value is not None)
    return {name: str(rest) for name, value, rest in results if value is None}


EXPECTED_ERRORS = {row: f"no {row}" for row in range(7, 1500, 100)}


def test_a_job_that_waits_moves_to_workers_and_keeps_its_order():
    results = read_all(slowly)
    assert errors_among(results) == EXPECTED_ERRORS
    assert results[0][2] == os.getpid()
    assert len({rest for _, value, rest in results if value is not None} - {os.getpid()}) == 2


def test_a_small_job_or_a_slow_consumer_starts_no_worker(monkeypatch):
    monkeypatch.setattr("openset.data.prefetch.POOL", fresh := pool.Pool())
    read_all(slowly, 6)
    for _ in read_ahead(numbers(30), slowly, portable, 4):
        time.sleep(0.02)
    assert fresh.workers == []


def test_an_input_that_kills_its_worker_is_an_error_row(eager_workers):
    errors = errors_among(read_all(partial(crashing_at, 1400)))
    assert "crashed" in errors.pop(1400)
    assert errors == EXPECTED_ERRORS


def test_a_worker_that_is_killed_once_loses_nothing(eager_workers, tmp_path):
    assert errors_among(read_all(partial(crashing_once, tmp_path / "mark"))) == EXPECTED_ERRORS
    assert (tmp_path / "mark").exists()


def test_a_fault_in_a_worker_is_raised_and_the_next_job_runs(eager_workers):
    with pytest.raises(ZeroDivisionError):
        read_all(faulty)
    assert errors_among(read_all(slowly)) == EXPECTED_ERRORS


def test_workers_that_cannot_start_are_done_without(monkeypatch, caplog):
    monkeypatch.setattr("openset.data.prefetch.POOL", pool.Pool())
    monkeypatch.setattr(workers, "_ONE_THREAD", {"PYTHONIOENCODING": "none"})
    assert {rest for _, value, rest in read_all(slowly, 150) if value} == {os.getpid()}
    assert "without worker processes" in caplog.text


def test_two_jobs_at_once_do_not_share_the_workers(eager_workers):
    jobs = [read_ahead(numbers(200), slowly, portable, 4) for _ in range(2)]
    for row, results in enumerate(zip(*jobs, strict=True)):
        assert all(values is None or values[0, 0] == row for _, values, _ in results)


def test_sixteen_workers_read_a_bounded_way_ahead(monkeypatch, eager_workers):
    monkeypatch.setenv("OPENSET_WORKERS", "16")
    counter = count()
    results = read_ahead((Sample(n, n) for n in counter), slowly, portable, 4)
    assert len({rest for _, values, rest in islice(results, 5000) if values is not None}) >= 16
    assert next(counter) < 5000 + MAX_AHEAD + 100
    results.close()
    assert POOL.workers == []


def test_a_count_of_workers_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("OPENSET_WORKERS", "many")
    with pytest.raises(OpenSetError, match="OPENSET_WORKERS"):
        read_all(slowly)


def test_every_form_of_source_gives_what_threads_give(
    model, photos, tmp_path, monkeypatch, request
):
    files = sorted((photos / "test").glob("*/*"))
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w") as one,
        tarfile.open(tmp_path / "a.tgz", "w:gz") as other,
    ):
        for row, file in enumerate(files):
            one.write(file, f"{row}.png")
            other.add(file, f"{row}.png")
    (tmp_path / "bad.png").write_bytes(b"no")
    monkeypatch.chdir(tmp_path)
    inputs = [photos / "test", "a.zip", "a.tgz", "bad.png", "gone.png", "a.zip/gone.png"]
    inputs += [file.read_bytes() for file in files] + [np.array(Image.open(f)) for f in files]
    inputs += [Image.open(files[0])]
    monkeypatch.setenv("OPENSET_WORKERS", "0")
    expected = model.predict(inputs), openset.evaluate(model, photos).predictions

    monkeypatch.setenv("OPENSET_WORKERS", "2")
    tasks = request.getfixturevalue("eager_workers")
    assert model.predict(inputs) == expected[0]
    assert len(tasks) > 3
    assert openset.evaluate(model, photos).predictions == expected[1]


def test_a_worker_hands_back_what_exceeds_its_share_of_the_memory(
    model, tmp_path, monkeypatch, eager_workers
):
    monkeypatch.setattr(workers, "pool_size", 16)
    with pytest.raises(TooLargeForWorkerError):
        pixel_budget.Reservation().hold(4000, 4000)
    monkeypatch.setattr(workers, "pool_size", 0)
    Image.new("1", (12000, 11000)).save(tmp_path / "large.png")
    assert [p.status for p in model.predict([tmp_path / "large.png"])] == ["unknown"]
    assert len(eager_workers) == 1


_UNGUARDED = """
import multiprocessing, os, sys
from worker_readers import numbers, portable, slowly
from openset.data.prefetch import read_ahead

multiprocessing.set_start_method("spawn")
seen = {os.getpid()}
for _, values, worker in read_ahead(numbers(10**9), slowly, portable, 4):
    if values is not None and worker not in seen:
        seen.add(worker)
        print(worker, flush=True)
"""


@on_linux
@pytest.mark.parametrize("kill", [os.kill, os.killpg] if hasattr(os, "killpg") else [])
def test_a_script_needs_no_guard_and_a_kill_leaves_nothing(kill, tmp_path):
    (tmp_path / "script.py").write_text(_UNGUARDED)
    tests = str(Path(__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([tests, *sys.path])}
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    ) as process:
        started = [int(process.stdout.readline()) for _ in range(2)]
        for one in (process.pid, *started):
            assert "/dev/shm" not in Path(f"/proc/{one}/maps").read_text()
        kill(process.pid, signal.SIGKILL)
        # The pipes end only once every process that inherited them has.
        assert process.communicate(timeout=30) == (b"", b"")


def test_workers_follow_pillows_setting_for_truncated_files(
    model, photos, tmp_path, monkeypatch, eager_workers
):
    Image.open(photos / "test/red/1-0.png").resize((200, 200)).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-300])
    for allowed in (False, True):
        monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", allowed)
        assert [p.status == "error" for p in model.predict([path] * 3)] == [not allowed] * 3
    assert eager_workers


@on_linux
def test_a_deleted_working_folder_stops_no_job(tmp_path, monkeypatch, eager_workers):
    read_all(slowly, 10)
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    assert errors_among(read_all(slowly)) == EXPECTED_ERRORS


def test_ctrl_c_while_workers_start_leaves_the_pool_free(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(pool, "Worker", interrupt)
    fresh = pool.Pool()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fresh.borrow(b"")


_FORKING = """
import os, sys
from worker_readers import numbers, portable, slowly
from openset.data.prefetch import read_ahead

def readers():
    results = read_ahead(numbers(600), slowly, portable, 4)
    return {reader for _, values, reader in results if values is not None}

before = readers()
if not os.fork():
    sys.exit()
os.wait()
print(len(before), readers() == before)
"""


@on_linux
def test_neither_the_working_folders_files_nor_a_fork_disturb_the_workers(tmp_path):
    (tmp_path / "script.py").write_text(_FORKING)
    (folder := tmp_path / "data").mkdir()
    (folder / "random.py").write_text("print('this file ran')")
    paths = [str(Path(__file__).parents[1]), *filter(None, sys.path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, tmp_path / "script.py"]
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("3 True\n", "")
