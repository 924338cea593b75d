"""Read every field of a pool into one buffer, and settle the order in which its examples leave."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, pairwise
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps
from batchloom.core.kernels.rows import Csr
from batchloom.reading.loader.cutting import Cut, Gather, Host
from batchloom.reading.loader.epoch import Epoch, Pool, mix_batches, mix_examples
from batchloom.reading.loader.timelines import Read, Start, Timelines
from batchloom.reading.version import Part, Version, explained
from batchloom.reading.windows import windows_of
from batchloom.storage.arrays import Array
from batchloom.storage.groups import CsrArray

Span: TypeAlias = tuple[int, int, int]
"""A worker, and a range of its rows."""
Layout: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]

_SHARE_FOR_POOLS = 4  # of the loader's memory, for those beyond the two that it always has
_SHARE_FOR_A_RUN = 32
_CHUNKS_UNDER_A_BLOCK = 3  # of a timeline
_ALIGNMENT = 64
_LOCKS = 256
# Names that no field can have.
_ORDER, _START, _OFFSETS = "\0order", "\0start", "\0offsets"
_INDPTR, _DATA, _INDICES = "\0indptr", "\0data", "\0indices"


@dataclass(frozen=True)
class Source:
    """What a loader reads, and within how much memory."""

    version: Version
    parts: list[Part]
    dense: bool
    memory: int


class Held(NamedTuple):
    """A pool in memory, from which batches can be cut without reading any more."""

    cuts: dict[str, Cut]
    edges: list[int]
    batches_in_a_run: int


class PoolReader:
    """For one pass. Its buffers take turns, so pool i is good only until pool `i + ahead + 1` is read."""

    def __init__(self, source: Source, epoch: Epoch, place: Host, start: Start, most_ahead: int) -> None:
        self._version, self._epoch, self._place, self._start = source.version, epoch, place, start
        parts, memory, blocks = source.parts, source.memory, epoch.blocks
        self._windows = windows = windows_of(source.version, parts[0].fields)
        arrays = _arrays_of(parts, is_windowed=bool(windows))
        self._fields = [name for name in ("x", *parts[0].companions) if name in arrays]
        self._dense_shape = source.version.example_shape if source.dense else None
        self._width = x.width if isinstance(x := parts[0].features, CsrArray) else 0

        examples = max(1, sum(map(len, parts)))
        unit_rows = examples / max(1, blocks.workers[-1])
        block_rows = unit_rows * np.diff(blocks.bounds).max(initial=0)
        row_bytes = sum(len(array) * array.row_bytes for array in chain(*arrays.values())) // examples + 8
        under_a_block = _CHUNKS_UNDER_A_BLOCK * sum(field.chunk_bytes for field in windows.values())
        pool_bytes = 1 + int(blocks.per_pool * (block_rows * row_bytes + under_a_block))
        self.ahead = min(most_ahead, 1 + memory // _SHARE_FOR_POOLS // pool_bytes)
        self._buffers: list[Values] = [np.empty(0, np.uint8)] * (self.ahead + 1)

        example_bytes = row_bytes + sum(field.window_bytes for field in windows.values())
        example_bytes += self._width * x.dtype.itemsize * source.dense
        self.batch_bytes = example_bytes * unit_rows * epoch.units_per_step
        self._step_bytes = int(row_bytes * unit_rows * epoch.units_per_step)  # a pool may have one more than the last
        self._most_run_bytes = memory // _SHARE_FOR_A_RUN
        self._timelines = Timelines(windows, memory // 2, len(self._buffers), start)

        memory -= (self.ahead - 1) * pool_bytes + memory // 2 * bool(windows)
        # Any other chunk lies in one block, or in two.
        long = {name for name in arrays if arrays[name][0].chunk_rows > 1.5 * block_rows} | {_OFFSETS}
        cached = [name for name in arrays if name in long - {_DATA, _INDICES}]
        self._arrays = {name: _ChunkCache(arrays[name], 0) for name in arrays}
        # They share the memory equally, and what a narrow array leaves goes to the wider ones.
        for done, name in enumerate(sorted(cached, key=lambda name: arrays[name][0].row_bytes)):
            self._arrays[name] = _ChunkCache(arrays[name], memory // (len(cached) - done))
            memory -= self._arrays[name].slots.nbytes

    def read(self, turn: int, pool: Pool, wanted: range) -> Held:
        with explained(self._version.store, self._version.name):
            spans = [span for low, high in pool.ranges for span in overlaps(self._epoch.blocks.workers, low, high)]
            spans, batch_sizes = self._through(_OFFSETS, spans) if _OFFSETS in self._arrays else (spans, None)
            entries, row_sizes = self._through(_INDPTR, spans) if _INDPTR in self._arrays else ([], None)
            count = sum(high - low for _, low, high in spans)
            # Examples are mixed while the first arrays are read. Balanced batches need their labels first.
            mix = cache(partial(mix_examples, self._epoch, pool, count))
            meanwhile = mix if batch_sizes is None else None
            starts = self._values(_START, spans, meanwhile) if self._windows else np.empty(0, np.int64)
            chunks = self._timelines.chunks_for(starts)

            stored = dict.fromkeys(self._fields, spans) | dict.fromkeys((_DATA, _INDICES) * bool(entries), entries)
            # The order of the rows, and for each field with windows that of their first rows.
            layouts: dict[str, Layout] = {_ORDER: ((1 + len(self._windows), count), np.dtype(np.int64))}
            layouts |= {name: self._windows[name].layout(chunks[name]) for name in chunks}
            layouts |= {name: self._arrays[name].layout(stored[name]) for name in stored}
            arrays, gathered = self._carve(turn, layouts)
            reading = self._start(
                chain(
                    *(self._arrays[name].reads(stored[name], arrays[name]) for name in stored),
                    *(self._windows[name].reads(chunks[name], arrays[name]) for name in chunks),
                )
            )
            if batch_sizes is None:
                mixed, edges = mix()
            else:
                list(reading)
                mixed, edges = mix_batches(self._epoch, pool, batch_sizes, arrays["label"])
            order, *firsts = arrays[_ORDER][:, : len(mixed)]
            order[:] = mixed
            cuts = self._timelines.cuts(chunks, arrays, starts, order, firsts)
            list(reading)

        if row_sizes is not None:
            rows = Csr(arrays[_DATA], arrays[_INDICES], offsets_of(row_sizes), self._width)
            cuts["x"] = partial(self._cut_sparse, rows.to_scipy(), order)
        cuts |= {name: Gather(arrays[name], order, arrays[name].shape[1:]) for name in self._fields}
        run_bytes = min(self._most_run_bytes, math.inf if self._timelines.is_on_disk else self._place.run_bytes)
        edges = edges[max(0, wanted.start - pool.steps.start) : wanted.stop - pool.steps.start + 1]
        return Held(self._place.hold(cuts, gathered), edges, max(1, round(run_bytes / self.batch_bytes)))

    def _values(self, name: str, spans: list[Span], meanwhile: Callable[[], object] | None = None) -> Values:
        values = np.empty(*self._arrays[name].layout(spans))
        reading = self._start(self._arrays[name].reads(spans, values))
        if meanwhile:
            meanwhile()
        list(reading)
        return values

    def _through(self, name: str, spans: list[Span]) -> tuple[list[Span], Index]:
        """From spans of batches to their rows, or of rows to their entries, by an array of offsets. Also the sizes."""
        values = self._values(name, [(worker, low, high + 1) for worker, low, high in spans])
        offsets = np.split(values, np.cumsum([high + 1 - low for _, low, high in spans])[:-1])
        inner = [(span[0], int(edges[0]), int(edges[-1])) for span, edges in zip(spans, offsets, strict=True)]
        return inner, np.concatenate([np.diff(edges) for edges in offsets])

    def _carve(self, turn: int, layouts: dict[str, Layout]) -> tuple[dict[str, Values], Values]:
        """The arrays, and the part of the buffer that holds all but the entries of sparse rows."""
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values()]
        starts = offsets_of([size + -size % _ALIGNMENT for size in sizes]).tolist()
        # Fresh memory costs a page fault for each page, which is as much as reading into it.
        if len(self._buffers[slot := turn % len(self._buffers)]) < starts[-1]:
            self._buffers[slot] = self._place.buffer(starts[-1] + max(starts[-1] // 8, self._step_bytes))
        buffer = self._buffers[slot]
        arrays = {
            name: np.frombuffer(buffer.data, dtype, math.prod(shape), start).reshape(shape)
            for (name, (shape, dtype)), start in zip(layouts.items(), starts, strict=False)
        }
        return arrays, buffer[: starts[-3 if _DATA in layouts else -1]]

    def _cut_sparse(self, matrix: Any, order: Index, edges: list[int]) -> list[Any]:
        batches = [matrix[order[low:high]] for low, high in pairwise(edges)]
        shape = self._dense_shape
        return batches if shape is None else [batch.toarray().reshape(-1, *shape) for batch in batches]


class _ChunkCache:
    """Reads one array of every worker. A chunk has one slot: they come at random, so no other rule would hit more."""

    def __init__(self, arrays: list[Array], memory: int) -> None:
        self._arrays, first = arrays, arrays[0]
        self._first_chunks = offsets_of([array.chunk_count for array in arrays]).tolist()
        chunk_rows = max(array.chunk_rows for array in arrays)
        count = min(memory // max(1, chunk_rows * first.row_bytes), self._first_chunks[-1])
        self.slots = np.empty((count, chunk_rows, *first.shape[1:]), first.dtype)
        self._chunks, self._locks = [-1] * count, [Lock() for _ in range(min(count, _LOCKS))]

    def layout(self, spans: list[Span]) -> Layout:
        """The shape and type of the spans, end to end."""
        return (sum(high - low for _, low, high in spans), *self.slots.shape[2:]), self.slots.dtype

    def reads(self, spans: list[Span], out: Values) -> Iterator[Read]:
        count = 0
        for worker, low, high in spans:
            array = self._arrays[worker]
            for number in array.chunks_of(low, high):
                start, stop = max(low, number * array.chunk_rows), min(high, (number + 1) * array.chunk_rows)
                rows = out[count : (count := count + stop - start)]
                if self._chunks and len(rows) < array.chunk_rows:
                    yield partial(self._copy, worker, number, start - number * array.chunk_rows, rows)
                else:
                    yield partial(array.read, start, stop, rows)

    def _copy(self, worker: int, number: int, first: int, out: Values) -> None:
        array, chunk = self._arrays[worker], self._first_chunks[worker] + number
        slot = chunk % len(self._chunks)
        with self._locks[slot % _LOCKS]:
            if self._chunks[slot] != chunk:
                self._chunks[slot] = -1  # the read may fail half way
                start, stop = number * array.chunk_rows, min(len(array), (number + 1) * array.chunk_rows)
                array.read(start, stop, self.slots[slot, : stop - start])
                self._chunks[slot] = chunk
            out[:] = self.slots[slot, first : first + len(out)]


def _arrays_of(parts: list[Part], is_windowed: bool) -> dict[str, list[Array]]:
    """Each array that a pool needs, of every worker."""
    arrays = defaultdict(list)
    for part in parts:
        found = {name: part.array(name) for name in part.companions}
        if isinstance(x := part.features, CsrArray):
            found |= {_INDPTR: x.indptr, _DATA: x.data, _INDICES: x.indices}
        elif "x" in part:
            found["x"] = x
        found |= {_START: part.array("start")} if is_windowed else {}
        found |= {_OFFSETS: part.array("offsets")} if "offsets" in part else {}
        for name, array in found.items():
            arrays[name].append(array)
    return arrays
