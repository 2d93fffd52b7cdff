"""Requests as real clients and proxies send them, and clients that stop halfway."""

import base64
import gzip
import json
import re
import socket
from contextlib import ExitStack, suppress

import httpx
import pytest
from running_service import pngs, running

from openset import OpenSetError
from openset.serving import limits
from openset.serving.access import PublicUrl
from openset.serving.listener import Listener

(RED,) = pngs("red", 1)
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer t\r\n"


@pytest.fixture(scope="module")
def client(served, tmp_path_factory):
    url = "https://Review.test:443/review/"  # a path that the service has itself
    with running(
        served, tmp_path_factory.mktemp("store"), token="t", url=url, predict_token="camera"
    ) as client:
        yield client


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), 20)


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_a_multipart_body_gives_every_row_or_a_refusal(client):
    def post(body):
        headers = {"Content-Type": "multipart/form-data; boundary=B"}
        return client.post("/predict", content=body, headers=headers)

    def part(content, more=b""):
        return b'--B\r\nContent-Disposition: form-data; name="f"%s\r\n\r\n%s\r\n' % (more, content)

    named = part(RED, '; filename="rød.png"'.encode())
    body = named + part(b"camera 3") + part(RED) + part(base64.b64encode(RED)) + b"--B--"
    rows = post(body).json()
    assert [(row["input"], row["nearest"]) for row in rows] == [
        ("rød.png", "red"),
        (1, "red"),
        (2, None),
    ]
    assert "base64" in rows[2]["error"]
    for length in (10, len(named), len(named) + 20, len(body) - 30, len(body) - 2):
        answer = post(body[:length])
        assert (answer.status_code, "cut short" in answer.text) == (400, True)
    assert "file name" in post(part(b"camera 3") + b"--B--").text


def test_base64_in_json_and_gzip_give_the_plain_result(client):
    text, (plain,) = base64.b64encode(RED).decode(), client.post("/predict", content=RED).json()
    packed, large = {"Content-Encoding": "gzip"}, RED + bytes(5_000_000)
    as_json = json.dumps({"image": text}).encode()
    for body in [
        {"json": {"image": text}},
        {"json": [f"data:image/png;base64,{text}"]},
        {"json": {"images": [base64.urlsafe_b64encode(RED).decode().rstrip("=")]}},
        {"json": {"image": base64.encodebytes(large).decode()}},
        {"content": gzip.compress(large), "headers": packed},
        {
            "content": gzip.compress(as_json),
            "headers": packed | {"Content-Type": "application/json"},
        },
    ]:
        assert client.post("/predict", **body).json() == [plain]
    rows = client.post("/predict", json=[{"image": text, "name": "a.png"}, "AAAA"]).json()
    assert [(row["input"], row["status"]) for row in rows] == [("a.png", "known"), (1, "error")]


