"""Sorting and looking up in plans that do not fit in memory.

All of it is one exchange: each range puts its items in the order of their buckets, and a bucket is then read as its
fragment of every range. The fragments stay in the order of the ranges, so every sort is stable.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.kernels.indexing import (
    TILE,
    Index,
    Values,
    changes,
    offsets_of,
    ranges,
    rank_within_class,
    stable_order,
)
from batchloom.core.kernels.randomness import random_below
from batchloom.tasks.plans.plan import Plan, Spliced, constant, joined
from batchloom.tasks.plans.planner import Planner, Range, of_range, tally

_MOST_PLAIN_BUCKETS = 256  # so many keys can each be a bucket, and need no second pass
_SAMPLED_IN_A_RANGE = 128  # a bucket is then seldom a third larger than a range
_TOLERATED_READS = 3  # an exchange writes and reads the places, so reading the values this often costs no more


@dataclass(frozen=True)
class _Exchanged:
    plans: list[Plan]
    """Bucket after bucket."""
    counts: Index
    """By range and bucket."""

    @property
    def offsets(self) -> Index:
        return offsets_of(self.counts.sum(axis=0))


def sort(planner: Planner, buckets: Plan, count: int, order_of: Callable[..., Index], *plans: Plan) -> Plan:
    """The first plan's items, by their bucket, and within that as `order_of` has it, which is given all the plans'.

    A bucket must hold about a range of items. There are `count` of them.
    """
    if count == 1:
        return _sort_ranges(planner, order_of, plans, [(0, len(plans[0]))], 1)[0]
    sent = _exchange(planner, buckets, count, plans)
    return _sort_ranges(planner, order_of, sent.plans, ranges(sent.offsets), 1)[0]


def sort_by_value(planner: Planner, keys: Plan, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the keys, which are any numbers or times."""
    count = len(planner.ranges(len(keys)))
    if count == 1:
        return _sort_ranges(planner, _order_of_values, [*plans, keys], [(0, len(keys))], len(plans))
    sample = np.sort(np.concatenate(planner.map(_sample, keys)))
    edges = np.unique(sample[_SAMPLED_IN_A_RANGE // 2 :: _SAMPLED_IN_A_RANGE])
    sent = _exchange(planner, keys.map(partial(_bucket_among, edges)), 2 * len(edges) + 1, [*plans, keys])
    own = _cut_where_equal(planner, sent.offsets, np.arange(1, 2 * len(edges), 2))
    return _sort_ranges(planner, _order_of_values, sent.plans, own, len(plans))


def sort_by_chance(planner: Planner, keys_of: Callable[[Values], Values], items: Plan) -> Plan:
    """By keys that are spread evenly over 64 bits, so that their top bits make even buckets."""
    count = len(planner.ranges(len(items)))
    buckets = items.map(keys_of).having(share_of, count)
    return sort(planner, buckets, count, partial(_order_of_keys, keys_of), items)


def share_of(keys: Values, whole: int | Values) -> Index:
    """About key / 2^64 of `whole`, and less than it. It never falls as the key rises."""
    shares: Index = np.minimum(((keys >> 32).view(np.int64) * (whole / 2**32)).astype(np.int64), whole - 1)
    return shares


def group(planner: Planner, keys: Plan, sizes: Index, *plans: Plan) -> list[Plan]:
    """Each plan in the stable order of the keys. `sizes`: how often each key occurs."""
    if np.count_nonzero(sizes) < 2 or never_falls(planner, keys):
        return list(plans)
    if len(keys) <= planner.step:
        return _sort_ranges(planner, _order_of_last, [*plans, keys], [(0, len(keys))], len(plans))
    if len(sizes) <= _MOST_PLAIN_BUCKETS:
        return _exchange(planner, keys, len(sizes), plans).plans
    # A key with more than a range of items has a bucket to itself.
    is_large = sizes > planner.step
    buckets = np.cumsum(changes(offsets_of(sizes)[:-1] // planner.step) | is_large | np.roll(is_large, 1)) - 1
    sent = _exchange(planner, keys.through(buckets), int(buckets[-1]) + 1, [*plans, keys])
    own = _cut_where_equal(planner, sent.offsets, buckets[is_large])
    return _sort_ranges(planner, _order_of_last, sent.plans, own, len(plans))


def never_falls(planner: Planner, keys: Plan) -> bool:
    head = keys.read(0, TILE)
    return not ((head[1:] < head[:-1]).any() or planner.count(keys[1:].map(operator.lt, keys[:-1])))


def take(planner: Planner, values: Plan, places: Plan) -> Plan:
    """values[places], for places in any order."""
    if planner.is_whole:
        return planner.hold(values).at(places)
    spans = [ends[1] - ends[0] for ends in planner.map(_ends, places)]
    if sum(spans) <= _TOLERATED_READS * len(values):
        return values.at(places)
    count = len(planner.ranges(len(values)))
    buckets = places.having(operator.floordiv, planner.step)
    sent = _exchange(planner, buckets, count, [places])
    (found,) = planner.pieces(partial(_read, values.at(sent.plans[0])), planner.ranges(len(places)), fragments=count)
    starts = offsets_of(sent.counts.T.ravel())[:-1].reshape(count, -1).T.ravel()
    returned = Spliced([joined(found)], np.zeros(len(starts), np.int8), starts, offsets_of(sent.counts.ravel()))
    return planner.make(_unsorted, buckets, returned)


def spread(planner: Planner, places: Plan, values: Plan, length: int) -> Plan:
    """The values at their places, none of which is repeated, and zeros between them."""
    own, plans, offsets = planner.ranges(length), [places, values], np.array([0, len(places)])
    if len(own) > 1:
        sent = _exchange(planner, places.having(operator.floordiv, planner.step), len(own), plans)
        plans, offsets = sent.plans, sent.offsets
    return joined(planner.pieces(partial(_spread, plans[0], plans[1]), list(zip(ranges(offsets), own, strict=True)))[0])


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
    return _Exchanged([Spliced(own, which[used], starts[used], offsets_of(sizes[used])) for own in pieces], counts)


def _send(count: int, buckets: Values, *arrays: Values) -> list[Values]:
    order = stable_order(buckets)
    return [*(values.take(order) for values in arrays), tally(buckets, count)]


def _cut_where_equal(planner: Planner, offsets: Index, of_one_key: Index) -> list[Range]:
    """The buckets' ranges. One whose keys are all equal is in order as it is, and may be cut anywhere."""
    within = [np.arange(offsets[bucket], offsets[bucket + 1], planner.step) for bucket in of_one_key]
    return ranges(np.unique(np.concatenate([offsets, *within])))


def _sort_ranges(
    planner: Planner, order_of: Callable[..., Index], plans: Sequence[Plan], own: list[Range], wanted: int
) -> list[Plan]:
    """Gives the first `wanted` of the plans."""
    return list(map(joined, planner.pieces(partial(of_range, partial(_sorted, order_of, wanted), plans), own)))


def _sorted(order_of: Callable[..., Index], wanted: int, *arrays: Values) -> list[Values]:
    order = order_of(*arrays)
    return [values.take(order) for values in arrays[:wanted]]


def _sample(keys: Values) -> Values:
    """At random, since a stride could meet a period of the data."""
    return keys[random_below(len(keys), np.arange(_SAMPLED_IN_A_RANGE), len(keys))]


def _bucket_among(edges: Values, keys: Values) -> Index:
    """The odd buckets hold the keys that equal an edge, of which there may be any number."""
    below = np.searchsorted(edges, keys)
    buckets: Index = 2 * below + (edges.take(below, mode="clip") == keys)
    return buckets


def _order_of_values(*arrays: Values) -> Index:
    return np.argsort(arrays[-1], kind="stable")


def _order_of_keys(keys_of: Callable[[Values], Values], items: Values) -> Index:
    return stable_order(keys_of(items))


def _order_of_last(*arrays: Values) -> Index:
    return stable_order(arrays[-1])


def _ends(places: Index) -> tuple[int, int]:
    return (int(places.min()), int(places.max())) if len(places) else (0, 0)


def _read(plan: Plan, own: Range) -> list[Values]:
    return [plan.read(*own)]


def _read_tally(keys: Plan, count: int, own: Range) -> list[Values]:
    return [tally(keys.read(*own), count)]


def _unsorted(buckets: Values, returned: Values) -> Values:
    values = np.empty_like(returned)
    values[stable_order(buckets)] = returned
    return values


def _spread(places: Plan, values: Plan, task: tuple[Range, Range]) -> list[Values]:
    of_places, (start, stop) = task
    own, given = places.read(*of_places), values.read(*of_places)
    found = np.zeros(stop - start, given.dtype)
    found[own - start if start else own] = given
    return [found]


def _with_before(function: Callable[..., Values], plans: Sequence[Plan], task: tuple[Range, Plan]) -> list[Values]:
    return [of_range(partial(function, task[1].read()), plans, task[0])]


def _ranks(firsts: Index, before: Index, keys: Values) -> Index:
    found: Index = rank_within_class(keys) + (firsts + before).take(keys)
    return found
