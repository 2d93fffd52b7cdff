"""What a start makes of a store that has learned: with another model, or with files astray."""

import errno
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from running_service import kept, pngs, running
from support import KNOWN, write_classes

import openset
from openset import OpenSetError
from openset.serving.store import database, model_files

CLASSES = sorted([*KNOWN, "lemon"])


@pytest.fixture(scope="module")
def taught(served, tmp_path_factory):
    """A store whose live version 2 knows lemons, and a backup of its database from before."""
    folder = tmp_path_factory.mktemp("taught")
    with running(served, folder / "store") as client:
        client.predict(pngs("yellow", 20))
    shutil.copy(folder / "store/store.db", folder / "backup.db")
    with pytest.MonkeyPatch.context() as patch, running(served, folder / "store") as client:
        patch.setattr(model_files, "_LEAST_SHARED", 1)  # this network is tiny
        client.decide_all("name", "lemon")
        client.learn_and_go_live()
        client.predict(pngs("pink", 10))
        assert client.state()["waiting"] >= 8
    return folder


@pytest.fixture
def store(taught, tmp_path):
    return shutil.copytree(taught / "store", tmp_path / "store")


def contents(store):
    files = [*store.glob("rejects/*"), *store.glob("models/*/*")]
    return {file: file.read_bytes() for file in files}


def knows_lemons(client):
    return [answer["label"] for answer in client.predict(pngs("yellow", 8, 3))].count("lemon") >= 6


@pytest.mark.parametrize("mishap", ["missing", "empty", "backup", "zeroed", "cut"])
def test_a_lost_database_costs_no_reject_and_no_version(served, taught, store, mishap, caplog):
    path, before = store / "store.db", contents(store)
    content = path.read_bytes()
    if mishap == "missing":
        for file in [*store.glob("store.*"), store / "live.json"]:
            file.unlink()
    elif mishap in ("empty", "backup"):
        path.write_bytes((taught / "backup.db").read_bytes() if mishap == "backup" else b"")
    else:
        zeroed = content[:20480] + bytes(4096) + content[24576:]
        path.write_bytes(zeroed if mishap == "zeroed" else content[:9000])
        with pytest.raises(OpenSetError, match=r"damaged.*Move that file"), running(served, store):
            pass
        path.rename(store.with_name("aside.db"))
    with running(served, store):
        assert "recovered from their files" in caplog.text
    with running(served, store) as client:
        assert contents(store) == before
        state = client.state()
        assert (len(state["versions"]), state["model"]["classes"]) == (2, CLASSES)
        assert len(kept(store)) == state["waiting"] + sum(g["size"] for g in state["decided"])
        if mishap in ("missing", "backup"):  # the others are an empty database by now, too
            assert client.sorted_clusters()[0]["size"] >= 4
            client.decide_all("name", "rose")
            client.learn_and_go_live()
            assert "rose" in client.state()["model"]["classes"]
        assert knows_lemons(client)


def test_a_database_that_was_moved_aside_can_be_put_back(served, store):
    (store / "store.db").rename(aside := store.with_name("aside.db"))
    (store / "store.db-wal").write_bytes(b"its last changes")
    with running(served, store):
        assert [f.read_bytes() for f in store.glob("store.db-wal.*")] == [b"its last changes"]
    aside.replace(store / "store.db")
    with running(served, store) as client:
        assert client.state()["decided"][0]["learned"] == 20


@pytest.mark.parametrize("change", ["calibrated", "retrained"])
def test_a_changed_model_is_taught_what_was_learned(served, store, photos, frozen, change):
    if change == "retrained":
        changed = openset.train(photos, frozen, image_size=32, reject_rate=0.15)
    else:
        changed = openset.calibrate(served, photos / "test", reject_rate=0.15)
    changed.save(path := store.with_name("changed.ckpt"))
    with running(served, store) as client:
        client.decide_all("name", "never taught")
    for _ in range(2):
        with running(path, store) as client:
            model = client.state()["model"]
            assert (model["classes"], model["reject_rate"]) == (CLASSES, 0.15)
            assert (model["version"], model["parent"]) == (4, changed.id)


@pytest.mark.parametrize("why", ["unrelated", "deleted"])
def test_a_model_that_cannot_be_taught_waits_for_a_word(served, store, frozen, why, caplog):
    path = store.with_name("other.ckpt")
    if why == "unrelated":
        data = write_classes(store.with_name("data"), {"pink": 25, "black": 25})
        openset.train(data, frozen, output=path, image_size=48)
    else:
        openset.calibrate(served, reject_rate=0.15).save(path)
        with running(served, store) as client:
            client.delete(client.state()["decided"][0]).raise_for_status()
            assert client.state()["withdrawn"] == 0
    with running(path, store) as client:
        assert knows_lemons(client)
        assert "is not live" in caplog.text and "lemon" in caplog.text
        client.step("go-live", version=3).raise_for_status()
    with running(path, store) as client:
        assert client.state()["model"]["id"] == openset.load(path).id


