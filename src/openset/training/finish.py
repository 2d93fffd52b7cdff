"""After the last gradient step: embed, fit, calibrate, and tell the user how it came out."""

from typing import Any

import torch

from openset.classifier import OpenSetClassifier
from openset.data.splits import Role
from openset.distributed import Team
from openset.embedding import embed
from openset.examples import Examples
from openset.fitting import fit_pipeline, learning_curve
from openset.training.plan import Plan


def finish(model: OpenSetClassifier, plan: Plan, team: Team) -> Examples:
    """Every process embeds its share; the first one fits, and all end with the same model."""
    rows = plan.rows(Role.CROSS)
    if plan.embeddings is None:
        samples = [plan.pictures[row].sample for row in rows]
        embeddings = embed(model.encoder, samples, model.config, team=team).complete(samples)
    else:
        embeddings = plan.embeddings[rows]
    examples = Examples.of(embeddings, plan.labels[rows], plan.groups[rows], plan.roles[rows])

    def fit() -> tuple[dict[str, Any], list[dict[str, float]]]:
        fit_pipeline(model.pipeline, examples)
        curves = model.history.curves
        if not model.history.backbone_trained:
            curves = learning_curve(model.pipeline, examples)
        return model.pipeline.state_dict(), curves

    model.pipeline.cpu().eval()
    with torch.autocast(model.device.type, enabled=False):
        state, model.history.curves = team.first_does(fit)
    model.pipeline.load_state_dict(state)
    model.pipeline.to(model.device)
    model.examples = examples.sample_to_store(model.config.seed)
    model.report_calibration()
    return examples
