import numpy as np

from batchloom.core.randomness import random_keys, stream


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
