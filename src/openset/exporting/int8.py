"""Makes a model's threshold fit its quantised backbone, and measures what that changed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from openset.classifier import OpenSetClassifier
from openset.data.images import read_pixels
from openset.data.prefetch import read_batches
from openset.data.sample import Array, Sample
from openset.data.sources import read_samples
from openset.data.splits import Role, balanced_sample
from openset.data.survey import Picture, survey
from openset.embedding import embed
from openset.errors import OpenSetError
from openset.evaluation.metrics import compute_metrics
from openset.examples import Examples
from openset.exporting.quantising import quantise
from openset.exporting.runner import INPUT, open_session
from openset.files import StrPath
from openset.fitting import fit_pipeline, recalibrate
from openset.geometry import unit
from openset.heads import LinearHead
from openset.messages import log, progress
from openset.unseen import UNKNOWN, groups_of, labels_of, report_seen

_RANGE_IMAGES = 64
_COMPARED_IMAGES = 400


def to_int8(
    model: OpenSetClassifier, encoder: onnx.ModelProto, data: StrPath, data_root: Path
) -> tuple[onnx.ModelProto, dict[str, float | None]]:
    """Quantise the encoder, recalibrate `model` for it in place, and compare before and after."""
    pictures, _ = survey(read_samples(data, "train", data_root), model.preprocessing)
    samples = [picture.sample for picture in pictures]
    labels = labels_of(model, samples, negatives=True)
    roles, refit = _roles(model, pictures, labels)
    used = roles.nonzero()[:, 0].tolist()

    rng = np.random.default_rng(model.config.seed)
    typical = [samples[row] for row in rng.permutation(used)[:_RANGE_IMAGES]]
    quantised = quantise(
        encoder, np.stack([read_pixels(s.source, model.preprocessing) for s in typical])
    )
    compared = balanced_sample((labels == UNKNOWN).numpy(), _COMPARED_IMAGES, rng).tolist()
    needed = sorted({*used, *compared})
    embeddings = torch.empty(len(samples), model.pipeline.task.n_features)
    embeddings[needed] = _embed(model, quantised, [samples[row] for row in needed])

    chosen = [samples[row] for row in compared]
    exact = embed(model.encoder, chosen, model.config).complete(chosen)
    before = model.pipeline.judge(exact)
    groups = groups_of(model, [pictures[row] for row in used], embeddings[used], labels[used])
    examples = Examples.of(embeddings[used], labels[used], groups, roles[used])
    if refit:
        if isinstance(head := model.pipeline.head, LinearHead):
            head.keep_linear = not (examples.roles == Role.CROSS).any()
        synthetic = torch.isin(model.stored.labels, torch.tensor(model.pipeline.task.described))
        fit_pipeline(model.pipeline, Examples.join([examples, model.stored[synthetic]]))
    else:
        recalibrate(model.pipeline, examples)
    model.report_calibration()

    after = model.pipeline.judge(embeddings[compared])
    changes: dict[str, float | None] = {
        "images_compared": len(compared),
        "verdicts_changed": float((before.answers != after.answers).float().mean()),
        "embedding_cosine": float((unit(exact) * unit(embeddings[compared])).sum(1).mean()),
    }
    if not refit:
        # Only images that the model was not made from give a fair AUROC.
        new = (roles > 0) | (labels == UNKNOWN)
        for name, verdicts in (("auroc_before", before), ("auroc_after", after)):
            rows = new[compared]
            changes[name] = compute_metrics(
                verdicts.take(rows), labels[compared][rows], model.classes
            )["auroc"]
    return quantised, changes


def _roles(
    model: OpenSetClassifier, pictures: Sequence[Picture], labels: Tensor
) -> tuple[Tensor, bool]:
    """Each picture's role, and whether the pictures allow the whole fit to be made again.

    All that the model was made from does, each picture in its old role. Of other data, only
    the new pictures of known classes serve, to calibrate.
    """
    earlier = model.history.roles()
    old = [
        next((earlier[d] for d in picture.digests if d in earlier), None) for picture in pictures
    ]
    is_new = torch.tensor([role is None for role in old])
    roles = torch.tensor([Role.CALIBRATE if role is None else role for role in old]) * (
        labels != UNKNOWN
    )
    absent = model.history.seen() - {digest for picture in pictures for digest in picture.digests}
    if not absent:
        log.info("This is the training data, so the fit is made again with the same splits.")
        return roles, True

    known = (labels != UNKNOWN) & (labels < len(model.classes))
    if not known.any():
        raise OpenSetError("the data has none of the model's classes")
    if not (known & is_new).any():
        raise OpenSetError(
            f"the data has no new image to calibrate on, and lacks {len(absent):,} of those "
            "that the model was trained, calibrated or taught on; give all of them, or new ones"
        )
    report_seen(int((known & ~is_new).sum()), int(known.sum()))
    return roles * (known & is_new), False


def _embed(model: OpenSetClassifier, encoder: onnx.ModelProto, samples: Sequence[Sample]) -> Tensor:
    session, parts = open_session(encoder.SerializeToString()), []

    def read(sample: Sample) -> Array:
        return read_pixels(sample.source, model.preprocessing)

    with progress("Embedding in int8", len(samples)) as advance:
        for batch in read_batches(samples, read, model.preprocessing.batch_size):
            pixels = [outcome for _, outcome in batch if isinstance(outcome, np.ndarray)]
            if len(pixels) < len(batch):
                raise OpenSetError("the data changed during the run")
            parts.append(session.run(None, {INPUT: np.stack(pixels)})[0])
            advance(len(batch))
    return torch.from_numpy(np.concatenate(parts))
