"""Runs a backbone's per-position linear layers as 1 x 1 convolutions on the CPU.

torch gives convolutions to oneDNN and matrix products to a BLAS library. On an AMD processor the
first made ConvNeXt twice as fast. The weights and their names stay the same.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class PointwiseLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3 or not input.is_cpu or torch.compiler.is_compiling():
            return super().forward(input)
        column = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        output = functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)


def use_pointwise_layers(network: nn.Module) -> None:
    if torch.backends.mkldnn.is_available():
        for layer in network.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = PointwiseLinear
