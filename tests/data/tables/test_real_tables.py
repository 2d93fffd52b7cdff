"""Tables as users have them: ratings, IDs, wild cells, totals and other spellings."""

import datetime
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

import openset
from openset import OpenSetError
from openset.data.splits import Role
from openset.data.tables.features import wild_values


def measured(kinds="ab", count=60, seed=0):
    rng, kind = np.random.default_rng(seed), np.repeat([*kinds], count)
    centres = [{"a": 10, "b": 16, "c": 24}[name] for name in kind]
    length, width = rng.normal(centres).round(3), rng.normal(5, 1, len(kind)).round(3)
    return pd.DataFrame({"length": length, "width": width, "kind": kind})


def rated(count=120, seed=0, questions=2):
    """Answers from 1 to 5 that go together."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=count)
    answers = np.rint(rng.normal(2 * kind + 2, 0.7, (questions, count))).clip(1, 5)
    return pd.DataFrame({f"q{i}": column for i, column in enumerate(answers)}).assign(kind=kind)


def train(frame, **settings):
    return openset.train(frame, label="kind", **settings)


def evaluated(model, frame):
    return len(openset.evaluate(model, frame).predictions)


def scores(model, frame):
    return [p.score for p in model.predict(frame)]


@pytest.mark.parametrize("questions", [1, 2, 6])
def test_equal_ratings_are_different_examples(questions):
    training, later = rated(300, 0, questions), rated(2000, 1, questions)
    model = train(training)
    assert evaluated(model, later) == 2000
    assert evaluated(model, later.sort_values([*later.columns])) == 2000
    assert openset.info(model)["independent_examples"] == 300
    assert openset.evaluate(model, later).metrics["known_rejected"] < 0.08
    for again in (training, training.sample(frac=1, random_state=0)):
        with pytest.raises(OpenSetError, match="on all 300"):
            openset.evaluate(model, again)
    assert evaluated(model, pd.concat([later[:50], training, later[50:100]])) == 100


def test_the_ratings_that_were_set_aside_are_evaluated():
    table = pd.concat([rated(300), rated(50, 1).assign(kind=2)])
    model = train(table, known=[0, 1])
    assert evaluated(model, table) == openset.info(model)["splits"]["test"] + 50


def test_equal_measurements_are_copies():
    table = measured()
    model = train(pd.concat([table, table[:10]]))
    assert openset.info(model)["independent_examples"] == 120
    assert evaluated(model, pd.concat([measured(seed=1), table[::17]])) == 120


RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=12).repeat(10)
IDENTIFIERS = {
    "n": RNG.permutation(120),
    "descending": np.arange(120, 0, -1),
    "sample": RNG.permutation(600)[:120],
    "CustomerID": RNG.integers(10**5, 10**6, 120),
    "order_no": RNG.integers(10**5, 10**6, 120),
    "patient_id": [f"p{n}" for n in np.arange(120) // 5],
    "customerid": RNG.integers(10**3, 10**5, 120),
    "reference": RNG.integers(10**6, 10**7, 120),
    "subject_no": RNG.permutation(40).repeat(3),
    "short": DAYS.strftime("%d-%b"),
    "iso": DAYS,
    "german": DAYS.strftime("%d.%m.%Y"),
    "american": DAYS.strftime("%m/%d/%y %H:%M"),
    "spelled": DAYS.strftime("%d %b %Y"),
    "compact": DAYS.strftime("%Y%m%d").astype(int),
    "unix": 1.7e9 + RNG.uniform(0, 1e6, 120),
    "date": 45000 + np.arange(120) // 10,
}
MEASUREMENTS = {
    "mass": RNG.integers(2000, 90000, 120),
    "cell_number": RNG.integers(10**4, size=120) + np.repeat([0, 10**4], 60),
    "frequency": RNG.normal(np.repeat([1.2e9, 1.8e9], 60), 1e7),
    "age": RNG.integers(18, 80, 120),
    "store_id": RNG.integers(4, size=120),
    "year": RNG.integers(2007, 2010, 120),
}


def test_identifiers_in_any_order_are_no_features(caplog):
    model = train(measured().assign(**IDENTIFIERS, **MEASUREMENTS))
    assert openset.info(model)["features"] == ["length", "width", *MEASUREMENTS]
    assert "'n' (an ID)" in caplog.text
    assert "'iso' (a date)" in caplog.text


@pytest.mark.parametrize("head", ["knn", "blend", "svm", "softmax"])
@pytest.mark.parametrize("value", [-999, 9999, 103.5])
def test_a_wild_cell_is_named_and_costs_nothing(value, head, caplog):
    table = measured()
    table.loc[7, "length"] = value
    metrics = openset.evaluate(train(table, head=head), measured("abc", seed=1)).metrics
    assert f"row 7, column 'length': {value}" in caplog.text
    assert (metrics["closed_accuracy"] > 0.98, metrics["unknown_rejected"] > 0.95) == (True, True)


def test_what_is_not_wild():
    rng, one_class = np.random.default_rng(0), np.zeros(200, int)
    far_class = np.arange(200) < 5
    assert wild_values(rng.normal(size=200) + 500 * far_class, far_class.astype(int)) == ()
    assert wild_values(far_class * 1.0, one_class) == ()
    assert wild_values(np.exp(np.linspace(-3, 6, 200)), one_class) == ()
    assert wild_values(np.where(far_class, -999, rng.normal(size=200)), one_class) == (-999,)


def test_rows_that_are_set_aside_have_no_say_in_the_scale():
    table = measured("abc")
    model = train(table, known=["a", "b"])
    aside = np.flatnonzero(model.examples.roles == Role.SET_ASIDE)
    table.loc[aside, "width"] *= 1.5
    again = train(table, known=["a", "b"])
    assert torch.equal(again.examples.roles, model.examples.roles)
    assert scores(again, measured(seed=1)) == pytest.approx(
        scores(model, measured(seed=1)), abs=0.01
    )


def test_the_rate_holds_with_many_columns_and_few_rows():
    rejected = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        centres, labels = rng.normal(size=(4, 30)) * 0.5, np.arange(4).repeat(5)
        rows, later = (
            centres[y] + rng.normal(size=(len(y), 30)) for y in (labels, labels.repeat(10))
        )
        rejected += [p.status == "unknown" for p in openset.train((rows, labels)).predict(later)]
    assert 0.02 < np.mean(rejected) < 0.065


def test_large_data_holds_out_only_what_the_threshold_needs(monkeypatch):
    monkeypatch.setattr("openset.stages.fitting._ENOUGH_GROUPS", 300)
    model = train(measured(count=1000))
    assert openset.info(model)["independent_examples"] == 400
    assert (
        0.02
        < openset.evaluate(model, measured(count=1000, seed=1)).metrics["known_rejected"]
        < 0.08
    )


def test_a_new_text_is_named_and_unfamiliar(caplog):
    model = train(measured().assign(site=["north", "south"] * 60))
    later = {"length": [10] * 3, "width": [5] * 3, "site": ["NORTH", "nort", "east"]}
    assert [p.label for p in model.predict(later)] == ["a", None, None]
    assert "never saw: 'nort' (1 row), 'east' (1 row)" in caplog.text


@pytest.mark.parametrize("seen", [(True, False), (1, 0), ("yes", "no")], ids=str)
def test_the_same_meaning_is_the_same_value(seen):
    model = train(measured().assign(ripe=np.repeat(seen, 60)))
    spellings = [(True, False), (1, 0), ("TRUE", "FALSE"), ("1.0", "0.0"), ("Yes", "No")]
    found = {(*scores(model, {"length": [10, 16], "width": [5, 5], "ripe": s}),) for s in spellings}
    assert len(found) == 1


def test_a_column_called_group(caplog):
    table = measured().assign(Group=np.arange(120) % 4)
    assert "Group" not in openset.info(train(table))["features"]
    assert "'Group' is not a feature" in caplog.text
    summary = openset.info(train(table, features=["length", "Group"]))
    assert (summary["features"], summary["independent_examples"] > 100) == (
        ["length", "Group"],
        True,
    )


@pytest.mark.parametrize(
    "foot",
    [
        "1560,600,Total",
        "Sum,600,",
        "1,2,Total (n=120)",
        "1,2,Total\n3,4,Total",
        "13,5,Average\n1560,600,TOTAL:",
    ],
)
def test_a_row_of_totals_is_named_and_left_out(tmp_path, foot, caplog):
    (path := tmp_path / "a.csv").write_text(measured().to_csv(index=False) + foot)
    assert scores(train(path), measured()) == scores(train(measured()), measured())
    assert "of totals: line 122" in caplog.text


@pytest.mark.parametrize("form", ["cp1252", "utf-16", "xlsx", "zip"])
def test_as_windows_and_spreadsheets_save_it(tmp_path, form):
    table = measured().replace({"a": "crème", "b": "pâté"}).rename(columns={"width": "größe"})
    (folder := tmp_path / "data").mkdir()
    if form == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(["Notes"])
        sheet = book.create_sheet("Data")
        for row in [["Title"], [*table.columns, "when"]]:
            sheet.append(row)
        for row in table.to_numpy().tolist():
            sheet.append([*row, datetime.date(2024, 1, 1 + (row[2] == "pâté"))])
        book.save(path := folder / "a.xlsx")
    else:
        encoding = "utf-8" if form == "zip" else form
        table.to_csv(path := folder / "a.csv", sep="\t", index=False, encoding=encoding)
        path = shutil.make_archive(folder, "zip", folder) if form == "zip" else path
    model = train(path)
    assert (model.classes, scores(model, path)) == (["crème", "pâté"], scores(train(table), table))


def test_decimal_labels_are_the_same_classes(tmp_path):
    model = train(measured().replace({"a": "1", "b": "2"}))
    measured(seed=1).replace({"a": "1.0", "b": "2.0"}).to_csv(tmp_path / "a.csv")
    assert openset.evaluate(model, tmp_path / "a.csv").metrics["n_known"] == 120


@pytest.mark.parametrize("row", ["{}x,5,a", "{},5,a", "10,5,{}"])
def test_a_very_long_cell_gets_a_short_message(tmp_path, row):
    (tmp_path / "a.csv").write_text(measured().to_csv(index=False) + row.format("9" * 100_000))
    with pytest.raises(OpenSetError, match="characters") as refusal:
        train(tmp_path / "a.csv")
    assert len(str(refusal.value)) < 300
