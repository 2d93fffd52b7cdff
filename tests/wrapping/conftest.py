import shutil

import pytest
import torch
from own_networks import Classifier
from PIL import Image
from support import KNOWN, write_classes
from torchvision import transforms

TRANSFORM = transforms.Compose(
    [
        transforms.Resize(19, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(16),
        transforms.ToTensor(),
        transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25]),
    ]
)


@pytest.fixture(scope="session")
def transform():
    return TRANSFORM


@pytest.fixture(scope="session")
def parts(photos, tmp_path_factory):
    """With a validation part."""
    root = shutil.copytree(photos, tmp_path_factory.mktemp("parts") / "data")
    write_classes(root / "val", dict.fromkeys(KNOWN, 25), seed=2)
    return root


@pytest.fixture(scope="session")
def trained(photos):
    """Trains a classifier whose outputs have these names."""
    files = sorted((photos / "train").glob("*/*"))
    images = torch.stack([TRANSFORM(Image.open(file)) for file in files])

    def train(network, names=KNOWN, steps=40):
        labels = torch.tensor([names.index(file.parent.name) for file in files])
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(steps):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
        return network.eval()

    return train


@pytest.fixture(scope="session")
def classifier(trained):
    torch.manual_seed(0)
    return trained(Classifier())
