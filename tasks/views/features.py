"""The parsed blocks of all files, seen as one array for each field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps, ranges, steps
from batchloom.core.kernels.resident import Resident, ResidentCsr
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, index_dtype
from batchloom.core.kernels.stretches import Stretch
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import Field
from batchloom.storage.arrays import Array
from batchloom.storage.cache.matrix import Matrix
from batchloom.storage.groups import CsrArray
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Mapping, Readable, Take, bytes_per_row, matrix_mapping, sparse_pieces
from batchloom.tasks.views.codes import columns_by_array
from batchloom.tasks.views.fields import Fields


class Parsed:
    """Features without names, in one type."""

    def __init__(self, context: Context) -> None:
        schema = context.schema
        self.shape: tuple[int, ...] = (schema.rows, *schema.shape)
        self.dtype = np.dtype(schema.dtype)
        self._sparse, self._index_base = schema.sparse, schema.index_base
        self._blocks = context.table.examples()
        self._offsets = offsets_of([len(block) for block in self._blocks])
        if not schema.sparse:
            self._dense = Matrix.joined(self._blocks)
        else:
            self._indptr = context.catalog.array("indptr")
            self._indptr_fits = 2 * len(self._indptr) * self._indptr.row_bytes <= context.executor.here.memory

    @property
    def chunk_starts(self) -> Index:
        return self._dense.chunk_starts

    def read(self, start: int, stop: int) -> Rows:
        if not self._sparse:
            return self._dense.read(start, stop)
        pieces = overlaps(self._offsets, start, stop)
        return concatenate([self._read_sparse(self._blocks[number], low, high) for number, low, high in pieces])

    def mapping(self) -> Mapping | None:
        if not self._sparse:
            return matrix_mapping(self._dense, self.dtype)
        blocks = self._blocks
        if len({(block.data.dtype, block.indices.dtype) for block in blocks}) > 1 or not self._indptr_fits:
            return None

        def take_from(data: list[Values], indices: list[Values]) -> Take:
            rows = ResidentCsr(Resident(data), Resident(indices), self._indptr.read(), self.shape[1])
            return lambda ids: self._in_one_form(rows(ids))

        return Mapping([[block.data for block in blocks], [block.indices for block in blocks]], take_from)

    def _read_sparse(self, block: CsrArray, start: int, stop: int) -> Csr:
        return self._in_one_form(block.read(start, stop))

    def _in_one_form(self, rows: Csr) -> Csr:
        rows.indices[:] -= self._index_base
        indices = rows.indices.astype(index_dtype(self.shape[1]), copy=False)
        return replace(rows, data=rows.data.astype(self.dtype, copy=False), indices=indices, width=self.shape[1])


class Slots:
    """Named columns in the slots of their `Encoding`: in one order and one type, and not yet filled or scaled."""

    def __init__(self, context: Context, fields: Fields, encoding: Encoding) -> None:
        self._encoding = encoding
        self._numbers = context.table.numbers(encoding.numbers, encoding.number_slots, encoding.slot_count)
        self._dates = {
            name: context.catalog.array(f"dates/{context.schema.layout.dates.index(name)}")
            for name, rule in encoding.own_rules.items()
            if rule.encode == "calendar"
        }
        self._codes = stored_codes(context, fields, encoding.columns)
        self.shape: tuple[int, ...] = self._numbers.shape
        self.dtype = encoding.slot_dtype(self._numbers.dtype)

    @property
    def chunk_starts(self) -> Index:
        others: list[Readable] = [*(array for array, _ in self._codes), *self._dates.values()]
        return (self._numbers if self._numbers.pieces or not others else others[0]).chunk_starts

    def read(self, start: int, stop: int) -> Values:
        rows = self._numbers.read(start, stop, np.empty((stop - start, self.shape[1]), self.dtype))
        for array, places in self._codes:
            codes = array.read(start, stop)
            for name, place in places.items():
                self._encoding.put_codes(rows, name, codes[:, place])
        for name, dates in self._dates.items():
            self._encoding.put_dates(rows, name, dates.read(start, stop))
        return self._encoding.finish(rows)

    def pieces(self) -> list[tuple[Readable, Sequence[Stretch]]]:
        """Where the slots are parsed numbers as they stand, and those lie in several arrays side by side."""
        lanes = [] if self._codes or self._dates or self._encoding.has_finishing_steps else self._numbers.lanes()
        return [(Matrix.joined(arrays), stretches) for arrays, stretches in lanes if len(lanes) > 1]

    def mapping(self) -> Mapping | None:
        """Where the slots are made of parsed numbers alone."""
        if self._codes or self._dates or (mapping := matrix_mapping(self._numbers, self.dtype)) is None:
            return None
        if not self._encoding.has_finishing_steps:
            return mapping
        return mapping.then(lambda numbers: lambda ids: self._encoding.finish(dense(numbers(ids))))


@dataclass(frozen=True)
class _WithValues:
    """Sparse rows with other values in their entries."""

    rows: Readable
    values: Array
    indptr: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    @property
    def chunk_starts(self) -> Index:
        return self.indptr.chunk_starts

    def read(self, start: int, stop: int) -> Csr:
        rows, first = cast(Csr, self.rows.read(start, stop)), int(self.indptr.read(start, start + 1)[0])
        return replace(rows, data=self.values.read(first, first + len(rows.data)))


def stored_codes(context: Context, fields: Fields, columns: Sequence[str]) -> list[tuple[Matrix, dict[str, slice]]]:
    """The arrays that `encode` has for these columns, with their places in a row."""
    found = []
    for path, places in columns_by_array(fields.rules, fields.vocabularies.columns).items():
        if own := {name: places[name] for name in columns if name in places}:
            pieces = range(len(fields.vocabularies.pieces) - 1)
            found.append((Matrix.joined([context.entries["encode"].array(f"{path}/{piece}") for piece in pieces]), own))
    return found


def observed(context: Context, fields: Fields, field: Field) -> Readable:
    encoding = fields.encoding(field)
    return Parsed(context) if encoding is None else Slots(context, fields, encoding)


def filled(context: Context, fields: Fields, field: Field) -> Readable:
    """With missing values filled forward, where that is asked for."""
    entry = context.entries.get("fill")
    if entry is None or field.name not in entry:
        if field.kind == "codes":
            ((array, places),) = stored_codes(context, fields, field.columns)
            if [place.start for place in places.values()] == list(range(array.shape[1])):
                return array
        return observed(context, fields, field)
    if context.schema.sparse:
        return _WithValues(Parsed(context), entry.array(field.name), context.catalog.array("indptr"))
    return entry.array(field.name)


def indptr_of(context: Context, field: Field) -> Array | None:
    """Where a field's parsed rows are sparse."""
    return context.catalog.array("indptr") if context.schema.sparse and field.name == "x" else None


def tiles(context: Context, rows: Readable, indptr: Array | None = None) -> list[tuple[int, int]]:
    """Ranges of about a block each, which follow from the data alone."""
    if indptr is not None:
        return ranges(sparse_pieces(indptr, context.sizes.block_bytes)[0])
    return steps(rows.shape[0], max(1, context.sizes.block_bytes // max(1, bytes_per_row(rows))))
