"""Models made from boxes, and verdicts for a detector's boxes."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scenes import as_coco, as_list, as_voc, as_yolo, write, write_scenes
from support import KNOWN

import openset
from openset.objects.drawing import KNOWN as BLUE
from openset.objects.drawing import UNKNOWN as ORANGE


@pytest.fixture(scope="module")
def smears(tmp_path_factory):
    root = tmp_path_factory.mktemp("smears")
    for seed, (part, count, colours) in enumerate(
        [("train", 60, KNOWN), ("test", 20, [*KNOWN, "pink"])]
    ):
        found = write_scenes(root / part, count, colours, seed)
        write(root / part / "_annotations.coco.json", as_coco(found))
    return root


@pytest.fixture
def found(tmp_path):
    return write_scenes(tmp_path / "new", 3, seed=5)


def boxes_of(found):
    return [[box for _, box in own] for own in found.values()]


def test_every_command_takes_detection_data(smears, frozen, run, tmp_path):
    model = openset.train(smears, frozen, output="m.ckpt", box_margin=0.05, mode="frozen")
    assert model.classes == KNOWN
    assert openset.load("m.ckpt").modality.preprocessing.margin == 0.05
    assert model.calibration.independent_examples == 60

    assert run("evaluate", "m.ckpt", smears).status == 0
    rows = list(csv.DictReader((tmp_path / "m-evaluation/predictions.csv").open()))
    assert len(rows) == 80
    assert sum(row["nearest"] == row["truth"] for row in rows) >= 57  # of 60 known ones
    assert len({row["input"] for row in rows}) == 20 < len({row["box"] for row in rows})
    assert run("evaluate", "m.ckpt", smears, "--against", "m.ckpt").status == 0

    assert run("discover", "m.ckpt", smears / "test", "-o", "found", "--all").status == 0
    crops = list((tmp_path / "found").glob("*/*.png"))
    assert len(crops) == 80
    assert Image.open(crops[0]).size == (26, 26)
    assert "pink" in openset.learn(model, smears / "test").model.classes
    assert openset.calibrate(model, smears / "test").id != model.id

    name = model.predict(smears / "train")[0].name
    assert run("edit", "m.ckpt", "--forget", name, "-o", "less.ckpt").status == 0
    assert len(openset.load("less.ckpt").examples.labels) == 179


def test_audit_names_a_box_that_train_can_then_leave_out(frozen, tmp_path):
    found = write_scenes(tmp_path / "data", 40)
    Image.open(tmp_path / "data/s0-7.png").save(tmp_path / "data/z.jpg", quality=98, subsampling=0)
    found["z.jpg"] = found["s0-7.png"][:1]
    data = write(tmp_path / "data/boxes.csv", as_list(found))
    (issue,) = openset.audit(data, tmp_path / "audit", frozen | {"box_margin": 0}).issues
    assert issue.input.endswith(f"z.jpg#{','.join(map(str, found['z.jpg'][0][1]))}")
    model = openset.train(data, frozen, exclude=tmp_path / "audit/issues.csv")
    assert len(model.examples.labels) == 120


def test_boxes_come_in_any_format_and_go_out_as_they_can_come_in(model_file, found, run, tmp_path):
    for name, own in found.items():
        write(tmp_path / "yolo/labels" / name.replace("png", "txt"), as_yolo(own))
        write(tmp_path / "voc" / name.replace("png", "xml"), as_voc(own))
    write(tmp_path / "coco.json", as_coco(found))
    write(tmp_path / "list.csv", as_list(found))
    assert run("predict", model_file, "new", "--boxes", "coco.json", "-o", "own.json").status == 0
    assert run("predict", model_file, "new", "--boxes", "coco.json", "-o", "own.csv").status == 0
    rows = list(csv.DictReader((text := (tmp_path / "own.csv").read_text()).splitlines()))
    wanted = [(label, list(box)) for own in found.values() for label, box in own]
    assert [(row["nearest"], json.loads(row["box"])) for row in rows] == wanted
    for given in ("yolo/labels", "voc", "list.csv", "own.json", "own.csv"):
        assert run("predict", model_file, "new", "--boxes", given).out == text, given
    assert run("predict", model_file, "own.csv").out == text
    assert run("predict", model_file, "new").out.startswith("input,")
    assert "box" not in run("predict", model_file, "new").out.partition("\n")[0]

    written = json.loads((tmp_path / "own.json").read_text())
    names = {one["id"]: one["name"] for one in written["categories"]}
    labels = [names[one["category_id"]] for one in written["annotations"]]
    assert labels == [row["label"] or "unknown" for row in rows]
    assert (written["images"][0]["width"], written["images"][0]["height"]) == (160, 100)
    assert "COCO" in run("predict", model_file, "new", "-o", "whole.json").err


def test_results_with_scores_and_boxes_of_other_pictures(model, found, tmp_path):
    results = [{"image_id": "s5-1", "bbox": [5, 5, 24, 24], "score": s} for s in (0.9, 0.1)]
    path = write(tmp_path / "results.json", json.dumps(results))
    assert len(model.predict(tmp_path / "new", boxes=path)) == 2
    assert len(model.predict(tmp_path / "new", boxes=path, min_score=0.5)) == 1
    write_scenes(tmp_path / "other", 3, seed=5)
    path = write(tmp_path / "b.csv", as_list({f"other/{name}": own for name, own in found.items()}))
    with pytest.raises(openset.OpenSetError, match="none of the inputs is named"):
        model.predict(tmp_path / "new", boxes=path)


def test_python_gives_boxes_as_arrays_or_through_any_detector(model, found, tmp_path):
    files, each = [tmp_path / "new" / name for name in found], boxes_of(found)
    wanted = model.predict(files, boxes=each)
    assert [p.nearest for p in wanted] == [label for own in found.values() for label, _ in own]
    assert model.predict(files, boxes=dict(zip(found, each, strict=True))) == wanted
    for one in (each[0], np.array(each[0]), torch.tensor(each[0]), [each[0]]):
        assert [p.box for p in model.predict(Image.open(files[0]), boxes=one)] == each[0]
    assert [p.box for p in model.predict(files[0], boxes=each[0][:1])] == each[0][:1]
    assert model.predict(files[0], boxes=[]) == []
    assert model.predict(files[0], boxes=[(3, 3, 3, 9)])[0].error == "the box is empty"
    assert list(wanted.to_frame().columns[-3:]) == ["box", "time", "track"]

    boxes, scores = torch.tensor([*each[0], (1, 1, 2, 2)]), torch.tensor([0.9, 0.8, 0.1, 0.9])
    for answer in (
        torch.cat([boxes, scores[:, None]], 1),
        {"boxes": boxes, "scores": scores},
        SimpleNamespace(xyxy=boxes.numpy(), confidence=scores.numpy()),
    ):
        given = model.predict(files[0], detector=lambda picture, answer=answer: answer)
        assert [(p.box, p.nearest) for p in given] == [(p.box, p.nearest) for p in wanted[:2]]
    with pytest.raises(openset.OpenSetError, match="left, top, right and bottom"):
        model.predict(files[0], detector=lambda picture: "nothing")


def test_a_hugging_face_detector(model_file, found, run, tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.YolosConfig(image_size=[64, 64], num_detection_tokens=4, **shape)
    torch.manual_seed(0)
    transformers.YolosForObjectDetection(config).save_pretrained("detector")
    size = {"shortest_edge": 64, "longest_edge": 128}
    transformers.YolosImageProcessor(size=size).save_pretrained("detector")
    status, out, _ = run("predict", model_file, "new", "--detector", "detector", "--min-score", 0)
    # Untrained, it gives four times the same box around the centre.
    boxes = [json.loads(row["box"]) for row in csv.DictReader(out.splitlines())]
    assert status == 0
    assert np.array(boxes) == pytest.approx(np.tile([40, 25, 120, 75], (3, 1)), abs=2)
    refused = run("predict", model_file, "new", "--detector", "new")
    assert (refused.status, refused.out) == (2, "")
    assert "cannot be loaded as an object detector" in refused.err


def test_drawing_marks_unknowns_and_replaces_nothing(model, tmp_path):
    found = write_scenes(tmp_path / "new", 1, ["red", "pink"])
    options = {"boxes": boxes_of(found), "draw": tmp_path / "drawn"}
    predictions = model.predict(tmp_path / "new", **options)
    assert {p.label for p in predictions} == {"red", None}
    drawn = Image.open(tmp_path / "drawn/s0-0.jpg")
    for one in predictions:
        edge = drawn.getpixel((one.box[0] + one.box[2], 2 * one.box[3] - 1))
        assert edge == pytest.approx(BLUE if one.label else ORANGE, abs=60)
    with pytest.raises(openset.OpenSetError, match="not empty"):
        model.predict(tmp_path / "new", **options)
    with pytest.raises(openset.OpenSetError, match="holds the input"):
        model.predict(tmp_path / "drawn/s0-0.jpg", draw=tmp_path / "drawn", force=True)
    assert model.predict(tmp_path / "new", force=True, **options) == predictions


def test_parts_with_the_same_names_keep_their_own_boxes(model, tmp_path):
    wanted = {}
    for seed, part in enumerate(("Train", "Validation")):
        folder = tmp_path / "images" / part
        ((name, own),) = write_scenes(folder, 1, seed=seed).items()
        wanted[(folder / name).rename(folder / "frame.png")] = [box for _, box in own]
        write(tmp_path / f"annotations/instances_{part}.json", as_coco({"frame.png": own}))
    for file, boxes in wanted.items():
        assert [one.box for one in model.predict(file, boxes=tmp_path)] == boxes


def test_a_pictures_name_excludes_all_its_boxes(smears, frozen, tmp_path):
    model = openset.train(smears, frozen, exclude=write(tmp_path / "x.csv", "input\ns0-3.png"))
    assert len(model.examples.labels) == 177
    own = [("red", p.box) for p in model.predict(smears / "train") if p.input.endswith("s0-4.png")]
    boxes = openset.Data(write(tmp_path / "s0-4.xml", as_voc(own)), images=smears / "train")
    assert len(openset.edit(model, forget=boxes).model.examples.labels) == 174
