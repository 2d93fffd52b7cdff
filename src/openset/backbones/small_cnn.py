"""A six-convolution network that trains in minutes on a CPU."""

from torch import nn

from openset.backbones.families import Architecture


class SmallCnn(nn.Sequential):
    """Three stages of `width`, twice and four times that many channels, then a global average.

    Each stage pools straight after its first convolution, so most work is at low resolution.
    """

    def __init__(self, width: int) -> None:
        layers: list[nn.Module] = []
        inputs = 3
        for outputs in (width, 2 * width, 4 * width):
            layers += [
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.MaxPool2d(2),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
                nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
            ]
            inputs = outputs
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class SmallCnnArchitecture(Architecture):
    trains_with_muon = True

    def construct(self, size: int, *, download: bool) -> nn.Module:
        return SmallCnn(self.config.small_cnn.width)
