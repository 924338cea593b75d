"""One text column across the blocks of all files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.tables.blocks import Coded
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.vocabulary import means_missing
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock


@dataclass(frozen=True)
class TextBlock:
    block: StoredBlock
    name: str
    """Of its arrays there."""
    start: int
    """Its first row, among those of all files."""
    flags_as_digits: bool

    def __len__(self) -> int:
        return len(self.block)

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.block))

    @property
    def kind(self) -> str:
        return str(self.block.facts["kinds"][self.name])

    @property
    def value_count(self) -> int:
        return len(self.block.array(f"{self.name}/offsets")) - 1

    def values(self) -> Any:
        import pyarrow as pa

        values = self.block.values(self.name)
        if self.flags_as_digits and self.kind == "flag":
            return values.cast(pa.bool_()).cast(pa.int8()).cast(values.type)
        return values

    def codes(self) -> Values:
        return self.block.array(f"{self.name}/codes").read()

    def read(self) -> Coded:
        return Coded(self.codes(), self.values())


def text_blocks(inputs: list[ParsedInput], role: str, column: str = "") -> list[TextBlock]:
    """`role`: "label", "series", or with the column's name, "category" or "carried"."""
    found, start = [], 0
    for parsed in inputs:
        among = parsed.layout.categorical if role == "category" else parsed.layout.carried
        name = f"{role}{find_columns([column], among)[0]}" if column else role
        for block in parsed.blocks:
            found.append((block, name, start))
            start += len(block)
    # What is a flag in one file is 0 and 1 in a file that has numbers there.
    has_numbers = any(block.facts["kinds"][name] not in ("flag", "text") for block, name, _ in found)
    return [TextBlock(*each, has_numbers) for each in found]


def lacking(block: StoredBlock, column: str) -> Mask:
    """The rows without a value."""
    lacks: Mask = np.append(means_missing(block.values(column)), True)[block.array(f"{column}/codes").read()]
    return lacks
