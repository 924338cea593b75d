from collections import Counter

import numpy as np

from batchloom.core.kernels.randomness import permutation, stream
from batchloom.tasks.context import Sizes
from tests.support import run


def test_every_permutation_is_as_likely():
    seen = Counter(tuple(permutation(stream(seed, "shuffle"), 4)) for seed in range(4800))
    assert len(seen) == 24
    assert sum((count - 200) ** 2 / 200 for count in seen.values()) < 50  # chi-squared, 23 degrees: p = 0.001


def test_the_order_is_the_permutation_of_the_seed(tmp_path, labelled):
    store = run(tmp_path, source=labelled(50), shuffle={}, seed=3)
    assert store["train/0/row"].tolist() == permutation(stream(3, "shuffle"), 50).tolist()


def test_rows_sorted_by_class_and_larger_than_the_budget_are_mixed_throughout(tmp_path, labelled):
    sizes = Sizes(block_bytes=20_000, chunk_bytes=2_000)
    store = run(tmp_path, sizes, source=labelled(6000, 3000, 3000), shuffle={}, run={"memory": "90kB", "threads": 1})
    for stretch in np.split(store["train/0/x"][:, 0], 20):
        np.testing.assert_allclose(np.histogram(stretch, [0, 6000, 9000, 12000])[0] / 600, [0.5, 0.25, 0.25], atol=0.07)
