import shutil

import numpy as np
import pytest
from support import KNOWN, Blobs, known_rejected, same_weights, write_classes

import openset
from openset.runtime.messages import percent

RATE = 0.1


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    root = write_classes(tmp_path_factory.mktemp("field"), dict.fromkeys(KNOWN, 70), 5, light=0.5)
    return write_classes(root, {"pink": 30})


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("later"), dict.fromkeys(KNOWN, 200), 6, light=0.5)


@pytest.fixture(scope="module", params=["trained", "frozen"])
def models(request, model_file, photos, frozen, field):
    """A model, and the same after calibration in the field."""
    model = (
        openset.load(model_file) if request.param == "trained" else openset.train(photos, frozen)
    )
    return model, openset.calibrate(model, field, reject_rate=RATE)


def as_table(drawn):
    return tuple(column.numpy() for column in drawn)


def keeps_the_rate(model, later):
    return 0.02 < np.mean([p.label is None for p in model.predict(later)]) < 0.18


@pytest.mark.parametrize("threshold_only", [False, True])
def test_field_images_restore_the_rate(model, model_file, field, later, threshold_only):
    recalibrated = openset.calibrate(model, field, reject_rate=RATE, threshold_only=threshold_only)
    assert known_rejected(model, later) > 0.4
    assert keeps_the_rate(recalibrated, later)
    assert len(recalibrated.pipeline.calibration.scores) == 210
    assert same_weights(recalibrated.pipeline.head, model.pipeline.head) == threshold_only
    assert same_weights(model, openset.load(model_file, device="cpu"))
    assert openset.evaluate(recalibrated, field).metrics["n_known"] == 0


def test_fitting_on_the_field_catches_what_a_moved_threshold_lets_through(models, field, tmp_path):
    model, adapted = models
    moved = openset.calibrate(model, field, reject_rate=RATE, threshold_only=True)
    write_classes(tmp_path, {"pink": 40, "yellow": 40}, 7, light=0.5)
    caught = [np.mean([p.label is None for p in m.predict(tmp_path)]) for m in (moved, adapted)]
    assert caught[1] >= max(0.8, caught[0])


@pytest.mark.parametrize("counts", [{"yellow": 600}, dict.fromkeys(KNOWN, 200)], ids=str)
def test_learn_keeps_a_field_calibration(models, later, tmp_path, counts):
    models[1].save(tmp_path / "field.ckpt")
    learned = openset.learn(tmp_path / "field.ckpt", write_classes(tmp_path / "new", counts, 8))
    assert keeps_the_rate(learned.model, later)


@pytest.mark.parametrize("with_field_images", [False, True])
def test_train_from_keeps_a_field_calibration(
    models, photos, field, later, tmp_path, with_field_images
):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    for name in KNOWN if with_field_images else []:
        shutil.copytree(field / name, data / name, dirs_exist_ok=True)
    swapped = openset.train(data, source=models[1], head="knn")
    assert keeps_the_rate(swapped, later)
    assert len(swapped.pipeline.calibration.scores) == 210
    assert openset.evaluate(swapped, field).metrics["n_known"] == 0


def test_finetuning_frees_the_field_images_to_calibrate_again(models, photos, field, caplog):
    tuned = openset.train(photos, source=models[1], mode="finetune", training={"epochs": 1})
    assert "outdates the calibration on 210 examples" in caplog.text
    assert openset.info(openset.calibrate(tuned, field))["field_examples"] == 210


def test_finetuning_with_the_field_images_still_adapts_to_them(
    models, photos, field, later, tmp_path
):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    for name in KNOWN:
        shutil.copytree(field / name, data / name, dirs_exist_ok=True)
    tuned = openset.train(data, source=models[1], mode="finetune", training={"epochs": 1})
    assert openset.info(tuned)["splits"]["cross-validation"] == 210
    assert keeps_the_rate(tuned, later)
    unknown = write_classes(tmp_path / "unknown", {"pink": 40, "yellow": 40}, 7, light=0.5)
    without = openset.train(photos, source=models[1], mode="finetune", training={"epochs": 1})
    caught, in_two_steps = (
        np.mean([p.label is None for p in model.predict(unknown)])
        for model in (tuned, openset.calibrate(without, field))
    )
    assert caught > max(0.5, in_two_steps - 0.2)


