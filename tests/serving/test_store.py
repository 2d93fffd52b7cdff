import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from running_service import command, digest, kept, pngs, running, whole
from support import KNOWN, ROOT, write_classes

import openset
from openset import OpenSetError
from openset.serving import limits
from openset.serving.learning import class_name


@pytest.fixture
def client(served, tmp_path):
    """With a cluster of yellow, and a smaller one of black."""
    with running(served, tmp_path / "store") as client:
        client.predict(pngs("yellow", 30) + pngs("black", 20))
        client.clusters = client.sorted_clusters()[:2]
        yield client


def sizes(client):
    return [cluster["size"] for cluster in client.state()["clusters"]]


def test_each_step_can_be_undone(client):
    first, second = client.clusters
    before = sizes(client)
    one = {"items": {first["sheet"][0]["number"]: first["number"]}}
    client.step("move", selection=one).raise_for_status()
    assert sorted(sizes(client)) == sorted([before[0] - 1, *before[1:], 1])
    first = client.state()["clusters"][0]
    client.step("move", selection=whole(second), target=whole(first)).raise_for_status()
    assert sizes(client)[0] == before[0] + before[1] - 1
    merged = client.sorted_clusters(step=1)[0]
    assert merged["size"] == before[0] + before[1] - 1  # sorting leaves a person's work alone
    client.decide(merged, "name", " RED ").raise_for_status()
    assert [group["label"] for group in client.state()["decided"]] == ["red"]
    last, undone = client.state(), []
    while (step := client.state()["undo"])["words"] != "Sorted the new arrivals":
        client.step("undo", number=step["number"]).raise_for_status()
        assert client.step("undo", number=step["number"]).status_code == 409  # a double click
        undone.append(step["words"].split()[0])
    assert (sizes(client), undone[0], undone[-2:]) == (before, "Named", ["Merged", "Moved"])
    client.step("undo").raise_for_status()
    assert client.state()["unsorted"] == sum(before)
    while client.state()["redo"]:
        client.step("redo").raise_for_status()
    assert all(client.state()[key] == last[key] for key in ("clusters", "decided", "undo"))


def test_two_tabs_do_not_overwrite_each_other(client):
    first, second = client.clusters
    client.decide(first, "name", "lemon", tab="a").raise_for_status()
    assert client.decide(first, "discard", tab="b").status_code == 409
    stale = {"items": {first["sheet"][0]["number"]: first["number"]}}
    assert client.step("move", "b", selection=stale).status_code == 409
    assert client.step("move", "b", selection=whole(second), target=whole(first)).status_code == 409
    assert "nothing to undo" in client.step("undo", "b").text
    client.send_back("lemon", "b").raise_for_status()
    client.decide(first, "name", "quince", tab="b").raise_for_status()
    assert client.step("undo", "a").status_code == 409
    assert [group["label"] for group in client.state()["decided"]] == ["quince"]


def test_a_cleaned_or_split_cluster_survives_a_sort(client):
    first, second = client.clusters
    odd = {"items": {one["number"]: first["number"] for one in first["sheet"][-2:]}}
    client.step("move", selection=odd).raise_for_status()
    client.step("split", selection=whole(second)).raise_for_status()
    made = {cluster["token"] for cluster in client.state()["clusters"] if cluster["is_pinned"]}
    assert len(made) >= 4
    client.predict(pngs("yellow", 5, seed=2) + pngs("black", 5, seed=2))
    for step in (0, -1, 1):
        assert made <= {cluster["token"] for cluster in client.sorted_clusters(step)}


def test_asking_for_more_clusters_does_not_multiply_later_ones(client):
    def count():
        return client.state()["n_clusters"]

    found = count()
    client.sorted_clusters(step=1)
    extra = count() - found
    client.predict([one for colour in ("pink", "yellow") for one in pngs(colour, 20, seed=3)])
    client.sorted_clusters()
    with_extra = count()
    client.service.store.clusters.replace([], extra=0, tab="", words="")
    client.sorted_clusters()
    assert extra > 0
    assert with_extra == count() + extra


def test_undo_is_refused_where_another_tab_has_gone_on(client):
    first, second = client.clusters
    client.step("move", selection=whole(second), target=whole(first)).raise_for_status()
    client.decide(client.state()["clusters"][0], "name", "both", tab="b").raise_for_status()
    assert "has changed since" in client.step("undo").json()["detail"]
    assert client.state()["decided"][0]["size"] == first["size"] + second["size"]


def test_a_decision_can_leave_some_out_and_one_can_be_sent_back(client):
    first = client.clusters[0]
    odd = [one["number"] for one in first["sheet"][-2:]]
    selection = whole(first) | {"without": odd}
    client.step("decide", selection=selection, decision="name", label="a").raise_for_status()
    (group,) = client.state()["decided"]
    assert (group["size"], group["digests"][0]) == (first["size"] - 2, first["sheet"][0]["digest"])
    part = {"decision": "name", "label": "a", "token": group["token"]}
    client.step("restore", **part, item=first["sheet"][0]["number"]).raise_for_status()
    assert client.step("restore", **part).status_code == 409
    assert client.state()["decided"][0]["size"] == first["size"] - 3


