import numpy as np
import pytest

from batchloom.core.kernels import randomness
from batchloom.core.kernels.randomness import permutations, random_keys, stream


def splitmix64(state):
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_keys_are_those_of_splitmix64():
    generator = splitmix64(1234567)
    assert random_keys(1234567, np.arange(1, 40_001)).tolist() == [next(generator) for _ in range(40_000)]


def test_seed_one_epoch_zero_is_not_seed_zero_epoch_one():
    streams = {stream(seed, purpose, epoch) for seed in range(10) for epoch in range(10) for purpose in "ab"}
    assert len(streams) == 200


@pytest.mark.parametrize(("count", "length"), [(5, 1), (700, 100), (2, 40_000)])
@pytest.mark.parametrize(
    "keys_of", [random_keys, lambda _, items: (10**6 - items).astype(np.uint64)], ids=["", "close"]
)
def test_each_permutation_is_the_order_of_its_keys(monkeypatch, count, length, keys_of):
    monkeypatch.setattr(randomness, "random_keys", keys_of)
    keys = keys_of(7, np.arange(count * length)).reshape(count, length)
    np.testing.assert_array_equal(permutations(7, count, length), keys.argsort(axis=1))
