"""From a table of Arrow columns to a block. Every table passes through here, in ingest and in `transform` alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Source, SourceToRead
from batchloom.core.settings.columns import Rule, toml_key
from batchloom.core.tables import arrow, matrix
from batchloom.core.tables.arrow import ArrowArray, ArrowTable
from batchloom.core.tables.bad_rows import Faults, shown
from batchloom.core.tables.blocks import Block, Coded, Layout
from batchloom.core.tables.coding import joined_items, joined_key, refuse_other_labels, to_coded, warn_of_lost_digits
from batchloom.core.tables.names import column_key, keys_for, list_of
from batchloom.core.tables.numbers import number_markers, parse_numbers, without_markers
from batchloom.core.tables.times import check_time_format, read_times
from batchloom.core.tables.vocabulary import SURE_MARKERS
from batchloom.core.wording import counted, nearest, quoted

_ROUNDING_OF_PROBABILITIES = 0.02


def to_block(
    table: ArrowTable, layout: Layout, source: Source, faults: Faults | None = None, numbers: Values | None = None
) -> Block:
    """Convert the columns that `layout` names, wherever they are in the table.

    Its label, targets and series are left out where the table has none, as in rows that are yet to be predicted.
    `numbers` stands for the columns of `layout.numbers`, where a reader has turned those into rows already.
    """
    count = table.num_rows
    faults = faults or Faults.of_rows("the data", 0, count)
    columns = _Columns(table, source, faults)
    x = columns.numbers(layout.numbers) if numbers is None else without_markers(numbers, markers_in_any_width(source))
    has_targets = layout.targets and all(map(columns.holds, layout.targets))
    target = columns.numbers(layout.targets).astype(np.float64, copy=False) if has_targets else None
    times = read_times({name: columns[name] for name in layout.time}, source, faults) if layout.time else {}
    dates = tuple(columns.dates(name, is_time=layout.time == (name,)) for name in layout.dates)
    weight = columns.weight(layout.weight) if layout.weight else None

    texts = {name: columns.category(name) for name in layout.categorical}
    texts |= {name: columns.text(name) for name in layout.carried}
    texts |= {name: columns[name] for name in (layout.label, *layout.series_columns) if name and columns.holds(name)}
    if layout.label in texts:
        if matrix.is_list(texts[layout.label].type):
            texts[layout.label] = _from_one_hot(layout.label, texts[layout.label], faults)
        if source.classes:
            refuse_other_labels(columns.coded(layout.label, texts[layout.label]), layout.label, source, faults)
    for name in texts.keys() & {*layout.series_columns, *layout.categorical}:
        warn_of_lost_digits(name, texts[name], faults)

    skipped = faults.settle(source.on_bad_row)
    bad = faults.mask(count)
    coded = {name: columns.coded(name, arrow.with_nulls(column, bad)) for name, column in texts.items()}
    label, keys = coded.get(layout.label or ""), [coded[name] for name in layout.series_columns if name in coded]
    series = joined_key(keys) if keys else None
    categories, carried = (tuple(coded[name] for name in names) for names in (layout.categorical, layout.carried))
    if source.on_missing == "error":
        needed = {name: coded[name] for name in layout.categorical if not columns.is_set(name)}
        _refuse_missing(
            x, {name: needed[name] for name in needed if name not in layout.encoded_targets}, layout, faults, ~bad
        )
    return Block(
        x,
        target,
        label,
        series,
        categories,
        times,
        skipped,
        has_short_years=faults.has_short_years,
        dates=dates,
        carried=carried,
        weight=weight,
        remarks=tuple(faults.remarks),
    )


def markers_in_any_width(source: Source) -> list[float]:
    """With each fraction also as it is after a time in float32, where -99.9 becomes -99.90000152587891."""
    markers = number_markers(source)
    with np.errstate(over="ignore"):
        narrowed = [float(np.float32(each)) for each in markers if each % 1 or abs(each) > 2**64]
    return [*markers, *(each for each in narrowed if 0 < abs(each) < math.inf)]


def refuse_text_columns(sample: ArrowTable, layout: Layout, source: Source, file: str) -> None:
    """Tell a column that holds no numbers from one with a bad value in it, which `to_block` reports."""
    wanted = {list_of(name) for name in (*layout.numbers, *layout.targets)} | {*layout.numbers, *layout.targets}
    sound = set(filter(matrix.holds_numbers, set(sample.schema.types)))
    for position, (name, kind) in enumerate(zip(sample.column_names, sample.schema.types, strict=True)):
        if kind in sound or name not in wanted:
            continue
        column = arrow.whole(sample.column(position))
        content = f"values of type {column.type}"
        if pa.types.is_string(column.type):
            numbers, bad = parse_numbers(column, source)
            if bad.sum() <= len(numbers) - numbers.null_count:
                continue
            content = f"text, such as {shown(column[int(bad.argmax())])}"
        elif matrix.holds_numbers(column.type):
            continue
        fix = (
            'A target is a number: for classes use source.label, and for sets encode = "multi-hot" in [columns].'
            if name in layout.targets
            else f'Encode it in [columns], as in {toml_key(name)} = {{ encode = "codes" }} ("one-hot" for a few, '
            '"calendar" for dates); or name it in source.categorical, source.carry or source.ignore, '
            "or as source.label, source.time or source.series."
        )
        if pa.types.is_struct(column.type) or pa.types.is_map(column.type):
            fix = "Add it to source.ignore, or save its fields as columns of their own."
        raise InputError(f"{file}, column {quoted(name)} holds {content}, not numbers.\n{fix}")


@dataclass
class _Columns:
    table: ArrowTable
    source: Source
    faults: Faults

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.table.schema.names)}

    @cached_property
    def _loose_positions(self) -> dict[str, int]:
        return {column_key(name): position for name, position in self._positions.items()}

    def _find(self, name: str) -> int | None:
        return self._positions[name] if name in self._positions else self._loose_positions.get(column_key(name))

    def holds(self, name: str) -> bool:
        return self._find(name) is not None or self._find(list_of(name)) is not None

    def position(self, name: str) -> int:
        position = self._find(name)
        if position is None:
            position = self._find(list_of(name))
        if position is None:
            fix = nearest(name, self._positions)
            if name.isdigit():
                fix = "Columns without a header are named by their position, from 0: name these so too."
            raise InputError(f"{self.faults.file} has no column {quoted(name)}.\n{fix}")
        return position

    def __getitem__(self, name: str) -> ArrowArray:
        return arrow.whole(self.table.column(self.position(name)))

    def numbers(self, names: Sequence[str]) -> Values:
        positions = [self.position(name) for name in names]
        kinds = self.table.schema.types
        lists = {kind for kind in set(kinds) if matrix.is_list(kind)}
        pieces = []
        for of_list, run in groupby(positions, lambda position: position if lists and kinds[position] in lists else -1):
            group = list(run)
            pieces.append(self._scalars(group) if of_list < 0 else self._items(of_list, len(group)))
        return without_markers(matrix.side_by_side(pieces, self.table.num_rows), markers_in_any_width(self.source))

    def text(self, name: str) -> ArrowArray:
        column = self[name]
        return joined_items(column) if matrix.is_list(column.type) and self.is_set(name) else column

    def category(self, name: str) -> ArrowArray:
        """A dictionary of texts stays one, since the order of a category's values does not matter."""
        column = self.table.column(self.position(name))
        chunks = column.chunks if column.type == pa.dictionary(pa.int32(), pa.string()) else []
        if chunks and not any(chunk.dictionary.null_count for chunk in chunks):  # which Arrow cannot join
            return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        return self.text(name)

    def is_set(self, name: str) -> bool:
        return self._rule(name).encode == "multi-hot"

    def dates(self, name: str, is_time: bool) -> dict[str, Values]:
        time_format = self._rule(name).time_format or (self.source.time_format if is_time else None)
        check_time_format(time_format)
        return read_times({name: self[name]}, self.source.model_copy(update={"time_format": time_format}), self.faults)

    def weight(self, name: str) -> Values:
        weights = self.numbers([name])[:, 0].astype(np.float64)
        for row in np.flatnonzero(~((weights >= 0) & (weights <= np.finfo(np.float32).max))).tolist():
            found = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
            self.faults.add(row, name, f"the weight is {found}", "Give a finite weight of 0 or more")
        return weights

    def _rule(self, name: str) -> Rule:
        rules = self.source.columns if isinstance(self.source, SourceToRead) else {}
        return rules.get(keys_for([name], rules).get(name, ""), Rule())

    def coded(self, name: str, column: ArrowArray) -> Coded:
        try:
            return to_coded(column, self.source)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise InputError(
                f"{self.faults.file}, column {quoted(name)} holds values of type {column.type}.\n"
                "A label, a series, a category or a carried column must be text or a number. "
                'For a column of lists, set encode = "multi-hot" in [columns].'
            ) from None

    def _scalars(self, positions: list[int]) -> Values:
        table = self.table.select(positions)
        if not all(map(arrow.is_number_or_flag, set(table.schema.types))):
            names = table.column_names
            table = pa.table(list(map(self._as_numbers, names, table.columns)), names=names)
        rows = matrix.to_rows(table)
        if rows.dtype.kind == "f" and (markers := number_markers(self.source)):
            # A marker is rounded as its column is, which may be narrower than the rows.
            for position, kind in enumerate(table.schema.types):
                if pa.types.is_floating(kind) and kind.byte_width < rows.itemsize:
                    rows[:, position] = without_markers(rows[:, position].astype(arrow.dtype_of(kind)), markers)
        return rows

    def _as_numbers(self, name: str, column: ArrowArray) -> ArrowArray:
        column = arrow.whole(column)
        if arrow.is_number_or_flag(column.type):
            return column
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            raise InputError(
                f"{self.faults.file}, column {quoted(name)} holds values of type {column.type}, not numbers.\n"
                'For lists of text, set encode = "multi-hot" in [columns]; else add it to source.ignore.'
            )
        # Decimals go by way of their text, which rounds correctly.
        text = column.cast(pa.string())
        plain = self.source.model_copy(update={"decimal": None}) if pa.types.is_decimal(column.type) else self.source
        numbers, bad = parse_numbers(text, plain)
        if bad.any():
            other_mark = bad & arrow.is_true(pc.match_substring_regex(text, r"^\s*[-+]?[\d.,]*[.,]\d+\s*$"))
            self.faults.add_values(other_mark, name, text, "is not a number", "Fix the value, set source.decimal")
            self.faults.add_values(bad, name, text, "is not a number", "Fix the value, add it to source.missing")
        return numbers

    def _items(self, position: int, width: int) -> Values:
        rows, uneven = matrix.list_rows(arrow.whole(self.table.column(position)), width)
        for row in np.flatnonzero(uneven).tolist():
            cause = f"the list does not hold {counted(width, 'number')}, as the first one does"
            self.faults.add(row, self.table.field(position).name, cause, "Pad the lists to one length")
        return rows


