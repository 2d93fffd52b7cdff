"""Data sets as they are published. The files are empty: only their names are read here."""

import json
import logging
import pickle

import openpyxl
import pytest
from published_data import OTHERS, PETS, flat, in_classes, labels_of, rows, write, zipped

from openset import Data, OpenSetError
from openset.config.merging import make_config
from openset.data.archives import members
from openset.data.images.sources import has_test_part, read_samples
from openset.data.tables.modality import Tables


@pytest.fixture(params=["folder", "zip"])
def publish(request, tmp_path):
    if request.param == "zip":
        return lambda files: zipped(tmp_path / "data.zip", files)
    return lambda files: write(tmp_path / "data", files)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("train_set", "validation"),
        ("TrainingData", "valSet"),
        ("trainset", "TEST 2"),
        ("train2017", "val2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/train", "valid"),
        ("archive/pets v2/train", "archive/pets v2/test"),
        ("images/train", "images/eval"),
        ("trainval", "test"),
        ("train_cropped", "test_full"),
    ],
)
def test_parts_in_any_usual_spelling(publish, train, test):
    extras = {"README.md": "", "__MACOSX/train/cat/._a.jpg": "", "notes/about.txt": "Pets"}
    extras |= {"assets/teaser.png": ""} if train.startswith("archive") else {}
    data = publish(in_classes(train) | in_classes(test, OTHERS) | extras)
    assert (labels_of(data), labels_of(data, "test"), has_test_part(data)) == (PETS, OTHERS, True)


def test_parts_inside_each_class(publish):
    files = {f"{label}/train/{name}": "" for name, label in PETS.items()}
    data = publish(files | {f"{label}/test/{name}": "" for name, label in OTHERS.items()})
    assert (labels_of(data), labels_of(data, "test")) == (PETS, OTHERS)


@pytest.mark.parametrize("wrapper", ["", "photos", "archive/Pets/v1", "train"])
def test_wrapper_folders(publish, wrapper):
    data = publish(in_classes(wrapper) | {"LICENSE.txt": "", "cover.png": ""})
    assert (labels_of(data), has_test_part(data)) == (PETS, False)


@pytest.mark.parametrize("folder", ["cat", "download/cat", "cat/images", "train/cat"])
def test_a_single_class(publish, folder):
    assert set(labels_of(publish(flat(folder))).values()) == {"cat"}


def test_a_class_of_the_model_is_no_wrapper(publish):
    data = publish(in_classes("pet"))
    assert labels_of(data, known=["pet"]) == labels_of(Data(data, layout="classes"))
    assert set(labels_of(data, known=["pet"]).values()) == {"pet"}


@pytest.mark.parametrize(
    "names", [("train", "bus"), ("valid", "invalid"), ("test_tube", "train_station"), ("0", "1")]
)
def test_classes_that_sound_like_parts(publish, names):
    labels = dict(zip(("a.jpg", "b.jpg"), names, strict=True))
    assert labels_of(publish(in_classes("", labels))) == labels


@pytest.mark.parametrize("test", ["test", "test/images", "test/test", "test/unknown"])
def test_an_unlabelled_part_is_passed_by(publish, test):
    data = publish(in_classes("train") | in_classes("val", OTHERS) | flat(test, ["z.jpg"]))
    assert labels_of(data, "test") == OTHERS


