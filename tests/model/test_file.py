import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits
from support import DIGITS_MODEL, same_weights

import openset
from openset import OpenSetError


def test_a_saved_model_comes_back_whole(model, photos, tmp_path):
    model.save(tmp_path / "copy.ckpt")
    copy = openset.load(tmp_path / "copy.ckpt", device="cpu")
    assert same_weights(copy, model)
    assert openset.info(copy) == openset.info(model)
    assert copy.history.curves == model.history.curves != []
    assert torch.equal(copy.examples.embeddings, model.examples.embeddings)
    assert copy.predict(photos / "test") == model.predict(photos / "test")


def test_the_shipped_model_of_format_1_opens():
    assert torch.load(DIGITS_MODEL, weights_only=True)["openset"]["format"] == 1
    digits = load_digits()
    predictions = openset.load(DIGITS_MODEL).predict(digits.images[:500] / 16)
    pairs = list(zip(predictions, digits.target, strict=False))
    known = [p.label == str(digit) for p, digit in pairs if digit < 6]
    unknown = [p.status == "unknown" for p, digit in pairs if digit >= 6]
    assert sum(known) > 0.9 * len(known)
    assert sum(unknown) > 0.6 * len(unknown)
    assert openset.OpenSetModule.load_from_checkpoint(DIGITS_MODEL).model.classes == list("012345")


def test_a_model_of_format_1_keeps_its_scores_also_when_saved_again(tmp_path):
    as_format_1_scored = [1.655, 0.425, 1.525, 0.096, 0.345, 5.702, 7.197, 11.597, 6.182, 5.468]
    openset.load(DIGITS_MODEL).save(tmp_path / "copy.ckpt")
    for path in (DIGITS_MODEL, tmp_path / "copy.ckpt"):
        predictions = openset.load(path, device="cpu").predict(load_digits().images[:10] / 16)
        assert [p.score for p in predictions] == pytest.approx(as_format_1_scored, abs=5e-3)


def test_loading_needs_no_lightning(model_file, photos):
    program = (
        "import sys, openset; openset.load(sys.argv[1]).predict(sys.argv[2]);"
        "print([name for name in sys.modules if 'lightning' in name])"
    )
    command = [sys.executable, "-c", program, model_file, photos / "test" / "red"]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_the_file_holds_no_path(photos, frozen, tmp_path):
    openset.train(photos, frozen).save(tmp_path / "model.ckpt")
    content = (tmp_path / "model.ckpt").read_bytes()
    assert str(photos.parent).encode() not in content


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "load",
    [openset.load, lambda p: openset.OpenSetModule.load_from_checkpoint(p, weights_only=False)],
)
def test_a_pickled_object_is_refused_and_never_runs(tmp_path, load):
    torch.save({"openset": Trap(tmp_path / "ran")}, tmp_path / "model.ckpt")
    with pytest.raises(OpenSetError, match="pickled objects"):
        load(tmp_path / "model.ckpt")
    assert not (tmp_path / "ran").exists()


def flip_a_byte(content):
    middle = len(content) // 2
    return (
        content[:middle]
        + bytes(byte ^ 1 for byte in content[middle : middle + 200])
        + content[middle + 200 :]
    )


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"text", flip_a_byte]
)
def test_damaged_files_are_refused(model_file, tmp_path, damage):
    (tmp_path / "model.ckpt").write_bytes(damage(model_file.read_bytes()))
    with pytest.raises(OpenSetError, match=r"truncated|damaged"):
        openset.load(tmp_path / "model.ckpt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.pop("openset"), "not an openset model"),
        (lambda file: file["openset"].update(format=99), "upgrade openset"),
        (lambda file: file["state_dict"].popitem(), "damaged"),
        (lambda file: file["openset"].pop("classes"), "damaged"),
        (lambda file: file["openset"]["classes"].pop(), "classes do not match"),
        (lambda file: file["openset"]["task"].update(seed="x"), "task.seed"),
        (lambda file: file["openset"]["examples"].update(roles=torch.ones(2)), "differ in length"),
        (lambda file: file["openset"]["config"].update(backbone="local-dir:x"), "no backbone"),
    ],
)
def test_foreign_and_newer_files_are_refused(model_file, tmp_path, change, message):
    checkpoint = torch.load(model_file, weights_only=True)
    change(checkpoint)
    torch.save(checkpoint, tmp_path / "model.ckpt")
    with pytest.raises(OpenSetError, match=message):
        openset.load(tmp_path / "model.ckpt")


def test_a_failed_write_leaves_the_earlier_file_whole(model, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "model.ckpt").write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OpenSetError, match=os.strerror(errno.EFBIG)):
            model.save(tmp_path / "model.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_it_stores_no_section_of_an_unused_method_unless_the_user_set_it(photos, frozen, tmp_path):
    openset.train(photos, frozen, output=tmp_path / "m.ckpt", openmax={"tail": 7})
    stored = torch.load(tmp_path / "m.ckpt", weights_only=True)["openset"]["config"]
    assert {"blend", "lof", "openmax"} <= set(stored)
    assert not {"softmax", "doc", "knn", "iforest"} & set(stored)
    assert openset.load(tmp_path / "m.ckpt").config.openmax.tail == 7
