"""Images. What needs SciPy is imported on use, so that `predict` and workers start quickly."""

import base64
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from PIL import Image

from openset.data.archives import Member
from openset.data.folders import as_file, unique_name
from openset.data.images.boxes.crop_files import as_png
from openset.data.images.boxes.cutting import Cutout
from openset.data.images.checked import checked_image
from openset.data.images.checking import cache_of_checks, check_images
from openset.data.images.inputs import iterate_inputs
from openset.data.images.preprocessing import Preprocessing
from openset.data.images.reading import (
    open_image,
    portable_image,
    read_pixels,
)
from openset.data.images.sources import has_test_part, read_samples
from openset.data.images.video.distinct import frames_for_videos
from openset.data.modality import Hints, Modality, Opened, Part, Share
from openset.data.names import CATCH_ALL
from openset.data.prefetch import Portable
from openset.data.sample import Array, Checked, Sample
from openset.errors import UnreadableInputError
from openset.runtime.files import writing
from openset.runtime.messages import listing, log

if TYPE_CHECKING:  # a worker process needs no pydantic
    from openset.config.schema import Config

_PREVIEW_SIZE = 128


class Images(Modality):
    noun = "image"
    length_matters = False
    has_pixels = True

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        self.shape = (preprocessing.size, preprocessing.size, 3)
        # Batches of about 250,000 pixels keep a CPU's activations in its cache.
        self.batch_size = max(4, min(256, 250_000 // preprocessing.size**2))

    @staticmethod
    def read_for_training(data: Any, config: "Config") -> list[Sample]:
        return read_samples(data, "train", config.data_root)

    def check_for_training(
        self, samples: Sequence[Sample], config: "Config", share: Share, *, may_adapt: bool
    ) -> list[Checked]:
        # Kept pixels are not decoded a second time.
        kept = config.training.memory_mb * 2**20 // math.prod(self.shape)
        # A frozen run may find its embeddings in the cache, and then needs no pixels at all.
        is_cached = config.cache and config.mode == "frozen"
        cache = cache_of_checks(self.preprocessing) if is_cached else None
        pictures, steps = check_images(
            samples, self.preprocessing, fix_ranges=may_adapt, kept=kept, cache=cache, share=share
        )
        rejects_blank = may_adapt or steps.rejects_blank is not False
        self.preprocessing = replace(steps, rejects_blank=rejects_blank, grey=True)
        self.admit(pictures)
        return [*pictures]

    def admit(self, samples: Sequence[Any]) -> None:
        steps = self.preprocessing
        # A negative with no content asks for what the rule does anyway.
        blank = [p.sample.name for p in samples if p.is_blank and p.sample.label != CATCH_ALL]
        if steps.rejects_blank and blank:
            message = "Frames with no content may pass as known, since these examples are such: %s."
            log.warning(message, listing(blank, 5))
            steps = replace(steps, rejects_blank=False)
        self.preprocessing = replace(steps, grey=steps.grey and all(p.is_grey for p in samples))

    def read_data(
        self, data: Any, part: Part, config: "Config", data_root: Path, classes: Sequence[str]
    ) -> list[Sample]:
        return read_samples(data, part, data_root, classes)

    def read_inputs(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        return frames_for_videos(self.read_footage(inputs, data_root))

    def read_footage(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        return iterate_inputs(inputs, data_root, grey=self.preprocessing.grey)

    @contextmanager
    def open(self, sample: Sample) -> Iterator[Opened]:
        with open_image(sample.source, self.preprocessing) as image:
            yield Opened(lambda: sample.digest(image.digest()), image.pixels)

    def portable(self, sample: Sample) -> Portable:
        return portable_image(sample)

    def as_checked(self, sample: Sample, digest: int, values: Array) -> Checked:
        return checked_image(sample, digest, values)

    def check(self, samples: Sequence[Sample]) -> list[Checked]:
        return [*check_images(samples, self.preprocessing)[0]]

    def find_groups(self, samples: Sequence[Any], labels: Array, cut: float, hints: Hints) -> Array:
        from openset.data.images.bursts import group_pictures

        return group_pictures(samples, labels, cut, hints)

    def stored(self) -> dict[str, Any]:
        return {"preprocessing": self.preprocessing}

    def preview(self, sample: Sample) -> str:
        size = min(_PREVIEW_SIZE, 2 * self.preprocessing.size)
        try:
            pixels = read_pixels(
                sample.source, replace(self.preprocessing, size=size, resizing=None)
            )
        except UnreadableInputError:
            return "data:,"  # it was readable a moment ago; the page is still worth having
        Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()

    def copy(self, samples: Sequence[Sample], folders: Sequence[Path]) -> None:
        taken: set[str] = set()  # over all folders, so that the user can merge them
        for sample, folder in zip(samples, folders, strict=True):
            name, content = self.as_file(sample)
            with writing(path := folder / unique_name(name, taken)):
                path.write_bytes(content)

    def as_file(self, sample: Sample) -> tuple[str, bytes]:
        """A name, and the content."""
        if isinstance(file := as_file(sample.source), Path | Member):
            return file.name, file.read_bytes()
        name = f"{sample.name}.png"
        if sample.place:
            whole, _, place = str(sample.name).rpartition("#")
            name = f"{PurePath(whole).stem}_{re.sub('[=,&]', '-', place)}.png"
        if isinstance(sample.source, Cutout):
            return name, as_png(sample.source, self.preprocessing)
        Image.fromarray(self.read(sample)).save(png := io.BytesIO(), "PNG")
        return name, png.getvalue()

    def has_test_part(self, data: Any) -> bool:
        return has_test_part(data)
