"""The constants that decide what an audit finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AuditSettings:
    """The scoring of labels was chosen on training images of Grocery, CIFAR-10 and the signs, with
    some labels changed. No clean example of five data sets fell below `stray_similarity`. For the
    other values no measurement is recorded, so they count as judgements.
    """

    # Wrong labels
    folds: int = 10
    shrinkage: float = 0.2
    neighbours: int = 3
    max_noise_rate: float = 0.5
    full_class: int = 50  # the score allows for the size of a smaller class
    min_class: int = 3  # fewer examples do not show what a class looks like
    doubtful_label: float = 0.05
    # Strays
    stray_similarity: float = 0.35  # as a share of the median cosine to the nearest class
    stray_deviations: float = 8
    stray_sharpness: float = 6
    doubtful_stray: float = 0.2
    # In a table, a stray has fewer than `neighbours` rows within this many usual distances.
    stray_reach: float = 3
    few_values: int = 5  # a column with no more values is not a measurement
    # Copies. A ratio is the cosine distance to the nearest picture over that to the fourth.
    copy_ratio: float = 0.12  # another shot of one scene is hardly ever this near
    same_layout_ratio: float = 0.5  # up to this ratio, the layouts of the pictures decide
    copy_score: float = 0.9  # a copy is certain, but harms less than a sure wrong label
    # Classes
    min_groups: int = 3
    confused_share: float = 0.2
    min_confused: int = 4


AUDIT = AuditSettings()
