"""Rows with missing values, and texts that come after training."""

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import openset
from openset import OpenSetError

CENTRES = np.random.default_rng(0).normal(size=(5, 8)) * 2
NUMBERS = [f"x{number}" for number in range(8)]


def rows(count, seed=0, sites="ab", classes=(0, 1, 2), missing=0.0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(classes, count)
    values = CENTRES[kind] + rng.normal(size=(count, 8))
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame(values, columns=NUMBERS).assign(site=rng.choice([*sites], count), kind=kind)


def halved(table):
    return table.assign(**dict.fromkeys(NUMBERS[:4], np.nan))


def train(table, **settings):
    return openset.train(table, label="kind", **settings)


def rejected(model, table):
    return np.mean([p.status == "unknown" for p in model.predict(table)])


@pytest.fixture(scope="module")
def model():
    return train(rows(300))


@pytest.mark.parametrize("settings", [{}, {"head": "blend"}, {"standardise": False}], ids=str)
def test_a_row_that_is_emptier_than_trainings_is_unfamiliar(settings, caplog):
    training, later = rows(300), rows(200, 1, classes=range(5))
    training.loc[:1, NUMBERS[1:]] = np.nan  # a few such rows do not make them usual
    for table in (training, later):
        table[NUMBERS] *= 1000
    assert rejected(train(training, **settings), halved(later)) == 1
    assert "seldom lacks a value, so these are unfamiliar: row 0, row 1, row 2" in caplog.text


@pytest.mark.parametrize("way", ["train", "calibrate", "learn"])
def test_missing_values_among_the_examples_keep_the_rate_and_the_catch(model, way):
    gappy = rows(400, 1, missing=0.1)
    new = {
        "train": lambda: train(gappy),
        "calibrate": lambda: openset.calibrate(model, gappy),
        "learn": lambda: openset.learn(model, gappy).model,
    }[way]()
    assert 0.02 < rejected(new, rows(1000, 2, missing=0.1)) < 0.08
    # Emptiness must cost nothing beside a model that never learns of the gaps.
    unknowns, medians = rows(300, 3, classes=[3, 4], missing=0.1), gappy[NUMBERS].median()
    unaware = rejected(train(gappy.fillna(medians)), unknowns.fillna(medians))
    assert rejected(new, unknowns) > unaware - 0.08
    assert rejected(new, halved(rows(300, 4)).assign(x4=np.nan, x5=np.nan)) == 1


def test_one_of_two_numbers_is_too_few():
    two = train(rows(300), features=NUMBERS[:2])
    assert rejected(two, rows(50, 1).assign(x0=np.nan)) == 1


def test_learning_a_few_empty_rows_does_not_open_the_model_to_all(model):
    new = openset.learn(model, halved(rows(3, 1))).model
    assert rejected(new, halved(rows(200, 2, classes=[3, 4]))) > 0.95


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("way", ["train", "learn"])
def test_a_sparse_row_in_a_small_table_is_not_usual(model, way, count):
    small = rows(60, 1) if way == "train" else rows(25, 1, classes=[3])
    small.loc[: count - 1, NUMBERS[:6]] = np.nan
    new = train(small) if way == "train" else openset.learn(model, small).model
    assert rejected(new, halved(rows(200, 2, classes=range(5)))) == 1


@pytest.mark.parametrize("way", ["learn", "calibrate", "threshold", "from"])
def test_each_new_text_is_its_own(model, way, tmp_path):
    new, data = model, [rows(300)]
    for seed, text in enumerate("cde", 1):
        data.append(rows(90, seed, text))
        if way == "learn":
            new = openset.learn(new, data[-1]).model
        elif way == "from":
            new = train(pd.concat(data), source=new)
        else:
            new = openset.calibrate(new, data[-1], threshold_only=way == "threshold")
        new.save(tmp_path / "new.ckpt")
        new = openset.load(tmp_path / "new.ckpt")
        assert rejected(new, rows(300, 9, text.upper())) < 0.15
        assert rejected(new, rows(100, 9, "fz")) == 1
    assert rejected(new, rows(300, 9, "abc")) < 0.15
    assert rejected(model, rows(100, 9, "c")) == 1
    for seen in (data[0], data[1]):
        with pytest.raises(OpenSetError, match="would flatter it"):
            openset.evaluate(new, seen)
    assert len(openset.evaluate(new, data[1].assign(site="z")).predictions) == 90


def test_learned_texts_tell_classes_apart_and_read_as_rules():
    new = train(rows(100, classes=[0, 1]), head="tree")
    for seed, text in enumerate("cd", 1):
        new = openset.learn(new, rows(40, seed, text, [0]).assign(kind=text)).model
    later = rows(60, 5, "acd", [0])
    assert [p.nearest for p in new.predict(later)] == later.site.replace("a", "0").tolist()
    assert "site is not c" in "\n".join(openset.info(new)["rules"])


def test_a_released_model_learns_a_text_and_still_knows_its_rows(caplog):
    folder = ROOT / "tests/exporting/released"
    training = pd.read_csv(folder / "table.csv")
    moved = training.assign(length=training.length + 0.005, site="W")
    new = openset.learn(folder / "format-3-table.ckpt", moved).model
    assert (rejected(new, moved), rejected(new, moved.assign(site="E"))) == (0, 1)
    assert "did not record how many values" in caplog.text
    for seen in (training, moved):
        with pytest.raises(OpenSetError, match="would flatter it"):
            openset.evaluate(new, seen)
