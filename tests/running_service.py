"""The service on a free port, in this process or in one of its own, and a client for it."""

import hashlib
import io
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import cache
from threading import Thread

import httpx
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import ROOT, picture

from openset.serving.app import make_app
from openset.serving.listener import Listener
from openset.serving.service import open_service

DIGITS = ROOT / "checkpoints" / "digits.ckpt"


class Client(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=60, trust_env=False, **options)

    def predict(self, contents):
        files = [("files", (f"{row}.png", content)) for row, content in enumerate(contents)]
        return self.post("/predict", files=files).raise_for_status().json()

    def predict_all(self, contents):
        for start in range(0, len(contents), 50):
            self.predict(contents[start : start + 50])

    def state(self, tab="a"):
        """Once nothing runs in the background."""
        while True:
            state = self.get("/review/state", params={"tab": tab}).json()
            if not (state["sorting"]["busy"] or state["learning"]["busy"]):
                assert state["sorting"]["error"] is state["learning"]["error"] is None
                return state
            time.sleep(0.02)

    def step(self, route, tab="a", **body):
        return self.post(f"/review/{route}", json={"tab": tab, **body})

    def sorted_clusters(self, step=0):
        self.step("sort", step=step).raise_for_status()
        return self.state()["clusters"]

    def decide(self, cluster, decision, label=None, tab="a"):
        return self.step("decide", tab, selection=whole(cluster), decision=decision, label=label)

    def waiting(self):
        pages = [
            {"cluster": cluster["number"], "start": start}
            for cluster in self.state()["clusters"]
            for start in range(0, cluster["size"], 120)
        ]
        return [one for page in pages for one in self.get("/review/members", params=page).json()]

    def decide_all(self, decision, label=None):
        selection = {"items": {one["number"]: one["cluster"] for one in self.waiting()}}
        self.step("decide", selection=selection, decision=decision, label=label).raise_for_status()

    def delete(self, group, **more):
        return self.step("delete", **{k: group[k] for k in ("decision", "label", "token")} | more)

    def send_back(self, label, tab="a"):
        (group,) = (group for group in self.state()["decided"] if group["label"] == label)
        return self.step("restore", tab, **{k: group[k] for k in ("decision", "label", "token")})

    def feedback(self, contents, label):
        files = [("files", (f"{row}.png", content)) for row, content in enumerate(contents)]
        return self.post("/feedback", files=files, data={"label": label})

    def checks(self, count):
        """Once that many wait."""
        until(lambda: self.get("/status").json()["checks"]["waiting"] == count)
        return self.get("/review/checks").json()

    def learn_and_go_live(self):
        self.step("learn").raise_for_status()
        self.step("go-live", version=self.state()["learned"]).raise_for_status()


def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def whole(cluster):
    return {"cluster": cluster["number"], "token": cluster["token"]}


def kept(store):
    return {file.name for file in (store / "rejects").iterdir()}


def digest(content):
    return hashlib.sha256(content).hexdigest()


def as_png(image, **options):
    image.save(png := io.BytesIO(), "PNG", **options)
    return png.getvalue()


def pngs(colour, count, seed=11):
    rng = np.random.default_rng(seed)
    return [as_png(picture(colour, rng)) for _ in range(count)]


@cache
def _digit_pictures():
    data = load_digits()
    return [Image.fromarray((one * 255 / 16).astype(np.uint8)) for one in data.images], data.target


def digits(digit):
    pictures, labels = _digit_pictures()
    return [as_png(pictures[row]) for row in np.flatnonzero(labels == digit)]


def known_digits(count, seed=0, spoil=lambda picture: picture):
    pictures, labels = _digit_pictures()
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels < 6))[:count]
    return [as_png(spoil(pictures[row])) for row in rows]


@contextmanager
def running(
    model,
    store,
    *,
    megabytes=100,
    keep_images=True,
    token=None,
    names=None,
    url=None,
    predict_token=None,
    **more,
):
    with (
        closing(Listener("127.0.0.1", 0, token, url, predict_token)) as listener,
        closing(
            open_service(model, store, megabytes, keep_images, names, "cpu", **more)
        ) as service,
        Client(listener.url, headers=token and {"Authorization": f"Bearer {token}"}) as client,
    ):
        listener.open()
        app = make_app(service, listener.access)
        (thread := Thread(target=listener.run, args=[app])).start()
        try:
            assert client.get("/health").status_code == 200
            client.service = service
            yield client
        finally:
            listener.stop()
            thread.join()


@contextmanager
def behind_nginx(model, folder):
    """With the configuration of the docs, and the token `t`."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("no nginx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/openset/"
    block = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.S)[1]
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    with running(model, folder / "store", token="t", url=url) as direct:
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;"
            + "".join(f"{kind}_temp_path {kind};" for kind in kinds)
            + f"server {{ listen 127.0.0.1:{port}; "
            + block.replace("http://127.0.0.1:8000/", str(direct.base_url))
            + "} }"
        )
        words = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(words) as nginx, Client(url, headers=direct.headers) as client:
            try:
                until(lambda: (folder / "nginx.pid").exists() or nginx.poll())
                client.service = direct.service
                yield client
            finally:
                nginx.kill()


@contextmanager
def command(*arguments):
    words = [sys.executable, "-m", "openset", *map(str, arguments), "--port=0", "--device=cpu"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(m[0] for line in process.stderr if (m := re.search(r"http://\S+/", line)))
            with Client(url) as client:
                client.process = process
                yield client
        finally:
            process.kill()
