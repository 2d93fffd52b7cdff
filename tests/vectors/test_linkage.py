import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score
from support import Blobs

from openset.extensions.pairwise.network import PairNetwork
from openset.vectors.geometry import distances
from openset.vectors.linkage import link


@pytest.mark.parametrize("method", ["average", "complete"])
def test_against_scipy(method):
    rows, _ = Blobs(spread=0.8).draw([40] * 8)
    ours, theirs = link(rows, distances, method), linkage(rows.double(), method)
    np.testing.assert_allclose(ours.heights, theirs[:, 2], rtol=1e-4)
    for count in (2, 8, 50):
        groups = ours.clusters_after(ours.merges_for(count))
        assert adjusted_rand_score(groups, fcluster(theirs, count, "maxclust")) == 1
        assert ours.merges_below(ours.height_after(ours.merges_for(count))) == 320 - count


def test_wards_linkage_against_scipy():
    rows, _ = Blobs(spread=0.8).draw([40] * 8)
    ours = link(rows, lambda first, second: distances(first, second).square(), "ward")
    np.testing.assert_allclose(ours.heights**0.5, linkage(rows.double(), "ward")[:, 2], rtol=1e-3)


def test_a_count_can_leave_small_groups_out():
    rows, labels = Blobs(spread=0.1).draw([20, 20, 20, 1])
    rows[-1] += 100
    tree = link(rows, distances, "average")
    assert adjusted_rand_score(tree.clusters_after(tree.merges_for(3, min_size=5)), labels) == 1


@pytest.mark.parametrize("count", [1, 2, 30])
def test_identical_rows(count):
    tree = link(torch.ones(count, 4), distances, "average")
    assert tree.clusters_after(tree.merges_below(0.1)).tolist() == [0] * count


def test_the_pair_network_averages_both_orders_of_a_concatenation():
    network, (first, second) = PairNetwork(16), Blobs().noise(9).split([4, 5])

    def same(a, b):
        return network.output(network.hidden(torch.cat([a, b])).relu()).item()

    expected = [[-(same(a, b) + same(b, a)) / 2 for b in second] for a in first]
    np.testing.assert_allclose(network.distance(first, second).detach(), expected, atol=1e-5)