@pytest.mark.parametrize("data", ["all", "field", "new"])
def test_int8_keeps_a_field_calibration(model, photos, field, later, tmp_path, data):
    sources = {"all": [photos / "train", field], "field": [field], "new": [photos / "test"]}[data]
    for source in sources:
        shutil.copytree(source, tmp_path / "data", dirs_exist_ok=True)
    calibrated = openset.calibrate(model, field, reject_rate=RATE, threshold_only=data != "field")
    openset.export(calibrated, tmp_path / "small.onnx", int8=True, data=tmp_path / "data")
    assert keeps_the_rate(openset.load(tmp_path / "small.onnx"), later)


def test_a_second_field_replaces_the_first(models, tmp_path):
    second = openset.calibrate(models[1], write_classes(tmp_path, dict.fromkeys(KNOWN, 30), 9))
    assert len(second.pipeline.calibration.scores) == openset.info(second)["field_examples"] == 90


@pytest.mark.parametrize("threshold_only", [False, True])
def test_each_class_keeps_its_last_field_also_through_learn(threshold_only):
    blobs, noisy = Blobs(spread=0.3), Blobs(spread=0.6)
    settings = {"reject_rate": RATE, "threshold_only": threshold_only}
    model = openset.train(as_table(blobs.draw([200] * 3)))
    model = openset.calibrate(model, as_table(noisy.draw([100] * 3)), **settings)
    model = openset.calibrate(model, as_table(blobs.draw([200])), **settings)
    for one in (model, openset.learn(model, as_table(blobs.draw([0, 0, 0, 5]))).model):
        assert keeps_the_rate(one, blobs.draw([600])[0].numpy())
        assert keeps_the_rate(one, noisy.draw([0, 300, 300])[0].numpy())


def test_classes_that_the_field_lacks_do_not_outvote_it():
    blobs = Blobs(spread=0.3)
    model = openset.train(as_table(blobs.draw([300] * 8)))
    blobs.spread = 3 * blobs.spread
    calibrated = openset.calibrate(model, as_table(blobs.draw([300])), reject_rate=RATE)
    assert keeps_the_rate(calibrated, blobs.draw([1000])[0].numpy())


@pytest.mark.parametrize("threshold_only", [False, True])
def test_a_published_rule_gives_way_for_good(model, photos, field, later, threshold_only):
    published = openset.train(photos, source=model, head="openmax", threshold="published")
    new = openset.calibrate(published, field, reject_rate=RATE, threshold_only=threshold_only)
    assert published.pipeline.head.task.published
    assert not new.record.task.published
    assert not new.pipeline.head.task.published
    assert keeps_the_rate(new, later)


def test_the_command_says_what_the_threshold_rests_on(run, model_file, field):
    outcome = run("calibrate", model_file, field, "-o", "new.ckpt", "--threshold-only")
    summary = openset.info("new.ckpt")
    low, high = summary["rate_range"]
    assert f"rests on {summary['independent_examples']} independent examples" in outcome.err
    assert f"between {percent(low)} and {percent(high)}" in outcome.err
    assert 0.02 < low < 0.05 < high < 0.09
    assert f"{percent(low)} to {percent(high)}" in run("info", "new.ckpt").out


def test_training_images_are_refused_and_the_test_part_is_not_read(model, photos):
    with pytest.raises(openset.OpenSetError, match="trained or calibrated on all 150"):
        openset.calibrate(model, photos)


def test_the_part_set_aside_for_evaluation_is_not_used_up(photos, frozen):
    model = openset.train(photos / "train", frozen, hold_out=1)
    with pytest.raises(openset.OpenSetError, match="give new ones"):
        openset.calibrate(model, photos / "train")
