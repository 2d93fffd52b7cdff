import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from openset.vectors.neighbours import kneighbors
from openset.vectors.space import COSINE, EUCLIDEAN


def draw(count, seed):
    return torch.randn(count, 8, generator=torch.Generator().manual_seed(seed), dtype=torch.double)


@pytest.fixture(params=["whole", "in chunks"], autouse=True)
def _chunking(request, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr("openset.vectors.neighbours._MAX_VALUES", 700)


@pytest.mark.parametrize(
    ("name", "metric", "distance"),
    [
        ("euclidean", EUCLIDEAN, None),
        ("euclidean", EUCLIDEAN, EUCLIDEAN.distance),
        ("cosine", COSINE, COSINE.distance),
    ],
)
def test_the_neighbours_are_those_of_scikit_learn(name, metric, distance):
    rows, references = draw(50, 0), draw(90, 1)
    expected = NearestNeighbors(metric=name).fit(references.numpy()).kneighbors(rows.numpy(), 5)
    found = kneighbors(metric.normalised(rows), metric.normalised(references), 5, distance)
    np.testing.assert_allclose(found.distances, expected[0])
    np.testing.assert_array_equal(found.indices, expected[1])


def test_excluded_pairs_are_passed_over():
    rows = draw(90, 0)
    others = NearestNeighbors().fit(rows.numpy()).kneighbors(n_neighbors=3, return_distance=False)
    found = kneighbors(rows, rows, 3, excluded=torch.eye(90, dtype=torch.bool))
    np.testing.assert_array_equal(found.indices, others)


def test_a_copy_is_at_no_distance_and_k_may_exceed_the_references():
    rows = 10 + draw(20, 0).float()
    found = kneighbors(rows, rows, 99)
    assert found.indices.shape == (20, 20)
    assert not found.distances[:, 0].any()
