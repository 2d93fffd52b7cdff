import socket
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from running_service import pngs, running
from support import Blobs

import openset
from openset import OpenSetError
from openset.serving import limits
from openset.serving.listener import Listener
from openset.serving.store.items import State

TOKEN = "a-long-random-text"


@pytest.fixture(scope="module")
def client(model_file, tmp_path_factory):
    with running(model_file, tmp_path_factory.mktemp("store"), token=TOKEN) as client:
        yield client


def test_it_answers_as_predict_does(client, model):
    contents = [*pngs("red", 3), *pngs("pink", 3), b"no picture"]
    answers, expected = client.predict(contents), model.predict(contents)
    for row, (answer, p) in enumerate(zip(answers, expected, strict=True)):
        assert answer == pytest.approx(
            vars(p) | {"input": f"{row}.png", "model": model.id}, abs=1e-4
        )
    assert [a["status"] for a in answers][2:] == ["known", *["unknown"] * 3, "error"]
    assert client.post("/predict", content=contents[0]).json()[0]["label"] == "red"

    status, metrics = client.get("/status").json(), client.get("/metrics").text
    assert (status["model"]["id"], status["drift"]["drifted"]) == (model.id, False)
    values = {s.name: s.value for f in text_string_to_metric_families(metrics) for s in f.samples}
    assert values["openset_waiting"] == status["waiting"] >= 3
    assert (
        "p_value"
        in client.get("/openapi.json").json()["components"]["schemas"]["Answer"]["properties"]
    )


def test_requests_that_wait_share_a_batch_and_too_many_are_refused(client, monkeypatch):
    live, sizes, busy, go = client.service.live, [], Event(), Event()
    start = live.model.runtime.start

    def held(batch, then):
        sizes.append(len(batch))
        busy.set()
        go.wait()
        return start(batch, then)

    monkeypatch.setattr(live.model.runtime, "start", held)
    monkeypatch.setattr(live.payloads, "max_queued", 6)
    colours = ["red", "blue"] * 3
    with ThreadPoolExecutor(6) as pool:
        try:
            answers = [pool.submit(client.predict, pngs(colours[0], 1))]
            busy.wait()
            answers += [pool.submit(client.predict, pngs(colour, 1)) for colour in colours[1:]]
            while len(client.service.batcher._jobs) < 5:
                assert client.get("/health").status_code == 200
            refused = client.post("/predict", content=pngs("red", 1)[0])
        finally:
            go.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert ([a.result()[0]["nearest"] for a in answers], sizes) == (colours, [1, 5])


def test_what_is_over_a_limit_is_refused(client, monkeypatch):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30_000, 30_000, 8, 0, 0, 0, 0))
    huge = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")
    assert client.post("/predict", content=huge).status_code == 413
    assert client.post("/predict", files=[("f", ("a", b"x"))] * 65).status_code == 413
    with socket.create_connection((client.base_url.host, client.base_url.port)) as raw:
        head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {10**10}"
        raw.sendall(f"POST /predict HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert raw.recv(12) == b"HTTP/1.1 413"
    monkeypatch.setattr(limits, "MAX_BODY", 1000)
    assert client.post("/predict", content=iter([bytes(600)] * 3)).status_code == 413
    monkeypatch.setattr(limits, "MAX_BODIES", 500)
    assert client.post("/predict", content=bytes(600)).status_code == 429
    assert client.post("/predict", content=bytes(400)).json()[0]["status"] == "error"


def test_it_opens_no_path_that_a_client_names(client, photos):
    path = str(photos / "test/red/1-0.png")
    assert client.post("/predict", content=path).json()[0]["status"] == "error"
    for body in ({"json": [path]}, {"content": b""}, {"files": {"path": (None, path)}}):
        assert client.post("/predict", **body).status_code == 400
    assert (
        client.post(
            "/predict", content=b"x", headers={"Content-Type": "multipart/form-data"}
        ).status_code
        == 400
    )
    for route in (
        "/page/..%2Fapp.py",
        "/review/pictures/..%2Fstore.db",
        "/review/pictures/" + "0" * 64,
    ):
        assert client.get(route).status_code == 404


@pytest.mark.parametrize("route", ["/", "/page/main.js", "/model", "/status", "/review/state"])
def test_who_may_ask(client, route):
    url, own = client.base_url.join(route), str(client.base_url).rstrip("/")
    assert httpx.get(url, trust_env=False).status_code == 401
    assert httpx.get(url, auth=("anyone", TOKEN), trust_env=False).status_code == 200
    cases = [
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Origin": own}, 200),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example", "Origin": "http://127.0.0.1.example"}, 403),
        ({"Host": "localhost:9"}, 200),
    ]
    assert [client.get(route, headers=h).status_code for h, _ in cases] == [
        code for _, code in cases
    ]


