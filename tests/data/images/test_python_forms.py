"""Every way in which a program may hold labelled images, through every function."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import KNOWN, TINY, same_weights, write_classes
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import openset
from openset import OpenSetError


def arrays(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def by_class(paths, labels):
    return {name: [p for p in paths if Path(p).parent.name == name] for name in sorted({*labels})}


def numbered(paths, labels):
    classes, numbers = np.unique(labels, return_inverse=True)
    data = TensorDataset(torch.from_numpy(arrays(paths)).permute(0, 3, 1, 2), torch.tensor(numbers))
    data.classes = classes.tolist()
    return data


def as_zip(paths, labels):
    root = Path(paths[0]).parents[1]
    return shutil.make_archive(root, "zip", root)


FORMS = {
    "paths and labels": lambda p, y: (p, y),
    "numpy": lambda p, y: (np.array(p), np.array(y)),
    "pairs": lambda p, y: zip(map(Path, p), y, strict=True),
    "series": lambda p, y: (pd.Series(p), pd.Series(y, dtype="category")),
    "series by path": lambda p, y: pd.Series(y, index=p),
    "frame": lambda p, y: pd.DataFrame({"class": y, "filename": p}, index=range(7, 7 + len(p))),
    "columns": lambda p, y: {"path": p, "label": y},
    "columns of pictures": lambda p, y: {"image": [*map(Image.open, p)], "label": y},
    "records": lambda p, y: [{"image": a, "label": b} for a, b in zip(p, y, strict=True)],
    "by class": by_class,
    "bytes": lambda p, y: ([Path(one).read_bytes() for one in p], y),
    "open files": lambda p, y: ([io.BytesIO(Path(one).read_bytes()) for one in p], y),
    "array": lambda p, y: (arrays(p), y),
    "image folder": lambda p, y: ImageFolder(Path(p[0]).parents[1]),
    "subset": lambda p, y: Subset(ImageFolder(Path(p[0]).parents[1]), range(len(p))),
    "joined": lambda p, y: (
        Subset(whole := ImageFolder(Path(p[0]).parents[1]), range(5))
        + Subset(whole, range(5, len(p)))
    ),
    "labels as a column": lambda p, y: (arrays(p), np.array(y)[:, None]),
    "data set": numbered,
    "loader": lambda p, y: DataLoader(numbered(p, y), 7),
    "zip": as_zip,
}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    root = tmp_path_factory.mktemp("forms")
    write_classes(root / "first", dict.fromkeys(KNOWN, 9))
    write_classes(root / "later", dict.fromkeys([*KNOWN, "pink"], 8), seed=1)
    return root / "first", root / "later"


def outcomes(first, later, settings):
    model = openset.train(first(), settings)
    made = [model, openset.calibrate(model, later()), openset.learn(model, later()).model]
    verdicts = [(p.label, p.score) for p in model.predict(later())]
    return made, openset.evaluate(model, later()).metrics, verdicts


@pytest.fixture(scope="module")
def expected(parts, frozen):
    return outcomes(*(lambda part=part: part for part in parts), frozen)


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_what_the_folder_gives(form, parts, frozen, expected):
    def maker(folder):
        files = sorted(folder.glob("*/*"))
        return lambda: FORMS[form]([*map(str, files)], [file.parent.name for file in files])

    models, metrics, verdicts = outcomes(*map(maker, parts), frozen)
    assert (metrics, verdicts) == expected[1:]
    for model, wanted in zip(models, expected[0], strict=True):
        assert (model.classes, same_weights(model, wanted)) == (wanted.classes, True)


def test_the_label_of_a_frame_that_only_lists_images(parts, frozen):
    files = sorted(parts[0].glob("*/*"))
    frame = pd.DataFrame({"photo": files, "colour": [file.parent.name for file in files]})
    known = np.unique(frame["colour"])[:2]
    assert openset.train(frame, frozen, label="colour", known=known).classes == KNOWN[:2]
    ranked = openset.compare(frame, frozen, heads=["knn"], filters=["none"], splits=known[None])
    assert ranked["splits"] == [KNOWN[:2]]


def test_labels_that_also_name_folders(model, parts, monkeypatch):
    monkeypatch.chdir(parts[0])
    given = {"image": ["red/0-0.png", "blue/0-0.png"], "kind": ["red", "blue"]}
    assert len(model.predict(given)) == 2
    assert model.predict("x" * 300 + ".jpg")[0].status == "error"


def test_single_inputs(model, parts):
    path = next(parts[0].glob("red/*"))
    with path.open("rb") as file:
        forms = [path.read_bytes(), file, file, pd.Series([path]), np.array([str(path)])]
        assert {model.predict(one)[0].score for one in forms} == {model.predict(path)[0].score}
    with pytest.raises(OpenSetError, match="must be open"):
        model.predict(file)


@pytest.mark.parametrize("wrong", [None, 7, [1, 2], [[1, 2, 3]], {"a": 1}, object()])
def test_a_wrong_argument_lists_the_forms(model, wrong):
    for call in (model.predict, openset.train, lambda data: openset.evaluate(model, data)):
        with pytest.raises(OpenSetError, match=r"\(images, labels\)"):
            call(wrong)


def test_labels_that_are_missing_or_too_few(parts):
    files = sorted(parts[0].glob("*/*"))
    with pytest.raises(OpenSetError, match="have no labels"):
        openset.train(files, TINY)
    with pytest.raises(OpenSetError, match="27 images, but 3 labels"):
        openset.train((files, KNOWN), TINY)
    with pytest.raises(OpenSetError, match=r"\(inputs, labels\)"):
        openset.train(files, KNOWN * 9)


def test_three_planes_are_three_images_to_a_model_of_grey_ones(parts, frozen, model):
    files = sorted(parts[0].glob("*/*"))
    grey = arrays(files)[..., 0]
    of_grey = openset.train((grey, [file.parent.name for file in files]), frozen)
    assert [len(of_grey.predict(given)) for given in (grey[:3], grey[:2], [grey[:3]])] == [3, 2, 1]
    assert len(model.predict(grey[:3])) == 1
