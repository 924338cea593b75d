"""Read a pool into memory, and settle the order in which its examples leave."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps, positions_within, stable_order
from batchloom.core.kernels.randomness import permutation, stream
from batchloom.core.kernels.rows import Csr, concatenate
from batchloom.reading.loader.chunk_cache import Span, chunk_caches
from batchloom.reading.loader.epoch import Epoch, Pool, among
from batchloom.reading.loader.held import POOLS_HELD, Held, Take, takers
from batchloom.reading.loader.window_buffers import WindowPools
from batchloom.reading.version import Part, Version
from batchloom.reading.windows import windows_of
from batchloom.storage.arrays import Array
from batchloom.storage.groups import CsrArray


class PoolReader:
    """For one pass. It reuses its buffers, so a `Held` is good only until the one after the next is asked for."""

    def __init__(self, version: Version, parts: list[Part], epoch: Epoch, dense: bool, memory: int) -> None:
        self._parts, self._epoch, self._dense = parts, epoch, dense
        self._folder = version.group.folder
        self._example_shape = version.example_shape
        self._balanced = "offsets" in parts[0]
        self._features = [part.features for part in parts]
        self._windows = WindowPools(windows, memory) if (windows := windows_of(version, parts[0].fields)) else None
        self._buffers = cycle([_Buffer() for _ in range(POOLS_HELD)])
        layout = ["start"] * bool(self._windows) + ["offsets"] * self._balanced
        # The other half of the memory is for the timeline.
        self._caches = chunk_caches(parts, [*parts[0].companions, *layout], memory // 2)

    def read(self, wanted: range) -> Iterator[Held]:
        for pool in self._epoch.pools(wanted):
            spans, sizes = self._spans(pool)
            if self._windows:
                held = self._mix(pool, spans, sizes, wanted)
                yield from self._windows.with_windows(held, self._gather("start", spans))
                continue
            # Unpacking the labels and mixing take about as long as reading the features.
            with ThreadPoolExecutor(1) as beside:
                features = beside.submit(self._read_features, spans)
                held = self._mix(pool, spans, sizes, wanted)
            yield replace(held, columns={"x": features.result(), **held.columns})

    def _mix(self, pool: Pool, spans: list[Span], sizes: Index | None, wanted: range) -> Held:
        """All but the features."""
        values = {name: self._gather(name, spans) for name in self._parts[0].companions}
        if sizes is None:
            order, edges = self._mix_examples(pool, sum(high - low for _, low, high in spans))
        else:
            order, edges = self._mix_batches(pool, sizes, values["label"])
        own, first = among(wanted, pool.steps), pool.steps.start
        places = [order[edges[step - first] : edges[step - first + 1]] for step in own]
        return Held(own, takers(values), places)

    def _spans(self, pool: Pool) -> tuple[list[Span], Index | None]:
        """Also the sizes of the stored batches, where the units are those."""
        spans = [span for low, high in pool.ranges for span in overlaps(self._epoch.blocks.workers, low, high)]
        if not self._balanced:
            return spans, None
        offsets = [self._gather("offsets", [(worker, low, high + 1)]) for worker, low, high in spans]
        spans = [(worker, int(own[0]), int(own[-1])) for (worker, _, _), own in zip(spans, offsets, strict=True)]
        return spans, np.concatenate([np.diff(own) for own in offsets])

    def _mix_examples(self, pool: Pool, count: int) -> tuple[Index, list[int]]:
        order = self._order(pool, count)
        return order, [*range(0, len(order), self._epoch.units_per_step), len(order)]

    def _mix_batches(self, pool: Pool, sizes: Index, labels: Values) -> tuple[Index, list[int]]:
        """Every stored batch keeps its places for each class, and the examples of a class change places."""
        batches = self._order(pool, len(sizes))
        if not self._epoch.shuffle:
            return _places_of(batches, sizes), offsets_of(sizes[batches]).tolist()
        units = np.concatenate([np.arange(low, high) for low, high in pool.ranges])
        is_short = np.isin(units, self._epoch.blocks.short)
        batches = batches[np.argsort(is_short[batches], kind="stable")]
        dropped = pool.left_out[is_short[pool.left_out]] if self._epoch.drop_last else batches[:0]
        members = _places_of(np.append(batches, dropped), sizes)
        members = members[permutation(stream(pool.stream, "members"), len(members))]
        order = _first_of_each_class(members, labels[members], wanted=labels[_places_of(batches, sizes)])
        return order, offsets_of(sizes[batches]).tolist()

    def _order(self, pool: Pool, units: int) -> Index:
        count = units - len(pool.left_out)
        order = permutation(pool.stream, count) if self._epoch.shuffle else np.arange(count)
        return np.delete(np.arange(units), pool.left_out)[order] if len(pool.left_out) else order

    def _gather(self, name: str, spans: list[Span]) -> Values:
        pieces = self._folder.overlapping(self._caches[name].pieces, spans)
        return np.concatenate([piece for own in pieces for piece in own])

    def _read_features(self, spans: list[Span]) -> Take:
        first = self._features[0]
        if isinstance(first, CsrArray):
            rows = concatenate(self._folder.overlapping(lambda span: self._features[span[0]].read(*span[1:]), spans))
            assert isinstance(rows, Csr)
            if self._dense:
                return lambda places: rows.take(places).to_scipy().toarray().reshape(-1, *self._example_shape)
            return lambda places: rows.take(places).to_scipy()

        if not first.row_bytes:  # every column is a code
            return lambda places: np.empty((len(places), *first.shape[1:]), first.dtype)

        reads, count = [], 0
        for worker, low, high in spans:
            array = self._features[worker]
            assert isinstance(array, Array)
            for number in array.chunks_of(low, high):
                start, stop = max(low, number * array.chunk_rows), min(high, (number + 1) * array.chunk_rows)
                reads.append((array, start, stop, slice(count, count := count + stop - start)))
        x = next(self._buffers).holding(count, like=first)
        self._folder.overlapping(lambda read: read[0].read(read[1], read[2], x[read[3]]), reads)
        return partial(x.take, axis=0)


def _places_of(batches: Index, sizes: Index) -> Index:
    places: Index = np.repeat(offsets_of(sizes)[batches], sizes[batches]) + positions_within(sizes[batches])
    return places


def _first_of_each_class(members: Index, labels: Values, wanted: Values) -> Index:
    """For each wanted label in turn, the next member that has it."""
    held = np.bincount(labels)
    taken = np.bincount(wanted, minlength=len(held))
    chosen = np.empty(len(wanted), members.dtype)
    chosen[stable_order(wanted)] = members[stable_order(labels)][
        np.repeat(offsets_of(held)[:-1], taken) + positions_within(taken)
    ]
    return chosen


class _Buffer:
    """Fresh memory costs a page fault for each page, which is as much as reading into it."""

    def __init__(self) -> None:
        self._rows: Values = np.empty(0)

    def holding(self, count: int, like: Array) -> Values:
        if len(self._rows) < count:
            self._rows = np.empty((count + count // 8, *like.shape[1:]), like.dtype)
        return self._rows[:count]
