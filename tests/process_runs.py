"""The program that training/test_processes.py starts in other processes."""

import multiprocessing
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from support import NO_AUGMENTATION, TINY

import openset


class Recording(torch.nn.Conv2d):
    """Has no batch normalisation, so sharing a batch out changes nothing. Counts its images."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(3, 12, 3)
        self.images = 0

    def forward(self, images):
        self.images += len(images) * bool(images.std((2, 3)).any())  # not the blank probe
        return super().forward(images).tanh()


def train(folder, mode, output):
    backbone = Recording()
    settings = {
        "device": "cpu",
        "training": {"epochs": 2, "batch_size": 8},
        "augment": NO_AUGMENTATION,
    }
    return openset.train(
        folder / "data", settings, backbone=backbone, mode=mode, output=output
    ), backbone


def main(kind, folder):
    if kind == "spawn":
        multiprocessing.set_start_method("spawn")
        loading = {"epochs": 2, "memory_mb": 0, "workers": 1}
        openset.train(folder / "data", TINY, training=loading, output=folder / "spawn.ckpt")
        return
    classifier = openset.OpenSetClassifier
    for mode in ("frozen", "scratch"):
        with mock.patch.object(
            classifier, "save", autospec=True, side_effect=classifier.save
        ) as save:
            model, backbone = train(folder, mode, folder / f"{mode}.ckpt")
        facts = {
            "saves": save.call_count,
            "embedded": backbone.images,
            "scores": model.pipeline.calibration.scores,
        }
        torch.save(facts, folder / f"{mode}-{os.environ['RANK']}.pt")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
