"""Sorting and looking up in plans that do not fit in memory.

All of it is one exchange: each range puts its items in the order of their buckets, and a bucket is then read as its
fragment of every range. The fragments stay in the order of the ranges, so every sort is stable.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import (
    TILE,
    Index,
    Mask,
    Values,
    changes,
    offsets_of,
    ranges,
    rank_within_class,
    stable_order,
)
from batchloom.core.kernels.randomness import Keys, random_below
from batchloom.plans.plan import STRETCH, Constant, Counting, Held, Plan, Spliced, constant, joined, repeated
from batchloom.plans.planner import Planner, Range, of_ranges, tally

_MOST_PLAIN_BUCKETS = 256  # so many keys can each be a bucket, and need no second pass
_SAMPLED_IN_A_RANGE = 128  # a bucket is then seldom a third larger than a range
_TOLERATED_READS = 3  # an exchange writes and reads the places, so reading the values this often costs no more


@dataclass(frozen=True)
class _Exchanged:
    plans: list[Plan]
    """Bucket after bucket."""
    counts: Index
    """By range and bucket."""
    scratch: Plan
    """For `Planner.discard`."""

    @property
    def offsets(self) -> Index:
        return offsets_of(self.counts.sum(axis=0))

    def sorted(self, planner: Planner, order_of: Callable[[Values], Index], of_one_key: Index) -> list[Plan]:
        """Sorts each bucket by the first plan, and gives the others. A bucket of one key may be cut anywhere."""
        offsets = self.offsets
        cuts = [np.arange(offsets[bucket], offsets[bucket + 1], planner.step) for bucket in of_one_key]
        found = _sorted(planner, order_of, *self.plans, bounds=ranges(np.unique(np.concatenate([offsets, *cuts]))))
        planner.discard(self.scratch)
        return found


def sort_by_value(planner: Planner, keys: Plan, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the keys, which are any numbers or times."""

    def order_of(keys: Values) -> Index:
        return stable_order(keys) if keys.dtype.kind == "u" else np.argsort(keys, kind="stable")

    def bucket_of(keys: Values) -> Values:
        """The odd buckets hold the keys that equal an edge, of which there may be any number."""
        below = np.searchsorted(edges, keys)
        return np.asarray(2 * below + (edges.take(below, mode="clip") == keys))

    if len(keys) <= planner.step:
        return _sorted(planner, order_of, keys, *plans)
    sample = np.sort(np.concatenate(planner.map(_sample, keys)))
    edges = np.unique(sample[_SAMPLED_IN_A_RANGE // 2 :: _SAMPLED_IN_A_RANGE])
    sent = _exchange(planner, keys.map(bucket_of), 2 * len(edges) + 1, [keys, *plans])
    return sent.sorted(planner, order_of, np.arange(1, 2 * len(edges), 2))


def sort_by_chance(planner: Planner, keys_of: Callable[[Values], Keys], items: Plan, *others: Plan) -> Plan:
    """The last of the plans, in the order of the items' random keys. Their top bits make even buckets."""

    def in_order(*arrays: Values) -> Values:
        return arrays[-1].take(stable_order(keys_of(arrays[0])))

    def bucket_of(items: Values) -> Values:
        shares = (keys_of(items) >> 32).view(np.int64) * (count / 2**32)
        return np.asarray(np.minimum(shares.astype(np.int64), count - 1))

    if (count := len(planner.ranges(len(items)))) == 1:
        return planner.make(in_order, items, *others)
    sent = _exchange(planner, items.map(bucket_of), count, [items, *others])
    found = planner.gather(of_ranges(in_order, sent.plans), ranges(sent.offsets))
    planner.discard(sent.scratch)
    return found


def group(planner: Planner, keys: Plan, sizes: Index, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the keys. `sizes`: how often each key occurs."""
    if not plans or np.count_nonzero(sizes) < 2 or never_falls(planner, keys):
        return list(plans)
    if len(keys) <= planner.step:
        return _sorted(planner, stable_order, keys, *plans)
    if len(sizes) <= _MOST_PLAIN_BUCKETS:
        return _exchange(planner, keys, len(sizes), plans).plans
    # A key with more than a range of items has a bucket to itself.
    is_large = sizes > planner.step
    buckets = np.cumsum(changes(offsets_of(sizes)[:-1] // planner.step) | is_large | np.roll(is_large, 1)) - 1
    sent = _exchange(planner, keys.through(buckets), int(buckets[-1]) + 1, [keys, *plans])
    return sent.sorted(planner, stable_order, buckets[is_large])


def by_series(planner: Planner, series: Plan | None, sizes: Index, time: Plan | None, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the series, and within each of the time, where these are given."""
    if time is None:
        return list(plans) if series is None else group(planner, series, sizes, *plans)
    # Most series come in the order of their time, which spares the sort.
    (grouped,), owners = by_series(planner, series, sizes, None, time), repeated(offsets_of(sizes))
    if not planner.count((grouped[1:] < grouped[:-1]) & owners[1:].equals(owners[:-1])):
        others = iter(by_series(planner, series, sizes, None, *(plan for plan in plans if plan is not time)))
        return [grouped if plan is time else next(others) for plan in plans]
    if series is None:
        return sort_by_value(planner, time, *plans)
    keys, *by_time = sort_by_value(planner, time, series, *plans)
    return group(planner, keys, sizes, *by_time)


def item_at_rank(planner: Planner, values: Plan, among: Plan, rank: int) -> Any:
    """Ranks count the values where `among` is true. Each round keeps one side of a guess, which is often right."""
    while True:
        samples = (np.concatenate(planner.map(_sample, plan)) for plan in (values, among))
        if len(sample := np.sort(operator.getitem(*samples))):
            guess = sample[rank * len(sample) // planner.count(among)]
            below, up_to = planner.reduce(partial(_count_around, guess), operator.add, values, among)
            if below <= rank < up_to:
                return guess
            among &= values < guess if rank < below else values > guess
            rank -= 0 if rank < below else up_to
        values = planner.select(values, among)
        if len(values) <= planner.step:
            return np.partition(values.read(), rank)[rank]
        among = constant(len(values), True)


def never_falls(planner: Planner, keys: Plan) -> bool:
    if isinstance(keys, Counting):
        return True
    head = keys.read(0, TILE)
    return not ((head[1:] < head[:-1]).any() or planner.count(keys[1:] < keys[:-1]))


def take(planner: Planner, values: Plan, places: Plan) -> Plan:
    """values[places], for places in any order. Any range of it is then cheap to read."""
    if isinstance(places, Counting):
        return planner.keep(values[: len(places)])
    if planner.is_whole or isinstance(values, Counting):
        return planner.hold(values).at(places)
    if isinstance(values, Held | Constant):
        return planner.keep(values.at(places))
    if sum(planner.map(_items_read, places)) <= _TOLERATED_READS * max(len(values), len(places)):
        return planner.keep(values.at(places))
    if (held := planner.hold_if_small(values)) is not None:
        return planner.keep(held.at(places))
    count = len(planner.ranges(len(values)))
    buckets = places.having(operator.floordiv, planner.step)
    sent = _exchange(planner, buckets, count, [places])
    looked_up = values.at(sent.plans[0])
    (found,) = planner.pieces(lambda bounds: [looked_up.read(*bounds)], planner.ranges(len(places)), fragments=count)
    starts = offsets_of(sent.counts.T.ravel())[:-1].reshape(count, -1).T.ravel()
    returned = Spliced([joined(found)], np.zeros(len(starts), np.int8), starts, offsets_of(sent.counts.ravel()))
    planner.discard(sent.scratch)
    taken = planner.make(_unsorted, buckets, returned)
    planner.discard(found[0])
    return taken


def spread(planner: Planner, places: Plan, values: Plan, length: int) -> Plan:
    """The values at their places, and zeros between them. A place that is repeated must get the same value."""
    if isinstance(places, Counting) and len(places) == length:
        return planner.keep(values)
    bounds, offsets, step = planner.ranges(length), np.array([0, len(places)]), planner.step
    if len(bounds) > 1 and never_falls(planner, places):
        offsets = places.search(np.append([start for start, _ in bounds], length))
    elif len(bounds) > 1:
        sent = _exchange(planner, places.having(operator.floordiv, step), len(bounds), [places, values])
        (places, values), offsets = sent.plans, sent.offsets

    def of_range(task: tuple[Range, Range]) -> Values:
        (low, high), (start, stop) = task
        found = np.zeros(stop - start, values.dtype)
        for first in range(low, high, step):
            targets, items = (plan.read(first, min(first + step, high)) for plan in (places, values))
            found[targets - start if start else targets] = items
        return found

    return planner.gather(of_range, list(zip(ranges(offsets), bounds, strict=True)))


def mark(planner: Planner, places: Plan, length: int) -> Plan:
    return spread(planner, places, constant(len(places), True), length)


def with_counts_before(planner: Planner, function: Callable[..., Values], count: int, *plans: Plan) -> Plan:
    """As `Planner.make`, but `function` is first given how often each item of the first plan has occurred before."""
    bounds, total = planner.ranges(len(plans[0])), np.zeros(count, np.int64)
    before, count_range = [planner.put(total)], of_ranges(lambda keys: [tally(keys, count)], plans[:1])
    for counts in planner.pieces(count_range, bounds[:-1])[0] if bounds[:-1] else ():
        before.append(planner.put(total := total + counts.read()))

    def of_range(task: tuple[Plan, Range]) -> Values:
        return function(task[0].read(), *(plan.read(*task[1]) for plan in plans))

    return planner.gather(of_range, list(zip(before, bounds, strict=True)))


def ranks(planner: Planner, keys: Plan, firsts: Index) -> Plan:
    """For each item, `firsts` at its key, plus the number of earlier items with that key."""

    def of_range(before: Index, keys: Values) -> Values:
        return np.asarray(rank_within_class(keys) + (firsts + before).take(keys))

    return with_counts_before(planner, of_range, len(firsts), keys)


def _exchange(planner: Planner, buckets: Plan, count: int, plans: Sequence[Plan]) -> _Exchanged:
    def send(buckets: Values, *arrays: Values) -> list[Values]:
        order = stable_order(buckets)
        return [*(values.take(order) for values in arrays), tally(buckets, count)]

    *pieces, tallies = planner.pieces(of_ranges(send, [buckets, *plans]), planner.ranges(len(buckets)), fragments=count)
    counts = np.array(planner.scratch.overlapping(Plan.read, tallies))
    starts, sizes = (np.cumsum(counts, axis=1) - counts).T.ravel(), counts.T.ravel()
    which, used = np.tile(np.arange(len(counts), dtype=np.int32), count), sizes > 0
    which, starts, offsets = which[used], starts[used], offsets_of(sizes[used])
    return _Exchanged([Spliced(each, which, starts, offsets) for each in pieces], counts, tallies[0])


def _sorted(
    planner: Planner, order_of: Callable[[Values], Index], keys: Plan, *plans: Plan, bounds: Sequence[Range] = ()
) -> list[Plan]:
    """Each plan in the order of the keys: all at once, or within each of these ranges."""

    def in_order(keys: Values, *arrays: Values) -> list[Values]:
        order = order_of(keys)
        return [values.take(order) for values in arrays]

    return list(map(joined, planner.pieces(of_ranges(in_order, [keys, *plans]), bounds or [(0, len(keys))])))


def _sample(keys: Values) -> Values:
    """At random, since a stride could meet a period of the data."""
    return keys[random_below(len(keys), np.arange(_SAMPLED_IN_A_RANGE), len(keys))]


def _count_around(guess: Any, values: Values, among: Mask) -> Index:
    return np.array([np.count_nonzero(among & side) for side in (values < guess, values <= guess)])


def _items_read(places: Index) -> int:
    """How many items a look-up of these places reads."""
    span = int(np.ptp(places)) if len(places) else 0
    if span <= 2 * len(places):
        return span
    return min(span, STRETCH * int(np.count_nonzero(np.bincount(places // STRETCH))))


def _unsorted(buckets: Values, returned: Values) -> Values:
    values = np.empty_like(returned)
    values[stable_order(buckets)] = returned
    return values
