"""A hash of each parsed row, by which it is known again in a file that was written anew."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xxhash

from batchloom.core.kernels.indexing import TILE, Values, offsets_of, overlaps, steps
from batchloom.core.kernels.randomness import Keys, random_keys, stream
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.core.tables.blocks import Layout
from batchloom.core.tables.names import column_key
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.cache.table import Cells, Table
from batchloom.tasks.context import Context
from batchloom.tasks.plans.plan import Plan, joined
from batchloom.tasks.plans.planner import Planner

_BLOCKS_HELD_BY_A_TASK = 6
# In a digest, evenly spaced stretches stand for all the rows: one row more or less shifts every stretch after it.
_STRETCHES, _MOST_ROWS = 8, 256


@dataclass(frozen=True)
class Stretch:
    """Rows of a table of one span, which is all that a task is sent."""

    table: Table
    layout: Layout
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def within(self, blocks: Sequence[tuple[int, StoredBlock]]) -> Iterator[tuple[int, StoredBlock, slice]]:
        for number, low, high in overlaps(offsets_of([len(block) for _, block in blocks]), self.start, self.stop):
            yield *blocks[number], slice(low, high)


def stretches_of(table: Table, layout: Layout, start: int, stop: int) -> Iterator[Stretch]:
    """None is longer than a block."""
    for number, low, high in overlaps(np.array(table.offsets), start, stop):
        own = Table([table.spans[number]])
        for first, last in steps(high - low, max(len(block) for _, block in own.blocks())):
            yield Stretch(own, layout, low + first, low + last)


def row_hashes(context: Context, planner: Planner, stretches: list[Stretch]) -> Plan:
    held = _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    return planner.hold(
        joined(planner.of_data("comparing", partial(_hashes, context.schema.time_format), stretches, held)[0])
    )


def row_digest(context: Context, rows: int | None = None) -> str:
    """Of the source's first `rows` rows, or of all, however they are divided into files and blocks.

    It tells appended rows from rearranged ones, which the bytes of a file that was written anew cannot.
    """
    table = Table.of(parsed for parsed in context.files if parsed.subset == "train")
    rows = len(table) if rows is None else min(rows, len(table))
    length, state = min(-(-rows // _STRETCHES), _MOST_ROWS), xxhash.xxh3_128(str(rows).encode())
    for start in np.linspace(0, rows - length, _STRETCHES).astype(np.int64).tolist():
        for stretch in stretches_of(table, context.files[0].layout, start, start + length):
            state.update(_hashes(context.schema.time_format, stretch)[0].tobytes())
    return state.hexdigest()


def _hashes(reading: str | None, rows: Stretch) -> list[Keys]:
    """A sum over the row's values, each keyed by its column's name. Nothing in it depends on the block."""
    table, layout = rows.table, rows.layout
    names = list(dict.fromkeys((*layout.numbers, *layout.targets)))
    keys = np.array([xxhash.xxh3_64_intdigest(column_key(name).encode()) for name in names], np.uint64)
    hashes = _of_numbers(table.numbers(names).read(rows.start, rows.stop), keys)
    examples = rows.within(table.blocks(lambda block: 0 not in block.x.shape[1:]))
    hashes += np.concatenate([_of_examples(block.x.read(own.start, own.stop)) for _, block, own in examples])
    if layout.time:
        hashes += np.concatenate(
            [
                _of_times(block, layout.time_key, reading, own)
                for _, block, own in rows.within(table.times(layout.time_key))
            ]
        )
    for name in {*filter(None, [layout.label, layout.series_key]), *layout.categorical, *layout.carried}:
        blocks = rows.within([(cells.start, cells.block) for cells in table.cells(name)])
        values = np.concatenate([_of_cells(Cells(block, name, start), own) for start, block, own in blocks])
        hashes += random_keys(stream(0, column_key(name)), values)
    # The values of a row that a `where` left out are nobody's concern.
    left_out = [
        own.array("left_out_by").read()[part] > 0 if "left_out_by" in own else np.zeros(part.stop - part.start, bool)
        for _, own, part in rows.within(table.blocks())
    ]
    return [np.where(np.concatenate(left_out), np.uint64(0), hashes)]


def _of_examples(rows: Rows) -> Keys:
    if isinstance(rows, Csr):
        sums = np.zeros(len(rows.data) + 1, np.uint64)
        np.cumsum(random_keys(random_keys(stream(0, "x"), rows.indices), _bits(rows.data)), out=sums[1:])
        return np.diff(sums[rows.indptr])
    rows = rows.reshape(len(rows), rows.size // len(rows))
    return _of_numbers(rows, random_keys(stream(0, "x"), np.arange(rows.shape[1])))


def _of_numbers(rows: Values, keys: Keys) -> Keys:
    tiles = steps(len(rows), max(1, TILE // max(1, rows.shape[1])))
    return np.concatenate([random_keys(keys, _bits(rows[start:stop])).sum(axis=1) for start, stop in tiles])


def _of_times(block: StoredBlock, name: str, reading: str | None, rows: slice) -> Keys:
    if not (readings := block.readings(name)):
        return np.zeros(rows.stop - rows.start, np.uint64)
    time = readings[reading if reading in readings else next(iter(readings))].read(rows.start, rows.stop)
    hashes = random_keys(stream(0, "time"), time.view(np.int64) if time.dtype.kind == "M" else _bits(time))
    return np.where(np.isnan(time), np.uint64(0), hashes)


def _of_cells(cells: Cells, rows: slice) -> Keys:
    from batchloom.core.tables import arrow

    if (cells.block.find("typed", cells.name) or "").startswith("numbers"):
        numbers = cells.block.array(cells.block.find("typed", cells.name)).read(rows.start, rows.stop)[:, 0]
        return np.where(np.isnan(numbers), np.uint64(0), _bits(numbers) + np.uint64(1))
    text = cells.read()
    used, places = np.unique(text.codes[rows], return_inverse=True)
    values = text.values.take(arrow.from_numpy(used[used >= 0])).to_pylist()
    hashes = np.array([*map(xxhash.xxh3_64_intdigest, map(str.encode, values)), 0], np.uint64)
    return np.asarray(hashes[places - (used[0] < 0)])


def _bits(values: Values) -> Keys:
    """A NaN has many bit patterns."""
    return np.where(np.isnan(values), np.nan, values.astype(np.float64)).view(np.uint64)
