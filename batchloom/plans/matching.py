"""Which items have the same hash: within one plan, and between two."""

import operator
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, distinct
from batchloom.plans.ordering import sort_by_value, spread
from batchloom.plans.plan import Plan, constant, counting, joined
from batchloom.plans.planner import Planner, Range

NEW = -1

_SIEVE_BITS = 22
SIEVE_SIZE = 1 << _SIEVE_BITS


@dataclass(frozen=True)
class Equals:
    """The items that share their hash with another, a group after the other."""

    places: Plan
    firsts: Plan
    """The place of the first item of each one's group."""
    lasts: Plan
    sizes: Plan
    hashes: Plan

    def among(self, planner: Planner, chosen: Plan) -> "Equals":
        chosen = planner.keep(chosen)
        return Equals(*(planner.select(plan, chosen) for plan in vars(self).values()))

    @property
    def follows(self) -> Plan:
        """Whether each is not the first of its group."""
        return ~self.places.equals(self.firsts)


def equals(planner: Planner, hashes: Plan, sieve: Mask | None = None) -> Equals | None:
    """The items that share a hash, or None where all differ. The hash 0 stands for no item.

    `sieve` is the `sieve_of` some hashes, among which are all that are shared. It spares sorting the others.
    """
    places = counting(len(hashes))
    if sieve is not None:
        places, hashes = _sifted(planner, sieve, places, hashes)
    if not (sieve := _sieve_of_shared(planner, hashes)).any():
        return None
    places, hashes = _sifted(planner, sieve, places, hashes)
    ordered, places = sort_by_value(planner, hashes, hashes, places)
    as_the_next, no = ordered[1:].equals(ordered[:-1]), constant(1, False)
    is_shared = planner.keep(joined([as_the_next, no]) | joined([no, as_the_next]))
    if not planner.count(is_shared):
        return None
    ordered, places = planner.select(ordered, is_shared), planner.select(places, is_shared)
    starts, stops = (planner.keep(bound.map(ordered.search)) for bound in (ordered, ordered + 1))
    return Equals(places, places.at(starts), places.at(stops + -1), stops.map(operator.sub, starts), ordered)


def sieve_of(planner: Planner, hashes: Plan) -> Mask:
    """Marks the top bits of each hash."""
    sieve = np.zeros(SIEVE_SIZE, bool)
    for (some,) in planner.scan(hashes):
        sieve[_place_in_sieve(some)] = True
    return sieve


def common_start(planner: Planner, before: Plan, now: Plan) -> int:
    """How many hashes both begin with, and so need no search. Where rows were appended, that is all the old ones."""
    count = min(len(before), len(now))
    differing = planner.first(~before[:count].equals(now[:count]))
    return count if differing is None else differing


def earlier_places(planner: Planner, before: Plan, now: Plan) -> Plan:
    """For each hash of `now`, its place in `before`, or `NEW`. Of equal ones, the first goes with the first."""
    if not (len(before) and len(now)):
        return constant(len(now), np.int64(NEW))
    ordered, numbers = sort_by_value(planner, before, before, counting(len(before)))
    wanted, places = sort_by_value(planner, now, now, counting(len(now)))

    def matched(hashes: Values, ranks: Index) -> Index:
        at = ordered.search(hashes) + ranks - wanted.search(hashes)
        within = at.clip(max=len(ordered) - 1)
        return np.where((at == within) & (ordered.look_up(within) == hashes), numbers.look_up(within), NEW)

    return spread(planner, places, wanted.map(matched, counting(len(now))), len(now))


def _sieve_of_shared(planner: Planner, hashes: Plan) -> Mask:
    """Mark the top bits of the shared hashes. Sorting them without their places is ten times quicker."""
    ranges = planner.ranges(len(hashes))
    bounds = np.array([max(1, 2**64 * bucket // len(ranges)) for bucket in range(len(ranges))], np.uint64)

    def sorted_run(rows: tuple[int, int]) -> list[Values]:
        ordered = np.sort(hashes.read(*rows))
        if len(ranges) > 1:  # two of each are enough, and all copies of a common one might not fit a bucket
            ordered = np.delete(ordered, 2 + np.flatnonzero(ordered[2:] == ordered[:-2]))
        return [ordered, np.append(np.searchsorted(ordered, bounds), len(ordered))]

    runs, cuts = planner.pieces(sorted_run, ranges, fragments=len(ranges))
    offsets = [cut.read().tolist() for cut in cuts]

    def shared(bucket: int) -> Index:
        parts = [run.read(*cut[bucket : bucket + 2]) for run, cut in zip(runs, offsets, strict=True)]
        ordered = np.sort(np.concatenate(parts)) if len(parts) > 1 else parts[0]
        return distinct(_place_in_sieve(ordered[1:][ordered[1:] == ordered[:-1]]))

    sieve = np.zeros(SIEVE_SIZE, bool)
    sieve[np.concatenate(planner.run(shared, range(len(ranges))))] = True
    planner.discard(runs[0])
    return sieve


def _sifted(planner: Planner, sieve: Mask, places: Plan, hashes: Plan) -> list[Plan]:
    """The places and the hashes that the sieve marks."""

    def sift(rows: Range) -> list[Values]:
        some = hashes.read(*rows)
        marked = np.flatnonzero(sieve.take(_place_in_sieve(some)))
        marked = marked[some[marked] != 0]
        return [places.look_up(marked + rows[0]), some[marked]]

    return [planner.hold(joined(pieces)) for pieces in planner.pieces(sift, planner.short_ranges(len(hashes)))]


def _place_in_sieve(hashes: Values) -> Index:
    return (hashes >> 64 - _SIEVE_BITS).view(np.int64)
