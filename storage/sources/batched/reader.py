"""The reader of every format that yields Arrow tables."""

from typing import Protocol, cast

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Layout
from batchloom.core.settings import Source
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Part, Scan
from batchloom.storage.sources.tables import Converter, as_sample, row_names


class Batched(Protocol):
    """A module that says how to get a format's tables."""

    def head(self, input: Input, source: Source, cells: int) -> ArrowTable | None:
        """The first rows, of all the columns, under distinct names. None where there are no rows."""

    def parts(self, input: Input, source: Source, convert: Converter, block_bytes: int) -> list[Part]:
        """Each hands its tables to `convert`, with at least the columns that `convert.wanted` names."""


def peek(input: Input, source: Source) -> None:
    _converter(input, source)


def scan(input: Input, source: Source, block_bytes: int) -> Scan:
    if (convert := _converter(input, source)) is None:
        return Scan(Layout(), [])
    return Scan(convert.block_layout, _module(input).parts(input, source, convert, block_bytes))


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    return None if (head := _head(input, source, cells)) is None else as_sample(head, input)


def _converter(input: Input, source: Source) -> Converter | None:
    if (head := _head(input, source, SAMPLE_CELLS)) is None:
        return None
    convert = Converter.of(head, input, source, spare=row_names(head.column_names))
    convert.check(head, input.name)
    return convert


def _head(input: Input, source: Source, cells: int) -> ArrowTable | None:
    head = _module(input).head(input, source, cells) if input.files[0].size else None
    return head if head is not None and head.num_rows else None


def _module(input: Input) -> Batched:
    return cast(Batched, FORMATS[input.format].load())
