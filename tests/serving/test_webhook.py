import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from running_service import pngs, running, until
from support import KNOWN

import openset
from openset.serving import drift_watch, watching, webhook


@pytest.fixture
def receiver(monkeypatch):
    """On loopback. It answers with its `statuses` in turn, and then with 200."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(watching, "SECONDS", 0.05)
    monkeypatch.setattr(drift_watch, "SECONDS", 0.05)
    monkeypatch.setattr(watching, "_SHARE_OF_TIME", 1)
    monkeypatch.setattr(webhook, "RETRY_SECONDS", (0.01, 0.01))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            server.may_answer.wait()
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            server.bodies.append(b'{"event": "followed"}')

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.statuses, server.may_answer = [], [], Event()
        server.may_answer.set()
        server.url = f"http://127.0.0.1:{server.server_port}/secret"
        server.events = lambda: [json.loads(body)["event"] for body in server.bodies]
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_it_hears_of_drift_a_cluster_and_a_version(served, receiver, tmp_path):
    options = {"webhook": receiver.url, "cluster_size": 40}
    with running(served, tmp_path, **options) as client:
        receiver.may_answer.clear()  # a receiver that hangs delays nothing
        client.predict(pngs("pink", 64))
        until(receiver.events)
        client.predict(pngs("pink", 64, 1))
        receiver.may_answer.set()
        until(lambda: {"drift.began", "cluster.new"} <= {*receiver.events()})
        assert client.state()["n_clusters"] == 0  # the page's queue has not been sorted
        client.decide_all("name", "<!channel>")
        client.learn_and_go_live()
        until(lambda: "version.live" in receiver.events())
        assert "drift.ended" not in receiver.events()
        client.predict([one for name in KNOWN for one in pngs(name, 15)])
        until(lambda: "drift.ended" in receiver.events())
    assert receiver.events().count("drift.began") == 1
    assert json.loads(receiver.bodies[-1])["version"] == 2
    assert all(len(body) < 700 and b"channel" not in body for body in receiver.bodies)


def test_a_cluster_is_announced_once_also_after_a_restart(served, receiver, tmp_path):
    for seed in range(2):
        with running(served, tmp_path, webhook=receiver.url, cluster_size=8) as client:
            client.predict(pngs("black", 3 if seed else 12, seed))
            watcher, rejects = client.service._watcher, client.service.store.rejects
            until(lambda: watcher._last_clustered == rejects.latest())  # noqa: B023
    assert receiver.events().count("cluster.new") == 1


@pytest.mark.parametrize(
    ("statuses", "tries"), [([500, 429], 3), ([503] * 3, 3), ([404], 1), ([302], 1)]
)
def test_it_retries_what_may_pass(receiver, caplog, statuses, tries):
    receiver.statuses, hook = [*statuses], webhook.Webhook(receiver.url)
    for event in ("first", "second"):
        hook.post(event, "")
    until(lambda: "second" in receiver.events())
    assert receiver.events() == ["first"] * tries + ["second"]
    assert len({*receiver.bodies}) == 2
    assert ("missed an event" in caplog.text) == (len(statuses) == tries)
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    "url",
    ["file:///hook", "127.0.0.1/hook", "http://", "http://a:b@127.0.0.1", "http://127.0.0.1:x"],
)
def test_an_address_that_cannot_serve_is_refused(served, url):
    with pytest.raises(openset.OpenSetError, match="--webhook takes"):
        openset.serve(served, webhook=url)
