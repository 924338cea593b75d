"""The threads of one pass: some read chunks, some see a pool through, and some cut runs of batches from it."""

import operator
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import repeat
from typing import TypeAlias, TypeVar

import numpy as np

from batchloom.reading.loader.cutting import Batch, Host
from batchloom.reading.loader.epoch import Epoch
from batchloom.reading.loader.pools import Held, PoolReader, Source
from batchloom.reading.loader.share import Share
from batchloom.reading.loader.timelines import Read
from batchloom.reading.rebatching import of_size, rows_of
from batchloom.reading.version import explained

Batches: TypeAlias = Generator[Batch, None, None]
Result = TypeVar("Result")

_FEWEST_THREADS, _MOST_THREADS = 2, 16
_USUAL_RANKS_ON_A_MACHINE = 8
_LARGEST_REUSED_BLOCK = 31 << 20  # just under the limit of glibc's dynamic mmap threshold
_BATCH_BYTES_FOR_TWO_CUTTERS = 1 << 17  # with smaller batches, they would mostly wait for each other's GIL
_MOST_POOLS_AHEAD = _RUNS_AHEAD = 3


def reading_threads(world_size: int) -> int:
    """This rank's share of the machine's cores, less the one that trains."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or min(world_size, _USUAL_RANKS_ON_A_MACHINE))
    return max(_FEWEST_THREADS, min(_MOST_THREADS, cores // max(1, ranks) - 1))


def batches_of(source: Source, share: Share, first: int, place: Host) -> Batches:
    """A rank's batches from step `first` to the end of the epoch."""
    steps, size = range(first, share.steps.stop), share.epoch.units_per_step
    if not share.stops:
        yield from _prefetched(source, share.epoch, steps, place)
        return

    def pieces() -> Batches:
        """What the epoch's first ranks would have had. A step of one unit, such as a balanced batch, stays whole."""
        for epoch, low, high in share.sources(steps):
            with closing(_prefetched(source, epoch, range(low // size, -(-high // size)), Host())) as batches:
                for step, batch in enumerate(batches, low // size):
                    yield batch if size == 1 else rows_of(batch, slice(max(0, low - step * size), high - step * size))

    recut = pieces() if size == 1 else of_size(pieces(), size)
    for finished in _in_the_background((place.finish([batch]) for batch in recut), place):
        yield from map(place.hand_over, finished)


def _prefetched(source: Source, epoch: Epoch, steps: range, place: Host) -> Batches:
    threads, folder = reading_threads(epoch.world_size), source.version.group.folder
    # Once a large block has been freed, malloc keeps the memory of dropped batches, and new ones cost no page faults.
    np.empty(min(_LARGEST_REUSED_BLOCK, source.memory // 2), np.uint8)
    with ExitStack() as stack:
        readers = stack.enter_context(_threads(threads, Host()))

        def start(reads: Iterable[Read]) -> Iterator[object]:
            waiting = list(reads)
            shares = [waiting[first::threads] for first in range(min(threads, len(waiting)))]
            return readers.map(partial(folder.overlapping, operator.call), shares)

        # With few threads, more pools would only push each other out of the CPU's cache.
        reader = PoolReader(source, epoch, place, start, most_ahead=max(1, min(_MOST_POOLS_AHEAD, threads - 1)))
        poolers = stack.enter_context(_threads(reader.ahead, place))
        cutters = stack.enter_context(_threads(1 + int(reader.batch_bytes >= _BATCH_BYTES_FOR_TWO_CUTTERS), place))

        def cut(held: Held, edges: list[int]) -> list[Batch]:
            with explained(source.version.store, source.version.name):
                fields = [cut_field(edges) for cut_field in held.cuts.values()]
            return place.finish([dict(zip(held.cuts, values, strict=True)) for values in zip(*fields, strict=True)])

        def runs() -> Iterator[Future[list[Batch]]]:
            jobs = (partial(reader.read, turn, pool, steps) for turn, pool in enumerate(epoch.pools(steps)))
            for held in _ahead(poolers, jobs, reader.ahead):
                cutting = deque[Future[list[Batch]]](maxlen=_RUNS_AHEAD)
                for first in range(0, len(held.edges) - 1, held.batches_in_a_run):
                    cutting.append(cutters.submit(cut, held, held.edges[first : first + held.batches_in_a_run + 1]))
                    yield cutting[-1]
                # Asking for the next pool gives this one's buffer to another. Earlier runs have been handed out.
                while cutting:
                    cutting.pop().result()

        for coming in stack.enter_context(closing(_in_the_background(runs(), place))):
            yield from map(place.hand_over, coming.result())


def _in_the_background(items: Iterator[Result], place: Host) -> Generator[Result, None, None]:
    """The items, each made a few turns before it is asked for. None of them is false."""
    with _threads(1, place) as thread:
        for item in _ahead(thread, repeat(partial(next, items, None)), _RUNS_AHEAD):
            if not item:
                return
            yield item


def _ahead(threads: ThreadPoolExecutor, jobs: Iterable[Callable[[], Result]], count: int) -> Iterator[Result]:
    """The results in order. While the caller has one, `count` more are under way."""
    coming: deque[Future[Result]] = deque()
    for job in jobs:
        coming.append(threads.submit(job))
        if len(coming) > count:
            yield coming.popleft().result()
    while coming:
        yield coming.popleft().result()


@contextmanager
def _threads(count: int, place: Host) -> Iterator[ThreadPoolExecutor]:
    threads = ThreadPoolExecutor(count, "batchloom-loader", place.enter_thread)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