def test_versions_share_weights_and_each_can_be_had_whole(served, store):
    path = store.with_name("got.ckpt")
    with running(served, store) as client:
        status = client.get("/status").json()
        path.write_bytes(client.get("/model").content)
        assert openset.load(path).id == status["model"]["id"]
        (given,), (learned,) = store.glob("models/*/model.ckpt"), store.glob("models/*/changes.pt")
        weights = sum(t.nbytes for t in openset.load(path).encoder.state_dict().values())
        assert learned.stat().st_size < path.stat().st_size - weights
        size = (given.stat().st_size + learned.stat().st_size) / 1e6
        assert status["store"]["megabytes"] == size + status["store"]["reject_megabytes"]
        assert client.get("/model?version=1").content == given.read_bytes()
        assert client.get("/model?version=9").status_code == 400

        client.decide_all("name", "rose")
        client.learn_and_go_live()
        codes = [client.step("delete-version", version=n).status_code for n in (1, 3, 2)]
        assert (codes, learned.exists()) == ([400, 400, 200], False)
        client.send_back("rose").raise_for_status()
        client.learn_and_go_live()
        assert client.state()["model"]["classes"] == CLASSES


def test_a_model_made_from_the_live_one_goes_live_and_is_not_lost_later(served, store):
    path = store.with_name("got.ckpt")
    with running(served, store) as client:
        path.write_bytes(client.get("/model").content)
    (heir := openset.calibrate(path, reject_rate=0.15)).save(path)
    for given in (path, served):
        with running(given, store) as client:
            state = client.state()
            assert (state["model"]["id"], state["decided"][0]["learned"]) == (heir.id, 20)


def test_a_damaged_or_missing_version_names_the_way_on(served, store, caplog):
    (given,), (learned,) = store.glob("models/*/model.ckpt"), store.glob("models/*/changes.pt")
    given.unlink()
    with running(served, store) as client:
        assert knows_lemons(client)
    learned.write_bytes(b"damaged")
    with pytest.raises(OpenSetError, match="out of the store"), running(served, store):
        pass
    shutil.rmtree(learned.parent)
    with running(served, store) as client:
        assert "Version 2 is no longer" in caplog.text
        client.learn_and_go_live()
        assert knows_lemons(client)


@pytest.mark.parametrize("needs", ["nothing", "a new store", "a new version"])
def test_it_starts_and_predicts_on_a_full_disk(served, store, needs, monkeypatch):
    model, connect = served, database._connect
    if needs == "a new store":
        shutil.rmtree(store)
    elif needs == "a new version":
        openset.calibrate(served, reject_rate=0.15).save(model := store.with_name("other.ckpt"))

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def connect_without_shared_memory(path, locking):
        if locking == "NORMAL":
            error = sqlite3.OperationalError("disk I/O error")
            error.sqlite_errorcode = sqlite3.SQLITE_IOERR_SHMSIZE
            raise error
        return connect(path, locking)

    monkeypatch.setattr(os, "fsync", fail)
    monkeypatch.setattr(database, "_connect", connect_without_shared_memory)
    with running(model, store) as client:
        assert knows_lemons(client) == (needs != "a new store")
        dropped = client.state()["store"]["dropped"]
        assert client.predict(pngs("pink", 1, 5))[0]["status"] == "unknown"
        assert client.state()["store"]["dropped"] == dropped + 1
        assert client.step("sort").status_code == (200 if needs == "nothing" else 507)
    monkeypatch.undo()
    with running(model, store) as client:
        assert client.state()["store"]["is_writable"]


def test_a_folder_that_cannot_be_written_names_the_flag(served, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "mkdir", fail)
    with pytest.raises(OpenSetError, match=r"denied.*--store"), running(served, tmp_path / "s"):
        pass


def test_a_class_that_format_1_only_called_learned_is_not_shown_so(served, store):
    with closing(sqlite3.connect(store / "store.db")) as connection, connection:
        connection.execute("UPDATE items SET decision = 'name', label = 'odd' WHERE number = 21")
        connection.execute("INSERT INTO lessons VALUES (2, 21, 'odd', 0)")
    with running(served, store) as client:
        assert [(g["label"], g["learned"]) for g in client.state()["decided"]][:2] == [
            ("lemon", 20),
            ("odd", 0),
        ]
