"""The one schema behind YAML files, flags, Python arguments and the model file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, field_validator, model_validator

from openset.config import options
from openset.config.components import CLASS_PATH, Component
from openset.config.methods import FILTERS, HEADS
from openset.config.options import Count, Options, Share

DEFAULT_BACKBONE = "convnext_tiny.fb_in22k"
DEFAULT_FILTER = "lof"
SMALL_CNN = "small-cnn"
SMALL_RESNET = "small-resnet"
EARLIER = ":earlier"
JOINED = "+"
AUTO_BACKBONE = "auto"
CUSTOM_BACKBONE = "custom"
NO_BACKBONE = "none"
NO_GROUP = "none"
_TABLE_DEFAULTS = {"backbone": NO_BACKBONE, "mode": "frozen", "head": "knn"}

Mode = Literal["frozen", "finetune", "scratch", "auto"]
Device = Literal["auto", "cpu", "cuda", "mps"]
OptionsT = TypeVar("OptionsT", bound=BaseModel)


class Config(Options):
    """Everything that decides a training run. docs/configuration.md explains each key."""

    backbone: str = DEFAULT_BACKBONE
    network: Component | None = None
    backbone_args: dict[str, Any] = Field(default_factory=dict)  # what `wrap` found of its shape
    weights: Path | None = None
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    box_margin: Annotated[float, Field(ge=0, le=2)] | None = None
    mode: Mode | None = None
    time_budget: options.Positive | None = None
    pooling: Literal["centre", "average"] | None = None
    head: str = "blend"
    filter: str = DEFAULT_FILTER
    label: str | None = None
    features: list[str] | None = None
    group: str | None = None
    standardise: bool = True
    known: list[str] | None = None
    hold_out: Annotated[int, Field(ge=0)] = 0
    exclude: Path | None = None
    max_per_class: Count | None = None
    catch_all: str | None = None
    reject_rate: Share = 0.05
    class_rates: dict[str, Share] = Field(default_factory=dict)
    threshold: Literal["calibrated", "published"] | float = "calibrated"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Device = "auto"
    precision: Literal["auto", "float32"] = "auto"
    data_root: Path = Path("data")
    cache: bool = True

    training: options.TrainingOptions = options.TrainingOptions()
    augment: options.AugmentOptions = options.AugmentOptions()
    calibration: options.CalibrationOptions = options.CalibrationOptions()
    small_cnn: options.SmallCnnOptions = options.SmallCnnOptions()
    small_resnet: options.SmallResNetOptions = options.SmallResNetOptions()
    blend: options.BlendOptions = options.BlendOptions()
    softmax: options.SoftmaxOptions = options.SoftmaxOptions()
    openmax: options.OpenMaxOptions = options.OpenMaxOptions()
    doc: options.DocOptions = options.DocOptions()
    maxlogit: options.LinearOptions = options.LinearOptions()
    energy: options.EnergyOptions = options.EnergyOptions()
    knn: options.KnnOptions = options.KnnOptions()
    tree: options.TreeOptions = options.TreeOptions()
    svm: options.SvmOptions = options.SvmOptions()
    lof: options.LofOptions = options.LofOptions()
    iforest: options.IsolationForestOptions = options.IsolationForestOptions()
    cluster: options.ClusterOptions = options.ClusterOptions()
    pcn: options.PcnOptions = options.PcnOptions()
    describe: options.DescribeOptions = options.DescribeOptions()
    custom: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def options_for(self, method: str, schema: type[OptionsT]) -> OptionsT:
        """The options of a head or filter; registered ones keep theirs under `custom`."""
        section = getattr(self, method, None)
        if type(section) is schema:
            return section
        return schema.model_validate(self.custom.get(method, {}))

    @property
    def components(self) -> list[Component]:
        values = self.network, *vars(self.training).values()
        parts = (part for v in values for part in (v if isinstance(v, list) else [v]))
        return [part for part in parts if isinstance(part, Component)]

    def for_file(self) -> dict[str, Any]:
        """Where and on what a run was made says nothing about the model, and paths are private."""
        values = self.model_dump(mode="json", exclude={"device", "data_root"})
        values["weights"] = self.weights and self.weights.name
        values["exclude"] = self.exclude and self.exclude.name
        for key in ("logger", "callbacks"):  # their arguments may be paths, or a service's key
            if isinstance(parts := values["training"][key], list):
                values["training"][key] = [{CLASS_PATH: part[CLASS_PATH]} for part in parts]
        if self.pcn.validation:
            values["pcn"]["validation"] = Path(self.pcn.validation).absolute().name
        if Path(self.describe.encoder).exists():
            values["describe"]["encoder"] = Path(self.describe.encoder).name
        return values

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        defaults = dict(_TABLE_DEFAULTS) if values.get("label") else {}
        if values.get("network"):
            defaults["backbone"] = CUSTOM_BACKBONE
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
        elif isinstance(names, list | tuple | set):
            names = [name.item() if hasattr(name, "item") else name for name in names]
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
        if self.threshold == "published" and not HEADS.load(self.head).has_published_rule:
            others = ", ".join(heads_with_published_rule())
            conflicts.append(f"threshold: the {self.head} head has no published rule; {others} do")
        if self.threshold == "published" and self.filter != "none":
            conflicts.append("filter: the published rules use none")
        if isinstance(self.threshold, float) and HEADS.load(self.head).is_always_confident:
            conflicts.append(f"threshold: {self.head}'s confidence is high far from the data too")
        if self.class_rates and self.threshold != "calibrated":
            conflicts.append("class_rates: a fixed threshold keeps to no rate")
        if self.features and not self.label:
            conflicts.append("features: a table of features also needs label")
        if self.group and not self.label:
            conflicts.append("group: it names a column of a table of features, which needs label")
        if self.label and (
            self.backbone != NO_BACKBONE or self.weights or self.mode not in (None, "frozen")
        ):
            conflicts.append(
                "label: a table has no backbone, weights or mode; "
                "a list of images takes --label-column"
            )
        if self.network and self.backbone != CUSTOM_BACKBONE:
            conflicts.append("give backbone or network, not both")
        if self.mode == "scratch" and self.weights:
            conflicts.append("weights: mode scratch starts without any; use finetune")
        if self.backbone == AUTO_BACKBONE and (self.weights or self.mode == "scratch"):
            conflicts.append("backbone: auto chooses among published weights; name a backbone")
        if self.mode == "auto" and self.pcn.validation:
            conflicts.append("pcn: it trains with the backbone, so name mode finetune or scratch")
        if self.time_budget and self.mode != "auto":
            conflicts.append(
                "time_budget: it limits the choice of mode auto, so it needs that mode"
            )
        if conflicts:
            raise ValueError("\n  ".join(conflicts))
        return self


def heads_with_published_rule() -> list[str]:
    return [name for name, head in HEADS.load_all().items() if head.has_published_rule]


def _one_of(name: Any, names: list[str]) -> str:
    if name not in names:
        raise ValueError(f"should be one of {', '.join(names)}, or a registered name")
    return str(name)
