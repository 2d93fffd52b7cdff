import csv
import shutil

import numpy as np
import pytest
import torch
from support import COLOURS, KNOWN, NO_AUGMENTATION, TINY, picture, same_weights, write_classes

import openset
from openset import OpenSetError
from openset.data.splits import Role


def test_a_seed_reproduces_a_run(photos):
    first, again, other = (
        openset.train(photos, TINY, seed=s, training={"epochs": 2}) for s in (1, 1, 2)
    )
    assert same_weights(first, again)
    assert not same_weights(first.encoder, other.encoder)


def test_the_splits_are_disjoint_and_complete(model):
    splits = openset.info(model)["splits"]
    assert splits.keys() == {"train", "calibration"}
    assert sum(splits.values()) == len(model.examples.hashes[:, 0].unique()) == 150
    assert len(model.pipeline.calibration.scores) == splits["calibration"]


def test_the_csv_logger_and_the_model_hold_the_curves(photos, tmp_path):
    model = openset.train(photos, TINY, output=tmp_path / "model.ckpt", training={"epochs": 12})
    (log,) = tmp_path.glob("model.ckpt.run/*/metrics.csv")
    logged = [
        float(r["val_loss"]) for r in csv.DictReader(log.read_text().splitlines()) if r["val_loss"]
    ]
    assert logged == pytest.approx([point["val_loss"] for point in model.history.curves])
    assert model.history.curves[-1]["train_loss"] < model.history.curves[0]["train_loss"] / 2


def test_tensorboard_by_config(photos, frozen, tmp_path):
    openset.train(photos, frozen, output=tmp_path / "m.ckpt", training={"logger": "tensorboard"})
    assert list(tmp_path.glob("m.ckpt.run/*/events.*"))


@pytest.mark.parametrize(("mode", "changes"), [("frozen", False), ("finetune", True)])
def test_only_finetuning_changes_pretrained_weights(photos, frozen, mode, changes):
    model = openset.train(photos, frozen, mode=mode)
    start = torch.load(frozen["weights"])
    assert (
        any(not torch.equal(start[n], t) for n, t in model.encoder.backbone.state_dict().items())
        == changes
    )
    assert (model.encoder.backbone[0].weight - start["0.weight"]).abs().max() < 0.01
    assert openset.evaluate(model, photos).metrics["closed_accuracy"] > 0.9


def test_keep_best_restores_the_epoch_of_the_lowest_validation_loss(tmp_path):
    # Labels that mean nothing make the validation loss rise as the network learns them.
    write_classes(tmp_path, {"a": 40, "b": 40}, colours={"a": "red", "b": "red"})
    training = {"epochs": 20, "keep": "best", "validation_share": 0.3}
    model = openset.train(tmp_path, TINY, training=training, augment=NO_AUGMENTATION)
    losses = [point["val_loss"] for point in model.history.curves]
    rows = model.stored[model.stored.roles == Role.TUNE]
    head = model.pipeline.head
    loss = head.loss(head.linear(rows.embeddings), rows.labels).detach()
    assert min(losses) < losses[-1]
    assert np.mean([loss[rows.labels == c].mean() for c in (0, 1)]) == pytest.approx(
        min(losses), abs=1e-4
    )


@pytest.mark.device
def test_swapping_the_head_keeps_backbone_split_and_classes(model, photos, tmp_path):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    write_classes(data, {"yellow": 10})
    swapped = openset.train(data, source=model, head="doc", filter="lof", seed=5)
    assert swapped.classes == model.classes
    assert same_weights(swapped.encoder, model.encoder)
    assert torch.equal(swapped.examples.hashes, model.examples.hashes)
    assert torch.equal(swapped.examples.roles, model.examples.roles)
    assert openset.evaluate(swapped, photos).metrics["closed_accuracy"] > 0.9
    same_loss = openset.train(photos, source=model, head="openmax", threshold="published")
    assert same_weights(same_loss.pipeline.head.linear, model.pipeline.head.linear)
    assert not same_weights(swapped.pipeline.head.linear, model.pipeline.head.linear)


@pytest.mark.parametrize(
    "settings", [{"known": ["red"]}, {"backbone": "resnet18"}, {"image_size": 32}]
)
def test_what_comes_with_a_reused_backbone_cannot_change(model, photos, settings):
    with pytest.raises(OpenSetError, match="leave out"):
        openset.train(photos, settings, source=model)


