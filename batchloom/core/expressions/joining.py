"""A left join, on keys that are matched by their text."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import shown
from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.kinds import TIMES, Kind
from batchloom.core.columns.names import find_column
from batchloom.core.columns.times import read_times
from batchloom.core.columns.values import as_text, cast_if_all_fit, kind_of, read_as, to_numpy
from batchloom.core.errors import EntryError, InputError
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.kernels.clock import earlier, from_local, ticks_of, to_local
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.settings import Source
from batchloom.core.settings.history import check_unit, ticks_in
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.core.wording import quoted

AS_OF = ITEM_SEPARATOR  # the name of a joined table's column of times

_FEW_ROWS = 100  # as when serving, where no index is worth building
_SAMPLED_KEYS = 32
_MOST_SLOTS_A_KEY = 4
_SEARCH_COST = 8  # of a binary search, in keys put into a hash table
_KINDS, _HAS_FLOATS, _ZONED = b"kinds", b"has_floats", b"zoned"  # in the metadata of a joined table
_DATE = r"\d{4}-\d\d-\d\d"
# Each pattern and its replacement. A date has one spelling, be it text, a date or its midnight.
_ONE_DATE = (
    (rf"({_DATE})T(\d)", r"\1 \2"),
    (r"(:\d\d:\d\d)\.0+\b", r"\1"),
    (rf"({_DATE}) 00:00:00({ITEM_SEPARATOR}|$)", r"\1\2"),
)
# A float has no spelling, so it matches its value in any.
_ONE_FRACTION = ((rf"(\.\d*[1-9])0+({ITEM_SEPARATOR}|$)", r"\1\2"),)
_NO_LEADING_ZEROS = ((rf"(^|{ITEM_SEPARATOR})0+(\d)", r"\1\2"),)

_Rewrites = tuple[tuple[str, str], ...]


def lookup_of(rows: EntryRows, position: int, entry: Entry, as_written: Collection[str] = ()) -> ArrowTable:
    """Prepare a table for joining: its keys become the first column, sorted, so that a binary search finds one.

    Under `as_of`, a key's rows are in the order of their times. The columns `as_written` hold names, so their numbers
    keep their spelling.
    """
    place, file = entry_name(position), rows.faults.file
    keys = [rows.require(name, place, " to join on") for name in entry.on]
    columns = [rows.key(name) for name in keys]
    sort_keys = {"": arrow.whole(key_text(columns, place)) if keys else pa.repeat(arrow.strings([""])[0], len(rows))}
    if entry.as_of:
        times, is_zoned = _times([entry.as_of], rows, place)
        sort_keys[AS_OF] = arrow.from_numpy(ticks_of(times), np.isnan(times))
        if times.dtype.kind == "M":
            sort_keys[AS_OF] = sort_keys[AS_OF].view(pa.timestamp("us", "UTC" if is_zoned else None))
        rows.faults.settle("error")
    is_placed = rows.kept & ~np.any([arrow.is_null(column) for column in sort_keys.values()], axis=0)
    order = pc.sort_indices(pa.table(sort_keys), [(name, "ascending") for name in sort_keys])
    order = order.filter(arrow.from_numpy(is_placed).take(order))
    kinds = {name: "number" for name in as_written if rows.kind(name) == "number"}
    # A time of the same name as the source's is a key like the others.
    is_time = bool(entry.as_of and find_column(entry.as_of, map(str, rows.source.time)))
    others = {
        name: arrow.whole(rows.key(name) if name in kinds else rows.values(name))
        for name in rows.columns
        if name not in keys and not (is_time and name == rows.find(str(entry.as_of)))
    }
    metadata = {_KINDS: json.dumps(kinds), _HAS_FLOATS: json.dumps(_has_floats(columns))}
    metadata[_ZONED] = json.dumps([kind_of(column.type) == "zoned" for column in columns])
    table = pa.table(sort_keys | others, metadata=metadata).take(order)
    is_repeat = _equals_next(table.select(list(sort_keys)))
    if not is_repeat.any():
        return table
    if entry.on_repeat == "error" and (differs := is_repeat & ~_equals_next(table)).any():
        at = int(differs.argmax())
        first, second = map(rows.faults.place, order[at : at + 2].to_pylist())
        key = [told_key(keys, table[""][at].as_py()), entry.as_of and f"{entry.as_of} = {table[AS_OF][at]}"]
        by_time = "" if entry.as_of else "If they hold from different times, name the column of those times in as_of. "
        raise InputError(
            f"{place}: {file} has {', '.join(filter(None, key))} twice, with other values: "
            f"in {first}, and in {second}.\n"
            f'{by_time}If one corrects the other, set on_repeat = "last" or "first". '
            "Or add to `on` the column that tells them apart."
        )
    is_dropped = np.append(is_repeat, False) if entry.on_repeat == "last" else np.append(False, is_repeat)
    return table.filter(arrow.from_numpy(~is_dropped))


def _equals_next(table: ArrowTable) -> Mask:
    """Whether each row but the last equals the one after it. Lists never count as equal."""
    is_equal = np.ones(max(0, len(table) - 1), bool)
    for column in map(arrow.whole, table.columns):
        is_null = arrow.is_null(column)
        is_plain = kind_of(column.type) not in ("other", "empty")
        is_equal &= (is_null[1:] & is_null[:-1]) | (is_plain and arrow.is_true(pc.equal(column[1:], column[:-1])))
    return is_equal


def _times(names: Sequence[str], rows: EntryRows, place: str) -> tuple[Values, bool]:
    """Read the times in some columns. Also returns whether they have a zone or offsets, and so are in UTC."""
    names = [rows.require(name, place, " to join on") for name in names]
    readings = list(read_times({name: rows.values(name) for name in names}, rows.source, rows.faults).values())
    first, *others = readings or [np.full(len(rows), np.nan)]
    if any(not np.array_equal(first, other, equal_nan=True) for other in others if other.dtype == first.dtype):
        raise InputError(
            f"{place}: the times in {rows.faults.file}, column {quoted(names[0])} can be read in two ways.\n"
            'Set source.time_format, as to "day-first".'
        )
    return first, ITEM_SEPARATOR.join(names) in rows.faults.offsets


@dataclass(frozen=True)
class Lookup:
    table: ArrowTable
    """A joined table, as `lookup_of` gives it."""
    _by_rewrites: dict[_Rewrites, tuple[ArrowArray, ArrowArray | None]] = field(default_factory=dict)

    @property
    def added(self) -> list[str]:
        return [name for name in self.table.column_names[1:] if name != AS_OF]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kinds of the columns that are kept as they were written."""
        return dict(json.loads((self.table.schema.metadata or {}).get(_KINDS, "{}")))

    @cached_property
    def are_zoned(self) -> list[bool]:
        """For each column of the key, whether it holds times with a zone. Empty in a table of format 2."""
        return list(json.loads((self.table.schema.metadata or {}).get(_ZONED, "[]")))

    def with_only(self, added: Collection[str]) -> ArrowTable:
        """The table with only its keys, its times and the columns `added`."""
        return self.table.drop_columns([name for name in self.added if name not in added])

    def on_its_clock(self, keys: Sequence[ArrowArray], zone: str | None) -> list[ArrowArray]:
        """The key columns as the table has them: where only one side's times have a zone, the other's are local."""
        keys = list(keys)
        for at, is_zoned in enumerate(self.are_zoned):
            if zone and (kind := kind_of(keys[at].type)) in TIMES and (kind == "zoned") != is_zoned:
                times = (from_local if is_zoned else to_local)(
                    to_numpy(arrow.whole(keys[at]), np.dtype("M8[us]")), zone
                )
                keys[at] = arrow.from_numpy(ticks_of(times), np.isnat(times)).view(pa.timestamp("us"))
        return keys

    def rows_as_of(
        self, keys: Sequence[ArrowArray], times: Values, within: float | str | None, zone: str | None, place: str
    ) -> ArrowArray:
        """For each key and time, the table's latest row of that key at or before the time, or a null."""
        if not len(self.table) or np.isnan(times).all():
            return pa.nulls(len(times), pa.int64())
        if (is_dated := pa.types.is_timestamp(self.table[AS_OF].type)) != (times.dtype.kind == "M"):
            raise InputError(f"{place}: of as_of and source.time, only one holds dates.\nWrite both in the same way.")
        distinct, firsts, moments, key_times = self._versions
        found = distinct.rows_of(keys, place) if keys else arrow.from_numpy(np.zeros(len(times), np.int64))
        is_unmatched, ticks = arrow.is_null(found) | np.isnan(times), ticks_of(times)
        codes = np.where(is_unmatched, 0, arrow.to_numpy(found)).astype(np.int64)
        rows = key_times.searchsorted(codes * len(moments) + moments.searchsorted(ticks, "right")) - 1
        is_unmatched |= rows < firsts[codes]
        if within is not None:
            check_unit(f"{place}: within", within, is_dated)
            span = np.timedelta64(int(ticks_in(within)), "us") if is_dated else ticks_in(within)
            oldest = earlier(times, span, zone if is_dated and self.table[AS_OF].type.tz else None)
            is_unmatched |= moments[key_times[rows] % len(moments)] < ticks_of(oldest)
        return arrow.from_numpy(rows, is_unmatched)

    @cached_property
    def _versions(self) -> tuple["Lookup", Index, Values, Index]:
        """The distinct keys, the first row of each, the distinct times, and each row's key and time as one number."""
        keys, times = self.table.select([""]), arrow.whole(self.table[AS_OF])
        is_first = np.append(True, ~_equals_next(keys))
        ticks = arrow.to_numpy(times.view(pa.int64()) if pa.types.is_timestamp(times.type) else times)
        moments, ranks = np.unique(ticks, return_inverse=True)
        key_times = (np.cumsum(is_first) - 1) * len(moments) + ranks
        return Lookup(keys.filter(arrow.from_numpy(is_first))), np.flatnonzero(is_first), moments, key_times

    def rows_of(self, keys: Sequence[ArrowArray], place: str) -> ArrowArray:
        """The table's row for each row of the key columns, or a null. Each distinct key is looked up once."""
        if not len(self.table):
            return pa.nulls(len(keys[0]), pa.int64())
        if len(keys) == 1 and keys[0].type == pa.int64() and len(keys[0]) > _FEW_ROWS and self._by_number:
            lowest, rows = self._by_number
            # Unsigned, a key below the lowest is past the end too.
            found = rows[np.minimum((arrow.to_numpy(keys[0]) - lowest).view(np.uint64), len(rows) - 1).view(np.int64)]
            return arrow.from_numpy(found, (found < 0) | arrow.is_null(keys[0]))
        encoded = key_text(keys, place)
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

    def look_alikes(self, keys: Sequence[str]) -> dict[str, str]:
        """For keys that the table lacks, one of its keys that differs only in letter case or in leading zeros."""
        given, known = arrow.strings(keys), arrow.whole(self.table.column(0))
        loose_given, loose_known = (_rewritten(pc.utf8_lower(texts), _NO_LEADING_ZEROS) for texts in (given, known))
        is_near = pc.is_in(loose_known, value_set=loose_given)
        near = known.filter(is_near)
        found = near.take(pc.index_in(loose_given, value_set=loose_known.filter(is_near))).to_pylist()
        exact = set(near.to_pylist())
        return {key: other for key, other in zip(keys, found, strict=True) if other and key not in exact}

    def _in_order(self, rewrites: _Rewrites) -> tuple[ArrowArray, ArrowArray | None]:
        """The keys in one spelling, sorted. Also each one's row, where the new spelling may have changed the order."""
        if rewrites not in self._by_rewrites:
            known = _rewritten(arrow.whole(self.table.column(0)), rewrites)
            order = pc.sort_indices(known).cast(pa.int64()) if rewrites else None
            self._by_rewrites[rewrites] = known if order is None else known.take(order), order
        return self._by_rewrites[rewrites]

    @cached_property
    def _by_number(self) -> tuple[int, Values] | None:
        """An index for keys that are integers without large gaps: the lowest key, and from it on each row or -1."""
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
    def has_dates(self) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.table.column(0), _DATE)).as_py())


