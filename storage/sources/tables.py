"""From what a reader has parsed to a block: tables of Arrow columns, and examples without named columns."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow, dates, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block, Layout, Origin, without_examples
from batchloom.core.columns.columns import refuse_text_columns, to_block
from batchloom.core.columns.names import column_key, column_keys, list_of
from batchloom.core.columns.numbers import with_missing
from batchloom.core.columns.roles import assign_roles, before_entries, item_names, text_columns
from batchloom.core.columns.times import check_time_format
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.core.settings import Source, SourceToRead
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import Input, Opened, Part


@dataclass(frozen=True)
class Converter:
    """Makes a block of each table of one input."""

    layout: Layout
    source: Source
    hive_values: dict[str, str]
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each column of lists whose items are features or targets."""
    untyped: frozenset[str] = frozenset()
    """The columns whose values decide their type."""
    example_shape: tuple[int, ...] | None = None
    """The shape of an example, where the only feature is a column of nested lists, such as images."""

    @classmethod
    def of(cls, sample: ArrowTable, input: Input, source: Source, spare: Collection[str] = ()) -> "Converter":
        """`sample` holds the first rows, of all the columns."""
        check_time_format(source.time_format)
        untyped = hive_values(input).keys() - set(sample.column_names)
        if not is_typed(input):
            untyped |= {each.name for each in sample.schema if not pa.types.is_dictionary(each.type)}
        sample = with_hive_columns(sample, hive_values(input))
        lists = {type for type in set(sample.schema.types) if matrix.is_list(type) and matrix.holds_numbers(type)}
        shapes = {each.name: matrix.list_shape(sample[each.name]) for each in sample.schema if each.type in lists}
        if isinstance(source, SourceToRead) and source.as_written:
            layout, shapes = _as_written(sample.column_names, source), {}
        elif isinstance(source, SourceToRead) and source.entries:
            nested = {each.name for each in sample.schema if pa.types.is_nested(each.type) or each.name in shapes}
            layout, shapes = before_entries(sample.column_names, source, input.name, spare, nested), {}
        else:
            layout = assign_roles(sample.column_names, source, input.name, spare, shapes)
        layout = replace(layout, empty_lists=tuple(name for name, shape in shapes.items() if 0 in shape))
        used = set(layout.columns) if shapes else ()
        shapes = {name: shape for name, shape in shapes.items() if f"{name}[0]" in used}
        # Each part carries a copy, and the paths may be thousands.
        source, untyped = source.model_copy(update={"path": ()}), untyped & set(text_columns(layout))
        only = (
            shape for name, shape in shapes.items() if shape[1:] and list(layout.numbers) == item_names(name, shape)
        )
        example_shape = None if layout.categorical or layout.dates else next(only, None)
        return cls(layout, source, hive_values(input), shapes, frozenset(untyped), example_shape)

    @property
    def wanted(self) -> set[str]:
        """The columns that a reader has to give."""
        if isinstance(self.source, SourceToRead) and self.source.as_written:
            return set(self.layout.columns)
        return {*self.layout.numbers, *self.layout.targets, *text_columns(self.layout), *self.shapes}

    @property
    def block_layout(self) -> Layout:
        return replace(self.layout, columns=self.layout.targets, numbers=()) if self.example_shape else self.layout

    def check(self, sample: ArrowTable, file: str) -> None:
        if not self.layout.in_file:
            refuse_text_columns(with_hive_columns(sample, self.hive_values), self.layout, self.source, file)

    def __call__(self, table: ArrowTable, faults: Faults, numbers: Values | None = None) -> Block:
        for name, shape in self.shapes.items():
            _find_other_shapes(arrow.whole(table[name]), name, shape, faults)
        table = with_hive_columns(table, self.hive_values)
        if isinstance(self.source, SourceToRead) and self.source.as_written:
            return _unconverted(table.select(self.layout.columns), self.source, faults)
        block = to_block(table, self.layout, self.source, faults, numbers, self.untyped)
        if nested := self.example_shape:
            return replace(block, x=block.numbers[0].rows.reshape(-1, *nested), numbers=block.numbers[1:])
        return block


