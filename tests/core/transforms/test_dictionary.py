import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchloom.core.columns.coding import to_coded
from batchloom.core.kernels.compiler import COMPILER
from batchloom.core.settings import Source
from batchloom.core.transforms.dictionary import Dictionary, text_order

pytestmark = pytest.mark.usefixtures("with_and_without_loops")

# Lengths around one and two words, and texts that differ only in their last byte or in trailing zeros.
TEXTS = st.builds(lambda size, end: "a" * size + end, st.sampled_from([0, 6, 7, 14, 23]), st.text("b\0é", max_size=2))


@given(st.lists(st.lists(TEXTS, max_size=12), max_size=4))
def test_texts_are_numbered_as_they_first_come(pieces):
    dictionary, numbers = Dictionary(), {}
    for texts in pieces:
        found = dictionary.add(pa.array(["cut off", *texts], pa.large_string())[1:])
        assert found.tolist() == [numbers.setdefault(text, len(numbers)) for text in texts]
    assert dictionary.values.to_pylist() == list(numbers)
    assert dictionary.values.take(text_order(dictionary.values)).to_pylist() == sorted(numbers)


@given(st.lists(st.none() | TEXTS, max_size=20))
def test_a_block_s_codes_stand_for_its_cells(cells):
    coded = to_coded(pa.array(cells := cells * 300, pa.string()), Source())
    assert coded.values.to_pylist() == list(dict.fromkeys(filter(None, cells)))
    assert [[*coded.values.to_pylist(), None][code] for code in coded.codes[:40]] == [
        cell or None for cell in cells[:40]
    ]


def test_a_table_that_grows_keeps_every_number():
    ids = pa.array(np.random.default_rng(0).integers(0, 300_000, 600_000) ** 2).cast(pa.large_string())
    dictionary, wanted = Dictionary(), ids.dictionary_encode()
    numbers = np.concatenate([dictionary.add(ids[start : start + 200_000]) for start in range(0, len(ids), 200_000)])
    assert np.array_equal(numbers, wanted.indices)
    assert dictionary.values.equals(wanted.dictionary)
    assert (dictionary._table is not None) == (COMPILER.worth_bytes == 0)
