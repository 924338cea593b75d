import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from batchloom import InputError
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.coding import to_coded
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.frames import to_table
from batchloom.core.columns.matrix import to_rows
from batchloom.core.settings import Source
from tests.storage.sources.parsing import texts

LAYOUT = Layout(("a", "b", "wind", "y"), ("a", "b"), ("wind",), ("y",), label="kind")


def test_new_rows_are_matched_by_name_and_need_no_label_or_target():
    frame = pd.DataFrame({"wind": ["N ", None], " B": ["2", "NA"], "other": ["x", "y"], "a": [1, -9999]})
    block = to_block(to_table(frame), LAYOUT, Source(missing=[-9999]))
    np.testing.assert_array_equal(block.matrix(LAYOUT.numbers), [[1, 2], [np.nan, np.nan]])
    assert (texts(block.texts["wind"]), len(block.texts), len(block.numbers)) == (["N", None], 1, 1)


def test_an_absent_feature_is_named():
    with pytest.raises(InputError, match=r'no column "wind"\.\nDid you mean "winds"'):
        to_block(pa.table({"a": [1], "b": [1], "winds": ["N"]}), LAYOUT, Source())


def test_a_missing_category_is_an_error_on_request():
    with pytest.raises(InputError, match='row 2, column "wind"'):
        to_block(pa.table({"a": [1, 2], "b": [1, 2], "wind": ["N", "?"]}), LAYOUT, Source(on_missing="error"))


def test_text_is_trimmed_and_otherwise_as_written():
    coded = to_coded(pa.array(["007", " 7", "7", "NA", "", None, "-1.0", "none"]), Source(missing=[-1, "none"]))
    assert texts(coded) == ["007", "7", "7", "NA", None, None, None, None]
    assert coded.values.to_pylist() == ["007", "7", "NA"]


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (5000, 70), (300, 1100)])
def test_columns_become_rows_across_tiles_and_chunks(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    table = pa.table({str(number): column for number, column in enumerate(x.T)})
    rows = to_rows(pa.concat_tables([table.slice(0, 7), table.slice(7)]))
    np.testing.assert_array_equal(rows, x, strict=True)
    assert rows.flags.c_contiguous