def test_a_body_that_is_wrongly_encoded_or_too_large_is_refused_by_name(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY", 10**6)
    text, packed = base64.b64encode(RED), {"headers": {"Content-Encoding": "gzip"}}
    for status, words, body in [
        (400, "Content-Encoding: gzip", {"content": gzip.compress(RED)}),
        (400, "not valid gzip", {"content": RED, **packed}),
        (400, "cut short", {"content": gzip.compress(RED)[:-9], **packed}),
        (400, "goes on after", {"content": gzip.compress(RED) * 2, **packed}),
        (413, "over the limit", {"content": gzip.compress(bytes(10**7)), **packed}),
        (415, "br", {"content": RED, "headers": {"Content-Encoding": "br"}}),
        (400, "base64", {"content": text}),
        (400, "base64", {"content": b"data:image/png;base64," + text}),
        (400, "base64", {"data": {"image": text.decode()}}),
        (400, "no path or address", {"json": {"image": "photos/a.png"}}),
        (400, '"image"', {"json": {"picture": text.decode()}}),
        (413, "at most 64", {"json": ["AAAA"] * 65}),
        (413, "values", {"json": [[]] * 20_000}),
    ]:
        answer = client.post("/predict", **body)
        assert (answer.status_code, words in answer.json()["detail"]) == (status, True)


def test_the_second_token_can_only_predict(client, monkeypatch):
    camera = {"Authorization": "Bearer camera"}
    assert client.post("/predict", content=RED, headers=camera).json()[0]["nearest"] == "red"
    for path in ("/", "/status", "/model", "/backup", "/review/state", "/metrics"):
        assert client.get(path, headers=camera).status_code == 403
    for path in ("/feedback?label=a", "/review/go-live", "/review/review/go-live"):
        assert client.post(path, content=RED, headers=camera).status_code == 403
    monkeypatch.delenv("OPENSET_TOKEN", raising=False)
    for token in (None, "camera"):
        with pytest.raises(OpenSetError, match="needs another token"):
            Listener("127.0.0.1", 0, token, None, "camera")


def test_openapi_declares_the_token_and_the_statuses(client):
    described = client.get("/openapi.json").json()
    assert described["security"] == [{"token": []}, {"password": []}]
    assert described["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    operations = {path: [*ways.values()][-1] for path, ways in described["paths"].items()}
    assert operations.pop("/health")["security"] == []
    assert all({"200", "401", "403"} <= one["responses"].keys() for one in operations.values())
    assert {"400", "408", "413", "415", "429"} <= operations["/predict"]["responses"].keys()
    assert str(client.get("/model?version=9").status_code) in operations["/model"]["responses"]
    assert str(client.get("/model?version=x").status_code) in operations["/model"]["responses"]


def test_an_offer_of_http_2_is_passed_over_in_silence(client, capfd, caplog):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    assert client.post("/predict", content=RED, headers=offer).json()[0]["nearest"] == "red"
    assert "upgrade" not in (capfd.readouterr().err + caplog.text).lower()


def test_pipelined_requests_are_answered_in_order(client):
    offer = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
    sized = b"Content-Length: %d\r\n\r\n%s" % (len(RED), RED)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n4\r\ntext\r\n0\r\n\r\n"
    requests = offer + sized, offer + chunked, b"Connection: close\r\n" + sized
    with connect(client) as connection, connection.makefile("rb") as answers:
        connection.sendall(b"".join(HEAD + request for request in requests))
        assert re.findall(rb'"status": "(\w+)"', answers.read()) == [b"known", b"error", b"known"]


@pytest.mark.parametrize(
    "sent",
    [
        HEAD + b"Long: " + b"a" * 70_000,
        b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"no request\r\n\r\n",
    ],
    ids=["endless", "connect", "text"],
)
def test_a_head_that_cannot_be_served_is_refused(client, sent):
    with connect(client) as connection:
        connection.sendall(sent)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_too_many_pipelined_requests_end_the_connection_in_silence(client, capfd):
    with connect(client) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" * 300)
        assert is_closed(connection)
    assert client.get("/health").status_code == 200
    assert not capfd.readouterr().err


def test_a_probe_needs_no_token_and_learns_nothing(client):
    url = client.base_url.join("/health")
    assert httpx.get(url, trust_env=False).json() == {"status": "ok"}
    assert httpx.head(url, trust_env=False).status_code == 200
    assert httpx.post(url, trust_env=False).status_code == 401


def test_behind_a_proxy(client, monkeypatch):
    for host in ("review.test", "review.test:443", "localhost"):
        headers = {"Host": host, "Origin": "https://review.test"}
        for path in ("/", "/page/main.js", "/review/state"):
            assert client.get(path, headers=headers).status_code == 200
            assert client.get(f"/review{path}", headers=headers).status_code == 200
    for headers in ({"Host": "other.test"}, {"Origin": "https://review.test:8443"}):
        answer = client.get("/", headers=headers)
        assert (answer.status_code, "--public-url" in answer.text) == (403, True)
    monkeypatch.delenv("OPENSET_TOKEN", raising=False)
    with pytest.raises(OpenSetError, match=r"review\.test, so it needs a token"):
        Listener("127.0.0.1", 0, None, "https://review.test")
    for url in ("review.test", "ftp://review.test", "https://", "http://a:b", "http://a/?b"):
        with pytest.raises(OpenSetError, match="--public-url takes"):
            PublicUrl.of(url)


def test_a_client_that_stops_halfway_is_let_go(client, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.3)
    with connect(client) as silent, connect(client) as slow, connect(client) as stalled:
        stalled.sendall(HEAD + b"Content-Length: 99\r\n\r\nhalf")
        slow.sendall(HEAD + b"Endless: ")
        slow.settimeout(0.05)
        for _ in range(200):
            with suppress(TimeoutError):
                if is_closed(slow):
                    break
            with suppress(ConnectionError):
                slow.send(b"a")
        else:
            pytest.fail("a head that never ends keeps its connection")
        assert is_closed(silent)
        assert stalled.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize("sent", [b"", HEAD + b"Content-Length: 99\r\n\r\nhalf"])
def test_idle_connections_make_way_for_a_new_one(client, monkeypatch, sent):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 10)
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(client)) for _ in range(10)]
        for connection in idle:
            connection.sendall(sent)
        assert httpx.get(client.base_url.join("/health"), trust_env=False).status_code == 200
        for connection in idle:
            connection.settimeout(0.01)
        closed = 0
        for connection in idle:
            with suppress(TimeoutError):
                closed += is_closed(connection)
        assert closed == 1


def test_the_monitor_says_when_most_inputs_cannot_be_read(client):
    client.predict([RED[:60]] * 60)
    drift = client.state()["drift"]
    assert (drift["drifted"], drift["cause"]) == (True, "unreadable")
    assert drift["n_unreadable"] >= 60