def test_a_run_says_what_it_found(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    labels_of(write(tmp_path, in_classes("Training") | flat("Testing", OTHERS)))
    assert "Testing: 2 images without labels, test part" in caplog.text
    assert "Training: 3 images of 2 classes, training part (used)" in caplog.text
    assert "cat (2), dog (1)" in caplog.text


PUBLISHED = {
    "kaggle": flat("train")
    | flat("test", OTHERS)
    | {"train.csv": rows("id,breed", "{stem},{label}")}
    | {"test.csv": rows("id,breed", "{stem},{label}", OTHERS)}
    | {"sample_submission.csv": rows("id,breed", "{stem},cat", OTHERS)},
    "one folder and a split column": flat("images", PETS | OTHERS)
    | {
        "labels.tsv": rows("Image\tClass\tclass_id\tsplit", "{name}\t{label}\t{dog}\ttrain")
        + rows(".", "{name}\t{label}\t{dog}\ttest", OTHERS)[1:]
    },
    "roboflow": flat("train")
    | flat("valid", OTHERS)
    | {"README.roboflow.txt": "Pets - v1\n====\nIt has 5 images, in one folder."}
    | {"train/_classes.csv": rows("filename, Unlabeled, cat, dog", "{name}, 0, {cat}, {dog}")}
    | {"valid/_classes.csv": rows("filename, cat, dog", "{name}, {cat}, {dog}", OTHERS)},
    "hugging face": flat("data/train")
    | flat("data/test", OTHERS)
    | {"data/train/metadata.csv": rows("file_name,label", "{name},{label}")}
    | {
        "data/test/metadata.jsonl": rows(
            "", '{{"file_name": "{name}", "label": "{label}"}}', OTHERS
        )
    },
    "hugging face with one list": flat("train")
    | flat("test", OTHERS)
    | {
        "metadata.csv": rows("file_name,label", "train/{name},{label}")
        + rows(".", "test/{name},{label}", OTHERS)[1:]
    },
    "fiftyone": flat("train/data")
    | flat("test/data", OTHERS)
    | {
        "train/labels.json": json.dumps(
            {"classes": ["dog", "cat"], "labels": {"a": 1, "b": 1, "c": 0}}
        )
    }
    | {"test/data/z.jpg": ""}
    | {"test/labels.json": json.dumps({"labels": {"x": "cat", "y": {"label": "dog"}, "z": None}})},
    "tiny imagenet": {f"train/{label}/images/{name}": "" for name, label in PETS.items()}
    | flat("val/images", OTHERS)
    | flat("test/images", ["z.jpg"])
    | {"val/val_annotations.txt": rows("", "{name}\t{label}\t0\t{i}\t9\t9", OTHERS)}
    | {"words.txt": "cat\tcat, true cat\ndog\tdog"},
    "captions beside class folders": in_classes("train")
    | in_classes("test", OTHERS)
    | {"train/metadata.csv": rows("file_name,text", "{label}/{name},photo {i}")},
}


@pytest.mark.parametrize("layout", PUBLISHED)
def test_published_layouts(publish, layout):
    data = publish(PUBLISHED[layout])
    assert (labels_of(data), labels_of(data, "test")) == (PETS, OTHERS)


def label_studio(name, label, choices=None):
    result = {"from_name": "choice", "type": "choices", "value": {"choices": choices or [label]}}
    address = f"/data/upload/3/0a1b2c3d-{name}"
    return {"id": 1, "data": {"image": address}, "annotations": [{"result": [result]}]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", rows("filename,category", "{name},{label}")),
        ("a.csv", rows("My pets\n\nfile_name;kind", "C:\\Users\\me\\images\\{name};{label}")),
        ("a.csv", rows("image,id,class", "{name},{stem},{label}")),
        ("a.csv", rows("id,cat,dog", "{stem},{cat}.0,{dog}.0")),
        ("a.txt", rows("", "images/{name},{label}")),
        ("a.csv", rows("image,label", "{stem}.png,{label}")),
        ("a.csv", rows("", "{stem},{label}")),
        ("a.txt", rows("", "images/{name} {label}")),
        ("a.csv", rows("image,cat,dog,remarks", "{name},{cat},{dog},see {i}")),
        (
            "a.csv",
            rows(
                "annotator,choice,id,image,lead_time",
                "1,{label},{i},/data/local-files/?d=pets%2F{name},3.{i}",
            ),
        ),
        ("a.csv", rows("choice,image", "{label},s3://bucket/pets/{name}?signature=1")),
        ("a.json", json.dumps([label_studio(*pet) for pet in PETS.items()])),
        ("a.json", json.dumps([{"image": n, "choice": label} for n, label in PETS.items()])),
    ],
)
def test_lists_by_themselves_and_in_their_folder(publish, name, text):
    data = publish(flat("images") | {name: text})
    assert labels_of(data / name) == labels_of(data) == PETS


