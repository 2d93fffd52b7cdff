import shutil

import numpy as np
import pytest
import torch
from support import KNOWN, ROOT, rows_in_record, write_classes

import openset
from openset import OpenSetError


@pytest.fixture(scope="module")
def old(photos, frozen):
    return openset.train(photos, frozen, class_rates={"blue": 0.3})


def labels(model, folder):
    return [prediction.label for prediction in model.predict(folder)]


def test_a_new_name_changes_no_verdict_and_lasts(model, photos, tmp_path):
    edited = openset.edit(model, rename={"blue": "zinc", "red": "blue"})
    edited.model.save(tmp_path / "m.ckpt")
    new, names = (
        openset.load(tmp_path / "m.ckpt"),
        {"blue": "zinc", "red": "blue", "green": "green"},
    )
    for was, now in zip(*(one.predict(photos / "test") for one in (model, new)), strict=True):
        assert (names[was.nearest], was.status) == (now.nearest, now.status)
    assert (new.history.parent, new.history.made_by) == (model.id, "edit")
    assert all(before == after for before, after in (r["rejected"] for r in edited.comparison))

    # The classes are no longer in the order of their names, and the trained layer has its own.
    more = write_classes(tmp_path / "more", {"zinc": 25}, 7, {"zinc": "blue"})
    pink = write_classes(tmp_path / "pink", {"pink": 15}, 8)
    for later in (openset.calibrate(new, more), openset.learn(new, pink).model):
        assert {p.nearest for p in later.predict(photos / "test/blue")} == {"zinc"}
        assert {p.nearest for p in later.predict(photos / "test/red")} == {"blue"}


def test_merging_and_removing_are_like_training_so(run, old, photos, frozen, tmp_path):
    old.save(tmp_path / "old.ckpt")
    outcome = run(
        "edit", "old.ckpt", "--merge", "blue, green=cool", "--remove", "red", "-o", "n.ckpt"
    )
    assert "Removed classes" in outcome.out
    new = openset.load(tmp_path / "n.ckpt")
    assert (new.classes, new.config.class_rates) == (["cool"], {"cool": 0.3})
    assert labels(new, photos / "test/red") == [None] * 20

    def files(*names):
        return [file for name in names for file in sorted((photos / "train" / name).iterdir())]

    plain = openset.calibrate(old, class_rates={"blue": None})
    merged = openset.edit(plain, merge={"cool": ["blue", "green"]}).model
    anew = openset.train({"cool": files("blue", "green"), "red": files("red")}, frozen)
    ours, theirs = ([p.score for p in one.predict(photos / "test")] for one in (merged, anew))
    assert np.corrcoef(np.argsort(np.argsort([ours, theirs])))[0, 1] > 0.9


def test_dropped_examples_leave_no_embedding(old, model, photos):
    new = openset.edit(old, remove="blue", negatives=False).model
    assert (new.task.catch_all, len(new.stored), new.config.class_rates) == (False, 100, {})
    with pytest.raises(OpenSetError, match="would flatter it"):  # its network trained on them
        openset.evaluate(
            openset.edit(model, remove="blue", negatives=False).model, photos / "train"
        )
    back = openset.learn(new, {"blue": sorted((photos / "train/blue").iterdir())}).model
    assert labels(back, photos / "test/blue").count("blue") >= 16


def numbers_in(value):
    if isinstance(value, dict):
        return b"".join(map(numbers_in, value.values()))
    return bytes(value.untyped_storage().tolist()) if isinstance(value, torch.Tensor) else b""


def test_a_forgotten_example_leaves_nothing_in_the_file(photos, frozen, tmp_path):
    old = openset.train(photos, frozen, head="knn", output=tmp_path / "old.ckpt")
    (row,) = rows_in_record(old, [file := photos / "train/red/0-0.png"])
    record, copy = old.examples, shutil.copy(file, tmp_path / "copy.png")
    traces = [record.embeddings[row], record.fingerprints[row], *record.hashes[row]]
    (new := openset.edit(old, forget=copy).model).save(tmp_path / "new.ckpt")
    before, after = (numbers_in(torch.load(tmp_path / f"{name}.ckpt")) for name in ("old", "new"))
    for trace in (one.numpy().tobytes() for one in traces):
        assert trace in before
        assert trace not in after
    assert len(new.pipeline.head.references) == len(old.pipeline.head.references) - 1


