"""The name tables of everything that can be swapped or plugged in.

Entries are import paths, so that a name is checked without importing torch, and so that the core
imports no particular method.
"""

from pkgutil import resolve_name
from typing import Any

from openset.errors import OpenSetError


class NameTable:
    def __init__(self, built_in: dict[str, str | None]) -> None:
        self._built_in = built_in
        self.registered: dict[str, type] = {}

    @property
    def names(self) -> list[str]:
        return [*self._built_in, *self.registered]

    def register(self, name: str, method: type, base: type) -> None:
        kind = base.__name__
        if not (isinstance(method, type) and issubclass(method, base)):
            raise OpenSetError(f"a {kind.lower()} is a subclass of openset.{kind}, not {method!r}")
        if name in self._built_in:
            raise OpenSetError(f"{name!r} is a built-in {kind.lower()}; choose another name")
        self.registered[name] = method

    def load(self, name: str) -> Any:
        """The class with this name, or None where the name stands for no method."""
        if name in self.registered:
            return self.registered[name]
        path = self._built_in[name]
        return path and resolve_name(f"openset.{path}")

    def load_all(self) -> dict[str, Any]:
        return {name: self.load(name) for name in self.names}


HEADS = NameTable(
    {
        "blend": "stages.heads.blend:BlendHead",
        "softmax": "stages.heads.softmax:SoftmaxHead",
        "openmax": "stages.heads.openmax:OpenMaxHead",
        "doc": "stages.heads.doc:DocHead",
        "maxlogit": "stages.heads.logits:MaxLogitHead",
        "energy": "stages.heads.logits:EnergyHead",
        "mahalanobis": "stages.heads.mahalanobis:MahalanobisHead",
        "knn": "stages.heads.knn:KnnHead",
        "tree": "stages.heads.tree:TreeHead",
        "svm": "stages.heads.svm:SvmHead",
    }
)
# With one class, it replaces a head that needs two.
SINGLE_CLASS_HEAD = "knn"
FILTERS = NameTable(
    {
        "lof": "stages.filters.lof:LofFilter",
        "iforest": "stages.filters.iforest:IsolationForestFilter",
        "cluster": "stages.filters.cluster:ClusterFilter",
        "none": None,
    }
)
# The first family whose pattern matches a backbone's name has that backbone.
BACKBONE_FAMILIES = NameTable(
    {
        "transformers:*": "backbones.transformers_models:TransformersArchitecture",
        "*+*": "backbones.joined:JoinedArchitecture",
        "small-cnn": "backbones.small_cnn:SmallCnnArchitecture",
        "small-resnet": "backbones.small_resnet:SmallResNetArchitecture",
        "siglip2": "backbones.siglip:SiglipArchitecture",
        "torchvision:*": "backbones.torchvision_models:TorchvisionArchitecture",
        "*:earlier": "backbones.timm_models:EarlierStageArchitecture",
        "*": "backbones.timm_models:TimmArchitecture",
    }
)

# Extensions. Each name is also a key in `state_dict`, so stored models depend on it.
POST_PROCESSORS = NameTable(
    {
        "own_answers": "extensions.wrapped.answers:OwnAnswers",
        "described": "extensions.described.naming:DescribedClasses",
    }
)
AUXILIARY_NETWORKS = NameTable({"pairs": "extensions.pairwise.network:PairNetwork"})
AUXILIARY_TASKS = NameTable(
    {
        "turns": "extensions.turns.task:Turns",
        "decoder": "extensions.pairwise.training:PairwiseTask",
    }
)
