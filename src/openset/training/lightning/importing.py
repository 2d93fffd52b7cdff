"""Importing Lightning without transformers, which takes seconds and which no training needs.

Lightning imports torchmetrics, whose BERTScore takes two classes from transformers at once.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_PACKAGE, _CLASSES = "transformers", ("AutoModel", "AutoTokenizer")


class _Deferred:
    """Stands for a class of transformers, which it imports on first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(getattr(import_module(_PACKAGE), self._name), attribute)


@contextmanager
def transformers_deferred() -> Iterator[None]:
    """Whoever asks for anything but those two classes gets the real package."""
    if _PACKAGE in sys.modules or not (spec := find_spec(_PACKAGE)):
        yield
        return

    def withdraw() -> None:
        if sys.modules.get(_PACKAGE) is stand_in:
            del sys.modules[_PACKAGE]

    def from_the_package(name: str) -> Any:
        withdraw()
        return getattr(import_module(_PACKAGE), name)

    stand_in = sys.modules[_PACKAGE] = module_from_spec(spec)
    vars(stand_in).update({name: _Deferred(name) for name in _CLASSES})
    vars(stand_in)["__getattr__"] = from_the_package
    try:
        yield
    finally:
        withdraw()
