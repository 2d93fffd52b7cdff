"""What a user would write without openset: the yardstick of benchmark_speed.py.

python scripts/baseline_predict.py BASELINE.pt CLASS_FOLDERS
"""

import sys
from collections.abc import Callable

import timm
import torch
from pytorch_ood.detector import MaxLogit
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def load_baseline(path: str) -> Callable[[str], torch.Tensor]:
    saved = torch.load(path, weights_only=True)
    network = timm.create_model(saved["name"], num_classes=saved["classes"]).eval()
    network.load_state_dict(saved["state"])
    detector = MaxLogit(network)
    transform = transforms.Compose(
        [
            transforms.Resize((saved["size"],) * 2, transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(saved["mean"], saved["std"]),
        ]
    )

    @torch.inference_mode()
    def predict(folder: str) -> torch.Tensor:
        loader = DataLoader(datasets.ImageFolder(folder, transform), batch_size=16, num_workers=2)
        return torch.cat([detector(images) for images, _ in loader])

    return predict


if __name__ == "__main__":
    print(load_baseline(sys.argv[1])(sys.argv[2]))
