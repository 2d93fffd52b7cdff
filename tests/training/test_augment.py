import pytest
import torch

from openset.training.augment import Augmentation, augment

IMAGES = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0)).repeat(32, 1, 1, 1)


def test_nothing_asked_changes_nothing():
    assert torch.equal(augment(IMAGES, Augmentation()), IMAGES)


@pytest.mark.parametrize(
    "change",
    [
        {"shift": 0.2},
        {"zoom": 0.2},
        {"rotate": 20},
        {"light": 0.5},
        {"colour": 1},
        {"erase": 0.3},
        {"specks": 3},
        {"flip": True},
    ],
)
def test_each_image_gets_its_own_change(change):
    torch.manual_seed(0)
    changed = augment(IMAGES, Augmentation(**change))
    assert changed.shape == IMAGES.shape
    assert -1e-6 <= changed.min() <= changed.max() <= 1 + 1e-6
    assert len(changed.unique(dim=0)) > (1 if "flip" in change else 10)
