"""What one command learns about an example, no later command forgets."""

import numpy as np
import pytest
import torch
from support import KNOWN, TINY, Blobs, rows_in_record, write_classes, write_list

import openset
from openset import OpenSetError
from openset.data.splits import Origin, Role
from openset.model.seen_examples import SeenExamples
from openset.stages.examples import Examples
from openset.stages.fitting import _folds


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr("openset.model.seen_examples.MIN_STORED_ROWS", 3600)
    monkeypatch.setattr("openset.model.seen_examples.MAX_STORED_VALUES", 0)


def test_weights_undo_the_sampling_however_often_it_is_done():
    rows, labels = Blobs().draw([5000, 40, 700])
    origins = np.where(np.arange(5740) < 30, Origin.FIELD, Origin.TRAINING)
    examples = Examples.of(rows, labels, np.arange(5740), Role.CROSS, origins)
    record = SeenExamples.of_embeddings(examples).capped(0, 1800)
    twice = SeenExamples.join([record, record]).capped(1, 1800)
    assert (len(record), len(record.embedded)) == (5740, 1800)
    assert (record.class_sizes(3), twice.class_sizes(3)) == ([5000, 40, 700], [10_000, 80, 1400])
    assert (record.embedded.origins == Origin.FIELD).sum() == 30
    assert torch.equal(twice.embedded.embeddings, rows[twice.embedded.groups])


def test_learn_keeps_the_mix_of_classes(little_room):
    """The large class is the hard one, and the file stores a fraction of it."""
    blobs = Blobs(classes=6, spread=[1.0, 0.3, 0.3, 0.3, 0.3, 0.3], features=6)
    blobs.centres *= 5
    rows, labels = blobs.draw([12_000, 600, 600, 600, 600])
    model = openset.train((rows.numpy(), labels.numpy()), head="blend", filter="none")
    rows, labels = blobs.draw([0] * 5 + [100])
    learned = openset.learn(model, (rows.numpy(), labels.numpy())).model
    rows, _ = blobs.draw([6000, 300, 300, 300, 300, 50])
    assert len(learned.stored) < 4000
    assert openset.info(learned)["classes"]["0"]["examples"] == 12_000
    assert 0.03 < np.mean([p.label is None for p in learned.predict(rows.numpy())]) < 0.07


def patients(folder, seed, names, colours=KNOWN):
    """Two images of each colour for each patient."""
    files = sorted(write_classes(folder, dict.fromkeys(colours, 2 * len(names)), seed).glob("*/*"))
    return write_list(folder / "list.csv", files, np.resize(names, len(files))), files


@pytest.mark.parametrize("command", ["learn", "calibrate"])
def test_a_patient_is_in_one_fold_with_their_earlier_images(frozen, tmp_path, command):
    first, _ = patients(tmp_path / "first", 0, range(20))
    openset.train(first, frozen, output=tmp_path / "model.ckpt")
    later, _ = patients(tmp_path / "later", 1, range(10, 30))
    result = getattr(openset, command)(tmp_path / "model.ckpt", later)
    model = getattr(result, "model", result)
    stored = model.stored
    assert (len(stored), len(stored.groups.unique())) == (240, 30)
    assert len(torch.stack([stored.groups, _folds(model.pipeline, stored)]).T.unique(dim=0)) == 30
    assert openset.info(model)["independent_examples"] == {"learn": 30, "calibrate": 20}[command]


def test_a_patient_that_the_backbone_trained_on_never_sets_the_threshold(tmp_path):
    first, files = patients(tmp_path / "first", 0, range(20))
    model = openset.train(first, TINY)
    roles = model.examples.roles[rows_in_record(model, files[:20])]
    trained_on = np.flatnonzero(roles == Role.FIT)

    later, _ = patients(tmp_path / "later", 1, [*trained_on, 100, 101, 102])
    for only in (False, True):
        calibrated = openset.calibrate(model, later, threshold_only=only)
        assert len(calibrated.pipeline.calibration.scores) == 3 * 6
    learned = openset.learn(model, later).model
    assert learned.pipeline.calibration.independent_examples == 3 + sum(roles == Role.HELD_OUT)

    known_only, _ = patients(tmp_path / "known", 2, trained_on)
    for only in (False, True):
        with pytest.raises(OpenSetError, match=r"group that the backbone|groups that the model"):
            openset.calibrate(model, known_only, threshold_only=only)
    # Their earlier images need not be in the data for `--from` to know them.
    reused = openset.train(later, source=model)
    assert reused.pipeline.calibration.independent_examples == 3


def test_a_patient_set_aside_for_evaluation_stays_there(frozen, tmp_path, caplog):
    first, files = patients(tmp_path / "first", 0, range(20))
    model = openset.train(first, frozen, known=["blue", "green"])
    aside = (model.examples.roles[rows_in_record(model, files[:20])] == Role.SET_ASIDE).sum()
    learned = openset.learn(model, first)
    assert learned.after["red"]["examples"] == 40 - 2 * aside < 40
    assert "set aside for `evaluate`" in caplog.text
    assert openset.evaluate(learned.model, first).metrics["n_known"] == 6 * aside
    assert "may flatter" not in caplog.text

    openset.evaluate(model, patients(tmp_path / "later", 1, range(20))[0])
    assert "other examples of these groups, which may flatter it: p" in caplog.text


def test_patients_are_remembered_when_their_images_come_again_as_folders(frozen, tmp_path):
    first, files = patients(tmp_path / "first", 0, range(20))
    model = openset.train(first, frozen)
    again = openset.train(tmp_path / "first", source=model, head="knn")
    assert torch.equal(*(m.examples.groups[rows_in_record(m, files)] for m in (model, again)))


def test_a_patient_with_field_examples_is_not_set_aside(frozen, tmp_path):
    first, _ = patients(tmp_path / "first", 0, range(20))
    later, _ = patients(tmp_path / "later", 1, range(10))
    calibrated = openset.calibrate(openset.train(first, frozen), later)
    record = openset.train(first, source=calibrated, hold_out=1).examples
    assert not record.used.all()
    assert not torch.isin(record.groups[~record.used], record.groups[record.used]).any()
