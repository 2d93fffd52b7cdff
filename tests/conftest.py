import itertools
import logging
import shutil
import time
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from playwright.sync_api import sync_playwright
from support import KNOWN, TINY, write_classes
from tiny_siglip import PAINTS, painted, standing_in, write_tiny_siglip

import openset
from openset.backbones.small_cnn import SmallCnn
from openset.cli import main
from openset.data import prefetch
from openset.runtime.messages import log
from openset.runtime.pool import POOL
from openset.runtime.workers import Worker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENSET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes to train on; the test part adds a fourth."""
    root = tmp_path_factory.mktemp("photos")
    write_classes(root / "train", dict.fromkeys(KNOWN, 50))
    write_classes(root / "test", dict.fromkeys([*KNOWN, "pink"], 20), seed=1)
    return root


@pytest.fixture(scope="session")
def model_file(photos, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.ckpt"
    # A narrower network takes pink for red or blue with about one seed in five.
    openset.train(photos, TINY, output=path, training={"epochs": 12}, small_cnn={"width": 32})
    return path


@pytest.fixture
def model(model_file):
    return openset.load(model_file, device="cpu")


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    """Settings for a frozen backbone that needs no download: random filters tell colours apart."""
    path = tmp_path_factory.mktemp("weights") / "weights.pt"
    torch.manual_seed(0)
    network = SmallCnn(8)
    for layer in network:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), path)
    return {**TINY, "weights": str(path)}


@pytest.fixture(scope="session")
def siglip_folder(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def tiny_siglip(siglip_folder):
    """Makes `siglip2` stand for a tiny network."""
    with standing_in(siglip_folder):
        yield siglip_folder


@pytest.fixture(scope="session")
def paints(tmp_path_factory):
    """Classes that the tiny SigLIP has words for."""
    root, rng = tmp_path_factory.mktemp("paints"), np.random.default_rng(1)
    for part, name in itertools.product(("train", "test"), PAINTS):
        (root / part / name).mkdir(parents=True)
        for index, pixels in enumerate(painted(name, 16, rng)):
            Image.fromarray(pixels).save(root / part / name / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=path))
        launched.close()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")

    def run_command(*arguments):
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as stop:
                main([str(argument) for argument in arguments])
        finally:
            log.handlers, log.propagate = [], True
            log.setLevel(logging.NOTSET)
        return Outcome(stop.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def eager_workers(monkeypatch):
    """Even the smallest job goes to the workers, from its first input. Gives the list of tasks."""
    tasks = []
    start, submit = prefetch._Reader.__init__, Worker.submit

    def started(reader, *arguments):
        start(reader, *arguments)
        reader._borrow_pool()
        while reader._has_pool and POOL.workers and not POOL.is_ready():
            time.sleep(0.01)

    monkeypatch.setattr(prefetch._Reader, "__init__", started)
    monkeypatch.setattr(Worker, "submit", lambda *both: (tasks.append(both[1]), submit(*both)))
    return tasks
