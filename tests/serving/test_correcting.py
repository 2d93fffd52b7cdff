"""Feedback, spot checks, and editing classes."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from running_service import digest, kept, pngs, running, until
from support import KNOWN, ROOT

import openset
from openset.data.splits import Origin, Role
from openset.serving.store.items import State


def live_model(client, tmp_path):
    (tmp_path / "live.ckpt").write_bytes(client.get("/model").content)
    return openset.load(tmp_path / "live.ckpt", device="cpu")


def decided(client):
    return {
        group["label"] or group["decision"]: group["size"] for group in client.state()["decided"]
    }


def answer(client, truths, tab="a"):
    return client.step("check", tab, truths=truths)


def test_feedback_is_durable_and_learned_without_moving_the_threshold(served, tmp_path):
    reds, store = pngs("red", 8), tmp_path / "store"
    with running(served, store, token="t") as client:
        assert (
            client.post(
                "/feedback?label=a", content=reds[0], headers={"Authorization": ""}
            ).status_code
            == 401
        )
        (saved,) = client.post("/feedback", params={"label": "BLUE"}, content=reds[0]).json()
        assert saved["label"] == "blue"
        assert saved["answered"] in ("red", "unknown")
        client.feedback(reds, "red").raise_for_status()  # which replaces that answer
        client.feedback(pngs("pink", 10), "Unknown").raise_for_status()
        client.feedback(pngs("yellow", 10), "<new>").raise_for_status()
        assert client.get("/status").json()["drift"]["n_inputs"] == 0
    with running(served, store) as client:
        assert decided(client) == {"red": 8, "reject": 10, "<new>": 10}
        client.learn_and_go_live()
        new = live_model(client, tmp_path)
    assert new.task.catch_all
    given = new.stored[(new.stored.origins == Origin.LEARNED)]
    calibrating = given.labels[given.have(Role.CALIBRATE)].unique().tolist()
    assert calibrating == [new.classes.index("<new>"), 4]


def test_feedback_corrects_a_training_example(served, photos, tmp_path):
    with running(served, tmp_path / "store") as client:
        client.feedback([(photos / "train/red/0-0.png").read_bytes()], "blue").raise_for_status()
        client.learn_and_go_live()
        assert live_model(client, tmp_path).examples.class_sizes(3) == [51, 50, 49]


def test_feedback_that_is_refused_saves_nothing(served, tmp_path):
    (red,) = pngs("red", 1)
    with running(served, tmp_path / "a") as client:
        for response, words in [
            (client.post("/feedback", content=red), "?label=NAME"),
            (client.feedback([red], " "), "characters"),
            (client.feedback([red, b"no picture"], "red"), "nothing was saved"),
            (client.post("/feedback", files={"f": red}, data={"label": ["a", "b"]}), "one `label`"),
        ]:
            assert response.status_code == 400
            assert words in response.json()["detail"]
        other_site = {"Origin": "http://example.org"}
        assert client.post("/feedback?label=a", content=red, headers=other_site).status_code == 403
        assert not kept(tmp_path / "a")
    with running(served, tmp_path / "b", keep_images=False) as client:
        assert client.feedback([red], "red").status_code == 409
        assert client.step("spot-checks", per_day=5).status_code == 409
    with running(served, tmp_path / "c", megabytes=0.001) as client:
        assert client.feedback([red], "red").status_code == 507


def test_spot_checks_are_off_until_asked_for_and_the_switch_lasts(served, tmp_path):
    with running(served, tmp_path) as client:
        answers = client.predict(pngs("red", 30))
        assert len(kept(tmp_path)) == sum(one["status"] == "unknown" for one in answers)
        client.step("spot-checks", per_day=10).raise_for_status()
    with running(served, tmp_path) as client:
        for seed in range(3):
            client.predict(pngs("green", 40, seed))
        client.service.spot_checks.close()  # it has then chosen among all
        count = len(client.get("/review/checks").json())
        assert 9 <= count <= 10  # the tenth is for a crowd, which there need not be
        assert len(kept(tmp_path)) == count + client.state()["waiting"]
        assert not client.state()["decided"]
    with running(served, tmp_path, spot_check=0) as client:
        assert client.state()["checks"] | {"waiting": 0} == {
            "per_day": 0,
            "waiting": 0,
            "estimates": [],
        }


def scored(live, contents):
    samples = list(live.model.modality.read_inputs(contents, ROOT))
    results = live.model.predict_and_embed(samples, None)
    return [(sample, *result) for sample, result in zip(samples, results, strict=True)]


def test_every_input_of_a_day_has_the_same_chance(served, tmp_path):
    parts, chosen = [pngs("red", 10, 1), pngs("pink", 10, 2), pngs("blue", 10, 3)], Counter()
    with running(served, tmp_path) as client:
        service, checks = client.service, client.service.store.checks
        service.spot_checks._rng = np.random.default_rng(0)
        streams = [scored(service.live, part) for part in parts]
        for day in range(1, 31):
            for stream in streams:
                service.spot_checks.choose(service.live, stream, 4, day)
            held = service.store.rejects.digests(State.TO_CHECK)
            assert len(held) == 4
            chosen.update(n for n, part in enumerate(parts) for one in part if digest(one) in held)
            checks.drop(checks.open_before(day + 1))
        # A reject that loses its place joins the queue, and an accepted input is deleted.
        assert len(kept(tmp_path)) == client.state()["waiting"] >= 10
    assert all(28 <= chosen[part] <= 52 for part in range(3))


def test_the_others_are_near_the_threshold_or_crowd_together(served, tmp_path):
    with running(served, tmp_path) as client:
        service = client.service
        stream = [one for one in scored(service.live, pngs("red", 60)) if one[1].label]
        # A few lie close together, beside the class.
        away = (
            stream[0][2]
            + 0.5 * np.abs(stream[0][2]).max() * np.eye(len(stream[0][2]), dtype="f")[0]
        )
        crowd = [(s, p, away + 1e-3 * row) for s, p, row in stream[:5]]
        priorities = service.spot_checks._priorities(service.live, crowd + stream[5:])
    assert set(priorities["cluster"].argsort()[:5]) == set(range(5))
    assert stream[priorities["near"].argmin()][1].p_value == min(p.p_value for _, p, _ in stream)


def test_answered_checks_measure_the_version_and_calibrate_the_next(served, tmp_path):
    truth = {digest(one): name for name in (*KNOWN, "pink") for one in pngs(name, 12)}
    with running(served, tmp_path / "store", spot_check=200) as client:
        answers = client.predict([one for name in (*KNOWN, "pink") for one in pngs(name, 12)])
        checks = client.checks(48)
        assert client.state()["waiting"] == 0
        truths = {one["number"]: truth[one["digest"]].replace("pink", "unknown") for one in checks}
        answer(client, dict.fromkeys(truths)).raise_for_status()
        assert answer(client, truths, "b").status_code == 409
        client.step("undo").raise_for_status()
        assert client.checks(48) == checks
        answer(client, truths).raise_for_status()

        (estimates,) = client.state()["checks"]["estimates"]
        pairs = list(zip((one["label"] for one in answers), truth.values(), strict=True))
        right = [label == name for label, name in pairs if label]
        assert (estimates["checked"], estimates["accepted_right"]["count"]) == (48, len(right))
        assert estimates["accepted_right"]["share"] == pytest.approx(np.mean(right))
        slips = estimates["unknowns_accepted"]
        assert slips["share"] == pytest.approx(np.mean([bool(label) for label, _ in pairs[36:]]))
        assert slips["interval"][1] > max(slips["share"], 0.26)

        client.learn_and_go_live()
        stored = live_model(client, tmp_path).stored
        known = stored[stored.calibration_rows() & (stored.labels < 3)]
        assert known.origins.tolist() == [Origin.FIELD] * 36


def test_an_unanswered_check_expires(served, tmp_path):
    with running(served, tmp_path, spot_check=20) as client:
        accepted = [one for one in scored(client.service.live, pngs("red", 9)) if one[1].label]
        client.service.spot_checks.choose(client.service.live, accepted, 20, 700_000)
        assert len(kept(tmp_path)) == len(accepted) > 0
        client.predict(green := pngs("green", 1))
        until(lambda: kept(tmp_path) == {digest(green[0])})


def edit(client, renaming, *, go_live=True):
    version = client.state()["model"]["version"]
    client.step("edit", renaming=renaming, version=version).raise_for_status()
    if go_live:
        client.step("go-live", version=client.state()["learned"]).raise_for_status()


def test_the_decisions_follow_an_edit_there_and_back(served, tmp_path):
    with running(served, tmp_path) as client:
        for name in ("pink", "yellow"):
            client.feedback(pngs(name, 12), name).raise_for_status()
        client.learn_and_go_live()
        listed = {one["name"]: one for one in client.get("/review/classes").json()}
        assert (len(listed["pink"]["digests"]), listed["red"]["examples"]) == (4, 50)

        edit(client, {"pink": "bright", "yellow": "bright"})
        edit(client, {"red": None, "bright": "light"})
        state = client.state()
        assert state["model"]["classes"] == ["blue", "green", "light"]
        assert (decided(client), state["withdrawn"]) == ({"light": 24}, 0)
        assert client.step("learn").status_code == 400
        assert {one["label"] for one in client.predict(pngs("red", 5, 3))} == {None}

        client.step("go-live", version=2).raise_for_status()
        assert [(g["label"], g["learned"]) for g in client.state()["decided"] if g["label"]] == [
            ("pink", 12),
            ("yellow", 12),
        ]
        client.step("delete-version", version=3).raise_for_status()
        client.step("go-live", version=4).raise_for_status()
        assert decided(client)["light"] == 24


def test_an_edit_outlasts_a_decision_that_is_taken_back(served, tmp_path):
    with running(served, tmp_path) as client:
        for name in ("pink", "yellow"):
            client.feedback(pngs(name, 12), name).raise_for_status()
        client.learn_and_go_live()
        edit(client, {"red": "scarlet"})
        edit(client, {"pink": "rose"})
        client.send_back("yellow").raise_for_status()
        client.learn_and_go_live()
        state = client.state()
        assert state["model"]["classes"] == ["blue", "green", "rose", "scarlet"]
        assert [(g["label"], g["learned"]) for g in state["decided"]] == [("rose", 12)]
        assert state["withdrawn"] == 0


def test_an_edit_that_is_refused(served, tmp_path):
    with running(served, tmp_path) as client:
        for renaming, version, status in [
            ({"red": "BLUE"}, 1, 400),
            ({"red": "red"}, 1, 400),
            ({"red": "unknown"}, 1, 400),
            ({"red": "a"}, 7, 409),
            ({"pink": "a"}, 1, 409),
        ]:
            assert client.step("edit", renaming=renaming, version=version).status_code == status


def test_a_store_of_format_2_opens_whole(tmp_path):
    """Its model has format 4 and negatives. One cluster is learned, one is named, and five wait."""
    shutil.unpack_archive(ROOT / "tests/serving/released/format-2.zip", tmp_path)
    given = ROOT / "tests/model/released/format-4-negatives.ckpt"
    model = openset.load(given, device="cpu")
    predictions = model.predict(torch.tensor([[0.0, 0], [10, 1], [5, -12], [5, -4]]).numpy())
    assert [p.score for p in predictions] == pytest.approx(
        [0.0261, 0.3038, 58.5528, 11.3407], abs=1e-3
    )
    assert model.id == "1c5dfca5592a"
    with running(given, tmp_path, spot_check=5) as client:
        state = client.state()
        assert (state["model"]["version"], state["waiting"]) == (2, 5)
        assert decided(client) == {"first": 14, "second": 10}
        client.step("undo").raise_for_status()
        assert client.state()["waiting"] == 15
        client.post("/predict", json=[{"X0": 0, "X1": 0}]).raise_for_status()
        assert client.checks(1)[0]["answer"] == "a"
        client.post("/feedback?label=b", json=[{"X0": 9, "X1": 1}]).raise_for_status()
        client.learn_and_go_live()
