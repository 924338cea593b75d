import numpy as np
import pytest

from batchloom.storage.cache.scanning import scan
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Draft


def stored(folder, values):
    array = Draft(open_folder(folder)).array("matrix", values.shape, values.dtype, chunk_rows=4)
    array.write(values)
    return array


@pytest.mark.parametrize("gaps", [[], [0], [9], [4, 5, 6, 7]])
@pytest.mark.parametrize("gapped", [1, slice(None)])
def test_columns_and_missing_values_are_found_in_every_chunk(tmp_path, gaps, gapped):
    values = np.arange(30.0).reshape(10, 3)
    values[gaps, gapped] = np.nan
    columns, unknown, largest = scan(stored(tmp_path, values), [2, 1])
    np.testing.assert_equal(columns, {2: values[:, 2], 1: values[:, 1]})
    np.testing.assert_equal(unknown, np.isnan(values) if gaps else None)
    assert (np.nanmax(values, axis=0) <= largest).all()
    assert largest.max() == np.nanmax(values)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("large", [2**24 + 1, -(2**24) - 1, -(2**63)])
def test_a_large_number_bounds_only_its_own_column(tmp_path, dtype, large):
    values = np.ones((10, 3), dtype)
    values[5, 1] = large
    assert scan(stored(tmp_path, values), []).largest.tolist() == [1, abs(large), 1]
