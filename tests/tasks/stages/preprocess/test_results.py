"""What the entries give."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import batchloom
from batchloom import InputError
from tests.support import run
from tests.support.preprocessing import FEATURES, MERCHANTS, ONE_ROW, SMALL, in_pandas, payments, write_project
from tests.support.servers import with_servers

NAN = np.nan
at_any_size = pytest.mark.parametrize("sizes", [None, ONE_ROW], ids=["one block", "a block a row"])


def assert_as_pandas(made):
    expected = in_pandas(payments())
    assert_array_equal(made.x(), expected[FEATURES].to_numpy(float))
    assert made["train/0/row"].tolist() == expected.index.tolist()
    assert [made.attrs["classes"][code] for code in made["train/0/label"]] == expected.kind.tolist()
    assert made.attrs["left_out"] == {
        'rows that fail where "not is_test and amount > 0"': len(payments()) - len(expected)
    }


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [None, SMALL, ONE_ROW], ids=["one block", "several", "a block a row"])
def test_the_result_is_that_of_pandas_at_any_block_size(tmp_path, tables, sizes):
    made = run(tmp_path, sizes, **tables)
    assert_as_pandas(made)
    assert list(made.stages)[:3] == ["ingest", "preprocess", "catalog"]
    (unmatched,) = made.attrs["unmatched"].values()
    assert unmatched == f'{(payments().merchant_id == "99").sum()} rows, the first with merchant_id = "99"'


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("parquet", lambda frame, path: frame.to_parquet(path, row_group_size=40)),
        ("feather", lambda frame, path: frame.to_feather(path)),
        ("jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso")),
        ("xlsx", lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter")),
        ("csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=",", na_rep="NA")),
    ],
)
@pytest.mark.slow
def test_every_table_format_is_preprocessed_and_joined(tmp_path, tables, name, save):
    save(payments(), source := tmp_path / f"payments.{name}")
    save(MERCHANTS, joined := tmp_path / f"shops.{name}")
    tables["source"]["path"], tables["preprocess"][0]["join"] = source, joined
    assert_as_pandas(run(tmp_path, SMALL, **tables))


def test_a_frame_is_preprocessed(tmp_path, tables):
    del tables["source"]["path"]
    tables |= {"output": {"path": tmp_path / "out.zarr", "dtype": "float64"}, "run": {"cache": tmp_path / "cache"}}
    result = batchloom.run(tables, data=payments(), tracked=False)
    x = np.concatenate([batch["x"] for batch in batchloom.open(result.store).loader(shuffle=False, batch_size=500)])
    assert_array_equal(x, in_pandas(payments())[FEATURES].to_numpy(float))


def test_files_are_found_beside_the_pipeline_and_a_joined_one_is_no_source(tmp_path):
    (tmp_path / "rows.csv").write_text("k,a\n1,2\n")
    (tmp_path / "more.csv").write_text("k,b\n1,3\n")
    (tmp_path / "own.py").write_text("def drop(table):\n    return table.drop_columns('k')\n")
    (tmp_path / "p.toml").write_text(
        '[source]\npath = "*.csv"\n[[preprocess]]\njoin = "more.csv"\non = "k"\n[[preprocess]]\ncall = "own.py:drop"\n'
    )
    assert batchloom.open(batchloom.run(tmp_path / "p.toml", tracked=False).store).features == ["a", "b"]


class TestOnACluster:
    pytestmark = with_servers

    def test_the_result_is_that_of_pandas_without_the_function_being_installed(self, cluster, tmp_path):
        tables = write_project(tmp_path)
        # The file removes itself when it is loaded for the last time here, so no worker can read it.
        with open(tmp_path / "features.py", "a") as file:
            file.write(
                "\nimport os\n_plain = add_distance\n"
                "def add_distance(table, unit):\n"
                "    if os.path.exists(__file__): os.remove(__file__)\n"
                "    open(f'{__file__}.{os.getpid()}.ran', 'w').close()\n"
                "    return _plain(table, unit)\n"
            )
        assert_as_pandas(run(tmp_path, SMALL, **tables, run={"scheduler": cluster.address}))
        assert len(list(tmp_path.glob("*.ran"))) > 1


def test_expressions_that_could_share_a_query_each_get_their_own_columns(on_text):
    derived = {"same": "a + 1", "again": "A + 1", "number": "id + 1", "text": "length(id)", "next": "TEXT * 2"}
    assert on_text("a,id\n1,007\n", {"derive": derived}, features=list(derived)).x().tolist() == [[2, 2, 8, 3, 6]]
    twice = on_text("a\n1\n", {"derive": {"b": "a + 1", "c": "a + 1"}}, {"derive": {"b": "a"}})
    assert twice.x().tolist() == [[1, 1, 2]]


def test_of_expressions_in_one_query_the_one_that_fails_is_named(on_text):
    with pytest.raises(InputError, match=r"line 3: .*entry 1, second fails"):
        on_text("a\n1\n0\n", {"derive": {"first": "a + 1", "second": "ln(a)", "third": "-a"}})
    with pytest.raises(InputError, match='Did you mean "first"'):
        on_text("a\n1\n", {"derive": {"first": "a + 1", "second": "frist + 1"}})


def test_columns_that_no_entry_touches_are_read_as_without_any(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "when,a,size,kind,flag\n13/01/2024,1.50,1.10,1.0,True\n14/01/2024,-9,1.1,2.0,False\n15/01/2024,3,NA,1.0,True\n"
    )
    source = {"path": path, "label": "kind", "time": "when", "categorical": "size", "missing": -9}
    plain = run(tmp_path / "plain", source=source)
    made = run(tmp_path, source=source, preprocess=[{"where": "size > 0 or kind = 1 or flag"}])
    assert made.arrays(but="known") == plain.arrays(but="known")
    assert (made.attrs["classes"], made.attrs["features"]) == (["1", "2"], plain.attrs["features"])


@at_any_size
@pytest.mark.parametrize(
    ("values", "type"),
    [
        (["1", "", "-2"], "BIGINT"),
        (["1", "NA", "2.5"], "DOUBLE"),
        (["1", "2", "007"], "VARCHAR"),
        (["1", "2", "12345678901234567890"], "UBIGINT"),
        (["1", "-2", "12345678901234567890"], "VARCHAR"),
        (["1", "2", "A3"], "VARCHAR"),
        (["0", "0.5", "0e0"], "DOUBLE"),
        (["True", "?", "false"], "BOOLEAN"),
        (["true", "0", "1"], "BIGINT"),
        (["2024-01-01", "", "2024-01-03"], "DATE"),
        (["2024-01-01", "2024-01-01 10:00", "nan"], "TIMESTAMP"),
        (["2024-01-01T10:00+02:00", "2024-01-01T10:00Z", ""], "TIMESTAMP WITH TIME ZONE"),
        (["2024-01-01", "2024-01-01T10:00Z", "5"], "VARCHAR"),
    ],
)
def test_a_text_files_column_has_one_type_in_every_block(on_text, values, type, sizes):
    text = "a,v\n" + "".join(f"1,{value}\n" for value in values)
    made = on_text(text, {"derive": {"type": "typeof(v)"}}, sizes=sizes, label="type", ignore="v")
    assert made.attrs["classes"] == [type]


@at_any_size
def test_markers_and_decimal_commas_are_settled_before_an_expression(on_text, sizes):
    text = "v;name;land\n1,5;Al;DE\n-99;NA;NA\n1.234,5; n/a ;\n"
    derive = {"twice": "2 * v", "no_name": "name is null", "no_land": "land is null", "marker": "-99"}
    made = on_text(text, {"derive": derive}, sizes=sizes, missing=[-99, "n/a"], ignore=["name", "land"])
    assert_array_equal(made.x(), [[1.5, 3, 0, 0, -99], [NAN, NAN, 1, 0, -99], [1234.5, 2469, 1, 1, -99]])


def test_nan_is_missing_to_an_expression_and_small_integers_do_not_overflow(tmp_path):
    table = pa.table({"v": [NAN, 1.0, 0.0], "n": pa.array([100, 100, 100], pa.int8())})
    pq.write_table(table, path := tmp_path / "rows.parquet")
    entries = [{"where": "v >= 0"}, {"derive": {"v": "v / v", "n": "n * n"}}, {"where": "v > 0"}]
    assert run(tmp_path, source={"path": path}, preprocess=entries).x().tolist() == [[1, 10_000]]


def test_lists_and_folder_names_are_columns_too(tmp_path):
    for year in (2023, 2024):
        (folder := tmp_path / "data" / f"year={year}").mkdir(parents=True)
        pq.write_table(pa.table({"v": [[1.0, -9.0], [3.0, 4.0]]}), folder / "rows.parquet")
    entries = [{"where": "year > 2023"}, {"derive": {"total": "list_sum(v)"}}]
    made = run(tmp_path, source={"path": tmp_path / "data", "missing": -9}, preprocess=entries)
    assert_array_equal(made.x(), [[1, NAN, 2024, 1], [3, 4, 2024, 7]])


def test_derived_names_come_in_order_and_a_replaced_column_keeps_its_place(on_text):
    made = on_text("a,Unit Price\n1,2\n", {"derive": {"z": 'a + "unit price"', "A": "z * 10", "b": "a + 1"}})
    assert dict(zip(made.attrs["features"], made.x()[0], strict=True)) == {"a": 30, "Unit Price": 2, "z": 3, "b": 31}


def test_a_name_stays_text(on_text):
    name = 'a"); drop table x; --'
    text = '"a""); drop table x; --",b\n1,2\n'
    made = on_text(text, {"derive": {f"{name}'": '"a""); drop table x; --" + b -- a comment'}})
    assert (made.attrs["features"], made.x().tolist()) == ([name, "b", f"{name}'"], [[1, 2, 3]])


@at_any_size
def test_a_word_among_numbers_is_text_or_a_bad_row_as_the_expression_needs(on_text, sizes):
    text = "a,v\n1,0.4\n2,0\n\n3,C7\n4,5\n"
    assert on_text(text, {"where": "v not like 'C%'"}, sizes=sizes, ignore="v").x().tolist() == [[1], [2], [4]]
    with pytest.raises(InputError, match=r'rows.csv, line 5, column "v": "C7" is not a number'):
        on_text(text, {"where": "v > 0"}, sizes=sizes, ignore="v")
    made = on_text(text, {"where": "v <> 0"}, sizes=sizes, ignore="v", on_bad_row="skip")
    assert made.x().tolist() == [[1], [4]]
    assert [(row["line"], row["row"]) for row in made.attrs["skipped"]] == [(5, 2)]
    assert made.attrs["left_out"] == {"bad rows": 1, 'rows that fail where "v <> 0"': 1}


@at_any_size
def test_a_row_that_an_expression_fails_on_is_a_bad_row(on_text, sizes):
    text, entry = "a,b\n6,2\n1,\n7,0\n8,4,4\n", {"derive": {"c": "a // b + 0 * ln(b)"}}
    with pytest.raises(InputError, match=r"rows.csv, line 4: \[\[preprocess]] entry 1, c fails: .*logarithm of zero"):
        on_text(text[:-6], entry, sizes=sizes)
    made = on_text(text, entry, sizes=sizes, on_bad_row="skip")
    assert_array_equal(made.x(), [[6, 2, 3], [1, NAN, NAN]])
    assert [row["line"] for row in made.attrs["skipped"]] == [4, 5]


@at_any_size
def test_a_row_that_is_left_out_has_no_faults_and_adds_no_class_or_missing_value(on_text, sizes):
    text = "t,a,b,c,y,test\n2024-01-01,6,2,u,p,0\n0,oops,0,w,z,1\n0,,0,,,1\n2024-01-02,8,4,v,q,0\n"
    entries = {"where": "test = 0"}, {"derive": {"b": "8 // b"}}
    roles = {"label": "y", "time": "t", "categorical": "c", "ignore": "test", "on_missing": "error"}
    made = on_text(text, *entries, sizes=sizes, **roles)
    assert (made.x().tolist(), made.attrs["classes"]) == ([[6, 4, 1, 0], [8, 2, 0, 1]], ["p", "q"])


@at_any_size
def test_a_row_that_is_left_out_ends_the_run_of_its_own_series(on_text, tmp_path, sizes):
    (tmp_path / "own.py").write_text("def same(table):\n    assert len(table)\n    return table\n")
    text = "s,v\n" + "".join(f"{name},{first + step}\n" for step in range(5) for name, first in (("a", 0), ("b", 10)))
    entries = {"where": "v <> 12"}, {"call": f"{tmp_path}/own.py:same"}
    made = on_text(text, *entries, sizes=sizes, series="s", tables={"window": {"length": 2, "horizon": 0}})
    assert made.x()[..., 0].tolist() == [[0, 1], [1, 2], [2, 3], [3, 4], [10, 11], [13, 14]]


def test_held_out_files_are_preprocessed_and_a_file_may_lose_all_its_rows(tmp_path, tables):
    payments().assign(is_test=True, extra=1).to_csv(tmp_path / "data" / "2.csv", index=False)
    payments(seed=1).to_csv(tmp_path / "test.csv", index=False)
    made = run(tmp_path, **tables, holdout={"test": {"path": tmp_path / "test.csv"}})
    assert_array_equal(made.x(), in_pandas(payments())[FEATURES].to_numpy(float))
    assert_array_equal(made.x("test/0"), in_pandas(payments(seed=1))[FEATURES].to_numpy(float))


@pytest.mark.parametrize("calls", [False, True])
def test_leaving_out_every_row_is_refused(tmp_path, tables, calls):
    tables["preprocess"].insert(3 if calls else 4, {"where": "amount > 1e9"})
    with pytest.raises(InputError, match="No row is left"):
        run(tmp_path, **tables)


def test_keys_match_by_their_text_in_any_type_and_several_may_be_needed(on_text, tmp_path):
    days = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-02"])
    joined = {"ID": [1.0, 2.0, 1.0, None], "day": days, "town": ["Kö", "Kö", "Kö", "Kö"], "v": [10, 20, 30, 40]}
    pd.DataFrame(joined).to_parquet(tmp_path / "more.parquet")
    text = "id,day,town\n1,2024-01-02,Ko\u0308\n 2 ,2024-01-01,Kö\n,2024-01-02,Kö\n2,2024-01-02,Kö\n"
    made = on_text(text, {"join": tmp_path / "more.parquet", "on": ["id", "day", "town"]}, features="v")
    assert_array_equal(made.x(), [[30], [20], [NAN], [NAN]])
    assert "2 rows, the first with" in str(made.attrs["unmatched"])


def test_a_joined_table_has_its_own_way_to_be_read(on_text, tmp_path):
    (tmp_path / "more.txt").write_text("k|a|b\n1|x|1,500\n")
    entry = {"join": tmp_path / "more.txt", "on": "k", "source": {"decimal": ",", "ignore": "a"}}
    assert on_text("k,a\n1,2\n", entry).x().tolist() == [[1, 2, 1.5]]


def test_a_function_may_be_in_a_module_and_use_its_package(on_text, tmp_path, monkeypatch):
    (package := tmp_path / "own_features").mkdir()
    (package / "names.py").write_text("NAME = 'copy'\n")
    (package / "steps.py").write_text(
        "from .names import NAME\ndef add(table):\n    return table.append_column(NAME, table['a'])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert on_text("a,b\n1,2\n", {"call": "own_features.steps:add"}).attrs["features"] == ["a", "b", "copy"]


@at_any_size
def test_rows_that_are_left_out_do_not_change_the_type_of_a_carried_column(on_text, sizes):
    made = on_text("id,a\n5,1\n6,0\n7\n8,2\n", {"where": "a > 0"}, sizes=sizes, carry="id", on_bad_row="skip")
    assert (made["train/0/id"].dtype, made["train/0/id"].tolist()) == (np.int64, [5, 8])


def test_a_row_that_is_left_out_gives_no_static_value(on_text):
    sizes = {"gone": ["99999"] * 3, "late": ["77", "", ""], "kept": ["5"] * 3}
    rows = (
        f"{shop},{day},{day},{size},{shop != 'gone' and size != '77'}\n"
        for shop, own in sizes.items()
        for day, size in enumerate(own)
    )
    source = {"series": "shop", "time": "day", "target": "sold", "static": "size", "ignore": "ok"}
    tables = {"window": {"length": 1, "horizon": 1}}
    made = on_text("shop,day,sold,size,ok\n" + "".join(rows), {"where": "ok"}, tables=tables, **source)
    assert_array_equal(made["train/0/static"], [[NAN], [5], [5]])
