"""The service under use: python scripts/benchmark_service.py ROOT PART...

It needs the benchmark extra, Chromium and Linux. `SHOTS=FOLDER` keeps pictures of the page.
"""

import http.client
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from threading import local
from typing import Any
from urllib.request import urlretrieve

import numpy as np
from benchmark_data import images, known_classes, other_classes, run_parts
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_digits

import openset

CLIENTS = 8
DIGITS_MODEL = Path(__file__).parent.parent / "checkpoints/digits.ckpt"


class Running:
    def __init__(self, process: subprocess.Popen[str], port: int, store: Path) -> None:
        self.process, self.port, self.store, self._own = process, port, store, local()

    def ask(self, path: str, body: Any = None) -> tuple[int, Any]:
        if not hasattr(self._own, "connection") or time.monotonic() - self._own.used > 2:
            self._own.connection = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {"Content-Type": "application/json"} if isinstance(body, dict) else {}
        content = json.dumps(body) if headers else body
        self._own.connection.request("GET" if body is None else "POST", path, content, headers)
        response = self._own.connection.getresponse()
        answer, self._own.used = json.loads(response.read()), time.monotonic()
        return response.status, answer

    def predict(self, contents: list[bytes]) -> list[tuple[int, Any]]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            return list(pool.map(lambda content: self.ask("/predict", content), contents))

    def state_when_idle(self) -> Any:
        while (state := self.ask("/review/state")[1])["sorting"]["busy"] or state["learning"][
            "busy"
        ]:
            time.sleep(0.1)
        return state

    def megabytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) // 1000


@contextmanager
def serving(model: Any) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save(folder / "model.ckpt")
        command = [sys.executable, "-m", "openset", "serve", str(folder / "model.ckpt"), "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                lines = process.stderr or []
                port = next(m[1] for line in lines if (m := re.search(r"on http.*:(\d+)/", line)))
                yield Running(process, int(port), folder / "model-store")
            finally:
                process.terminate()


@contextmanager
def browsing(service: Running) -> Iterator[Any]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 860})
        page.set_default_timeout(300_000)
        page.goto(f"http://127.0.0.1:{service.port}/")
        yield page
        browser.close()


