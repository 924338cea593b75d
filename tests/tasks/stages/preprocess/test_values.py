"""Types of columns, and the lookup of keys, on many small cases."""

import numpy as np
import pyarrow as pa
import pytest

from batchloom.core.preprocess.joining import Lookup, lookup_of
from batchloom.core.preprocess.kept import keep, tally
from batchloom.core.preprocess.kinds import common_kind
from batchloom.core.preprocess.spelling import plain_numbers, shortened, spelt_out
from batchloom.core.preprocess.values import TYPES, read_as
from batchloom.core.settings import Source
from batchloom.core.settings.preprocess import Entry
from batchloom.core.tables.bad_rows import Faults

FIELDS = [
    *(
        "",
        " ",
        "NA",
        "nan",
        "?",
        "0",
        "1",
        " 12 ",
        "-3",
        "+4",
        "007",
        " 08",
        "1.5",
        "1,5",
        "1.234",
        "1e3",
        "inf",
        "0x1F",
    ),
    *("9007199254740993", "99999999999999999999", "true", "FALSE", "DE", "X1", "apple", "2024-01-31"),
    *("2024-01-31 10:00", " 2024-01-31T10:00:01.5", "2024-01-31T10:00Z", "31.01.2024"),
]


@pytest.mark.parametrize("decimal", [None, ".", ","])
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


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_plain_numbers_are_read_as_any_others(decimal):
    rng, source = np.random.default_rng(0), Source(decimal=decimal)
    usual = ["0", "-7", "120", *(each.replace(".", decimal or ".") for each in ("5.", "0.1", "-2.50", str(2 / 3)))]
    for _ in range(300):
        fields = [*rng.choice(usual[: rng.choice([3, 7])], 5), *rng.choice([*FIELDS, None], rng.integers(0, 4))]
        column = pa.array(rng.permutation(np.array(fields, object)).tolist())
        kept = keep(pa.table({"v": column}), ["v"], source, Faults.of_rows("a file", 0, len(column)), 1)
        assert (kept.tallies["v"], kept.parsed.get("v")) == tally(column, source, is_untyped=True), column


@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize("odd_ones", [0, 30, 3000])
@pytest.mark.parametrize("long_ones", [False, True])
def test_a_column_of_numbers_is_spelt_out_as_it_was_written(decimal, odd_ones, long_ones):
    rng = np.random.default_rng(0)
    sizes, decimals = rng.integers(-7, 14, 5000), rng.integers(0, 14, 5000)
    texts = [
        f"{value:#.{places}f}" for value, places in zip(rng.normal(size=5000) * 10.0**sizes, decimals, strict=True)
    ]
    texts = [text.replace(".", decimal) for text in [*texts, "0", "-0", "-0.0", "10", "1000.0", "9" * 15]]
    texts = [text for text in texts if len(text) <= 15] + [f"00{number}" for number in range(odd_ones)]
    in_full = (rng.uniform(1, 9, 2000 * long_ones) * 10.0 ** rng.integers(-4, 9, 2000 * long_ones)).tolist()
    texts += [repr(-value).replace(".", decimal) for value in in_full] + [f"9{decimal}9999999999999999"] * long_ones
    column = pa.array(texts + [None, "", "NA", " 1", ".5", "1e3", "1" * 260] * bool(odd_ones))
    numbers, _ = plain_numbers(column, decimal)
    short = shortened(column, ~np.isnan(numbers))
    assert spelt_out(short, numbers, decimal).equals(column)
    assert (short.nbytes < (1.3 + long_ones) * len(column)) == (odd_ones < 3000)


@pytest.mark.parametrize("asked", [3, 500])
@pytest.mark.parametrize("step", [1, 10**12])
@pytest.mark.parametrize("spelt", [False, True])
def test_every_way_of_looking_keys_up_finds_what_a_dict_does(asked, step, spelt):
    rng = np.random.default_rng(0)
    keys = (rng.permutation(np.arange(-50, 250))[:200] * step).tolist()
    wanted = [*(rng.integers(-90, 300, asked) * step).tolist(), None, keys[0], -(2**63), 2**63 - 1]
    lookup = Lookup(lookup_of({"k": pa.array(keys), "v": pa.array(range(200))}, 0, Entry(on=["k"]), "a file"))
    rows = lookup.rows_of([pa.array(wanted).cast(pa.string() if spelt else pa.int64())], 0)
    assert lookup.table["v"].take(rows).to_pylist() == list(map(dict(zip(keys, range(200), strict=True)).get, wanted))
