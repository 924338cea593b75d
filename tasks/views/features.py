"""The parsed blocks of all files, seen as one array of raw features and one of targets."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, cut_by_weight, offsets_of, overlaps, ranges, steps
from batchloom.core.kernels.rows import Csr, Rows, concatenate, index_dtype
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.vocabulary import codes_in
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.storage.groups import CsrArray
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Schema
from batchloom.tasks.mover.rows import Readable, bytes_per_row, sparse_weights


class Features:
    """Encoded, in one column order and one type, and not yet filled or scaled."""

    def __init__(self, inputs: list[ParsedInput], schema: Schema) -> None:
        self.shape: tuple[int, ...] = (schema.rows, *schema.shape)
        self.dtype = np.dtype(schema.dtype)
        self._sparse, self._index_base = schema.sparse, schema.index_base
        self._encoding = schema.encoding
        self._blocks = [(block, number) for number, parsed in enumerate(inputs) for block in parsed.blocks]
        self._offsets = offsets_of([len(block) for block, _ in self._blocks])
        self._layouts = [parsed.layout for parsed in inputs]
        by_layout = {layout: self._encoding and self._encoding.encoder(layout) for layout in set(self._layouts)}
        self._encoders = [by_layout[layout] for layout in self._layouts]

    @property
    def chunk_starts(self) -> Index:
        return Joined([block.array("x") for block, _ in self._blocks]).chunk_starts

    def read(self, start: int, stop: int) -> Rows:
        pieces = overlaps(self._offsets, start, stop)
        if self._sparse:
            return concatenate([self._read_sparse(self._blocks[number][0], low, high) for number, low, high in pieces])
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for number, low, high in pieces:
            first = self._offsets[number] + low - start
            self._read_dense(*self._blocks[number], low, high, rows[first : first + high - low])
        return rows

    def _read_sparse(self, block: StoredBlock, start: int, stop: int) -> Csr:
        assert isinstance(block.x, CsrArray)
        rows = block.x.read(start, stop)
        rows.indices[:] -= self._index_base
        indices = rows.indices.astype(index_dtype(self.shape[1]), copy=False)
        return replace(rows, data=rows.data.astype(self.dtype, copy=False), indices=indices, width=self.shape[1])

    def _read_dense(self, block: StoredBlock, input_number: int, start: int, stop: int, out: Values) -> None:
        x, encoder = block.array("x"), self._encoders[input_number]
        if not encoder or encoder.changes_nothing:
            if x.dtype == self.dtype:
                x.read(start, stop, out)
            else:
                out[:] = x.read(start, stop)
            return
        codes = {}
        for name, vocabulary in encoder.encoding.vocabularies.items():
            column = f"category{find_columns([name], self._layouts[input_number].categorical)[0]}"
            table = codes_in(vocabulary, block.values(column).to_pylist())
            codes[name] = table[block.array(f"{column}/codes").read(start, stop)]
        target = block.array("target").read(start, stop) if encoder.needs_target else None
        encoder(x.read(start, stop), target, codes, out)


class Joined:
    """Dense arrays, end to end."""

    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays
        self._offsets = offsets_of([len(array) for array in arrays])
        self.shape: tuple[int, ...] = (int(self._offsets[-1]), *arrays[0].shape[1:])
        self.dtype = np.result_type(*{array.dtype for array in arrays})
        self.block_ranges = ranges(self._offsets)

    @property
    def chunk_starts(self) -> Index:
        return np.concatenate([array.chunk_starts + at for array, at in zip(self._arrays, self._offsets, strict=False)])

    def read(self, start: int, stop: int) -> Values:
        pieces = overlaps(self._offsets, start, stop)
        return np.concatenate([self._arrays[number].read(low, high) for number, low, high in pieces], dtype=self.dtype)


def targets_of(inputs: list[ParsedInput]) -> Joined:
    return Joined([block.array("target") for parsed in inputs for block in parsed.blocks])


def observed_features(context: Context) -> Features:
    return Features(context.inputs, context.schema)


def tiles(context: Context, rows: Readable, indptr: Index | None = None) -> list[tuple[int, int]]:
    """Ranges of about a block each, which follow from the data alone."""
    if indptr is not None:
        return ranges(cut_by_weight(sparse_weights(indptr), context.sizes.block_bytes))
    return steps(rows.shape[0], max(1, context.sizes.block_bytes // bytes_per_row(rows)))


def filled_features(context: Context) -> Readable:
    """With missing values filled forward, where that is asked for."""
    entry = context.entries.get("fill")
    if entry is None or "x" not in entry:
        return observed_features(context)
    if context.schema.sparse:
        return _WithValues(observed_features(context), entry.array("x"), context.catalog.array("indptr"))
    return entry.array("x")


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
