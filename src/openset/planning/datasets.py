"""Takes the random transform of a user's data set into the recipe, where it runs in every epoch."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from openset.config.merging import merge_settings
from openset.data.sources import Data
from openset.runtime.messages import log

_DRAWS = 12  # a flip alone gives that many equal pictures once in 2,000 times


def without_augmentation(given: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """DATA as its plain pictures, which the threshold needs, and settings that augment them."""
    data = Data.of(given)
    loader = data.source if isinstance(data.source, DataLoader) else None
    dataset = whole = loader.dataset if loader is not None else data.source
    while isinstance(whole, Subset):
        whole = whole.dataset
    if not isinstance(whole, Dataset) or isinstance(whole, IterableDataset) or not _varies(dataset):
        return given, settings
    plain = _untransformed(dataset)
    if not _takes_pictures(transform := getattr(whole, "transform", None)) or _varies(plain):
        log.warning(
            "The data set changes its images at random, but each is read only once. Give it "
            "without those changes, and pass them as training.transforms."
        )
        return given, settings
    if loader is not None and hasattr(loader.sampler, "indices"):
        plain = Subset(plain, list(loader.sampler.indices))
    size = (
        {"batch_size": loader.batch_size}
        if loader is not None and (loader.batch_size or 0) > 1
        else {}
    )
    own = {"training": {"transforms": transform, **size}}
    return replace(data, source=plain), merge_settings(own, settings)


def _varies(dataset: Any) -> bool:
    with torch.random.fork_rng(devices=[]):
        items = [dataset[0] for _ in range(_DRAWS * bool(len(dataset)))]
    images = [np.asarray(item[0]) for item in items if isinstance(item, tuple | list)]
    return not all(np.array_equal(image, images[0]) for image in images)


def _takes_pictures(transform: Any) -> bool:
    try:
        with torch.random.fork_rng(devices=[]):
            transform(Image.new("RGB", (800, 800)))
    except Exception:  # it is the user's code, and may want an array or a keyword
        return False
    return True


def _untransformed(dataset: Any) -> Any:
    plain = copy(dataset)
    if isinstance(dataset, Subset):
        plain.dataset = _untransformed(dataset.dataset)
    elif _takes_pictures(getattr(dataset, "transform", None)):
        plain.transform = lambda picture: picture
    return plain
