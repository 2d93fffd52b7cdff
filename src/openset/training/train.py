"""`train`: the whole way from DATA to a model file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from openset.config.merging import ConfigSource, files_in_settings, merge_settings
from openset.config.networks import register_network
from openset.data.sources import with_unseen
from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier, read_model
from openset.model.file import read_checkpoint
from openset.outputs import check_output_file, is_input
from openset.planning.preparing import Run, prepare
from openset.planning.settings import resolve_config, resolve_data
from openset.reports.summary import report_outlook
from openset.runtime.files import StrPath
from openset.runtime.messages import log
from openset.runtime.processes import Processes
from openset.stages.examples import Examples, take_rows
from openset.stages.fitting import learning_curve
from openset.training.launching import loggers_for, start_processes
from openset.training.resuming import resume_point, take_up
from openset.updating.refitting import fit_again

_LAST_EPOCH = "last.ckpt"


def train(
    data: Any,
    config: ConfigSource = None,
    *,
    output: StrPath | None = None,
    backbone: nn.Module | str | None = None,
    source: OpenSetClassifier | StrPath | None = None,
    unseen: Any = None,
    resume: bool = False,
    force: bool = False,
    **options: Any,
) -> OpenSetClassifier:
    """Train a model on labelled data, and calibrate its threshold.

    Args:
        data: A folder or archive of class folders, a list of images, a table, `(inputs, labels)`,
            a data set, or another form in docs/python.md. Every call that takes DATA takes these.
        config: A YAML path, a mapping or a `Config`. `options` override its keys.
        output: The model file. Logs and the last finished epoch go to a `.run` folder beside it.
        backbone: The name of a network, or your own module.
        source: A model whose backbone is reused.
        unseen: Images that a network which you bring has not trained on, as for `wrap`.
        resume: Continue the interrupted run of this `output`.
        force: Replace what is at `output`.

    Returns:
        The calibrated model.

    Example:
        >>> model = openset.train("photos/", reject_rate=0.02, output="photos.ckpt")
    """
    data, settings = resolve_data(with_unseen(data, unseen), merge_settings(config, options))
    last_epoch = None
    if output is not None:
        inputs = [data, config, source, *files_in_settings(settings)]
        check_output_file(Path(output), force=force, inputs=inputs)
        last_epoch = Path(output).with_name(f"{Path(output).name}.run") / _LAST_EPOCH
        if is_input(last_epoch, inputs):
            raise OpenSetError(f"this run would delete its input {last_epoch}; name another output")
    resume_from = resume_point(last_epoch, resume=resume, force=force)
    own_backbone = backbone if isinstance(backbone, nn.Module) else None
    if source is not None and (network := settings.pop("network", None)):
        register_network(network)
    if source is not None and not isinstance(source, OpenSetClassifier):
        source = read_model(source, own_backbone)

    settings |= {"backbone": backbone} if isinstance(backbone, str) else {}
    resolved = resolve_config([settings], own_backbone, source)
    loggers = loggers_for(resolved, last_epoch and last_epoch.parent)
    device = start_processes(resolved)
    interrupted = read_checkpoint(resume_from) if resume_from else None
    if resolved.mode == "auto":
        from openset.training.modes.choose import prepare_best_mode

        run = prepare_best_mode(data, settings, device, interrupted)
    else:
        run = prepare(data, resolved, own_backbone, source, device)
    if interrupted:
        take_up(run, interrupted)
    if run.model.config.mode != "frozen":
        from openset.training.lightning.trainer import train_network

        train_network(run, loggers, last_epoch, resume_from)
    finish(run, loggers)

    def save() -> None:
        if output is not None and last_epoch is not None:
            run.model.save(output)
            last_epoch.unlink(missing_ok=True)
            log.info("Saved %s.", output)

    Processes.current().run_on_first(save)
    return run.model


def finish(run: Run, loggers: Sequence[Any] = ()) -> Examples:
    """Every process embeds its share; the first one fits, and all end with the same model.

    Returns every embedding, of which the model keeps a sample.
    """
    model, plan, processes = run.model, run.plan, Processes.current()
    rows = plan.used_rows
    if plan.embeddings is None:
        samples = [plan.samples[row] for row in rows]
        examples = plan.examples(model.embed_checked(samples, processes))
    else:
        is_all = len(rows) == len(plan.embeddings)
        examples = plan.examples(plan.embeddings if is_all else take_rows(plan.embeddings, rows))
    fit_again(model, examples, processes)

    report_outlook(model)

    if not model.history.backbone_trained:
        with torch.autocast(model.device.type, enabled=False):
            curve = partial(learning_curve, model.pipeline, examples.embedded)
            model.history.curves = processes.run_on_first(curve)
    for logger in loggers if model.config.mode == "frozen" else ():
        for point in model.history.curves:
            logger.log_metrics(point, int(point.get("examples") or point["epoch"]))
        logger.finalize("success")
    return examples.embedded
