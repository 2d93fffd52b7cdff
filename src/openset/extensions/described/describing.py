"""`learn --describe`: adds classes from their descriptions alone."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from openset.backbones.families import downloading
from openset.backbones.texts import Texts, as_words, text_encoder_of
from openset.config.merging import ConfigSource, make_config
from openset.config.schema import Config
from openset.data.names import warn_of_case_twins
from openset.errors import OpenSetError
from openset.extensions.described.balance import choose_balance
from openset.extensions.described.descriptions import Descriptions, read_descriptions
from openset.extensions.described.generator import AlignedGenerator, Generator, RidgeGenerator
from openset.extensions.described.naming import DescribedClasses, DescribedScore
from openset.model.classifier import OpenSetClassifier
from openset.model.seen_examples import SeenExamples
from openset.runtime.messages import counted, listing, log, percent, silenced
from openset.updating.refitting import Refit, fit_again, unfitted_copy
from openset.vectors.geometry import unit

_WITHOUT_DOWNLOAD = (
    "Run once with a network connection, or name a folder with --set describe.encoder=FOLDER."
)


def add_described(
    old: OpenSetClassifier, descriptions: Path, settings: ConfigSource
) -> tuple[OpenSetClassifier, Refit]:
    """Add the new classes of a CSV."""
    if lacking := {*old.task.described} & {*old.task.wrapped}:
        raise OpenSetError(
            "linking descriptions to images needs images of every class, and the model has none "
            f"of {listing(old.classes[label] for label in sorted(lacking))}; learn some first"
        )
    usual = Config().describe
    config = make_config(old.config.model_dump(), {"describe": usual.model_dump()}, settings)
    own_encoder = text_encoder_of(config) if config.describe.encoder == usual.encoder else None
    known = old.classes, old.history.unknown_classes, config.catch_all
    found = read_descriptions(descriptions, *known, names_suffice=bool(own_encoder))
    without_text = [name for name in old.described if name not in old.history.descriptions]
    if lost := [name for name in without_text if name in found.unlisted]:
        raise OpenSetError(f"{descriptions} must describe {listing(lost)} again")
    for name in found.texts.keys() & old.history.descriptions:
        found.texts[name] = found.texts[name] or old.history.descriptions[name]
    real_names = [name for name in old.classes if name not in old.described]
    new_names = [name for name in found.names if name not in real_names]
    if not new_names:
        raise OpenSetError(f"{descriptions} describes no class that the model lacks")
    kind = _generator_kind(config, is_aligned=bool(own_encoder and found.texts))
    if len(real_names) < kind.least_real_classes:
        raise OpenSetError(
            f"linking descriptions to images needs at least {kind.least_real_classes} classes "
            f"with images, and this model has {len(real_names)}"
        )

    new = unfitted_copy(old, config, added=new_names, described=new_names)
    new.history.descriptions |= {
        n: text for n, text in found.texts.items() if text or n in new_names
    }
    warn_of_case_twins(new.classes)
    kept = new.examples[~new.examples.synthetic]
    described = torch.tensor(new.pipeline.task.described)
    real = kept.embedded
    real = real[(real.labels < len(new.classes)) & ~torch.isin(real.labels, described)]
    if found.attributes:
        vectors = torch.tensor([found.attributes[name] for name in new.classes])
        vectors /= vectors.std(0).clamp_min(1e-9)
    elif own_encoder:
        vectors = _backbone_vectors(found, new.classes, Texts(own_encoder, config, old.device))
    else:
        vectors = _sentence_vectors(found, new.classes, config.describe.encoder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(new.config.seed)
        generator = kind(config, vectors, old.device)
        balance = choose_balance(generator, real, new.pipeline.task)
        generator.fit(real)
        synthetic = generator.examples(described)

    stage = new.pipeline.described = DescribedClasses(new.pipeline.task, generator.decoder)
    stage.bias.fill_(balance.bias)
    stage.likeness = DescribedScore(new.pipeline.task, is_aligned=kind.is_aligned)
    stage.likeness.surprise.fit(balance.raw_scores)
    log.info(
        "Added %s. With real classes standing in for them, %s of their images were rightly named, "
        "and %s of the others'.",
        counted(len(new_names), "described class"),
        percent(balance.described_accuracy),
        percent(balance.real_accuracy),
    )
    return new, fit_again(new, SeenExamples.join([kept, SeenExamples.of_embeddings(synthetic)]))


def _generator_kind(config: Config, *, is_aligned: bool) -> type[Generator]:
    if config.describe.generator == "ridge":
        return AlignedGenerator if is_aligned else RidgeGenerator
    from openset.extensions.described.gan import GanGenerator  # it brings Lightning along

    return GanGenerator


def _backbone_vectors(found: Descriptions, names: Sequence[str], texts: Texts) -> Tensor:
    """The name is encoded apart: it often says the most, and would be lost within the text."""
    vectors = texts.of_names(names)
    if rows := [row for row, name in enumerate(names) if found.texts.get(name)]:
        vectors[rows] += texts.of([found.texts[names[row]] for row in rows])
    return unit(vectors)


def _sentence_vectors(found: Descriptions, names: Sequence[str], encoder: str) -> Tensor:
    if not find_spec("sentence_transformers"):
        raise OpenSetError('text needs a sentence encoder; run pip install ".[text]"')
    texts = [f"a photo of {as_words(name)}" for name in names]
    texts += [found.texts[name] or as_words(name) for name in names]
    with silenced("sentence_transformers", "transformers", "huggingface_hub"):
        from sentence_transformers import SentenceTransformer

        with downloading(f"the text encoder {encoder}", _WITHOUT_DOWNLOAD):
            network = SentenceTransformer(encoder, device="cpu")
        vectors = network.encode(texts, normalize_embeddings=True, show_progress_bar=False)
    return unit(torch.tensor(vectors).view(2, len(names), -1).sum(0))
