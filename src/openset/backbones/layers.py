"""Layers that replace a backbone's own. The weights and their names stay the same."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class PointwiseLinear(nn.Linear):
    """Runs as a 1 x 1 convolution on the CPU.

    torch gives convolutions to oneDNN and matrix products to a BLAS library. On an AMD processor
    the first made ConvNeXt twice as fast.
    """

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


class WithoutRandomWeights(TorchFunctionMode):
    """In this thread, parameters start as zeros. It is for a network that a file will fill."""

    _DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_", "erfinv_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and getattr(func, "__name__", "") in self._DRAWS:
            return nn.init.zeros_(target)
        return func(*args, **kwargs)


_WIDTH = 0.75
# The global average of timm's and of torchvision's convolutional networks.
_GLOBAL_POOLS = ("global_pool.pool", "head.global_pool.pool", "avgpool")


class CentrePool(nn.Module):
    """Weighs a feature map towards its centre, where photos tend to have their subject.

    The edges hold the clutter that unknown classes share with known ones. Every position still
    counts: an edge of a 7 x 7 map has 0.38 of the top weight.
    """

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = (_weights(size, features) for size in features.shape[2:])
        pooled = (features * (rows[:, None] * columns)).sum(dim=(2, 3), keepdim=True)
        # Without autocast, the next layer takes only the type that its weights have.
        return (
            pooled if torch.is_autocast_enabled(pooled.device.type) else pooled.to(features.dtype)
        )


def pool_towards_centre(network: nn.Module) -> None:
    """Networks that pool in another way, such as transformers, stay as they are."""
    for name, layer in list(network.named_modules()):
        is_global = isinstance(layer, nn.AdaptiveAvgPool2d) and layer.output_size in (1, (1, 1))
        if is_global and name in _GLOBAL_POOLS:
            network.set_submodule(name, CentrePool())


def _weights(size: int, like: Tensor) -> Tensor:
    position = (torch.arange(size, device=like.device) + 0.5) * 2 / size - 1
    return (-position.square() / _WIDTH).softmax(0)
