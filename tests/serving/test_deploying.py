"""The set-ups that docs/deploying.md describes."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from running_service import Client, behind_nginx, kept, pngs, running


def test_behind_the_nginx_of_the_docs(served, tmp_path):
    large = pngs("red", 1)[0] + bytes(3_000_000)
    with behind_nginx(served, tmp_path) as client, Client(client.base_url) as stranger:
        assert client.predict([large])[0]["nearest"] == "red"
        assert (stranger.get("/health").status_code, stranger.get("/status").status_code) == (
            200,
            401,
        )
        moved = client.get(str(client.base_url).rstrip("/"), follow_redirects=True)
        assert (moved.url, "page/main.js" in moved.text) == (client.base_url, True)
        assert client.get("/openapi.json").json()["servers"] == [{"url": str(client.base_url)[:-1]}]


def test_a_backup_under_load_restores_beside_the_running_service(served, tmp_path):
    has_begun, enough = Event(), Event()
    with (
        running(served, tmp_path / "store", megabytes=0.2) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        client.predict(pngs("yellow", 20))
        client.decide_all("name", "lemon")
        client.learn_and_go_live()
        client.predict(pngs("pink", 12))
        client.decide_all("name", "rose")
        before = client.state()

        rejected = []

        def flood():
            seed = 100
            while not enough.is_set():
                answers = client.predict(pngs("black", 32, seed := seed + 1))
                rejected.append(sum(one["status"] == "unknown" for one in answers))
                has_begun.set()

        flooding = pool.submit(flood)
        has_begun.wait()
        archive = client.get("/backup").raise_for_status().content
        enough.set()
        flooding.result()
        with tarfile.open(fileobj=io.BytesIO(archive)) as unpacked:
            unpacked.extractall(restored := tmp_path / "restored", filter="data")
        with running(served, restored) as second:
            after = second.state()
            assert all(after[key] == before[key] for key in ("model", "decided", "versions"))
            assert after["waiting"] >= rejected[0] > 0
            assert {d for group in after["decided"] for d in group["digests"]} <= kept(restored)
            second.learn_and_go_live()
            assert {"lemon", "rose"} <= set(second.state()["model"]["classes"])
