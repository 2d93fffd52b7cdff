"""What a user would write without openset: a timm network, a DataLoader and the largest logit.

As a program: python -m benchmarks.shared.baseline BASELINE.pt CLASS_FOLDERS
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def save_baseline(model: Any, path: Path) -> None:
    """The model's backbone and preprocessing. The last layer is untrained: only time counts."""
    name, steps, classes = model.config.backbone, model.modality.preprocessing, len(model.classes)
    state = timm.create_model(name, pretrained=True, num_classes=classes).state_dict()
    torch.save((name, classes, state, steps.size, steps.mean, steps.std), path)


def load_baseline(
    path: Path, device: str = "cpu", *, autocast: bool = False
) -> Callable[[Path], torch.Tensor]:
    """With `autocast`, which CUDA always has, it runs in bfloat16 and channels-last."""
    name, classes, state, size, mean, std = torch.load(path, weights_only=True)
    network = timm.create_model(name, num_classes=classes).eval().to(device)
    network.load_state_dict(state)
    resize = transforms.Resize((size, size), transforms.InterpolationMode.BICUBIC)
    transform = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(mean, std)])
    on_gpu, workers = device == "cuda", len(os.sched_getaffinity(0))

    layout = torch.channels_last if (autocast := autocast or on_gpu) else torch.contiguous_format
    network.to(memory_format=layout)

    @torch.inference_mode()
    def predict(folder: Path) -> torch.Tensor:
        images = datasets.ImageFolder(folder, transform)
        loader = DataLoader(images, 256 if on_gpu else 16, num_workers=workers, pin_memory=on_gpu)
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            batches = (batch.to(device, non_blocking=True) for batch, _ in loader)
            logits = [network(batch.contiguous(memory_format=layout)) for batch in batches]
        return -torch.cat(logits).amax(1).cpu()

    return predict


if __name__ == "__main__":
    print(load_baseline(Path(sys.argv[1]))(Path(sys.argv[2])))
