"""`explain`: an input's nearest classes, and the places in its picture behind the verdict."""

import io
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.colors import to_rgb
from PIL import Image
from torch import Tensor

from openset.backbones.encoders import ImageEncoder
from openset.data.sample import Array, Sample
from openset.errors import OpenSetError, UnreadableInputError
from openset.explaining.evidence import evidence_map
from openset.model.classifier import OpenSetClassifier, load_classifier
from openset.outputs import check_output_file
from openset.prediction import Prediction
from openset.reports.charts import KNOWN_COLOUR, UNKNOWN_COLOUR
from openset.reports.page import about_model, as_jpeg_uri, is_page, write_page
from openset.runtime.files import StrPath
from openset.runtime.messages import log, progress
from openset.runtime.threads import one_thread
from openset.vectors.geometry import class_means, in_chunks, unit
from openset.vectors.space import LEAST_SHRINKAGE, Space

_NEAREST = 3
_SHOWN_SIZE = 224
_MOST_TINT = 0.75
MAX_INPUTS = 500


@dataclass(frozen=True)
class Explanation:
    prediction: Prediction
    nearest: list[tuple[str, float]]  # classes with their distances, the predicted class first
    # At the network's size, from -1 to 1: above 0 where the picture is like the nearest class.
    heat_map: Array | None = field(default=None, compare=False)
    pixels: Array | None = field(default=None, compare=False)

    def picture(self) -> Image.Image | None:
        """Blue marks the evidence for a known class. Orange marks what sets an unknown apart."""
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
        return f"<Explanation of {p.name}: {p.error or p.label or 'unknown'}; distances: {nearest}>"

    def _repr_png_(self) -> bytes | None:
        """For a notebook: the picture, and the heat map beside it."""
        if (heat := self.picture()) is None or self.pixels is None:
            return None
        plain = Image.fromarray(self.pixels).resize(heat.size, Image.Resampling.BICUBIC)
        both = Image.fromarray(np.hstack([np.asarray(plain), np.asarray(heat)]))
        both.save(png := io.BytesIO(), "PNG")
        return png.getvalue()


class Explainer:
    """Distances are to each class's mean: cosine for images, and Euclidean for a table."""

    @one_thread()
    def __init__(self, model: OpenSetClassifier) -> None:
        stored, metric, self._model = model.stored, model.task.metric, model
        known = stored[stored.labels < len(model.classes)]
        if metric.is_angular and len(model.classes) > 1:
            # The default head whitens alike, so it mostly names the class that is nearest here.
            self._space = Space.fit(metric, known.embeddings, known.labels, LEAST_SHRINKAGE)
        else:
            self._space = Space.unwhitened(metric, known.embeddings)
        rows = in_chunks(self._space.project, known.embeddings)
        self._means = metric.normalised(class_means(rows, known.labels, len(model.classes)))
        means = class_means(unit(known.embeddings), known.labels, len(model.classes))
        self._directions = means - means.mean(0) * (len(means) > 1)

    def explain(
        self, sample: Sample, prediction: Prediction, embedding: Array | None
    ) -> Explanation:
        if prediction.nearest is None or embedding is None:
            return Explanation(prediction, [])
        classes, encoder, space = self._model.classes, self._model.encoder, self._space
        own, row = classes.index(prediction.nearest), torch.from_numpy(embedding)[None]
        distances = space.metric.distance(space.project(row), self._means)[0].clamp_min(0)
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

    def _similarity(self, label: int, embeddings: Tensor) -> Tensor:
        """This is not whitened, since whitening would scatter the heat map."""
        return unit(embeddings)[0] @ self._directions[label]


def explain(
    model: OpenSetClassifier | StrPath,
    inputs: Any,
    output: StrPath | None = None,
    *,
    reject_rate: float | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> list[Explanation]:
    """Show why a model gives each input its verdict.

    Args:
        model: A model, or its `.ckpt` file.
        inputs: Up to 500 inputs, in any form that `predict` takes.
        output: An `.html` page for the explanations.
        reject_rate, device, data_root, force: As for `evaluate`.

    Returns:
        For each input, its `prediction`, its `nearest` classes and, for an image, a `heat_map`.

    Example:
        >>> openset.explain("model.ckpt", "a.jpg")[0].picture().save("why.png")
    """
    if output is not None:
        if Path(output).suffix.lower() != ".html":
            raise OpenSetError(f"the page goes to a .html file, not {output}")
        is_own = is_page("explanations")
        check_output_file(Path(output), force=force, inputs=[model, inputs], is_own=is_own)
    model = load_classifier(model, device=device)
    model.check_rate(reject_rate)
    samples = list(islice(model.modality.read_inputs(inputs, Path(data_root)), MAX_INPUTS + 1))
    if not 0 < len(samples) <= MAX_INPUTS:
        raise OpenSetError(f"give from 1 to {MAX_INPUTS} inputs to explain")

    explainer, explanations = Explainer(model), []
    results = model.predict_and_embed(samples, reject_rate)
    with progress("Explaining", len(samples)) as advance:
        for sample, (prediction, embedding) in zip(samples, results, strict=True):
            explanations.append(explainer.explain(sample, prediction, embedding))
            advance(1)
    if output is not None:
        content = {**about_model(model), "cards": list(map(card_of, samples, explanations))}
        write_page(Path(output), "explanations.html", model.modality, **content)
        log.info("Wrote %s.", output)
    return explanations


def card_of(sample: Sample, explanation: Explanation) -> dict[str, Any]:
    """The values that the macro in cards.html shows."""
    heat = explanation.picture()
    return {**vars(explanation), "sample": sample, "heat": heat and as_jpeg_uri(heat)}
