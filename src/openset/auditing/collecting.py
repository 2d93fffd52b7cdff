"""Reads and embeds every input, also those that training would drop, and finds the copies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openset.auditing.settings import AUDIT
from openset.config.schema import Config
from openset.data.exclusions import without_listed
from openset.data.folders import listing_once
from openset.data.images.near_duplicates import have_same_layout
from openset.data.modality import Modality
from openset.data.names import in_order
from openset.data.sample import Array, Checked, Sample, fingerprints_of
from openset.engine.decoder import Decoder
from openset.engine.engine import Engine
from openset.engine.torch_runtime import TorchRuntime
from openset.measuring.duplicates import are_copies, nearest_rows
from openset.model.seen_examples import NO_HASH
from openset.planning.classes import choose_classes
from openset.planning.training_data import TrainingData
from openset.runtime.devices import choose_device
from openset.runtime.messages import quiet
from openset.vectors.geometry import unit
from openset.vectors.linkage import components


@dataclass
class Collection:
    """The first `n_training` rows are the training part's readable inputs. Test inputs follow."""

    modality: Modality
    checked: list[Checked]
    embeddings: Tensor
    n_training: int
    unreadable: dict[Sample, str]


@listing_once()
def collect(data: Any, config: Config) -> Collection:
    loaded = TrainingData(data, config, choose_device(config.device))
    modality, classes = loaded.encoder.modality, in_order(s.label for s in loaded.samples)
    with quiet():
        usable = loaded.check()
        # Read again, since a table's rows have values only once its columns are known.
        training = modality.read_data(data, "train", config, config.data_root, ())
        training = choose_classes(without_listed(training, config.exclude), config)[0]
        test = []
        if modality.has_test_part(data):
            test = modality.read_data(data, "test", config, config.data_root, classes)
    embeddings = loaded.embed(usable)
    done = {
        (c.sample.name, c.sample.label): (c, row) for c, row in zip(usable, embeddings, strict=True)
    }
    read = {s: done.pop((s.name, s.label)) for s in training if (s.name, s.label) in done}
    rest, unreadable = _read(loaded.runtime, [s for s in (*training, *test) if s not in read])
    read |= rest

    checked, rows = zip(*(read[s] for s in (*training, *test) if s in read), strict=True)
    n_training = sum(sample in read for sample in training)
    return Collection(modality, list(checked), torch.stack(rows), n_training, unreadable)


def _read(
    runtime: TorchRuntime, samples: list[Sample]
) -> tuple[dict[Sample, tuple[Checked, Tensor]], dict[Sample, str]]:
    if not samples:
        return {}, {}
    runtime.report_device()
    decoder = Decoder(runtime.encoder.modality, checks=True)
    embedded = Engine(decoder, runtime, runtime.open_cache()).collect(samples)
    pairs = zip(embedded.rows, torch.from_numpy(embedded.embeddings), strict=True)
    read = {samples[row]: (embedded.checks[row], embedding) for row, embedding in pairs}
    return read, {samples[row]: error for row, error in embedded.errors.items()}


def exact_originals(found: Collection) -> Array:
    """For each row, the first row with the same content, which may be the row itself."""
    first: dict[int, int] = {}
    return np.array(
        [
            min(first.setdefault(h, row) for h in (c.digests[0], c.pixel_digest) if h != NO_HASH)
            for row, c in enumerate(found.checked)
        ]
    )


def copy_sets(found: Collection, originals: Array) -> Array:
    """A number for each row, which its copies share."""
    count = len(originals)
    pairs, distinct = [np.stack([np.arange(count), originals])], np.unique(originals)
    # A table's rows have no fingerprint: similar measurements are still two examples.
    if len(distinct) > 1 and fingerprints_of(found.checked[:1]).size:
        pairs += [distinct[some.numpy()] for some in _inexact_pairs(found, distinct)]
    return components(np.concatenate(pairs, axis=1), count)


def _inexact_pairs(found: Collection, rows: Array) -> list[Tensor]:
    checked: list[Any] = [found.checked[row] for row in rows.tolist()]
    fingerprints = torch.from_numpy(fingerprints_of(checked))
    own, nearest = torch.arange(len(rows)), _neighbours(fingerprints)[1]
    is_copy = are_copies(fingerprints, fingerprints[nearest])
    saved_again = torch.stack([own, nearest[:, 0]])[:, is_copy]

    distances, nearest = _neighbours(unit(found.embeddings[rows]))
    pairs = torch.stack([own, nearest[:, 0]])
    ratios = (distances[:, 0] / distances[:, -1]).square()
    is_edit = ratios < AUDIT.copy_ratio
    for row, twin in pairs[:, ~is_edit & (ratios < AUDIT.same_layout_ratio)].T.tolist():
        is_edit[row] = have_same_layout(checked[row].thumbnail, checked[twin].thumbnail)
    return [saved_again, pairs[:, is_edit]]


def _neighbours(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices of each row's nearest other rows."""
    distances, nearest = nearest_rows(vectors, vectors, 1)
    # An equal row may come before the row itself, and then takes its place.
    is_own = nearest == torch.arange(len(vectors))[:, None]
    return distances[:, 1:], torch.where(is_own, nearest[:, :1], nearest)[:, 1:]
