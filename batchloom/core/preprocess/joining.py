"""A left join, on keys that are matched by their text."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.preprocess.errors import EntryError
from batchloom.core.preprocess.rows import Rows
from batchloom.core.settings import Source
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable
from batchloom.core.tables.bad_rows import shown
from batchloom.core.tables.blocks import ITEM_SEPARATOR
from batchloom.core.tables.kinds import Kind
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.values import as_text, cast_if_all_fit, kind_of, read_as
from batchloom.core.wording import nearest, quoted

_FEW_ROWS = 100  # as when serving, where no index is worth building
_MOST_SLOTS_A_KEY = 4
_SEARCH_COST = 8  # of a binary search, in keys put into a hash table
_KINDS, _HAS_FLOATS = b"kinds", b"has_floats"  # in the metadata of a joined table
_DATE = r"\d{4}-\d\d-\d\d"
# Each pattern and its replacement. A date has one spelling, be it text, a date or its midnight.
_ONE_DATE = (
    (rf"({_DATE})T(\d)", r"\1 \2"),
    (r"(:\d\d:\d\d)\.0+\b", r"\1"),
    (rf"({_DATE}) 00:00:00({ITEM_SEPARATOR}|$)", r"\1\2"),
)
# A float has no spelling, so it matches its value in any.
_ONE_FRACTION = ((rf"(\.\d*[1-9])0+({ITEM_SEPARATOR}|$)", r"\1\2"),)

_Rewrites = tuple[tuple[str, str], ...]


def lookup_of(rows: Rows, position: int, entry: Entry, as_written: Collection[str] = ()) -> ArrowTable:
    """The joined table with its keys as the first column, in their order, so that finding one is a binary search.

    The `as_written` columns are names, whose fractions keep their spelling.
    """
    file = rows.faults.file
    keys = _key_columns(list(rows.columns), position, entry, file)
    columns = [rows.key(name) for name in keys]
    text = arrow.whole(_keys(columns, position))
    order = pc.sort_indices(text)[: len(text) - text.null_count]
    text = text.take(order)
    if (repeated := arrow.is_true(pc.equal(text[1:], text[:-1]))).any():
        at = int(repeated.argmax())
        first, second = (row + 1 for row in order[at : at + 2].to_pylist())
        raise InputError(
            f"{entry_name(position)}: {file} has {_told(keys, text[at].as_py())} twice, in rows {first:,} and "
            f"{second:,} of its data.\nKeep one row for each key, or add to `on` the column that tells them apart."
        )
    kinds = {name: "number" for name in as_written if rows.kind(name) == "number"}
    others = {
        name: arrow.whole(rows.key(name) if name in kinds else rows.values(name)).take(order)
        for name in rows.columns
        if name not in keys
    }
    metadata = {_KINDS: json.dumps(kinds), _HAS_FLOATS: json.dumps(_has_floats(columns))}
    return pa.table([text, *others.values()], names=["", *others], metadata=metadata)


@dataclass(frozen=True)
class Lookup:
    table: ArrowTable
    """As `lookup_of` gives it."""

    @property
    def added(self) -> list[str]:
        return list(self.table.column_names[1:])

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Of the columns that are kept as they were written."""
        return dict(json.loads((self.table.schema.metadata or {}).get(_KINDS, "{}")))

    def rows_of(self, keys: Sequence[ArrowArray], position: int) -> ArrowArray:
        """Its row for each row of the key columns, or a null. Each distinct key is looked up once."""
        if not len(self.table):
            return pa.nulls(len(keys[0]), pa.int64())
        if len(keys) == 1 and keys[0].type == pa.int64() and len(keys[0]) > _FEW_ROWS and self._by_number:
            lowest, rows = self._by_number
            # Unsigned, a key below the lowest is past the end too.
            found = rows[np.minimum((arrow.to_numpy(keys[0]) - lowest).view(np.uint64), len(rows) - 1).view(np.int64)]
            return arrow.from_numpy(found, (found < 0) | arrow.is_null(keys[0]))
        encoded = _keys(keys, position)
        encoded = encoded if pa.types.is_dictionary(encoded.type) else encoded.dictionary_encode()
        has_floats = _has_floats(keys) or (self.table.schema.metadata or {}).get(_HAS_FLOATS) == b"true"
        rewrites = _ONE_DATE * self.has_dates + _ONE_FRACTION * has_floats
        wanted, (known, order) = _rewritten(encoded.dictionary, rewrites), self._in_order(rewrites)
        if len(known) < _SEARCH_COST * len(wanted):
            places = pc.index_in(wanted, value_set=known)
        else:
            places = arrow.from_numpy(np.minimum(arrow.to_numpy(pc.search_sorted(known, wanted)), len(known) - 1))
            places = arrow.with_nulls(places, ~arrow.is_true(pc.equal(known.take(places), wanted)))
        return (places if order is None else order.take(places)).take(encoded.indices)

    def _in_order(self, rewrites: _Rewrites) -> tuple[ArrowArray, ArrowArray | None]:
        """The keys in one spelling, and where that has changed their order, the row of each."""
        if rewrites not in self._by_rewrites:
            known = _rewritten(arrow.whole(self.table.column(0)), rewrites)
            order = pc.sort_indices(known).cast(pa.int64()) if rewrites else None
            self._by_rewrites[rewrites] = known if order is None else known.take(order), order
        return self._by_rewrites[rewrites]

    @cached_property
    def _by_number(self) -> tuple[int, Values] | None:
        """Where the keys are whole numbers without large gaps: the lowest, and each one's row from there, or -1."""
        known = arrow.whole(self.table.column(0))
        numbers = cast_if_all_fit(known, pa.int64())
        if numbers is None or not numbers.cast(pa.string()).equals(known):
            return None
        values = arrow.to_numpy(numbers)
        lowest, highest = int(values.min()), int(values.max())
        if highest - lowest > _MOST_SLOTS_A_KEY * len(values):
            return None
        rows = np.full(highest - lowest + 2, -1, np.int32)
        rows[values - lowest] = np.arange(len(values))
        return lowest, rows

    @cached_property
    def _by_rewrites(self) -> dict[_Rewrites, tuple[ArrowArray, ArrowArray | None]]:
        return {}

    @cached_property
    def has_dates(self) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.table.column(0), _DATE)).as_py())


