import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import COLOURS, Blobs

import openset
from openset import OpenSetError
from openset.backbones.encoders import ImageEncoder
from openset.data.images.preprocessing import Preprocessing
from openset.explaining.evidence import evidence_map


@pytest.fixture(scope="module")
def model(photos):
    """Each position of its feature map sees one patch alone, so the right map is known."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, stride=8), torch.nn.ReLU())
    return openset.train(photos, backbone=network, mode="frozen", image_size=64, device="cpu")


@pytest.mark.parametrize(("top", "left"), [(0, 0), (0, 12), (12, 0)])
def test_the_evidence_lies_on_the_subject(model, top, left):
    pixels = np.random.default_rng(0).normal(128, 25, (24, 24, 3))
    pixels[top : top + 12, left : left + 12] += np.array(COLOURS["red"]) - 128
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    (found,) = openset.explain(model, [picture])
    assert found.prediction == model.predict([picture])[0]
    assert found.nearest[0][0] == "red"
    assert found.nearest[0][1] < found.nearest[1][1] <= found.nearest[2][1]
    quarters = found.heat_map.reshape(2, 32, 2, 32).mean((1, 3))
    assert np.unravel_index(quarters.argmax(), (2, 2)) == (top // 12, left // 12)
    assert found._repr_png_().startswith(b"\x89PNG")
    assert all(weights.grad is None for weights in model.encoder.parameters())


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_mambaout", "test_resnet"])
def test_every_layout_of_feature_map_is_found(name):
    """With a class token, channels first and channels last."""
    torch.manual_seed(0)
    encoder = ImageEncoder(timm.create_model(name, num_classes=0), Preprocessing(160))
    pixels = encoder.made_up_values(1)[0].numpy()
    with torch.no_grad():
        heat = evidence_map(encoder.requires_grad_(False), pixels, lambda row: row[0, 0])
    assert (heat.shape, np.abs(heat).max()) == ((160, 160), 1)
    assert heat.std() > 0.01


def test_a_table_has_distances_and_no_map(run, tmp_path):
    rows, labels = Blobs(classes=3).draw([30] * 3)
    model = openset.train((rows.numpy(), labels.numpy()))
    (found,) = openset.explain(model, rows[-1:].numpy(), tmp_path / "why.html")
    assert (found.nearest[0][0], found.heat_map, len(found.nearest)) == ("2", None, 3)
    with pytest.raises(OpenSetError, match="from 1 to 500"):
        openset.explain(model, rows.repeat(6, 1).numpy())