def test_another_address_needs_a_token_and_a_taken_port_is_named(client, monkeypatch):
    monkeypatch.delenv("OPENSET_TOKEN", raising=False)
    with pytest.raises(OpenSetError, match="needs a token"):
        Listener("0.0.0.0", 0, None)
    with pytest.raises(OpenSetError, match="cannot listen"):
        Listener("127.0.0.1", client.base_url.port, None)


def test_a_table_is_served_and_learns_and_its_export_only_serves(tmp_path):
    blobs = Blobs(classes=4, features=3, spread=0.1)
    model = openset.train(
        tuple(p.numpy() for p in blobs.draw([40] * 3)), output=tmp_path / "m.ckpt"
    )
    openset.export(model, tmp_path / "m.onnx")
    rows = [
        dict(zip(("X0", "x1", "X2"), r, strict=True)) for r in blobs.draw([1, 0, 0, 40])[0].tolist()
    ]
    with running(tmp_path / "m.onnx", tmp_path / "store") as client:
        answers = client.post("/predict", json=[*rows[:31], rows[0] | {"X0": "wet"}]).json()
        assert [a["status"] for a in answers] == ["known", *["unknown"] * 30, "error"]
        assert (
            "no column 'X1'" in client.post("/predict", json=[{"X0": 1, "X2": 1}]).json()["detail"]
        )
        assert client.post("/predict", json=[str(tmp_path / "rows.csv")]).status_code == 400
        assert client.post("/predict", json=rows[:1] * 1001).status_code == 413
        client.decide_all("name", "new")
        assert "cannot learn" in client.step("learn").json()["detail"]
        client.post("/predict", json=[rows[1] | {"X0": 99}])
        client.step("sort").raise_for_status()
        client.service.sorting.wait()
        assert "--with-examples" in client.service.sorting.state["error"]
    with running(tmp_path / "m.ckpt", tmp_path / "store") as client:
        client.learn_and_go_live()
        assert [a["label"] for a in client.post("/predict", json=rows[31:]).json()].count(
            "new"
        ) >= 8


def test_waiting_rows_with_a_learned_text_leave_the_queue(tmp_path):
    rows, labels = Blobs(classes=2, features=3, spread=0.1).draw([40] * 2)
    table = {**dict(zip("xyz", rows.T.numpy(), strict=True)), "site": ["a", "b"] * 40}
    openset.train(table | {"kind": labels.numpy()}, label="kind", output=tmp_path / "m.ckpt")
    moved = [dict(zip("xyz", row, strict=True), site="c") for row in rows[:30].tolist()]
    with running(tmp_path / "m.ckpt", tmp_path / "store") as client:
        client.post("/predict", json=moved)
        client.decide_all("name", "0")
        later = [row | {"x": row["x"] + 0.001} for row in moved[:10]]
        client.post("/predict", json=[*later, moved[0] | {"site": "d"}])
        client.learn_and_go_live()
        assert client.service.live.version.summary["waiting"] == {"before": 11, "named": 10}
        client.step("sort")
        client.service.sorting.wait()
        assert client.service.store.rejects.count(State.WAITING) == 1
