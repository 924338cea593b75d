"""What `Pattern.fill` does, for a worker whose examples are more than a range."""

from functools import partial

import numpy as np

from batchloom.core.kernels.batches import Laps, Pattern, sort_batches
from batchloom.core.kernels.indexing import Index, offsets_of, steps
from batchloom.core.kernels.randomness import random_keys
from batchloom.plans import ordering
from batchloom.plans.plan import Made, Plan, counting, joined, repeated
from batchloom.plans.planner import Planner


def merged(planner: Planner, pattern: Pattern, ids: Plan, labels: Plan) -> tuple[Plan, Plan]:
    """The ids in their batches, and the sizes of those."""
    (members,) = ordering.group(planner, labels, pattern.counts, counting(len(ids)) if pattern.keeps_order else ids)
    drawn = members if pattern.laps is None else _drawn(planner, pattern.laps, members)
    classes = planner.keep(Made(len(pattern), pattern.classes))
    order = ordering.take(planner, drawn, ordering.ranks(planner, classes, offsets_of(pattern.totals)[:-1]))
    if pattern.keeps_order:
        positions = planner.keep(Made(len(order), partial(_in_sorted_batches, order, pattern.size)))
        order = ordering.take(planner, ids, positions)
    sizes, repeats = np.transpose(pattern.batch_sizes())
    return order, repeated(offsets_of(repeats)).through(sizes)


def _drawn(planner: Planner, laps: Laps, members: Plan) -> Plan:
    """A lap of more than a range is a sort of its own."""
    of_members, of_draws = offsets_of(laps.counts).tolist(), offsets_of(laps.totals).tolist()
    of_small = members.at(Made(of_draws[-1], laps.places))
    large, pieces, done = np.flatnonzero(laps.counts > planner.step), [], 0
    for code, stream in zip(large.tolist(), laps.streams(large).tolist(), strict=True):
        own = members[of_members[code] : of_members[code + 1]]
        pieces.append(planner.keep(of_small[done : of_draws[code]]))
        for start, stop in steps(int(laps.totals[code]), len(own)):
            lap = ordering.sort_by_chance(planner, partial(random_keys, stream), counting(len(own)) + start, own)
            pieces.append(lap[: stop - start])
        done = of_draws[code + 1]
    return joined([*pieces, planner.keep(of_small[done:])])


def _in_sorted_batches(order: Plan, size: int, start: int, stop: int) -> Index:
    first = start - start % size
    return sort_batches(order.read(first, stop + -stop % size).copy(), size)[start - first : stop - first]
