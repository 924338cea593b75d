import numpy as np
import pyarrow as pa
import pytest

from batchloom.core.columns.blocks import Block, Numbers, without_examples
from batchloom.core.columns.coding import to_coded
from batchloom.core.columns.hashes import row_hashes
from batchloom.core.kernels.rows import Csr
from batchloom.core.settings import Source


def hashes(rows=3, **columns):
    return row_hashes(Block(without_examples(rows), **columns)).tolist()


def test_a_row_is_known_whatever_the_order_of_its_columns_and_the_type_of_its_numbers():
    values = np.array([[7, 0.0], [1.5, np.nan], [-3, 2]])
    expected = hashes(numbers=(Numbers(("a", "b"), values),))
    assert hashes(numbers=(Numbers(("B", "a"), values[:, ::-1].astype(np.float32)),)) == expected
    as_text = {"a": to_coded(pa.array(["7", "1.5", "-3"]), Source())}
    assert hashes(texts=as_text, typed={"b": pa.array([0, None, 2])}) == expected
    assert hashes(numbers=(Numbers(("b", "a"), values),)) != expected


@pytest.mark.parametrize(
    "values",
    [
        ["7", "007", "7.0", "250.1", "250.10", "a", "a\0", "abcdefgh", "abcdefghi", "bcdefghia", None],
        [2**53, 2**53 + 1, -(2**53) - 1, 0, None],
        [[1, 2], [2, 1], [1], [], None],
        [{"a": 1}, {"a": 2}, None],
    ],
)
def test_values_that_differ_have_other_hashes_wherever_they_lie(values):
    found = hashes(len(values), typed={"a": pa.array(values)})
    assert len(set(found)) == len(values)
    assert hashes(len(values) - 1, typed={"a": pa.array(values[::-1])[1:]}) == found[-2::-1]


def test_rows_of_small_whole_numbers_do_not_collide():
    grid = np.indices([9] * 6).reshape(6, -1).T
    assert len(set(hashes(len(grid), numbers=(Numbers(tuple("abcdef"), grid),)))) == len(grid)


def test_a_date_is_known_whether_or_not_its_block_tells_the_day_from_the_month():
    day_first, month_first = (np.array([day], "M8[us]") for day in ("2024-02-01", "2024-01-02"))
    either = hashes(1, times={"t": {"day-first": day_first, "month-first": month_first}})
    assert either == hashes(1, times={"t": {"month-first": month_first}})
    assert either != hashes(1, times={"t": {"month-first": day_first}})


def test_many_similar_texts_and_sparse_rows_do_not_collide():
    texts = [f"{prefix}{number:x}" for prefix in ("k", "abcdefg", "a" * 21) for number in range(60_000)]
    assert len(set(hashes(len(texts), typed={"a": pa.array(texts)}))) == len(texts)
    pairs = np.column_stack(np.triu_indices(700, 1))
    rows = Csr(np.ones(pairs.size), pairs.ravel(), np.arange(0, pairs.size + 1, 2), 700)
    assert len(np.unique(row_hashes(Block(rows)))) == len(pairs)
