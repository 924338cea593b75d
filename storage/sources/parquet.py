"""Parquet files, with columns of lists too, and with the columns and the values that their writers meant."""

import errno
import math
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowTable, ArrowType
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.roles import check_column_count, distinct_names, text_columns
from batchloom.core.errors import BatchloomError
from batchloom.core.kernels.indexing import Values, cut_by_weight, grouped, offsets_of, ranges, steps
from batchloom.core.settings import Source
from batchloom.core.urls import is_url
from batchloom.storage.sources.arrow_files import (
    as_damage,
    as_meant,
    class_columns,
    first_rows,
    head_of,
    in_blocks,
    stored_type,
    with_lists_shown,
)
from batchloom.storage.sources.files import damaged, open_raw, refuse_compressed
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Part
from batchloom.storage.sources.tables import Converter, as_sample, row_names

_SAMPLE_ROWS = 256
_SAMPLE_COLUMNS = 8
_JUDGED_ROWS = 1024
_MOST_SAMPLE_STRIPS = 128  # to start one takes time for each of the file's columns
_TEXT_BATCH_ROWS = 1 << 15  # the footer does not tell how long text is once decoded, so it is read in steps
_READ_BYTES = 8 << 20  # for all columns together: without a buffer, Arrow holds a whole row group
_STRIP_COLUMNS = 512
_MOST_COLUMNS_AT_ONCE = 4 * _STRIP_COLUMNS
_MOST_DICTIONARY_BYTES = 256 << 10
_FOOTER_SHARE = 20  # every part parses the footer, so its rows must be this many times the work

_Spellings = dict[str, tuple[str, int]]
"""For each column: how the file spells its name, and how many columns before it are spelled the same."""


