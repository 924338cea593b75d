"""Blocks without roles at rest in the cache.

The numbers of each type lie in one matrix, row by row, as features do. So a block with roles can borrow them.
"""

from collections import UserDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.stretches import stretches_of
from batchloom.core.preprocess import ipc, spelling
from batchloom.core.preprocess.kept import KeptBlock
from batchloom.core.tables import arrow, matrix
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.blocks import Block
from batchloom.storage.arrays import CHUNK_BYTES, chunk_rows_for
from batchloom.storage.cache.borrowing import Loan
from batchloom.storage.cache.parsed import StoredBlock, store_block
from batchloom.storage.cache.scanning import Scanned, scan
from batchloom.storage.groups import Draft, Facts

_FEWEST_COLUMNS = 4  # of a matrix: fewer are copied as quickly as they are borrowed
_EXACT_INTEGERS = 2**53


def store_kept(draft: Draft, number: int, block: Block) -> Facts:
    """`written` and `parsed` have what the matrices do not. Of a column of text in a matrix, that is its spelling."""
    assert isinstance(block, KeptBlock)
    written, parsed, more = dict(block.written), dict(block.parsed), {}
    matrices = _matrices(block)
    for dtype, columns in matrices.items():
        more[dtype] = matrix.to_rows(pa.table(columns))
        for name in columns:
            if parsed.pop(name, None) is None:
                del written[name]
            else:
                written[name] = spelling.shortened(written[name], block.plain[name])
    narrowed = {name: own for name, column in written.items() if (own := _narrowed(column)) is not None}
    written |= narrowed
    more |= {which: ipc.to_bytes(own) for which, own in (("written", written), ("parsed", parsed)) if own}
    first, last = int(block.lines[0]), int(block.lines[-1])
    if last - first != len(block) - 1:
        more["lines"] = block.lines
    facts = store_block(draft, number, replace(block, x=np.empty((len(block), 0))), more)
    positions = {name: position for position, name in enumerate(block.tallies)}
    facts["matrices"] = {dtype: [positions[name] for name in columns] for dtype, columns in matrices.items()}
    facts["narrowed"] = [positions[name] for name in narrowed]
    return facts | {"tallies": list(block.tallies.items()), "line": first, "unit": block.unit, "decimal": block.decimal}


def _matrices(block: KeptBlock) -> dict[str, dict[str, ArrowArray]]:
    """The columns of each. Numbers from text are all float64, as they are as features."""
    found: dict[str, dict[str, ArrowArray]] = defaultdict(dict)
    for name, column in (block.written | block.parsed).items():
        if name in block.parsed and column.type == pa.int64() and _are_exact(arrow.to_numpy(column)):
            column = column.cast(pa.float64(), safe=False)
        is_whole = pa.types.is_integer(column.type) and not column.null_count and name not in block.parsed
        if is_whole or column.type in (pa.float32(), pa.float64()):
            found[arrow.dtype_of(column.type).name][name] = column
    return {dtype: columns for dtype, columns in found.items() if len(columns) >= _FEWEST_COLUMNS}


def _narrowed(column: ArrowArray) -> ArrowArray | None:
    """Ids and labels seldom need their 8 bytes."""
    if column.type != pa.int64() or column.null_count:
        return None
    bits = np.bitwise_or.reduce(values := arrow.to_numpy(column))
    return arrow.from_numpy(values.astype(np.min_scalar_type(bits))) if 0 <= bits < 2**32 else None


def _are_exact(integers: Values) -> bool:
    return bool(integers.min() >= -_EXACT_INTEGERS and integers.max() <= _EXACT_INTEGERS)


def put_bytes(draft: Draft, path: str, content: Values) -> None:
    draft.array(path, content.shape, np.uint8, chunk_rows=chunk_rows_for(content.shape, np.uint8, CHUNK_BYTES)).write(
        content
    )


class _OnDemand(UserDict[str, ArrowArray]):
    """A value that is a function stands for its result."""

    def __getitem__(self, name: str) -> ArrowArray:
        if callable(self.data[name]):
            self.data[name] = self.data[name]()
        return self.data[name]


@dataclass
class KeptColumns:
    """Of one stored block. A column is taken from its matrix only when it is asked for."""

    block: StoredBlock
    names: Mapping[str, str]
    """What to call each column, by the name that it has in the block."""
    asked: set[str] = field(default_factory=set)
    """The columns that were taken from a matrix. Blocks that share it take those at once, and spare a pass."""
    _scans: dict[str, Scanned] = field(default_factory=dict)

    def written(self) -> _OnDemand:
        found = dict(self._written)
        for name in self._places:
            found[name] = partial(self._text, name, found[name]) if name in found else partial(self._column, name)
        names = list(self._kinds)
        found |= {names[at]: partial(found[names[at]].cast, pa.int64()) for at in self.block.facts["narrowed"]}
        return _OnDemand({name: found[name] for name in self.names.values()})

    def parsed(self) -> _OnDemand:
        made: dict[str, Callable[[], ArrowArray]] = {
            name: partial(self._column, name, self._kinds[name] == "integer")
            for name in self._places.keys() & self._written.keys()
        }
        return _OnDemand(self._read("parsed") | made)

    def lines(self) -> Index:
        block = self.block
        return block.array("lines").read() if "lines" in block else block.facts["line"] + np.arange(len(block))

    def loans(self, wanted: Sequence[str | None]) -> list[Loan]:
        """For a row of the `wanted` columns. A matrix of which it needs less than half would slow its readers."""
        found = defaultdict(list)
        for place, name in enumerate(wanted):
            if name in self._places:
                dtype, source = self._places[name]
                found[dtype].append((place, source))
        return [
            Loan(self.block.array(dtype), self._scanned(dtype), stretches_of(*np.array(own).T))
            for dtype, own in found.items()
            if 2 * len(own) >= len(self.block.facts["matrices"][dtype])
        ]

    @cached_property
    def _kinds(self) -> dict[str, str]:
        return {self.names[name]: kind for name, (kind, *_) in self.block.facts["tallies"]}

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        names = list(self._kinds)
        matrices = self.block.facts["matrices"].items()
        return {names[position]: (dtype, at) for dtype, own in matrices for at, position in enumerate(own)}

    @cached_property
    def _written(self) -> dict[str, ArrowArray]:
        return self._read("written")

    def _read(self, which: str) -> dict[str, ArrowArray]:
        if which not in self.block:
            return {}
        table = ipc.from_bytes(self.block.array(which).read())
        return {self.names[name]: own.chunk(0) for name, own in zip(table.column_names, table.columns, strict=True)}

    def _scanned(self, dtype: str) -> Scanned:
        if dtype not in self._scans:
            wanted = [source for name, (own, source) in self._places.items() if own == dtype and name in self.asked]
            self._scans[dtype] = scan(self.block.array(dtype), wanted)
        return self._scans[dtype]

    def _numbers(self, name: str) -> Values:
        dtype, source = self._places[name]
        self.asked.add(name)
        if source not in self._scanned(dtype).columns:
            self._scans[dtype] = scan(array := self.block.array(dtype), range(array.shape[1]))
        return self._scans[dtype].columns[source]

    def _column(self, name: str, is_whole: bool = False) -> ArrowArray:
        numbers = self._numbers(name)
        column = arrow.from_numpy(numbers, np.isnan(numbers))
        return column.cast(pa.int64(), safe=False) if is_whole else column

    def _text(self, name: str, short: ArrowArray) -> ArrowArray:
        return spelling.spelt_out(short, self._numbers(name), self.block.facts["decimal"])
