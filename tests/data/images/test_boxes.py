"""Detection data in each published form gives the same boxes, and each box its own pixels."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image, ImageOps
from scenes import HEIGHT, WIDTH, as_coco, as_list, as_voc, as_yolo, scene, write, write_scenes
from support import KNOWN, write_classes

import openset
from openset.data.images import reading
from openset.data.images.boxes.coco import START
from openset.data.images.bursts.annotated_frames import groups_across_frames
from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.sources import read_samples

EXACT = Images(Preprocessing(24, box_margin=0))


def read(data, part="train"):
    return read_samples(data, part, Path())


def listed(samples):
    return sorted((Path(s.place["input"]).name, s.label, s.box) for s in samples)


def flat(found):
    return sorted((name, label, box) for name, own in found.items() for label, box in own)


def stem(name):
    return name.rpartition(".")[0]


def percentages(label, box):
    x, y, r, b = box
    shares = 100 * x / WIDTH, 100 * y / HEIGHT, 100 * (r - x) / WIDTH, 100 * (b - y) / HEIGHT
    return dict(zip(("x", "y", "width", "height"), shares, strict=True), rectanglelabels=[label])


def voc(root, part, make):
    found = make(root / "JPEGImages")
    for name, own in found.items():
        write(root / f"Annotations/{stem(name)}.xml", as_voc(own))
    write(root / f"ImageSets/Main/{part}.txt", "\n".join(map(stem, found)))
    write(root / "ImageSets/Main/red_test.txt", "\n".join(f"{stem(n)} 1" for n in found))
    shutil.copytree(root / "JPEGImages", root / "SegmentationClass", dirs_exist_ok=True)
    return found


def coco(root, part, make):
    found = make(root / f"{part}2017")
    for kind in ("instances", "person_keypoints"):
        write(root / f"annotations/{kind}_{part}2017.json", as_coco(found))
    return found


def yolo(root, part, make):
    found = make(root / "images" / part)
    for name, own in found.items():
        write(root / f"labels/{part}/{stem(name)}.txt", as_yolo(own))
    write(root / f"labels/{part}/background.txt", "")
    write(root / "data.yaml", "names:\n" + "".join(f"  {n}: {c}\n" for n, c in enumerate(KNOWN)))
    return found


def roboflow_coco(root, part, make):
    write(root / part / "_annotations.coco.json", as_coco(found := make(root / part)))
    write(root / "README.roboflow.txt", "It was exported.")
    return found


def roboflow_yolo(root, part, make):
    found = make(root / part / "images")
    for name, own in found.items():
        write(root / f"{part}/labels/{stem(name)}.txt", as_yolo(own))
    write(root / "data.yaml", f"train: ../train/images\nnc: 3\nnames: {KNOWN}\n")
    return found


def roboflow_voc(root, part, make):
    for name, own in (found := make(root / part)).items():
        write(root / part / f"{stem(name)}.xml", as_voc(own))
    return found


def roboflow_csv(root, part, make):
    header = "filename,class,width,height,xmin,ymin,xmax,ymax"
    text = as_list(found := make(root / part), header, lambda *box: (WIDTH, HEIGHT, *box))
    write(root / part / "_annotations.csv", text)
    return found


def cvat_yolo(root, part, make):
    for name, own in (found := make(root / f"obj_{part}_data")).items():
        write(root / f"obj_{part}_data/{stem(name)}.txt", as_yolo(own))
    write(root / "obj.names", "\n".join(KNOWN))
    write(root / f"{part}.txt", "\n".join(f"data/obj_{part}_data/{name}" for name in found))
    return found


def cvat_xml(root, part, make):
    found = make(root / part / "images")
    images = "".join(
        f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            f'<polygon label="{label}" points="{x},{y};{r},{y + 1};{x + 2},{b}"/>'
            if label == "red"
            else f'<box label="{label}" xtl="{x}" ytl="{y}" xbr="{r}" ybr="{b}"/>'
            for label, (x, y, r, b) in own
        )
        + "</image>"
        for name, own in found.items()
    )
    write(root / part / "annotations.xml", f"<annotations>{images}</annotations>")
    return found


def label_studio(root, part, make):
    found = make(root / part / "images")
    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            "annotations": [{"result": [{"value": percentages(*one)} for one in own]}],
        }
        for name, own in found.items()
    ]
    write(root / part / "project-1.json", json.dumps(tasks))
    return found


def label_studio_csv(root, part, make):
    found = make(root / part / "images")
    with (root / part / "project-1.csv").open("w", newline="") as out:
        rows = [
            (f"/data/upload/1/{n}", json.dumps([percentages(*o) for o in found[n]])) for n in found
        ]
        csv.writer(out).writerows([("image", "label"), *rows])
    return found


FORMS = [
    *(voc, coco, yolo, roboflow_coco, roboflow_yolo, roboflow_voc, roboflow_csv),
    *(cvat_yolo, cvat_xml, label_studio, label_studio_csv),
]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_boxes_by_part(form, tmp_path):
    root = tmp_path / "data"
    parts = {
        part: form(root, part, lambda folder, seed=seed: write_scenes(folder, 4, seed=seed))
        for seed, part in enumerate(("train", "test"))
    }
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path, "data")
    for data in (root, archive):
        for part, found in parts.items():
            assert listed(samples := read(data, part)) == flat(found)
            assert sorted(Counter(s.group for s in samples).values()) == [3] * 4
    first = read(root)[0]
    assert (EXACT.read(first) == np.asarray(Image.open(first.place["input"]).crop(first.box))).all()
    assert len([*EXACT.read_inputs(root, Path())]) == 24


@pytest.fixture
def found(tmp_path):
    return write_scenes(tmp_path, 12)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("left,top,width,height", lambda x, y, r, b: (x, y, r - x, b - y)),
        ("x,y,w,h", lambda x, y, r, b: (x, y, r - x, b - y)),
        ("cx,cy,w,h", lambda x, y, r, b: ((x + r) / 2, (y + b) / 2, r - x, b - y)),
        ("YMin,XMin,YMax,XMax", lambda x, y, r, b: (y / HEIGHT, x / WIDTH, b / HEIGHT, r / WIDTH)),
        ("bbox", lambda x, y, r, b: [f'"[{x}, {y}, {r}, {b}]"']),
        ("bbox", lambda x, y, r, b: [f"{x} {y} {r - x} {b - y}"]),
    ],
)
def test_a_list_says_its_form_by_its_names_or_by_what_fits(header, form, found, tmp_path):
    path = write(tmp_path / "boxes.csv", as_list(found, f"file,name,{header}", form))
    assert listed(read(path)) == flat(found)
    assert {s.box for s in read(openset.Data(path, layout="list", label_column="name"))} == {None}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", 'path,label,bbox\ns0-0.png,red,"30,30,40,40"', "several forms"),
        ("a.csv", "s0-0.png,30,30,40,40,red\ns0-0.png,20,30,40,40,blue", "several forms"),
        ("a.csv", "path,label,x1,y1,x2,y2\ns0-0.png,red,3,3,four,40", "line 2: a box is four"),
        ("s0-0.txt", "0 30 30 40 40", "line 1: the box is in pixels"),
        ("s0-0.txt", "0 .5 .5 .2 .2\n0 .5 .5", "line 2"),
        ("s0-0.xml", "<annotation><object><bndbox>", "cannot be read as boxes"),
        ("s0-0.xml", as_voc([("red", (1, 1, 30, 30))], (100, 160)), "are for 100 x 160"),
        ("a.json", as_coco({"s0-0.png": [("red", (0.1, 0.1, 0.5, 0.5))]}), "look like shares"),
        (
            "a.json",
            as_coco({"s0-0.png": [("red", (1, 1, 30, 30))]})[:-9],
            "cannot be read as boxes",
        ),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused_by_name(name, text, cause, found, tmp_path):
    write(tmp_path / name, text)
    with pytest.raises(openset.OpenSetError, match=cause):
        read(tmp_path)


def test_bad_boxes_are_named_and_a_polygon_gives_its_box(found, tmp_path, caplog):
    boxes = (9, 9, 9, 30), (170, 5, 190, 30), (5, 5, 7, 30), (150, 90, 170, 110)
    content = json.loads(as_coco({"s0-0.png": [("red", box) for box in boxes]}))
    shape = {"image_id": 0, "category_id": 7, "segmentation": [[10, 20, 50, 25, 30, 60]]}
    content["annotations"] += [shape, shape | {"iscrowd": 1}]
    usable = EXACT.check(read(write(tmp_path / "a.json", json.dumps(content))))
    assert [one.sample.box for one in usable] == [boxes[3], (10, 20, 50, 60)]
    for words in ("#9,9,9,30: the box is empty", "#170,5,190,30: the box lies outside", "is tiny"):
        assert words in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_follow_the_orientation_as_their_file_means_them(orientation, tmp_path):
    (exif := Image.Exif())[274] = orientation
    stored = scene([("red", 10, 30)], np.random.default_rng(0))
    stored.save(tmp_path / "a.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    write(tmp_path / "a.txt", as_yolo([("red", box := (8, 30, 32, 54))], upright.size))
    (sample,) = read(tmp_path / "a.txt")
    assert sample.box == box
    assert (EXACT.read(sample) == np.asarray(upright.crop(box))).all()
    if orientation > 4:  # the stated size shows that these are of the stored picture
        (sample,) = read(write(tmp_path / "a.xml", as_voc([("red", box)], stored.size)))
        assert (
            np.sort(EXACT.read(sample), None).tolist() == np.sort(stored.crop(box), None).tolist()
        )


def test_a_picture_is_decoded_once_at_the_size_that_its_smallest_box_needs(tmp_path):
    scene([], np.random.default_rng(0), (1600, 1600)).save(tmp_path / "a.jpg")
    for side, decoded in ((320, 200), (160, 400), (40, 1600)):
        boxes = [("red", (0, 0, 800, 800)), *(("red", (n, 0, n + side, side)) for n in range(40))]
        samples, sizes, decode = (
            read(write(tmp_path / "a.xml", as_voc(boxes, (0, 0)))),
            [],
            reading.decode_file,
        )

        def noting(*arguments, sizes=sizes, decode=decode, **options):
            sizes.append((result := decode(*arguments, **options)).size)
            return result

        with patch.object(reading, "decode_file", noting):
            assert len(EXACT.check(samples)) > 5
        assert sizes == [(decoded, decoded)]


def test_class_folders_with_boxes_beside_them_stay_class_folders(tmp_path):
    for file in write_classes(tmp_path, {"red": 3, "blue": 3}).glob("*/*"):
        write(file.with_suffix(".xml"), as_voc([("head", (2, 2, 20, 20))], (24, 24)))
    assert {s.label for s in read(tmp_path)} == {"red", "blue"}
    assert {s.label for s in read(openset.Data(tmp_path, layout="boxes"))} == {"head"}
    for file in tmp_path.glob("blue/*.xml"):
        file.unlink()
    assert {s.label for s in read(tmp_path)} == {"red", "blue"}
    write(tmp_path / "red/0-0.xml", as_voc([("tail", (2, 2, 20, 20))], (24, 24)))
    with pytest.raises(openset.OpenSetError, match="--layout boxes or --layout folders"):
        read(tmp_path)


def test_a_detectors_results_in_a_folder_are_not_its_labels(found, tmp_path):
    write(tmp_path / "a.json", json.dumps([{"image_id": "s0-0", "bbox": [5, 5, 24, 24]}]))
    write(tmp_path / "b.json", START + "," + as_coco(found)[1:])
    assert {one.box for one in EXACT.read_inputs(tmp_path, Path())} == {None}


def test_frames_that_show_the_same_objects_share_a_group(tmp_path):
    found = write_scenes(tmp_path, 20)
    for name in ("s0-3", "s0-9"):
        for shift in (1, 2):
            Image.open(tmp_path / f"{name}.png").point(lambda v, s=shift: v + s).save(
                tmp_path / f"{name}-{shift}.png"
            )
            found[f"{name}-{shift}.png"] = found[f"{name}.png"]
    checked = EXACT.check(read(write(tmp_path / "a.csv", as_list(found))))
    labels = np.array([KNOWN.index(one.sample.label) for one in checked])
    assert Counter(Counter(groups_across_frames(checked, labels)).values()) == {3: 18, 9: 2}


def yolo_data(root, parts=("train", "test")):
    return [
        yolo(root, part, lambda folder, seed=seed: write_scenes(folder, 3, seed=seed))
        for seed, part in enumerate(parts)
    ]


def test_other_annotations_never_replace_the_labels(tmp_path):
    (found,) = yolo_data(tmp_path, ["all"])
    for folder in ("runs/detect/predict/labels", "labels_old"):
        write(tmp_path / folder / "s0-0.txt", "0 .5 .5 .2 .2")
    assert listed(read(tmp_path)) == flat(found)
    write(tmp_path / "labels/again/s0-0.txt", "0 .5 .5 .2 .2")
    with pytest.raises(openset.OpenSetError, match="give different boxes"):
        read(tmp_path)


def test_yolos_names_and_parts_come_from_the_file_that_is_meant(tmp_path):
    first, second = yolo_data(tmp_path, ["day1", "day2"])
    names = (tmp_path / "data.yaml").read_text()
    (tmp_path / "data.yaml").unlink()
    write(tmp_path / "mine.yaml", f"train: images/day1\nval: [./images/day2]\n{names}")
    write(tmp_path / "coco8.yaml", "names: [person, bicycle, car]")
    assert listed(read(tmp_path / "mine.yaml")) == flat(first)
    assert listed(read(tmp_path / "mine.yaml", "test")) == flat(second)
    with pytest.raises(openset.OpenSetError, match="name different classes"):
        read(tmp_path)
    write(tmp_path / "labels/day2/classes.txt", "a\nb\nc")
    assert {s.label for s in read(tmp_path / "labels/day2")} == {*"abc"}

    found = roboflow_yolo(root := tmp_path / "other", "train", lambda f: write_scenes(f, 3))
    assert listed(read(root / "train")) == flat(found)


def test_many_sequences_are_still_detection_data(tmp_path):
    for number in range(70):
        for name, own in write_scenes(tmp_path / f"s{number}/images", 1).items():
            write(tmp_path / f"s{number}/labels/{stem(name)}.txt", as_yolo(own))
    assert len({s.place["input"] for s in read(tmp_path)}) == 70


def test_numbers_beside_class_folders_are_no_boxes(tmp_path):
    write_classes(tmp_path, {"red": 5, "blue": 5})
    write(tmp_path / "landmarks.txt", "123 " * 40 + "a.png")
    write(tmp_path / "bounding_boxes.txt", "1 60.0 27.0 325.0 304.0")
    write(tmp_path / "old.xml", as_voc([("red", (1, 1, 9, 9))]))
    assert [s.box for s in read(tmp_path)] == [None] * 10
    write(tmp_path / "red/0-0.xml", as_voc([("a", (1, 1, 9, 9))], (24, 24)))
    assert not any(s.box for s in EXACT.read_inputs(tmp_path / "red", Path()))

    rows = (f"{f},red,{500 * n},500,24,24" for n, f in enumerate(tmp_path.glob("*/*.png")))
    tiles = write(tmp_path / "list/tiles.csv", "\n".join(["path,label,x,y,width,height", *rows]))
    with pytest.raises(openset.OpenSetError, match="--layout list"):
        read(tiles)
