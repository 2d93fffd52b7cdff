"""The commands that run a model on inputs, and leave the model as it is."""

import json
import logging
import os
from collections import deque
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.cli.delivery import Delivery
from openset.errors import OpenSetError
from openset.objects.predicting import Options
from openset.runtime.messages import log, printable

_DRIFTED = 3
_FPS = Annotated[
    float | None, o.flag("The frames to take from each second of a video. Default: 5.")
]


@o.with_flags("reject_rate", "device")
def predict(
    model: o.Model,
    inputs: o.Footage,
    output: Annotated[
        Path | None,
        o.output_flag("A .csv or .jsonl file, or .json for COCO. Default: CSV on standard output."),
    ] = None,
    boxes: Annotated[
        Path | None, o.flag("Judge these boxes: COCO, YOLO, Pascal VOC or a list.", "FILE")
    ] = None,
    detector: Annotated[
        str | None, o.flag("Judge the boxes that this Hugging Face detector finds.", "NAME")
    ] = None,
    min_score: Annotated[
        float | None, o.flag("Leave out boxes with a lower score. Default: 0.5 for --detector.")
    ] = None,
    fps: _FPS = None,
    draw: Annotated[
        Path | None, o.flag("A new folder for the pictures with their boxes and names.", "DIR")
    ] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Name the class of each image, box or frame, or say that it is unknown."""
    options = o.given(boxes=boxes, detector=detector, min_score=min_score, fps=fps, draw=draw)
    delivery = Delivery(inputs, output, Options(**options).has_boxes)
    delivery.check(force=force, others=[model, boxes])
    if not (is_first := _share_inputs(is_live=bool(delivery.streams))):
        options.pop("draw", None)
    classifier = openset.load(model, device=flags.pop("device", "auto"))
    predictions = classifier.stream(delivery.inputs, force=force, **options, **flags)
    if is_first:
        raise typer.Exit(delivery.deliver(predictions, classifier.classes))
    deque(predictions, maxlen=0)


def _share_inputs(*, is_live: bool = False) -> bool:
    """Under `torchrun`, the processes share the work. Returns whether this one is to write."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        return True
    if is_live:
        raise OpenSetError("processes cannot share a camera or a stream; run one process for each")
    from openset.engine.sharing import PEERS
    from openset.runtime.processes import join_launched

    PEERS.set(processes := join_launched())
    if processes.rank:
        log.setLevel(logging.ERROR)
    return not processes.rank


@o.with_flags("unknowns", "reject_rate", "exclude", "device")
def evaluate(
    model: o.Model,
    data: o.Data,
    output: Annotated[
        Path | None, o.output_flag("The folder for the results. Default: MODEL-evaluation.")
    ] = None,
    against: Annotated[Path | None, o.model_flag("--against", "Compare with this one.")] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Measure a model on labelled images that it has not seen."""
    folder = output or model.with_name(f"{model.stem}-evaluation")
    if _share_inputs():
        evaluation = openset.evaluate(model, data, folder, against=against, force=force, **flags)
        display.show_metrics(evaluation.metrics)
    else:
        openset.evaluate(model, data, against=against, **flags)


@o.with_flags("reject_rate", "device")
def explain(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path | None, o.output_flag("A .html page, with a heat map of each.")] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Show each input's nearest classes, and where in its picture the evidence lies."""
    display.show_explanations(openset.explain(model, inputs, output, force=force, **flags))


@o.with_flags("device")
def drift(
    model: o.Model,
    inputs: o.Inputs,
    as_json: Annotated[bool, typer.Option("--json", help="Print the evidence, as JSON.")] = False,
    fps: _FPS = None,
    **flags: Any,
) -> None:
    """Say whether inputs have stopped looking like the calibration examples."""
    found = openset.drift(model, inputs, fps=fps, **flags)
    print(json.dumps(found.as_dict(), indent=2) if as_json else printable("\n".join(found.lines)))
    raise typer.Exit(_DRIFTED if found.drifted else 0)


@o.with_flags("names", "reject_rate", "seed", "device")
def discover(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, o.output_flag("A new folder for the clusters and their report.")],
    method: Annotated[
        Literal["linkage", "pcn"], typer.Option(help="pcn needs a model trained for it.")
    ] = "linkage",
    groups: Annotated[
        int | None, o.flag("How many clusters to make. Default: as many as are found.")
    ] = None,
    min_size: Annotated[
        int | None, o.flag("Smaller clusters are strays. Default: about 5.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Cluster accepted inputs too.")] = False,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Cluster the rejected inputs into folders that can be renamed and learned."""
    flags |= o.given(groups=groups, min_size=min_size, everything=everything)
    found = openset.discover(model, inputs, output, method=method, force=force, **flags)
    display.show_clusters(found.groups)
    for word, count in (("coarser", found.coarser), ("finer", found.finer)):
        if count:
            log.info("For %s clusters, run this again with --groups %d --force.", word, count)