def join(rows: Rows, lookup: Lookup, position: int, entry: Entry) -> None:
    names = _key_columns(list(rows.columns), position, entry, rows.faults.file)
    for name in filter(rows.find, lookup.added):
        raise EntryError(
            f"{entry_name(position)}: both {rows.faults.file} and the joined table have a column {quoted(name)}.\n"
            f"Add it to `on`, or leave the joined one out with source = {{ ignore = {quoted(name)} }} in the entry."
            + " Without a header, name the columns with source.names, in [source] or there."
            * name.isdigit()
        )
    keys = [rows.key(name) for name in names]
    places = lookup.rows_of(keys, position).cast(pa.int32())
    for name, column in zip(lookup.added, lookup.table.columns[1:], strict=True):
        rows.put(name, pa.DictionaryArray.from_arrays(places, arrow.whole(column), safe=False), lookup.kinds.get(name))

    unmatched, first = arrow.is_null(places) & rows.kept, None
    if unmatched.any():
        key = _keys([arrow.whole(column.slice(unmatched.argmax(), 1)) for column in keys], position)[0].as_py()
        first = "no key" if key is None else _told(names, key)
    rows.joins[position] = int(np.count_nonzero(rows.kept)), int(np.count_nonzero(unmatched)), first


def _has_floats(keys: Sequence[ArrowArray]) -> bool:
    return any(kind_of(key.type).startswith(("float32", "number", "decimal")) for key in keys)


def _rewritten(keys: ArrowArray, rewrites: _Rewrites) -> ArrowArray:
    for pattern, replacement in rewrites:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    return keys


def _key_columns(names: Sequence[str], position: int, entry: Entry, file: str) -> list[str]:
    found = []
    for name, place in zip(entry.on, find_columns(entry.on, names), strict=True):
        if place is None:
            raise EntryError(
                f"{entry_name(position)}: {file} has no column {quoted(name)} to join on.\n{nearest(name, names)}"
            )
        found.append(names[place])
    return found


def _keys(columns: Sequence[ArrowArray], position: int) -> ArrowArray:
    """As text, which for a single column is a dictionary. Null where any part is missing."""
    parts = []
    for column in columns:
        encoded = column if pa.types.is_dictionary(column.type) else _comparable(column, position).dictionary_encode()
        names = as_text(_comparable(encoded.dictionary, position))
        parts.append(pa.DictionaryArray.from_arrays(encoded.indices, names, safe=False))
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*map(arrow.whole, parts), arrow.strings([ITEM_SEPARATOR])[0])


def _comparable(column: ArrowArray, position: int) -> ArrowArray:
    """So that a date has the spelling of its midnight."""
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        raise EntryError(
            f"{entry_name(position)}: a key holds values of type {column.type}.\nJoin on text, numbers or dates."
        )
    if pa.types.is_decimal(column.type):
        return read_as(column, "number" if column.type.scale else "text", Source())[0]
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us"))
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _told(names: Sequence[str], key: str) -> str:
    return ", ".join(f"{name} = {shown(part)}" for name, part in zip(names, key.split(ITEM_SEPARATOR), strict=False))
