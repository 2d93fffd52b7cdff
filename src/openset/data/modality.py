"""What each kind of input provides: to read DATA, and to open, check and group its samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from openset.data.prefetch import Portable
from openset.data.sample import Array, Checked, Sample
from openset.runtime.messages import counted, warn_with_lines

if TYPE_CHECKING:  # a worker process needs no pydantic
    from openset.config.schema import Config

Part = Literal["train", "validation", "test"]
# Gives a result for each sample, from a function that each process runs on its part of them.
Share = Callable[[Sequence[Sample], Callable[[Sequence[Sample]], list[Any]]], list[Any]]
# `side_by_side`, which the caller hands in since it imports torch.
MapTasks = Callable[[Callable[[Any], Any], Sequence[Any], int], list[Any]]


class Opened(NamedTuple):
    """A sample that is held open, so that its hash and its values come from the same bytes."""

    digest: Callable[[], int]
    values: Callable[[], Array]


class Modality(ABC):
    """Turns DATA and inputs into samples, and a sample into values, or something to show."""

    noun: ClassVar[str]  # for one input, in messages
    length_matters: ClassVar[bool]  # whether an embedding's length says something about the input
    has_pixels: ClassVar[bool] = False  # whether its values are a picture
    batch_size: int
    shape: tuple[int, ...]  # of one sample's values
    former_names: Mapping[str, Sequence[str]] = {}  # of each class, before `edit`

    @staticmethod
    @abstractmethod
    def read_for_training(data: Any, config: "Config") -> list[Sample]:
        """DATA's labelled samples, before there is a model to say how they are read."""

    @abstractmethod
    def check_for_training(
        self, samples: Sequence[Sample], config: "Config", share: Share, *, may_adapt: bool
    ) -> list[Checked]:
        """`check` for those samples. With `may_adapt`, the modality may fit itself to them."""

    @abstractmethod
    def read_data(
        self, data: Any, part: Part, config: "Config", data_root: Path, classes: Sequence[str]
    ) -> list[Sample]:
        """The labelled samples of one part of DATA, or all of them where it has no parts.

        `classes` are the model's.
        """

    @abstractmethod
    def read_inputs(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        """Whatever `predict` is given. A video gives its most different frames."""

    def read_footage(self, inputs: Any, data_root: Path) -> Iterator[Sample]:
        """The same with each video as one sample, for a caller that goes through its frames."""
        return self.read_inputs(inputs, data_root)

    @abstractmethod
    def open(self, sample: Sample) -> AbstractContextManager[Opened]:
        """Whatever goes wrong with this one sample becomes an `UnreadableInputError`."""

    @abstractmethod
    def as_checked(self, sample: Sample, digest: int, values: Array) -> Checked:
        """From what `open` gave."""

    @abstractmethod
    def check(self, samples: Sequence[Sample]) -> list[Checked]:
        """The usable samples. The others are named in a warning."""

    @abstractmethod
    def find_groups(
        self, samples: Sequence[Any], labels: Array, cut: float, hints: "Hints"
    ) -> Array:
        """A group number for each checked sample: that of its named group, or of its likes."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """Its fields in the model's record."""

    @abstractmethod
    def preview(self, sample: Sample) -> str | list[str]:
        """For a page: a picture as a data URI, or a cell for each of `feature_names`."""

    @abstractmethod
    def copy(self, samples: Sequence[Sample], folders: Sequence[Path]) -> None:
        """Write each sample into its folder, such that `read_data` finds it there."""

    def read(self, sample: Sample) -> Array:
        with self.open(sample) as opened:
            return opened.values()

    def portable(self, sample: Sample) -> Portable:
        """What a worker process needs to `open` the sample. None keeps the work in this process."""
        return None

    def admit(self, samples: Sequence[Any]) -> None:
        """Called with checked samples that are to become examples, before they are embedded."""
        return

    def under_label(self, checked: Checked, label: str) -> Checked:
        """As a model would recognise the sample, had it come with that label."""
        return checked

    def has_test_part(self, data: Any) -> bool:
        return False

    @property
    def feature_names(self) -> list[str]:
        return []


def one_by_one(work: Callable[[Any], Any], items: Sequence[Any], size: int) -> list[Any]:
    return [work(item) for item in items]


class Hints(NamedTuple):
    """What may help to find the samples that belong together."""

    embeddings: Array | None = None
    trained: bool = False  # whether the backbone behind the embeddings trained on such data
    known: tuple[Array, Array] | None = None  # the labels and embeddings of a model's examples
    map_tasks: MapTasks = one_by_one


def warn_of_unreadable(errors: Mapping[str | int, str]) -> None:
    lines = [f"{'row ' * isinstance(name, int)}{name}: {error}" for name, error in errors.items()]
    warn_with_lines(f"Skipped {counted(len(errors), 'unreadable input')}", lines)
