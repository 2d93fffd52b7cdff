"""Takes single examples out of a model's record."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from openset.data.sample import Sample
from openset.data.splits import Role
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import SeenExamples
from openset.runtime.messages import counted, listing, log
from openset.vectors.geometry import unit
from openset.vectors.neighbours import kneighbors

_SAME_EMBEDDING = 0.02  # as a distance at unit length; bfloat16 rounds by less
# A mask of the record, and whether each input is in it.
_Found = tuple[torch.Tensor, dict[str | int, bool]]


def without_inputs(model: OpenSetClassifier, inputs: Any, data_root: Path) -> SeenExamples:
    """The record without the examples that these inputs are, or are copies of."""
    record, samples = model.examples, list(model.modality.read_inputs(inputs, data_root))
    if not samples:
        raise OpenSetError("the inputs to forget hold no files")
    gone, is_found = (_pictures if model.encoder.has_network else _rows)(model, samples)
    if strangers := [name for name, found in is_found.items() if not found]:
        if len(strangers) == len(is_found):
            hint = ". For a picture's boxes, give its annotation file" * model.modality.has_pixels
            raise OpenSetError(f"the model has no example that is {listing(strangers, 3)}{hint}")
        log.warning("These are not among the model's examples: %s.", listing(strangers))

    count = int((gone & record.hashed).sum() or gone.sum())
    log.info("Forgot %s, with each embedding, fingerprint and hash.", counted(count, "example"))
    if (
        model.history.backbone_trained
        and (trained_on := gone & (record.roles == Role.FIT) & record.hashed).any()
    ):
        log.warning(
            "The network trained on %s of those, and its weights still hold their trace. Only "
            "training again without them removes that.",
            f"{int(trained_on.sum()):,}",
        )
    return _with_own_groups(record[~gone], record.hashes[gone].flatten())


def _pictures(model: OpenSetClassifier, samples: list[Sample]) -> _Found:
    record, checked = model.examples, model.modality.check([replace(s, label="") for s in samples])
    embeddings, index = model.embed_checked(checked), DuplicateIndex(record)
    rows = index.rows_of(checked, model.pipeline.predict(embeddings).nearest)
    gone = index.found(checked, rows)
    gone |= torch.isin(record.hashes[:, 1], record.hashes[gone, 1]) & (record.hashes[:, 1] != 0)
    # The first formats did not say which hash had which embedding.
    unhashed, wanted = ~record.hashed & ~record.synthetic & (record.weights > 0), rows != NEW
    if unhashed.any() and wanted.any():
        found = kneighbors(unit(embeddings[wanted]), unit(record[unhashed].embeddings), 1)
        gone[unhashed.nonzero()[found.indices[found.distances < _SAME_EMBEDDING], 0]] = True
    return gone, {one.sample.name: bool(was) for one, was in zip(checked, wanted, strict=True)}


def _rows(model: OpenSetClassifier, samples: list[Sample]) -> _Found:
    """A table's embeddings are its rows, so every equal one goes, whatever its label."""
    record, results = model.examples, list(model.predict_and_embed(samples, None))
    places = defaultdict(list)
    for place, row in zip(
        record.weights.nonzero()[:, 0].tolist(), record.embeddings.numpy(), strict=True
    ):
        places[row.tobytes()].append(place)
    found = {p.name: [] if row is None else places[row.tobytes()] for p, row in results}
    gone = torch.zeros(len(record), dtype=torch.bool)
    gone[[place for own in found.values() for place in own]] = True
    return gone, {name: bool(own) for name, own in found.items()}


def _with_own_groups(record: SeenExamples, forgotten: torch.Tensor) -> SeenExamples:
    """A burst is numbered by the hash of its first picture, which may be a forgotten one."""
    groups = record.groups.clone()
    for group in groups[torch.isin(groups, forgotten) & record.hashed].unique():
        members = record.groups == group
        groups[members] = record.hashes[members][0, int(record.hashes[members][0, 1] != 0)]
    return replace(record, groups=groups)
