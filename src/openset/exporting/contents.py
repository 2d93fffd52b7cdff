"""What an export holds of the data that its model was made from."""

from typing import TypedDict

from openset.model.classifier import OpenSetClassifier
from openset.runtime.messages import counted

# The buffers in which a head or a filter keeps single examples.
_EXAMPLE_BUFFERS = ("references", "negatives")


class Contents(TypedDict):
    examples: int  # in the record of examples, with their hashes
    embeddings: int  # in that record
    references: dict[str, int]  # embeddings in the graph, by the head or filter that needs them


def references_of(model: OpenSetClassifier) -> dict[str, int]:
    counts = {}
    for kind in ("head", "filter"):
        stage = getattr(model.pipeline, kind)
        held = (getattr(stage, name) for name in _EXAMPLE_BUFFERS if hasattr(stage, name))
        if count := sum(len(rows) for rows in held if rows.any()):
            counts[f"{getattr(model.config, kind)} {kind}"] = count
    return counts


def describe_contents(contents: Contents, model: OpenSetClassifier) -> list[str]:
    has_network = model.encoder.has_network
    noun, what = ("embedding", "network") if has_network else ("row", "columns' names and texts")
    lines = [f"The file holds the {what}, the class names, and figures fitted to the examples."]
    if contents["examples"]:
        marks = "hashes and fingerprints" if has_network else "hashes"
        lines.append(
            f"It also holds the {marks} of {counted(contents['examples'], 'example')}, and "
            f"{counted(contents['embeddings'], noun)} of them. Share it as you would the data."
        )
    else:
        lines.append("It has no record of the examples; `evaluate` needs --with-examples for that.")
    if references := contents["references"]:
        parts = " and ".join(f"{counted(n, noun)} in the {name}" for name, n in references.items())
        lines.append(
            f"Predicting compares an input with training examples, so the graph holds {parts}. "
            "For a file with none, train with --head softmax --filter cluster."
        )
    return lines
