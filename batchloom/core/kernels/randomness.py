"""Keyed randomness: a value depends on the seed, its purpose and the item, and on nothing else."""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray

from batchloom.core.kernels.indexing import TILE, Index, Values, stable_order, steps

Keys = NDArray[np.uint64]


def stream(seed: int, *purpose: str | int) -> int:
    """The number of one independent stream. Seed 1 with epoch 0 is not seed 0 with epoch 1."""
    digest = hashlib.blake2b(json.dumps([seed, *purpose]).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def streams(seed: int, purpose: str, numbers: Index) -> Keys:
    """`stream(seed, purpose, number)` of each, several times faster."""
    text = json.dumps([seed, purpose])[:-1].encode() + b", %d]"
    digests = [hashlib.blake2b(text % number, digest_size=8).digest() for number in numbers.tolist()]
    return np.frombuffer(b"".join(digests), "<u8")


def random_keys(streams: int | Keys, items: Values) -> Keys:
    """SplitMix64's output number `item` of a stream. Within a stream, distinct items get distinct keys."""
    keys = items.astype(np.uint64)
    keys *= np.uint64(0x9E3779B97F4A7C15)
    keys += np.asarray(streams, np.uint64)
    flat = keys.reshape(-1)
    for start, stop in steps(len(flat), TILE):
        tile = flat[start:stop]
        tile ^= tile >> 30
        tile *= np.uint64(0xBF58476D1CE4E5B9)
        tile ^= tile >> 27
        tile *= np.uint64(0x94D049BB133111EB)
        tile ^= tile >> 31
    return keys


def random_below(streams: int | Keys, items: Values, limits: int | Values) -> Index:
    return (random_keys(streams, items) % np.asarray(limits, np.uint64)).view(np.int64)


def permutation(stream: int, count: int) -> Index:
    return stable_order(random_keys(stream, np.arange(count)))


def permutations(stream: int, count: int, length: int, first: int = 0) -> Index:
    """`count` independent permutations of `length` items, one a row, from the stream's `first` on."""
    return numbered_permutations(np.broadcast_to(np.uint64(stream), count), first + np.arange(count), length)


def numbered_permutations(streams: Keys, numbers: Index, length: int) -> Index:
    """Row i is row numbers[i] of the `permutations` of streams[i]."""
    orders = np.empty((len(numbers), length), np.int64)
    low_bits = np.uint64((1 << (int(length) - 1).bit_length()) - 1)
    for start, stop in steps(len(numbers), max(1, TILE // length)):
        keys = random_keys(streams[start:stop, None], numbers[start:stop, None] * length + np.arange(length))
        if length > TILE:
            orders[start] = stable_order(keys[0])
            continue
        # A sort with each position in its key's low bits is several times faster than an argsort, and rarely ties.
        packed = np.sort(keys & ~low_bits | np.arange(length, dtype=np.uint64), axis=1)
        has_ties = (packed[:, 1:] ^ packed[:, :-1] <= low_bits).any()
        orders[start:stop] = np.argsort(keys, axis=1) if has_ties else packed & low_bits
    return orders
