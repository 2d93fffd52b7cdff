"""Boxes beside a picture: their verdicts, their crops in the review, and learning from those."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from running_service import as_png, running
from scenes import box_at, scene

import openset

BOXES = [box_at(10, 10), box_at(100, 60)]


def belt(seed):
    return as_png(scene([("red", 10, 10), ("yellow", 100, 60)], np.random.default_rng(seed)))


@pytest.fixture
def client(served, tmp_path):
    with running(served, tmp_path) as client:
        yield client


def test_each_way_of_sending_boxes_gives_the_verdicts_of_predict(client, served):
    content, text = belt(0), json.dumps(BOXES)
    wanted = openset.load(served).predict(content, boxes=BOXES)
    for request in (
        {"content": content, "params": {"boxes": text}},
        {"files": {"files": content}, "data": {"boxes": text}},
        {"files": {"files": content, "boxes": ("boxes.json", text)}},
        {"json": {"image": base64.b64encode(content).decode(), "boxes": BOXES}},
    ):
        answers = client.post("/predict", **request).raise_for_status().json()
        assert [(tuple(a["box"]), a["label"]) for a in answers] == [
            (p.box, p.label) for p in wanted
        ]
        assert [a["score"] for a in answers] == pytest.approx([p.score for p in wanted], rel=0.02)
    files = [("files", (name, content)) for name in "abc"]
    answers = client.post("/predict", files=files, data={"boxes": "[[[1,1,1,1]],[],null]"}).json()
    assert [(a["input"], a["error"], "box" in a) for a in answers] == [
        ("a", "the box is empty", True),
        ("c", None, False),
    ]
    assert client.post("/predict", content=content, params={"boxes": "[]"}).json() == []
    assert client.post("/predict", content=b"no", params={"boxes": text}).json()[1]["error"]
    for bad, status in (
        ("[1,2,3]", 400),
        ("[[1,2,3,NaN]]", 400),
        ("x", 400),
        (json.dumps(BOXES * 151), 413),
    ):
        assert (
            client.post("/predict", files={"files": content}, data={"boxes": bad}).status_code
            == status
        )


def test_a_reject_is_a_crop_that_opens_in_its_picture_and_is_learned(client, visit):
    def predict(seed):
        return client.post(
            "/predict", files={"f": ("belt.png", belt(seed))}, params={"boxes": json.dumps(BOXES)}
        ).json()

    assert [predict(seed)[1]["label"] for seed in range(20)] == [None] * 20
    client.sorted_clusters()
    page = visit(client)
    crop = page.locator(".picture[title*='#100,60,124,84']").first
    expect(crop.locator("img")).to_have_js_property("naturalWidth", 28)
    crop.click()
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 320)
    large = Image.open(
        io.BytesIO(client.get(page.locator("#viewer img").get_attribute("src")).content)
    )
    assert large.getpixel((224, 121)) == pytest.approx((214, 76, 0), abs=50)

    yellow = {one["number"]: one["cluster"] for one in client.waiting() if "#100" in one["name"]}
    client.step("decide", selection={"items": yellow}, decision="name", label="lemon")
    client.learn_and_go_live()
    assert {predict(seed)[1]["nearest"] for seed in range(30, 35)} == {"lemon"}
