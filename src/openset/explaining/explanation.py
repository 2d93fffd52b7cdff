"""The nearest classes of an input, and the places in its picture that speak for the verdict."""

import io
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image
from torch import Tensor

from openset.backbones.encoders import ImageEncoder
from openset.data.sample import Array, Sample
from openset.errors import UnreadableInputError
from openset.explaining.evidence import evidence_map
from openset.model.classifier import OpenSetClassifier
from openset.prediction import Prediction
from openset.reports.charts import KNOWN_COLOUR, UNKNOWN_COLOUR
from openset.vectors.geometry import class_means, in_chunks, unit
from openset.vectors.space import LEAST_SHRINKAGE, Space

_NEAREST = 3
_SHOWN_SIZE = 224
_MOST_TINT = 0.75


@dataclass(frozen=True)
class Explanation:
    prediction: Prediction
    nearest: list[tuple[str, float]]  # the prediction's own first; each with its distance
    # At the network's size, from -1 to 1: above 0 where the picture is like the nearest class.
    heat_map: Array | None = field(default=None, compare=False)
    pixels: Array | None = field(default=None, compare=False)

    def picture(self) -> Image.Image | None:
        """Blue is what speaks for a known class. Orange is what an unknown has that it lacks."""
        if self.heat_map is None or self.pixels is None:
            return None
        is_known = self.prediction.status == "known"
        heat = np.maximum(self.heat_map if is_known else -self.heat_map, 0)
        tint = _MOST_TINT * (heat / max(heat.max(), 1e-9))[..., None]
        grey = 60 + 0.75 * self.pixels.mean(2, keepdims=True)
        colour = 255 * np.array(to_rgb(KNOWN_COLOUR if is_known else UNKNOWN_COLOUR))
        blended = Image.fromarray((grey * (1 - tint) + colour * tint).astype(np.uint8))
        return blended.resize((_SHOWN_SIZE,) * 2, Image.Resampling.BICUBIC)

    def __repr__(self) -> str:
        p = self.prediction
        nearest = ", ".join(f"{name} {distance:.2f}" for name, distance in self.nearest)
        return (
            f"<Explanation of {p.input}: {p.error or p.label or 'unknown'}; distances: {nearest}>"
        )

    def _repr_png_(self) -> bytes | None:
        """For a notebook: the picture, and the heat map beside it."""
        if (heat := self.picture()) is None or self.pixels is None:
            return None
        plain = Image.fromarray(self.pixels).resize(heat.size, Image.Resampling.BICUBIC)
        Image.fromarray(np.hstack([np.asarray(plain), np.asarray(heat)])).save(
            png := io.BytesIO(), "PNG"
        )
        return png.getvalue()


class Explainer:
    """Distances are to each class's mean: cosine for images, and Euclidean for a table."""

    def __init__(self, model: OpenSetClassifier) -> None:
        stored, metric, self._model = model.stored, model.task.metric, model
        known = stored[stored.labels < len(model.classes)]
        if metric.is_angular and len(model.classes) > 1:
            # Whitened as the default head does, so that the nearest is mostly the one it names.
            self._space = Space.fit(metric, known.embeddings, known.labels, LEAST_SHRINKAGE)
        else:
            self._space = Space.unwhitened(metric, known.embeddings)
        rows = in_chunks(self._space.project, known.embeddings)
        self._means = metric.normalised(class_means(rows, known.labels, len(model.classes)))
        means = class_means(unit(known.embeddings), known.labels, len(model.classes))
        self._directions = means - means.mean(0) * (len(means) > 1)

    def explain(self, sample: Sample, prediction: Prediction, embedding: Tensor) -> Explanation:
        if prediction.nearest is None:
            return Explanation(prediction, [])
        classes, encoder = self._model.classes, self._model.encoder
        own, distances = classes.index(prediction.nearest), self._distances(embedding[None])
        order = [own, *(label for label in distances.argsort().tolist() if label != own)]
        nearest = [(classes[label], float(distances[label])) for label in order[:_NEAREST]]
        if not isinstance(encoder, ImageEncoder):
            return Explanation(prediction, nearest)
        try:
            pixels = encoder.modality.read(sample)
        except UnreadableInputError:  # it was readable a moment ago
            return Explanation(prediction, nearest)
        heat = evidence_map(encoder, pixels, partial(self._similarity, own))
        return Explanation(prediction, nearest, heat, pixels)

    def _distances(self, embeddings: Tensor) -> Tensor:
        rows = self._space.project(embeddings)
        return self._space.metric.distance(rows, self._means)[0].clamp_min(0)

    def _similarity(self, label: int, embeddings: Tensor) -> Tensor:
        """Not whitened: that sets positions against each other, and scatters the map."""
        return unit(embeddings)[0] @ self._directions[label]