def test_a_name_takes_the_spelling_that_it_has():
    persian = "می\u200cروم"
    given = ["3.0", "STRASSE", persian]
    assert [class_name(name, ["3", "Straße"]) for name in given] == ["3", "Straße", persian]


@pytest.mark.parametrize("name", ["", " ", "\u200d", "x" * 101, "Unknown", "a\0b"])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(OpenSetError):
        class_name(name, [])


def test_a_switch_fails_no_request_and_the_queue_follows_the_version(client, tmp_path):
    first, second = client.clusters
    name = "../../<b>yellow (2)"
    client.decide(first, "name", name).raise_for_status()
    client.decide(second, "reject").raise_for_status()
    client.predict(pngs("yellow", 10, seed=2))
    waiting, probe, seen = client.state()["waiting"], pngs("red", 1), []

    def ask_until_it_changes():
        while len({answer["model"] for answer in seen}) < 2:
            seen.extend(client.predict(probe))

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask_until_it_changes)
        client.learn_and_go_live()
        asking.result()
    answers = client.predict(pngs("yellow", 10, seed=3) + pngs("black", 10, seed=3))
    assert [a["label"] for a in answers[:10]].count(name) >= 8
    assert [a["rejected_by"] for a in answers[10:]].count("catch-all") >= 8
    after = client.state()
    assert after["waiting"] <= waiting - 6
    assert after["versions"][1]["summary"]["parent"] == after["versions"][0]["id"]
    assert "nothing new" in client.step("learn").json()["detail"]
    client.step("go-live", version=1).raise_for_status()
    assert client.state()["waiting"] >= waiting
    assert not [path for path in tmp_path.rglob("*") if "yellow" in path.name]


def test_a_learned_name_can_be_corrected(client):
    client.decide(client.clusters[0], "name", "typo").raise_for_status()
    client.learn_and_go_live()
    client.send_back("typo").raise_for_status()
    assert client.state()["withdrawn"] == client.clusters[0]["size"]
    client.decide(client.clusters[0], "name", "right").raise_for_status()
    assert client.state()["decided"][0]["learned"] == 0
    client.learn_and_go_live()
    assert client.state()["model"]["classes"] == [*KNOWN, "right"]


def test_what_the_catch_all_takes_is_not_kept(client, monkeypatch, tmp_path):
    client.decide(client.clusters[1], "reject").raise_for_status()
    client.learn_and_go_live()
    before, caught = client.state(), pngs("black", 60, seed=6)
    caught = [
        c for c in caught if client.service.live.model.predict([c])[0].rejected_by == "catch-all"
    ]
    monkeypatch.setattr(limits, "MAX_UNREVIEWED", before["waiting"] + 5)
    files = kept(tmp_path / "store")
    client.predict(caught)
    assert kept(tmp_path / "store") == files
    assert len(caught) > 30
    assert (client.state()["waiting"], client.state()["store"]["dropped"]) == (before["waiting"], 0)


def test_sorting_in_keeps_the_numbers_and_the_chosen_fineness(client):
    finer = client.sorted_clusters(step=1)
    assert len(finer) > len(client.clusters)
    assert [c["number"] for c in client.sorted_clusters()] == [c["number"] for c in finer]


def test_malformed_steps_and_deleted_files_cause_no_server_error(client, tmp_path):
    bodies = {
        "sort": b'{"step": NaN}',
        "go-live": b"\xff\xfe",
        "restore": b'{"tab": "a", "label": "\\ud800"}',
    }
    for route, body in bodies.items():
        answer = client.post(
            f"/review/{route}", content=body, headers={"Content-Type": "application/json"}
        )
        assert answer.status_code in (400, 422)
    lost = client.clusters[0]["sheet"][0]["digest"]
    (tmp_path / "store/rejects" / lost).unlink()
    assert client.get(f"/review/pictures/{lost}").status_code == 404
    client.decide(client.clusters[0], "name", "lemon").raise_for_status()
    client.learn_and_go_live()
    (lemon,) = (group for group in client.state()["decided"] if group["label"])
    assert (lemon["learned"], lemon["skipped"]) == (lemon["size"] - 1, 1)
    assert "cannot be read" in lemon["reasons"]


def test_a_full_store_keeps_what_was_reviewed(served, tmp_path, caplog):
    old, new, store = pngs("yellow", 10), pngs("black", 30), tmp_path / "store"
    with running(served, store, megabytes=0.045) as client:
        client.predict(old)
        client.decide(client.state()["clusters"][0], "name", "lemon").raise_for_status()
        new = [one for one, a in zip(new, client.predict(new), strict=True) if not a["label"]]
        state = client.state()
        is_kept = [digest(one) in kept(store) for one in new]
        assert kept(store) >= set(map(digest, old))
        assert (is_kept[0], is_kept[15], is_kept[-1]) == (True, False, True)
        assert state["store"]["dropped"] == len(new) - state["waiting"] > 10
        assert state["store"]["reject_megabytes"] <= 0.045
        assert "The store is full" in caplog.text

        client.decide(state["clusters"][0], "discard").raise_for_status()
        before = kept(store)
        assert client.predict(pngs("yellow", 1, seed=5))[0]["status"] == "unknown"
        assert (kept(store), "reviewed ones fill" in client.state()["store"]["last_dropped"]) == (
            before,
            True,
        )
        client.delete(client.state()["decided"][-1]).raise_for_status()
        assert kept(store) == set(map(digest, old))


