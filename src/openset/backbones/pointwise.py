"""Runs a backbone's per-position linear layers as 1 x 1 convolutions on the CPU.

torch gives convolutions to oneDNN and matrix products to a BLAS library. On an AMD processor the
first made ConvNeXt twice as fast. The weights and their names stay the same.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class PointwiseLinear(nn.Linear):
    _rounded: tuple[object, Tensor] | None = None  # with the state of the weights it came from

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3 or not input.is_cpu or torch.compiler.is_compiling():
            return super().forward(input)
        column = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        output = functional.conv2d(column, self._kernel()[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)

    def _kernel(self) -> Tensor:
        """Autocast would round the weights anew for each batch, which costs a small one a tenth."""
        weight = self.weight
        if torch.is_grad_enabled() or weight.is_inference() or not torch.is_autocast_enabled("cpu"):
            self._rounded = None
            return weight
        dtype = torch.get_autocast_dtype("cpu")
        state, rounded = (weight.data_ptr(), weight._version, dtype), self._rounded
        if rounded is None or rounded[0] != state:
            rounded = self._rounded = state, weight.to(dtype)
        return rounded[1]


def use_pointwise_layers(network: nn.Module) -> None:
    if torch.backends.mkldnn.is_available():
        for layer in network.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = PointwiseLinear
