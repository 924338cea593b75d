"""One reader per format. Finding the inputs imports none of them, so that an unchanged run parses nothing."""

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from batchloom.core.settings import Source
from batchloom.storage.sources.files import open_raw, restat
from batchloom.storage.sources.formats import FORMATS, refuse_other_keys
from batchloom.storage.sources.inputs import find_inputs
from batchloom.storage.sources.reader import BLOCK_BYTES, SAMPLE_CELLS, File, Input, Opened, Reader, Scan

__all__ = ["File", "find_inputs", "open_raw", "restat"]


def _reader_of(input: Input, source: Source) -> Reader:
    return import_module(f"{__name__}.wide") if source.unpivot else FORMATS[input.format].reader


def peek(input: Input, source: Source) -> Opened | None:
    """Raise the errors that can be known from the start of the input, before the long work."""
    refuse_other_keys(source, input.format, input.location)
    return _reader_of(input, source).open_input(input, source)


def scan(input: Input, source: Source, block_bytes: int = BLOCK_BYTES) -> Scan:
    """Cut the input into parts, whose blocks hold about `block_bytes` of parsed data each."""
    return Scan.of(peek(input, source), block_bytes)


def scan_each(inputs: Sequence[Input], source: Source, block_bytes: int = BLOCK_BYTES) -> Iterator[Scan]:
    """Scan small inputs of one format, which may then share blocks. Their parts are for this process alone."""
    if FORMATS[inputs[0].format].module != "text.delimited" or source.unpivot:
        return (scan(input, source, block_bytes) for input in inputs)
    from batchloom.storage.sources.text import alike

    refuse_other_keys(source, inputs[0].format, inputs[0].location)
    return alike.scan_each(inputs, source, block_bytes)


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> Any:
    """The first rows as an Arrow table of about so many cells, or None if the input is no table or has no rows."""
    return _reader_of(input, source).sample(input, source, cells) if FORMATS[input.format].is_table else None


def examples_in(input: Input, source: Source) -> str:
    """Which of a file's examples are read, where it may hold those of several subsets: an `.npz` or a Zarr group."""
    if not FORMATS[input.format].holds_arrays:
        return ""
    from batchloom.storage.sources.arrays.reader import name_of_examples

    return name_of_examples(input, source)


def release_memory() -> None:
    """Free what Arrow's allocator has kept from the readers, since the later stages cannot use it."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
