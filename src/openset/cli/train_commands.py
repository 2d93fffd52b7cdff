"""The commands that start from labelled data: `demo`, `audit`, `train`, `wrap` and `compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import openset
from openset.cli import display
from openset.cli import options as o
from openset.config.merging import files_in_settings, make_config
from openset.config.methods import FILTERS, HEADS
from openset.config.schema import DEFAULT_FILTER
from openset.outputs import check_output_file
from openset.runtime.messages import printable

_OF_A_RUN = "config", "assignments", "label", "features", "group", "image_size", "seed", "device"
_OF_A_MODEL = "network", "unseen", "catch_all", "exclude", "reject_rate"
_FOLDER = Path("checkpoints")
_ModelFile = Annotated[Path, o.output_flag("The model file to write.")]
_Resume = Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")]
_Filter = Annotated[str | None, o.flag(f"Default: {DEFAULT_FILTER}.", "|".join(FILTERS.names))]


@o.with_flags("seed", "device")
def demo(
    output: Annotated[Path, o.output_flag("The folder for the results.")] = _FOLDER / "demo",
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Train on bundled digits, leave four out, and compare the heads."""
    display.show_heads(openset.demo(output, force=force, **flags))


@o.with_flags(*_OF_A_RUN, "weights", "catch_all")
def audit(
    data: o.Data,
    output: Annotated[Path, o.output_flag("The folder for the results.")] = _FOLDER / "audit",
    backbone: Annotated[str | None, o.flag("A pretrained one. Default: that of train.")] = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Find wrong labels, strays, copies and unreadable files before you train."""
    settings = o.settings_from(backbone=backbone, **flags)
    make_config(settings)
    check_output_file(output / "issues.csv", force=True, inputs=[flags.get("config")])
    found = openset.audit(data, output, settings, force=force)
    print(printable("\n".join(found.lines)))


@o.with_flags(*_OF_A_RUN, *_OF_A_MODEL, "backbone", "weights")
def train(
    data: o.Data,
    output: _ModelFile = _FOLDER / "model.ckpt",
    head: Annotated[
        str | None, o.flag("Default: blend; knn for a table.", "|".join(HEADS.names))
    ] = None,
    filter: _Filter = None,
    mode: Annotated[
        str | None,
        o.flag("Default: frozen where there are weights.", "frozen|finetune|scratch|auto"),
    ] = None,
    time_budget: Annotated[
        float | None, o.flag("With --mode auto: try only the modes that fit in it.", "MINUTES")
    ] = None,
    known: Annotated[str | None, o.flag("Train on these classes only.", "A,B,...")] = None,
    hold_out: Annotated[int | None, o.flag("Leave out this many classes, by seed.")] = None,
    threshold: Annotated[
        str | None,
        o.flag("A number is the lowest confidence to accept.", "calibrated|published|NUMBER"),
    ] = None,
    source: Annotated[Path | None, o.model_flag("--from", "Reuse its backbone.")] = None,
    resume: _Resume = False,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Train a model and calibrate its threshold."""
    flags |= {"known": known, "hold_out": hold_out, "threshold": threshold}
    flags |= {"time_budget": time_budget}
    data = o.with_checked_unseen(data, flags.pop("unseen", None))
    settings = o.settings_from(head=head, filter=filter, mode=mode, **flags)
    # With --from the head is not known yet, so check with one that allows every threshold.
    make_config({"head": "softmax"} if source else None, settings)
    inputs = [data, flags.get("config"), source, *files_in_settings(settings)]
    check_output_file(output, force=force, inputs=inputs)
    openset.train(data, settings, output=output, source=source, resume=resume, force=force)


@o.with_flags("config", "assignments", "seed", "device", *_OF_A_MODEL)
def wrap(
    classifier: Annotated[
        str, typer.Argument(help="A Hugging Face name or folder, or a file of weights.")
    ],
    data: o.Data,
    output: _ModelFile = _FOLDER / "model.ckpt",
    backbone: Annotated[
        str | None, o.flag("What a file of weights is for: a timm name or torchvision:NAME.")
    ] = None,
    transform: Annotated[
        str | None, o.flag("The steps that you evaluate with, as in your code.", "STEPS|published")
    ] = None,
    classes: Annotated[Path | None, o.flag("The name of each output, in order.", "FILE")] = None,
    head: Annotated[
        str | None, o.flag("Default: blend; maxlogit if DATA lacks a class.", "|".join(HEADS.names))
    ] = None,
    filter: _Filter = None,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Add rejection to a trained classifier, and change none of its answers."""
    data = o.with_checked_unseen(data, flags.pop("unseen", None))
    settings = o.settings_from(backbone=backbone, head=head, filter=filter, **flags)
    make_config(settings)
    check_output_file(output, force=force, inputs=[classifier, data, classes, flags.get("config")])
    given = o.given(transform=transform, classes=classes)
    openset.wrap(classifier, data, settings, output=output, force=force, **given)


@o.with_flags(*_OF_A_RUN, "backbone", "network", "unknowns", "reject_rate")
def compare(
    data: o.Data,
    output: Annotated[Path, o.output_flag("The folder for the results.")] = _FOLDER / "comparison",
    heads: Annotated[str | None, o.flag("Default: all.", "A,B,...")] = None,
    filters: Annotated[str | None, o.flag("Default: all, or the config's.", "A,B,...")] = None,
    backbones: Annotated[
        str | None, o.flag("Rank these instead. auto stands for its short list.", "A,B,...")
    ] = None,
    splits: Annotated[
        str | None,
        o.flag("How many seeded splits, or JSON lists of known classes. Default: 3.", "N|FILE"),
    ] = None,
    hold_out: Annotated[
        int | None, o.flag("Classes to leave out of each split. Default: a third.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How often to run each split.")] = 1,
    resume: _Resume = False,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Rank heads and filters, or backbones, on your data, with classes left out as unknowns."""
    runs = {"unknowns": flags.pop("unknowns", None), "seeds": seeds, "resume": resume}
    settings = o.settings_from(hold_out=hold_out, **flags)
    make_config(settings, {"head": "softmax"})
    check_output_file(output / "comparison.json", force=True, inputs=[flags.get("config")])
    listed = {"heads": o.names(heads), "filters": o.names(filters), "backbones": o.names(backbones)}
    chosen = o.given(**listed, splits=int(splits) if splits and splits.isdecimal() else splits)
    comparison = openset.compare(data, settings, output=output, force=force, **chosen, **runs)
    (display.show_backbones if backbones else display.show_ranking)(comparison["ranking"])
