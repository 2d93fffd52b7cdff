"""Feature tables, through every command."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import openset
from openset import OpenSetError
from openset.config.methods import FILTERS, HEADS

# The giant has the proportions of the small kind: only its size tells it apart.
KINDS = {
    "small": (10, 1000),
    "long": (20, 1000),
    "heavy": (10, 2000),
    "giant": (30, 3000),
    "flat": (22, 100),
}
KNOWN = ["heavy", "long", "small"]


def birds(kinds, count=40, seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        {
            "length": round(rng.normal(KINDS[kind][0], 1), 1),
            "mass": round(rng.normal(KINDS[kind][1], 80)),
            "coat": str(rng.choice(["dark", "pale"])),
            "kind": kind,
        }
        for kind in kinds
        for _ in range(count)
    ]
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def table_model():
    return openset.train(birds(KNOWN), label="kind")


def scores(model, inputs):
    return [p.score for p in model.predict(inputs)]


@pytest.mark.parametrize(
    "method",
    [*({"head": h} for h in HEADS.names), *({"filter": f} for f in FILTERS.names)],
    ids=str,
)
def test_every_head_and_filter(method, tmp_path):
    openset.train(birds(KNOWN), label="kind", output=tmp_path / "model.ckpt", **method)
    metrics = openset.evaluate(tmp_path / "model.ckpt", birds([*KNOWN, "giant"], seed=1)).metrics
    assert metrics["closed_accuracy"] > 0.95
    assert metrics["known_rejected"] < 0.15
    assert metrics["unknown_rejected"] > 0.95


def test_every_form_gives_the_same_model(tmp_path):
    frame = birds(KNOWN).drop(columns="coat")
    x, y = frame[["length", "mass"]].to_numpy(), frame["kind"].to_numpy(str)
    frame.to_csv(tmp_path / "plain.csv")
    frame.to_csv(tmp_path / "tabs.tsv", sep="\t", index=False)
    german = frame.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n").replace(
        "kind", "Kind"
    )
    (tmp_path / "excel.csv").write_bytes(f"\ufeffVögel 2024;;\r\n;;\r\n{german};;\r\n".encode())
    np.savez(tmp_path / "arrays.npz", X=x, kind=y)
    queries = birds(KINDS, 3, seed=1)[["length", "mass"]].to_numpy()
    expected = scores(openset.train((x, y)), queries)
    for data in (frame, *sorted(tmp_path.iterdir())):
        assert scores(openset.train(data, label="kind"), queries) == expected


def test_columns_are_matched_by_name(table_model):
    frame = birds(KINDS, 3, seed=1)
    shuffled = frame[["coat", "mass", "length"]].rename(columns={"mass": "MASS"}).assign(note="x")
    assert scores(table_model, shuffled) == scores(table_model, frame)
    with pytest.raises(OpenSetError, match="no column 'mass'"):
        table_model.predict(frame.drop(columns="mass"))
    with pytest.raises(OpenSetError, match="2 columns; the model takes 3"):
        table_model.predict(np.ones((4, 2)))


def test_missing_new_and_faulty_values(run, table_model, tmp_path):
    table_model.save("model.ckpt")
    (tmp_path / "new.csv").write_text(
        "length,mass,coat\n20,NA,dark\n20,1000,\n20,1000,PALE\nNA,NA,NA\n20,heavy,dark\n200,10000,dark\n"
    )
    outcome = run("predict", "model.ckpt", "new.csv")
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    assert outcome.status == 1
    assert [(row["input"], row["nearest"]) for row in rows[:3]] == [
        ("0", "long"),
        ("1", "long"),
        ("2", "long"),
    ]
    assert [row["error"] for row in rows[3:5]] == [
        "every feature is missing",
        "column 'mass': 'heavy' is not a number",
    ]
    assert rows[5]["status"] == "unknown"
    usual, new = scores(
        table_model, {"length": [20, 20], "mass": [1000, 1000], "coat": ["dark", "green"]}
    )
    assert new > usual


def test_identifiers_are_no_features_and_groups_stay_whole(caplog):
    frame = birds(KNOWN).assign(
        id=range(1, 121), ring=[f"r{n}" for n in range(120)], group=np.arange(120) // 4
    )
    model = openset.train(frame, label="kind")
    assert openset.info(model)["features"] == ["length", "mass", "coat"]
    assert "'id' (a row number), 'ring' (120 different texts)" in caplog.text
    assert model.lowest_rate == pytest.approx(1 / 31)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (str, [], "--label COLUMN"),
        (str, ["--label", "species"], "no column 'species'"),
        (str, ["--label", "kind", "--features", "length,width"], "no column 'width'"),
        (str, ["--label", "kind", "--features", "length,kind"], "cannot also be a feature"),
        (str, ["--label", "kind", "--backbone", "small-cnn"], "no backbone"),
        (
            lambda text: text + "9 cm,900,dark,small\n",
            ["--label", "kind"],
            "line 122, column 'length': '9 cm'",
        ),
        (lambda text: text + "9,900\n", ["--label", "kind"], "line 122"),
    ],
)
def test_refusals(run, tmp_path, change, flags, message):
    (tmp_path / "birds.csv").write_text(change(birds(KNOWN).to_csv(index=False)))
    outcome = run("train", "birds.csv", *flags)
    assert (outcome.status, message in outcome.err) == (2, True)


@pytest.mark.parametrize("values", [("None", "Severe"), ("", "x"), ("-", "+")])
def test_a_text_column_keeps_its_two_values_apart(values):
    table = {"sign": np.repeat(values, 30), "noise": np.random.default_rng(0).normal(size=60)}
    model = openset.train(table | {"kind": np.repeat(["a", "b"], 30)}, label="kind")
    assert [p.nearest for p in model.predict({"sign": values, "noise": [0, 0]})] == ["a", "b"]


def test_training_negatives_are_not_new():
    model = openset.train(birds(KINDS), label="kind", catch_all="flat")
    with pytest.raises(OpenSetError, match="would flatter it"):
        openset.evaluate(model, birds(KINDS))


@pytest.mark.parametrize("head", ["knn", "tree", "svm"])
def test_a_class_of_one_row_can_still_be_named(head):
    single = birds(["giant"], 1)
    model = openset.train(pd.concat([birds(KNOWN[:2]), single]), label="kind", head=head)
    assert model.predict(single)[0].nearest == "giant"


def test_an_npz_of_objects_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "objects.npz", X=np.ones((2, 2)), y=np.array([{}, {}]))
    with pytest.raises(OpenSetError, match="Python objects"):
        openset.train(tmp_path / "objects.npz", label="y")


def test_the_printed_rules_are_the_tree(run):
    frame = birds(KNOWN)
    frame.loc[(frame.kind == "long") & (frame.coat == "pale"), "kind"] = "pale-long"
    model = openset.train(frame, label="kind", head="tree", output="tree.ckpt")
    printed = run("info", "tree.ckpt").out
    rules = printed[printed.index("\nif ") + 1 :]
    program = (
        re.sub(r"is not (\w+)", r"!= '\1'", rules).replace(" then", ":").replace("else", "else:")
    )
    program = re.sub(r"(?m)^( +)([\w-]+)$", r"\1kind = '\2'", program)
    queries = birds(KINDS, 10, seed=1)
    for row, prediction in zip(queries.to_dict("records"), model.predict(queries), strict=True):
        exec(program, row)
        assert row["kind"] == prediction.nearest
    assert "coat is not" in rules


def test_the_open_world_loop(run, tmp_path):
    birds(KINDS).to_csv("birds.csv", index=False)
    birds(KNOWN, seed=2).to_csv("field.csv", index=False)
    birds(["giant", "flat"], seed=3).drop(columns="kind").to_csv("pile.csv", index=False)
    assert (
        run(
            "train",
            "birds.csv",
            "--label",
            "kind",
            "--features",
            "length,mass",
            "--known",
            ",".join(KNOWN),
            "-o",
            "a.ckpt",
        ).status
        == 0
    )
    assert run("evaluate", "a.ckpt", "birds.csv", "-o", "results").status == 0
    report = (tmp_path / "results/report.html").read_text()
    assert ("Decision regions" in report, "The choice of k" in report) == (True, True)

    assert run("calibrate", "a.ckpt", "field.csv", "-o", "b.ckpt").status == 0
    assert run("discover", "b.ckpt", "pile.csv", "-o", "groups").status == 0
    groups = pd.read_csv("groups/groups.csv").set_index("input")["group"]
    assert (groups.nunique(), groups.loc[:39].nunique()) == (2, 1)
    (tmp_path / "groups" / groups[0]).rename("groups/giant")
    assert run("learn", "b.ckpt", "groups", "-o", "c.ckpt").status == 0
    learned = openset.learn("c.ckpt", birds(["flat"], seed=4)).model
    metrics = openset.evaluate(learned, birds(KINDS, seed=5)).metrics
    assert (metrics["n_unknown"], metrics["closed_accuracy"] > 0.95) == (0, True)

    compared = run(
        "compare",
        "birds.csv",
        "--label",
        "kind",
        "--heads",
        "svm,softmax",
        "--filters",
        "none",
        "--splits",
        2,
        "-o",
        "ranking",
    )
    assert compared.out.index("svm") < compared.out.index("softmax")


def test_the_documented_example(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (program,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/tables.md").read_text(), re.DOTALL
    )
    exec(program, {})
    assert capsys.readouterr().out.split()[:3] == ["setosa", "versicolor", "unknown"]
