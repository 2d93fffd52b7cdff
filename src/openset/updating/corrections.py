"""An example that a model has seen, given again with another label, corrects that label."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from torch import Tensor

from openset.data.names import CATCH_ALL
from openset.data.sample import Checked, Sample
from openset.data.splits import Origin, Role
from openset.errors import OpenSetError
from openset.measuring.duplicates import NEW, DuplicateIndex
from openset.measuring.labelled import labels_of
from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import counted, log
from openset.stages.class_offsets import added_classes
from openset.updating.new_examples import new_among


def new_or_corrected(model: OpenSetClassifier, samples: Sequence[Sample]) -> list[Checked]:
    """As `new_samples`, but with those that the model has under another label, which come first."""
    checked, record = model.modality.check(samples), model.examples
    rows = _rows_under_any_label(model, checked)
    labels = labels_of(model, [one.sample for one in checked], negatives=True)
    # A row that is set aside, or of a class that was dropped, is in no fit.
    is_corrected = (rows != NEW) & (record.weights[rows] > 0) & (record.labels[rows] != labels)
    corrected, others = (list(compress(checked, m)) for m in (is_corrected, ~is_corrected))
    try:
        return corrected + (new_among(model, others, Role.CROSS) if others else [])
    except OpenSetError:  # none of the others is new
        if not corrected:
            raise
    return corrected


def relabel_seen(model: OpenSetClassifier, checked: list[Checked]) -> tuple[list[Checked], int]:
    """Gives the others, and the count. The model is the command's copy, with any new class."""
    record = model.examples
    rows = _rows_under_any_label(model, checked)
    given = labels_of(model, [one.sample for one in checked], negatives=True)
    rows[record.labels[rows] == given] = NEW  # a table's equal rows may be two examples
    if not (is_seen := rows != NEW).any():
        return checked, 0
    rows, given = rows[is_seen], given[is_seen]
    labels, origins, hashes = record.labels.clone(), record.origins.clone(), record.hashes.clone()
    if not model.encoder.has_network:
        hashes[rows, 0] = torch.tensor([one.digests[0] for one in compress(checked, is_seen)])
    is_added = torch.cat(
        [added_classes(record.embedded, len(model.classes)), torch.tensor([False])]
    )
    labels[rows], origins[rows[is_added[given]]] = given, Origin.LEARNED
    model.examples = replace(record, labels=labels, origins=origins, hashes=hashes)
    log.info("Relabelled %s that the model had under another label.", counted(len(rows), "example"))
    if model.history.backbone_trained and (record.roles[rows] == Role.FIT).any():
        log.warning("The network trained on the old labels, so it may go on favouring them.")
    return list(compress(checked, ~is_seen)), len(rows)


def _rows_under_any_label(model: OpenSetClassifier, checked: list[Checked]) -> Tensor:
    """Each sample's row in the record, or `NEW`. A table's row is hashed with its label."""
    index, modality = DuplicateIndex(model.examples), model.modality
    rows = index.exact_rows(checked)
    for label in () if model.encoder.has_network else (*model.classes, CATCH_ALL):
        others = [modality.under_label(one, label) for one in compress(checked, rows == NEW)]
        rows[rows == NEW] = index.exact_rows(others)
    return rows
