"""From a column's cells to its codes: which values a cell stands for, which are chosen, and where each one is.

Only distinct values are ever handled, and they stay in Arrow's arrays.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.blocks import ITEM_SEPARATOR, Coded
from batchloom.core.columns.vocabulary import MISSING, UNSEEN, are_markers, in_order, moment
from batchloom.core.kernels.indexing import Index, Mask, Values, distinct, offsets_of, positions_within, stable_order
from batchloom.core.transforms.column import Column
from batchloom.core.transforms.dictionary import text_order
from batchloom.core.transforms.encoding import FIRST_CODE


@dataclass(frozen=True)
class Items:
    """What each distinct cell stands for: no value, one, or in a multi-hot column any number of them."""

    values: ArrowArray
    is_known: Mask
    """For each value, False if it is a marker for a missing one."""
    codes: Values | None = None
    offsets: Index | None = None
    """Cell i has the values codes[offsets[i]:offsets[i + 1]], each once. None where cell i is just value i."""

    @classmethod
    def of(cls, cells: ArrowArray, column: Column) -> "Items":
        cells = cells.cast(pa.large_string())
        if column.encode != "multi-hot":
            return cls(cells, ~are_markers(cells, column.na_is_a_value))
        joined = pc.replace_substring(cells, column.separator, ITEM_SEPARATOR) if column.separator else cells
        lists = pc.split_pattern(joined, ITEM_SEPARATOR)
        items = pc.dictionary_encode(pc.utf8_trim_whitespace(lists.flatten()))
        count, codes = max(1, len(items.dictionary)), arrow.to_numpy(items.indices)
        owners = np.repeat(np.arange(len(cells)), arrow.to_numpy(pc.list_value_length(lists)))
        known = ~are_markers(items.dictionary, column.na_is_a_value)
        owners, codes = np.divmod(distinct((owners * count + codes)[known[codes]]), count)
        return cls(items.dictionary, known, codes, offsets_of(np.bincount(owners, minlength=len(cells))))

    @property
    def most(self) -> int:
        """The most items in one cell, and at least 1."""
        return 1 if self.offsets is None else int(np.diff(self.offsets).max(initial=1))

    def used_by(self, cells: Values) -> Mask:
        """For each value, whether one of `cells` has it."""
        is_used = np.zeros(len(self.values if self.offsets is None else self.offsets[1:]) + 1, bool)
        is_used[cells] = True
        if self.codes is None or self.offsets is None:
            return is_used[:-1]
        return np.bincount(self.codes[np.repeat(is_used[:-1], np.diff(self.offsets))], minlength=len(self.values)) > 0

    def by_cell(self, by_value: Values, column: Column) -> Values:
        """Lay numbers `by_value` out as (cells, items). The extra last cell is empty: `MISSING`, or an empty set."""
        if self.codes is None or self.offsets is None:
            table = np.append(by_value.astype(np.int32, copy=False), np.int32(MISSING))[:, None]
            table[np.flatnonzero(~self.is_known)] = MISSING
        else:
            sizes = np.diff(self.offsets)
            table = np.full((len(sizes) + 1, max(self.most, column.most_items)), UNSEEN, np.int32)
            table[np.repeat(np.arange(len(sizes)), sizes), positions_within(sizes)] = by_value[self.codes]
        return table


def choose(values: ArrowArray, counts: Index, among: Index, most: int | None, is_hot: bool) -> Index:
    """Choose a vocabulary: the `most` commonest values, ties by their text. A hot column's is sorted by value."""
    order = among[text_order(values.take(arrow.from_numpy(among)))]
    counts = counts.take(order)
    order = order[stable_order(counts.max(initial=0) - counts)][:most]
    if is_hot:
        by_text = dict(zip(values.take(arrow.from_numpy(order)).to_pylist(), order.tolist(), strict=True))
        order = np.array([by_text[text] for text in in_order(list(by_text))], np.int64)
    return order


def look_up(cells: Coded, column: Column, vocabulary: ArrowArray | None) -> Values:
    """Each row's codes, as (rows, items). A hot column has places in the vocabulary, `UNSEEN` and `MISSING` instead."""
    items = Items.of(cells.values, column)
    if vocabulary is None:
        texts = items.values.cast(pa.large_binary()).to_pylist()
        texts = [moment(text.decode()).encode() for text in texts] if column.hashes_moments else texts
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64)
        places = (hashes % np.uint64(column.buckets or 1)).astype(np.int64)
    else:
        places = places_in(vocabulary, items.values)
    table = items.by_cell(np.where(places < 0, UNSEEN, places), column)
    return known_first(as_codes(table, column)).take(cells.codes, axis=0)


def as_codes(places: Values, column: Column) -> Values:
    """Turn places in the vocabulary into codes: `MISSING` becomes 0 and `UNSEEN` 1. A hot column keeps its places."""
    return np.where(places < 0, ~places, places + FIRST_CODE[str(column.encode)]) if column.is_coded else places


def known_first(places: Values) -> Values:
    """Sort each row in place, so that its known items come first, in rising order."""
    if places.shape[1] > 1:
        places.view(f"u{places.itemsize}").sort(axis=1)  # as unsigned numbers, those below 0 come last
    return places


def places_in(vocabulary: ArrowArray, values: ArrowArray) -> Index:
    """Each distinct value's place in the vocabulary, or -1. Only the smaller side is hashed, to spare memory."""
    if len(vocabulary) <= len(values):
        return _index_in(values, vocabulary)
    places, found = np.full(len(values), -1), _index_in(vocabulary, values)
    places[found[found >= 0]] = np.flatnonzero(found >= 0)
    return places


def _index_in(values: ArrowArray, value_set: ArrowArray) -> Index:
    found = pc.index_in(values, value_set=value_set)
    return np.where(arrow.is_null(found), -1, arrow.to_numpy(found))
