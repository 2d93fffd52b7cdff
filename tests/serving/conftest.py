import pytest

import openset


@pytest.fixture(scope="session")
def served(photos, frozen, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model.ckpt"
    openset.train(photos, frozen, output=path, image_size=48, reject_rate=0.1)
    return path
