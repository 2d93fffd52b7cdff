"""The page's list of the live version's classes, and the versions that editing them makes."""

from typing import Any

import torch

from openset.data.names import CATCH_ALL
from openset.editing.edit import edit_classes
from openset.measuring.held_out import class_figures, class_rates_of
from openset.serving.learning import comparison_for_page, summary_of
from openset.serving.live import LiveModel
from openset.serving.store.model_files import as_classifier
from openset.serving.store.store import Store
from openset.serving.store.versions import Version

_TYPICAL = 4


def class_list(store: Store, live: LiveModel) -> list[dict[str, Any]]:
    """An export has no figures. Typical pictures are the named ones nearest to the class's mean."""
    model, classifier = live.model, as_classifier(live.model)
    figures, rates = (
        (class_figures(classifier), class_rates_of(classifier)) if classifier else ({}, {})
    )
    named, listed = store.rejects.named(live.version), []
    for name, mean in zip(model.classes, model.drift_reference.class_means, strict=True):
        typical = []
        if name in named:
            digests, vectors = named[name]
            distances = (model.task.prepare(torch.from_numpy(vectors)) - mean).norm(dim=1)
            typical = [digests[row] for row in distances.argsort()[:_TYPICAL]]
        rate = live.promised and model.config.class_rates.get(name, live.promised)
        own = {"name": name, "rate": rate, "own_rate": rates.get(name), "digests": typical}
        listed.append({**figures.get(name, {}), **own})
    return listed


def edit_version(
    store: Store, parent: Version, renaming: dict[str, str | None], device: str
) -> Version:
    """A class that is renamed to None is removed, and its examples become negatives."""
    old = as_classifier(store.versions.load(parent, device))
    assert old is not None
    edited = edit_classes(old, {name: new or CATCH_ALL for name, new in renaming.items()})
    summary = summary_of(edited.model) | {"renamed": renaming}
    summary["comparison"] = comparison_for_page(edited.comparison)
    return store.versions.add(edited.model, summary, parent=parent, same_family=True)
