"""From a table of Arrow columns to a block. Every table passes through here, in ingest and in `transform` alike."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable, ArrowType
from batchloom.core.columns.bad_rows import Faults, shown
from batchloom.core.columns.blocks import (
    Block,
    Coded,
    Layout,
    Numbers,
    Origin,
    Readings,
    SkippedRow,
    narrowed,
    without_examples,
)
from batchloom.core.columns.coding import (
    joined_items,
    joined_key,
    named_by_value,
    refuse_other_labels,
    to_coded,
    warn_of_lost_digits,
    without_list_marks,
)
from batchloom.core.columns.dates import NO_TIME
from batchloom.core.columns.kinds import NUMBERS, TEXTS, TIMES, Tally
from batchloom.core.columns.names import column_key, column_keys, keys_for, list_of
from batchloom.core.columns.numbers import number_markers, parse_numbers, unit_in, with_missing, without_markers
from batchloom.core.columns.roles import columns_in
from batchloom.core.columns.tallying import by_its_start, tally
from batchloom.core.columns.times import check_time_format, note_offsets, read_times
from batchloom.core.columns.values import TYPES, as_text, kind_of, noun_for, read_as, to_numpy, without_given_markers
from batchloom.core.columns.vocabulary import are_markers
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Source, SourceToRead
from batchloom.core.settings.columns import Rule, toml_key
from batchloom.core.wording import counted, nearest, quoted

_ROUNDING_OF_PROBABILITIES = 0.02


def to_block(
    table: ArrowTable,
    layout: Layout,
    source: Source,
    faults: Faults | None = None,
    numbers: Values | None = None,
    untyped: Collection[str] = (),
) -> Block:
    """Convert the columns that `layout` names, wherever they are in the table.

    Its label, targets and series are left out where the table has none, as in rows that are yet to be predicted.
    `numbers` stands for the columns of `layout.numbers`, where a reader has turned those into rows already.
    In the `untyped` columns, the values decide the type.
    """
    count = table.num_rows
    faults = faults or Faults.of_rows("the data", 0, count)
    columns = _Conversion(table, source, faults, untyped)
    if layout.in_file:
        layout = _with_words_as_text(layout, columns, with_features=numbers is None)

    x = columns.numbers(layout.numbers) if numbers is None else with_missing(numbers, source)
    matrices = [Numbers(layout.numbers, x)] if layout.numbers else []
    features = set(layout.numbers)
    if (targets := tuple(key for key in layout.targets if key not in features)) and all(map(columns.holds, targets)):
        matrices.append(Numbers(targets, narrowed(columns.numbers(targets))))
    weights = columns.weight(layout.weight) if layout.weight else None
    if layout.weight and weights is not None and layout.weight not in (*layout.numbers, *targets):
        matrices.append(Numbers((layout.weight,), weights[:, None]))
    times = {name: columns.readings(name, columns[name], is_time=layout.time == (name,)) for name in layout.dates}
    if layout.time and layout.time_key not in times:
        times[layout.time_key] = read_times({name: columns[name] for name in layout.time}, source, faults)

    named = {name: columns.category(name) for name in layout.categorical}
    named |= {name: columns[name] for name in (layout.label, *layout.series_columns) if name and columns.holds(name)}
    if layout.label in named:
        if matrix.is_list(named[layout.label].type):
            named[layout.label] = _from_one_hot(layout.label, named[layout.label], faults)
        if source.classes:
            refuse_other_labels(columns.coded(layout.label, named[layout.label]), layout.label, source, faults)
    for name in named.keys() & {*layout.series_columns, *layout.categorical}:
        warn_of_lost_digits(name, named[name], faults)
    carried = {name: columns.text(name) for name in layout.carried if name not in named}

    skipped, bad = faults.settle(source.on_bad_row), faults.mask(count)
    skipped = _with_series(skipped, named | carried, layout, source) if skipped else ()
    texts, typed = dict[str, Coded](), dict[str, ArrowArray]()
    for name, column in named.items():
        texts[name] = columns.names(name, arrow.with_nulls(column, bad), in_full=name in layout.carried)
    for name, column in carried.items():
        values = columns.exact(name, arrow.with_nulls(column, bad))
        (texts if isinstance(values, Coded) else typed)[name] = values
    if keys := [texts[name] for name in layout.series_columns if name in texts]:
        texts[layout.series_key] = joined_key(keys)
    if source.on_missing == "error" and not layout.in_file:
        needed = set(layout.categorical) - set(layout.encoded_targets)
        _refuse_missing(x, {name: texts[name] for name in needed if not columns.is_set(name)}, layout, faults, ~bad)
    return Block(
        without_examples(count),
        tuple(matrices),
        texts,
        times,
        typed,
        columns.tallies,
        skipped,
        tuple(faults.remarks),
        faults.has_short_years,
        decimal=source.decimal,
        origin=Origin(faults.find_numbers(), faults.unit) if layout.in_file else None,
        offsets=faults.offsets,
    )


def _with_series(
    skipped: Sequence[SkippedRow], columns: Mapping[str, ArrowArray], layout: Layout, source: Source
) -> tuple[SkippedRow, ...]:
    """Note each bad row's series. Before the entries, a layout does not say which columns name it."""
    keys = column_keys([*layout.series_columns, *map(str, columns_in(source, "series"))])
    places = arrow.from_numpy(np.array([row.position for row in skipped]))
    names = [name for name in columns if column_key(name) in keys and not pa.types.is_nested(columns[name].type)]
    texts = {column_key(name): as_text(arrow.whole(columns[name].take(places))).to_pylist() for name in names}
    return tuple(replace(row, series={key: texts[key][at] for key in texts}) for at, row in enumerate(skipped))


