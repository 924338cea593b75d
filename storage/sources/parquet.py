"""Parquet files, with columns of lists too."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchloom.core.kernels.indexing import Values, cut_by_weight, offsets_of, ranges
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import Source
from batchloom.core.tables import arrow, matrix
from batchloom.core.tables.arrow import ArrowTable, ArrowType
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.blocks import Block, Layout
from batchloom.core.tables.roles import check_column_count, distinct_names, item_names, text_columns
from batchloom.core.urls import is_url, without_secrets
from batchloom.storage.sources.files import damaged, open_raw
from batchloom.storage.sources.reader import Input, Part, Scan
from batchloom.storage.sources.strips import STRIP_COLUMNS, rows_by_strips
from batchloom.storage.sources.tables import Converter, hive_values, with_hive_columns

_SAMPLE_ROWS = 256
_READ_BYTES = 8 << 20  # for all columns together: without a buffer, Arrow holds a whole row group
_MOST_COLUMNS_AT_ONCE = 4 * STRIP_COLUMNS
_FOOTER_SHARE = 20  # every part parses the footer, so its rows must be this many times the work


def peek(input: Input, source: Source) -> None:
    if input.files[0].size:
        with _open(input.location) as file:
            _plan(file, input, source)


def scan(input: Input, source: Source, block_bytes: int) -> Scan:
    if not input.files[0].size:
        return Scan(Layout(), [])
    with _open(input.location) as file:
        plan = _plan(file, input, source)
        metadata = file.metadata
    if plan is None:
        return Scan(Layout(), [])
    first_rows = offsets_of([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
    block_rows = max(1, block_bytes // plan.row_bytes)
    part_rows = max(block_rows, _FOOTER_SHARE * metadata.serialized_size // plan.row_bytes)
    parts: list[Part] = [
        partial(plan.read, range(low, high), int(first_rows[low]), int(first_rows[high]), block_rows)
        for low, high in ranges(cut_by_weight(first_rows, part_rows))
        if first_rows[low] < first_rows[high]
    ]
    return Scan(plan.layout, parts, plan.like)


def sample(input: Input, source: Source) -> ArrowTable:
    with _open(input.location) as file:
        table = _first_rows(file, list(range(len(file.schema_arrow))))
        return with_hive_columns(table.drop_columns(_row_names(table.column_names)), hive_values(input))


@dataclass(frozen=True)
class _Plan:
    location: str
    columns: dict[str, str]
    """The name of each column to read, and how the file spells it."""
    row_bytes: int
    convert: Converter
    example_shape: tuple[int, ...] | None
    """Where the only feature is a column of nested lists, such as images."""
    in_strips: tuple[str, ...] = ()
    """Where there are very many features: how the file spells them. `columns` then has only the others."""
    like: Block | None = None

    @property
    def layout(self) -> Layout:
        layout = self.convert.layout
        return replace(layout, columns=layout.targets, numbers=()) if self.example_shape else layout

    def read(self, groups: range, row: int, stop: int, block_rows: int) -> Iterator[Block]:
        name = without_secrets(self.location)
        equal_rows = -(-(stop - row) // max(1, round((stop - row) / block_rows)))
        with _open(self.location, len(self.columns) + min(len(self.in_strips), STRIP_COLUMNS)) as file:
            for table, numbers in self._tables(file, groups, equal_rows):
                block = self.convert(table, Faults.of_rows(name, row, len(table)), numbers)
                row += len(table)
                del table, numbers
                yield replace(block, x=dense(block.x).reshape(-1, *self.example_shape)) if self.example_shape else block
        if row != stop:
            raise damaged(name, "it holds fewer rows than its footer says")

    def _tables(self, file: Any, groups: range, rows: int) -> Iterator[tuple[ArrowTable, Values | None]]:
        batches = file.iter_batches(rows, list(groups), list(self.columns.values()), use_threads=False)
        tables = (_named(pa.Table.from_batches([batch]), self.columns) for batch in batches)
        if not self.in_strips:
            yield from ((table, None) for table in tables)
            return
        # Arrow may end a batch early, so the other columns are cut to the strips' blocks.
        ahead = next(tables)
        for numbers in rows_by_strips(file, groups, self.in_strips, rows):
            while len(ahead) < len(numbers):
                ahead = pa.concat_tables([ahead, next(tables)])
            yield ahead.slice(0, len(numbers)), numbers
            ahead = ahead.slice(len(numbers))


def _plan(file: Any, input: Input, source: Source) -> _Plan | None:
    if not file.metadata.num_rows:
        return None
    schema = file.schema_arrow
    check_column_count(len(schema), input.name)
    names = distinct_names(schema.names)
    # The type of a plain number tells all. Other columns are judged by their first values.
    plain = {kind for kind in set(schema.types) if pa.types.is_primitive(kind)}
    judged = _first_rows(file, [position for position, kind in enumerate(schema.types) if kind not in plain])
    blanks = {kind: pa.nulls(judged.num_rows, kind) for kind in plain}
    columns = [blanks[kind] if kind in plain else judged[name] for name, kind in zip(names, schema.types, strict=True)]
    first_rows = pa.table(columns, names=names)
    convert = Converter.of(first_rows, input, source, spare=_row_names(names))
    convert.check(first_rows, input.name)

    layout = convert.layout
    shapes = {
        name: matrix.list_shape(judged[name]) for name in judged.column_names if matrix.is_list(judged[name].type)
    }
    wanted = {*layout.columns, *text_columns(layout)}
    spelled, row_bytes = {}, 0
    for name, written, kind in zip(names, schema.names, schema.types, strict=True):
        if name in wanted or (name in shapes and f"{name}[0]" in wanted):
            spelled[name] = written
            is_float32 = kind == pa.float32() or getattr(kind, "value_type", None) == pa.float32()
            row_bytes += math.prod(shapes.get(name, ())) * (4 if is_float32 else 8)
    example_shape = next(
        (shape for name, shape in shapes.items() if len(shape) > 1 and list(layout.numbers) == item_names(name, shape)),
        None,
    )
    plan = _Plan(input.location, spelled, max(1, row_bytes), convert, None if layout.categorical else example_shape)
    is_wide = len(layout.numbers) > _MOST_COLUMNS_AT_ONCE
    return _with_strips(plan, dict(zip(names, schema.types, strict=True))) if is_wide else plan


def _with_strips(plan: _Plan, kinds: dict[str, ArrowType]) -> _Plan:
    layout = plan.convert.layout
    used = {kinds.get(name) for name in layout.numbers}
    if None in used or not all(map(arrow.is_number_or_flag, used)):
        return plan
    # One feature stays, since without any column a batch has no rows.
    others = {layout.numbers[0], *layout.targets, *text_columns(layout)} | plan.columns.keys() - set(layout.numbers)
    return replace(
        plan,
        columns={name: written for name, written in plan.columns.items() if name in others},
        in_strips=tuple(plan.columns[name] for name in layout.numbers),
        like=Block(np.zeros((1, len(layout.numbers)), np.result_type(*map(arrow.dtype_of, used)))),
    )


def _first_rows(file: Any, positions: list[int]) -> ArrowTable:
    schema = file.schema_arrow
    names, written = distinct_names(schema.names), schema.names
    columns = {names[position]: written[position] for position in positions}
    batches = file.iter_batches(_SAMPLE_ROWS, columns=list(columns.values()), use_threads=False) if columns else ()
    first = next(iter(batches), None)
    if first is None:
        return pa.table([pa.nulls(0, schema.field(position).type) for position in positions], names=list(columns))
    table = _named(pa.Table.from_batches([first]), columns)
    for name in table.column_names:
        if matrix.is_list(table[name].type) and table[name].null_count == table.num_rows:
            # The length of the lists must come from somewhere.
            later = (batch.column(0).drop_null() for batch in file.iter_batches(_SAMPLE_ROWS, columns=[columns[name]]))
            if (lists := next(filter(len, later), None)) is not None:
                repeated = lists.take(np.zeros(table.num_rows, np.int64))
                table = table.set_column(table.schema.get_field_index(name), name, repeated)
    return table


def _named(table: ArrowTable, columns: dict[str, str]) -> ArrowTable:
    if table.column_names == list(columns):
        return table
    return table.select(list(columns.values())).rename_columns(list(columns))


def _row_names(names: list[str]) -> list[str]:
    """The index of a pandas frame, where it has no name."""
    return [name for name in names if name.startswith("__index_level_")]


@contextmanager
def _open(location: str, columns: int = 64) -> Iterator[Any]:
    with open_raw(location) as raw:
        try:
            with pq.ParquetFile(
                raw if is_url(location) else pa.OSFile(location),
                buffer_size=min(1 << 20, max(1 << 10, _READ_BYTES // max(1, columns))),
                pre_buffer=False,
                page_checksum_verification=True,
            ) as file:
                yield file
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, KeyError, UnicodeDecodeError) as error:
            raise damaged(without_secrets(location), error) from None
        except OSError as error:
            # Arrow reports a bad page as an OSError with no number. Those of the system and the network are retried.
            if type(error) is not OSError or error.errno is not None:
                raise
            raise damaged(without_secrets(location), str(error).splitlines()[0]) from None
