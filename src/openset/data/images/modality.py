"""Images. The modules that need SciPy are imported on use, so that `predict` starts quickly."""

import base64
import io
import json
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from openset.config.schema import Config
from openset.data import named_sets
from openset.data.folders import unique_name
from openset.data.images.inputs import iterate_inputs
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import RESIZING_RULE, open_image, read_pixels
from openset.data.images.sources import parts_of, read_samples
from openset.data.modality import Hints, Modality, Opened, Part
from openset.data.sample import Array, Checked, Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.runtime.files import PATH_TYPES

_PREVIEW_SIZE = 128


class Images(Modality):
    noun = "image"
    length_matters = False

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        self.shape = (preprocessing.size, preprocessing.size, 3)
        # Batches of about 250,000 pixels keep a CPU's activations in its cache.
        self.batch_size = max(4, min(256, 250_000 // preprocessing.size**2))

    @staticmethod
    def read_for_training(data: Any, config: Config) -> list[Sample]:
        if not isinstance(data, PATH_TYPES):
            raise OpenSetError("a data frame needs label=COLUMN; arrays are given as (X, y)")
        return read_samples(data, "train", config.data_root)

    def check_for_training(
        self, samples: Sequence[Sample], config: Config, *, may_adapt: bool
    ) -> list[Checked]:
        from openset.data.images.survey import survey

        fits_in_memory = len(samples) * math.prod(self.shape) <= config.training.memory_mb * 2**20
        keep = config.mode != "frozen" and fits_in_memory
        found = survey(samples, self.preprocessing, fix_ranges=may_adapt, keep_pixels=keep)
        pictures, self.preprocessing = found
        return [*pictures]

    def read_data(self, data: Any, part: Part, config: Config, data_root: Path) -> list[Sample]:
        if not isinstance(data, PATH_TYPES):
            raise OpenSetError("this model takes images, so DATA is a path or a data set's name")
        return read_samples(data, part, data_root)

    def read_inputs(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        return iterate_inputs(inputs, data_root)

    @contextmanager
    def open(self, sample: Sample) -> Iterator[Opened]:
        with open_image(sample.source) as image:
            yield Opened(image.digest, lambda: image.pixels(self.preprocessing))

    def as_checked(self, sample: Sample, digest: int, values: Array) -> Checked:
        from openset.data.images.survey import picture_of

        return picture_of(sample, digest, values)

    def check(self, samples: Sequence[Sample]) -> list[Checked]:
        from openset.data.images.survey import survey

        return [*survey(samples, self.preprocessing)[0]]

    def find_groups(self, samples: Sequence[Any], labels: Array, cut: float, hints: Hints) -> Array:
        from openset.data.images.grouping import group_pictures

        return group_pictures(samples, labels, cut, hints)

    def stored(self) -> dict[str, Any]:
        return {"preprocessing": self.preprocessing}

    def title(self, config: Config) -> str:
        return f"{config.backbone} ({config.mode})"

    def preview(self, sample: Sample) -> str:
        size = min(_PREVIEW_SIZE, 2 * self.preprocessing.size)
        try:
            pixels = read_pixels(sample.source, replace(self.preprocessing, size=size))
        except UnreadableInputError:
            return "data:,"  # it was readable a moment ago; the page is still worth having
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()

    def copy(self, samples: Sequence[Sample], folders: Sequence[Path]) -> None:
        taken: set[str] = set()  # over all folders, so that the user can merge them
        for sample, folder in zip(samples, folders, strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            if isinstance(sample.source, Path):
                shutil.copyfile(sample.source, folder / unique_name(sample.source, taken))
            else:
                name = unique_name(Path(f"{sample.name}.png"), taken)
                Image.fromarray(self.read(sample)).save(folder / name)

    def has_test_part(self, data: Any) -> bool:
        if named_sets.is_named_set(data):
            return named_sets.check_name(data) != named_sets.DIGITS
        return Path(data).is_dir() and "test" in parts_of(Path(data))

    def nudged(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """One random pixel is set as far from its value as can be."""
        pixels = self.read(sample).copy()
        y, x = rng.integers(len(pixels), size=2)
        pixels[y, x] = np.where(pixels[y, x] < 128, 255, 0)
        return replace(sample, source=pixels)

    def export_metadata(self) -> dict[str, str]:
        steps, size = json.dumps(asdict(self.preprocessing)), str(self.preprocessing.size)
        return {"image_size": size, "resizing": RESIZING_RULE, "preprocessing": steps}