def test_names_as_label_studio_changes_them(tmp_path):
    uploaded = {"R&D #1.jpg": "RD_1.jpg", "a+b@c~d.jpg": "abcd.jpg", "cafe\u0301!.jpg": "cafe.jpg"}
    tasks = [label_studio(name, str(i)) for i, name in enumerate(uploaded.values())]
    write(tmp_path, flat("images", uploaded) | {"a.json": json.dumps(tasks)})
    assert labels_of(tmp_path) == {name: str(i) for i, name in enumerate(uploaded)}
    write(tmp_path, {"images/abcd.jpg": ""})
    with pytest.raises(OpenSetError, match="could be any of"):
        labels_of(tmp_path / "a.json")


@pytest.mark.parametrize(
    "name",
    [
        "no_label",
        "_unlabeled",
        "No Label",
        "NOT-LABELLED",
        "unlabeled_images (2)",
        "toBeSorted",
        "unlabeled_pool",
        "raw_unlabeled",
        "needs_labeling",
        "to_review",
        "drone_unlabelled_may",
    ],
)
def test_a_mark_of_no_label_is_no_class(tmp_path, caplog, name):
    labels = PETS | {"z.jpg": name}
    write(tmp_path / "folders", in_classes("", labels))
    write(tmp_path / "wrapped", in_classes("labelled") | flat(name, ["z.jpg"]))
    write(
        tmp_path / "list",
        flat("", labels) | {"a.csv": rows("path,label", "{name},{label}", labels)},
    )
    for form in ("folders", "wrapped", "list"):
        caplog.clear()
        assert (labels_of(tmp_path / form), name in caplog.text) == (PETS, True)
    assert labels_of(Data(tmp_path / "folders", layout="classes")) == labels
    assert labels_of(tmp_path / "folders", known=[name]) == labels


@pytest.mark.parametrize(
    "names",
    [
        ("label", "no_label"),
        ("unlabeled", "with_label"),
        ("ok", "missing_label"),
        ("unlabeled_bottle", "broken_bottle"),
        ("glass", "unsorted_waste"),
    ],
)
def test_a_bottle_without_a_label_is_a_class(tmp_path, names):
    labels = dict(zip(("a.jpg", "b.jpg"), names, strict=True))
    assert labels_of(write(tmp_path, in_classes("", labels))) == labels


def test_a_table_s_unlabelled_rows_are_left_out():
    table = {"x": range(30), "y": ["a", "b", "Unlabelled"] * 10}
    samples = Tables.read_for_training(table, make_config({"label": "y"}))
    assert [sample.label for sample in samples] == ["a", "b"] * 10


@pytest.mark.parametrize(
    "name", ["a.zip", "a.tar.gz", "a.csv", "a.json", "a.xlsx", "a.parquet", "a.npz"]
)
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    write(tmp_path, {name: "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"})
    for data in (tmp_path / name, tmp_path):
        with pytest.raises(OpenSetError, match=f"{name} is a Git LFS pointer; run `git lfs pull`"):
            labels_of(data)


def test_a_folder_of_dicom_files_is_named(tmp_path):
    with pytest.raises(OpenSetError, match="holds DICOM files; convert"):
        labels_of(write(tmp_path, flat("", ["1.dcm", "2.DCM"])))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "xlsx"])
def test_a_list_as_windows_saves_it(tmp_path, encoding):
    labels = {"été.jpg": "crème brûlée", "b.jpg": "œuf"}
    write(tmp_path, flat("", labels))
    if encoding == "xlsx":
        book = openpyxl.Workbook()
        for row in [("Desserts",), ("File", "Class"), *labels.items()]:
            book.active.append(row)
        book.save(path := tmp_path / "list.xlsx")
    else:
        text = rows("File;Class", "{name};{label}", labels)
        (path := tmp_path / "list.csv").write_text(text, encoding, newline="\r\n")
    assert labels_of(path) == labels


