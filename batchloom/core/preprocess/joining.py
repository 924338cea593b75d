"""A left join, on keys that are matched by their text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.preprocess.errors import EntryError
from batchloom.core.preprocess.rows import Rows
from batchloom.core.preprocess.values import cast_if_all_fit
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable
from batchloom.core.tables.bad_rows import shown
from batchloom.core.tables.blocks import ITEM_SEPARATOR
from batchloom.core.tables.coding import as_text
from batchloom.core.tables.names import find_columns
from batchloom.core.wording import nearest, quoted

_FEW_ROWS = 100  # as when serving, where no index is worth building
_SEARCH_COST = 8  # of a binary search, in keys put into a hash table
_MOST_SLOTS_A_KEY = 4


def lookup_of(columns: Mapping[str, ArrowArray], position: int, entry: Entry, file: str) -> ArrowTable:
    """The joined table with its keys as the first column, in their order, so that finding one is a binary search."""
    keys = _key_columns(list(columns), position, entry, file)
    text = _keys([columns[name] for name in keys], position)
    order = pc.sort_indices(text)[: len(text) - text.null_count]
    text = text.take(order)
    if (repeated := arrow.is_true(pc.equal(text[1:], text[:-1]))).any():
        at = int(repeated.argmax())
        first, second = (row + 1 for row in order[at : at + 2].to_pylist())
        raise InputError(
            f"{entry_name(position)}: {file} has {_told(keys, text[at].as_py())} twice, in rows {first:,} and "
            f"{second:,} of its data.\nKeep one row for each key, or add to `on` the column that tells them apart."
        )
    others = {name: column.take(order) for name, column in columns.items() if name not in keys}
    return pa.table([text, *others.values()], names=["", *others])


@dataclass(frozen=True)
class Lookup:
    table: ArrowTable
    """As `lookup_of` gives it."""

    @property
    def added(self) -> list[str]:
        return list(self.table.column_names[1:])

    def rows_of(self, keys: Sequence[ArrowArray], position: int) -> ArrowArray:
        """Its row for each row of the key columns, or a null."""
        if not len(self.table):
            return pa.nulls(len(keys[0]), pa.int64())
        if len(keys) == 1 and keys[0].type == pa.int64() and len(keys[0]) > _FEW_ROWS and self._by_number:
            lowest, rows = self._by_number
            # Unsigned, a key below the lowest is past the end too.
            found = rows[np.minimum((arrow.to_numpy(keys[0]) - lowest).view(np.uint64), len(rows) - 1).view(np.int64)]
            return arrow.from_numpy(found, (found < 0) | arrow.is_null(keys[0]))
        # Each distinct key is spelt and looked up once.
        encoded = pc.dictionary_encode(_comparable(keys[0], position) if len(keys) == 1 else _keys(keys, position))
        wanted = as_text(encoded.dictionary) if len(keys) == 1 else encoded.dictionary
        known = arrow.whole(self.table.column(0))
        if len(known) < _SEARCH_COST * len(wanted):
            return pc.index_in(wanted, value_set=known).take(encoded.indices)
        places = arrow.from_numpy(np.minimum(arrow.to_numpy(pc.search_sorted(known, wanted)), len(known) - 1))
        return arrow.with_nulls(places, ~arrow.is_true(pc.equal(known.take(places), wanted))).take(encoded.indices)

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


def join(rows: Rows, lookup: Lookup, position: int, entry: Entry) -> None:
    names = _key_columns(list(rows.columns), position, entry, rows.faults.file)
    for name in filter(rows.find, lookup.added):
        raise EntryError(
            f"{entry_name(position)}: both {rows.faults.file} and the joined table have a column {quoted(name)}.\n"
            f"Add it to `on`, or leave the joined one out with source = {{ ignore = {quoted(name)} }} in the entry."
        )
    keys = [rows.values(name) for name in names]
    places = lookup.rows_of(keys, position)
    for name, column in zip(lookup.added, lookup.table.columns[1:], strict=True):
        rows.put(name, arrow.whole(column).take(places))

    unmatched = arrow.is_null(places) & rows.kept
    rows.counts[position] = int(np.count_nonzero(unmatched))
    rows.met[position] = int(np.count_nonzero(rows.kept))
    if unmatched.any():
        key = _keys([column.slice(unmatched.argmax(), 1) for column in keys], position)[0].as_py()
        rows.unmatched[position] = "no key" if key is None else _told(names, key)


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
    """Null where any part is missing."""
    parts = (pc.dictionary_encode(_comparable(column, position)) for column in columns)
    texts = (as_text(part.dictionary).take(part.indices) for part in parts)
    return pc.binary_join_element_wise(*texts, arrow.strings([ITEM_SEPARATOR])[0])


def _comparable(column: ArrowArray, position: int) -> ArrowArray:
    """So that a date has the spelling of its midnight."""
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        raise EntryError(
            f"{entry_name(position)}: a key holds values of type {column.type}.\nJoin on text, numbers or dates."
        )
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us"))
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _told(names: Sequence[str], key: str) -> str:
    return ", ".join(f"{name} = {shown(part)}" for name, part in zip(names, key.split(ITEM_SEPARATOR), strict=False))
