"""The base of everything that is fitted to data and kept as buffers."""

from typing import Any

import torch
from torch import nn

from openset.errors import NotFittedError


class Fitted(nn.Module):
    """A module whose buffers take their shapes from the data, and from the file when loading."""

    def __init__(self) -> None:
        super().__init__()
        self._optional: list[str] = []
        self.register_forward_pre_hook(_require_fitted)

    def declare(self, *names: str, optional: bool = False) -> None:
        """Register empty buffers, for `fit` to assign. It may leave optional ones empty."""
        self._optional += names * optional
        for name in names:
            self.register_buffer(name, torch.empty(0))

    @property
    def is_fitted(self) -> bool:
        return all(
            buffer.numel() or name in getattr(module, "_optional", ())
            for module in self.modules()
            for name, buffer in module.named_buffers(recurse=False)
        )

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                resized = torch.empty_like(state_dict[prefix + name], device=buffer.device)
                setattr(self, name, resized)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _require_fitted(module: Fitted, inputs: Any) -> None:
    if not module.is_fitted:
        raise NotFittedError(f"{type(module).__name__} is used before it was fitted")
