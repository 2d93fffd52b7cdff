"""The service under use."""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import httpx
import numpy as np

import openset
from benchmarks.shared.data import Setup, labelled, percent
from benchmarks.shared.figures import Row
from benchmarks.shared.timing import timed


@contextmanager
def serving(model: openset.OpenSetClassifier) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := f"{folder}/model.ckpt")
        command = [sys.executable, "-m", "openset", "serve", file, "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                lines: Iterable[str] = process.stderr or []
                url = next(m[0] for line in lines if (m := re.search(r"http://[\d.:]+", line)))
                hooks = {"response": [httpx.Response.raise_for_status]}
                with httpx.Client(
                    base_url=url, timeout=600, trust_env=False, event_hooks=hooks
                ) as c:
                    yield c
            finally:
                process.terminate()


def post_all(client: httpx.Client, files: Sequence[Path], clients: int = 8) -> None:
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda file: client.post("/predict", content=file.read_bytes()), files))


def state_after(client: httpx.Client, step: str) -> Any:
    client.post(f"/review/{step}", json={})
    while True:
        state = client.get("/review/state").json()
        if not (state["sorting"]["busy"] or state["learning"]["busy"]):
            return state
        time.sleep(0.5)


def review(setup: Setup) -> Iterator[Row]:
    """The service gets the training photos of the first Grocery split's 31 unknown products.
    Through the review page's API, each of the ten largest clusters of rejects gets the name that
    most of its photos have, with no wrong photo removed. The service then learns, and the new
    version goes live. A rejected test photo does not count as rightly named."""
    split = setup.splits("Grocery")[0]
    old, files, names = split.train(), split.files("train", split.unknown), set()
    truth = {sha256(file.read_bytes()).hexdigest(): file.parent.name for file in files}
    with serving(old) as client, tempfile.TemporaryDirectory() as folder:
        post_all(client, files)
        for cluster in state_after(client, "sort")["clusters"][:10]:
            members = client.get("/review/members", params={"cluster": cluster["number"]}).json()
            names.add(name := Counter(truth[m["digest"]] for m in members).most_common(1)[0][0])
            selection = {"cluster": cluster["number"], "token": cluster["token"]}
            decision = {"tab": "a", "selection": selection, "decision": "name", "label": name}
            client.post("/review/decide", json=decision)
        client.post("/review/go-live", json={"version": state_after(client, "learn")["learned"]})
        (file := Path(folder) / "new.ckpt").write_bytes(client.get("/model").content)
        new = openset.load(file)
    rest = sorted({*split.unknown} - names)
    for title, classes in (("Named", sorted(names)), ("Old", split.known), ("Unknown", rest)):
        shares, test = {}, labelled(split.files("test", classes))
        for when, model in (("before", old), ("after", new)):
            evaluation = openset.evaluate(model, test)
            answers = np.array([p.label or "" for p in evaluation.predictions])
            shares[f"Rightly named, {when}"] = np.mean(answers == evaluation.labels)
            shares[f"Rejected, {when}"] = np.mean(answers == "")
        yield {"Products": title, "Number": len(classes), **percent(shares)}


def throughput(setup: Setup) -> Iterator[Row]:
    """Each request holds one of 300 Grocery photos, and the clients run on the service's machine.
    The first row is `model.predict` on the same photos."""
    split = setup.splits("Grocery")[0]
    model, files = split.train(), split.files("test")
    warming, photos = files[1:33], files[::8][:300]
    model.predict(warming)
    seconds = {"`model.predict`": timed(model.predict, photos)[1]}
    for title, clients in (("`serve`, 1 client", 1), ("`serve`, 8 clients", 8)):
        with serving(model) as client:
            post_all(client, warming, clients)
            seconds[title] = timed(post_all, client, photos, clients)[1]
    for title in seconds:
        yield {"Caller": title, "Photos a second": len(photos) / seconds[title]}
