"""An object detector from Hugging Face."""

from collections.abc import Sequence
from itertools import groupby, islice

import torch
from PIL import Image
from torchvision.ops import clip_boxes_to_image, nms

from openset.backbones.transformers_models import transformers_library
from openset.errors import OpenSetError
from openset.objects.given_boxes import Given, as_given

_SAME_OBJECT = 0.7  # the overlap above which two boxes of any classes are one
_GPU_BATCH = 8


class HubDetector:
    def __init__(self, name: str, device: str) -> None:
        with transformers_library() as library:
            try:
                options = {"trust_remote_code": False}
                self._processor = library.AutoImageProcessor.from_pretrained(name, **options)
                network = library.AutoModelForObjectDetection.from_pretrained(name, **options)
            except (OSError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise OpenSetError(
                    f"{name} cannot be loaded as an object detector: {cause}"
                ) from None
        self._network = network.eval().to(device)

    def detect(self, pictures: Sequence[Image.Image], min_score: float) -> list[list[Given]]:
        """Only pictures of one size share a batch, since padding would move their boxes."""
        size, found = 1 if self._network.device.type == "cpu" else _GPU_BATCH, []
        for _, alike in groupby(pictures, lambda picture: picture.size):
            while batch := list(islice(alike, size)):
                found += self._detect_batch(batch, min_score)
        return found

    def _detect_batch(self, batch: list[Image.Image], min_score: float) -> list[list[Given]]:
        shape, found = batch[0].size[::-1], []
        with torch.inference_mode():
            given = self._processor(images=batch, return_tensors="pt").to(self._network.device)
            results = self._processor.post_process_object_detection(
                self._network(**given), threshold=min_score, target_sizes=[shape] * len(batch)
            )
            for result in results:
                boxes, scores = result["boxes"].float().cpu(), result["scores"].float().cpu()
                kept = nms(boxes := clip_boxes_to_image(boxes, shape), scores, _SAME_OBJECT)
                found.append(as_given({"boxes": boxes[kept], "scores": scores[kept]}))
        return found
