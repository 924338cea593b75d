import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from batchloom.core.kernels.narrowing import as_small_integers, packed, unpack


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int32, np.int64, "M8[us]"])
def test_any_values_come_back_as_they_were(dtype):
    @given(arrays.arrays(np.dtype(dtype), arrays.array_shapes(max_dims=2, min_side=0, max_side=40)))
    def check(values):
        assert_array_equal(unpack(packed(values), np.empty_like(values)), values, strict=True)

    check()


@pytest.mark.parametrize(
    ("values", "bytes_each"),
    [
        (np.arange(10**12, 10**12 + 8000), 0),
        (np.full(8000, -7), 0),
        (np.ones(8000, bool), 1 / 8),
        (np.flatnonzero(np.arange(8080) % 101), 1),
        (np.random.default_rng(0).permutation(8000), 2),
        ((np.arange(8000) % 200).astype("M8[D]").astype("M8[us]"), 1),
        ((np.arange(8000) * 7).astype("M8[s]").astype("M8[us]"), 2),
    ],
)
def test_ranges_masks_ids_and_days_take_few_bytes(values, bytes_each):
    content = packed(values)
    assert len(content) <= 24 + 8000 * bytes_each
    assert_array_equal(unpack(content, np.empty_like(values)), values)


@pytest.mark.parametrize(
    ("last", "dtype"), [(-128, "i1"), (128, "i2"), (40_000, "f8"), (0.5, "f8"), (-0.0, "f8"), (np.nan, "f8")]
)
def test_floats_become_integers_only_where_every_bit_is_kept(last, dtype):
    numbers = np.append(np.ones(99), last)[:, None]
    assert_array_equal(as_small_integers(numbers), numbers.astype(dtype), strict=True)