def join(rows: EntryRows, lookup: Lookup, position: int, entry: Entry) -> None:
    place = entry_name(position)
    names = [rows.require(name, place, " to join on") for name in entry.on]
    for name in filter(rows.find, lookup.added):
        unnamed = " Without a header, name the columns with source.names, in [source] or there." * name.isdigit()
        raise EntryError(
            f"{place}: both {rows.faults.file} and the joined table have a column {quoted(name)}.\n"
            f"Add it to `on`, or leave the joined one out with source = {{ ignore = {quoted(name)} }} in the entry."
            + unnamed
        )
    keys = lookup.on_its_clock([rows.key(name) for name in names], rows.source.timezone)
    if entry.as_of:
        times, is_zoned = _times(list(map(str, rows.source.time)), rows, place)
        if times.dtype.kind == "M" and is_zoned != bool(getattr(lookup.table[AS_OF].type, "tz", None)):
            times = (to_local if is_zoned else from_local)(times, rows.source.timezone)
        places = lookup.rows_as_of(keys, times, entry.within, rows.source.timezone, place).cast(pa.int32())
    else:
        places = lookup.rows_of(keys, place).cast(pa.int32())
    for name in lookup.added:
        column = pa.DictionaryArray.from_arrays(places, arrow.whole(lookup.table[name]), safe=False)
        rows.put(name, column, lookup.kinds.get(name))

    unmatched, first = np.flatnonzero(arrow.is_null(places) & rows.kept), None
    if len(unmatched):
        sampled = arrow.from_numpy(unmatched[:: math.ceil(len(unmatched) / _SAMPLED_KEYS)])
        texts = key_text([arrow.whole(column.take(sampled)) for column in keys], place).to_pylist() if keys else [""]
        when = [f"the time {str(times[unmatched[0]]).removesuffix('.000000')}"] if entry.as_of else []
        first = "no key" if texts[0] is None else " and ".join(filter(None, [told_key(names, texts[0]), *when]))
        rows.unmatched_keys[position] = texts
    rows.joins[position] = int(np.count_nonzero(rows.kept)), len(unmatched), first


