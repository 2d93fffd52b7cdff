"""The review page, in a real browser."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from running_service import as_png, command, running, until
from sklearn.datasets import load_digits
from support import ROOT

import openset

MODEL = ROOT / "checkpoints" / "digits.ckpt"
NAME = "<img src=x onerror=alert(1)>7"
expect.set_options(timeout=30_000)


def digits(digit):
    data = load_digits()
    pictures = (data.images[data.target == digit] * 255 / 16).astype(np.uint8)
    return [as_png(Image.fromarray(pixels)) for pixels in pictures]


@pytest.fixture
def visit(browser):
    """Fails on a script's error, and on a request to anywhere else."""
    faults, context = [], browser.new_context(http_credentials={"username": "", "password": "t"})

    def open_page(client, width=1280):
        page, url = context.new_page(), str(client.base_url)
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert not faults


def test_the_loop(visit, tmp_path):
    sevens = digits(7)
    with running(MODEL, tmp_path, token="t") as client:
        page = visit(client)
        expect(page.locator("#queue-title")).to_have_text("Nothing is waiting")
        client.predict(sevens[:64])
        client.predict(sevens[64:120])
        client.predict(digits(6)[:40])
        page.reload()
        expect(page.locator("#queue-title")).to_contain_text("clusters")
        largest = page.locator(".cluster").first
        largest.locator(".tile button").first.click()
        expect(page.locator("dialog[open] img")).not_to_have_js_property("naturalWidth", 0)
        page.keyboard.press("Escape")
        largest.get_by_label("Class name").fill(NAME)
        largest.get_by_role("button", name="Name as a new class").click()
        expect(page.locator("#undoing")).to_contain_text(NAME)

        page.get_by_role("link", name="Learn").click()
        page.get_by_role("button", name="Learn", exact=True).click()
        expect(page.locator(".version table")).to_contain_text(f"{NAME} (new)")
        assert client.predict(sevens[-1:])[0]["label"] != NAME
        page.get_by_role("button", name="Go live").click()
        expect(page.locator("#live")).to_have_text("Version 2 is live")
        assert [answer["label"] for answer in client.predict(sevens[120:])].count(NAME) > 40

        page.get_by_role("link", name="Try").click()
        page.set_input_files(
            "#file", {"name": "7.png", "mimeType": "image/png", "buffer": sevens[0]}
        )
        expect(page.locator("#tried h2")).to_have_text(f"It is {NAME}")
        page.get_by_role("link", name="Monitor").click()
        expect(page.locator("#chart .promise")).to_have_count(1)
        page.get_by_role("link", name="Learn").click()
        page.get_by_text("What the live version has learned").click()
        group = page.locator(".decided", has_text=NAME)
        group.get_by_role("button", name="Show").click()
        size = client.state()["decided"][0]["size"]
        expect(group.locator(".tile img")).to_have_count(size)
        page.evaluate("window.confirm = () => true; 0")
        group.get_by_role("button", name="Delete", exact=True).first.click()
        expect(group.locator(".tile img")).to_have_count(size - 1)
        expect(page.locator(".version").last).to_contain_text(f"of the live version: {NAME}")
        page.get_by_role("button", name="Go back to this").click()
        expect(page.locator("#live")).to_have_text("Version 1 is live")
        expect(page.locator("#unstarted")).to_have_count(0)
        refused = visit(client)
        refused.route("**/main.js", lambda route: route.fulfill(status=403))
        refused.reload()
        expect(refused.get_by_text("--public-url")).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()


def test_by_keyboard_with_undo_and_a_second_tab(visit, tmp_path):
    with running(MODEL, tmp_path) as client:
        for digit in (6, 7, 8, 9):
            client.predict(digits(digit)[:50])
        count = len(client.sorted_clusters())
        page, other = visit(client, 360), visit(client)
        cards, undone = page.locator(".cluster"), page.locator("#undoing")
        expect(cards).to_have_count(count)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        def press(*keys):
            for key in keys:
                page.keyboard.press(key)

        press("j", "ArrowRight", "x", "j", "m")
        expect(undone).to_contain_text("Moved 1 image")
        expect(page.locator("#picked")).to_be_hidden()
        press("k", "k", "m", "j", "m")
        expect(cards).to_have_count(count - 1)
        page.reload()
        expect(undone).to_contain_text("Merged two clusters")
        press("u")
        expect(cards).to_have_count(count)

        expect(other.locator(".cluster h2").first).to_have_text(
            cards.locator("h2").first.inner_text()
        )
        held = []
        other.route("**/state*", held.append)  # it goes on showing what it has
        press("j", "n", *"rod", "Enter")
        expect(undone).to_contain_text("“rod”")
        other.get_by_role("button", name="Discard").first.click()
        expect(other.locator("#problem")).to_contain_text("in another tab")
        press("d")
        expect(undone).to_contain_text("Discarded")
        assert [group["label"] for group in client.state()["decided"]] == ["rod", None]

        # Another tab takes the cluster away in the middle of a name.
        press("n", "b")
        client.decide(client.state()["clusters"][0], "name", "taken", tab="b").raise_for_status()
        expect(page.locator("#waiting")).to_have_text(str(client.state()["waiting"] or ""))
        press(*"read", "Enter")
        expect(page.locator("#problem")).to_contain_text("in another tab")
        assert [group["label"] for group in client.state()["decided"]] == ["rod", "taken", None]
        for route in held:
            route.abort()


