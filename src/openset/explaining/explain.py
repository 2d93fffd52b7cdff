"""`explain`, and its page."""

from itertools import islice
from pathlib import Path
from typing import Any

import torch

from openset.data.sample import Sample
from openset.errors import OpenSetError
from openset.explaining.explanation import Explainer, Explanation
from openset.model.classifier import OpenSetClassifier
from openset.model.opening import load_classifier
from openset.outputs import check_output_file
from openset.reports.page import about_model, as_jpeg_uri, is_page, write_page
from openset.runtime.files import StrPath
from openset.runtime.messages import log, progress

MAX_INPUTS = 500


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
    """For each input of `predict`: its verdict, its nearest classes and a heat map.

    `output` is a page that shows them.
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
    judged = model.predict_and_embed(samples, reject_rate)
    with progress("Explaining", len(samples)) as advance:
        for sample, (prediction, embedding) in zip(samples, judged, strict=True):
            row = torch.empty(0) if embedding is None else torch.from_numpy(embedding)
            explanations.append(explainer.explain(sample, prediction, row))
            advance(1)
    if output is not None:
        cards = [card_of(*pair) for pair in zip(samples, explanations, strict=True)]
        content = {**about_model(model), "cards": cards}
        write_page(Path(output), "explanations.html", model.modality, **content)
        log.info("Wrote %s.", output)
    return explanations


def card_of(sample: Sample, explanation: Explanation) -> dict[str, Any]:
    """For the macro in cards.html."""
    heat = explanation.picture()
    return {
        "sample": sample,
        "prediction": explanation.prediction,
        "nearest": explanation.nearest,
        "heat": heat and as_jpeg_uri(heat),
    }