def test_forgetting_names_the_trace_in_a_trained_network(model, photos, caplog):
    new = openset.edit(model, forget=sorted((photos / "train/red").iterdir())[:10]).model
    assert len(new.examples) == len(model.examples) - 10
    assert "weights still hold their trace" in caplog.text
    assert torch.equal(new.pipeline.head.linear.weight, model.pipeline.head.linear.weight)


def test_an_early_format_forgets_an_embedding_that_has_no_hash(tmp_path):
    data = write_classes(tmp_path, dict.fromkeys(KNOWN, 50), suffix=".bmp")
    old = openset.load(ROOT / "tests/model/released/format-1-frozen.ckpt", device="cpu")
    new = openset.edit(old, forget=data / "blue/0-0.bmp").model
    assert len(new.stored) == len(old.stored) - 1


def test_a_tables_rows_are_forgotten_corrected_and_known_under_a_new_name():
    rows = np.random.default_rng(0).normal(size=(60, 3)) + np.repeat([0, 9], 30)[:, None]
    old = openset.train((rows, ["a"] * 30 + ["b"] * 30))
    assert len(openset.edit(old, forget=rows[:2]).model.stored) == 58
    new = openset.edit(old, rename={"a": "z"}).model
    with pytest.raises(OpenSetError, match="would flatter it"):
        openset.evaluate(new, (rows[::2], ["z"] * 15 + ["b"] * 15))
    corrected = openset.learn(new, (rows[:20], ["z"] * 16 + ["b"] * 4))
    assert (corrected.relabelled, corrected.model.examples.class_sizes(2)) == (4, [26, 34])


def test_learn_corrects_a_label(run, photos, frozen, tmp_path):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    wrong = write_classes(data, {"red": 12}, 9, {"red": "pink"}).glob("red/9-*")
    openset.train(data, frozen, output=tmp_path / "old.ckpt")
    (tmp_path / "right/pink").mkdir(parents=True)
    for file in wrong:
        shutil.copy(file, tmp_path / "right/pink")
    shutil.copytree(data / "blue", tmp_path / "right/blue")
    assert "Relabelled 12 examples" in run("learn", "old.ckpt", "right", "-o", "new.ckpt").err
    new = openset.load("new.ckpt")
    sizes = {name: one["examples"] for name, one in openset.info(new)["classes"].items()}
    assert sizes == {"blue": 50, "green": 50, "pink": 12, "red": 50}
    assert labels(new, photos / "test/pink").count("pink") >= 16

    negatives = openset.learn(openset.load("old.ckpt"), {"unknown": [*data.glob("red/9-*")]})
    assert (negatives.relabelled, negatives.model.task.catch_all) == (12, True)
    again = openset.learn(negatives.model, "right").model
    assert (again.classes, again.task.catch_all) == (new.classes, False)
    with pytest.raises(OpenSetError, match="no example of blue"):
        openset.learn(new, {"green": sorted((data / "blue").iterdir())})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "at least one of"),
        (["--rename", "blue"], "OLD=NEW"),
        (["--rename", "purple=x"], "the model has no class 'purple'"),
        (["--rename", "blue=red"], "name both in one --merge"),
        (["--rename", "blue=Unknown"], "--remove"),
        (["--rename", "blue=a", "--remove", "blue"], "named twice"),
        (["--merge", "blue=a"], "two classes or more"),
        ([word for name in KNOWN for word in ("--remove", name)], "no class"),
        (["--forget", "{}/test/red"], "has no example"),
        (["--forget", "{}/train/red"], "remove the class instead"),
    ],
)
def test_refusals(run, model_file, photos, tmp_path, flags, message):
    outcome = run("edit", model_file, *(flag.format(photos) for flag in flags), "-o", "n.ckpt")
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "n.ckpt").exists()
