"""`learn --describe`: adds classes from their descriptions alone."""

from dataclasses import replace
from pathlib import Path

import torch

from openset.classifier import OpenSetClassifier
from openset.config import Config
from openset.data.names import warn_of_case_twins
from openset.errors import OpenSetError
from openset.example_record import ExampleRecord
from openset.messages import counted, log, percent
from openset.openworld.learned import Learned
from openset.openworld.zeroshot.balance import choose_balance
from openset.openworld.zeroshot.descriptions import read_descriptions
from openset.openworld.zeroshot.generator import Generator
from openset.openworld.zeroshot.ridge import RidgeGenerator
from openset.pipeline import Pipeline
from openset.refitting import fit_again, unfitted_copy
from openset.settings import ConfigSource, make_config

_MIN_REAL_CLASSES = 4


def add_described(old: OpenSetClassifier, descriptions: Path, settings: ConfigSource) -> Learned:
    """Add the new classes of a CSV that also describes the model's own."""
    found = read_descriptions(descriptions, old.classes, old.history.held_out, old.config.catch_all)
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
    kept, described = (
        new.examples[~new.examples.synthetic],
        torch.tensor(new.pipeline.task.described),
    )
    real = kept.embedded
    real = real[(real.labels < len(new.classes)) & ~torch.isin(real.labels, described)]
    semantics = found.vectors(new.classes, new.config.describe.encoder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(new.config.seed)
        generator = _generator(new.config, semantics)
        balance = choose_balance(generator, real, len(new_names), new.config.seed)
        generator.fit(real)
        synthetic = generator.examples(described)

    sizes = generator.decoder_sizes
    new.pipeline = Pipeline(new.config, replace(new.pipeline.task, decoder_sizes=sizes))
    assert new.pipeline.described is not None
    new.pipeline.described.decoder = generator.decoder
    new.pipeline.described.bias.fill_(balance.bias)
    log.info(
        "Added %s. With real classes standing in for them, %s of their images were rightly named, "
        "and %s of the others'.",
        counted(len(new_names), "described class"),
        percent(balance.described_accuracy),
        percent(balance.real_accuracy),
    )
    fit_again(new, ExampleRecord.join([kept, ExampleRecord.of_embeddings(synthetic)]))
    return Learned.comparing(old, new)


def _generator(config: Config, semantics: torch.Tensor) -> Generator:
    if config.describe.generator == "ridge":
        return RidgeGenerator(config, semantics)
    from openset.openworld.zeroshot.gan import GanGenerator  # it brings Lightning along

    return GanGenerator(config, semantics)
