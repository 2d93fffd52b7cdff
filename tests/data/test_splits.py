import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import TINY, picture, rows_in_record, write_classes

import openset
from openset.data.splits import (
    NEVER_HELD_OUT,
    Role,
    assign_folds,
    balanced_sample,
    split_for_training,
)

# Groups may span classes, as a patient's images do.
ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 40)), min_size=1, max_size=150)
ROWS = ROWS.map(lambda rows: np.array(rows).T)
RNG = st.integers(0, 99).map(np.random.default_rng)


def groups_are_whole(groups, parts):
    return all(len(set(parts[groups == group])) == 1 for group in set(groups))


@given(ROWS, RNG, st.floats(0.01, 0.3))
def test_a_training_split_keeps_groups_whole_and_every_class_in_training(rows, rng, share):
    labels, groups = rows
    roles = split_for_training(labels, groups, share, share, 0.05, rng)
    assert groups_are_whole(groups, roles)
    assert set(labels[roles == Role.FIT]) == set(labels)


@given(ROWS, RNG, st.integers(2, 6))
def test_folds_keep_groups_whole_and_every_class_in_every_fit(rows, rng, count):
    labels, groups = rows
    eligible = rng.random(len(labels)) < 0.9
    folds = assign_folds(labels, groups, eligible, count, rng)
    assert groups_are_whole(groups, folds)
    assert (folds[~eligible] == NEVER_HELD_OUT).all()
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(count))


@given(ROWS, RNG, st.integers(5, 200))
def test_a_balanced_sample_takes_from_the_largest_classes(rows, rng, most):
    labels, _ = rows
    sample = balanced_sample(labels, most, rng)
    sizes, kept = np.bincount(labels), np.bincount(labels[sample])
    assert len(set(sample)) == min(most, len(labels))
    assert ((kept == sizes) | (kept >= kept.max() - 1)).all()


def test_independent_rows_are_split_by_the_share():
    labels = np.arange(3000) % 3
    roles = split_for_training(labels, np.arange(3000), 0.1, 0.1, 0.05, np.random.default_rng(0))
    assert np.bincount(labels[roles == Role.HELD_OUT]).tolist() == [100] * 3
    assert np.bincount(labels[roles == Role.TUNE]).tolist() == [90] * 3


@pytest.mark.parametrize(("count", "held_out"), [(3000, 600), (60_000, 2000)])
def test_by_default_a_fifth_calibrates_until_that_is_enough(count, held_out):
    rows = np.arange(count)
    roles = split_for_training(rows % 4, rows, None, 0, 0.05, np.random.default_rng(0))
    assert [(roles == role).sum() for role in (Role.HELD_OUT, Role.TUNE)] == [held_out, 0]


@pytest.mark.parametrize(("classes", "size"), [(6, 40), (10, 30), (20, 15), (8, 35)])
def test_rounding_never_leaves_a_group_too_few_for_the_rate(classes, size):
    labels = np.arange(classes * size) // size
    groups = np.arange(len(labels)) - (np.arange(len(labels)) % 10 == 1)
    for seed in range(20):
        roles = split_for_training(labels, groups, 0.1, 0, 0.05, np.random.default_rng(seed))
        assert 59 <= len(set(groups[roles == Role.HELD_OUT])) <= 80


def splits_of(model, files):
    return model.examples.roles[rows_in_record(model, files)].numpy()


@pytest.mark.parametrize("mode", ["scratch", "frozen"])
def test_video_frames_stay_on_one_side(tmp_path, frozen, mode):
    rng, files = np.random.default_rng(0), []
    for colour in ("red", "green", "blue"):
        (tmp_path / colour).mkdir()
        for _ in range(12):
            scene = np.array(picture(colour, rng))
            for _ in range(4):
                files.append(tmp_path / colour / f"{rng.integers(10**9)}.png")
                Image.fromarray(
                    (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
                ).save(files[-1])
    model = openset.train(
        tmp_path,
        frozen if mode == "frozen" else TINY,
        known="red,green,blue",
        training={"epochs": 1},
    )
    roles = splits_of(model, files)
    assert len(set(roles)) > 1
    assert groups_are_whole(np.arange(len(files)) // 4, roles)


def test_the_groups_of_a_csv_stay_on_one_side_with_their_negatives(tmp_path, frozen):
    counts = {"red": 40, "blue": 40, "unknown": 20}
    files = sorted(write_classes(tmp_path, counts, colours={"unknown": "pink"}).glob("*/*"))
    patients = np.arange(100) % 20
    data = write_patients(tmp_path, files, patients)
    roles = splits_of(openset.train(data, TINY, training={"epochs": 1, "keep": "best"}), files)
    assert len(set(roles)) == 3
    assert groups_are_whole(patients, roles)
    assert len(openset.train(data, frozen).pipeline.calibration.scores) == 80


def write_patients(root, files, patients):
    rows = zip(files, patients, strict=True)
    lines = [f"{file.relative_to(root)},{file.parent.name},p{patient}" for file, patient in rows]
    (root / "list.csv").write_text("\n".join(["path,label,group", *lines]))
    return root / "list.csv"


def test_later_images_and_copies_follow_a_reused_split(tmp_path):
    files = sorted(write_classes(tmp_path, {"red": 60, "blue": 60}).glob("*/*"))
    patients, early = np.arange(120) % 20, np.arange(120) % 60 < 40
    first = openset.train(write_patients(tmp_path, np.array(files)[early], patients[early]), TINY)
    for file in files:
        Image.open(file).save(file.with_suffix(".bmp"))
    files, patients = [*files, *(f.with_suffix(".bmp") for f in files)], np.tile(patients, 2)
    second = openset.train(write_patients(tmp_path, files, patients), source=first, head="doc")
    assert groups_are_whole(patients, splits_of(second, files))
    assert len(second.pipeline.calibration.scores) == 1.5 * len(first.pipeline.calibration.scores)
