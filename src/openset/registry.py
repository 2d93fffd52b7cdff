"""The name tables of heads and filters.

Entries are import paths, so that a config is checked without importing torch.
"""

from importlib import import_module
from typing import Any

from openset.errors import OpenSetError


class NameTable:
    def __init__(self, kind: str, built_in: dict[str, str | None]) -> None:
        self._kind = kind
        self._built_in = built_in
        self._registered: dict[str, type] = {}

    @property
    def names(self) -> list[str]:
        return [*self._built_in, *self._registered]

    def register(self, name: str, method: type) -> None:
        if name in self._built_in:
            raise OpenSetError(f"{name!r} is a built-in {self._kind}; choose another name")
        self._registered[name] = method

    def load(self, name: str) -> Any:
        """The class with this name, or None where the name stands for no method."""
        if name in self._registered:
            return self._registered[name]
        path = self._built_in[name]
        if path is None:
            return None
        module, attribute = path.split(":")
        return getattr(import_module(module), attribute)


HEADS = NameTable(
    "head",
    {
        "blend": "openset.heads.blend:BlendHead",
        "softmax": "openset.heads.softmax:SoftmaxHead",
        "openmax": "openset.heads.openmax:OpenMaxHead",
        "doc": "openset.heads.doc:DocHead",
        "knn": "openset.heads.knn:KnnHead",
        "tree": "openset.heads.tree:TreeHead",
        "svm": "openset.heads.svm:SvmHead",
    },
)
FILTERS = NameTable(
    "filter",
    {
        "lof": "openset.filters.lof:LofFilter",
        "iforest": "openset.filters.iforest:IsolationForestFilter",
        "cluster": "openset.filters.cluster:ClusterFilter",
        "none": None,
    },
)
