"""A second device that the CPU plays, so that a tensor on the wrong side of it raises an error.

Importing this changes torch for good, so only `device_runs.py` does, in a process of its own. It
says nothing about a real device's kernels, rounding or memory.
"""

import copy
from types import SimpleNamespace

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

NAME = "simulated"
rules = SimpleNamespace(has_float64=True, operations=0)


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
torch.__future__.set_swap_module_params_on_conversion(True)
DEVICE = torch.device(NAME, 0)
_CROSSING = {"copy_", "_has_compatible_shallow_copy_type"}
_TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Remote(torch.Tensor):
    """Says that it is on the device. Its values are in `local`."""

    @staticmethod
    def __new__(cls, local):
        if local.dtype is torch.float64 and not rules.has_float64:
            raise TypeError("this device has no float64")
        remote = torch.Tensor._make_wrapper_subclass(
            cls,
            local.size(),
            strides=local.stride(),
            storage_offset=local.storage_offset(),
            dtype=local.dtype,
            device=DEVICE,
        )
        remote.local = local
        return remote

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.local = other.local

    def numpy(self, **options):
        raise TypeError("a tensor on the device has no NumPy view")

    def tolist(self):
        return self.local.tolist()

    def __deepcopy__(self, memo):
        twin = Remote(copy.deepcopy(self.local.detach(), memo))
        is_weight = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_weight else twin

    def __reduce_ex__(self, protocol):
        return self.local.__reduce_ex__(protocol)


def refuse_mixing(operation, args, kwargs):
    """As on a GPU, only indices and single numbers that are read may stay on the CPU."""
    name = operation.overloadpacket.__name__
    if name in _CROSSING:
        return
    checked = [args[0], *args[2:]] if name in _TAKE_CPU_INDICES else args
    target = kwargs.get("out", args[0]) if operation._schema.is_mutable else None
    for value in tree_flatten((checked, kwargs))[0]:
        if isinstance(value, torch.Generator) or (
            isinstance(value, torch.Tensor)
            and not isinstance(value, Remote)
            and (value.ndim or value is target or name in ("cat", "stack"))
        ):
            raise RuntimeError(f"{operation} got values from both the CPU and the device")


def compute(operation, args, kwargs):
    if operation.overloadpacket.__name__ in ("to", "type_as"):
        return operation.decompose(*args, **kwargs)
    rules.operations += 1
    refuse_mixing(operation, args, kwargs)
    stays = kwargs.get("device") is None or kwargs["device"].type == NAME
    values, structure = tree_flatten((args, kwargs))
    owners = {id(getattr(v, "local", v)): v for v in values if isinstance(v, torch.Tensor)}
    here = [
        torch.device("cpu") if isinstance(v, torch.device) else getattr(v, "local", v)
        for v in values
    ]
    args, kwargs = tree_unflatten(here, structure)

    def placed(result):
        if (owner := owners.get(id(result))) is None:
            return Remote(result) if stays else result
        if owner.size() != result.size() or owner.stride() != result.stride():
            owner.data = Remote(result)
        return owner

    return tree_map_only(torch.Tensor, placed, operation(*args, **kwargs))


# These make the first tensors, so no `Remote` is there to be asked.
_kernels = torch.library.Library("aten", "IMPL")
for _name in ("empty.memory_format", "empty_strided.default", "copy_.default"):
    _operation = getattr(getattr(torch.ops.aten, _name.split(".")[0]), _name.split(".")[1])
    _kernels.impl(_operation, lambda *a, _op=_operation, **k: compute(_op, a, k), "PrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer(accelerator=NAME, **options):
    """Stands for `Trainer`, which knows no such accelerator by name."""
    if accelerator != NAME:
        return Trainer(accelerator=accelerator, **options)
    # In inference mode, torch cannot make a view of a tensor subclass.
    options |= {"strategy": SingleDeviceStrategy(DEVICE), "inference_mode": False}
    return Trainer(accelerator=Accelerator(), **options)