def _from_one_hot(name: str, column: ArrowArray, faults: Faults) -> ArrowArray:
    """A row that adds up to 1 stands for the position of its one largest value, and a row of zeros for no label."""
    width = math.prod(matrix.list_shape(column))
    if not matrix.holds_numbers(column.type) or not width:
        return column if column.null_count < len(column) else pa.nulls(len(column), pa.int64())
    rows, uneven = matrix.list_rows(column, width)
    if width == 1 and not uneven.any():
        return arrow.from_numpy(rows[:, 0])
    largest = rows.max(axis=1)
    unlabelled = ~(largest > 0)
    several = ((rows == largest[:, None]).sum(axis=1) > 1) & ~unlabelled
    adds_up = np.abs(rows.sum(axis=1, dtype=np.float64) - 1) <= _ROUNDING_OF_PROBABILITIES
    for row in np.flatnonzero(uneven | several | (largest > 1) | ~(adds_up | unlabelled)).tolist():
        faults.add(row, name, "the label is neither one class nor a one-hot row", "Fix it, name it as source.target")
    return arrow.with_nulls(arrow.from_numpy(rows.argmax(axis=1)), unlabelled)


def _refuse_missing(x: Values, categories: Mapping[str, Coded], layout: Layout, faults: Faults, kept: Mask) -> None:
    if found := matrix.first_nan(x, kept):
        raise faults.missing_value(found[0], layout.numbers[found[1]])
    markers = arrow.strings(SURE_MARKERS)
    for name, column in categories.items():
        marked = np.append(arrow.is_true(pc.is_in(column.values, value_set=markers)), True)
        if (missing := marked[column.codes] & kept).any():
            raise faults.missing_value(int(missing.argmax()), name)
