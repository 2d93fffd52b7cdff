"""In a real browser: a decision applies to what the person saw, and can be undone."""

import pytest
from playwright.sync_api import expect
from running_service import DIGITS, digits, running


@pytest.fixture
def client(tmp_path):
    with running(DIGITS, tmp_path) as client:
        client.predict_all([one for digit in (6, 7, 8, 9) for one in digits(digit)[:50]])
        client.sorted_clusters()
        while len(client.state()["clusters"]) < 4:
            client.sorted_clusters(step=1)
        client.sizes = [cluster["size"] for cluster in client.state()["clusters"]]
        yield client


def decided(client):
    return {
        group["label"] or group["decision"]: group["size"] for group in client.state()["decided"]
    }


def opened(visit, client, width=1280):
    page = visit(client, width)
    expect(page.locator(".card")).to_have_count(len(client.sizes))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    return page, page.locator(".card"), page.locator("#toast"), press


def test_by_keyboard_no_stray_key_decides_and_each_step_is_undone_once(visit, client):
    page, cards, toast, press = opened(visit, client)
    press("j", "ArrowRight", "x", "j", "m", "Enter")
    expect(toast).to_contain_text("Moved 1 picture")
    expect(page.locator("#picked")).to_be_hidden()
    press("k", "k", "m", "Enter", "j", "m", "Enter")
    expect(cards).to_have_count(len(client.sizes) - 1)
    page.reload()
    expect(page.get_by_role("button", name="Undo: Merged")).to_be_enabled()
    for _ in range(5):
        page.keyboard.down("u")
        page.wait_for_timeout(60)
    page.keyboard.up("u")
    expect(toast).to_contain_text("Undone: Merged")
    expect(page.get_by_role("button", name="Undo: Moved 1")).to_be_enabled()
    toast.get_by_role("button", name="Redo").dblclick(delay=100)
    expect(cards).to_have_count(len(client.sizes) - 1)

    press("j", *"drum", "Enter", *"rod")  # neither name began with n
    expect(toast).to_contain_text("“drum”")
    expect(cards.first.get_by_label("Class name")).to_have_value("rod")
    assert list(decided(client)) == ["drum"]
    press("Escape", "d", "Enter")
    expect(toast).to_contain_text("Discarded")
    press("Control+z")
    expect(toast).to_contain_text("Undone: Discarded")


def test_a_poll_moves_nothing_and_a_changed_group_is_refused(visit, client):
    page, cards, _, press = opened(visit, client)
    press("j")
    client.decide(client.state()["clusters"][0], "name", "taken", tab="b").raise_for_status()
    expect(cards.first.get_by_text("This group has changed")).to_be_visible()
    press("d", "Enter")
    expect(page.locator("#problem")).to_contain_text("in another tab")
    expect(cards).to_have_count(len(client.sizes) - 1)
    assert decided(client) == {"taken": client.sizes[0]}

    press("n", *"mine")
    field = page.locator("input:focus").element_handle()
    while client.state()["n_clusters"] > 1:
        client.sorted_clusters(step=-1)
    for _ in range(2):  # the name does not slide onto the larger group
        with page.expect_response("**/decide") as answer:
            field.press("Enter")
        assert answer.value.status == 409
        expect(page.locator(".card[aria-busy=true]")).to_have_count(0)
    page.get_by_role("button", name="Show it as it is now").first.click()
    expect(cards.first.locator("h2")).to_contain_text(str(client.state()["clusters"][0]["size"]))


def test_ticked_pictures_are_left_out_and_the_button_tells_what_a_name_does(visit, client):
    page, cards, toast, press = opened(visit, client, 390)
    first, bar, size = cards.first, page.locator("#picked"), client.sizes[0]
    first.get_by_role("button", name="Show more").click()
    boxes = first.get_by_role("checkbox")
    expect(boxes).to_have_count(size)
    boxes.nth(1).click()
    boxes.nth(3).click(modifiers=["Shift"])
    expect(bar).to_contain_text("3 pictures ticked")
    assert boxes.first.bounding_box()["width"] >= 24
    cards.last.get_by_role("button", name="Discard").click()  # no bar covers the end of the page
    expect(toast).to_contain_text("Discarded")
    cards.nth(1).get_by_role("button", name="Move 3 here").click()
    expect(page.locator(".card", has_text="Show fewer").locator(".tile")).to_have_count(size - 3)

    size = client.state()["clusters"][0]["size"]
    first.locator(".picture").first.click()
    press("x", "ArrowRight", "x", "Escape")
    first.get_by_label("Class name").fill("3.0")
    first.get_by_role("button", name=f"Add the other {size - 2} to “3”").click()
    expect(toast).to_contain_text(f"Named {size - 2} pictures “3”")
    bar.get_by_label("Class name").fill("odd")
    press("Enter")
    expect(toast).to_contain_text("Named 2 pictures “odd”")
    expect(page.locator("main :focus")).to_have_count(1)

    page.get_by_role("link", name="See or correct them").click()
    page.get_by_role("button", name="Send back: odd").click()
    toast.get_by_text("Sent back 2 pictures of “odd”").wait_for()
    toast.get_by_role("button", name="Undo").click()
    expect(toast).to_contain_text("Undone")
    assert decided(client)["odd"] == 2
    expect(toast).to_be_hidden()
