"""After the last gradient step: embed, fit and calibrate."""

from functools import partial

import torch
from lightning_fabric.loggers.logger import Logger

from openset.planning.preparing import Run
from openset.reports.outlook import report_outlook
from openset.runtime.processes import Processes
from openset.stages.examples import Examples
from openset.stages.fitting import learning_curve
from openset.updating.refitting import fit_again


def finish(run: Run, logger: Logger | None = None) -> Examples:
    """Every process embeds its share; the first one fits, and all end with the same model.

    Returns every embedding, of which the model keeps a sample.
    """
    model, plan, processes = run.model, run.plan, Processes.current()
    rows = plan.used_rows
    if plan.embeddings is None:
        samples = [plan.samples[row] for row in rows]
        examples = plan.examples(model.embed_checked(samples, processes))
    else:
        examples = plan.examples(plan.embeddings[rows])
    fit_again(model, examples, processes)

    report_outlook(model)

    if not model.history.backbone_trained:
        with torch.autocast(model.device.type, enabled=False):
            curve = partial(learning_curve, model.pipeline, examples.embedded)
            model.history.curves = processes.run_on_first(curve)
    if logger and model.config.mode == "frozen":
        for point in model.history.curves:
            logger.log_metrics(point, int(point.get("examples") or point["epoch"]))
        logger.finalize("success")
    return examples.embedded