def test_holding_classes_out_sets_a_test_part_aside(photos, frozen):
    model = openset.train(photos / "train", frozen, hold_out=1)
    metrics = openset.evaluate(model, photos / "train").metrics
    assert sorted(model.classes + model.history.unknown_classes) == KNOWN
    assert metrics["n_unknown"] == 50
    assert 10 < metrics["n_known"] == openset.info(model)["splits"]["test"] < 35


@pytest.mark.parametrize(("folder", "settings"), [("UNKNOWN", {}), ("junk", {"catch_all": "junk"})])
@pytest.mark.parametrize("mode", ["frozen", "scratch"])
def test_the_catch_all(tmp_path, frozen, folder, settings, mode):
    write_classes(tmp_path, {"red": 60, "green": 60, folder: 12}, colours={folder: "blue"})
    model = openset.train(tmp_path, frozen if mode == "frozen" else TINY, **settings)
    rng = np.random.default_rng(9)
    assert model.classes == ["green", "red"]
    stages = [p.rejected_by for p in model.predict([picture("blue", rng) for _ in range(30)])]
    assert stages.count("catch-all") >= 25


def test_a_single_class(photos, frozen):
    model = openset.train(photos, frozen, known=["green"], head="softmax")
    assert openset.evaluate(model, photos).metrics["auroc"] > 0.8


def test_a_single_class_from_scratch_learns_which_way_is_up():
    rng = np.random.default_rng(0)

    def upright(colours):
        """The colour lies at the top. Without a top, turns would train the network on noise."""
        pictures = rng.normal(128, 25, (len(colours), 24, 24, 3))
        for pixels, colour in zip(pictures, colours, strict=True):
            left = rng.integers(9)
            pixels[: rng.integers(8, 13), left : left + 16] += rng.normal(COLOURS[colour], 8) - 128
        return pictures.clip(0, 255).astype(np.uint8), colours

    model = openset.train(upright(["green"] * 50), TINY, head="softmax")
    assert model.history.curves[-1]["train_accuracy"] > 0.5
    assert openset.evaluate(model, upright([*KNOWN, "pink"] * 20)).metrics["auroc"] > 0.8


@pytest.mark.parametrize("mode", ["frozen", "scratch"])
def test_small_classes_are_named_and_not_drowned(tmp_path, frozen, photos, caplog, mode):
    write_classes(tmp_path, {"red": 400, "green": 6, "blue": 2, "yellow": 1, "black": 0}, seed=3)
    model = openset.train(tmp_path, frozen if mode == "frozen" else TINY)
    assert model.classes == ["blue", "green", "red", "yellow"]
    assert "blue (2), green (6), yellow (1)" in caplog.text
    assert "empty class folders: black" in caplog.text
    assert np.mean([p.nearest == "green" for p in model.predict(photos / "test" / "green")]) > 0.8


def test_fewer_images_than_a_batch_or_than_the_rate_needs(tmp_path, caplog):
    model = openset.train(write_classes(tmp_path, {"red": 3, "green": 2}), TINY)
    assert "the lowest rate that it can keep" in caplog.text
    assert model.reject_rate == pytest.approx(1 / 3)


def test_nothing_to_hold_out_is_refused(tmp_path):
    with pytest.raises(OpenSetError, match="too few examples"):
        openset.train(write_classes(tmp_path, {"red": 1, "green": 1}), TINY)


def test_divergence_is_reported(photos):
    with pytest.raises(OpenSetError, match="learning_rate"):
        openset.train(photos, TINY, training={"learning_rate": 1e30})


def test_the_weights_named_in_a_config_are_never_the_output(photos, frozen, tmp_path):
    weights = shutil.copy(frozen["weights"], tmp_path / "weights.pt")
    with pytest.raises(OpenSetError, match="is an input"):
        openset.train(photos, {**frozen, "weights": weights}, output=weights, force=True)


def test_the_filter_comes_back_with_a_calibrated_threshold(photos, frozen):
    published = openset.train(photos, frozen, head="doc", threshold="published")
    assert openset.train(photos, source=published).config.filter == "none"
    assert openset.train(photos, source=published, head="blend").config.filter == "lof"


def test_options_that_no_method_reads_are_named(photos, frozen, caplog):
    openset.train(photos, frozen, custom={"blend": {"penalty": 1}})
    assert "ignores blend" in caplog.text
