"""Types of columns, and the lookup of keys, on many small cases."""

import numpy as np
import pyarrow as pa
import pytest

from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.kinds import common_kind
from batchloom.core.columns.tallying import tally
from batchloom.core.columns.values import TYPES, read_as
from batchloom.core.expressions.joining import Lookup, lookup_of
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.settings import Source
from batchloom.core.settings.preprocess import Entry

FIELDS = [
    *("", " ", "NA", "nan", "?", "0", "1", " 12 ", "-3", "+4", "007", " 08"),
    *("1.5", "1,5", "1.234", "1e3", "inf", "0x1F"),
    *("9007199254740993", "99999999999999999999", "true", "FALSE", "DE", "X1", "apple", "2024-01-31"),
    *("2024-01-31 10:00", " 2024-01-31T10:00:01.5", "2024-01-31T10:00Z", "31.01.2024"),
    *("7.0", "$12.50", "$3", "18446744073709551615", "9007199254740993.0", "1e20"),
]


@pytest.mark.parametrize("decimal", [None, ".", ","])
@pytest.mark.slow
def test_a_kind_and_its_values_do_not_depend_on_how_the_rows_are_cut(decimal):
    rng, source = np.random.default_rng(0), Source(decimal=decimal)
    for _ in range(400):
        column = pa.array(rng.choice(FIELDS, rng.integers(1, 4)).tolist())
        own, parsed = tally(column, source, is_untyped=True)
        rows = [column.slice(row, 1) for row in range(len(column))]
        kind = common_kind([own])
        assert common_kind(tally(row, source, is_untyped=True)[0] for row in rows) == kind, column
        values, unfit = read_as(column, kind, source)
        assert not unfit.any(), column
        assert values.to_pylist() == [read_as(row, kind, source)[0][0].as_py() for row in rows]
        if parsed is not None and parsed.type == TYPES.get(kind):
            assert parsed.to_pylist() == values.to_pylist()


@pytest.mark.parametrize("asked", [3, 500])
@pytest.mark.parametrize("step", [1, 10**12])
@pytest.mark.parametrize("spelt", [False, True])
def test_every_way_of_looking_keys_up_finds_what_a_dict_does(asked, step, spelt):
    rng = np.random.default_rng(0)
    keys = (rng.permutation(np.arange(-50, 250))[:200] * step).tolist()
    wanted = [*(rng.integers(-90, 300, asked) * step).tolist(), None, keys[0], -(2**63), 2**63 - 1]
    columns, faults = {"k": pa.array(keys), "v": pa.array(range(200))}, Faults.of_rows("a file", 0, 200)
    lookup = Lookup(lookup_of(EntryRows(columns, {}, Source(), faults, np.ones(200, bool)), 0, Entry(on=["k"])))
    rows = lookup.rows_of([pa.array(wanted).cast(pa.string() if spelt else pa.int64())], 0)
    assert lookup.table["v"].take(rows).to_pylist() == list(map(dict(zip(keys, range(200), strict=True)).get, wanted))
