from itertools import pairwise

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batchloom.reading.loader.epoch import Blocks, Epoch


def blocks_of(sizes, block, per_pool=4):
    workers = np.cumsum([0, *sizes])
    edges = {edge for low, high in pairwise(workers) for edge in (*range(low, high, block), high)}
    return Blocks(workers, np.array(sorted(edges)), per_pool, np.array([], np.int64))


def units_of(epoch):
    units = []
    for pool in epoch.pools(range(len(epoch))):
        assert pool.steps.start * epoch.units_per_step == len(units)
        along = [unit for low, high in pool.ranges for unit in range(low, high)]
        units += [unit for place, unit in enumerate(along) if place not in pool.left_out]
    return units


@settings(max_examples=120)
@given(
    sizes=st.lists(st.integers(1, 90), min_size=1, max_size=4),
    block=st.integers(1, 20),
    batch=st.integers(1, 9),
    world=st.integers(1, 5),
    flags=st.tuples(st.booleans(), st.booleans()),
    number=st.integers(0, 50),
)
def test_ranks_share_no_unit_and_take_as_many_steps_as_the_smallest_share_allows(
    sizes, block, batch, world, flags, number
):
    shuffle, drop_last = flags
    epochs = [
        Epoch(blocks_of(sizes, block), batch, True, r, world, shuffle, drop_last, 7, number) for r in range(world)
    ]
    shares = sizes if world == len(sizes) else [len(range(rank, sum(sizes), world)) for rank in range(world)]
    steps = min(shares) // batch if drop_last else -(-min(shares) // batch)
    assert {len(epoch) for epoch in epochs} == {steps}
    assume(steps)
    units = [units_of(epoch) for epoch in epochs]
    assert [len(own) for own in units] == [min(share, steps * batch) for share in shares]
    everything = [unit for own in units for unit in own]
    assert len(set(everything)) == len(everything)
    assert set(everything) <= set(range(sum(sizes)))


def test_a_trillion_examples_are_planned_in_pools_of_a_few_blocks():
    count, block = 10**12 + 3, 10**8
    blocks = Blocks(np.array([0, count]), np.append(np.arange(0, count, block), count), 32, np.array([], np.int64))
    epoch = Epoch(blocks, 256, True, 2, 3, True, True, 0, 10**6)
    sizes = [
        sum(high - low for low, high in pool.ranges) - len(pool.left_out) for pool in epoch.pools(range(len(epoch)))
    ]
    assert sum(sizes) == count // 3 // 256 * 256
    assert max(sizes) <= 35 * block
