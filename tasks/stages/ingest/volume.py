"""How much data there is: counted where the cache holds it, and estimated from a few first blocks where not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.kernels.rows import Csr, to_arrays
from batchloom.core.settings import Source
from batchloom.storage import sources
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.space import bytes_written, free_bytes, refuse_past
from batchloom.storage.groups import CsrArray
from batchloom.storage.sources.files import decompressed_size, open_unpacked
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import Input

_MOST_SAMPLED = 8
_HEAD_BYTES = 1 << 20
_AMPLE = 8
_MOST_GROWTH = 100  # of a compressed file when it is parsed; with this much room, no estimate is worth its time


@dataclass(frozen=True)
class Volume:
    rows: float = 0
    values: float = 0
    """Of the features, before any is one-hot encoded. For sparse rows, the entries."""
    parsed_bytes: float = 0
    sparse: bool = False
    guessed: bool = False
    """Whether it rests on a sample, rather than on counts and headers."""

    def __add__(self, other: "Volume") -> "Volume":
        totals = self.rows + other.rows, self.values + other.values, self.parsed_bytes + other.parsed_bytes
        return Volume(*totals, self.sparse or other.sparse, self.guessed or other.guessed)

    def scaled(self, factor: float, guessed: bool) -> "Volume":
        totals = self.rows * factor, self.values * factor, self.parsed_bytes * factor
        return Volume(*totals, self.sparse, self.guessed or guessed)


def counted_volume(parsed: ParsedInput) -> Volume:
    features = [block.x for block in parsed.blocks]
    values = sum(len(x.data) if isinstance(x, CsrArray) else math.prod(x.shape) for x in features)
    values += parsed.rows * _width(parsed.layout)
    size = sum(part.manifest["bytes"] for part in parsed.parts)
    size *= len(features) / max(1, sum(len(part.facts["blocks"]) for part in parsed.parts))  # its share of a bundle
    return Volume(parsed.rows, values, size, any(isinstance(x, CsrArray) for x in features))


def estimated_volume(inputs: Sequence[tuple[Input, Source]], sampled: int = _MOST_SAMPLED) -> Volume:
    sample = inputs[:: max(1, -(-len(inputs) // sampled))]
    volume = sum((_of_input(*each) for each in sample), Volume())
    all_bytes, sampled_bytes = (sum(file_bytes(input) for input, _ in some) for some in (inputs, sample))
    return volume.scaled(all_bytes / max(1, sampled_bytes), guessed=len(sample) < len(inputs))


def file_bytes(input: Input) -> int:
    return sum(file.size for file in input.files)


def _of_input(input: Input, source: Source) -> Volume:
    if (opened := sources.peek(input, source)) is None:
        return Volume()
    block = opened.like or next((block for part in opened.parts(_HEAD_BYTES) for block in part() if len(block)), None)
    if block is None:
        return Volume()
    rows, guessed = _rows(input, source)
    if source.unpivot:
        from batchloom.storage.sources.wide import cells_in_a_row

        rows, guessed = rows * cells_in_a_row(input, source), True
    return _of_block(block, opened.layout).scaled(rows / len(block), guessed)


def _of_block(block: Block, layout: Layout) -> Volume:
    times = (values for readings in block.times.values() for values in readings.values())
    arrays = [*to_arrays(block.x), *(numbers.rows for numbers in block.numbers), *times, *block.typed.values()]
    size = sum(array.nbytes for array in arrays) + len(block.texts) * len(block)
    if isinstance(block.x, Csr):
        return Volume(len(block), len(block.x.data), size, sparse=True, guessed=True)
    return Volume(len(block), block.x.size or len(block) * _width(layout), size)


def _width(layout: Layout) -> int:
    """The numbers in a row. Before the entries, any column that they read may be one."""
    return len(layout.numbers) + len(layout.carried) * bool(layout.in_file)


def _rows(input: Input, source: Source) -> tuple[float, bool]:
    """Their number, and whether it is a guess."""
    if FORMATS[input.format].holds_arrays:
        from batchloom.storage.sources.arrays.reader import arrays_in

        arrays = sorted((each.shape for each in arrays_in(input.location, input.format).values()), key=math.prod)
        return arrays[-1][0], len({shape[:1] for shape in arrays}) > 1
    if count_rows := getattr(FORMATS[input.format].load(), "count_rows", None):
        counted: tuple[float, bool] = count_rows(input, source)
        return counted
    with open_unpacked(input.location) as file:
        head = file.read(4 * _HEAD_BYTES)
    return max(1, head.count(b"\n"), head.count(b"\r")) * decompressed_size(input.files[0]) / max(1, len(head)), True


def check_parsing(cache: Folder, entries: Sequence[Folder], inputs: Sequence[tuple[Input, Source]]) -> None:
    free = free_bytes(cache) if inputs else None
    if free is not None and free < _MOST_GROWTH * sum(file_bytes(input) for input, _ in inputs):
        # With ample room, one file is sample enough.
        if estimated_volume(inputs, sampled=1).parsed_bytes * _AMPLE < free:
            return
        volume = estimated_volume(inputs)
        needed = volume.parsed_bytes - bytes_written(entries)
        refuse_past(free, needed, volume.guessed, "Parsing the source", "run.cache")
