import json

import numpy as np
import pytest
from PIL import Image
from support import TINY

import openset
from openset import OpenSetError
from openset.config.methods import FILTERS, HEADS
from openset.training.lightning.network import NetworkTraining


def test_every_method_is_ranked_with_the_figures_of_its_own_run(photos, frozen, tmp_path):
    splits = [["red", "green"], ["red", "blue"]]
    comparison = openset.compare(photos, frozen, splits=splits, output=tmp_path)
    ranking = comparison["ranking"]
    assert json.loads((tmp_path / "comparison.json").read_text()) == comparison
    assert Image.open(tmp_path / "comparison.png").width > 500
    assert len(ranking) == len(HEADS.names) * len(FILTERS.names)
    means = [method["auroc"]["mean"] for method in ranking]
    assert means == sorted(means, reverse=True)

    (method,) = (m for m in ranking if (m["head"], m["filter"]) == ("doc", "iforest"))
    alone = [
        openset.evaluate(
            openset.train(photos, frozen, head="doc", filter="iforest", known=known, seed=seed),
            photos,
        ).metrics
        for seed, known in enumerate(splits)
    ]
    for key in ("auroc", "known_rejected"):
        values = [metrics[key] for metrics in alone]
        assert method[key]["splits"] == pytest.approx(values, abs=1e-3)
        assert method[key]["std"] == pytest.approx(np.std(values, ddof=1), abs=1e-3)
    assert 0 < np.mean([m["pixel_flips"]["mean"] for m in ranking]) < 0.5


def test_one_network_is_trained_per_loss(photos, monkeypatch):
    trained = []
    monkeypatch.setattr(
        NetworkTraining, "on_fit_start", lambda module: trained.append(module.model.config.head)
    )
    comparison = openset.compare(
        photos / "train",
        TINY,
        heads=["knn", "openmax", "doc", "softmax"],
        filters=["none"],
        splits=1,
    )
    assert trained == ["openmax", "doc"]
    assert all(method["closed_accuracy"]["mean"] > 0.8 for method in comparison["ranking"])


def test_the_command_with_seeded_and_given_splits(run, photos, frozen, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(frozen))
    (tmp_path / "splits.json").write_text('[["red", "blue"]]')
    command = [
        "compare",
        photos,
        "-c",
        "config.yaml",
        "--heads",
        "blend, softmax",
        "--filters",
        "none",
        "-o",
        "out",
    ]
    assert "±" in run(*command).out
    splits = json.loads((tmp_path / "out/comparison.json").read_text())["splits"]
    assert sorted(splits) == [["blue", "green"], ["blue", "red"], ["green", "red"]]
    assert run(*command, "--splits", "splits.json").status == 0
    assert json.loads((tmp_path / "out/comparison.json").read_text())["splits"] == [["blue", "red"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": [["red"], ["purple"]]}, "no class 'purple'"),
        ({"splits": ["red", "blue"]}, "lists of known classes"),
        ({"hold_out": 3}, "3 of 3 classes"),
        ({"heads": ["sofmax"]}, "head: should be one of"),
    ],
)
def test_refusals(photos, frozen, options, message):
    with pytest.raises(OpenSetError, match=message):
        openset.compare(photos, frozen, **options)