def test_an_id_is_never_taken_from_another_part(tmp_path):
    files = flat("train", ["1.png", "2.png", "3.png"]) | flat("test", ["1.png", "2.png"])
    labels = "id,label\n1,0\n2,1\n3,1"
    write(tmp_path, files | {"trainLabels.csv": labels, "test_labels.csv": labels})
    train, test = (read_samples(tmp_path, part, None) for part in ("train", "test"))
    assert [sample.source.parent.name for sample in train] == ["train"] * 3
    assert [s.source.parent.name for s in test if s.source.exists()] == ["test"] * 2


def test_a_missing_path_is_not_taken_from_another_class(tmp_path):
    files = {"cat/1.jpg": "", "cat/2.jpg": "", "dog/1.jpg": ""}
    write(tmp_path, files | {"a.csv": "path,label\ncat/1.jpg,cat\ndog/1.jpg,dog\ndog/2.jpg,dog"})
    assert read_samples(tmp_path / "a.csv", "train", None)[-1].source == tmp_path / "dog/2.jpg"


@pytest.mark.parametrize(
    ("files", "seen", "choice"),
    [
        (in_classes("train") | flat("new", OTHERS), "cat, dog.*new beside", {"layout": "folders"}),
        (
            flat("") | {"a.csv": rows("file,class,category", "{name},{label},k{i}")},
            "'class', 'category'",
            {"label_column": "class"},
        ),
        (
            flat("a") | flat("b", OTHERS | {"z.jpg": ""})
            | {"a.csv": "photo,mask,label\na.jpg,x.jpg,cat\nb.jpg,y.jpg,cat\nc.jpg,z.jpg,dog"},
            "'photo', 'mask'",
            {"path_column": "photo", "layout": "list"},
        ),
        (
            flat("images") | flat("masks") | {"a.csv": rows("id,label", "{stem},{label}")},
            "images.a.jpg, .*masks.a.jpg",
            {"images": "images"},
        ),
        (
            {"monday/a.jpg": "", "monday/c.jpg": "", "friday/b.jpg": ""}
            | {"a.csv": rows("file,label", "{name},{label}")},
            "cat, dog against friday, monday",
            {"layout": "list"},
        ),
    ],
)  # fmt: skip
def test_two_readings_are_refused_with_the_flag_that_decides(publish, files, seen, choice):
    data = publish(files)
    flag = "--" + next(iter(choice)).replace("_", "-")
    with pytest.raises(OpenSetError, match=f"{seen}.*{flag}"):
        labels_of(data)
    if "images" in choice:
        choice = {"images": data / "images"}
    assert labels_of(Data(data, **choice)) == PETS


@pytest.mark.parametrize(
    "files",
    [
        in_classes("") | in_classes("pets", OTHERS),
        in_classes("v1/train") | in_classes("v1/test") | in_classes("v2/train") | flat("v2/test"),
        in_classes("original", PETS | OTHERS) | in_classes("augmented", PETS | OTHERS),
    ],
)
def test_a_data_set_beside_other_folders_is_no_class(publish, files):
    with pytest.raises(OpenSetError, match=r"looks like a data set.*--layout classes"):
        labels_of(publish(files | {"cat/d.jpg": ""} if "cat/a.jpg" in files else files))


@pytest.mark.parametrize("folder", ["", "images"])
def test_a_list_of_something_else_does_not_replace_class_folders(publish, folder):
    credits = rows("file,licence", "{name},CC{i}")
    assert labels_of(publish(in_classes(folder) | {"credits.csv": credits})) == PETS


@pytest.mark.parametrize("test", ["id,flash\nx,on\ny,off", "id,flash,label\nx,on,0\ny,off,0"])
def test_a_competition_s_test_list_has_no_labels(publish, test):
    lists = {"train.csv": rows("id,flash,label", "{stem},on,{label}"), "test.csv": test}
    assert not has_test_part(publish(flat("train") | flat("test", OTHERS) | lists))


def test_a_row_in_no_part_is_named(tmp_path):
    text = "path,label,split\na.jpg,cat,train\nb.jpg,cat,\nc.jpg,dog,test"
    with pytest.raises(OpenSetError, match="line 3, column 'split'"):
        labels_of(write(tmp_path, flat("") | {"a.csv": text}) / "a.csv")