def test_the_queue_has_a_length_and_a_full_disk_stops_no_prediction(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNREVIEWED", 40)
    client.predict(pngs("yellow", 5, seed=4))
    dropped = client.state()["store"]["dropped"]
    assert client.state()["waiting"] == 40

    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert client.predict(pngs("yellow", 1, seed=5))[0]["status"] == "unknown"
    assert (client.state()["waiting"], client.state()["store"]["dropped"]) == (40, dropped + 1)


def test_without_images_nothing_of_an_input_is_kept(served, tmp_path):
    with running(served, tmp_path, keep_images=False) as client:
        client.predict(pngs("yellow", 20))
        assert client.get("/review/history?seconds=99").json()["bars"][0]["rejected"] == 20
        assert (client.state()["waiting"], kept(tmp_path)) == (0, set())
        assert client.get("/status").json()["drift"]["rejected"] == 1


def test_after_a_kill_all_that_was_answered_is_there(served, tmp_path):
    answered, store = set(), tmp_path / "store"

    def keep_posting(client, seed):
        with suppress(httpx.TransportError):
            for content in pngs("black", 300, seed):
                if client.predict([content])[0]["status"] == "unknown":
                    answered.add(digest(content))
                if len(answered) > 40:
                    client.process.kill()

    with command("serve", served, "--store", store) as client:
        with pytest.raises(OpenSetError, match="another service"), running(served, store):
            pass
        client.predict(pngs("yellow", 20))
        client.decide(client.sorted_clusters()[0], "name", "lemon").raise_for_status()
        client.learn_and_go_live()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(keep_posting, [client] * 4, range(4)))
    (store / "rejects" / ".incoming").write_bytes(b"half")
    with running(served, store) as client:
        state = client.state()
        assert (state["model"]["version"], state["decided"][0]["label"]) == (2, "lemon")
        assert all(client.get(f"/review/pictures/{one}").status_code == 200 for one in answered)
        assert ".incoming" not in kept(store)


def test_another_model_takes_over_the_queue(served, model_file, tmp_path):
    with running(served, tmp_path) as client:
        client.predict(pngs("pink", 20))
        waiting = client.state()["waiting"]
    with running(model_file, tmp_path) as client:
        assert client.state()["model"]["id"] == openset.load(model_file).id
        assert waiting >= client.sorted_clusters()[0]["size"] > 10
        assert client.state()["unsorted"] == 0


def test_a_foreign_folder_or_a_newer_store_is_refused(served, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(OpenSetError, match="neither a store nor empty"), running(served, tmp_path):
        pass
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(OpenSetError, match="format 99"), running(served, tmp_path):
        pass


def test_rejects_of_a_known_class_do_not_loosen_the_threshold(served, tmp_path):
    """At a high rate, chance moves the share that is rejected by much less than a fifth."""
    model = openset.calibrate(served, reject_rate=0.3)
    pool = write_classes(tmp_path / "pool", dict.fromkeys(KNOWN, 150), seed=8)
    rejects = [p.input for p in model.predict(pool) if p.status == "unknown"]
    learned = openset.learn(model, (rejects, [Path(path).parent.name for path in rejects])).model
    fresh = write_classes(tmp_path / "fresh", dict.fromkeys(KNOWN, 200), seed=9)
    before, after = (openset.evaluate(m, fresh).metrics["known_rejected"] for m in (model, learned))
    assert len(rejects) > 30
    assert after == pytest.approx(before, rel=0.2)


def test_a_store_of_format_1_opens_whole(tmp_path):
    """A table's model that has learned one cluster, with a decision to undo and rejects waiting."""
    shutil.unpack_archive(ROOT / "tests/serving/released/format-1.zip", tmp_path)
    given = min(tmp_path.glob("models/*/model.ckpt"), key=lambda f: len(openset.load(f).classes))
    with running(given, tmp_path) as client:
        state = client.state()
        assert (state["model"]["version"], state["model"]["classes"]) == (2, ["0", "1", "first"])
        assert [(g["label"], g["learned"]) for g in state["decided"] if g["label"]] == [
            ("first", 16),
            ("second", 0),
        ]
        assert len(kept(tmp_path)) == state["waiting"] + sum(g["size"] for g in state["decided"])
        assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077]
        assert (state["waiting"], state["undo"]["words"]) == (8, "Named 12 rows “second”")
        assert client.get(f"/review/pictures/{state['clusters'][0]['sheet'][0]['digest']}").json()
        client.learn_and_go_live()
        assert client.post("/predict", json=[{"X0": 0, "X1": 40}]).json()[0]["label"] == "second"
