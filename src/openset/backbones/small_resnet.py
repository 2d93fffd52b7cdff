"""A ten-convolution residual network for training from scratch."""

import math

from torch import Tensor, nn

from openset.backbones.families import Architecture

_LARGEST_MAP = 48  # the side of the feature map that the first stage may get


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def _activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


class ResidualBlock(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (_convolution(channels, channels) for _ in range(2))
        super().__init__(first, *_activation(channels), second, nn.BatchNorm2d(channels))

    def forward(self, input: Tensor) -> Tensor:
        change: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return (input + change).relu_()


class SmallResNet(nn.Sequential):
    """A stem, three stages of `width`, twice and four times that many channels, and an average.

    The stem halves a large picture until the stages can see all of it, at a small picture's cost.
    """

    def __init__(self, width: int, size: int) -> None:
        inputs, halvings = -(-width // 2), math.ceil(math.log2(max(1, size / _LARGEST_MAP)))
        # A halving filter is twice as wide, so that it covers as much as one on a small picture.
        first = nn.Conv2d(3, inputs, 6, 2, 2, bias=False) if halvings else _convolution(3, inputs)
        layers = [first, *_activation(inputs)]
        for _ in range(halvings - 1):
            layers += [_convolution(inputs, inputs, stride=2), *_activation(inputs)]
        for outputs in (width, 2 * width, 4 * width):
            layers += [_convolution(inputs, outputs), nn.MaxPool2d(2), *_activation(outputs)]
            layers.append(ResidualBlock(outputs))
            inputs = outputs
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class SmallResNetArchitecture(Architecture):
    trains_with_muon = True

    def construct(self, size: int, *, download: bool) -> nn.Module:
        return SmallResNet(self.config.small_resnet.width, size)
