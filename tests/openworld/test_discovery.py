import csv
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from support import TINY, Blobs, write_classes

import openset
from openset import OpenSetError
from openset.data.splits import Role
from openset.openworld.merge_tree import STRAY
from openset.openworld.neighbour_tree import NeighbourTree
from openset.stages.examples import Examples
from openset.vectors.space import COSINE, EUCLIDEAN


def find_clusters(model, rows, count=None, min_size=None):
    return NeighbourTree(model, rows, min_size=min_size).cut(count)


def knowing(blobs, n_classes):
    rows, labels = blobs.draw([30] * n_classes)
    stored = Examples.of(rows, labels, np.arange(len(rows)), Role.CROSS)
    return SimpleNamespace(real_examples=stored, task=SimpleNamespace(metric=COSINE))


@pytest.mark.parametrize("n_known", [1, 2, 12])
@pytest.mark.parametrize("spread", [0.15, 0.5])
def test_the_count_is_found_at_the_known_classes_granularity(n_known, spread):
    blobs = Blobs(classes=20, features=64, spread=spread)
    rows, labels = blobs.draw([0] * 12 + [30] * 6 + [1] * 2)
    groups = find_clusters(knowing(blobs, n_known), rows)
    assert groups.max() + 1 == 6
    assert adjusted_rand_score(labels[:-2], groups[:-2]) > 0.95
    assert groups[-2:].tolist() == [STRAY, STRAY]


@pytest.mark.parametrize("count", [1, 3, 8])
def test_a_given_count(count):
    blobs = Blobs(classes=20, features=64)
    rows, _ = blobs.draw([0] * 12 + [30] * 6)
    assert find_clusters(knowing(blobs, 12), rows, count=count, min_size=3).max() + 1 == count


def test_rows_beyond_the_sample_are_assigned(monkeypatch):
    monkeypatch.setattr("openset.openworld.merge_tree.MAX_LINKED", 100)
    blobs = Blobs(classes=20, features=64)
    rows, labels = blobs.draw([0] * 12 + [200] * 5)
    assert adjusted_rand_score(labels, find_clusters(knowing(blobs, 12), rows)) > 0.98


@pytest.fixture
def pile(tmp_path):
    """Files of different folders share their names."""
    return write_classes(tmp_path / "pile", {"pink": 25, "yellow": 20, "red": 10}, seed=4)


def test_from_a_pile_to_a_model_that_knows_it(run, photos, frozen, pile, tmp_path):
    openset.train(photos, frozen, output="old.ckpt", head="knn")
    (pile / "broken.png").touch()
    outcome = run("discover", "old.ckpt", pile, "-o", "found", "--groups", 2)
    assert (outcome.status, "group-01" in outcome.out, "broken.png" in outcome.err) == (
        0,
        True,
        True,
    )
    rows = list(csv.DictReader((tmp_path / "found/groups.csv").read_text().splitlines()))
    rejected = [p.input for p in openset.load("old.ckpt").predict(pile) if p.status == "unknown"]
    assert [row["input"] for row in rows] == rejected
    copies = list((tmp_path / "found").glob("*/*"))
    assert len({copy.name for copy in copies}) == len(rows) >= 40
    assert np.mean(["/pink/" in row["input"] for row in rows if row["group"] == "group-01"]) > 0.9

    assert "generated name" in run("learn", "old.ckpt", "found", "-o", "new.ckpt").err
    (tmp_path / "found/group-01").rename(tmp_path / "found/pink")
    outcome = run("learn", "old.ckpt", "found", "-o", "new.ckpt")
    assert (outcome.status, "group-02" in outcome.err) == (0, True)
    assert "All old classes" in outcome.out
    assert "pink (new)" in outcome.out
    assert openset.evaluate("new.ckpt", photos).metrics["per_class"]["pink"]["recall"] > 0.8


def test_force_replaces_only_what_was_generated(model, pile, tmp_path):
    out = tmp_path / "found"
    openset.discover(model, pile, out, everything=True, groups=3)
    with pytest.raises(OpenSetError, match="--force"):
        openset.discover(model, pile, out)
    with pytest.raises(OpenSetError, match="holds the input"):
        openset.discover(model, out / "group-01", out, force=True)
    (out / "group-02").rename(out / "mine")
    kept = sorted((out / "mine").iterdir())
    openset.discover(model, pile, out, everything=True, groups=1, force=True)
    assert sorted(entry.name for entry in out.iterdir()) == [
        "group-01",
        "groups.csv",
        "mine",
        "report.html",
    ]
    assert sorted((out / "mine").iterdir()) == kept


def test_the_catch_all_is_left_out_unless_all_is_asked(photos, frozen, pile, tmp_path):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    write_classes(data, {"unknown": 30}, colours={"unknown": "yellow"})
    model = openset.train(data, frozen)
    caught = {p.input for p in model.predict(pile) if p.rejected_by == "catch-all"}
    assert len(caught) >= 15
    assert caught.isdisjoint(name for name, _ in openset.discover(model, pile).assignments)
    assert len(openset.discover(model, pile, everything=True).assignments) == 55


