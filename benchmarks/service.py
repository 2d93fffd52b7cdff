"""The service under use."""

import asyncio
import io
import re
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import httpx
import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import openset
from benchmarks.shared.data import Setup, labelled, percent
from benchmarks.shared.figures import REPOSITORY, Row
from benchmarks.shared.timing import timed


@contextmanager
def serving(model: openset.OpenSetClassifier, *flags: str) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := f"{folder}/model.ckpt")
        command = [sys.executable, "-m", "openset", "serve", file, "--port=0", *flags]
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


def post_all(client: httpx.Client, bodies: Sequence[bytes], clients: int = 8) -> int:
    """Returns the number of rejects. An HTTP library would cost more than the service does."""
    waiting, head = iter(bodies), b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: "

    async def post() -> int:
        reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
        rejects = 0
        for body in waiting:
            writer.write(b"%s%d\r\n\r\n%s" % (head, len(body), body))
            start = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", start)[0]))
            if not start.startswith(b"HTTP/1.1 200") or b'"status": "error"' in answer:
                raise RuntimeError(f"the service answered {answer!r}")
            rejects += b'"status": "unknown"' in answer
        writer.close()
        return rejects

    async def post_together() -> int:
        return sum(await asyncio.gather(*(post() for _ in range(clients))))

    return asyncio.run(post_together())


def request_rate(model: openset.OpenSetClassifier, bodies: Sequence[bytes], clients: int) -> Row:
    """From the first request to a new service, with an empty store."""
    with serving(model) as client:
        client.get("/health")
        rejects, seconds = timed(post_all, client, bodies, clients)
    rate, rejected = len(bodies) / seconds, percent({"Rejected": rejects / len(bodies)})
    return {"Pictures a second": rate, **rejected}


def distinct_photos(files: Sequence[Path], count: int) -> list[bytes]:
    """JPEGs of 256 px. Each states another resolution, so the store keeps every rejected one."""
    photos = []
    for file in files[:: max(1, len(files) // min(count, 500))]:
        pixels = np.asarray(Image.open(file).convert("RGB").resize((256, 256)))
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=90)
        photos.append(jpeg.getvalue())
    densities = (struct.pack(">HH", 1 + n // 1000, 1 + n % 1000) for n in range(count))
    return [photo[:14] + one + photo[18:] for one, photo in zip(densities, cycle(photos))]


def half_rejected_digits(model: openset.OpenSetClassifier, count: int) -> list[bytes]:
    """PNGs with a little noise, so that all differ. Accepted and rejected ones alternate."""
    rng, digits = np.random.default_rng(0), []
    for pixels in rng.choice(load_digits().images, 2 * count):
        noisy = (pixels * 15 + rng.integers(0, 6, pixels.shape)).astype(np.uint8)
        Image.fromarray(noisy).save(png := io.BytesIO(), "PNG")
        digits.append(png.getvalue())
    pairs = list(zip(digits, model.predict(digits), strict=True))
    kinds = ([one for one, p in pairs if p.status == status] for status in ("known", "unknown"))
    return [one for pair in zip(*kinds, strict=False) for one in pair][:count]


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
        post_all(client, [file.read_bytes() for file in files])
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
    """Each request holds one picture, and the clients run on the service's machine. The default
    backbone gets 300 Grocery photos of 256 px, which `model.predict` also gets in one call. The
    digits model gets 6,000 different pictures, and rejects and stores half of them."""
    split = setup.splits("Grocery")[0]
    model, photos = split.train(), distinct_photos(split.files("test"), 300)
    model.predict(photos[:32])
    rate = len(photos) / timed(model.predict, photos)[1]
    yield {"Caller": "`model.predict`", "Pictures a second": rate}
    for title, clients in (("`serve`, 1 client", 1), ("`serve`, 8 clients", 8)):
        yield {"Caller": title, **request_rate(model, photos, clients)}
    small = cast(openset.OpenSetClassifier, openset.load(REPOSITORY / "checkpoints/digits.ckpt"))
    digits = half_rejected_digits(small, 6000)
    yield {"Caller": "`serve`, digits, 16 clients", **request_rate(small, digits, 16)}
