import pytest
from playwright.sync_api import expect

import openset


@pytest.fixture(scope="session")
def served(photos, frozen, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model.ckpt"
    openset.train(photos, frozen, output=path, image_size=48, reject_rate=0.1)
    return path


@pytest.fixture
def visit(browser):
    """Fails on a script's error, and on a request to anywhere else."""
    expect.set_options(timeout=30_000)
    faults, context = [], browser.new_context(http_credentials={"username": "", "password": "t"})

    def open_page(client, width=1280, view=""):
        page, url = context.new_page(), str(client.base_url)
        page.set_viewport_size({"width": width, "height": 720})
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request))
        page.goto(url + view)
        return page

    yield open_page
    context.close()
    assert not faults
