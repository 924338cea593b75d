"""How data is cut."""

from dataclasses import dataclass

from batchloom.storage.arrays import CHUNK_BYTES
from batchloom.storage.sources.reader import BLOCK_BYTES


@dataclass(frozen=True)
class Sizes:
    """None of it follows from the budget, which is why results do not depend on the budget."""

    block_bytes: int = BLOCK_BYTES
    """Of a parsed block, and of a tile of the statistics."""
    chunk_bytes: int = CHUNK_BYTES
    fan_out: int = 256
    """The most buckets that one pass of the mover scatters to."""