def open_input(input: Input, source: Source) -> Opened | None:
    if not input.files[0].size:
        return None
    with _open(input) as file:
        if not file.metadata.num_rows:
            return None
        reading = _reading_of(file, input, source)
        return Opened(reading.convert.block_layout, partial(reading.parts, file.metadata), reading.like)


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    """The first rows. They are read a few columns at a time, since Arrow holds megabytes for each open one."""
    strips = []
    with _open(input) as file:
        columns = list(_spellings(file.schema_arrow.names).items())
        for low, high in steps(len(columns), max(_SAMPLE_COLUMNS, len(columns) // _MOST_SAMPLE_STRIPS)):
            stream = partial(_batches, file, dict(columns[low:high]), _SAMPLE_ROWS)
            if (head := head_of(stream(), cells, share=(high - low) / len(columns))) is not None:
                strips.append((head, stream))
        if not strips:
            return None
        rows = min(len(head) for head, _ in strips)
        heads = [with_lists_shown(head[:rows], stream) for head, stream in strips]
    return as_sample(pa.table({name: head[name] for head in heads for name in head.column_names}), input)


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    with _open(input) as file:
        return file.metadata.num_rows, False


@dataclass(frozen=True)
class _Reading:
    input: Input
    columns: _Spellings
    row_bytes: int
    has_text: bool
    convert: Converter
    in_strips: tuple[str, ...] = ()
    """Very many features are read in strips, and listed here as the file spells them. `columns` has the others."""
    like: Block | None = None
    as_codes: tuple[str, ...] = ()
    """Categories that the file holds as codes into a few values, and that need not be spelt out row by row."""

    def parts(self, metadata: Any, block_bytes: int) -> list[Part]:
        starts = offsets_of([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
        part_rows = max(1, max(block_bytes, _FOOTER_SHARE * metadata.serialized_size) // self.row_bytes)
        return [
            partial(self.read, range(low, high), int(starts[low]), int(starts[high]), block_bytes)
            for low, high in ranges(cut_by_weight(starts, part_rows))
            if starts[low] < starts[high]
        ]

    def read(self, groups: range, row: int, stop: int, block_bytes: int) -> Iterator[Block]:
        name = self.input.name
        block_rows = max(1, block_bytes // self.row_bytes)
        equal_rows = -(-(stop - row) // max(1, round((stop - row) / block_rows)))
        at_once = len(self.columns) + min(len(self.in_strips), _STRIP_COLUMNS)
        with _open(self.input, at_once, self.as_codes) as file:
            for table, numbers in self._tables(file, groups, equal_rows, block_bytes):
                block = self.convert(table, Faults.of_rows(name, row, len(table)), numbers)
                row += len(table)
                del table, numbers
                yield block
        if row != stop:
            raise damaged(name, "it holds fewer rows than its footer says")

    def _tables(self, file: Any, groups: range, rows: int, size: int) -> Iterator[tuple[ArrowTable, Values | None]]:
        tables = _batches(file, self.columns, min(rows, _TEXT_BATCH_ROWS) if self.has_text else rows, groups)
        if not self.in_strips:
            yield from ((table, None) for table in (in_blocks(tables, size) if self.has_text else tables))
            return
        # Arrow may end a batch early, so the other columns are cut to the strips' blocks.
        ahead = next(tables)
        for numbers in rows_by_strips(file, groups, self.in_strips, rows):
            while len(ahead) < len(numbers):
                ahead = pa.concat_tables([ahead, next(tables)])
            yield ahead.slice(0, len(numbers)), numbers
            ahead = ahead.slice(len(numbers))


def _reading_of(file: Any, input: Input, source: Source) -> _Reading:
    schema = file.schema_arrow
    check_column_count(len(schema), input.name)
    spellings = _spellings(schema.names)
    types = dict(zip(spellings, schema.types, strict=True))
    # The type of a plain number tells all. Other columns are judged by their first values.
    plain = {type for type in set(types.values()) if pa.types.is_primitive(type)}
    others = {name: spellings[name] for name, type in types.items() if type not in plain}
    judged = first_rows(partial(_batches, file, others, _SAMPLE_ROWS), cells=1) if others else pa.table({})
    if judged is None:
        raise damaged(input.name, "it holds fewer rows than its footer says")
    blanks = {type: pa.nulls(judged.num_rows, type) for type in plain}
    head = pa.table({name: blanks[type] if type in plain else judged[name] for name, type in types.items()})
    convert = Converter.of(head, input, source, spare=row_names(types))
    convert.check(head, input.name)

    wanted = convert.wanted
    columns = {name: spelled for name, spelled in spellings.items() if name in wanted}
    texts = {name for name in columns.keys() & others if not matrix.holds_numbers(types[name])}
    row_bytes = sum(max(8, judged[name].nbytes // judged.num_rows) for name in texts) + sum(
        math.prod(convert.shapes.get(name, ())) * (4 if matrix.item_type(types[name]) == pa.float32() else 8)
        for name in columns.keys() - texts
    )
    categories = {spellings[name][0] for name in texts & set(convert.layout.categorical)}
    reading = _Reading(input, columns, max(1, row_bytes), bool(texts), convert)
    if len(set(schema.names)) < len(types):  # both shortcuts ask Arrow for a column by its name
        return reading
    reading = replace(reading, as_codes=_stored_as_codes(file, categories) if categories else ())
    return _with_strips(reading, types) if len(convert.layout.numbers) > _MOST_COLUMNS_AT_ONCE else reading


def _stored_as_codes(file: Any, names: set[str]) -> tuple[str, ...]:
    """The columns that are worth reading as dictionaries: Arrow copies one for each batch, and is slow to make one."""
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]

    def is_coded(chunk: Any) -> bool:
        return bool(
            chunk.has_dictionary_page
            and chunk.data_page_offset - chunk.dictionary_page_offset <= _MOST_DICTIONARY_BYTES
            and chunk.total_uncompressed_size < 4 * chunk.num_values  # a text that is written out takes more
        )

    places = {column.path: place for place, column in enumerate(file.schema) if column.path in names}
    return tuple(name for name, place in places.items() if all(is_coded(group.column(place)) for group in groups))


def _with_strips(reading: _Reading, types: dict[str, ArrowType]) -> _Reading:
    layout = reading.convert.layout
    used = {types.get(name) for name in layout.numbers}
    if None in used or not all(map(arrow.is_number_or_flag, used)):
        return reading
    # One feature stays, since without any column a batch has no rows.
    others = {layout.numbers[0], *layout.targets, *text_columns(layout)} | reading.columns.keys() - set(layout.numbers)
    return replace(
        reading,
        columns={name: spelled for name, spelled in reading.columns.items() if name in others},
        in_strips=tuple(reading.columns[name][0] for name in layout.numbers),
        like=Block(np.zeros((1, len(layout.numbers)), np.result_type(*map(arrow.dtype_of, used)))),
    )


def _spellings(written: list[str]) -> _Spellings:
    seen = Counter[str]()
    spellings = {}
    for name, spelled in zip(distinct_names(written), written, strict=True):
        spellings[name] = spelled, seen[spelled]
        seen[spelled] += 1
    return spellings


def _batches(file: Any, columns: _Spellings, rows: int, groups: Sequence[int] | None = None) -> Iterator[ArrowTable]:
    # Arrow gives every column of a name that is asked for.
    asked = list(dict.fromkeys(spelled for spelled, _ in columns.values()))
    for batch in file.iter_batches(rows, groups and list(groups), asked):
        if batch.schema.names != list(columns):
            find = batch.schema.get_all_field_indices
            positions = [sorted(find(spelled))[repeat] for spelled, repeat in columns.values()]
            batch = batch.select(positions).rename_columns(list(columns))
        yield pa.Table.from_batches([batch])


@contextmanager
def _open(input: Input, columns: int = 64, as_codes: Sequence[str] = ()) -> Iterator[Any]:
    location = input.location
    with open_raw(location) as raw, as_damage(location):
        try:
            file = ParquetFile(
                raw if is_url(location) else pa.OSFile(location),
                input.settings.get("declared"),
                buffer_size=min(1 << 20, max(1 << 10, _READ_BYTES // max(1, columns))),
                pre_buffer=False,
                read_dictionary=list(as_codes),
            )
        except pa.ArrowInvalid:
            refuse_compressed(location)
            raise
        with file:
            yield file


class ParquetFile(pq.ParquetFile):  # type: ignore[misc]
    def __init__(self, file: Any, declared: Mapping[str, Any] | None, **options: Any) -> None:
        """`declared` is what a Delta table's log says of the file."""
        # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
        super().__init__(file, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
        stored = super().schema_arrow
        self._classes = class_columns(stored)
        self._schema = pa.schema((field.name, stored_type(field.type)) for field in stored)
        self._constants: dict[str, Any] = {}
        if declared:
            from deltalake import Schema

            table = pa.schema(Schema.from_json(declared["schema"]).to_arrow())
            # A partition's value is in the log, and a file that is older than a column lacks it.
            written = set(stored.names) - declared["partition"].keys()
            for field in (field for field in table if field.name not in written):
                value = declared["partition"].get(field.name)
                type = _of_shape(field.type, declared.get("shapes", {}).get(field.name, ()))
                self._constants[field.name] = pa.nulls(1, type) if value is None else arrow.strings([value]).cast(type)
            types = {name: self._schema.field(name).type for name in written}
            types |= {name: constant.type for name, constant in self._constants.items()}
            self._schema = pa.schema((name, types[name]) for name in table.names)

    @property
    def schema_arrow(self) -> Any:
        return self._schema

    def iter_batches(self, rows: int, groups: Sequence[int] | None, columns: Sequence[str]) -> Iterator[Any]:
        stored = [name for name in columns if name not in self._constants]
        for batch in super().iter_batches(rows, groups, stored, use_threads=False):
            for position, name in enumerate(columns if self._constants else ()):
                if name in self._constants:
                    batch = batch.add_column(position, name, pa.repeat(self._constants[name][0], len(batch)))
            yield as_meant(batch, self._classes)


def list_shapes(location: str) -> dict[str, tuple[int, ...]]:
    """The shapes of a file's lists. Those of a table's newest file alone show how many numbers its older ones lack."""
    with open_raw(location) as raw, as_damage(location):
        file = ParquetFile(raw, None)
        lists = (field for field in file.schema_arrow if matrix.is_list(field.type))
        names = [field.name for field in lists if matrix.holds_numbers(field.type)]
        first = next(file.iter_batches(_JUDGED_ROWS, None, names), None)
    return {name: shape for name in names if first and all(shape := matrix.list_shape(first[name]))}


def _of_shape(type: ArrowType, shape: Sequence[int]) -> ArrowType:
    return pa.list_(_of_shape(type.value_type, shape[1:]), shape[0]) if shape else type


def rows_by_strips(file: Any, groups: Sequence[int], columns: Sequence[str], block_rows: int) -> Iterator[Values]:
    """The numbers of a very wide file, in blocks of `block_rows`.

    Arrow holds pages of every column that it is reading, and spends microseconds on each column of each batch. For
    50,000 columns that is gigabytes and minutes. So each strip of columns is decoded by itself, and waits in a file.
    """
    strips = grouped(columns, _STRIP_COLUMNS)
    with _waiting_room() as waiting:
        blocks = 0
        for number, strip in enumerate(strips):
            stop_if_cancelled()
            # A batch of one strip is about as large as a block of all of them.
            batches = file.iter_batches(block_rows * len(strips), list(groups), list(strip))
            for blocks, rows in enumerate(_cut(batches, strip, block_rows), 1):
                with waiting.open(f"{blocks}.{number}", "w") as member:
                    np.save(member, rows)
        for block in range(1, blocks + 1):
            yield np.hstack([np.load(waiting.open(f"{block}.{number}")) for number in range(len(strips))])


@contextmanager
def _waiting_room() -> Iterator[zipfile.ZipFile]:
    """A temporary ZIP file, which has names and checksums, and is gone with its process."""
    try:
        with tempfile.TemporaryFile() as temporary, zipfile.ZipFile(temporary, "w") as archive:
            yield archive
    except zipfile.BadZipFile:
        raise OSError(errno.EIO, "A temporary file was damaged", tempfile.gettempdir()) from None
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise BatchloomError(
            f"{tempfile.gettempdir()} has no room for a row group of a wide Parquet file.\n"
            "Set TMPDIR to a folder on a larger disk."
        ) from None


def _cut(batches: Iterator[Any], columns: Sequence[str], block_rows: int) -> Iterator[Values]:
    rest: list[Values] = []
    for batch in batches:
        table = pa.Table.from_batches([batch]).select(list(columns))
        rows = np.concatenate([*rest, matrix.to_rows(table)]) if rest else matrix.to_rows(table)
        whole = len(rows) - len(rows) % block_rows
        yield from (rows[start:stop] for start, stop in steps(whole, block_rows))
        rest = [rows[whole:]] if whole < len(rows) else []
    yield from rest
