"""The review page's main paths, in a real browser."""

import sys
from pathlib import Path

import pytest
from PIL import ImageOps
from playwright.sync_api import expect
from running_service import DIGITS, behind_nginx, command, digits, known_digits, running, until

import openset

NAME = "<img src=x onerror=alert(1)>7"
AXE = Path(sys.prefix) / "node_modules/axe-core/axe.min.js"


def go(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def try_out(page, content, name="7.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def test_the_loop_behind_nginx(visit, tmp_path):
    sevens = digits(7)
    with behind_nginx(DIGITS, tmp_path) as client:
        page = visit(client)
        expect(page.locator("#empty")).to_contain_text(f"@photo.jpg {client.base_url}predict")
        expect(page.locator("#model-name")).to_have_text("digits")
        client.predict_all(sevens[:120] + digits(6)[:40])
        page.reload()
        expect(page.locator("#arrivals")).to_be_hidden()
        largest = page.locator(".card").first
        largest.locator(".picture").first.click()
        expect(page.locator("dialog[open] img")).not_to_have_js_property("naturalWidth", 0)
        page.keyboard.press("Escape")
        largest.get_by_label("Class name").fill(NAME)
        largest.get_by_role("button", name="as a new class").click()
        expect(page.locator("#toast")).to_contain_text(NAME)
        expect(page.locator("#named")).to_contain_text(NAME)

        go(page, "Learn")
        page.get_by_role("button", name="Learn", exact=True).dblclick()
        expect(page.locator("#ready h2")).to_have_text(f"Adds: {NAME}")
        expect(page.locator("#ready table")).to_contain_text(f"{NAME} (new)")
        expect(page.locator("#problem")).to_be_hidden()
        assert client.predict(sevens[-1:])[0]["label"] != NAME
        with page.expect_download() as download:
            page.locator("#ready").get_by_text("Download").click()
        assert NAME in openset.load(download.value.path()).classes
        press(page, "Go live")
        expect(page.locator("#live")).to_have_text("Version 2 is live")
        assert [answer["label"] for answer in client.predict(sevens[120:])].count(NAME) > 40

        go(page, "Try")
        try_out(page, sevens[0])
        expect(page.locator("#tried h2")).to_have_text(f"It is {NAME}")
        go(page, "Monitor")
        expect(page.locator("#chart .promise")).to_have_count(1)
        expect(page.locator("#chart")).to_contain_text("Version 2")
        go(page, "Learn")
        page.get_by_text("Learned, discarded").click()
        group = page.locator(".decided", has_text=NAME)
        press(group, "Show")
        size = client.state()["decided"][0]["size"]
        expect(group.locator(".tile img")).to_have_count(size)
        group.locator(".tile").first.get_by_role("button", name="Delete").click()
        press(page.locator("#question"), "Delete")
        expect(group.locator(".tile img")).to_have_count(size - 1)
        expect(page.locator(".version").last).to_contain_text(f"of the live version: {NAME}")
        press(page, "Go back to this")
        expect(page.locator("#live")).to_have_text("Version 1 is live")
        go(page, "Try")
        try_out(page, sevens[0])
        expect(page.locator("#tried")).to_contain_text("7.png, as version 1 sees it")
        expect(page.locator("#unstarted")).to_have_count(0)
        refused = visit(client)
        refused.route("**/main.js", lambda route: route.fulfill(status=403))
        refused.reload()
        expect(refused.get_by_text("--public-url")).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()
    try_out(page, sevens[0])
    expect(page.locator("#tried")).to_contain_text("The service cannot be reached")


def test_review_asks_before_it_drops_a_name_and_ends_with_a_summary(visit, tmp_path):
    for folder, contents in {
        "pile": digits(7)[:60] + digits(6)[:30],
        "known": digits(0)[:2],
    }.items():
        (tmp_path / folder).mkdir()
        for number, content in enumerate(contents):
            (tmp_path / folder / f"{number}.png").write_bytes(content)
    (model := tmp_path / "digits.ckpt").write_bytes(DIGITS.read_bytes())
    with command("review", model, tmp_path / "pile", "-o", tmp_path / "new.ckpt") as client:
        page = visit(client)
        expect(page.locator("#sorters")).to_be_visible()
        page.get_by_label("Class name").first.fill("7")
        page.keyboard.press("Enter")
        expect(page.locator("#toast")).to_be_visible()
        page.keyboard.type("six")
        press(page, "Finish")
        expect(page.locator("#question")).to_contain_text("typed but not given “six”")
        press(page, "Finish anyway")
        expect(page.locator("main")).to_contain_text("new.ckpt")
        expect(page.locator("main li")).to_contain_text("a new class")
        assert client.process.wait(30) == 0
    assert openset.load(tmp_path / "new.ckpt").classes == list("0123457")
    with command("review", model, tmp_path / "known") as client:
        expect(visit(client).locator("#empty")).to_contain_text("The model rejected nothing")
        assert client.state()["decided"] == []


def test_a_wrong_answer_is_corrected_on_try(visit, tmp_path):
    model = openset.load(DIGITS)
    accepted = ([one for one in digits(d) if model.predict([one])[0].label] for d in (7, 8, 9))
    wrong = max(accepted, key=len)[:3]
    with running(DIGITS, tmp_path) as client:
        page, held = visit(client, view="#try"), []
        page.route("**/try", held.append, times=1)
        try_out(page, digits(0)[0], "slow.png")
        try_out(page, b"no picture", "quick.png")
        expect(page.locator("#tried")).to_have_text(
            "quick.png: This is not a picture, or the file is damaged."
        )
        with page.expect_response("**/try"):
            held[0].continue_()
        for content in wrong:
            expect(page.locator("#tried")).not_to_contain_text("slow.png")
            try_out(page, content)
            expect(page.locator("#tried")).not_to_contain_text("Saved")
            page.get_by_label("The right answer", exact=True).fill(NAME)
            press(page, "Give the right answer")
            expect(page.locator("#tried")).to_contain_text(f"Saved as “{NAME}”")
        page.locator("#tried").get_by_role("link", name="Learn").click()
        press(page, "Learn")
        expect(page.locator("#ready .cautions")).to_contain_text(f"only {len(wrong)} picture")
        press(page, "Go live")
        expect(page.locator("#live")).to_have_text("Version 2 is live")
        go(page, "Try")
        try_out(page, content)
        expect(page.locator("#tried h2")).to_have_text(f"It is {NAME}")


def test_checks_are_confirmed_with_one_key_and_classes_are_edited(visit, tmp_path):
    with running(DIGITS, tmp_path) as client:
        page = visit(client, 360, "#check")
        page.get_by_role("switch").check()
        until(lambda: client.state()["checks"]["per_day"] == 20)
        client.predict(digits(0)[-10:])
        tiles = page.locator(".check")
        expect(tiles).to_have_count(6)
        tiles.first.get_by_role("combobox").fill("cc")
        page.keyboard.press("Enter")
        tiles.last.get_by_role("checkbox").check()
        page.keyboard.press("c")
        expect(tiles).to_have_count(4)
        expect(page.locator("#estimates")).to_contain_text("on 5 random checks")
        sizes = {g["label"] or g["decision"]: g["size"] for g in client.state()["decided"]}
        assert (sizes["cc"], sizes["discard"]) == (1, 1)
        page.keyboard.press("u")
        expect(tiles).to_have_count(6)

        go(page, "Classes")
        first = page.locator(".class").first
        first.get_by_role("button", name="Merge").click()
        first.get_by_label("The other class").select_option("3")
        first.get_by_label("Name of the merged class").fill(NAME)
        page.keyboard.press("Enter")
        expect(page.locator("#edited")).to_contain_text(f"3 is now {NAME}")
        expect(first.get_by_role("button", name="Remove")).to_be_disabled()
        press(page.locator("#edited"), "Go live")
        expect(page.locator(".class b")).to_have_text(["1", "2", "4", "5", NAME])


@pytest.mark.skipif(not AXE.exists(), reason="run npm install --prefix .venv axe-core")
@pytest.mark.parametrize(("width", "theme"), [(320, "dark"), (1280, "light")])
def test_every_section_fits_and_passes_axe(visit, tmp_path, width, theme):
    with running(DIGITS, tmp_path, spot_check=10) as client:
        client.predict_all(
            known_digits(100) + digits(6)[:30] + known_digits(60, 1, ImageOps.invert)
        )
        client.decide(client.sorted_clusters()[-1], "name", "A long name " * 8).raise_for_status()
        client.step("learn").raise_for_status()
        client.state()
        page = visit(client, width)
        page.emulate_media(color_scheme=theme)
        page.evaluate(AXE.read_text())
        shown = {"Review": ".card", "Check": ".check", "Learn": "#ready h2", "Classes": ".class"}
        for section, part in (shown | {"Try": "#tried h2", "Monitor": "#compared img"}).items():
            go(page, section)
            if section == "Try":
                try_out(page, digits(0)[0])
            expect(page.locator(part).first).to_be_visible()
            if section == "Review":
                page.get_by_role("checkbox").first.check()
            found = page.evaluate("axe.run()")["violations"]
            assert [(section, one["id"], one["nodes"][0]["html"]) for one in found] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        expect(page.locator("#condition")).to_contain_text("have changed: they are brighter")
