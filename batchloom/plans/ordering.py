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
from batchloom.core.kernels.randomness import random_below
from batchloom.plans.plan import STRETCH, Counting, Plan, Spliced, constant, joined, repeated
from batchloom.plans.planner import Planner, Range, of_range, tally

_MOST_PLAIN_BUCKETS = 256  # so many keys can each be a bucket, and need no second pass
_SAMPLED_IN_A_RANGE = 128  # a bucket is then seldom a third larger than a range
_TOLERATED_READS = 3  # an exchange writes and reads the places, so reading the values this often costs no more


@dataclass(frozen=True)
class _Exchanged:
    plans: list[Plan]
    """Bucket after bucket."""
    counts: Index
    """By range and bucket."""
    piece: Plan

    @property
    def offsets(self) -> Index:
        return offsets_of(self.counts.sum(axis=0))

    def sorted(self, planner: Planner, in_order: Callable[..., list[Values]], own: list[Range]) -> list[Plan]:
        found = _sort_ranges(planner, in_order, self.plans, own)
        planner.discard(self.piece)
        return found


def sort_by_value(planner: Planner, keys: Plan, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the keys, which are any numbers or times."""
    in_order = partial(_sorted, _order_of_values)
    if len(keys) <= planner.step:
        return _sort_ranges(planner, in_order, [keys, *plans], [(0, len(keys))])
    sample = np.sort(np.concatenate(planner.map(_sample, keys)))
    edges = np.unique(sample[_SAMPLED_IN_A_RANGE // 2 :: _SAMPLED_IN_A_RANGE])
    sent = _exchange(planner, keys.map(partial(_bucket_among, edges)), 2 * len(edges) + 1, [keys, *plans])
    return sent.sorted(planner, in_order, _cut_where_equal(planner, sent.offsets, np.arange(1, 2 * len(edges), 2)))


def sort_evenly(planner: Planner, keys: Plan, in_order: Callable[..., Values], *plans: Plan) -> Plan:
    """By keys that are spread evenly over 64 bits, so that their top bits make even buckets.

    `in_order` is given a bucket of each plan, and sorts by those keys.
    """
    count, function = len(planner.ranges(len(keys))), partial(_alone, in_order)
    if count == 1:
        return _sort_ranges(planner, function, plans, [(0, len(keys))])[0]
    sent = _exchange(planner, keys.having(share_of, count), count, plans)
    return sent.sorted(planner, function, ranges(sent.offsets))[0]


def sort_by_chance(planner: Planner, keys_of: Callable[[Values], Values], items: Plan, *others: Plan) -> Plan:
    """The last of the plans, in the order of the items' random keys."""
    return sort_evenly(planner, items.map(keys_of), partial(_by_keys, keys_of), items, *others)


def share_of(keys: Values, whole: int) -> Index:
    """About key / 2^64 of `whole`, and less than it. It never falls as the key rises."""
    shares: Index = np.minimum(((keys >> 32).view(np.int64) * (whole / 2**32)).astype(np.int64), whole - 1)
    return shares


def group(planner: Planner, keys: Plan, sizes: Index, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the keys. `sizes`: how often each key occurs."""
    if not plans or np.count_nonzero(sizes) < 2 or never_falls(planner, keys):
        return list(plans)
    if len(keys) <= planner.step:
        return _sort_ranges(planner, partial(_sorted, stable_order), [keys, *plans], [(0, len(keys))])
    if len(sizes) <= _MOST_PLAIN_BUCKETS:
        return _exchange(planner, keys, len(sizes), plans).plans
    # A key with more than a range of items has a bucket to itself.
    is_large = sizes > planner.step
    buckets = np.cumsum(changes(offsets_of(sizes)[:-1] // planner.step) | is_large | np.roll(is_large, 1)) - 1
    sent = _exchange(planner, keys.through(buckets), int(buckets[-1]) + 1, [keys, *plans])
    own = _cut_where_equal(planner, sent.offsets, buckets[is_large])
    return sent.sorted(planner, partial(_sorted, stable_order), own)


def by_series(planner: Planner, series: Plan | None, sizes: Index, time: Plan | None, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the series, and within each of the time, where these are given."""
    if time is None:
        return list(plans) if series is None else group(planner, series, sizes, *plans)
    # Most series come in the order of their time, which spares the sort.
    (grouped,), owners = by_series(planner, series, sizes, None, time), repeated(offsets_of(sizes))
    if not planner.count(grouped[1:].map(operator.lt, grouped[:-1]) & owners[1:].map(operator.eq, owners[:-1])):
        others = iter(by_series(planner, series, sizes, None, *(plan for plan in plans if plan is not time)))
        return [grouped if plan is time else next(others) for plan in plans]
    if series is None:
        return sort_by_value(planner, time, *plans)
    keys, *by_time = sort_by_value(planner, time, series, *plans)
    return group(planner, keys, sizes, *by_time)


def sizes_of(planner: Planner, keys: Plan) -> Index:
    """How often each key occurs, up to the largest."""
    return planner.tally(keys, int(planner.extremes(keys).max(initial=-1)) + 1)


def item_at_rank(planner: Planner, values: Plan, among: Plan, rank: int) -> Any:
    """Of the values where `among` is true. Each round keeps those on one side of a guess, which is often the answer."""
    while True:
        samples = (np.concatenate(planner.map(_sample, plan)) for plan in (values, among))
        if len(sample := np.sort(operator.getitem(*samples))):
            guess = sample[rank * len(sample) // planner.count(among)]
            below, up_to = sum(planner.map(partial(_count_around, guess), values, among), np.zeros(2, np.int64))
            if below <= rank < up_to:
                return guess
            among &= values.having(operator.lt if rank < below else operator.gt, guess)
            rank -= 0 if rank < below else up_to
        values = planner.select(values, among)
        if len(values) <= planner.step:
            return np.partition(values.read(), rank)[rank]
        among = constant(len(values), True)


def never_falls(planner: Planner, keys: Plan) -> bool:
    if isinstance(keys, Counting):
        return True
    head = keys.read(0, TILE)
    return not ((head[1:] < head[:-1]).any() or planner.count(keys[1:].map(operator.lt, keys[:-1])))


def take(planner: Planner, values: Plan, places: Plan) -> Plan:
    """values[places], for places in any order. Any range of it is then cheap to read."""
    if isinstance(places, Counting):
        return planner.keep(values[: len(places)])
    if planner.is_whole or isinstance(values, Counting):
        return planner.hold(values).at(places)
    if sum(planner.map(_items_read, places)) <= _TOLERATED_READS * max(len(values), len(places)):
        return planner.keep(values.at(places))
    if (held := planner.hold_if_small(values)) is not None:
        return planner.keep(held.at(places))
    count = len(planner.ranges(len(values)))
    buckets = places.having(operator.floordiv, planner.step)
    sent = _exchange(planner, buckets, count, [places])
    (found,) = planner.pieces(partial(_read, values.at(sent.plans[0])), planner.ranges(len(places)), fragments=count)
    starts = offsets_of(sent.counts.T.ravel())[:-1].reshape(count, -1).T.ravel()
    returned = Spliced([joined(found)], np.zeros(len(starts), np.int8), starts, offsets_of(sent.counts.ravel()))
    planner.discard(sent.piece)
    taken = planner.make(_unsorted, buckets, returned)
    planner.discard(found[0])
    return taken


def spread(planner: Planner, places: Plan, values: Plan, length: int) -> Plan:
    """The values at their places, and zeros between them. A place that is repeated must get the same value."""
    own, plans, offsets = planner.ranges(length), [places, values], np.array([0, len(places)])
    if len(own) > 1 and never_falls(planner, places):
        offsets = places.search(np.append([start for start, _ in own], length))
    elif len(own) > 1:
        sent = _exchange(planner, places.having(operator.floordiv, planner.step), len(own), plans)
        plans, offsets = sent.plans, sent.offsets
    return joined(
        planner.pieces(
            partial(_spread, plans[0], plans[1], planner.step), list(zip(ranges(offsets), own, strict=True))
        )[0]
    )


def mark(planner: Planner, places: Plan, length: int) -> Plan:
    return spread(planner, places, constant(len(places), True), length)


def with_counts_before(planner: Planner, function: Callable[..., Values], count: int, *plans: Plan) -> Plan:
    """As `Planner.make`, but `function` is first given how often each item of the first plan has occurred before."""
    own = planner.ranges(len(plans[0]))
    total = np.zeros(count, np.int64)
    before = [planner.put(total)]
    for counts in planner.pieces(partial(_read_tally, plans[0], count), own[:-1])[0] if own[:-1] else ():
        before.append(planner.put(total := total + counts.read()))
    return joined(planner.pieces(partial(_with_before, function, plans), list(zip(own, before, strict=True)))[0])


def ranks(planner: Planner, keys: Plan, firsts: Index) -> Plan:
    """For each item, `firsts` at its key, plus the number of earlier items with that key."""
    return with_counts_before(planner, partial(_ranks, firsts), len(firsts), keys)


def _exchange(planner: Planner, buckets: Plan, count: int, plans: Sequence[Plan]) -> _Exchanged:
    send = partial(of_range, partial(_send, count), [buckets, *plans])
    *pieces, tallies = planner.pieces(send, planner.ranges(len(buckets)), fragments=count)
    counts = np.array(planner.scratch.overlapping(Plan.read, tallies))
    starts, sizes = (np.cumsum(counts, axis=1) - counts).T.ravel(), counts.T.ravel()
    which, used = np.tile(np.arange(len(counts), dtype=np.int32), count), sizes > 0
    which, starts, offsets = which[used], starts[used], offsets_of(sizes[used])
    return _Exchanged([Spliced(own, which, starts, offsets) for own in pieces], counts, tallies[0])


def _send(count: int, buckets: Values, *arrays: Values) -> list[Values]:
    order = stable_order(buckets)
    return [*(values.take(order) for values in arrays), tally(buckets, count)]


def _cut_where_equal(planner: Planner, offsets: Index, of_one_key: Index) -> list[Range]:
    """The buckets' ranges. One whose keys are all equal is in order as it is, and may be cut anywhere."""
    within = [np.arange(offsets[bucket], offsets[bucket + 1], planner.step) for bucket in of_one_key]
    return ranges(np.unique(np.concatenate([offsets, *within])))


def _sort_ranges(
    planner: Planner, in_order: Callable[..., list[Values]], plans: Sequence[Plan], own: list[Range]
) -> list[Plan]:
    return list(map(joined, planner.pieces(partial(of_range, in_order, plans), own)))


def _sorted(order_of: Callable[[Values], Index], keys: Values, *arrays: Values) -> list[Values]:
    order = order_of(keys)
    return [values.take(order) for values in arrays]


def _alone(function: Callable[..., Values], *arrays: Values) -> list[Values]:
    return [function(*arrays)]


def _sample(keys: Values) -> Values:
    """At random, since a stride could meet a period of the data."""
    return keys[random_below(len(keys), np.arange(_SAMPLED_IN_A_RANGE), len(keys))]


def _bucket_among(edges: Values, keys: Values) -> Index:
    """The odd buckets hold the keys that equal an edge, of which there may be any number."""
    below = np.searchsorted(edges, keys)
    buckets: Index = 2 * below + (edges.take(below, mode="clip") == keys)
    return buckets


def _order_of_values(keys: Values) -> Index:
    return stable_order(keys) if keys.dtype.kind == "u" else np.argsort(keys, kind="stable")


def _by_keys(keys_of: Callable[[Values], Values], *arrays: Values) -> Values:
    return arrays[-1].take(stable_order(keys_of(arrays[0])))


def _count_around(guess: Any, values: Values, among: Mask) -> Index:
    return np.array([np.count_nonzero(among & way) for way in (values < guess, values <= guess)])


def _items_read(places: Index) -> int:
    """By a look-up of these places."""
    if len(places) == 0:
        return 0
    span = int(places.max() - places.min())
    return (
        span if span <= 2 * len(places) else min(span, STRETCH * int(np.count_nonzero(np.bincount(places // STRETCH))))
    )


def _read(plan: Plan, own: Range) -> list[Values]:
    return [plan.read(*own)]


def _read_tally(keys: Plan, count: int, own: Range) -> list[Values]:
    return [tally(keys.read(*own), count)]


def _unsorted(buckets: Values, returned: Values) -> Values:
    values = np.empty_like(returned)
    values[stable_order(buckets)] = returned
    return values


def _spread(places: Plan, values: Plan, step: int, task: tuple[Range, Range]) -> list[Values]:
    (low, high), (start, stop) = task
    found = np.zeros(stop - start, values.dtype)
    for first in range(low, high, step):
        own, last = places.read(first, min(first + step, high)), min(first + step, high)
        found[own - start if start else own] = values.read(first, last)
    return [found]


def _with_before(function: Callable[..., Values], plans: Sequence[Plan], task: tuple[Range, Plan]) -> list[Values]:
    return [of_range(partial(function, task[1].read()), plans, task[0])]


def _ranks(firsts: Index, before: Index, keys: Values) -> Index:
    found: Index = rank_within_class(keys) + (firsts + before).take(keys)
    return found
