import os
import struct
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from openset import OpenSetError
from openset.data.images.modality import Images
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.sources import read_samples


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def found(data, part="train", root=None):
    base = data if data.is_dir() else data.parent
    return [
        (Path(s.source).relative_to(base).as_posix(), s.label)
        for s in read_samples(data, part, root)
    ]


def test_class_folders_at_any_depth_without_system_files(tmp_path):
    touch(
        tmp_path, "10/a.jpg", "2/deep/er/b.JPG", "NA/c", "2/.DS_Store", "2/._b.JPG", "2/Thumbs.db"
    )
    touch(tmp_path, "__MACOSX/2/x.jpg", ".ipynb_checkpoints/x.jpg", "2/.ipynb_checkpoints/x.jpg")
    assert found(tmp_path) == [("2/deep/er/b.JPG", "2"), ("10/a.jpg", "10"), ("NA/c", "NA")]


def test_each_folder_is_listed_once(tmp_path, monkeypatch):
    touch(tmp_path, *(f"{part}/{name}/1.jpg" for part in ("train", "test") for name in "ab"))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert len(read_samples(tmp_path, "train", None)) == 2
    assert len(listed) == len(set(listed)) == 7
    touch(tmp_path, "train/a/2.jpg")
    assert len(read_samples(tmp_path, "train", None)) == 3


def test_decomposed_accents_are_composed(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "crème, brûlée/a.jpg"))
    assert found(tmp_path)[0][1] == "crème, brûlée"


def test_links_are_followed_once(tmp_path):
    touch(tmp_path, "data/train/cat/a.jpg", "data/test/cat/t.jpg", "elsewhere/b.jpg", "dogs/c.jpg")
    train = tmp_path / "data" / "train"
    links = {"dog": "dogs", "cat/more": "elsewhere", "cat/twice": "elsewhere", "cat/other": "dogs"}
    links |= {"cat/loop": "data/train/cat", "cat/up": "data", "self": "data/train"}
    for link, target in links.items():
        (train / link).symlink_to(tmp_path / target)
    assert found(train) == [("cat/a.jpg", "cat"), ("cat/more/b.jpg", "cat"), ("dog/c.jpg", "dog")]


@pytest.mark.parametrize("test", ["test", "val", "Test"])
def test_train_and_test_parts(tmp_path, test):
    touch(tmp_path, "train/cat/a.jpg", f"{test}/cat/b.jpg")
    assert found(tmp_path) == [("train/cat/a.jpg", "cat")]
    assert found(tmp_path, "test") == [(f"{test}/cat/b.jpg", "cat")]


def test_train_beside_folders_without_images_is_still_the_training_part(tmp_path):
    touch(tmp_path, "train/cat/a.jpg", "checkpoints/model.ckpt")
    assert found(tmp_path) == [("train/cat/a.jpg", "cat")]


def test_train_can_be_a_class(tmp_path):
    touch(tmp_path, "train/steam/a.jpg", "bus/b.jpg")
    assert [label for _, label in found(tmp_path)] == ["bus", "train"]
    assert not Images(Preprocessing(8)).has_test_part(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.jpg,007\nb c.jpg,NA\n",
        "\ufeffPath;LABEL;note\r\nx\\a.jpg;007;1,5\r\n;;\r\n\r\nb c.jpg;NA;\r\n",
        'My photos, 2nd try,,\n\n label , path ,\n007, "x/a.jpg",\n"NA",b c.jpg,\n',
        "sep=\t\npath\tlabel\nx/a.jpg\t007\npath\tlabel\nb c.jpg\tNA",
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert found(tmp_path / "list.csv") == [("x/a.jpg", "007"), ("b c.jpg", "NA")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,label\na.jpg,cat", "no column of .* names images.*it has 'file', 'label'"),
        (b"path,label\na.jpg,cat\na,b.jpg,cat", "line 3.*3 cells"),
        (b"path,label\na.jpg,", "line 2: the label is empty"),
        (b'path,label\n"a.jpg,cat\nb.jpg,cat', "line 3"),
        (b"path,label,label\na.jpg,cat,dog", "2 columns named 'label'"),
        ("path,label\na.jpg,été".encode("utf-32"), "not UTF-8"),
        (b"path,label\n", "holds no images"),
        (b"", "is empty"),
    ],
)
def test_a_csv_that_cannot_be_read_names_the_cause(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(OpenSetError, match=message):
        found(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("name", "files", "label"),
    [
        ("MNIST", "{}", "7"),
        ("FashionMNIST", "{}", "Sneaker"),
        ("EMNIST", "emnist-balanced-{}", "7"),
    ],
)
def test_torchvision_sets_under_the_data_root(tmp_path, name, files, label):
    image = np.zeros((28, 28), np.uint8)
    image[0] = 255
    raw = tmp_path / name / "raw"
    raw.mkdir(parents=True)
    for part, count in (("train", 3), ("test" if name == "EMNIST" else "t10k", 2)):
        stored = image.T if name == "EMNIST" else image
        stem = raw / files.format(part)
        stem.with_name(f"{stem.name}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, count, 28, 28) + stored.tobytes() * count
        )
        stem.with_name(f"{stem.name}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, count) + b"\7" * count
        )
    train, test = (
        read_samples(f"torchvision:{name}", part, tmp_path) for part in ("train", "test")
    )
    assert (len(train), len(test), test[0].label) == (3, 2, label)
    assert np.array_equal(test[0].source, image)
