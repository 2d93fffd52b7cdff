"""A refit is never worse for what it did not touch, and says what it changed."""

import numpy as np
import pytest
import torch
from support import KNOWN, Blobs, write_classes

import openset
from openset import OpenSetError


def table(blobs, counts):
    return tuple(column.numpy() for column in blobs.draw(counts))


def rejected(model, rows, rate=None):
    return np.mean([p.label is None for p in model.predict(rows, reject_rate=rate)])


def named(model, rows, labels):
    return np.mean(np.array([int(p.nearest) for p in model.predict(rows)]) == labels)


@pytest.fixture
def blobs():
    return Blobs(classes=20, features=8, spread=0.4)


@pytest.fixture(scope="module")
def first():
    """Three classes, and their new rows and those of six unknown classes."""
    blobs = Blobs(classes=20, features=8, spread=0.4)
    training = table(blobs, [200] * 3)
    known, unknown = table(blobs, [700] * 3), table(blobs, [0] * 14 + [200] * 6)[0]
    return openset.train(training), training, known, unknown


def assert_unharmed(new, first, classes=("0", "1", "2"), lost_catch=0.05, noise=0.015):
    old, _, (rows, labels), unknown = first
    untouched = np.isin(labels.astype(str), classes)
    rows, labels = rows[untouched], labels[untouched]
    unknown = unknown[[p.nearest in classes for p in old.predict(unknown)]]
    assert rejected(new, rows) == pytest.approx(rejected(old, rows), abs=noise)
    assert named(new, rows, labels) > named(old, rows, labels) - 0.01
    assert rejected(new, unknown) > rejected(old, unknown) - lost_catch


@pytest.mark.parametrize("counts", [[5], [5] * 10], ids=["one", "ten"])
def test_small_classes_keep_their_looseness(first, blobs, counts):
    blobs.generator.manual_seed(1)
    new = openset.learn(first[0], table(blobs, [0] * 3 + counts)).model
    assert_unharmed(new, first, lost_catch=0.05 * len(counts))
    rows, labels = table(blobs, [0] * 3 + [60] * len(counts))
    assert named(new, rows, labels) > 0.7
    assert rejected(new, rows) < 0.4


@pytest.mark.parametrize("spread", [0.05, 0.8], ids=["tight", "wide"])
def test_a_tight_or_wide_class_leaves_the_others_their_rate(first, blobs, spread):
    blobs.spread, blobs.centres[3] = torch.full((20,), spread), 3 * blobs.centres[3]
    new = openset.learn(first[0], table(blobs, [0, 0, 0, 400])).model
    rows = table(blobs, [0, 0, 0, 2000])[0]
    assert rejected(new, first[2][0]) == pytest.approx(rejected(first[0], first[2][0]), abs=0.015)
    for rate in (0.05, 0.2):
        assert rejected(new, rows, rate) == pytest.approx(rate * (spread > 0.4), rel=0.4, abs=0.01)


def joined(*tables):
    return tuple(map(np.concatenate, zip(*tables, strict=True)))


@pytest.mark.parametrize("count", [5, 12])
def test_a_small_class_in_the_training_data_keeps_its_looseness_too(first, blobs, count):
    assert_unharmed(openset.train(joined(first[1], table(blobs, [0, 0, 0, count]))), first)


def test_train_from_adds_classes_as_learn_does(first, blobs):
    blobs.spread = 1.5 * blobs.spread
    data = joined(first[1], table(blobs, [0] * 3 + [60] * 4))
    assert_unharmed(openset.train(data, source=first[0]), first, lost_catch=1)


def test_wider_examples_of_one_class_leave_the_others(first, blobs):
    blobs.spread = 1.3 * blobs.spread
    new = openset.learn(first[0], table(blobs, [300])).model
    assert_unharmed(new, first, ["1", "2"])
    rows = table(blobs, [1000])[0]
    assert rejected(new, rows) < 0.7 * rejected(first[0], rows)


def test_a_large_class_does_not_make_the_old_ones_thin(blobs):
    old = openset.train(table(blobs, [9] * 6))
    new = openset.learn(old, table(blobs, [0] * 6 + [200])).model
    assert openset.info(new)["independent_examples"] == 54


def test_a_wide_class_in_the_training_data_does_not_loosen_the_others():
    blobs = Blobs(classes=4, features=8, spread=[0.1, 0.1, 0.1, 0.4])
    model = openset.train(table(blobs, [300] * 4))
    calibrated = openset.calibrate(model, table(blobs, [400] * 2))
    for rows in np.split(table(blobs, [1000] * 4)[0], 4):
        assert 0.015 < rejected(model, rows) < 0.1
        assert 0.015 < rejected(calibrated, rows) < 0.1


@pytest.mark.parametrize("threshold_only", [False, True])
@pytest.mark.parametrize("count", [5, 200])
def test_calibrating_one_class_leaves_the_others(first, blobs, threshold_only, count):
    blobs.generator.manual_seed(1)
    blobs.spread = 1.3 * blobs.spread
    new = openset.calibrate(first[0], table(blobs, [count]), threshold_only=threshold_only)
    # A refit sets their threshold from their own 400 examples, where it had 600.
    assert_unharmed(new, first, ["1", "2"], noise=0.002 if threshold_only else 0.025)
    rows = table(blobs, [1000])[0]
    assert rejected(new, rows) < (0.1 if count > 5 else rejected(first[0], rows))


def many_looks(count, rng=np.random.default_rng(0)):  # noqa: B008
    centres = np.random.default_rng(1).normal(size=(3, 150, 8))
    labels = np.arange(count) % 3
    return rng.normal(centres[labels, rng.integers(150, size=count)], 0.35), labels


