"""One synthetic example for each class that a classifier knows and DATA lacks."""

import torch
from torch import Tensor

from openset.backbones.weights import Layer
from openset.data.splits import Origin, Role
from openset.model.seen_examples import SeenExamples
from openset.stages.examples import Examples


def stand_ins(layer: Layer, embeddings: Tensor, labels: Tensor, lacking: Tensor) -> SeenExamples:
    """Every head needs a row of each class. `layer` has one output for each.

    A trained network puts a class along its weights (Papyan et al. 2020). So a stand-in is the mean
    embedding without its own class, moved that way until its logit leads as far as a real one's.
    """
    weights, bias = (part - part.mean(0) for part in layer)
    steps = weights / weights.square().sum(1, keepdim=True).clamp_min(1e-12)  # 1 more in a logit
    leads = (embeddings * weights[labels]).sum(1) + bias[labels]
    centre = (embeddings - leads[:, None] * steps[labels]).mean(0)
    rows = centre + (leads.median() - weights @ centre - bias)[:, None] * steps
    groups = -1 - torch.arange(len(lacking))
    return SeenExamples.of_embeddings(
        Examples.of(rows[lacking], lacking, groups, Role.FIT, Origin.SYNTHETIC)
    )
