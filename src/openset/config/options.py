"""The sections of the config: one for each method, and those of training."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from openset.config.components import Component

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Components = Annotated[list[Component], BeforeValidator(_as_list)]
_LOGGERS = ("csv", "tensorboard", "none")


class Options(BaseModel):
    """A section of the config. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class LinearOptions(Options):
    penalty: Positive = 2e-4


class SoftmaxOptions(LinearOptions):
    min_probability: Fraction = 0.9


class OpenMaxOptions(LinearOptions):
    tail: Annotated[int, Field(ge=2)] = 20
    alpha: Count = 10
    distance: Literal["eucos", "euclidean", "cosine"] = "eucos"
    epsilon: Fraction = 0.5


class DocOptions(LinearOptions):
    sigmas: Positive = 3.0


class EnergyOptions(LinearOptions):
    temperature: Positive = 1.0


class BlendOptions(LinearOptions):
    logit_weight: NonNegative | None = None
    reach_weight: NonNegative | None = None
    distance_weight: NonNegative | None = None
    angle_weight: NonNegative | None = None
    boundary_weight: NonNegative | None = None
    length_weight: NonNegative | None = None
    neighbour_weight: NonNegative | None = None


class KnnOptions(Options):
    k: Count | None = None
    metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean"


class TreeOptions(Options):
    depth: Annotated[int, Field(ge=1, le=200)] | None = None
    pruning: NonNegative = 0.0


class SvmOptions(Options):
    kernel: Literal["rbf", "linear"] = "rbf"
    c: Positive | None = None
    gamma: Positive | None = None


class LofOptions(Options):
    neighbours: Count = 20


class IsolationForestOptions(Options):
    trees: Count = 100
    samples: Annotated[int, Field(ge=2, le=4096)] = 256


class ClusterOptions(Options):
    clusters: Count = 16


class PcnOptions(Options):
    validation: str | None = None
    invert: bool = False
    reconstruction_weight: NonNegative = 20.0


class DescribeOptions(Options):
    generator: Literal["ridge", "tfvaegan"] = "ridge"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    rows: Annotated[int, Field(ge=2, le=5000)] = 100
    penalty: Positive = 0.15
    hidden: Count = 256
    steps: Count = 500
    learning_rate: Positive = 1e-3
    feedback: NonNegative = 0.5


class SmallCnnOptions(Options):
    width: Count = 32


class SmallResNetOptions(Options):
    width: Count = 32


class TrainingOptions(Options):
    epochs: Count | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    learning_rate: Positive | None = None
    weight_decay: NonNegative = 0.05
    fixed_share: Annotated[float, Field(ge=0, lt=1)] = 1 / 3
    keep: Literal["last", "best"] = "last"
    validation_share: Annotated[float, Field(ge=0, le=0.3)] | None = None
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = "auto"
    logger: str | list[Component] = "csv"
    workers: Annotated[int, Field(ge=0)] | None = None
    memory_mb: Annotated[int, Field(ge=0)] = 1024
    devices: Count = 1
    nodes: Count = 1
    # A recipe of the user's own.
    transforms: Components = []
    loader: Component | None = None
    loss: Component | None = None
    optimizer: Component | None = None
    lr_scheduler: Component | None = None
    lr_interval: Literal["epoch", "step"] | None = None
    callbacks: Components = []

    @field_validator("logger", mode="before")
    @classmethod
    def _name_or_components(cls, logger: Any) -> Any:
        if isinstance(logger, str) and "." not in logger:
            if logger not in _LOGGERS:
                raise ValueError(f"should be one of {', '.join(_LOGGERS)}, or a class_path")
            return logger
        return [Component.of(one) for one in _as_list(logger)] or "none"

    @property
    def watches_validation(self) -> bool:
        """Whether a part of the user's acts on a logged figure, as early stopping does."""
        plateau = self.lr_scheduler and self.lr_scheduler.name == "ReduceLROnPlateau"
        watched = (
            c.init_args.get("monitor") or getattr(c.given, "monitor", None) for c in self.callbacks
        )
        return bool(plateau) or any(watched)

    @property
    def own_parts(self) -> list[str]:
        """The keys with which the user has replaced a part of the recipe."""
        keys = "transforms", "loader", "loss", "optimizer", "lr_scheduler", "callbacks"
        return [key for key in keys if getattr(self, key)]


class AugmentOptions(Options):
    """A run decides what is left open, by its mode and its images."""

    shift: Fraction | None = None
    zoom: Annotated[float, Field(ge=0, lt=1)] | None = None
    rotate: Annotated[float, Field(ge=0, le=180)] | None = None
    flip: bool | None = None
    light: Fraction | None = None
    colour: Fraction | None = None
    erase: Fraction | None = None
    specks: Annotated[int, Field(ge=0, le=1000)] | None = None
    turns: Annotated[float, Field(ge=0, lt=1)] | None = None


class CalibrationOptions(Options):
    folds: Annotated[int, Field(ge=2, le=50)] | None = None
    held_out: Annotated[float, Field(gt=0, le=0.3)] | None = None
    filter_share: Share = 0.03
    burst_cut: Fraction = 0.5
