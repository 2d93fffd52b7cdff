"""`wrap`: the whole way from a trained classifier and DATA to a model file."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from openset.backbones.families import find_architecture
from openset.backbones.weights import Layer
from openset.config.merging import ConfigSource, files_in_settings, make_config, merge_settings
from openset.config.schema import CUSTOM_BACKBONE, Config
from openset.data.images.reading import typical_size
from openset.data.images.sources import read_samples
from openset.data.names import folded, in_order, match_classes
from openset.data.sample import Array
from openset.data.sources import Data, with_unseen
from openset.errors import OpenSetError
from openset.extensions.wrapped.answers import OwnAnswers
from openset.model.classifier import OpenSetClassifier
from openset.model.record import History
from openset.outputs import check_output_file
from openset.planning.classes import usable_classes
from openset.planning.plan import make_plan
from openset.planning.preparing import Run, unfitted_model
from openset.planning.settings import resolve_data
from openset.planning.training_data import TrainingData
from openset.planning.unseen import is_all_unseen, purity
from openset.runtime.devices import choose_device
from openset.runtime.files import StrPath
from openset.runtime.messages import counted, listing, log, percent, quiet
from openset.stages.heads.linear import LinearHead
from openset.training.train import finish
from openset.wrapping.class_names import checked_names, read_names
from openset.wrapping.dividing import divide, preprocessing_for
from openset.wrapping.opening import Opened, open_classifier
from openset.wrapping.preprocessing import Transform
from openset.wrapping.stand_ins import stand_ins
from openset.wrapping.written_transform import EXAMPLE, parse_transform

PUBLISHED = "published"
_NOT_FOR_WRAP = {
    "mode",
    "weights",
    "image_size",
    "pooling",
    "known",
    "hold_out",
    "label",
    "augment",
}
# bfloat16, or another pooling, would change some of the answers.
_AS_IT_IS = {"mode": "frozen", "pooling": "average", "precision": "float32"}
# The others measure a distance to examples, and so would reject the classes that have none.
_WITHOUT_EXAMPLES = {"head": "maxlogit", "filter": "none"}
_POOR, _REORDERED = 0.5, 0.25  # an accuracy, and what another order of the names would add to it


def wrap(
    classifier: nn.Module | StrPath,
    data: Any,
    config: ConfigSource = None,
    *,
    output: StrPath | None = None,
    transform: Transform | str | None = None,
    classes: Sequence[str] | StrPath | None = None,
    unseen: Any = None,
    force: bool = False,
    **options: Any,
) -> OpenSetClassifier:
    """Add rejection to a trained classifier. `nearest` stays the classifier's own answer.

    Args:
        classifier: A Hugging Face name or folder, a module, or a file of weights. A file needs the
            option `backbone` or `network`. A module is not changed.
        data: Labelled images of the classifier's classes, as for `train`. The validation part
            sets the threshold.
        config, output, force, **options: As for `train`.
        transform: The one that you evaluate with, from a PIL image to a tensor, or its steps as
            text. "published" stands for that of the backbone's published weights.
        classes: The name of each output, as a list, a mapping or a file.
        unseen: Images that the classifier has not trained on, in place of a validation part. True
            says that it has not trained on `data`.

    Returns:
        The calibrated model.

    Example:
        >>> model = openset.wrap(my_network, "photos/", transform=my_transform, unseen="photos-2/")
    """
    data, settings = resolve_data(with_unseen(data, unseen), merge_settings(config, options))
    if fixed := sorted(key for key in _NOT_FOR_WRAP if settings.get(key)):
        raise OpenSetError(f"wrap keeps the classifier as it is, so it takes no {listing(fixed)}")
    settings.pop("training", None)  # the config that trained the network may serve here too
    given, device = make_config(settings), choose_device(make_config(settings).device)
    if output is not None:
        inputs = [classifier, data, config, classes, *files_in_settings(settings)]
        check_output_file(Path(output), force=force, inputs=inputs)
    listed = None if classes is None else read_names(classes)
    transform = (
        parse_transform(transform)
        if isinstance(transform, str) and transform != PUBLISHED
        else transform
    )
    with quiet():
        samples = read_samples(data, "train", given.data_root)
    folders = sorted({sample.label for sample in samples})

    opened = open_classifier(classifier, given)
    resolved = make_config(_AS_IT_IS, opened.settings, settings)
    transform = _transform_of(opened, transform, resolved)
    steps = preprocessing_for(opened, transform, typical_size(samples, 8, 2048))
    steps = steps.with_margin(resolved.box_margin)
    assert steps.resizing
    log.info(
        "For each picture: %s, and normalise with the mean %s and the deviation %s.",
        steps.resizing.in_words(steps.size),
        *(", ".join(f"{value:.4g}" for value in values) for values in (steps.mean, steps.std)),
    )
    resolved, encoder, layer = divide(
        opened, make_config(resolved, {"image_size": steps.size}), steps
    )
    is_guess = not (listed or opened.names)
    names = checked_names(listed or opened.names or _guessed(folders, layer), len(layer.weight))
    _report_strangers(folders, known := in_order(names))

    loaded = TrainingData(data, resolved, device, encoder, classes=known)
    if not is_all_unseen(Data.of(data)):
        loaded.add_unseen("wrap cannot tell whether the classifier has trained on DATA")
    checked = loaded.check()
    present = {*usable_classes(loaded.samples, [one.sample for one in checked])}
    if lacking := [name for name in known if name not in present]:
        resolved = _without_examples(resolved, settings, lacking)
    embeddings, is_unseen = loaded.embed(checked), loaded.unseen_among(checked)
    plan = make_plan(encoder.modality, checked, known, embeddings, resolved, None, False, is_unseen)

    wrapped = tuple(map({name: label for label, name in enumerate(known)}.__getitem__, names))
    labels = torch.from_numpy(plan.labels)
    real = labels < len(known)
    answers = torch.tensor(wrapped)[layer(embeddings).argmax(1)]
    _report_accuracy(
        answers[real],
        labels[real],
        None if is_unseen is None else is_unseen[real],
        is_guess=is_guess,
    )
    by_class = Layer(*(part[[names.index(name) for name in known]] for part in layer))
    if lacking:
        absent = torch.from_numpy(np.flatnonzero(np.isin(known, lacking)))
        plan.carried.append(stand_ins(by_class, embeddings[real], labels[real], absent))

    history = History(loaded.unknown_classes, True, backbone_chosen=True, made_by="wrap")
    history.calibrated_apart = is_unseen is not None
    history.excluded = loaded.excluded_hashes()
    model = unfitted_model(resolved, plan, encoder, history, None, wrapped)
    own = cast(OwnAnswers, model.pipeline.post_processors["own_answers"])
    own.weight, own.bias = layer
    model.pipeline.use_trained_layer(*by_class, LinearHead.loss)
    finish(Run(model, plan))
    if output is not None:
        model.save(output)
        log.info("Saved %s.", output)
    return model


def _transform_of(opened: Opened, given: Transform | str | None, config: Config) -> Transform:
    if given == PUBLISHED and not opened.transform and config.backbone != CUSTOM_BACKBONE:
        opened.transform = find_architecture(config).published_transform()
    if transform := given if callable(given) else opened.transform:
        return transform
    raise OpenSetError(
        f"{opened.title} does not record how pictures are prepared for it. Give the steps that you "
        f"evaluate with, as in --transform {EXAMPLE}. If those are the steps of the backbone's "
        f"published weights, pass --transform {PUBLISHED}"
    )


def _guessed(folders: list[str], layer: Layer) -> list[str]:
    if len(folders) != len(layer.weight):
        raise OpenSetError(
            f"the classifier does not record the names of its {len(layer.weight):,} classes, and "
            f"the data has {len(folders):,}. List them in a file, one on each line in the order of "
            "the outputs, and pass --classes FILE"
        )
    log.info("Taking the outputs for the data's classes in sorted order, as ImageFolder has them.")
    return folders


def _report_strangers(folders: list[str], known: list[str]) -> None:
    """A folder that is spelled another way would count as a class that the classifier lacks."""
    spellings = {folded(word): name for name in known for word in (*name.split(","), name)}
    with quiet():
        matches = match_classes(folders, known)
    strangers = [name for name in folders if name not in matches]
    close = {
        name: get_close_matches(folded(name.replace("_", " ")), spellings, 1, 0.9)
        for name in strangers
    }
    hints = [f"{name!r} may be {spellings[found[0]]!r}" for name, found in close.items() if found]
    advice = "Rename the folders, or give the outputs the data's names with --classes FILE"
    if strangers == folders:
        raise OpenSetError(
            f"the data has {listing(folders, 5)}, and none of the classifier's classes, such as "
            f"{listing(map(repr, known), 3)}. {''.join(f'{hint}. ' for hint in hints[:3])}{advice}"
        )
    if hints:
        log.warning(
            "Some classes count as unknown by their spelling: %s. %s.", listing(hints), advice
        )


def _without_examples(config: Config, settings: dict[str, Any], lacking: list[str]) -> Config:
    config = make_config(config, {k: v for k, v in _WITHOUT_EXAMPLES.items() if k not in settings})
    if config.filter == "none" and config.head in ("maxlogit", "energy", "softmax"):
        message = "The data lacks %s, so the score comes from the logits alone, by the %s head."
        log.info(message, counted(len(lacking), "class"), config.head)
    else:
        log.warning(
            "This head or filter compares inputs with examples, and may reject most of the %s that "
            "the data lacks. --head maxlogit --filter none needs no examples.",
            counted(len(lacking), "class"),
        )
    return config


def _report_accuracy(
    answers: Tensor, labels: Tensor, is_unseen: Array | None, *, is_guess: bool
) -> None:
    is_right = (answers == labels).numpy()
    parts = (
        {"images": is_right}
        if is_unseen is None
        else {"images in DATA": is_right[~is_unseen], "unseen images": is_right[is_unseen]}
    )
    shares = (f"{percent(rows.mean())} of the {len(rows):,} {what}" for what, rows in parts.items())
    accuracy = float(is_right.mean())
    in_words = f"The classifier rightly names {', and '.join(shares)}."
    if purity(answers, labels) > accuracy + _REORDERED:
        mistake = "Its outputs seem to be in another order than the names"
        if is_guess:
            raise OpenSetError(
                f"{in_words} {mistake}; list those in a file, and pass --classes FILE"
            )
        log.warning("%s %s, so check those.", in_words, mistake)
    else:
        level = logging.WARNING if accuracy < _POOR else logging.INFO
        log.log(
            level, "%s If you measured more, check the transform and the class names.", in_words
        )