def as_declared(name: str, column: ArrowArray, source: Source, faults: Faults) -> ArrowArray:
    """Convert a column to the type that `columns.NAME.type` gives it, if any."""
    return _Conversion(pa.table({name: column}), source, faults, ())[name]


def _with_words_as_text(layout: Layout, columns: "_Conversion", with_features: bool) -> Layout:
    """Carry the columns of numbers that have words as text, since a `where` may yet leave those rows out."""
    odd = [name for name in (*layout.numbers * with_features, *layout.targets) if not columns.are_numbers(name)]
    numbers, targets = (tuple(name for name in role if name not in odd) for role in (layout.numbers, layout.targets))
    return replace(layout, numbers=numbers, targets=targets, carried=(*layout.carried, *odd))


def refuse_text_columns(sample: ArrowTable, layout: Layout, source: Source, file: str) -> None:
    """Tell a column that holds no numbers from one with a bad value in it, which `to_block` reports."""
    wanted = {list_of(name) for name in (*layout.numbers, *layout.targets)} | {*layout.numbers, *layout.targets}
    sound = set(filter(matrix.holds_numbers, set(sample.schema.types)))
    for position, (name, type) in enumerate(zip(sample.column_names, sample.schema.types, strict=True)):
        if type in sound or name not in wanted:
            continue
        column = arrow.whole(sample.column(position))
        content = f"values of type {column.type}"
        if pa.types.is_dictionary(type) and matrix.is_text(type) and name not in layout.targets:
            content = "categories"
        elif pa.types.is_string(column.type):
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
class _Conversion:
    """Converts the columns of one table, each to the form that its role needs, and tallies what they hold."""

    table: ArrowTable
    source: Source
    faults: Faults
    untyped: Collection[str]
    tallies: dict[str, Tally] = field(default_factory=dict)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.table.schema.names)}

    @cached_property
    def _loose_positions(self) -> dict[str, int]:
        return {column_key(name): position for name, position in self._positions.items()}

    def _find(self, name: str) -> int | None:
        """A column's position. An item such as `pixels[3]` is found in the column of its list."""
        if name in self._positions:
            return self._positions[name]
        if (loose := self._loose_positions.get(column_key(name))) is not None:
            return loose
        return self._positions.get(list_of(name), self._loose_positions.get(column_key(list_of(name))))

    def holds(self, name: str) -> bool:
        return self._find(name) is not None

    def position(self, name: str) -> int:
        if (position := self._find(name)) is None:
            fix = nearest(name, self._positions)
            if name.isdigit():
                fix = "Columns without a header are named by their position, from 0: name these so too."
            raise InputError(f"{self.faults.file} has no column {quoted(name)}.\n{fix}")
        return position

    def __getitem__(self, name: str) -> ArrowArray:
        return self._as_declared(name, arrow.whole(self.table.column(self.position(name))))

    def _as_declared(self, name: str, column: ArrowArray) -> ArrowArray:
        if (declared := self._rule(name).type) in (None, "text") or name in self._reading.kinds:
            return column.cast(pa.string()) if declared == "text" and arrow.is_number(column.type) else column
        if declared == "time":
            return column if kind_of(column.type) in TIMES else self._as_times(name, column)
        values, unfit = read_as(without_given_markers(column, self.source), str(declared), self.source)
        fault = f"is not {noun_for(str(declared))}, as columns.{toml_key(name)}.type asks"
        self.faults.add_values(unfit, name, column, fault, "Fix the value, add it to source.missing")
        return values

    def _as_times(self, name: str, column: ArrowArray) -> ArrowArray:
        readings = self.readings(name, column, is_time=self.source.time == (name,))
        times = next(iter(readings.values()), np.full(len(column), NO_TIME))
        if times.dtype.kind != "M" or not all(np.array_equal(times, way, equal_nan=True) for way in readings.values()):
            raise InputError(
                f"{self.faults.file}, column {quoted(name)} does not tell how its times are written.\n"
                f'Give columns.{toml_key(name)}.time_format, such as "day-first" or "unix".'
            )
        kind = "zoned" if name in self.faults.offsets else "time"
        return arrow.from_numpy(times.view(np.int64), np.isnat(times)).cast(TYPES[kind])

    def are_numbers(self, name: str) -> bool:
        type = self._types[self.position(name)]
        if type != pa.string():
            return matrix.holds_numbers(type)
        return not parse_numbers(self[name], self.source)[1].any()

    @cached_property
    def _types(self) -> list[ArrowType]:
        # A join gives its columns as dictionaries, also those of lists.
        return [
            type.value_type if pa.types.is_dictionary(type) and matrix.is_list(type.value_type) else type
            for type in self.table.schema.types
        ]

    def names(self, name: str, column: ArrowArray, in_full: bool) -> Coded:
        """Code the names of classes, series, categories or keys. With `in_full` the words are counted, for entries."""
        if (known := self._reading.kinds.get(name)) in ("float32", "date") and kind_of(column.type) not in TEXTS:
            column = read_as(column, known, self.source)[0]
        renamed = cells = self.coded(name, column)
        if cells.kind not in TEXTS:
            found = tally(arrow.whole(column), self.source, self._is_untyped(name))[0]
        elif not in_full and not self._is_untyped(name):
            found = Tally("text", words=len(column))
        elif not in_full and (of_text := by_its_start(cells.values, self.source)):
            found = of_text
        else:
            counts = np.bincount(cells.codes + 1, minlength=len(cells.values) + 1)[1:]
            found = tally(cells.values, self.source, self._is_untyped(name), counts)[0]
        kind = known or (found.kind if found.lost_spelling else "text")
        if kind in (*NUMBERS, "empty") and name not in self._reading.spelt and not self.is_set(name):
            renamed = named_by_value(cells, kind, self.source)
        missing = found.missing + int(cells.codes.min(initial=0) < 0)
        self.tallies[name] = found._replace(missing=missing, lost_spelling=renamed is not cells)
        return renamed

    def exact(self, name: str, column: ArrowArray) -> ArrowArray | Coded:
        """A column's values in their type, or as codes where that type is text."""
        is_text, is_untyped = column.type == pa.string(), self._is_untyped(name)
        if not is_text or (is_untyped and name not in self._reading.spelt and not by_its_start(column, self.source)):
            self.tallies[name], values = tally(without_given_markers(column, self.source), self.source, is_untyped)
            if values is not None and self.tallies[name].kind == "zoned":
                note_offsets(name, column, to_numpy(values, np.dtype("M8[us]")), self.source, self.faults)
            # Nothing but NA is a value after all, if other blocks have DE and FR.
            if values is not None and not (is_text and values.type == pa.null()):
                return values
        cells = self.coded(name, column)
        counts = np.bincount(cells.codes + 1, minlength=len(cells.values) + 1)
        found, _ = tally(cells.values, self.source, is_untyped, counts[1:])
        self.tallies[name] = found._replace(missing=found.missing + int(counts[0]), lost_spelling=False)
        return cells

    def _is_untyped(self, name: str) -> bool:
        return name in self.untyped and self._rule(name).type is None

    @cached_property
    def _reading(self) -> SourceToRead:
        return self.source if isinstance(self.source, SourceToRead) else SourceToRead()

    def numbers(self, names: Sequence[str]) -> Values:
        positions = [self.position(name) for name in names]
        types = self._types
        lists = {type for type in set(types) if matrix.is_list(type)}
        pieces = []
        for of_list, run in groupby(positions, lambda position: position if lists and types[position] in lists else -1):
            group = list(run)
            pieces.append(self._scalars(group) if of_list < 0 else self._items(of_list, len(group)))
        return with_missing(matrix.side_by_side(pieces, self.table.num_rows), self.source)

    def text(self, name: str) -> ArrowArray:
        column = self[name]
        if column.type == pa.string() and self.is_set(name) and not self._reading.is_of_format_2:
            return without_list_marks(column)
        return joined_items(column) if matrix.is_list(column.type) and self.is_set(name) else column

    def category(self, name: str) -> ArrowArray:
        """A column of categories. A dictionary of texts stays one, since the order of its values does not matter."""
        column = self.table.column(self.position(name))
        chunks = column.chunks if column.type == pa.dictionary(pa.int32(), pa.string()) else []
        if chunks and not self._rule(name).type and not any(each.dictionary.null_count for each in chunks):
            return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        return self.text(name)

    def is_set(self, name: str) -> bool:
        return self._rule(name).encode == "multi-hot"

    def readings(self, name: str, column: ArrowArray, is_time: bool) -> Readings:
        time_format = self._rule(name).time_format or (self.source.time_format if is_time else None)
        check_time_format(time_format)
        return read_times({name: column}, self.source.model_copy(update={"time_format": time_format}), self.faults)

    def weight(self, name: str) -> Values:
        weights = self.numbers([name])[:, 0].astype(np.float64)
        for row in np.flatnonzero(~((weights >= 0) & (weights <= np.finfo(np.float32).max))).tolist():
            found = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
            self.faults.add(row, name, f"the weight is {found}", "Give a finite weight of 0 or more")
        return weights

    def _rule(self, name: str) -> Rule:
        rules = self._reading.columns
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
        has_types = any(rule.type for rule in self._reading.columns.values())
        if has_types or not all(map(arrow.is_number_or_flag, set(table.schema.types))):
            names = table.column_names
            table = pa.table(list(map(self._as_numbers, names, table.columns)), names=names)
        rows = matrix.to_rows(table)
        if rows.dtype.kind == "f" and (markers := number_markers(self.source)):
            # A marker is rounded as its column is, which may be narrower than the rows.
            for position, type in enumerate(table.schema.types):
                if pa.types.is_floating(type) and type.byte_width < rows.itemsize:
                    rows[:, position] = without_markers(rows[:, position].astype(arrow.dtype_of(type)), markers)
        return rows

    def _as_numbers(self, name: str, column: ArrowArray) -> ArrowArray:
        column = arrow.whole(column)
        if column.type == pa.string() and (unit := unit_in(column)):
            self.tallies[name] = Tally("empty", unit=unit)
        if arrow.is_number_or_flag((column := self._as_declared(name, column)).type):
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
            if unit_in(text) == "%":
                is_plain = bad & arrow.is_true(pc.match_substring_regex(text, r"^\s*[-+]?[\d.,]+\s*$"))
                self.faults.add_values(is_plain, name, text, "has no % sign, and others have", "Write all one way")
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
    """Labels from one-hot rows. A row that adds up to 1 gives its largest value's position, and zeros give no label."""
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
    for name, column in categories.items():
        marked = np.append(are_markers(column.values, na_is_a_value=True), True)
        if (missing := marked[column.codes] & kept).any():
            raise faults.missing_value(int(missing.argmax()), name)