def test_parts_without_labels_are_no_classes(publish):
    data = publish(flat("train") | flat("test", OTHERS))
    with pytest.raises(OpenSetError, match=r"(?s)3 images without labels.*--layout classes"):
        labels_of(data)
    assert set(labels_of(Data(data, layout="classes")).values()) == {"train", "test"}


def test_a_test_part_is_never_trained_on(publish):
    data = publish(flat("train") | in_classes("test", OTHERS))
    with pytest.raises(OpenSetError, match="no single labelled training part"):
        labels_of(data)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'path,label\na.jpg,cat\nb.jpg,"cat, dog"\nc.jpg,dog'),
        ("a.csv", "path,label\na.jpg,cat\nb.jpg,dog|cat\nc.jpg,dog"),
        ("_classes.csv", "filename,cat,dog\na.jpg,1,0\nb.jpg,1,1"),
        ("a.json", json.dumps([label_studio("a.jpg", "", ["cat", "dog"])])),
    ],
)
def test_several_labels_in_one_cell(tmp_path, name, text):
    with pytest.raises(OpenSetError, match=r"hold several: .*(cat.*dog|dog.*cat)"):
        labels_of(write(tmp_path, flat("") | {name: text}) / name)


@pytest.mark.parametrize("copy", ["cat (2)", "cat copy", "cat - Copy (3)", "cat copy 2", "cat(1)"])
def test_a_numbered_copy_of_a_folder_is_the_same_class(tmp_path, copy):
    write(tmp_path, in_classes("", PETS | {"b.jpg": copy}))
    assert labels_of(tmp_path) == PETS
    assert labels_of(tmp_path, known=[copy])["b.jpg"] == copy


def test_numbered_classes_stay_apart(tmp_path):
    labels = {"a.jpg": "grade (1)", "b.jpg": "grade (2)", "c.jpg": "grade 3"}
    assert labels_of(write(tmp_path, in_classes("", labels))) == labels


def test_folders_nested_too_deep(publish):
    with pytest.raises(OpenSetError, match="limit of 100 deep"):
        labels_of(publish({"a/" * 150 + "a.jpg": ""}))


@pytest.mark.parametrize("name", ["../a.jpg", "cat/../../a.jpg", "/cat/a.jpg", "C:\\cat\\a.jpg"])
def test_an_archive_that_points_outside_itself(tmp_path, name):
    with pytest.raises(OpenSetError, match="points outside"):
        labels_of(zipped(tmp_path / "data.zip", in_classes("") | {name: ""}))
    assert [path.name for path in tmp_path.iterdir()] == ["data.zip"]


def test_an_archive_past_its_limits(tmp_path, monkeypatch):
    path = zipped(tmp_path / "data.zip", {"cat/a.bmp": bytes(101 * 10**6)})
    with pytest.raises(OpenSetError, match=r"unpacks to 101 MB.*200 times"):
        labels_of(path)
    monkeypatch.setattr(members, "MAX_UNPACKED", 1000)
    with pytest.raises(OpenSetError, match="the limits are"):
        labels_of(zipped(path, {"cat/a.bmp": bytes(1001)}))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(OpenSetError, match="truncated"):
        labels_of(path)


def test_an_archive_from_macos_or_windows_reaches_a_loader_process(tmp_path):
    path = zipped(tmp_path / "data.zip", {"cafXX\\a.jpg": "content"})
    path.write_bytes(path.read_bytes().replace(b"XX", "é".encode()))
    (sample,) = read_samples(path, "train", None)
    assert (sample.label, sample.source.read_bytes()) == ("café", b"content")
    assert pickle.loads(pickle.dumps(sample)).source.read_bytes() == b"content"


def test_rows_whose_group_is_missing_are_not_one_group(tmp_path):
    lines = "path,label,group\n0.png,a,7\n1.png,a,NA\n2.png,b,n/a\n"
    for number in range(3):
        (tmp_path / f"{number}.png").touch()
    (tmp_path / "list.csv").write_text(lines)
    assert [s.group for s in read_samples(tmp_path / "list.csv", "train", None)] == ["7", "", ""]
