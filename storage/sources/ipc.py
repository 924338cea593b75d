"""Arrow's format, as a file (which Feather is) or as a stream (which Hugging Face Datasets saves)."""

import io
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.roles import distinct_names
from batchloom.core.kernels.indexing import cut_by_weight, offsets_of, ranges, steps
from batchloom.core.settings import Source
from batchloom.storage.sources.arrow_files import as_damage, as_meant, class_columns, first_rows, in_blocks
from batchloom.storage.sources.files import damaged, open_raw, refuse_compressed
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Part
from batchloom.storage.sources.tables import Converter, as_sample, opened_table

_HEAD_ROWS = 256
_STEP_ROWS = 1 << 16  # one batch may be the whole file
_END_OF_STREAM = bytes(4)
_MOST_HELD_BYTES = 64 << 20
_COPIED_BYTES = 1 << 20


def open_input(input: Input, source: Source) -> Opened | None:
    return opened_table(_head(input, SAMPLE_CELLS), input, source, partial(_parts, input))


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    return as_sample(_head(input, cells), input)


def _head(input: Input, cells: int) -> ArrowTable | None:
    refuse_compressed(input.location)
    with as_damage(input.location):
        return first_rows(partial(_tables, input, None, _HEAD_ROWS), cells) if input.files[0].size else None


def _parts(input: Input, convert: Converter, block_bytes: int) -> list[Part]:
    with _open(input, _enough_to_count(input)) as reader:
        if not isinstance(reader, pa.RecordBatchFileReader):
            return [partial(_read, input, None, 0, convert, block_bytes)]
        starts = offsets_of([len(batch) for batch in _batches(reader)])
    bounds = cut_by_weight(starts, max(1, int(starts[-1]) * block_bytes // input.files[0].size))
    return [partial(_read, input, range(a, b), int(starts[a]), convert, block_bytes) for a, b in ranges(bounds)]


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    with _open(input, _enough_to_count(input)) as reader:
        return sum(map(len, _batches(reader))), False


def _read(input: Input, numbers: range | None, row: int, convert: Converter, block_bytes: int) -> Iterator[Block]:
    wanted = convert.wanted
    tables = _tables(input, numbers, _STEP_ROWS)
    selected = (table.select([name for name in table.column_names if name in wanted]) for table in tables)
    with as_damage(input.location):
        for table in in_blocks(selected, block_bytes):
            yield convert(table, Faults.of_rows(input.name, row, len(table)))
            row += len(table)


def _tables(input: Input, numbers: range | None, rows: int) -> Iterator[ArrowTable]:
    with _open(input) as reader:
        names, classes = distinct_names(reader.schema.names), class_columns(reader.schema)
        for batch in _batches(reader, numbers):
            batch.validate()
            for start, stop in steps(len(batch), rows):
                piece = batch.slice(start, stop - start)
                piece.validate(full=True)  # the format has no checksums, and Arrow would follow a wrong offset
                yield pa.Table.from_batches([as_meant(piece, classes)]).rename_columns(names)


def _batches(reader: Any, numbers: range | None = None) -> Iterator[Any]:
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    return map(reader.get_batch, numbers or range(reader.num_record_batches)) if is_file else iter(reader)


def _enough_to_count(input: Input) -> list[int]:
    """One narrow field, which is enough to count the rows. Without one the list is empty, which Arrow takes for all."""
    with _open(input) as reader:
        return [position for position, field in enumerate(reader.schema) if pa.types.is_primitive(field.type)][:1]


@contextmanager
def _open(input: Input, fields: list[int] | None = None) -> Iterator[Any]:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    with open_raw(input.location) as raw, as_damage(input.location):
        is_file = raw.read(6) == b"ARROW1"
        raw.seek(max(0, input.files[0].size - len(_END_OF_STREAM)))
        if not is_file and raw.read() != _END_OF_STREAM:
            raise damaged(input.name, "it does not end as an Arrow stream does")
        raw.seek(0)
        yield (pa.ipc.open_file if is_file else pa.ipc.open_stream)(_Spilling(raw), options=options)


class _Spilling(io.RawIOBase):
    """A file that maps a large batch from a private copy. Arrow reads it whole, and only rows in use take memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def read_buffer(self, size: int) -> bytes | mmap.mmap:
        """Read or map `size` bytes. Arrow prefers this method to `read`."""
        if size <= _MOST_HELD_BYTES:
            return self.read(size)
        with tempfile.TemporaryFile() as copy:
            while piece := self.read(min(_COPIED_BYTES, size - copy.tell())):
                copy.write(piece)
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""
