import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageEnhance
from support import KNOWN, Blobs, write_classes

import openset
from openset import OpenSetError
from openset.auditing.scores import score_labels, stray_scores
from openset.auditing.similarity import ClassSimilarity
from openset.data.images.near_duplicates import have_same_layout
from openset.vectors.space import COSINE


@pytest.fixture(scope="module")
def dirty(tmp_path_factory):
    root = tmp_path_factory.mktemp("dirty")
    train = write_classes(root / "train", dict.fromkeys(KNOWN, 30))
    test = write_classes(root / "test", dict.fromkeys(KNOWN, 10), seed=1)
    write_classes(train, {"yellow": 4})
    (train / "red/0-0.png").rename(train / "blue/wrong.png")
    shutil.copy(train / "red/0-1.png", train / "red/exact.png")
    Image.open(train / "red/0-2.png").resize((48, 48)).save(train / "red/larger.png")
    Image.open(test / "green/1-0.png").save(train / "green/leaked.jpg", quality=98, subsampling=0)
    shutil.copy(train / "green/0-3.png", train / "blue/also-green.png")
    (train / "red/=broken.png").write_bytes(b"\x89PNG")
    (test / "red/empty.png").write_bytes(b"")
    return root


def listed(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_kind_is_found_and_no_input_changes(dirty, frozen, tmp_path):
    before = {file: file.read_bytes() for file in dirty.rglob("*.*")}
    result = openset.audit(dirty, tmp_path, frozen)
    rows = listed(tmp_path / "issues.csv")
    assert list(rows[0]) == ["input", "label", "issue", "suggested", "score"]
    short = {
        r["input"].removeprefix(f"{dirty}/"): (r["issue"], r["suggested"].removeprefix(f"{dirty}/"))
        for r in rows
    }
    assert short == {
        "train/blue/wrong.png": ("wrong-label", "red"),
        "train/blue/also-green.png": ("wrong-label", "green"),
        "train/red/exact.png": ("near-copy", "train/red/0-1.png"),
        "train/red/0-2.png": ("near-copy", "train/red/larger.png"),
        "train/green/leaked.jpg": ("in-two-splits", "test/green/1-0.png"),
        "train/red/=broken.png": ("unreadable", ""),
        "test/red/empty.png": ("unreadable", ""),
    }
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert result.thin_classes == {"yellow": "4 examples"}
    assert len(result.to_frame()) == len(rows)
    assert before == {file: file.read_bytes() for file in dirty.rglob("*.*")}


def test_train_leaves_out_what_is_still_listed(run, dirty, frozen, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(dirty.parent)
    openset.audit(dirty.name, tmp_path / "audit", frozen)
    monkeypatch.chdir(tmp_path)
    lines = (tmp_path / "audit/issues.csv").read_text().splitlines()
    kept = [line for line in lines if "wrong.png" not in line]
    (tmp_path / "audit/issues.csv").write_text("\n".join(kept))

    with caplog.at_level("INFO", "openset"):
        model = openset.train(dirty, frozen, exclude="audit/issues.csv")
    sizes = {name: c["examples"] for name, c in openset.info(model)["classes"].items()}
    assert sizes == {"blue": 31, "green": 30, "red": 29, "yellow": 4}
    assert "Took 94 embeddings from the cache" in caplog.text
    assert openset.evaluate(model, dirty, exclude="audit/issues.csv").metrics["n_known"] == 30
    assert str(tmp_path) not in str(openset.info(model))
    with pytest.raises(OpenSetError, match="pass --force"):
        openset.audit(dirty, "audit", frozen)
    assert "no file" in run("train", dirty, "--exclude", "absent.csv").err


def test_an_unedited_result_is_replaced_and_clean_data_gives_none(photos, frozen, tmp_path):
    for _ in range(2):
        assert openset.audit(photos, tmp_path, frozen).issues == []
    assert listed(tmp_path / "issues.csv") == []


def test_a_list_of_other_data_is_refused(dirty, photos, frozen, tmp_path):
    (tmp_path / "list.csv").write_text(f"input\n{dirty}/train/red/0-1.png")
    with pytest.raises(OpenSetError, match="inputs of other data"):
        openset.train(photos, frozen, exclude=tmp_path / "list.csv")


def test_a_table(run, tmp_path):
    rows, labels = Blobs(classes=3, features=4, spread=0.15).draw([40] * 3)
    frame = pd.DataFrame(rows.numpy(), columns=list("abcd")).assign(kind=[f"k{n}" for n in labels])
    frame.loc[3, "kind"] = "k2"
    frame.loc[50, list("abcd")] = frame[list("abcd")].mean() + np.array([2, -2, 2, -2], "float32")
    frame.loc[120] = frame.loc[100]
    frame.to_csv("table.csv", index=False)
    assert "3 of 121 inputs" in run("audit", "table.csv", "--label", "kind", "-o", "audit").out
    found = {
        r["input"]: (r["issue"], r["suggested"]) for r in listed(tmp_path / "audit/issues.csv")
    }
    assert found == {"3": ("wrong-label", "k0"), "50": ("stray", ""), "120": ("near-copy", "100")}
    model = openset.train("table.csv", label="kind", exclude="audit/issues.csv")
    assert openset.info(model)["splits"] == {"cross-validation": 118}
    frame.drop(index=[0, 1, 2, 3]).to_csv("table.csv", index=False)
    with pytest.raises(OpenSetError, match="the data has changed"):
        openset.train("table.csv", label="kind", exclude="audit/issues.csv")


def test_classes_that_are_one_are_named_and_not_flagged(frozen, tmp_path):
    write_classes(tmp_path, {"red": 40, "crimson": 40, "blue": 40}, colours={"crimson": "red"})
    result = openset.audit(tmp_path, None, frozen)
    assert [(pair.first, pair.second) for pair in result.confused_classes] == [("crimson", "red")]
    assert len(result.issues) <= 2


@pytest.mark.parametrize("counts", [{"red": 12}, {"red": 1, "blue": 1}, {"red": 20, "unknown": 5}])
def test_too_little_data_flags_no_label(frozen, tmp_path, counts):
    write_classes(tmp_path, counts, colours={"unknown": "pink"})
    assert openset.audit(tmp_path, tmp_path.with_name("thin-audit"), frozen).issues == []


def test_a_mislabelled_burst_does_not_vouch_for_itself():
    blobs = Blobs(features=32, spread=0.5)
    scenes, truth = blobs.draw([12] * 8)
    rows = scenes.repeat_interleave(6, 0) + 0.02 * blobs.noise(576)
    groups, labels = np.arange(576) // 6, truth.repeat_interleave(6).numpy().copy()
    labels[:6] = 5
    doubts = score_labels(ClassSimilarity(rows, labels, groups, COSINE), groups, 0)
    assert (doubts.log_odds > 0).nonzero()[:, 0].tolist() == list(range(6))
    assert doubts.suggested[:6].tolist() == [0] * 6


def test_a_stray_is_like_no_class():
    blobs = Blobs(features=64, spread=0.6)
    rows, labels = blobs.draw([30] * 8)
    rows[:2] = blobs.noise(2)
    similarity = ClassSimilarity(rows, labels.numpy(), np.arange(240), COSINE)
    assert torch.nonzero(stray_scores(similarity) > 0.5)[:, 0].tolist() == [0, 1]


def test_a_brightened_picture_looks_the_same(model, photos, tmp_path):
    original = Image.open(photos / "train/red/0-0.png")
    edits = ImageEnhance.Brightness(original).enhance(0.8), original.transpose(0)
    samples = model.modality.read_inputs([original, *edits, photos / "train/red/0-1.png"], tmp_path)
    first, *others = model.modality.check(list(samples))
    assert [have_same_layout(first.thumbnail, one.thumbnail) for one in others] == [
        True,
        True,
        False,
    ]


def test_a_rare_value_or_missing_ones_are_no_fault():
    rows, labels = Blobs(classes=3, features=4, spread=0.15).draw([100] * 3)
    frame = pd.DataFrame(rows.numpy(), columns=list("abcd")).assign(kind=labels.numpy())
    frame["rare"] = (frame.index % 30 == 0).astype(int)
    frame.loc[[5, 105, 205], list("abcd")] = np.nan
    assert openset.audit(frame, label="kind").issues == []


def test_the_copy_with_a_checked_label_stays(photos, frozen, tmp_path):
    files = sorted((photos / "train").glob("*/0-?.png"))
    (tmp_path / "unknown").mkdir()
    negative = shutil.copy(files[0], tmp_path / "unknown")
    pairs = [(file, file.parent.name) for file in (*files, files[1])] + [(negative, "unknown")]
    assert [one.input for one in openset.audit(pairs, None, frozen).issues] == [str(negative)]
