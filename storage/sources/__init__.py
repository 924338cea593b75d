"""One reader per format. Finding the inputs imports none of them, so that an unchanged run parses nothing."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from batchloom.core.settings import Source
from batchloom.storage.sources.files import open_raw, restat
from batchloom.storage.sources.formats import FORMATS, refuse_other_keys
from batchloom.storage.sources.inputs import find_inputs
from batchloom.storage.sources.reader import BLOCK_BYTES, SAMPLE_CELLS, File, Input, Part, Reader, Scan

__all__ = [
    "BLOCK_BYTES",
    "File",
    "Input",
    "Part",
    "Scan",
    "examples_in",
    "find_inputs",
    "open_raw",
    "peek",
    "reader_of",
    "release_memory",
    "restat",
    "sample",
    "scan",
    "scan_each",
]


def reader_of(input: Input, source: Source) -> Reader:
    if source.unpivot:
        from batchloom.storage.sources import wide

        return wide
    return FORMATS[input.format].reader


def peek(input: Input, source: Source) -> None:
    """Raise the errors that can be known from the head of the input, before the long work."""
    refuse_other_keys(source, input.format, input.location)
    reader_of(input, source).peek(input, source)


def scan(input: Input, source: Source, block_bytes: int = BLOCK_BYTES) -> Scan:
    """Cut the input into parts, whose blocks hold about `block_bytes` of parsed data each."""
    refuse_other_keys(source, input.format, input.location)
    return reader_of(input, source).scan(input, source, block_bytes)


def scan_each(inputs: Sequence[Input], source: Source, block_bytes: int = BLOCK_BYTES) -> Iterator[Scan]:
    """As `scan` would give them, for small inputs of one format. Their parts are for this process alone."""
    refuse_other_keys(source, inputs[0].format, inputs[0].location)
    reader = reader_of(inputs[0], source)
    if FORMATS[inputs[0].format].module == "text.delimited" and not source.unpivot:
        from batchloom.storage.sources.text import alike

        yield from alike.scan_each(inputs, source, block_bytes)
    else:
        yield from (reader.scan(input, source, block_bytes) for input in inputs)


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> Any:
    return reader_of(input, source).sample(input, source, cells)


def examples_in(input: Input, source: Source) -> str:
    """Which of a file's examples are read, where it may hold those of several subsets: an `.npz` or a Zarr group."""
    if not FORMATS[input.format].holds_arrays:
        return ""
    from batchloom.storage.sources.arrays.reader import name_of_examples

    return name_of_examples(input, source)


def release_memory() -> None:
    """Arrow's allocator would keep what the readers used, which the later stages cannot."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
