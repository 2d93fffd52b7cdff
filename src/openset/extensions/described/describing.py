"""`learn --describe`: adds classes from their descriptions alone."""

from pathlib import Path

import torch

from openset.config.merging import ConfigSource, make_config
from openset.config.schema import Config
from openset.data.names import warn_of_case_twins
from openset.errors import OpenSetError
from openset.extensions.described.balance import choose_balance
from openset.extensions.described.descriptions import read_descriptions
from openset.extensions.described.generator import Generator
from openset.extensions.described.naming import DescribedClasses
from openset.extensions.described.ridge import RidgeGenerator
from openset.model.classifier import OpenSetClassifier
from openset.model.example_record import ExampleRecord
from openset.model.refitting import fit_again, unfitted_copy
from openset.runtime.messages import counted, log, percent

_MIN_REAL_CLASSES = 4


def add_described(
    old: OpenSetClassifier, descriptions: Path, settings: ConfigSource
) -> OpenSetClassifier:
    """Add the new classes of a CSV that also describes the model's own."""
    unknown = old.history.unknown_classes
    found = read_descriptions(descriptions, old.classes, unknown, old.config.catch_all)
    real_names = [name for name in old.classes if name not in old.described]
    new_names = [name for name in found.names if name not in real_names]
    if not new_names:
        raise OpenSetError(f"{descriptions} describes no class that the model lacks")
    if len(real_names) < _MIN_REAL_CLASSES:
        raise OpenSetError(
            f"linking descriptions to images needs at least {_MIN_REAL_CLASSES} classes with "
            f"images, and this model has {len(real_names)}"
        )

    defaults = {"describe": Config().describe.model_dump()}
    config = make_config(old.config.model_dump(), defaults, settings)
    new = unfitted_copy(old, config, added=new_names, described=new_names)
    warn_of_case_twins(new.classes)
    kept = new.examples[~new.examples.synthetic]
    described = torch.tensor(new.pipeline.task.described)
    real = kept.embedded
    real = real[(real.labels < len(new.classes)) & ~torch.isin(real.labels, described)]
    semantics = found.vectors(new.classes, new.config.describe.encoder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(new.config.seed)
        generator = _generator(new.config, semantics, old.device)
        balance = choose_balance(generator, real, len(new_names), new.config.seed)
        generator.fit(real)
        synthetic = generator.examples(described)

    stage = new.pipeline.described = DescribedClasses(new.pipeline.task, generator.decoder)
    stage.bias.fill_(balance.bias)
    log.info(
        "Added %s. With real classes standing in for them, %s of their images were rightly named, "
        "and %s of the others'.",
        counted(len(new_names), "described class"),
        percent(balance.described_accuracy),
        percent(balance.real_accuracy),
    )
    fit_again(new, ExampleRecord.join([kept, ExampleRecord.of_embeddings(synthetic)]))
    return new


def _generator(config: Config, semantics: torch.Tensor, device: torch.device) -> Generator:
    if config.describe.generator == "ridge":
        return RidgeGenerator(config, semantics, device)
    from openset.extensions.described.gan import GanGenerator  # it brings Lightning along

    return GanGenerator(config, semantics, device)
