"""Several rows of one patient, animal or device."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

import openset
from openset import OpenSetError
from openset.data.tables.frames import read_frame
from openset.data.tables.groups import find_subjects

CENTRES = np.random.default_rng(0).normal(size=(4, 6)) * 3
SPELLINGS = {
    "code": lambda number: f"P{number:03}",
    "number": lambda number: number,
    "decimal": lambda number: number + 0.1,
    "date": lambda number: str(np.datetime64("1950-01-01") + 97 * number),
    "compact date": lambda number: int(SPELLINGS["date"](number).replace("-", "")),
    "word": lambda number: "".join(chr(97 + int(digit)) for digit in str(7919 * number % 10007)),
}


def visits(count, rows, first=0, column="patient", spelling="code", classes=(0, 1, 2)):
    rng, subjects = np.random.default_rng(first), np.arange(count).repeat(rows)
    labels = np.array(classes)[subjects % len(classes)]
    values = CENTRES[labels] + rng.normal(size=(count, 6))[subjects]
    table = pd.DataFrame(values + 0.5 * rng.normal(size=values.shape)).add_prefix("x")
    names = [SPELLINGS[spelling](first + subject) for subject in subjects]
    return table.assign(kind=labels, **{column: names}).sample(frac=1, random_state=0)


def train(table, **settings):
    return openset.train(table, label="kind", **settings)


def rejected(model, table):
    return np.mean([p.status == "unknown" for p in model.predict(table)])


@pytest.mark.parametrize(
    ("column", "spelling", "count"),
    [
        ("patient", "code", 30),
        ("PatientID", "number", 9),
        ("cow", "word", 24),
        ("gerät", "code", 21),
        ("gerät", "number", 60),
        ("gerät", "word", 90),
        ("site", "code", 60),
        ("born", "date", 60),
        ("dob", "compact date", 60),
        ("patient", "decimal", 30),
    ],
)
def test_subjects_are_groups_under_any_name(column, spelling, count):
    model = train(visits(count, 8, 0, column, spelling))
    assert (model.config.group, openset.info(model)["independent_examples"]) == (column, count)
    later = visits(300, 1, 1000).drop(columns="patient")
    assert rejected(model, later) < model.reject_rate + 0.06


def test_a_doubtful_column_is_refused_until_the_setting_decides():
    table = visits(18, 8, column="who", spelling="word")
    with pytest.raises(OpenSetError, match=r"'who'.*--group"):
        train(table)
    assert openset.info(train(table, group="WHO"))["independent_examples"] == 18
    for settings in ({"group": "none"}, {"features": ["x0", "who"]}):
        assert "who" in openset.info(train(table, **settings))["features"]
    for group, message in (("whom", "no column 'whom'"), ("kind", "cannot also")):
        with pytest.raises(OpenSetError, match=message):
            train(table, group=group)


@pytest.mark.parametrize(
    ("column", "spelling", "count"),
    [("unit_model", "code", 30), ("site", "number", 60), ("case", "decimal", 60)],
)
def test_a_feature_that_may_name_subjects_stays_with_a_warning(column, spelling, count, caplog):
    assert column in openset.info(train(visits(count, 8, 0, column, spelling)))["features"]
    assert f"The column {column!r} repeats {count} values" in caplog.text


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer, load_digits])
def test_measurements_name_no_subjects(load):
    table = load(as_frame=True).frame
    frame, names = read_frame(table, []), list(table)[:-1]
    assert find_subjects(frame, names, names, frame.texts("target")) is None


def test_ordinary_columns_stay_features(caplog):
    rng, table = np.random.default_rng(0), visits(600, 1).drop(columns="patient")
    site, sex = rng.integers(12, size=600), rng.integers(2, size=600)
    table[["x0", "x1", "x2"]] += 2 * rng.normal(size=(12, 3))[site] + 2 * sex[:, None]
    table = table.assign(
        site=[f"S{number:02}" for number in site],
        sex=np.array(["f", "m"])[sex],
        island=np.array(["north", "south", "west"])[table.kind],
        stars=pd.qcut(table.x3, 10, labels=False),
        band=pd.qcut(table.x4, 8, labels=[f"{n}0-{n}9" for n in range(1, 9)]).astype(str),
        device=rng.choice(["phone", "tablet", "desktop"], 600),
    )
    model = train(table)
    assert openset.info(model)["features"] == [name for name in table if name != "kind"]
    assert "--group" not in caplog.text


def test_what_belongs_to_a_subject_does_not_hide_it():
    table = visits(30, 8, column="nr", spelling="number")
    ages = np.random.default_rng(0).integers(20, 80, 30)
    table = table.assign(years=ages[table.nr], name=table.nr.map(SPELLINGS["word"]))
    table["visit_id"] = 2 * table.nr + table.groupby("nr").cumcount() % 2
    model = train(table.rename(columns={"nr": "mouse"}))
    features = openset.info(model)["features"]
    assert (model.config.group, "years" in features, "name" in features) == ("mouse", True, False)


@pytest.mark.parametrize("rows", [8, 1], ids=["repeated in training", "only later"])
def test_later_commands_keep_subjects_together(rows, tmp_path):
    train(visits(90, rows), output=tmp_path / "m.ckpt")
    model = openset.load(tmp_path / "m.ckpt")
    assert openset.evaluate(model, visits(40, 5, 100)).metrics["n_groups"] == 40
    calibrated = openset.calibrate(model, visits(45, 8, 200))
    learned = openset.learn(model, visits(40, 8, 300, classes=[3])).model
    assert openset.info(calibrated)["independent_examples"] == 45
    assert rejected(calibrated, visits(300, 1, 1000)) < 0.11
    assert rejected(learned, visits(300, 1, 1000, classes=[3])) < 0.2


def test_the_column_reaches_learn_through_discover(tmp_path, caplog):
    model = train(visits(60, 4))
    found = openset.discover(model, visits(12, 5, 100, classes=[3]), tmp_path / "found", groups=1)
    (tmp_path / "found" / found.groups[0].name).rename(tmp_path / "found" / "new")
    examples = openset.learn(model, tmp_path / "found").model.examples
    assert 6 < len(examples.groups[examples.labels == 3].unique()) <= 12

    openset.evaluate(model, visits(40, 5, 100).drop(columns="patient"))
    assert "has no column 'patient'" in caplog.text
