"""What the store keeps of an input, and that all of it can be seen and deleted."""

import io
import logging
from contextlib import closing
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from running_service import as_png, digest, kept, pngs, running
from support import picture

import openset
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import read_pixels
from openset.serving import limits
from openset.serving.pictures import kept_copy
from openset.serving.review import _queue_rejects
from openset.serving.service import open_service

STEPS, SECRET = Preprocessing(48), b"SECRETPLACE"


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(side, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8))


def test_a_kept_picture_is_what_the_model_saw_and_no_more():
    image, exif, text = (
        picture("red", np.random.default_rng(0)),
        Image.Exif(),
        PngImagePlugin.PngInfo(),
    )
    exif[0x0112], exif.get_ifd(0x8825)[27] = 6, SECRET
    text.add_text("Location", SECRET.decode() * 10_000)
    png, jpeg = as_png(image), saved(image, "JPEG")
    assert (kept_copy(png, STEPS), kept_copy(jpeg, STEPS)) == (png, jpeg)
    for content in (
        *(saved(image, kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP", "AVIF")),
        saved(image, "TIFF", description=SECRET.decode()),
        saved(image, "JPEG", xmp=SECRET),
        saved(image, "JPEG", comment=SECRET),
        as_png(image, pnginfo=text),
        as_png(image, icc_profile=np.random.default_rng(0).bytes(500_000)),
        png + SECRET,
        jpeg + SECRET + b"\xff\xd9",
        png + bytes(3 * 10**6),
    ):
        copy = kept_copy(content, STEPS)
        assert SECRET not in copy and len(copy) < 20_000
        assert (read_pixels(copy, STEPS) == read_pixels(content, STEPS)).all()


@pytest.mark.parametrize("is_managed", [None, True])
def test_a_kept_copy_has_the_colours_that_this_model_reads(is_managed):
    primaries = 0.7347, 0.2653, 1, 0.1596, 0.8404, 1, 0.0366, 1e-4, 1
    wide = imagecodecs.cms_profile(
        "rgb", whitepoint=(0.3457, 0.3585, 1), primaries=primaries, gamma=1.8
    )
    content, steps = (
        as_png(noise(32), icc_profile=wide) + SECRET,
        replace(STEPS, colour_managed=is_managed),
    )
    difference = read_pixels(kept_copy(content, steps), steps) - read_pixels(content, steps).astype(
        int
    )
    assert np.abs(difference).mean() < 1


def test_a_large_picture_is_kept_small_and_a_thin_one_keeps_its_height():
    assert len(kept_copy(saved(noise(2000), "BMP"), STEPS)) < 1.2e6
    strip = kept_copy(saved(Image.new("L", (70_000, 60)), "BMP"), STEPS)
    assert Image.open(io.BytesIO(strip)).size == (8000, 60)


@pytest.mark.parametrize("limit", ["bytes", "count"])
def test_no_flood_empties_the_queue(served, tmp_path, monkeypatch, limit, caplog):
    monkeypatch.setattr(limits, "MAX_UNREVIEWED", 24 if limit == "count" else 1000)
    with running(served, tmp_path, megabytes=0.2 if limit == "bytes" else 100) as client:
        client.predict(pngs("yellow", 10))
        mine, flood = kept(tmp_path), [as_png(noise(64, seed)) for seed in range(60)]
        flood = [one for one, a in zip(flood, client.predict(flood), strict=True) if not a["label"]]
        dropped = client.state()["store"]["dropped"]
        assert kept(tmp_path) >= {*mine, digest(flood[-1])}
        assert (len(mine), len(kept(tmp_path)) + dropped) == (10, 10 + len(flood))
    assert dropped > 30 and f"dropped {dropped} rejects" in caplog.text


def test_every_kept_picture_is_listed_private_and_can_be_deleted(served, tmp_path):
    with running(served, store := tmp_path / "store") as client:
        for colour, decision, label in [
            ("yellow", "name", "lemon"),
            ("black", "reject", None),
            ("pink", "discard", None),
        ]:
            client.predict(pngs(colour, 12))
            client.decide_all(decision, label)
        client.predict(pngs("yellow", 8, seed=2))
        client.learn_and_go_live()
        assert not [path for path in [store, *store.rglob("*")] if path.stat().st_mode & 0o077]

        groups, waiting = client.state()["decided"], {one["digest"] for one in client.waiting()}
        assert [group["decision"] for group in groups][-1] == "answered"
        for group in groups:
            which = {key: group[key] for key in ("decision", "label") if group[key]}
            first = client.get("/review/group", params=which).json()[0]
            assert client.get(f"/review/pictures/{first['digest']}").status_code == 200
            client.delete(group, item=first["number"]).raise_for_status()
            assert first["digest"] not in kept(store)
            assert client.delete(group).status_code == 409
        for group in client.state()["decided"]:
            client.delete(group).raise_for_status()
        assert kept(store) == waiting

        client.predict(pngs("pink", 12, seed=3))
        client.decide_all("name", "rose")
        client.learn_and_go_live()
        assert {"lemon", "rose"} <= set(client.state()["model"]["classes"])


def test_what_learn_leaves_out_is_not_shown_as_learned(served, photos, tmp_path):
    openset.calibrate(served, reject_rate=0.6).save(strict := tmp_path / "strict.ckpt")
    with running(strict, tmp_path / "store") as client:
        client.predict([file.read_bytes() for file in (photos / "train/red").iterdir()])
        client.decide_all("name", "red")
        client.step("learn").raise_for_status()
        state = client.state()  # with no error
        assert (len(state["versions"]), state["learned"]) == (1, None)
        assert "nothing new" in client.step("learn").json()["detail"]

        client.predict(pngs("yellow", 10))
        client.decide_all("name", "lemon")
        client.learn_and_go_live()
        lemon, red = client.state()["decided"]
        assert (lemon["learned"], red["learned"], red["skipped"]) == (10, 0, red["size"])
        assert "made from them" in red["reasons"]


def test_every_copy_of_a_learned_picture_is_shown_as_learned(served, tmp_path):
    first, *others = pngs("yellow", 10)
    copies = [as_png(Image.open(io.BytesIO(first)), compress_level=level) for level in (0, 1)]
    with running(served, tmp_path) as client:
        client.predict([first, *copies, *others])
        client.decide_all("name", "lemon")
        client.learn_and_go_live()
        (lemon,) = client.state()["decided"]
        assert (lemon["size"], lemon["learned"]) == (12, 12)


@pytest.mark.parametrize("megabytes", [None, 0.02])
def test_a_folder_is_reviewed_whole_or_the_loss_is_counted(
    served, tmp_path, megabytes, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "openset")
    monkeypatch.setattr(limits, "MAX_UNREVIEWED", 5)
    pile = [*(yellow := pngs("yellow", 30)), yellow[0]]
    service = open_service(served, tmp_path, megabytes, True, None, "cpu", for_review=True)
    with closing(service):
        _queue_rejects(service, pile, tmp_path)
    count = len(kept(tmp_path))
    assert (count == 30) == (megabytes is None)
    lost = f", {30 - count} not kept for lack of room" if megabytes else ""
    assert f"That leaves {count} to review: 1 repeated{lost}." in caplog.text
    assert caplog.text.count("The store is full") == bool(megabytes)
