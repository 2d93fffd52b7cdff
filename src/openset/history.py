"""What a model remembers of how it was made, beside its examples."""

from dataclasses import dataclass, field


@dataclass
class History:
    held_out: list[str]  # classes in the data that were left out
    backbone_trained: bool  # on this data, so that only held-out rows look like new ones
    curves: list[dict[str, float]] = field(default_factory=list)
