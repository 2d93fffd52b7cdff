"""Rejects in groups, warming up, and the threads and workers that do the work."""

import io
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event, get_ident

import pytest
from PIL import Image
from running_service import as_png, digest, kept, pngs, running

import openset
from openset.engine.torch_runtime import TorchRuntime
from openset.serving import readers
from openset.serving.live import LiveModel
from openset.serving.store import counts


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def rows_of(store, query):
    """What another process would find committed."""
    with closing(sqlite3.connect(store / "store.db")) as database:
        return database.execute(query).fetchall()


@pytest.mark.parametrize("fault", [None, "file", "row"])
def test_rejects_that_arrive_during_a_write_share_the_next(served, tmp_path, monkeypatch, fault):
    first, faulty, *others = pngs("yellow", 6)
    busy, go, fsync, statements = Event(), Event(), os.fsync, []

    def held(descriptor):
        busy.set()
        go.wait()
        fsync(descriptor)

    with running(served, tmp_path) as client, ThreadPoolExecutor(7) as pool:
        connection = client.service.store._database._connection
        if fault == "file":
            (tmp_path / "rejects" / digest(faulty)).mkdir()
        elif fault == "row":
            connection.execute(
                f"CREATE TEMP TRIGGER t BEFORE INSERT ON items "
                f"WHEN new.digest = '{digest(faulty)}' "
                "BEGIN SELECT raise(FAIL, 'no room'); END"
            )
        connection.set_trace_callback(statements.append)
        monkeypatch.setattr(os, "fsync", held)
        monkeypatch.setattr(counts, "_STEP", 10**9)
        try:
            answers = [pool.submit(client.predict, [first])]
            assert busy.wait(30)  # a lone reject waits for no other
            answers += [pool.submit(client.predict, [one]) for one in (first, faulty, *others)]
            wait_until(lambda: client.service._keeper._entries.qsize() == 6)
            assert client.predict(pngs("red", 1))[0]["status"] == "known"
            assert not any(answer.done() for answer in answers)
        finally:
            go.set()
        assert {answer.result()[0]["status"] for answer in answers} == {"unknown"}

        stored = set(map(digest, [first, *others, *[faulty] * (not fault)]))
        assert {one for (one,) in rows_of(tmp_path, "SELECT digest FROM items")} == stored
        assert {
            name for name in kept(tmp_path) if (tmp_path / "rejects" / name).is_file()
        } == stored
        assert statements.count("COMMIT") == (5 if fault == "row" else 2)
        assert client.state()["store"]["dropped"] == bool(fault)


def test_the_counts_of_a_past_step_are_saved_unasked(served, tmp_path):
    with running(served, tmp_path) as client:
        client.predict(pngs("red", 3))
        client.service.live.promised = 0.5  # another rate begins another step
        client.predict(pngs("red", 1))
        wait_until(lambda: rows_of(tmp_path, "SELECT total(inputs) FROM counts") == [(4,)])


def test_one_thread_warms_each_version_first_and_then_runs_it(served, tmp_path, monkeypatch):
    events = []

    def record(owner, name):
        original = getattr(owner, name)

        def recorded(self, *arguments):
            runtime = self if owner is TorchRuntime else self.model.runtime
            live = getattr(service, "live", None)
            events.append((name, runtime, live and live.model.runtime, get_ident()))
            return original(self, *arguments)

        monkeypatch.setattr(owner, name, recorded)

    service = None
    record(TorchRuntime, "warm_up")
    for name in ("run", "predict_embeddings", "heat_map"):
        record(LiveModel, name)
    with running(served, tmp_path) as client:
        service, old = client.service, client.service.live.model.runtime
        assert [event[:2] for event in events] == [("warm_up", old)]
        client.predict(pngs("yellow", 12))
        client.decide_all("name", "lemon")
        client.learn_and_go_live()
        assert client.post("/review/try", content=pngs("red", 1)[0]).json()["heat"]
        new = service.live.model.runtime
    assert [(name, live) for name, runtime, live, _ in events if runtime is new] == [
        ("warm_up", old),
        *((name, new) for name in ("predict_embeddings", "run", "heat_map")),
    ]
    assert len({event[-1] for event in events}) == 1


def test_a_failed_batch_fails_its_requests_alone(served, tmp_path, monkeypatch):
    def fail(*_):
        raise openset.OpenSetError("the device ran out of memory")

    with running(served, tmp_path) as client:
        live = client.service.live
        monkeypatch.setattr(live.payloads, "max_queued", 1)
        with monkeypatch.context() as patch:
            patch.setattr(live.model.runtime, "start", fail)
            assert "out of memory" in client.post("/predict", content=pngs("red", 1)[0]).text
        assert client.predict(pngs("red", 1))[0]["label"] == "red"


def test_workers_answer_as_threads_do_and_may_be_killed(served, tmp_path, monkeypatch):
    monkeypatch.setattr(TorchRuntime, "batches_ahead", 1)
    monkeypatch.setenv("OPENSET_WORKERS", "1")
    monkeypatch.setattr(readers, "_MAX_READERS", 1)
    plain, tagged = pngs("yellow", 2)
    contents = [*pngs("red", 2), plain, tagged + b"SECRET", b"no picture"]
    large = as_png(Image.open(io.BytesIO(contents[0]))) + bytes(2**20)
    expected = openset.load(served).predict(contents)
    with running(served, tmp_path) as client:
        (worker,) = client.service.batcher._readers._idle
        assert client.predict([large])[0]["label"] == "red"
        monkeypatch.setattr(readers, "attempt", None)  # from here on, nothing is read on a thread
        for _ in range(2):
            answers = client.predict(contents)
            assert [a["error"] for a in answers] == [p.error for p in expected]
            scores = [p.score for p in expected]
            assert [a["score"] for a in answers] == pytest.approx(scores, abs=1e-4)
            worker._process.terminate()
            worker._process.join()
    files = [(tmp_path / "rejects" / digest(one)).read_bytes() for one in contents[2:4]]
    assert files[0] == plain and b"SECRET" not in files[1]
    assert worker.pipe.closed


def test_a_worker_needs_no_torch():
    code = "import sys, openset.serving.payloads; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
