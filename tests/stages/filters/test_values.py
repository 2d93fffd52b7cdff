"""Each filter against scikit-learn."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor
from support import Blobs, new_pipeline

BLOBS = Blobs()
ROWS, _ = BLOBS.draw([100] * 4)
QUERIES, _ = BLOBS.draw([10] * 8)


def fitted(name, rows=ROWS, **options):
    outlier_filter = new_pipeline(16, 4, filter=name, **{name: options}).filter
    outlier_filter.fit(rows)
    return outlier_filter


def test_lof():
    expected = (
        -LocalOutlierFactor(20, novelty=True).fit(ROWS.double()).score_samples(QUERIES.double())
    )
    np.testing.assert_allclose(fitted("lof")(QUERIES), expected, rtol=1e-5)


def test_lof_keeps_its_precision_far_from_the_origin():
    torch.testing.assert_close(
        fitted("lof", ROWS + 1000)(QUERIES + 1000), fitted("lof")(QUERIES), rtol=1e-3, atol=0
    )


def test_lof_is_not_blown_up_by_copies():
    with_copies = fitted("lof", torch.cat([ROWS, ROWS[:1].repeat(50, 1)]))
    assert with_copies(ROWS[:1] + 0.01) < 1.5


def test_isolation_forest():
    expected = -IsolationForest(random_state=0).fit(ROWS.numpy()).score_samples(QUERIES.numpy())
    np.testing.assert_allclose(fitted("iforest")(QUERIES), expected, atol=1e-6)


def test_isolation_forest_hands_a_nan_on():
    assert fitted("iforest")(torch.full((1, 16), torch.nan)).isnan().all()


def test_cluster():
    clusters = KMeans(4, n_init=1, random_state=0).fit(ROWS.numpy())
    own = clusters.transform(ROWS.numpy()).min(1)
    radius = np.array([np.sqrt(np.mean(own[clusters.labels_ == c] ** 2)) for c in range(4)])
    distances = clusters.transform(QUERIES.numpy())
    expected = distances.min(1) / radius[distances.argmin(1)]
    np.testing.assert_allclose(fitted("cluster", clusters=4)(QUERIES), expected, rtol=2e-3)
