"""Heads name a class and score how unknown an embedding is."""

from openset.config import Config
from openset.errors import OpenSetError
from openset.heads.base import Head, HeadOutput
from openset.heads.classic import ClassicHead
from openset.heads.linear import LinearHead
from openset.registry import HEADS
from openset.stage import Task

__all__ = ["Head", "HeadOutput", "LinearHead", "build_head", "register_head"]


def register_head(name: str, head: type[Head]) -> None:
    """Make a subclass of `Head` available by name. Do so before training or loading with it."""
    if not (isinstance(head, type) and issubclass(head, Head)):
        raise OpenSetError(f"a head is a subclass of openset.Head, not {head!r}")
    HEADS.register(name, head)


def build_head(config: Config, task: Task) -> Head:
    """With one class, a classifier has nothing to compare, so nearest neighbours stand in."""
    name = config.head
    if task.n_classes == 1 and issubclass(HEADS.load(name), LinearHead | ClassicHead):
        name = "knn"
    head: type[Head] = HEADS.load(name)
    return head(task, config.options_for(name, head.options_schema))
