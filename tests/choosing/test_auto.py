import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import COLOURS, rows_in_record, write_classes

import openset
from openset import OpenSetError
from openset.backbones.timm_models import TimmArchitecture
from openset.choosing import auto, search
from openset.choosing.search import Candidate, Outcome, best_of
from openset.data.splits import Role
from openset.planning import preparing

DEFAULT, EARLIER = "test_convnext.r160_in1k", "test_convnext.r160_in1k:earlier"
BOTH = f"{EARLIER}+siglip2"
SETTINGS = {"image_size": 64, "device": "cpu", "pooling": "average"}
CORNERS = {"nw": (0, 0), "ne": (0, 1), "sw": (1, 0), "se": (1, 1)}


@pytest.fixture(autouse=True)
def small_candidates(monkeypatch, tiny_siglip):
    construct = TimmArchitecture.construct

    def with_seeded_weights(architecture, size, *, download):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return construct(architecture, size, download=False)

    monkeypatch.setattr(TimmArchitecture, "construct", with_seeded_weights)
    monkeypatch.setattr(auto, "SHORT_LIST", [DEFAULT, EARLIER, "siglip2", BOTH])


@pytest.fixture(scope="module")
def corners(tmp_path_factory):
    """The classes differ only in where a square lies, which a global average hides."""
    root, rng = tmp_path_factory.mktemp("corners"), np.random.default_rng(0)
    for name, (row, column) in CORNERS.items():
        (root / name).mkdir()
        for index in range(30):
            pixels = rng.normal(128, 20, (64, 64, 3))
            pixels[32 * row : 32 * row + 32, 32 * column : 32 * column + 32, 0] += 90
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{index}.png")
    return root


def candidate(name, by_class):
    return Candidate(name, Outcome([{"auroc": np.mean(by_class)}], np.array(by_class)), 1.0)


@pytest.mark.parametrize(
    ("rival", "wins"),
    [
        ([0.85, 0.86, 0.84, 0.87], True),
        ([0.805, 0.805, 0.805, 0.805], False),  # steady, but too small
        ([1.0, 0.7, 0.9, 0.7], False),  # large, but within the noise
    ],
)
def test_only_a_gain_beyond_the_noise_wins(rival, wins):
    candidates = [candidate("default", [0.8] * 4), candidate("rival", rival)]
    assert best_of(candidates).backbone == ("rival" if wins else "default")


@pytest.mark.parametrize(("auroc", "winner"), [(0.983, "default"), (0.987, "rival")])
def test_near_the_top_a_quarter_of_the_errors_is_gain_enough(auroc, winner):
    candidates = [candidate("default", [0.98] * 4), candidate("rival", [auroc] * 4)]
    assert best_of(candidates).backbone == winner


def test_a_joined_winner_is_the_model_that_its_name_gives(corners, monkeypatch, tmp_path):
    monkeypatch.setattr(auto, "best_of", lambda candidates: candidates[-1])
    openset.train(corners, SETTINGS, backbone="auto", output=tmp_path / "auto.ckpt")
    chosen = openset.load(tmp_path / "auto.ckpt")
    named = openset.train(corners, SETTINGS, backbone=BOTH)
    assert chosen.config.backbone == BOTH
    torch.testing.assert_close(chosen.stored.embeddings, named.stored.embeddings)
    ours, theirs = ([p.score for p in model.predict(corners / "nw")] for model in (chosen, named))
    assert ours == pytest.approx(theirs, abs=0.05)


@pytest.mark.parametrize(("auroc", "winner"), [(0.905, "fast"), (0.92, "slow")])
def test_a_slower_winner_must_also_beat_a_faster_one(auroc, winner):
    figures = {"default": 0.8, "fast": 0.9, "slow": auroc}
    assert best_of([candidate(name, [a] * 4) for name, a in figures.items()]).backbone == winner


def test_a_clear_winner_is_taken_and_named(run, corners, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(SETTINGS))
    outcome = run("train", corners, "-c", "config.yaml", "--backbone", "auto", "-o", "auto.ckpt")
    assert f"Choosing {EARLIER}." in outcome.err
    assert "points, and takes" in outcome.err
    chosen, named = openset.load("auto.ckpt"), openset.train(corners, SETTINGS, backbone=EARLIER)
    assert chosen.config.backbone == EARLIER
    torch.testing.assert_close(chosen.stored.embeddings, named.stored.embeddings)

    outcome = run("compare", corners, "-c", "config.yaml", "--backbones", "auto", "-o", "out")
    comparison = json.loads((tmp_path / "out/comparison.json").read_text())
    assert [comparison["chosen"], comparison["ranking"][0]["backbone"]] == [EARLIER] * 2
    assert all(name in outcome.out for name in auto.SHORT_LIST)
    assert len(comparison["ranking"][0]["auroc"]["splits"]) == len(comparison["splits"])
    assert Image.open(tmp_path / "out/comparison.png").width > 500


