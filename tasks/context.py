"""What a stage is given, and where it notes what it did."""

from dataclasses import dataclass, field

from batchloom.core.settings import Pipeline
from batchloom.storage.arrays import CHUNK_BYTES
from batchloom.storage.cache import Cache
from batchloom.storage.folders import Folder
from batchloom.storage.groups import Group
from batchloom.storage.parsed import ParsedInput
from batchloom.storage.sources.reader import BLOCK_BYTES
from batchloom.tasks.parallel import Pool


@dataclass(frozen=True)
class Sizes:
    """How data is cut. None of it follows from the budget, which is why results do not depend on the budget."""

    block_bytes: int = BLOCK_BYTES
    """Of a parsed block, and of a tile of the statistics."""
    chunk_bytes: int = CHUNK_BYTES
    fan_out: int = 256
    """The most buckets that one pass of the mover scatters to."""


@dataclass
class Notes:
    warnings: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    blocks: int = 0
    blocks_reused: int = 0

    def leave_out(self, reason: str, count: int, warning: str) -> None:
        if count:
            self.left_out[reason] = int(count)
            self.warnings.append(warning)


@dataclass(frozen=True)
class Context:
    pipeline: Pipeline
    pool: Pool
    cache: Cache
    sizes: Sizes
    scratch: Folder
    forced: bool
    inputs: list[ParsedInput]
    """The parsed files that have rows: the source's, then those of held-out subsets."""
    entries: dict[str, Group]
    """The results of the stages that this one depends on, by name."""
    notes: Notes = field(default_factory=Notes)

    @property
    def catalog(self) -> Group:
        return self.entries["catalog"]

    def warn(self, message: str) -> None:
        self.notes.warnings.append(message)