def test_a_refit_has_every_example(tmp_path):
    openset.train(many_looks(5400), output=tmp_path / "old.ckpt")
    learned, test = openset.learn(tmp_path / "old.ckpt", many_looks(3)), many_looks(3000)
    assert len(learned.model.stored) == 5403
    assert named(learned.model, *test) > named(openset.load(tmp_path / "old.ckpt"), *test) - 0.005


def test_past_the_limit_training_and_learning_say_so(monkeypatch, caplog):
    monkeypatch.setattr("openset.model.seen_examples.MIN_STORED_ROWS", 300)
    monkeypatch.setattr("openset.model.seen_examples.MAX_STORED_VALUES", 0)
    model = openset.train(many_looks(1200))
    assert "room for the embeddings of only 300 examples" in caplog.text
    learned = openset.learn(model, many_looks(3))
    assert "no room for the embeddings of 900 examples" in caplog.text
    before, after = learned.comparison[0]["named"]
    assert after < before - 0.05


def test_hard_examples_that_help_are_shown_as_helping(first, blobs):
    """Each model's own held-out examples would differ, and show this as a loss."""
    rows = table(blobs, [0] * 5 + [60])[0]
    learned = openset.learn(first[0], (rows, np.zeros(60, int)))
    earlier, given, catch = learned.comparison
    assert (earlier["examples"], given["examples"]) == (600, 60)
    assert given["named"] == pytest.approx((named(first[0], rows, 0), 1), abs=0.05)
    assert given["rejected"][0] == pytest.approx(rejected(first[0], rows))
    assert given["rejected"][1] < 0.3 < 0.8 < given["rejected"][0]
    before, after = learned.before["0"], learned.after["0"]
    assert before["held_out"] == after["held_out"] == 260
    assert after["rejected"] < before["rejected"] - 0.1
    assert catch["rejected"] == learned.catch
    assert learned.catch[0] == pytest.approx(openset.info(first[0])["verdict"]["catch"], abs=0.1)


def test_the_catch_shows_a_class_that_lets_unknowns_in(first, blobs):
    everywhere = 1.5 * blobs.noise(300).numpy()
    before, after = openset.learn(first[0], (everywhere, np.full(300, 9))).catch
    assert after < before - 0.3


def test_calibrate_shows_before_and_after(first, blobs, caplog):
    blobs.spread = 1.5 * blobs.spread
    rows, labels = table(blobs, [100] * 3)
    with caplog.at_level("INFO", "openset"):
        openset.calibrate(first[0], (rows, labels))
    assert f"rejected {round(100 * rejected(first[0], rows), 1):g}% -> " in caplog.text
    assert "Unknowns caught, estimated: " in caplog.text


@pytest.fixture(scope="module", params=["trained", "frozen"])
def taught(request, model_file, photos, frozen, tmp_path_factory):
    counts, colours = {"pink": 15, "red": 7, "unknown": 20}, {"unknown": "yellow"}
    lessons = write_classes(tmp_path_factory.mktemp("lessons"), counts, 3, colours)
    old = model_file if request.param == "trained" else openset.train(photos, frozen)
    return openset.learn(old, lessons).model, lessons


def sizes(model):
    summary = openset.info(model)
    return {n: c["examples"] for n, c in summary["classes"].items()}, summary["catch_all_examples"]


def test_train_from_keeps_what_was_learned(taught, photos):
    model = taught[0]
    for head in ("knn", "blend"):
        model = openset.train(photos, source=model, head=head)
        assert sizes(model) == ({"blue": 50, "green": 50, "pink": 15, "red": 57}, 20)
    assert [p.label for p in model.predict(photos / "test" / "pink")].count("pink") >= 15
    with pytest.raises(OpenSetError, match="on all 42"):
        openset.evaluate(model, taught[1])
    assert openset.train(photos, source=model, known=KNOWN).classes == KNOWN


def test_finetuning_needs_the_examples_that_were_learned(taught, photos):
    settings = {"source": taught[0], "mode": "finetune", "training": {"epochs": 1}}
    with pytest.raises(OpenSetError, match="would lose what that model learned of pink, red"):
        openset.train(photos, **settings)
    files = [*photos.glob("train/*/*"), *taught[1].glob("*/*")]
    tuned = openset.train((files, [file.parent.name for file in files]), **settings)
    assert sizes(tuned) == sizes(taught[0])


def test_a_few_images_do_not_replace_an_int8_exports_threshold(model, photos, tmp_path):
    few = write_classes(tmp_path / "few", {"red": 5, "pink": 10}, 4, light=0.5)
    changes = openset.export(model, tmp_path / "small.onnx", int8=True, data=few)
    small = openset.load(tmp_path / "small.onnx")
    assert small.lowest_rate == model.lowest_rate
    assert changes["caught_after"] == pytest.approx(changes["caught_before"], abs=0.11)
    pink = photos / "test" / "pink"
    assert rejected(small, pink) > rejected(model, pink) - 0.11


def test_evaluate_leaves_out_what_train_excluded(photos, frozen, tmp_path, caplog):
    files = sorted(photos.glob("train/*/*"))[::10]
    (tmp_path / "list.csv").write_text("\n".join(["input", *map(str, files)]))
    model = openset.train(photos / "train", frozen, hold_out=1, exclude=tmp_path / "list.csv")
    with caplog.at_level("INFO", "openset"):
        tested = {p.input for p in openset.evaluate(model, photos / "train").predictions}
    assert len(tested) > 50
    assert not tested & set(map(str, files))
    assert "15 examples that `train --exclude` listed" in caplog.text