def shot(page: Any, name: str) -> None:
    if folder := os.environ.get("SHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=f"{folder}/{name}.png")


def loop(root: Path) -> None:
    """Each of the ten largest clusters gets the name that most of its photos have, unweeded."""
    data, known = root / "grocery", known_classes("grocery")[0]
    old, unknown = openset.train(data, known=known), other_classes(data / "train", known)
    files = images(data / "train", unknown)
    contents = [file.read_bytes() for file in files]
    truth = {sha256(c).hexdigest(): f.parent.name for c, f in zip(contents, files, strict=True)}
    with serving(old) as service:
        service.predict(contents)
        print(service.ask("/status")[1]["waiting"], "of", len(files), "were rejected")
        with browsing(service) as page:
            names = []
            page.wait_for_selector("h1:has-text('clusters')")
            shot(page, "review")
            for _ in range(10):
                card = page.locator(".cluster").first
                number = card.get_attribute("data-number")
                members = service.ask(f"/review/members?cluster={number}")[1]
                names.append(Counter(truth[m["digest"]] for m in members).most_common(1)[0][0])
                card.get_by_label("Class name").fill(names[-1])
                card.get_by_label("Class name").press("Enter")
                page.wait_for_selector(f".cluster[data-number='{number}']", state="detached")
            page.get_by_role("link", name="Learn").click()
            page.get_by_role("button", name="Learn", exact=True).click()
            page.get_by_role("button", name="Go live").click()
            page.wait_for_selector("text=Version 2 is live")
            shot(page, "learn")
        urlretrieve(f"http://127.0.0.1:{service.port}/model", file := service.store / "new.ckpt")
        new = openset.load(file)
    rest = sorted(set(unknown) - set(names))
    for title, classes in (("named", sorted(set(names))), ("old", known), ("still unknown", rest)):
        tested = images(data / "test", classes)
        pairs = tested, [file.parent.name for file in tested]
        for when, model in (("before", old), ("after", new)):
            answers = [p.label for p in openset.evaluate(model, pairs).predictions]
            right = np.mean(
                [answer == label for answer, label in zip(answers, pairs[1], strict=True)]
            )
            rejected = answers.count(None) / len(answers)
            print(f"{len(classes)} {title}, {when}: {right:.1%} right, {rejected:.1%} rejected")


def speed(root: Path) -> None:
    data = root / "grocery"
    model, files = (
        openset.train(data, known=known_classes("grocery")[0]),
        images(data / "test")[::2],
    )
    contents = [file.read_bytes() for file in files]
    model.predict(files[:64])
    start = time.perf_counter()
    model.predict(files)
    alone = len(files) / (time.perf_counter() - start)
    with serving(model) as service, ThreadPoolExecutor(1) as pool:
        service.predict(contents[:64])
        start, waits = time.perf_counter(), []
        load = pool.submit(service.predict, contents)
        while not load.done():
            asked = time.perf_counter()
            service.ask("/health")
            waits.append(1000 * (time.perf_counter() - asked))
            time.sleep(0.1)
        served = len(load.result()) / (time.perf_counter() - start)
    print(f"{served:.1f} a second against {alone:.1f}: {served / alone:.2f}")
    print(f"/health: {np.median(waits):.0f} ms in the median, {max(waits):.0f} at most")


def noisy_digits(count: int, digits: range) -> list[bytes]:
    data, rng, contents = load_digits(), np.random.default_rng(0), []
    for pixels in rng.choice(data.images[np.isin(data.target, digits)], count):
        noisy = (pixels * 15 + rng.integers(0, 6, pixels.shape)).astype(np.uint8)
        Image.fromarray(noisy).save(png := io.BytesIO(), "PNG")
        contents.append(png.getvalue())
    return contents


def soak(root: Path) -> None:
    contents = [
        c[:30] if row % 10 == 0 else c for row, c in enumerate(noisy_digits(10_000, range(10)))
    ]
    with serving(openset.load(DIGITS_MODEL)) as service, ThreadPoolExecutor(1) as pool:

        def switch() -> None:
            service.ask("/review/sort", {})
            cluster = service.state_when_idle()["clusters"][0]
            selection = {"cluster": cluster["number"], "token": cluster["token"]}
            service.ask(
                "/review/decide",
                {"tab": "a", "selection": selection, "decision": "name", "label": "new"},
            )
            service.ask("/review/learn", {})
            service.ask("/review/go-live", {"version": service.state_when_idle()["learned"]})

        answers, memory = [], []
        for start in range(0, len(contents), 1000):
            if start == 2000:
                pool.submit(switch)
            answers += service.predict(contents[start : start + 1000])
            memory.append(service.megabytes())
        pairs = zip(contents, answers, strict=True)
        rejects = {
            sha256(c).hexdigest() for c, (_, rows) in pairs if rows[0]["status"] == "unknown"
        }
        lost = rejects - {file.name for file in (service.store / "rejects").iterdir()}
    print(
        "statuses",
        Counter(status for status, _ in answers),
        Counter(rows[0]["model"] for _, rows in answers),
    )
    print(len(rejects), "rejects,", len(lost), "lost; MB after each thousand:", memory)


def many_rejects(root: Path) -> None:
    with serving(openset.calibrate(DIGITS_MODEL, reject_rate=0.5)) as service:
        service.predict(noisy_digits(10_100, range(6, 10)))
        with browsing(service) as page:
            steps = {
                "sorting": lambda: page.wait_for_selector("h1:has-text('cluster')"),
                "a reload": lambda: (page.reload(), page.wait_for_selector(".cluster img")),
                "discarding the largest": lambda: (
                    page.get_by_role("button", name="Discard").first.click(),
                    page.wait_for_selector("#undoing:visible"),
                ),
            }
            print(service.ask("/status")[1]["waiting"], "rejects")
            for title, step in steps.items():
                start = time.perf_counter()
                step()
                print(f"{title}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, {"loop": loop, "speed": speed, "soak": soak, "many-rejects": many_rejects})
