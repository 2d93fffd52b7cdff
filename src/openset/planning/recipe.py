"""What the config leaves open about training a network: how long, and on which changed images."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from openset.backbones.encoders import as_images
from openset.backbones.families import trains_with_muon
from openset.choosing.invariances import InvarianceProbe
from openset.config.methods import HEADS
from openset.config.options import AugmentOptions
from openset.config.schema import Config
from openset.data.images.checked import thumbnails_of
from openset.data.sample import Array
from openset.data.splits import Role, balanced_sample
from openset.planning.plan import Plan
from openset.runtime.messages import listing, log
from openset.runtime.threads import one_thread
from openset.stages.heads.linear import LinearHead

_MIN_STEPS_PER_EPOCH = 8
_PROBED_PER_CLASS, _PROBED = 100, (2000, 6000)
_MAX_PROBED_CLASSES = 200


@dataclass(frozen=True)
class Recipe:
    """A default is the value within its limits that comes nearest to its aim."""

    images_seen: int  # in all epochs together
    epochs: tuple[int, int]
    steps_per_epoch: int
    batch_size: tuple[int, int]
    augment: AugmentOptions  # the changes that do no harm to any data
    if_harmless: AugmentOptions  # and those that the images must first show to do none


# Chosen on the training images of the signs, ETH-80, Grocery and, from scratch, CIFAR-10 and MNIST.
SCRATCH = Recipe(
    images_seen=40_000,
    epochs=(20, 200),
    steps_per_epoch=64,
    batch_size=(32, 256),
    augment=AugmentOptions(shift=0.125, zoom=0.3, rotate=23, light=0.15, erase=0.4, specks=2),
    if_harmless=AugmentOptions(flip=True, light=0.5, colour=1, turns=0.6),
)
FINETUNE = Recipe(
    images_seen=6400,
    epochs=(3, 20),
    steps_per_epoch=40,
    batch_size=(16, 64),
    augment=AugmentOptions(shift=0.125, zoom=0.3, rotate=23, light=0.15, erase=0.3),
    if_harmless=AugmentOptions(light=0.3),
)
_LARGE_NETWORK_BATCH = 64  # only our own small networks are known to fit a larger one in memory
# A short run, or a small class, has too little to spare for learning the turned classes too.
_TURNS_FROM_EPOCHS, _LARGE_CLASS = 80, 1000
# By key of `augment`: what the user is told of it, and the probe's test.
_DOUBTFUL = {
    "flip": ("mirror images", InvarianceProbe.ignores_mirroring),
    "light": ("strong changes of light", InvarianceProbe.ignores_light),
    "colour": ("changes of colour", InvarianceProbe.ignores_colour),
    "turns": ("quarter turns", InvarianceProbe.turns_are_new),
}


def _recipe_of(config: Config) -> Recipe:
    return FINETUNE if config.mode == "finetune" else SCRATCH


def epochs_of(config: Config, n_images: int) -> int:
    recipe = _recipe_of(config)
    usual = np.clip(round(recipe.images_seen / n_images), *recipe.epochs)
    return config.training.epochs or int(usual)


def batch_size_of(config: Config, n_images: int) -> int:
    """Summed over all devices."""
    recipe = _recipe_of(config)
    usual = int(np.clip(n_images // recipe.steps_per_epoch, *recipe.batch_size))
    if config.training.batch_size and config.training.optimizer:  # its rate is for that batch
        return min(config.training.batch_size, n_images)
    usual = usual if trains_with_muon(config) else min(usual, _LARGE_NETWORK_BATCH)
    return max(2, min(config.training.batch_size or usual, n_images // _MIN_STEPS_PER_EPOCH))


def keeps_trained_layer(config: Config, plan: Plan) -> bool:
    """Whether the head's linear layer is the one that trains with the backbone.

    With large classes, one that is solved afterwards on unchanged images tells unknowns better. It
    could not know of turned classes, though, and the published rules are for the trained one.
    """
    if config.mode != "scratch":
        return config.mode != "frozen" and not trains_by_cosines(config, len(plan.classes))
    is_needed = (
        bool(config.augment.turns or config.training.loss) or config.threshold != "calibrated"
    )
    return is_needed or plan.trained_per_class < _LARGE_CLASS


def loss_of(config: Config) -> Any:
    """The loss that the backbone trains with under this head."""
    return getattr(HEADS.load(config.head), "loss", LinearHead.loss)


def trains_by_cosines(config: Config, n_classes: int) -> bool:
    """Fine-tuning does, unless the head or the user has another loss, or turns add classes."""
    is_plain = loss_of(config) is LinearHead.loss and n_classes > 1 and not config.augment.turns
    return config.mode == "finetune" and is_plain and not config.training.loss


def with_augmentation(config: Config, plan: Plan) -> Config:
    """The config with every key of `augment` decided. The user's own values stay."""
    values: dict[str, Any] = dict.fromkeys(AugmentOptions.model_fields, 0)
    if not config.training.transforms:
        values |= _recipe_of(config).augment.model_dump(exclude_none=True)
        values |= _harmless_changes(config, plan)
    values |= config.augment.model_dump(exclude_none=True)
    return config.model_copy(update={"augment": AugmentOptions(**values)})


@one_thread()
def _harmless_changes(config: Config, plan: Plan) -> dict[str, Any]:
    """Those that the config leaves open, and that the training images show to be safe."""
    wanted = _recipe_of(config).if_harmless.model_dump(exclude_none=True)
    rows = np.flatnonzero((plan.roles == Role.FIT) & (plan.labels < len(plan.classes)))
    is_long = epochs_of(config, len(rows)) >= _TURNS_FROM_EPOCHS
    if not (is_long and plan.trained_per_class >= _LARGE_CLASS):
        wanted.pop("turns", None)
    if not (undecided := [key for key in wanted if getattr(config.augment, key) is None]):
        return {}
    probe = _probe_of(plan, rows, np.random.default_rng(config.seed))
    safe = [key for key in undecided if _DOUBTFUL[key][1](probe)]
    for keys, message in (
        (safe, "These leave each class as it is, so training uses them: %s."),
        (
            [k for k in undecided if k not in safe],
            "These may change a class, so training avoids them: %s.",
        ),
    ):
        if keys:
            log.info(message, listing(_DOUBTFUL[key][0] for key in keys))
    return {key: wanted[key] for key in safe}


def _probe_of(plan: Plan, rows: Array, rng: np.random.Generator) -> InvarianceProbe:
    classes = rng.permutation(len(plan.classes))[:_MAX_PROBED_CLASSES]
    rows = rows[np.isin(plan.labels[rows], classes)]
    most = int(np.clip(_PROBED_PER_CLASS * len(classes), *_PROBED))
    rows = rows[balanced_sample(plan.labels[rows], most, rng)]
    pixels = torch.from_numpy(thumbnails_of(cast(Any, [plan.samples[row] for row in rows])))
    return InvarianceProbe(as_images(pixels), plan.labels[rows], plan.groups[rows])
