"""Read every field of a pool into one buffer."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps
from batchloom.core.kernels.rows import Csr
from batchloom.reading.loader.chunk_cache import Read, Span, chunk_caches
from batchloom.reading.loader.epoch import Epoch, Pool
from batchloom.reading.loader.held import Gather, Held, Host
from batchloom.reading.loader.mixing import mix_batches, mix_examples
from batchloom.reading.loader.timelines import Timelines
from batchloom.reading.version import Part, Version, explained
from batchloom.reading.windows import windows_of
from batchloom.storage.arrays import Array
from batchloom.storage.groups import CsrArray

Layout: TypeAlias = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]

_SHARE_FOR_POOLS = 4  # of the loader's memory, for those beyond the two that it always has
_SHARE_FOR_A_RUN = 32
_CHUNKS_UNDER_A_BLOCK = 3  # of a timeline
_ALIGNMENT = 64
# Names in a pool's buffer, which no field can have.
_ORDER, _START, _OFFSETS = "\0order", "\0start", "\0offsets"
_INDPTR, _DATA, _INDICES = "\0indptr", "\0data", "\0indices"


@dataclass(frozen=True)
class Source:
    """What a loader reads, and within how much memory."""

    version: Version
    parts: list[Part]
    dense: bool
    memory: int


class PoolReader:
    """For one pass. Its buffers take turns, so pool i is good only until pool `i + ahead + 1` is read."""

    def __init__(
        self, source: Source, epoch: Epoch, place: Host, run: Callable[[Iterable[Read]], None], most_ahead: int
    ) -> None:
        self._version, self._epoch, self._place, self._run = source.version, epoch, place, run
        parts, memory = source.parts, source.memory
        windows = windows_of(source.version, parts[0].fields)
        self._arrays = arrays = _arrays_of(parts, is_windowed=bool(windows))
        self._fields = [name for name in ("x", *parts[0].companions) if name in arrays]
        self._dense_shape = source.version.example_shape if source.dense else None
        self._width = x.width if isinstance(x := parts[0].features, CsrArray) else 0

        examples, blocks = max(1, sum(map(len, parts))), epoch.blocks
        unit_rows = examples / max(1, blocks.workers[-1])
        block_rows = unit_rows * np.diff(blocks.bounds).max(initial=0)
        row_bytes = sum(len(array) * array.row_bytes for array in chain(*arrays.values())) // examples + 8
        under_a_block = _CHUNKS_UNDER_A_BLOCK * sum(own.chunk_bytes for own in windows.values())
        pool_bytes = 1 + int(blocks.per_pool * (block_rows * row_bytes + under_a_block))
        self.ahead = min(most_ahead, 1 + memory // _SHARE_FOR_POOLS // pool_bytes)
        self._buffers: list[Values] = [np.empty(0, np.uint8)] * (self.ahead + 1)

        self._example_bytes = row_bytes + sum(own.window_bytes for own in windows.values())
        self._example_bytes += self._width * x.dtype.itemsize * source.dense
        self.batch_bytes = self._example_bytes * unit_rows * epoch.units_per_step
        self._most_run_bytes = memory // _SHARE_FOR_A_RUN
        self._timelines = Timelines(windows, memory // 2, len(self._buffers), run)
        memory -= (self.ahead - 1) * pool_bytes + memory // 2 * bool(windows)
        # Any other chunk lies in one block, or in two.
        cached = [name for name, own in arrays.items() if name not in (_DATA, _INDICES)]
        cached = [name for name in cached if name == _OFFSETS or arrays[name][0].chunk_rows > 1.5 * block_rows]
        self._caches = chunk_caches(arrays, cached, memory)

    def read(self, turn: int, pool: Pool, wanted: range) -> Held:
        with explained(self._version.store, self._version.name):
            spans = [span for low, high in pool.ranges for span in overlaps(self._epoch.blocks.workers, low, high)]
            spans, batch_sizes = self._through(_OFFSETS, spans) if _OFFSETS in self._caches else (spans, None)
            entries, row_sizes = self._through(_INDPTR, spans) if _INDPTR in self._caches else ([], None)
            starts = self._values(_START, spans) if _START in self._caches else np.empty(0, np.int64)
            count, chunks = sum(high - low for _, low, high in spans), self._timelines.chunks_for(starts)

            where = dict.fromkeys(self._fields, spans) | dict.fromkeys((_DATA, _INDICES) * bool(entries), entries)
            layout: Layout = {_ORDER: ((count,), np.dtype(np.int64)), **self._timelines.layout(chunks, count)}
            layout |= {name: self._caches[name].layout(own) for name, own in where.items()}
            arrays, gathered = self._carve(turn, layout)
            reads = (self._caches[name].reads(own, arrays[name]) for name, own in where.items())
            self._run(chain(*reads, self._timelines.reads(chunks, arrays)))

        if batch_sizes is None:
            mixed, edges = mix_examples(self._epoch, pool, count)
        else:
            mixed, edges = mix_batches(self._epoch, pool, batch_sizes, arrays["label"])
        order = arrays[_ORDER][: len(mixed)]
        order[:] = mixed
        columns = self._timelines.columns(chunks, arrays, starts, order)
        if row_sizes is not None:
            rows = Csr(arrays[_DATA], arrays[_INDICES], offsets_of(row_sizes), self._width)
            columns["x"] = partial(self._sparse, rows.to_scipy(), order)
        columns |= {name: Gather(arrays[name], order, arrays[name].shape[1:]) for name in self._fields}
        run_bytes = min(self._most_run_bytes, math.inf if self._timelines.is_on_disk else self._place.run_bytes)
        edges = edges[max(0, wanted.start - pool.steps.start) : wanted.stop - pool.steps.start + 1]
        return Held(self._place.hold(columns, gathered), edges, int(run_bytes) // self._example_bytes)

    def _values(self, name: str, spans: list[Span]) -> Values:
        values = np.empty(*self._caches[name].layout(spans))
        self._run(self._caches[name].reads(spans, values))
        return values

    def _through(self, name: str, spans: list[Span]) -> tuple[list[Span], Index]:
        """From spans of batches to their rows, or of rows to their entries, by an array of offsets. Also the sizes."""
        values = self._values(name, [(worker, low, high + 1) for worker, low, high in spans])
        offsets = np.split(values, np.cumsum([high + 1 - low for _, low, high in spans])[:-1])
        inner = [(worker, int(own[0]), int(own[-1])) for (worker, _, _), own in zip(spans, offsets, strict=True)]
        return inner, np.concatenate([np.diff(own) for own in offsets])

    def _carve(self, turn: int, layout: Layout) -> tuple[dict[str, Values], Values]:
        """The arrays, and the part of the buffer that holds all but the entries of sparse rows."""
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layout.values()]
        starts = offsets_of([size + -size % _ALIGNMENT for size in sizes]).tolist()
        # Fresh memory costs a page fault for each page, which is as much as reading into it.
        if len(self._buffers[slot := turn % len(self._buffers)]) < starts[-1]:
            self._buffers[slot] = self._place.buffer(starts[-1] + starts[-1] // 8)
        buffer = self._buffers[slot]
        arrays = {
            name: np.frombuffer(buffer.data, dtype, math.prod(shape), start).reshape(shape)
            for (name, (shape, dtype)), start in zip(layout.items(), starts, strict=False)
        }
        return arrays, buffer[: starts[-3 if _DATA in layout else -1]]

    def _sparse(self, matrix: Any, order: Index, edges: list[int]) -> list[Any]:
        batches = [matrix[order[low:high]] for low, high in pairwise(edges)]
        shape = self._dense_shape
        return batches if shape is None else [batch.toarray().reshape(-1, *shape) for batch in batches]


def _arrays_of(parts: list[Part], is_windowed: bool) -> dict[str, list[Array]]:
    """Each array that a pool needs, of every worker."""
    arrays: dict[str, list[Array]] = {}
    for part in parts:
        own = {name: part.array(name) for name in part.companions}
        if isinstance(x := part.features, CsrArray):
            own |= {_INDPTR: x.indptr, _DATA: x.data, _INDICES: x.indices}
        elif "x" in part:
            own["x"] = x
        own |= {_START: part.array("start")} if is_windowed else {}
        own |= {_OFFSETS: part.array("offsets")} if "offsets" in part else {}
        for name, array in own.items():
            arrays.setdefault(name, []).append(array)
    return arrays
