import json

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score
from support import ROOT, TINY, write_classes

import openset
from openset import OpenSetError
from openset.config.merging import make_config
from openset.evaluation.protocol import class_splits
from openset.evaluation.ranking import rank
from openset.evaluation.tables import Table
from openset.metrics.openness import sweep_openness

QUICK = {"heads": ["maxlogit", "knn"], "filters": ["none"]}


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """A labelled set, with a class that has a known one's name, and a flat folder."""
    root = tmp_path_factory.mktemp("others")
    write_classes(root / "a&b", {"yellow": 9, "red": 7, "black": 5}, 5, {"red": "pink"})
    write_classes(root, {"flat": 11}, 6, {"flat": "black"})
    return root / "a&b", root / "flat"


def test_evaluate_has_a_row_for_each_set(run, model_file, model, photos, others, tmp_path):
    flags = [part for other in others for part in ("--unknowns", other)]
    outcome = run("evaluate", model_file, photos, *flags, "-o", "out")
    assert "though the model has their names: red" in outcome.err
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    sizes = {name: row["n_unknown"] for name, row in metrics["unknowns"].items()}
    assert sizes == {"DATA": 20, "a&b": 21, "flat": 11}
    assert (metrics["n_known"], metrics["n_unknown"]) == (60, 52)
    assert "a&amp;b" in (tmp_path / "out/report.html").read_text()

    known = [p.score for name in model.classes for p in model.predict(photos / "test" / name)]
    for other in others:
        scores = [p.score for p in model.predict(other)]
        expected = roc_auc_score([0] * 60 + [1] * len(scores), known + scores)
        assert metrics["unknowns"][other.name]["auroc"] == pytest.approx(expected, abs=2e-3)
        assert other.name in outcome.out


def test_unknowns_in_memory_and_against_another_model(model, photos):
    noise = np.random.default_rng(0).integers(0, 256, (2, 6, 16, 16, 3), np.uint8)
    evaluation = openset.evaluate(model, photos, unknowns=dict(enumerate(noise)), against=model)
    assert [row["n_unknown"] for row in evaluation.metrics["unknowns"].values()] == [20, 6, 6]
    assert len({p.input for p in evaluation.predictions}) == 92


def test_a_split_names_its_unknowns_in_another_set(photos, frozen, others, tmp_path):
    split = {"known": ["red", "blue"], "unknown": ["yellow", "black"]}
    options = {"unknowns": others[0], "splits": [split], "seeds": 2, "output": tmp_path, "seed": 4}
    comparison = openset.compare(photos, frozen, **QUICK, **options)
    assert comparison["runs"] == [{"split": 0, "seed": 4}, {"split": 0, "seed": 5}]

    (method,) = (m for m in comparison["ranking"] if m["head"] == "maxlogit")
    folders = [
        photos / "test/red",
        photos / "test/blue",
        *(others[0] / n for n in split["unknown"]),
    ]
    test = {folder.name: sorted(folder.iterdir()) for folder in folders}
    for place, seed in enumerate((4, 5)):
        model = openset.train(
            photos, frozen, head="maxlogit", filter="none", known=split["known"], seed=seed
        )
        alone = openset.evaluate(model, test).metrics
        assert method["unknowns"]["a&b"]["auroc"]["splits"][place] == pytest.approx(alone["auroc"])
        assert method["openness"][-1]["macro_f1"]["splits"][place] == pytest.approx(
            alone["macro_f1"]
        )
    assert list(method["unknowns"]) == ["a&b"]
    assert [point["openness"] for point in method["openness"]] == pytest.approx(
        [1 - (4 / 5) ** 0.5, 1 - (4 / 6) ** 0.5]
    )
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        *(f"comparison.{suffix}" for suffix in ("json", "md", "png", "tex")),
        "openness.png",
    ]
    with pytest.raises(OpenSetError, match="without --unknowns DATA"):
        openset.compare(photos, frozen, splits=[split])


def test_with_other_sets_alone_every_class_is_known(run, photos, frozen, others, tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps(frozen))
    flags = "--heads", "energy", "--filters", "none", "--unknowns", others[1]
    assert "flat" in run("compare", photos, "-c", "c.yaml", *flags, "-o", "out").out
    comparison = json.loads((tmp_path / "out/comparison.json").read_text())
    assert comparison["splits"] == [["blue", "green", "red"]]


def test_a_killed_comparison_goes_on_where_it_was(photos, tmp_path, monkeypatch):
    from openset.evaluation import trials

    options = {"splits": 2, "output": tmp_path / "out", **QUICK}
    whole, finish, finished = openset.compare(photos, TINY, splits=2, **QUICK), trials.finish, []

    def killed_in_the_second(run):
        finished.append(len(run.model.history.curves))
        if len(finished) == 2:
            raise KeyboardInterrupt
        return finish(run)

    monkeypatch.setattr(trials, "finish", killed_in_the_second)
    with pytest.raises(KeyboardInterrupt):
        openset.compare(photos, TINY, **options)
    with pytest.raises(OpenSetError, match="--resume"):
        openset.compare(photos, TINY, **options)
    with pytest.raises(OpenSetError, match="have changed"):
        openset.compare(photos, TINY, **options, resume=True, reject_rate=0.1)
    monkeypatch.setattr("openset.training.step.Step.forward", None)  # no epoch is left to train
    assert openset.compare(photos, TINY, **options, resume=True) == whole
    assert finished == [4, 4, 4]
    assert not (tmp_path / "out/.unfinished").exists()


def test_the_sweep_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth, nearest, stages = np.repeat([0, 1, -1, -1], 50), *rng.integers(0, 2, (2, 200))
    # Both unknown classes get the same answers, so it is all the same which one is drawn.
    nearest[150:], stages[150:] = nearest[100:150], stages[100:150]
    answers = nearest, None, rng.random(200), None, stages
    points = sweep_openness(answers, truth, np.repeat([*"abcd"], 50), 2)
    said = np.where(stages, -1, nearest)
    expected = [f1_score(truth[:end], said[:end], average="macro") for end in (150, 200)]
    assert [point["macro_f1"] for point in points] == pytest.approx(expected)


def test_names_stay_text_in_the_tables():
    runs = {
        ("a_b|c", "none"): [{"auroc": 0.5}, {"auroc": 0.7}],
        ("[x]\\%", "lof"): [{"auroc": 0.9}] * 2,
    }
    table = Table.of(rank(runs))
    assert "| a\\_b\\|c | none | 60.0 ± 14.1 |" in table.as_markdown()
    assert "{[}x]\\textbackslash{}\\% & lof & \\textbf{90.0} $\\pm$ 0.0 \\\\" in table.as_latex()


@pytest.mark.parametrize(
    ("name", "known", "unknown"),
    [("svhn", 6, 0), ("cifar+10", 4, 10), ("cifar+50", 4, 50), ("tinyimagenet", 20, 0)],
)
def test_the_standard_splits_have_their_sizes(name, known, unknown):
    path = ROOT / "configs" / "splits" / f"{name}.json"
    names = sorted(
        {n for s in json.loads(path.read_text()) for n in (s["known"] if unknown else s)}
    )
    splits = class_splits(names, make_config(), path, has_other_sets=True)
    assert [(len({*s.known}), len({*(s.unknown or ())})) for s in splits] == [(known, unknown)] * 5
