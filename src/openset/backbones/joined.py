"""Two pretrained networks side by side, named `A+B`. Each tells apart what the other confuses."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from openset.backbones.families import Architecture, find_architecture
from openset.config.schema import JOINED, Config
from openset.data.images.preprocessing import Preprocessing
from openset.errors import OpenSetError


def join_embeddings(parts: Iterable[Tensor]) -> Tensor:
    """Each at unit length, so that neither drowns the other."""
    return torch.cat([functional.normalize(part.float()) for part in parts], dim=1)


class JoinedNetworks(nn.Module):
    """Takes pixels from 0 to 1, since each network normalises them in its own way."""

    means: Tensor
    stds: Tensor

    def __init__(self, branches: Sequence[nn.Module], steps: Sequence[Preprocessing]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        for name in ("mean", "std"):
            values = torch.tensor([getattr(one, name) for one in steps])
            self.register_buffer(f"{name}s", values[:, :, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return join_embeddings(
            branch((images - self.means[index]) / self.stds[index])
            for index, branch in enumerate(self.branches)
        )


class JoinedArchitecture(Architecture):
    has_fixed_size = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        names = config.backbone.split(JOINED)
        if len(names) != 2:
            raise OpenSetError(f"{JOINED} joins two backbones, not {len(names)}")
        self._parts = [find_architecture(config.model_copy(update={"backbone": n})) for n in names]
        self._steps = [
            steps
            for part in self._parts
            if part.has_published_weights and (steps := part.published_preprocessing())
        ]
        if len(self._steps) < len(names):
            raise OpenSetError(f"only pretrained backbones can be joined, unlike {config.backbone}")

    @property
    def has_published_weights(self) -> bool:
        return True

    def published_preprocessing(self) -> Preprocessing:
        return Preprocessing(min(steps.size for steps in self._steps), (0.0,) * 3, (1.0,) * 3)

    def construct(self, size: int, *, download: bool) -> nn.Module:
        return JoinedNetworks([p.build(size, download=download) for p in self._parts], self._steps)