def _has_floats(keys: Sequence[ArrowArray]) -> bool:
    return any(kind_of(key.type).startswith(("float32", "number", "decimal")) for key in keys)


def _rewritten(keys: ArrowArray, rewrites: _Rewrites) -> ArrowArray:
    for pattern, replacement in rewrites:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    return keys


def key_text(columns: Sequence[ArrowArray], place: str) -> ArrowArray:
    """Each row's key as text, or a null where any part is missing. A single column gives a dictionary array."""
    parts = []
    for column in columns:
        encoded = column if pa.types.is_dictionary(column.type) else _comparable(column, place).dictionary_encode()
        names = as_text(_comparable(encoded.dictionary, place))
        parts.append(pa.DictionaryArray.from_arrays(encoded.indices, names, safe=False))
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*map(arrow.whole, parts), arrow.strings([ITEM_SEPARATOR])[0])


def _comparable(column: ArrowArray, place: str) -> ArrowArray:
    """Cast a key column to a type whose text matches by value: a date gets the spelling of its midnight."""
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        raise EntryError(f"{place}: a key holds values of type {column.type}.\nJoin on text, numbers or dates.")
    if pa.types.is_decimal(column.type):
        return read_as(column, "number" if column.type.scale else "text", Source())[0]
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us"))
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def told_key(names: Sequence[str], key: str) -> str:
    return ", ".join(f"{name} = {shown(part)}" for name, part in zip(names, key.split(ITEM_SEPARATOR), strict=False))
