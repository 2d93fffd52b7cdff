"""What a command imports is most of its time on small data, so each runs in a fresh interpreter."""

import csv
import subprocess
import sys

from support import write_classes

COMMANDS = """
import sys
import openset

def assert_without(*packages):
    assert not (found := sys.modules.keys() & packages), found

photos, more, weights, output = sys.argv[1:]
settings = {
    "backbone": "small-cnn", "small_cnn": {"width": 8}, "image_size": 16, "weights": weights,
    "calibration": {"folds": 2}, "device": "cpu",
}
model = openset.train(photos, settings, output=output)
openset.load(output).predict(more)
openset.learn(model, more)
openset.calibrate(model, f"{photos}/test")
assert_without("matplotlib", "timm", "torchvision")
openset.evaluate(model, photos)
openset.compare(photos, settings, heads=["knn"], filters=["none"], splits=1)
assert_without("pytorch_lightning", "lightning_fabric", "torchmetrics", "transformers")

import openset.training.lightning.trainer
assert_without("transformers")

# What torchmetrics took of transformers still works.
from torchmetrics.functional.text import bert
import transformers
assert bert.AutoTokenizer.from_pretrained == transformers.AutoTokenizer.from_pretrained
"""


def test_only_training_imports_lightning_and_nothing_imports_transformers(photos, frozen, tmp_path):
    more = write_classes(tmp_path / "more", {"yellow": 6})
    (logs := tmp_path / "model.ckpt.run").joinpath("version_9").mkdir(parents=True)
    arguments = photos, more, frozen["weights"], tmp_path / "model.ckpt"
    subprocess.run([sys.executable, "-c", COMMANDS, *arguments], check=True)
    with (logs / "version_10" / "metrics.csv").open() as log:
        points = list(csv.DictReader(log))
    assert points and all(point["step"] == point["examples"] for point in points)
