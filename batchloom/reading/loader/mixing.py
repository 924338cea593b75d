"""The order in which a pool's examples leave, and the edges of its batches along that order."""

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, positions_within, stable_order
from batchloom.core.kernels.randomness import permutation, stream
from batchloom.reading.loader.epoch import Epoch, Pool


def mix_examples(epoch: Epoch, pool: Pool, count: int) -> tuple[Index, list[int]]:
    order = _order(epoch, pool, count)
    return order, [*range(0, len(order), epoch.units_per_step), len(order)]


def mix_batches(epoch: Epoch, pool: Pool, sizes: Index, labels: Values) -> tuple[Index, list[int]]:
    """Every stored batch keeps its places for each class, and the examples of a class change places."""
    batches = _order(epoch, pool, len(sizes))
    if not epoch.shuffle:
        return _places_of(batches, sizes), offsets_of(sizes[batches]).tolist()
    units = np.concatenate([np.arange(low, high) for low, high in pool.ranges])
    is_short = np.isin(units, epoch.blocks.short)
    batches = batches[np.argsort(is_short[batches], kind="stable")]
    dropped = pool.left_out[is_short[pool.left_out]] if epoch.drop_last else batches[:0]
    members = _places_of(np.append(batches, dropped), sizes)
    members = members[permutation(stream(pool.stream, "members"), len(members))]
    order = _first_of_each_class(members, labels[members], wanted=labels[_places_of(batches, sizes)])
    return order, offsets_of(sizes[batches]).tolist()


def _order(epoch: Epoch, pool: Pool, units: int) -> Index:
    count = units - len(pool.left_out)
    order = permutation(pool.stream, count) if epoch.shuffle else np.arange(count)
    return np.delete(np.arange(units), pool.left_out)[order] if len(pool.left_out) else order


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
