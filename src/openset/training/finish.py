"""After the last gradient step: embed, fit, calibrate, and tell the user how it came out."""

import torch

from openset.classifier import OpenSetClassifier
from openset.data.splits import Role
from openset.distributed import Team
from openset.embedding import embed
from openset.examples import Examples
from openset.fitting import learning_curve
from openset.refitting import fit_again
from openset.training.plan import Plan


def finish(model: OpenSetClassifier, plan: Plan, team: Team) -> Examples:
    """Every process embeds its share; the first one fits, and all end with the same model."""
    rows = plan.rows(Role.CROSS)
    if plan.embeddings is None:
        samples = [plan.pictures[row].sample for row in rows]
        embeddings = embed(model.encoder, samples, model.config, team=team).complete(samples)
    else:
        embeddings = plan.embeddings[rows]
    record = plan.record(embeddings)
    del embeddings  # the record has its own copy
    fit_again(model, record, team)
    if not model.history.backbone_trained:
        with torch.autocast(model.device.type, enabled=False):
            model.history.curves = team.first_does(
                lambda: learning_curve(model.pipeline, record.embedded)
            )
    return record.embedded
