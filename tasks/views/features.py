"""The parsed blocks of all files, seen as one array for each field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps, ranges, steps
from batchloom.core.kernels.resident import Resident, ResidentCsr
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, index_dtype
from batchloom.core.kernels.stretches import Stretch
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import Field
from batchloom.storage.arrays import Array
from batchloom.storage.cache.borrowing import Dense, by_piece
from batchloom.storage.groups import CsrArray
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Mapping, Readable, Take, bytes_per_row, plain_mapping, sparse_pieces
from batchloom.tasks.views.codes import columns_by_array
from batchloom.tasks.views.fields import Fields


class Parsed:
    """Features without names, in one type."""

    def __init__(self, context: Context) -> None:
        schema = context.schema
        self.shape: tuple[int, ...] = (schema.rows, *schema.shape)
        self.dtype = np.dtype(schema.dtype)
        self._sparse, self._index_base = schema.sparse, schema.index_base
        self._blocks = [block.x for parsed in context.inputs for block in parsed.blocks]
        self._offsets = offsets_of([len(block) for block in self._blocks])
        if schema.sparse:
            self._indptr = context.catalog.array("indptr")
            self._indptr_fits = 2 * len(self._indptr) * self._indptr.row_bytes <= context.executor.here.memory

    @property
    def chunk_starts(self) -> Index:
        return Joined(cast(list[Dense], self._blocks)).chunk_starts

    def read(self, start: int, stop: int) -> Rows:
        if not self._sparse:
            return _read_across(cast(list[Dense], self._blocks), self._offsets, start, stop, self)
        pieces = overlaps(self._offsets, start, stop)
        return concatenate([self._read_sparse(self._blocks[number], low, high) for number, low, high in pieces])

    def mapping(self) -> Mapping | None:
        if not self._sparse:
            return plain_mapping(cast(list[Dense], self._blocks), self.dtype)
        blocks = cast(list[CsrArray], self._blocks)
        if len({(block.data.dtype, block.indices.dtype) for block in blocks}) > 1 or not self._indptr_fits:
            return None

        def take_from(data: list[Values], indices: list[Values]) -> Take:
            rows = ResidentCsr(Resident(data), Resident(indices), self._indptr.read(), self.shape[1])
            return lambda ids: self._in_one_form(rows(ids))

        return Mapping([[block.data for block in blocks], [block.indices for block in blocks]], take_from)

    def _read_sparse(self, block: Dense | CsrArray, start: int, stop: int) -> Csr:
        return self._in_one_form(cast(CsrArray, block).read(start, stop))

    def _in_one_form(self, rows: Csr) -> Csr:
        rows.indices[:] -= self._index_base
        indices = rows.indices.astype(index_dtype(self.shape[1]), copy=False)
        return replace(rows, data=rows.data.astype(self.dtype, copy=False), indices=indices, width=self.shape[1])


class Slots:
    """Named columns in the slots of their `Encoding`: in one order and one type, and not yet filled or scaled."""

    def __init__(self, context: Context, fields: Fields, encoding: Encoding) -> None:
        inputs, self._encoding = context.inputs, encoding
        copiers = {layout: encoding.copier(layout) for layout in {parsed.layout for parsed in inputs}}
        self._blocks = [(block, copiers[parsed.layout]) for parsed in inputs for block in parsed.blocks]
        self._offsets = offsets_of([len(block) for block, _ in self._blocks])
        self._dates = {
            name: context.catalog.array(f"dates/{context.schema.layout.dates.index(name)}")
            for name, rule in encoding.own_rules.items()
            if rule.encode == "calendar"
        }
        self._codes = stored_codes(context, fields, encoding.columns)
        copier = self._blocks[0][1]
        self._read = [
            name for name, needed in (("x", copier.needs_numbers), ("target", copier.needs_targets)) if needed
        ]
        types = {block.numbers(name).dtype for name in self._read for block, _ in self._blocks}
        self.shape: tuple[int, ...] = (context.schema.rows, encoding.slot_count)
        self.dtype = encoding.slot_dtype(np.result_type(*types or [np.float32]))

    @property
    def chunk_starts(self) -> Index:
        if self._read:
            return Joined([block.numbers(self._read[0]) for block, _ in self._blocks]).chunk_starts
        arrays: list[Readable] = [*(array for array, _ in self._codes), *self._dates.values()]
        return arrays[0].chunk_starts if arrays else np.zeros(1, np.int64)

    def read(self, start: int, stop: int) -> Values:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        for number, low, high in overlaps(self._offsets, start, stop) if self._read else ():
            (block, copier), first = self._blocks[number], self._offsets[number] + low - start
            out = rows[first : first + high - low]
            if copier.changes_nothing:
                _read_into(block.numbers("x"), low, high, out)
            else:
                x, target = (
                    block.numbers(name).read(low, high) if name in self._read else None for name in ("x", "target")
                )
                copier(x, target, out)
        for array, places in self._codes:
            codes = array.read(start, stop)
            for name, place in places.items():
                self._encoding.put_codes(rows, name, codes[:, place])
        for name, dates in self._dates.items():
            self._encoding.put_dates(rows, name, dates.read(start, stop))
        return self._encoding.finish(rows)

    def pieces(self) -> list[tuple[Readable, Sequence[Stretch]]]:
        """Where the slots are the parsed numbers as they stand, and those lie in pieces."""
        as_parsed = all(copier.changes_nothing for _, copier in self._blocks) and not self._encoding.has_finishing_steps
        found = by_piece([block.numbers("x") for block, _ in self._blocks]) if as_parsed else []
        return [(Joined(arrays), stretches) for arrays, stretches in found]

    def mapping(self) -> Mapping | None:
        """Where the slots are made of one parsed array, and in the same way in every file."""
        copiers = list({id(copier): copier for _, copier in self._blocks}.values())
        if len(self._read) != 1 or self._codes or self._dates or len(copiers) > 1:
            return None
        (name,), (copier,) = self._read, copiers
        arrays = [block.numbers(name) for block, _ in self._blocks]
        if copier.changes_nothing and not self._encoding.has_finishing_steps:
            return plain_mapping(arrays, self.dtype)

        def slots(parsed: Take, ids: Index) -> Values:
            values, rows = dense(parsed(ids)), np.empty((len(ids), self.shape[1]), self.dtype)
            copier(values, values, rows)
            return self._encoding.finish(rows)

        mapping = plain_mapping(arrays, arrays[0].dtype)
        return mapping and mapping.then(lambda parsed: partial(slots, parsed))


class Joined:
    """Dense arrays, end to end."""

    def __init__(self, arrays: Sequence[Dense]) -> None:
        self._arrays = arrays
        self._offsets = offsets_of([len(array) for array in arrays])
        self.shape: tuple[int, ...] = (int(self._offsets[-1]), *arrays[0].shape[1:])
        self.dtype = np.result_type(*{array.dtype for array in arrays})

    @property
    def chunk_starts(self) -> Index:
        return np.concatenate([array.chunk_starts + at for array, at in zip(self._arrays, self._offsets, strict=False)])

    def read(self, start: int, stop: int) -> Values:
        return _read_across(self._arrays, self._offsets, start, stop, self)

    def mapping(self) -> Mapping | None:
        return plain_mapping(self._arrays, self.dtype)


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


def stored_codes(context: Context, fields: Fields, columns: Sequence[str]) -> list[tuple[Joined, dict[str, slice]]]:
    """The arrays that `encode` has for these columns, with their places in a row."""
    found = []
    for path, places in columns_by_array(fields.rules, fields.vocabularies.columns).items():
        if own := {name: places[name] for name in columns if name in places}:
            pieces = range(len(fields.vocabularies.pieces) - 1)
            found.append((Joined([context.entries["encode"].array(f"{path}/{piece}") for piece in pieces]), own))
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


def _read_across(arrays: Sequence[Dense], offsets: Index, start: int, stop: int, like: Readable) -> Values:
    rows = np.empty((stop - start, *like.shape[1:]), like.dtype)
    for number, low, high in overlaps(offsets, start, stop):
        first = offsets[number] + low - start
        _read_into(arrays[number], low, high, rows[first : first + high - low])
    return rows


def _read_into(array: Dense, start: int, stop: int, out: Values) -> None:
    if array.dtype == out.dtype:
        array.read(start, stop, out)
    else:
        out[:] = array.read(start, stop)
