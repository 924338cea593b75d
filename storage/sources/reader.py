"""What the stages ask of a source, whatever its format."""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

import xxhash
from pydantic import BaseModel

from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.settings import Source
from batchloom.core.urls import without_secrets

BLOCK_BYTES = 16 << 20
SAMPLE_CELLS = 1 << 16

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Part = Callable[[], Iterator[Block]]
"""One task's share of an input. It is small when pickled, and opens the file itself."""


@dataclass(frozen=True)
class Match:
    location: str
    is_zarr: bool = False
    root: str = ""
    """The folder that the search began in."""
    declared: dict[str, Any] | None = None
    """What a Delta table's log says: its `schema`, the `shapes` of its lists, and the file's `partition` values."""

    @property
    def hive_values(self) -> dict[str, str]:
        """Columns that are written in the names of folders, as in `year=2024/`."""
        folders = self.location[len(self.root) :].split("/")[:-1] if self.root and not self.declared else []
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
        return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


@dataclass(frozen=True)
class File:
    location: str
    size: int
    stamp: str
    """What changes whenever the content does: size, times and inode, or an object's tag. Empty if nothing tells."""
    changed_at: float = 0.0
    """When a local file's stamp last changed, in seconds since 1970."""
    members: tuple["File", ...] = field(default=(), compare=False)
    """The small files that are hashed and remembered as this one, under the location of the first."""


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
    """Usually one file. An array may have a label file beside it, and a Zarr array or a group of images is many."""
    settings: dict[str, Any] = field(default_factory=dict)
    """JSON without locations. With the files' content, it makes the input's cache key."""
    companions: tuple[Companion, ...] = ()
    root: str = ""
    """The folder in which a search found the input."""
    passed_over: tuple[str, ...] = ()
    """The first input of a source lists some of the files that its searches left out by their names."""

    @property
    def name(self) -> str:
        return without_secrets(self.location)

    @property
    def matches(self) -> list[str]:
        """The locations that `source.path` gave for it: one, or those of a group of images."""
        return [file.location for file in self.single_files] if self.format == "images" else [self.location]

    @property
    def single_files(self) -> list[File]:
        return [member for file in self.files for member in file.members or [file]]


@dataclass(frozen=True)
class Scan:
    """An input cut into parts, in the order of its rows. The cuts follow from the content and `block_bytes` alone."""

    layout: Layout
    parts: list[Part]
    like: Block | None = None
    """A row of the right width and type, for estimates, where the first real one takes long to come."""
    shared_rows: int | None = None
    """How many rows the input has in a block that small inputs share. The first of them has the part for it."""

    @classmethod
    def of(cls, opened: "Opened | None", block_bytes: int) -> "Scan":
        return cls(opened.layout, list(opened.parts(block_bytes)), opened.like) if opened else cls(Layout(), [])


class Opened(NamedTuple):
    """An input whose start has been read and found sound."""

    layout: Layout
    parts: Callable[[int], Iterable[Part]]
    """Cuts the input into parts, whose blocks hold about so many bytes. All of them may take a pass over the file."""
    like: Block | None = None


class Reader(Protocol):
    """A module that reads one format."""

    def open_input(self, input: Input, source: Source) -> Opened | None:
        """Raise the errors that the start of the input already shows. An input without rows gives None."""

    def sample(self, input: Input, source: Source, cells: int) -> Any:
        """The first rows as an Arrow table of about so many cells, or None without rows. Only tables have this."""


@dataclass(frozen=True)
class KnownPart:
    """A part that is known by its content, so that a file which has grown is parsed only where it is new."""

    blocks: Part
    fingerprint: str

    @classmethod
    def of(cls, blocks: Part, parser: object, content: Iterable[bytes]) -> "KnownPart":
        """The blocks must follow from `parser` and `content` alone, whatever else the file holds."""
        state = xxhash.xxh3_128(json.dumps(parser, default=_spelt_out).encode())
        for piece in content:
            state.update(piece)
        return cls(blocks, state.hexdigest())

    def __call__(self) -> Iterator[Block]:
        return self.blocks()


def _spelt_out(value: object) -> object:
    """All of a value's state. A pickle of the whole would differ between processes, by the order of its sets."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if is_dataclass(value) or isinstance(value, BaseModel):
        return [type(value).__qualname__, vars(value)]
    return pickle.dumps(value).hex()
