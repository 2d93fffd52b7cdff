"""Which device runs the network."""

import torch

from openset.errors import OpenSetError


def choose_device(name: str) -> torch.device:
    cuda, mps = torch.cuda.is_available(), torch.backends.mps.is_available()
    present = {"cuda": cuda, "mps": mps, "cpu": True}
    available = [kind for kind, found in present.items() if found]
    if name != "auto" and name not in available:
        raise OpenSetError(f"there is no {name} device; this machine has {', '.join(available)}")
    return torch.device(available[0] if name == "auto" else name)
