"""Pictures, embeddings and pipelines that the tests make for themselves."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

import openset
from openset.config.merging import make_config
from openset.data.sample import Sample
from openset.data.splits import Role
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.stages.examples import Examples
from openset.stages.fitting import fit_pipeline
from openset.stages.pipeline import Pipeline
from openset.stages.stage import Task

ROOT = Path(__file__).parent.parent
DIGITS_MODEL = ROOT / "tests" / "model" / "released" / "format-1-digits.ckpt"
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    "blue": (50, 60, 230),
    "yellow": (250, 250, 20),
    "pink": (255, 60, 255),
    "black": (0, 0, 0),
}
KNOWN = ["blue", "green", "red"]
TINY = {
    "backbone": "small-cnn",
    "small_cnn": {"width": 8},
    "image_size": 16,
    "device": "cpu",
    "training": {"epochs": 4},
}
NO_AUGMENTATION = dict.fromkeys(openset.Config().augment.model_dump(), 0)


def picture(colour, rng, size=24):
    """A square of the colour, somewhere on a grey and noisy ground."""
    pixels = rng.normal(128, 25, (size, size, 3))
    side = rng.integers(size // 2, size * 3 // 4)
    y, x = rng.integers(0, size - side, 2)
    pixels[y : y + side, x : x + side] += np.array(COLOURS[colour]) - 128 + rng.normal(0, 8, 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_classes(root, counts, seed=0, colours=None, light=1.0, suffix=".png"):
    """A folder of class folders. `colours` gives the colour of classes not named after one."""
    rng = np.random.default_rng(seed)
    for name, count in counts.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = np.array(picture((colours or {}).get(name, name), rng)) * light
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{seed}-{index}{suffix}")
    return root


def write_list(path, files, groups):
    """A CSV of images that are labelled by their folders."""
    rows = (
        f"{file},{file.parent.name},p{group}" for file, group in zip(files, groups, strict=True)
    )
    path.write_text("\n".join(["path,label,group", *rows]))
    return path


def rows_in_record(model, files):
    """Each file's row in the model's record of examples."""
    samples = [Sample(str(file), file) for file in files]
    pictures = [model.modality.check([sample])[0] for sample in samples]
    rows = DuplicateIndex(model.examples).exact_rows(pictures)
    assert (rows != NEW).all()
    return rows


def known_rejected(model, data):
    return openset.evaluate(model, data).metrics["known_rejected"]


class Blobs:
    """Gaussian classes in an embedding space."""

    def __init__(self, seed=0, classes=8, features=16, spread=0.35):
        self.generator = torch.Generator().manual_seed(seed)
        self.centres = torch.randn(classes, features, generator=self.generator)
        self.spread = torch.as_tensor(spread).expand(classes)

    def noise(self, rows):
        return torch.randn(rows, self.centres.shape[1], generator=self.generator)

    def draw(self, counts):
        """`counts[c]` rows of each class c."""
        labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        return self.centres[labels] + self.spread[labels, None] * self.noise(len(labels)), labels


def new_pipeline(n_features, n_classes, negatives=False, **settings):
    config = make_config(settings)
    return Pipeline(config, Task(n_features, n_classes, negatives, config.threshold == "published"))


def fitted_pipeline(rows, labels, groups=None, roles=Role.CROSS, negatives=False, **settings):
    n_classes = int(labels.max()) + 1 - negatives
    pipeline = new_pipeline(rows.shape[1], n_classes, negatives, **settings)
    groups = np.arange(len(rows)) if groups is None else groups
    fit_pipeline(pipeline, Examples.of(rows, labels, groups, roles))
    return pipeline.requires_grad_(False)


def rejected_share(pipeline, rows, rate=None):
    return float((pipeline(rows, rate).rejected_by > 0).float().mean())


def same_weights(first, second):
    a, b = first.state_dict(), second.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[name].cpu(), b[name].cpu()) for name in a)