def opened_table(
    head: ArrowTable | None, input: Input, source: Source, parts: Callable[[Converter, int], Iterable[Part]]
) -> Opened | None:
    """`head` holds the first rows, under distinct names. Each of the `parts` hands its tables to the converter."""
    if head is None or not head.num_rows:
        return None
    convert = Converter.of(head, input, source, spare=row_names(head.column_names))
    convert.check(head, input.name)
    return Opened(convert.block_layout, partial(parts, convert))


def checked_examples(x: Rows, source: Source, faults: Faults) -> Rows:
    """Apply `source.missing` and `on_missing = "error"` to examples without named columns."""
    values = x.data if isinstance(x, Csr) else x.reshape(len(x), -1) if x.ndim == 1 else x
    dtype = np.dtype(np.uint8) if values.dtype.kind == "b" else values.dtype.newbyteorder("=")
    values = with_missing(np.ascontiguousarray(values, dtype if dtype.itemsize <= 8 else np.float64), source)
    if source.on_missing == "error":
        kept = ~faults.mask(len(x))
        if isinstance(x, Csr):
            if found := matrix.first_nan(values[:, None], np.repeat(kept, x.row_sizes)):
                row = int(np.searchsorted(x.indptr, found[0], "right")) - 1
                raise faults.missing_value(row, str(x.indices[found[0]]))
        elif found := matrix.first_nan(values, kept):
            raise faults.missing_value(found[0], str(found[1]))
    return replace(x, data=values).keep(values != 0) if isinstance(x, Csr) else values


def _as_written(names: list[str], source: SourceToRead) -> Layout:
    """The layout for scoring a file. A nested record is read for its keys, and a first column to count the rows."""
    wanted, numbers = source.as_written, column_keys(map(str, source.features or ()))
    keys = column_keys(key for name in wanted for key in (name, list_of(name), name.partition(".")[0]))
    found = tuple(name for name in names if "*" in wanted or column_key(name) in keys) or (names[0],)
    return Layout(
        columns=found, carried=tuple(name for name in found if column_key(name) not in numbers), in_file=tuple(names)
    )


def _unconverted(table: ArrowTable, source: Source, faults: Faults) -> Block:
    return Block(
        without_examples(len(table)),
        typed=dict(zip(table.column_names, table.columns, strict=True)),
        skipped=faults.settle(source.on_bad_row),
        remarks=tuple(faults.remarks),
        decimal=source.decimal,
        origin=Origin(faults.find_numbers(), faults.unit),
    )


def is_typed(input: Input) -> bool:
    """Whether an input's format gives each column a type."""
    return not {"encoding", "decimal"} & set(FORMATS[input.format].keys)


def hive_values(input: Input) -> dict[str, str]:
    return dict(input.settings.get("hive", {}))


def with_hive_columns(table: ArrowTable, values: dict[str, str]) -> ArrowTable:
    for name, value in values.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(arrow.strings([value])[0], table.num_rows))
    return table


def row_names(names: Iterable[str]) -> list[str]:
    """The columns that are the index of a pandas frame, where it has no name."""
    return [name for name in names if name.startswith("__index_level_")]


def holds_dates(column: ArrowArray) -> bool:
    """Whether a column holds dates. Row names that do are a time, and no mere numbering."""
    first = arrow.whole(column.slice(0, 20))
    if not pa.types.is_string(first.type):
        return bool(pa.types.is_timestamp(first.type) or pa.types.is_date(first.type))
    return len(first) > 0 and any(not np.isnat(each).any() for each in dates.usual_readings(first).values())


def as_sample(head: ArrowTable | None, input: Input) -> ArrowTable | None:
    """The first rows, with the columns that `init` may give a role."""
    if head is None or not head.num_rows:
        return None
    numberings = [name for name in row_names(head.column_names) if not holds_dates(head[name])]
    return with_hive_columns(head.drop_columns(numberings), hive_values(input))


def _find_other_shapes(column: ArrowArray, name: str, shape: tuple[int, ...], faults: Faults) -> None:
    """Mark rows of another shape as bad. Three lists of two hold as many numbers as two lists of three."""
    if len(shape) > 1 and not isinstance(column.type, pa.FixedShapeTensorType):
        other = (matrix.row_shapes(column) != shape).any(axis=1) & ~arrow.is_null(column)
        for row in np.flatnonzero(other).tolist():
            cause = f"the nested lists do not have the shape {shape}, which the first list gives"
            faults.add(row, name, cause, "Pad the lists to one shape")