def test_review_ends_with_a_model_file(visit, tmp_path):
    (tmp_path / "pile").mkdir()
    for number, content in enumerate(digits(7)[:60]):
        (tmp_path / "pile" / f"{number}.png").write_bytes(content)
    flags = "--store", tmp_path / "store", "-o", tmp_path / "new.ckpt"
    with command("review", MODEL, tmp_path / "pile", *flags) as client:
        page = visit(client)
        expect(page.locator("#queue-title")).to_contain_text("cluster")
        page.get_by_label("Class name").first.fill("7")
        page.keyboard.press("Enter")
        expect(page.locator("#undoing")).to_be_visible()
        page.get_by_role("button", name="Finish").click()
        expect(page.locator("main")).to_contain_text("new.ckpt")
        assert client.process.wait(30) == 0
    assert openset.load(tmp_path / "new.ckpt").classes == list("0123457")


def accepted(contents):
    predictions = openset.load(MODEL).predict(contents)
    return [one for one, prediction in zip(contents, predictions, strict=True) if prediction.label]


def test_a_wrong_answer_is_corrected_on_try(visit, tmp_path):
    with running(MODEL, tmp_path) as client:
        wrong = max((accepted(digits(digit)) for digit in (7, 8, 9)), key=len)
        assert wrong
        page = visit(client)
        page.get_by_role("link", name="Try").click()

        def try_out(content):
            page.set_input_files(
                "#file", {"name": "9.png", "mimeType": "image/png", "buffer": content}
            )

        for content in wrong[:3]:
            try_out(content)
            expect(page.locator("#tried")).not_to_contain_text("Saved")
            page.get_by_label("The right answer", exact=True).fill(NAME)
            page.get_by_role("button", name="Give the right answer").click()
            expect(page.locator("#tried")).to_contain_text(f"Saved as “{NAME}”")
        page.locator("#tried").get_by_role("link", name="Learn").click()
        page.get_by_role("button", name="Learn", exact=True).click()
        page.get_by_role("button", name="Go live").click()
        expect(page.locator("#live")).to_have_text("Version 2 is live")
        page.get_by_role("link", name="Try").click()
        try_out(content)
        expect(page.locator("#tried h2")).to_have_text(f"It is {NAME}")


def test_checks_are_confirmed_with_one_key_and_classes_are_edited(visit, tmp_path):
    with running(MODEL, tmp_path) as client:
        page = visit(client, 360)
        page.get_by_role("link", name="Check").click()
        page.get_by_role("switch").check()
        until(lambda: client.state()["checks"]["per_day"] == 20)
        client.predict(digits(0)[-10:])
        tiles = page.locator(".check")
        expect(tiles).to_have_count(6)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        tiles.first.get_by_role("combobox").fill("cc")
        page.keyboard.press("Enter")
        tiles.last.get_by_role("checkbox").check()
        page.keyboard.press("c")
        expect(tiles).to_have_count(4)
        expect(page.locator("#estimates")).to_contain_text("on 5 random checks")
        sizes = {
            group["label"] or group["decision"]: group["size"]
            for group in client.state()["decided"]
        }
        assert (sizes["cc"], sizes["discard"]) == (1, 1)
        page.keyboard.press("u")
        expect(tiles).to_have_count(6)

        page.get_by_role("link", name="Classes").click()
        first = page.locator(".class").first
        first.get_by_role("button", name="Merge").click()
        first.get_by_label("The other class").select_option("3")
        first.get_by_label("Name of the merged class").fill(NAME)
        page.keyboard.press("Enter")
        expect(page.locator("#edited")).to_contain_text(f"3 is now {NAME}")
        expect(first.get_by_role("button", name="Remove")).to_be_disabled()
        page.locator("#edited").get_by_role("button", name="Go live").click()
        expect(page.locator(".class b")).to_have_text(["1", "2", "4", "5", NAME])
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
