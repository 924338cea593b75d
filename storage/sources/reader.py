"""What the stages ask of a source, whatever its format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from batchloom.core.settings import Source
from batchloom.core.tables.blocks import Block, Layout
from batchloom.core.urls import without_secrets

BLOCK_BYTES = 16 << 20

Part = Callable[[], Iterator[Block]]
"""One task's share of an input. It is small when pickled, and opens the file itself."""


@dataclass(frozen=True)
class File:
    location: str
    size: int
    stamp: str
    """Changes whenever the content does: size, times and inode, or an object's tag. Empty where nothing tells."""
    changed_at: float = 0.0
    """When a local file's stamp last changed, in seconds since 1970."""


@dataclass(frozen=True)
class Companion:
    """A file of labels or targets that belongs to a file of features."""

    role: str
    location: str
    format: str


@dataclass(frozen=True)
class Input:
    """One match of `source.path`, with all that its blocks depend on."""

    location: str
    format: str
    files: tuple[File, ...]
    """Usually one; an array may have a label file beside it, and a Zarr array is many."""
    settings: dict[str, Any] = field(default_factory=dict)
    """As JSON, and free of locations: with the files' content, this is the input's cache key."""
    companions: tuple[Companion, ...] = ()

    @property
    def name(self) -> str:
        """For messages."""
        return without_secrets(self.location)


@dataclass(frozen=True)
class Scan:
    """An input cut into parts, in the order of its rows. The cuts follow from the content and `block_bytes` alone."""

    layout: Layout
    parts: list[Part]
    like: Block | None = None
    """A row of the right width and type, for estimates, where the first real one takes long to come."""


class Reader(Protocol):
    """A module that reads one format."""

    def peek(self, input: Input, source: Source) -> None:
        """Raise the errors that the head of the input already shows."""

    def scan(self, input: Input, source: Source, block_bytes: int) -> Scan: ...

    def sample(self, input: Input, source: Source) -> Any:
        """The first rows as an Arrow table, for a look at the columns. None where the format has no columns."""
