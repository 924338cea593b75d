"""Vocabularies as a fitted step: count a block's values, add the counts up, choose, and look values up.

Only a block's distinct values are ever handled, and they stay in Arrow's arrays.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from batchloom.core.kernels.indexing import Index, Mask, Values, distinct, offsets_of, positions_within
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.blocks import ITEM_SEPARATOR, Coded
from batchloom.core.tables.vocabulary import MISSING, UNSEEN, are_markers, in_order
from batchloom.core.transforms.column import Column

BYTES_PER_VALUE = 80  # besides its text, while a vocabulary is counted and sorted


@dataclass(frozen=True)
class Tally:
    """Distinct values, and how many train rows have each."""

    values: ArrowArray
    counts: Index

    @classmethod
    def empty(cls) -> "Tally":
        return cls(pa.chunked_array([], pa.large_string()), np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def bytes_to_fit(self) -> int:
        return int(3 * self.values.nbytes + BYTES_PER_VALUE * len(self))


@dataclass(frozen=True)
class Items:
    """What each distinct cell stands for: no value, one, or in a multi-hot column any number of them."""

    values: ArrowArray
    codes: Values
    """Cell i has the values codes[offsets[i]:offsets[i + 1]], each once."""
    offsets: Index

    @classmethod
    def of(cls, cells: ArrowArray, column: Column) -> "Items":
        cells = cells.cast(pa.large_string())
        if column.encode != "multi-hot":
            known = ~are_markers(cells, column.na_is_a_value)
            return cls(cells, np.flatnonzero(known), offsets_of(known))
        joined = pc.replace_substring(cells, column.separator, ITEM_SEPARATOR) if column.separator else cells
        lists = pc.split_pattern(joined, ITEM_SEPARATOR)
        items = pc.dictionary_encode(pc.utf8_trim_whitespace(lists.flatten()))
        count, codes = max(1, len(items.dictionary)), arrow.to_numpy(items.indices)
        owners = np.repeat(np.arange(len(cells)), arrow.to_numpy(pc.list_value_length(lists)))
        known = ~are_markers(items.dictionary, column.na_is_a_value)[codes]
        owners, codes = np.divmod(distinct((owners * count + codes)[known]), count)
        return cls(items.dictionary, codes, offsets_of(np.bincount(owners, minlength=len(cells))))

    @property
    def sizes(self) -> Index:
        return np.diff(self.offsets)


def count(cells: Coded, column: Column, is_train: Mask, is_listed: Mask) -> Tally:
    """The values of the rows that are listed, also of those that are not train rows."""
    items = Items.of(cells.values, column)

    def by_value(rows: Mask) -> Index:
        by_cell = np.bincount(cells.codes[rows & (cells.codes >= 0)], minlength=len(cells.values))
        return np.bincount(items.codes, np.repeat(by_cell, items.sizes), len(items.values)).astype(np.int64)

    listed = np.flatnonzero(by_value(is_listed))
    return Tally(items.values.take(arrow.from_numpy(listed)), by_value(is_train)[listed])


def add(total: Tally, more: Tally) -> Tally:
    """It costs the memory of the smaller one, since the total is neither copied nor hashed."""
    places = places_in(total.values, more.values)
    counts, new = total.counts.copy(), np.flatnonzero(places < 0)
    counts[places[places >= 0]] += more.counts[places >= 0]
    values = pa.chunked_array([*total.values.chunks, more.values.take(arrow.from_numpy(new))])
    return Tally(values, np.concatenate([counts, more.counts[new]]))


def choose(tally: Tally, column: Column) -> Tally:
    """Codes go by falling count, and ties by their text. Hot columns are in the order of their values."""
    values = _in_one_piece(tally.values)
    table = pa.table([arrow.from_numpy(tally.counts), values], names=["count", "value"])
    order = arrow.to_numpy(pc.sort_indices(table, [("count", "descending"), ("value", "ascending")]))
    order = order[: np.count_nonzero(tally.counts >= column.min_count)][: column.max_size]
    if column.is_hot:
        by_text = dict(zip(values.take(arrow.from_numpy(order)).to_pylist(), order.tolist(), strict=True))
        order = np.array([by_text[text] for text in in_order(list(by_text))], np.int64)
    return Tally(values.take(arrow.from_numpy(order)), tally.counts[order])


def split_by(known: ArrowArray, tally: Tally) -> tuple[Tally, Tally]:
    """An earlier vocabulary with its values' present counts, and the values that it lacks."""
    values = _in_one_piece(tally.values)
    places, counts = places_in(known, values), np.zeros(len(known), np.int64)
    counts[places[places >= 0]] = tally.counts[places >= 0]
    return Tally(known, counts), Tally(values.filter(arrow.from_numpy(places < 0)), tally.counts[places < 0])


def joined(first: Tally, second: Tally) -> Tally:
    return Tally(pa.concat_arrays([first.values, second.values]), np.concatenate([first.counts, second.counts]))


def look_up(cells: Coded, column: Column, vocabulary: ArrowArray | None) -> Values:
    """(rows, items): each one's place in the vocabulary or its bucket, else `UNSEEN` or `MISSING`.

    A multi-hot row has its known items first, in rising order, and is never missing.
    """
    items = Items.of(cells.values, column)
    if vocabulary is None:
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, items.values.cast(pa.large_binary()).to_pylist()), np.uint64)
        places = (hashes % np.uint64(column.buckets or 1)).astype(np.int64)
    else:
        places = places_in(vocabulary, items.values)
    width, absent = (
        max(1, int(items.sizes.max(initial=0)), column.most_items),
        UNSEEN if column.encode == "multi-hot" else MISSING,
    )
    table = np.full((len(cells.values) + 1, width), absent, np.int32)
    found = places[items.codes]
    table[np.repeat(np.arange(len(cells.values)), items.sizes), positions_within(items.sizes)] = np.where(
        found < 0, UNSEEN, found
    )
    if width > 1:
        table.view(np.uint32).sort(axis=1)  # as unsigned numbers, those below 0 come last
    return table.take(cells.codes, axis=0)


def places_in(vocabulary: ArrowArray, values: ArrowArray) -> Index:
    """Of distinct values, or -1. The smaller side is hashed, so a large vocabulary needs no table."""
    if len(vocabulary) <= len(values):
        return _index_in(values, vocabulary)
    places, found = np.full(len(values), -1), _index_in(vocabulary, values)
    places[found[found >= 0]] = np.flatnonzero(found >= 0)
    return places


def _index_in(values: ArrowArray, value_set: ArrowArray) -> Index:
    found = _in_one_piece(pc.index_in(values, value_set=value_set))
    return np.where(arrow.is_null(found), -1, arrow.to_numpy(found))


def _in_one_piece(values: ArrowArray) -> ArrowArray:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
