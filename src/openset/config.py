"""The one schema behind YAML files, flags, Python arguments and the model file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from openset.registry import FILTERS, HEADS

DEFAULT_BACKBONE = "convnext_tiny.fb_in22k"
DEFAULT_FILTER = "lof"
SMALL_CNN = "small-cnn"
CUSTOM_BACKBONE = "custom"
NO_BACKBONE = "none"
_TABLE_DEFAULTS = {"backbone": NO_BACKBONE, "mode": "frozen", "head": "knn"}
PUBLISHED_HEADS = ("softmax", "openmax", "doc")

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Mode = Literal["frozen", "finetune", "scratch"]
Device = Literal["auto", "cpu", "cuda", "mps"]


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


class BlendOptions(LinearOptions):
    logit_weight: NonNegative = 1.0
    reach_weight: NonNegative = 1.0
    distance_weight: NonNegative = 0.5
    angle_weight: NonNegative = 3.0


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


class TrainingOptions(Options):
    epochs: Count | None = None
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: Positive | None = None
    weight_decay: NonNegative = 0.05
    keep: Literal["last", "best"] = "last"
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = "auto"
    logger: Literal["csv", "tensorboard", "none"] = "csv"
    workers: Annotated[int, Field(ge=0)] | None = None
    memory_mb: Annotated[int, Field(ge=0)] = 1024
    devices: Count = 1
    nodes: Count = 1


class AugmentOptions(Options):
    shift: Fraction = 0.08
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0.1
    rotate: Annotated[float, Field(ge=0, le=180)] = 8.0
    # Off by default: a mirrored digit or letter is another class.
    flip: bool = False
    light: Fraction = 0.15
    erase: Fraction = 0.0


class CalibrationOptions(Options):
    folds: Annotated[int, Field(ge=2, le=50)] | None = None
    held_out: Annotated[float, Field(gt=0, le=0.3)] = 0.1
    filter_share: Share = 0.1
    burst_cut: Fraction = 0.5


OptionsT = TypeVar("OptionsT", bound=BaseModel)


class Config(Options):
    """Everything that decides a training run. docs/configuration.md explains each key."""

    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    mode: Mode | None = None
    pooling: Literal["centre", "average"] | None = None
    head: str = "blend"
    filter: str = DEFAULT_FILTER
    label: str | None = None
    features: list[str] | None = None
    standardise: bool = True
    known: list[str] | None = None
    hold_out: Annotated[int, Field(ge=0)] = 0
    max_per_class: Count | None = None
    catch_all: str | None = None
    reject_rate: Share = 0.05
    threshold: Literal["calibrated", "published"] | float = "calibrated"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Device = "auto"
    data_root: Path = Path("data")
    cache: bool = True

    training: TrainingOptions = TrainingOptions()
    augment: AugmentOptions = AugmentOptions()
    calibration: CalibrationOptions = CalibrationOptions()
    small_cnn: SmallCnnOptions = SmallCnnOptions()
    blend: BlendOptions = BlendOptions()
    softmax: SoftmaxOptions = SoftmaxOptions()
    openmax: OpenMaxOptions = OpenMaxOptions()
    doc: DocOptions = DocOptions()
    knn: KnnOptions = KnnOptions()
    tree: TreeOptions = TreeOptions()
    svm: SvmOptions = SvmOptions()
    lof: LofOptions = LofOptions()
    iforest: IsolationForestOptions = IsolationForestOptions()
    cluster: ClusterOptions = ClusterOptions()
    pcn: PcnOptions = PcnOptions()
    describe: DescribeOptions = DescribeOptions()
    custom: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def options_for(self, method: str, schema: type[OptionsT]) -> OptionsT:
        """The options of a head or filter; registered ones keep theirs under `custom`."""
        section = getattr(self, method, None)
        if type(section) is schema:
            return section
        return schema.model_validate(self.custom.get(method, {}))

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        defaults = dict(_TABLE_DEFAULTS) if values.get("label") else {}
        if values.get("threshold", "calibrated") != "calibrated":
            defaults["filter"] = "none"
        return defaults | values

    @field_validator("head")
    @classmethod
    def _head_exists(cls, name: str) -> str:
        return _one_of(name, HEADS.names)

    @field_validator("filter", mode="before")
    @classmethod
    def _filter_exists(cls, name: Any) -> str:
        return _one_of("none" if name is None else name, FILTERS.names)

    @field_validator("known", "features", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        if isinstance(names, str):
            names = [name.strip() for name in names.split(",") if name.strip()]
        if names == []:
            raise ValueError("should name at least one")
        return names

    @field_validator("threshold", mode="before")
    @classmethod
    def _rule_or_probability(cls, threshold: Any) -> Any:
        if threshold in ("calibrated", "published"):
            return threshold
        try:
            if 0 < float(threshold) < 1:
                return float(threshold)
        except (TypeError, ValueError):
            pass
        raise ValueError("should be calibrated, published, or a confidence between 0 and 1")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        conflicts = []
        if self.known and self.hold_out:
            conflicts.append("give known or hold_out, not both")
        if self.threshold == "published" and self.head not in PUBLISHED_HEADS:
            conflicts.append(
                f"threshold: the {self.head} head has no published rule; "
                f"{', '.join(PUBLISHED_HEADS)} do"
            )
        if self.threshold == "published" and self.filter != "none":
            conflicts.append("filter: the published rules use none")
        if isinstance(self.threshold, float) and self.head in ("knn", "tree"):
            conflicts.append(
                f"threshold: the confidence of {self.head} is high far from the data too"
            )
        if self.features and not self.label:
            conflicts.append("features: a table of features also needs label")
        if self.label and (
            self.backbone != NO_BACKBONE or self.weights or self.mode not in (None, "frozen")
        ):
            conflicts.append("label: a table has no backbone, weights or mode")
        if self.mode == "scratch" and self.weights:
            conflicts.append("weights: mode scratch starts without any; use finetune")
        if conflicts:
            raise ValueError("\n  ".join(conflicts))
        return self


def _one_of(name: Any, names: list[str]) -> str:
    if name not in names:
        raise ValueError(f"should be one of {', '.join(names)}, or a registered name")
    return str(name)
