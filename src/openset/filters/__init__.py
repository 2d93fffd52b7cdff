"""Outlier pre-filters, which run ahead of any head."""

from openset.config import Config
from openset.errors import OpenSetError
from openset.filters.base import Filter
from openset.registry import FILTERS
from openset.stage import Task

__all__ = ["Filter", "build_filter", "register_filter"]


def register_filter(name: str, outlier_filter: type[Filter]) -> None:
    """Make a subclass of `Filter` available by name. Do so before training or loading with it."""
    if not (isinstance(outlier_filter, type) and issubclass(outlier_filter, Filter)):
        raise OpenSetError(f"a filter is a subclass of openset.Filter, not {outlier_filter!r}")
    FILTERS.register(name, outlier_filter)


def build_filter(config: Config, task: Task) -> Filter | None:
    method: type[Filter] | None = FILTERS.load(config.filter)
    return (
        method(task, config.options_for(config.filter, method.options_schema)) if method else None
    )
