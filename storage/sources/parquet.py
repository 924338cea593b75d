"""Parquet files, with columns of lists too."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowTable, ArrowType
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.columns.roles import check_column_count, distinct_names, text_columns
from batchloom.core.kernels.indexing import Values, cut_by_weight, offsets_of, ranges, steps
from batchloom.core.settings import Source
from batchloom.core.urls import is_url
from batchloom.storage.sources.batched.parquet_file import ParquetFile
from batchloom.storage.sources.batched.streams import as_damage, first_rows, head_of, in_blocks, with_lists_shown
from batchloom.storage.sources.batched.strips import STRIP_COLUMNS, rows_by_strips
from batchloom.storage.sources.files import damaged, open_raw, refuse_compressed
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Part, Scan
from batchloom.storage.sources.tables import Converter, as_sample, row_names

_SAMPLE_ROWS = 256
_SAMPLE_COLUMNS = 8
_MOST_SAMPLE_STRIPS = 128  # to start one takes time for each of the file's columns
_TEXT_BATCH_ROWS = 1 << 15  # the footer does not tell how long text is once decoded, so it is read in steps
_READ_BYTES = 8 << 20  # for all columns together: without a buffer, Arrow holds a whole row group
_MOST_COLUMNS_AT_ONCE = 4 * STRIP_COLUMNS
_MOST_DICTIONARY_BYTES = 256 << 10
_FOOTER_SHARE = 20  # every part parses the footer, so its rows must be this many times the work

_Spellings = dict[str, tuple[str, int]]
"""By a column's name: how the file spells it, and how many columns before it are spelled the same."""


def peek(input: Input, source: Source) -> None:
    if input.files[0].size:
        with _open(input) as file:
            _plan(file, input, source)


def scan(input: Input, source: Source, block_bytes: int) -> Scan:
    if not input.files[0].size:
        return Scan(Layout(), [])
    with _open(input) as file:
        plan = _plan(file, input, source)
        metadata = file.metadata
    if plan is None:
        return Scan(Layout(), [])
    starts = offsets_of([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
    part_rows = max(1, max(block_bytes, _FOOTER_SHARE * metadata.serialized_size) // plan.row_bytes)
    parts: list[Part] = [
        partial(plan.read, range(low, high), int(starts[low]), int(starts[high]), block_bytes)
        for low, high in ranges(cut_by_weight(starts, part_rows))
        if starts[low] < starts[high]
    ]
    return Scan(plan.convert.block_layout, parts, plan.like)


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    """A few columns at a time, since Arrow holds megabytes for each one that is open."""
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
class _Plan:
    input: Input
    columns: _Spellings
    """Those to read."""
    row_bytes: int
    has_text: bool
    convert: Converter
    in_strips: tuple[str, ...] = ()
    """Where there are very many features: how the file spells them. `columns` then has only the others."""
    like: Block | None = None
    as_codes: tuple[str, ...] = ()
    """Categories that the file holds as codes into a few values, and that need not be spelt out row by row."""

    def read(self, groups: range, row: int, stop: int, block_bytes: int) -> Iterator[Block]:
        name = self.input.name
        block_rows = max(1, block_bytes // self.row_bytes)
        equal_rows = -(-(stop - row) // max(1, round((stop - row) / block_rows)))
        at_once = len(self.columns) + min(len(self.in_strips), STRIP_COLUMNS)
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


def _plan(file: Any, input: Input, source: Source) -> _Plan | None:
    if not file.metadata.num_rows:
        return None
    schema = file.schema_arrow
    check_column_count(len(schema), input.name)
    spellings = _spellings(schema.names)
    kinds = dict(zip(spellings, schema.types, strict=True))
    # The type of a plain number tells all. Other columns are judged by their first values.
    plain = {kind for kind in set(kinds.values()) if pa.types.is_primitive(kind)}
    others = {name: spellings[name] for name, kind in kinds.items() if kind not in plain}
    judged = first_rows(partial(_batches, file, others, _SAMPLE_ROWS), cells=1) if others else pa.table({})
    if judged is None:
        raise damaged(input.name, "it holds fewer rows than its footer says")
    blanks = {kind: pa.nulls(judged.num_rows, kind) for kind in plain}
    head = pa.table({name: blanks[kind] if kind in plain else judged[name] for name, kind in kinds.items()})
    convert = Converter.of(head, input, source, spare=row_names(kinds))
    convert.check(head, input.name)

    wanted = convert.wanted
    columns = {name: spelled for name, spelled in spellings.items() if name in wanted}
    texts = {name for name in columns.keys() & others if not matrix.holds_numbers(kinds[name])}
    row_bytes = sum(max(8, judged[name].nbytes // judged.num_rows) for name in texts) + sum(
        math.prod(convert.shapes.get(name, ())) * (4 if matrix.item_type(kinds[name]) == pa.float32() else 8)
        for name in columns.keys() - texts
    )
    categories = {spellings[name][0] for name in texts & set(convert.layout.categorical)}
    as_codes = _stored_as_codes(file, categories) if len(set(schema.names)) == len(kinds) else ()
    plan = _Plan(input, columns, max(1, row_bytes), bool(texts), convert, as_codes=as_codes)
    is_wide = len(convert.layout.numbers) > _MOST_COLUMNS_AT_ONCE and len(set(schema.names)) == len(kinds)
    return _with_strips(plan, kinds) if is_wide else plan


def _stored_as_codes(file: Any, names: set[str]) -> tuple[str, ...]:
    """Arrow copies a dictionary for each batch, and is slow to make one where the writer has given up on it."""
    found, groups = [], [file.metadata.row_group(group) for group in range(file.num_row_groups if names else 0)]
    for place, column in enumerate(file.schema if names else ()):
        if column.path in names and all(
            chunk.has_dictionary_page
            and chunk.data_page_offset - chunk.dictionary_page_offset <= _MOST_DICTIONARY_BYTES
            and chunk.total_uncompressed_size < 4 * chunk.num_values  # a text that is written out takes more
            for chunk in (group.column(place) for group in groups)
        ):
            found.append(column.path)
    return tuple(found)


def _with_strips(plan: _Plan, kinds: dict[str, ArrowType]) -> _Plan:
    layout = plan.convert.layout
    used = {kinds.get(name) for name in layout.numbers}
    if None in used or not all(map(arrow.is_number_or_flag, used)):
        return plan
    # One feature stays, since without any column a batch has no rows.
    others = {layout.numbers[0], *layout.targets, *text_columns(layout)} | plan.columns.keys() - set(layout.numbers)
    return replace(
        plan,
        columns={name: spelled for name, spelled in plan.columns.items() if name in others},
        in_strips=tuple(plan.columns[name][0] for name in layout.numbers),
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