@pytest.mark.parametrize("count", [0, 1])
def test_next_to_nothing_rejected(model, photos, tmp_path, count):
    predictions = sorted(model.predict(photos / "test"), key=lambda p: p.score)
    inputs = [p.input for p in predictions[:3] + predictions[::-1][:count]]
    assert len(openset.discover(model, inputs, tmp_path / "out").assignments) == count
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.device
def test_pcn_trains_jointly_and_travels_with_the_model(model, photos, pile, tmp_path):
    with pytest.raises(OpenSetError, match="no pairwise network"):
        openset.discover(model, pile, method="pcn")
    with pytest.raises(OpenSetError, match="two or more classes that the training data lacks"):
        openset.train(photos, TINY, pcn={"validation": str(photos)})

    others = write_classes(tmp_path / "others", {"black": 15, "yellow": 15, "pink": 15}, seed=8)
    path = tmp_path / "pcn.ckpt"
    openset.train(
        photos,
        TINY,
        head="doc",
        pcn={"validation": str(others)},
        training={"epochs": 12},
        output=path,
    )
    assert str(tmp_path).encode() not in path.read_bytes()
    trained = openset.load(path, device="cpu")
    rows = trained.stored[trained.stored.roles != Role.FIT]
    same = trained.pairs.distance(rows.embeddings, rows.embeddings) < 0
    assert (same == (rows.labels[:, None] == rows.labels)).float().mean() > 0.9

    found = openset.discover(trained, photos / "train", method="pcn", everything=True, groups=3)
    assert sorted(group.nearest for group in found.groups) == trained.classes
    for later in (
        openset.train(photos, source=trained, head="blend"),
        openset.learn(trained, pile).model,
    ):
        assert torch.equal(later.pairs.height, trained.pairs.height)
        assert openset.discover(later, photos / "test", method="pcn", everything=True).groups


def test_styles_that_run_into_each_other_are_one_kind():
    """Each kind is a long curve, far wider than the known classes, as under a trained network."""
    blobs = Blobs(classes=30, features=64, spread=0.15)
    along = torch.linspace(0, 1, 150)[:, None]
    ends = blobs.centres[12:].view(6, 3, -1)
    curves = [own + 0.9 * torch.lerp(first, last, along) for own, first, last in ends[:3]]
    groups = find_clusters(knowing(blobs, 12), torch.cat(curves) + 0.3 * blobs.noise(450))
    assert adjusted_rand_score(np.arange(450) // 150, groups) == 1


def test_one_kind_is_one_cluster():
    blobs = Blobs(classes=20, features=64)
    assert set(find_clusters(knowing(blobs, 12), blobs.draw([0] * 12 + [90])[0])) == {0}


def test_unrelated_inputs_are_strays_unless_a_count_is_asked():
    blobs = Blobs(classes=12, features=64, spread=0.15)
    assert set(find_clusters(knowing(blobs, 12), rows := blobs.noise(60))) == {STRAY}
    assert find_clusters(knowing(blobs, 12), rows, count=3).max() == 2


def test_coarser_and_finer_embed_nothing_again(model, pile, tmp_path, monkeypatch):
    found = openset.discover(model, pile, tmp_path / "out", everything=True, groups=3)
    monkeypatch.setattr(type(model.runtime), "embed", None)
    assert found.coarser < 3 < found.finer
    assert f"--groups {found.finer} " in (tmp_path / "out/report.html").read_text()
    assert len(found.regroup(found.finer).groups) == found.finer
    with pytest.raises(OpenSetError, match="--force"):
        found.regroup(2, tmp_path / "out")
    coarser = found.regroup(2, tmp_path / "out", force=True)
    assert len(list((tmp_path / "out").glob("group-*/"))) == 2
    assert coarser == openset.discover(model, pile, everything=True, groups=2)


@pytest.mark.parametrize(
    "text", ["```\nPink\ncyan\n\norange\nblack\n```", "id;Name\n1;Pink\n2;cyan\n3;black"]
)
def test_names_are_suggested(run, tiny_siglip, paints, model, tmp_path, text):
    (tmp_path / "names.txt").write_text(text)
    openset.train(paints, backbone="siglip2", known=["red", "green", "blue"], output="m.ckpt")
    pile = [paints / "test/pink", paints / "test/cyan"]
    found = openset.discover("m.ckpt", pile, names="names.txt")
    suggested = {
        found.assignments[c.members[0]][0].split("/")[-2]: c.suggested for c in found.groups
    }
    assert suggested == {"pink": "Pink", "cyan": "cyan"}
    assert "Pink (100%)" in run("discover", "m.ckpt", *pile, "--names", "names.txt", "-o", "o").out
    assert "perhaps Pink" in (tmp_path / "o/report.html").read_text()
    with pytest.raises(OpenSetError, match="--backbone siglip2"):
        openset.discover(model, pile, names=["pink"])


def knowing_measurements(blobs):
    model = knowing(blobs, 4)
    model.task.metric = EUCLIDEAN
    return model


def test_a_count_recovers_a_kind_that_is_wider_than_any_known():
    blobs = Blobs(classes=7, spread=[0.1] * 6 + [1.5])
    rows, labels = blobs.draw([0] * 4 + [40] * 3)
    tree = NeighbourTree(knowing_measurements(blobs), rows + 20 * (labels == 6)[:, None])
    assert tree.cut().max() == 1
    assert adjusted_rand_score(labels, tree.cut(3)) == 1


def test_one_distant_kind_does_not_merge_the_others():
    blobs = Blobs(classes=10, spread=0.1)
    rows, labels = blobs.draw([0] * 4 + [40] * 6)
    groups = find_clusters(knowing_measurements(blobs), rows + 300 * (labels == 9)[:, None])
    assert adjusted_rand_score(labels, groups) == 1


def test_far_kinds_in_a_table_are_not_split():
    rng = np.random.default_rng(0)

    def rows(*kinds):
        return np.vstack([centre + rng.normal(size=(count, 2)) for centre, count in kinds]).round(2)

    model = openset.train((rows(((0, 0), 25), ((8, 8), 25)), [0] * 25 + [1] * 25))
    found = openset.discover(model, rows(((40, 0), 16), ((0, 40), 12), ((-40, -40), 8)))
    assert [len(cluster.members) for cluster in found.groups] == [16, 12, 8]
