"""Networks and parts of a recipe, as a user would write them."""

from typing import ClassVar

import torch
from torch import nn
from torch.nn import functional


class Features(nn.Sequential):
    def __init__(self, width=8, activation: nn.Module | None = None):
        super().__init__(
            nn.Conv2d(3, width, 3, padding=1),
            nn.BatchNorm2d(width),
            activation or nn.ReLU(),
            nn.AdaptiveMaxPool2d(1),
        )


class Classifier(nn.Module):
    """It flattens with `view`, and ends in a log-softmax, as the classic examples do."""

    def __init__(self, outputs=3, channels=3):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 6, 3)
        self.hidden, self.last = nn.Linear(24, 16), nn.Linear(16, outputs)

    def forward(self, images):
        features = functional.adaptive_max_pool2d(self.convolution(images).relu(), 2)
        logits = self.last(self.hidden(features.view(len(images), -1)).tanh())
        return logits.log_softmax(1) if logits.shape[1] > 1 else logits.sigmoid()


class Noting:
    """A random transform that notes what it gave for each picture."""

    given: ClassVar[dict] = {}

    def __call__(self, picture):
        turned = picture.rotate(float(360 * torch.rand(())))
        self.given.setdefault(picture.tobytes(), []).append(turned.tobytes())
        return turned