def test_the_choice_sees_neither_a_test_part_nor_what_is_set_aside(corners, tmp_path, monkeypatch):
    seen = []

    def recording(*arguments):
        made = search.BackboneSearch(*arguments)
        seen.extend(Path(one.sample.source) for one in made.samples)
        return made

    monkeypatch.setattr(preparing, "BackboneSearch", recording)
    model = openset.train(corners, SETTINGS, backbone="auto", hold_out=1)
    assert (model.examples.roles == Role.SET_ASIDE).any()
    assert (model.examples.roles[rows_in_record(model, seen)] == Role.CROSS).all()

    shutil.copytree(corners, tmp_path / "data/train")
    write_classes(tmp_path / "data/test", {"nw": 5}, colours={"nw": "red"})
    openset.compare(tmp_path / "data", SETTINGS, backbones=[DEFAULT, EARLIER], splits=2)
    assert not any("test" in file.parts for file in seen)


def test_a_clear_loser_embeds_only_a_third_of_the_sample(corners, monkeypatch, caplog):
    monkeypatch.setattr(auto, "SHORT_LIST", [DEFAULT, EARLIER, "siglip2"])
    monkeypatch.setattr(search, "_SCREENED_FROM", 100)
    embed = search.embed_checked

    def useless_siglip(runtime, samples, cache, processes):
        rows = embed(runtime, samples, cache, processes)
        counts[runtime.config.backbone] += len(rows)
        return torch.ones_like(rows) if runtime.config.backbone == "siglip2" else rows

    counts = Counter()
    monkeypatch.setattr(search, "embed_checked", useless_siglip)
    colours = write_classes(corners.parent / "colours", dict.fromkeys(COLOURS, 20))
    with caplog.at_level("INFO", "openset"):
        openset.train(colours, SETTINGS, backbone="auto")
    assert "goes no further" in caplog.text
    assert counts["siglip2"] == 40


def test_the_winner_can_be_fine_tuned(corners):
    model = openset.train(
        corners, SETTINGS, backbone="auto", mode="finetune", training={"epochs": 1}
    )
    assert (model.config.backbone, model.history.backbone_trained) == (EARLIER, True)


def test_the_winner_is_the_one_for_other_modes_to_beat(corners, caplog):
    with caplog.at_level("INFO", "openset"):
        model = openset.train(corners, SETTINGS, backbone="auto", mode="auto", time_budget=0.001)
    assert (model.config.backbone, model.config.mode) == (EARLIER, "frozen")
    assert model.history.backbone_chosen and model.history.mode_chosen
    assert caplog.text.count(f"Choosing {EARLIER}.") == 1
    assert "Keeping mode frozen" in caplog.text


def test_a_candidate_that_cannot_be_had_is_left_out(corners, monkeypatch, caplog):
    monkeypatch.setattr("openset.backbones.siglip.find_spec", lambda name: None)
    assert openset.train(corners, SETTINGS, backbone="auto").config.backbone == EARLIER
    assert "Going on without siglip2" in caplog.text
    assert caplog.text.count("Going on without") == 1


def test_two_classes_keep_the_default(corners, caplog):
    model = openset.train(corners, SETTINGS, backbone="auto", known=["nw", "se"])
    assert (model.config.backbone, "too few" in caplog.text) == (DEFAULT, True)
    with pytest.raises(OpenSetError, match="needs 3 classes"):
        openset.compare(corners, SETTINGS, backbones=["auto"], known=["nw", "se"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbones": [DEFAULT, "resnet1"]}, "no backbone 'resnet1'"),
        ({"backbones": [DEFAULT, "small-cnn"]}, "no pretrained weights"),
        ({"backbones": [DEFAULT, f"{DEFAULT}+small-cnn"]}, "only pretrained backbones"),
        ({"backbones": [DEFAULT, f"{BOTH}+{DEFAULT}"]}, "two backbones, not 3"),
        ({"backbones": [DEFAULT], "heads": ["knn"]}, "either backbones, or heads"),
        ({"backbones": [DEFAULT], "mode": "finetune"}, "compared frozen"),
        ({"backbones": [DEFAULT], "splits": [["nw"]]}, "two known classes"),
        ({"backbone": "auto", "mode": "scratch"}, "auto chooses among published weights"),
    ],
)
def test_refusals(corners, options, message):
    with pytest.raises(OpenSetError, match=message):
        openset.compare(corners, SETTINGS, **options)
