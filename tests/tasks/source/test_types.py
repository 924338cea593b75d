"""A column has one type, in every format, with and without entries, from night to night, and in serving."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchloom
from batchloom import InputError
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine import runner
from batchloom.tasks.engine.runner import Runner
from tests.storage.sources.parsing import as_workbook
from tests.support import pipeline_in, run

ROW_BY_ROW = Sizes(block_bytes=1, chunk_bytes=4000)
NOTHING = [{"where": "true"}]

in_any_blocks = pytest.mark.parametrize("sizes", [None, ROW_BY_ROW], ids=["one block", "a block a row"])
with_and_without_entries = pytest.mark.parametrize("entries", [[], NOTHING], ids=["plain", "preprocessed"])


@pytest.fixture
def on(tmp_path):
    """Writes the files into the source's folder, beside any that are there, and runs a pipeline on it."""
    (folder := tmp_path / "data").mkdir()

    def published(files, sizes=None, source={}, **tables):  # noqa: B006
        for name, content in ({"a.csv": files} if isinstance(files, str) else files).items():
            if isinstance(content, dict):
                pq.write_table(pa.table(content), folder / name)
            else:
                (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run(tmp_path, sizes, source={"path": folder, **source}, output={"dtype": "float64"}, **tables)

    return published


def transform_of(store):
    return batchloom.open(store.result.store).transform


def coded(name="c", **rule):
    return {name: {"encode": "codes", **rule}}


@in_any_blocks
@with_and_without_entries
def test_whole_numbers_and_flags_are_named_by_their_value(on, sizes, entries):
    text = "x,y,s,c\n1,0,1000,True\n2,0.0,1000.0,true\n3,1,+7,FALSE\n4,1.0,7e0,False\n"
    source = {"label": "y", "series": "s", "features": ["x", "s", "c"]}
    store = on(text, sizes, source, columns=coded() | coded("s"), preprocess=entries)
    assert (store.attrs["classes"], store["train/0/label"].tolist(), store.warnings) == (["0", "1"], [0, 0, 1, 1], "")
    assert [transform_of(store).vocabulary(name) for name in "sC"] == [["1000", "7"], ["false", "true"]]


@in_any_blocks
@with_and_without_entries
@pytest.mark.parametrize(
    "values",
    [["250.1", "250.10"], ["007", "7", "7.0"], ["7", "7.0", "V27"], ["100%", "50%"], ["TRUE", "maybe", "true"]],
)
def test_all_else_goes_as_it_is_written(on, sizes, entries, values):
    text = "x,c\n" + "".join(f"1,{value}\n" for value in values)
    store = on(text, sizes, columns=coded(), preprocess=entries, accept="look-alike-values")
    assert transform_of(store).vocabulary("c") == values
    assert (
        transform_of(store).fields({"x": [1] * len(values), "c": values})["codes"].tolist()
        == store["train/0/codes"].tolist()
    )


@with_and_without_entries
def test_text_in_a_typed_format_stays_text(on, entries):
    store = on({"a.parquet": {"c": ["7", "7.0"]}}, columns=coded(), preprocess=entries, accept="look-alike-values")
    assert transform_of(store).vocabulary("c") == ["7", "7.0"]


def test_a_held_out_file_that_pandas_wrote_with_a_gap_has_the_codes_of_train(tmp_path, on):
    (tmp_path / "later.csv").write_text("c,x\n1.0,1\n2.0,2\n,3\n3.0,4\n")
    store = on("c,x\n1,5\n2,6\n3,7\n", columns=coded(), holdout={"test": {"path": tmp_path / "later.csv"}})
    assert store["test/0/codes"].ravel().tolist() == [2, 3, 0, 4]


def test_a_record_is_cast_to_the_types_of_the_source(on):
    hashed = on("c,x\nTrue,1\nFalse,2\n", columns={"c": {"encode": "hash", "buckets": 1000}})
    for flags in ([True, False], ["TRUE", "False"], [1, 0]):
        served = [transform_of(hashed).one({"c": flag, "x": 1})["codes"].tolist() for flag in flags]
        assert served == hashed["train/0/codes"].tolist()


def test_a_float32_keeps_its_code_as_a_python_float(on):
    frame = pd.DataFrame({"c": np.float32([0.1, 0.1, 0.3])})
    store = on({"a.parquet": dict(frame)}, columns=coded())
    assert transform_of(store).fields(frame.to_dict("records"))["codes"].ravel().tolist() == [2, 2, 3]


def test_a_cell_that_is_shown_with_zeros_is_served_as_its_number(on):
    store = on({"a.xlsx": as_workbook(zips=[["c", "x"], [501, 1], [501, 2], [90210, 3]])}, columns=coded())
    assert transform_of(store).one({"c": "00501", "x": 1})["codes"].tolist() == [2]


def test_numbers_for_a_hashed_column_of_ids_with_zeros_are_refused(on):
    store = on("c,x\n007,1\n12,2\n", columns={"c": {"encode": "hash", "buckets": 1000}})
    with pytest.raises(InputError, match="ids such as 007"):
        transform_of(store).one({"c": 7, "x": 1})


@in_any_blocks
def test_amounts_and_percentages_are_numbers_for_an_entry(on, sizes):
    text = 'amount,rate\n$12.50,5%\n($3.00),20%\n"$1,200.00",15%\n$4,11%\n'
    assert on(text, sizes, preprocess=[{"where": "amount > 0 and rate > 0.1"}]).x().tolist() == [
        [1200, 0.15],
        [4, 0.11],
    ]


@with_and_without_entries
@pytest.mark.parametrize("source", [{}, {"target": "amount"}])
def test_files_in_two_currencies_are_a_doubt(on, entries, source):
    files = {"a.csv": "amount,x\n$5,1\n", "b.csv": "amount,x\n¥900,2\n"}
    with pytest.raises(InputError, match=r'"amount" has \$ in .*a\.csv, and ¥ in .*b\.csv.*mixed-units'):
        on(files, source=source, preprocess=entries)


@pytest.mark.parametrize("entries", [[], [{"where": "b > 0"}]])
@pytest.mark.parametrize(
    "files",
    ["a,b,y\n1,2,1\n2,inf,1\n3,4,-inf\n", {"a.parquet": {"a": [1, 2, 3], "b": [2, np.inf, 4], "y": [1, 1, -np.inf]}}],
)
def test_an_infinity_is_a_missing_value(on, files, entries):
    store = on(files, source={"target": "y"}, columns={"b": {"on_missing": -1}}, preprocess=entries)
    assert store.x().tolist() == [[1, 2], [2, -1]]
    assert transform_of(store).one({"a": 2, "b": np.inf})["x"].tolist() == [2, -1]


def test_an_infinity_in_an_array_is_a_missing_value(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, np.inf], [3, 4]]))
    store = run(tmp_path, source={"path": tmp_path / "x.npy", "on_missing": "mean"})
    assert store.x().tolist() == [[1, 4], [3, 4]] == transform_of(store)(np.array([[1, -np.inf], [3, 4]])).tolist()


def test_a_division_by_zero_is_missing(on):
    text = "clicks,views\n0,0\n3,0\n3,4\n"
    assert on(text, preprocess=[{"where": "clicks / views > 0.5"}]).x().tolist() == [[3, 4]]
    store = on(
        text, preprocess=[{"derive": {"views": "coalesce(clicks / views, clicks // views, clicks % views, -1)"}}]
    )
    assert store.x()[:, 1].tolist() == [-1, -1, 0.75]
    assert transform_of(store).one({"clicks": 3, "views": 0})["x"].tolist() == [3, -1]


def test_decimals_are_exact_in_an_expression(on):
    sums = {"net": ["0.10", "1.10", "0.70"], "tax": ["0.20", "2.20", "0.10"], "gross": ["0.30", "3.30", "0.80"]}
    table = {name: pa.array(map(Decimal, own), pa.decimal128(10, 2)) for name, own in sums.items()}
    store = on(
        {"a.parquet": table}, preprocess=[{"where": "net + tax = gross"}, {"derive": {"ok": "net + tax = gross"}}]
    )
    assert store.x()[:, 2:].tolist() == [[0.3, 1], [3.3, 1], [0.8, 1]]
    assert transform_of(store).one({"net": 0.1, "tax": 0.2, "gross": 0.3})["x"].tolist() == [0.1, 0.2, 0.3, 1]


@in_any_blocks
@pytest.mark.parametrize(
    "files",
    [
        {"a.parquet": {"day": ["2024-03-01", "2024-03-02", "never"]}},
        {"a.parquet": {"day": [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2), None]}},
        "day\n2024-03-01\n2024-03-02\nunknown\n",
    ],
)
def test_dates_match_in_any_type(tmp_path, on, files, sizes):
    (tmp_path / "days.csv").write_text("day,rain\n2024-03-01,5\n2024-03-02,6\n")
    store = on(files, sizes, {"ignore": "day"}, preprocess=[{"join": tmp_path / "days.csv", "on": "day"}])
    np.testing.assert_array_equal(store.x().ravel(), [5, 6, np.nan])


def test_fractions_are_keys_and_joined_codes_as_they_are_written(tmp_path, on):
    (tmp_path / "icd.csv").write_text("icd,c,risk\n250.1,1.5,1\n250.10,1.50,2\n250.0,2.0,3\n")
    entries = [{"join": tmp_path / "icd.csv", "on": "icd"}]
    store = on(
        "icd\n250.10\n250.1\n250\n",
        source={"ignore": "icd"},
        columns=coded(),
        preprocess=entries,
        accept="look-alike-values",
    )
    assert (store.x().ravel().tolist(), transform_of(store).vocabulary("c")) == ([2, 1, 3], ["1.5", "1.50", "2"])
    assert transform_of(store).one({"icd": "250.10"})["codes"].tolist() == store["train/0/codes"][0].tolist()


AGES = [{"derive": {"decade": "age // 10", "c": "concat(id, '_x')"}}]


@pytest.mark.parametrize("new", [{"b.csv": "id,age\n1.0,41.0\n"}, {"b.parquet": {"id": [1.0], "age": [41.0]}}])
def test_a_whole_number_that_is_written_with_a_point_moves_nothing(on, new):
    tables = {"source": {"ignore": "id"}, "preprocess": AGES, "columns": coded(), "fit": {}}
    on("id,age\n1,34\n2,57\n", **tables)
    store = on(new, **tables)
    assert (store.x()[:, 1].tolist(), store["train/0/codes"].ravel().tolist()) == ([3, 5, 4], [2, 3, 2])


@pytest.mark.parametrize("file", ["b.csv", "a.csv"])
def test_a_fraction_that_would_change_old_rows_stops_the_run_until_a_type_is_set(on, file):
    tables = {"source": {"ignore": "id"}, "preprocess": [{"derive": {"decade": "age // 10"}}]}
    on("id,age\n1,34\n", **tables)
    with pytest.raises(InputError, match=r'(?s)"age" from integer to number.*columns\.age\.type'):
        on({file: "id,age\n" + "1,34\n" * (file == "a.csv") + "2,41.5\n"}, **tables)
    with pytest.raises(InputError, match=r'"41\.5" is not a whole number'):
        on({}, columns={"age": {"type": "integer"}}, **tables)
    assert on({}, columns={"age": {"type": "number"}}, **tables).x()[:, 1].tolist() == [3.4, 4.15]


def test_a_typed_file_that_is_written_anew_with_whole_floats_moves_nothing(on):
    entries = [{"derive": {"decade": "age // 10"}}]
    on({"a.parquet": {"age": [34]}}, preprocess=entries)
    assert on({"a.parquet": {"age": [34.0, 41.0]}}, preprocess=entries).x()[:, 1].tolist() == [3, 4]


def test_a_fit_from_elsewhere_brings_the_types_that_its_entries_saw(tmp_path, on):
    tables = {"source": {"ignore": "id"}, "preprocess": AGES, "columns": coded()}
    transform_of(on("id,age\n1,34\n2.5,41.5\n", **tables)).save(tmp_path / "model.json")
    on("id,age\n1,34\n", fit={"from": False}, **tables)
    store = on({}, fit={"from": str(tmp_path / "model.json")}, **tables)
    assert (store.x().tolist(), store["train/0/codes"].tolist()) == ([[34, 3.4]], [[2]])


def test_a_wider_type_that_changes_no_old_row_is_taken_and_then_kept(tmp_path, on):
    entries = [{"derive": {"twice": "2 * a", "c": "a > 1"}}]
    on("a\n1\n", preprocess=entries)
    assert on({"b.csv": "a\n1.5\n"}, preprocess=entries).x()[:, 1].tolist() == [2, 3]

    entries = [{"derive": {"tens": "a // 10"}}]
    assert on({}, preprocess=entries).x()[:, 1].tolist() == [0.1, 0.15]
    (tmp_path / "data" / "b.csv").unlink()
    assert on({}, preprocess=entries).x()[:, 1].tolist() == [0.1]
    assert on({}, preprocess=entries).computed == []
    assert on({}, preprocess=entries, fit={"from": False}).x()[:, 1].tolist() == [0]


def test_a_word_that_would_rename_old_codes_stops_the_run(on):
    on("c\n7.0\n8.0\n", columns=coded())
    with pytest.raises(InputError, match=r'(?s)"c" from integer to text.*columns\.c\.type'):
        on({"b.csv": "c\nA1\n"}, columns=coded())
    assert transform_of(on({}, columns=coded(type="text"))).vocabulary("c") == ["7.0", "8.0", "A1"]


def test_text_that_a_block_took_for_numbers_is_parsed_again_only_once(on):
    tables = {"preprocess": [{"derive": {"n": "length(a)"}}], "source": {"ignore": "a"}}
    assert on({"a.csv": "a\n1.50\n", "b.csv": "a\nword\nmore\n"}, **tables).x().ravel().tolist() == [4, 4, 4]
    assert on({}, **tables).computed == []


def test_a_declared_type_holds_for_a_label_an_entry_and_a_carried_column(on):
    text = "y,zip,day,id,x\n01,00501,03.02.2024,7,1\n1,00544,04.02.2024,8,2\n"
    types = {"y": "integer", "zip": "integer", "id": "text"}
    columns = {name: {"type": type} for name, type in types.items()} | {
        "day": {"type": "time", "time_format": "day-first"}
    }
    entries = [{"derive": {"month": "month(day)", "next": "zip + 1"}}]
    store = on(
        text, source={"label": "y", "carry": "id", "ignore": ["day", "zip"]}, columns=columns, preprocess=entries
    )
    assert (store.attrs["classes"], store["train/0/id"].tolist()) == (["1"], ["7", "8"])
    assert store.x().tolist() == [[1, 2, 502], [2, 2, 545]]
    assert transform_of(store).one({"x": 1, "day": "03.02.2024", "zip": "00501"})["x"].tolist() == [1, 2, 502]


def test_a_type_for_a_column_that_is_not_there_is_an_error(on):
    with pytest.raises(InputError, match=r'(?s)"agee".*Did you mean "age"'):
        on("age\n1\n", columns={"agee": {"type": "number"}})


def test_a_nested_record_is_served_as_the_source_had_it(on):
    records = [{"shop": {"SIZE": 3, "at": {"zone": "n"}}, "v": 1}, {"shop": {"SIZE": 5, "at": {"zone": "s"}}, "v": 2}]
    store = on({"a.jsonl": "\n".join(map(json.dumps, records))}, columns=coded("shop.at.zone"))
    transform = transform_of(store)
    assert transform(records).tolist() == store.x().tolist() == [[3, 1], [5, 2]]
    assert transform.one(records[1])["codes"].tolist() == [3]


def test_a_wide_join_takes_only_the_used_columns_a_slice_at_a_time(tmp_path, on):
    wide = {"k": np.arange(10), "essay": ["word " * 600] * 10} | {f"w{at}": np.arange(10.0) + at for at in range(100)}
    pq.write_table(pa.table(wide), tmp_path / "wide.parquet")
    entries, sizes = [{"join": tmp_path / "wide.parquet", "on": "k"}], Sizes(block_bytes=1 << 20)
    store = on({"a.parquet": {"k": np.arange(40_000) % 10}}, sizes, {"ignore": "essay"}, preprocess=entries)
    np.testing.assert_array_equal(store.x()[:, 100], np.arange(40_000) % 10 + 99)
    packs = [path.stat().st_size for path in (tmp_path / ".batchloom" / "preprocess").rglob("c.*")]
    assert max(packs) < 1.1 * sizes.block_bytes
    assert sum(packs) < 1.01 * 40_000 * 101 * 8


def test_a_list_that_would_fill_the_memory_is_refused(on):
    with pytest.raises(InputError, match="at most 10,000 items"):
        on("a\n1\n50\n", preprocess=[{"derive": {"b": "list_sum(range(a * 3000))"}}])
    assert on({}, preprocess=[{"derive": {"b": "list_sum(range(a)) + len(repeat('ab', a))"}}]).x()[:, 1].tolist() == [
        2,
        1325,
    ]


def test_an_endless_expression_gets_a_short_refusal(on):
    with pytest.raises(InputError, match="at most 10,000 characters") as caught:
        on("a\n1\n", preprocess=[{"derive": {"b": " + ".join(["a"] * 20_000)}}])
    assert len(str(caught.value)) < 400
    with pytest.raises(InputError) as caught:
        on({}, preprocess=[{"derive": {"b": "+".join("a" * 3000)}}])
    assert len(str(caught.value)) < 600


@in_any_blocks
def test_words_for_no_value_leave_a_column_one_of_numbers(on, sizes):
    entries = [{"derive": {"half": "coalesce(a, 9) // 2", "is_absent": "a is null"}}]
    store = on("v,a\n1,5\n2,n/a\n3,#DIV/0!\n", sizes, {"features": ["half", "is_absent"]}, preprocess=entries)
    assert store.x().tolist() == [[2, 0], [4, 1], [4, 1]]


@in_any_blocks
@with_and_without_entries
@pytest.mark.parametrize(("other", "classes"), [("x", ["1", "n/a", "x"]), ("2", ["1", "2"])])
def test_a_word_for_no_value_is_a_class_only_among_words(on, sizes, entries, other, classes):
    store = on(f"v,kind\n1,1\n2,n/a\n3,{other}\n", sizes, {"label": "kind"}, preprocess=entries)
    assert store.attrs["classes"] == classes


def test_a_minus_may_follow_its_number(on):
    assert on("a;b\n77,5-;1\n1.234,5-;2\n3,25;3\n").x()[:, 0].tolist() == [-77.5, -1234.5, 3.25]


@with_and_without_entries
@pytest.mark.parametrize("separator", [{}, {"separator": ","}])
def test_a_list_that_is_spelt_in_a_cell_gives_its_items(on, entries, separator):
    cells = ["['red', 'big']", '["it\'s"]', "['red' 'it\\'s']", "[]", "[big, red]", "big"]
    content = pd.DataFrame({"tags": cells, "y": range(6)}).to_csv(index=False)
    columns = {"tags": {"encode": "multi-hot", **separator}}
    store = on(content, source={"target": "y"}, columns=columns, preprocess=entries)
    assert store.attrs["features"] == ["tags=big", "tags=it's", "tags=red"]
    expected = [[1, 0, 1], [0, 1, 0], [0, 1, 1], [0, 0, 0], [1, 0, 1], [1, 0, 0]]
    assert store.x().tolist() == expected
    assert [np.ravel(transform_of(store).one({"tags": cell})["x"]).tolist() for cell in cells] == expected


@in_any_blocks
def test_a_word_for_no_value_among_coded_numbers_is_missing_also_in_serving(on, sizes):
    store = on("zone,y\n1,1\nn/a,2\n2,3\n,4\n", sizes, {"target": "y"}, columns={"zone": {"encode": "codes"}})
    served = [np.ravel(transform_of(store).one({"zone": zone})["codes"])[0] for zone in ("1", "n/a", 2, None)]
    assert served == store["train/0/codes"].ravel().tolist() == [2, 0, 3, 0]


def test_the_types_are_settled_also_where_another_run_has_just_parsed_the_files(on, tmp_path, monkeypatch):
    set_up, source = runner.set_up, {"path": tmp_path / "data", "label": "code"}

    def and_another_parses(*arguments):
        setup = set_up(*arguments)
        monkeypatch.undo()
        Runner(pipeline_in(tmp_path, source=source, output={"path": tmp_path / "other"}), sizes=ROW_BY_ROW).execute(
            "ingest"
        )
        return setup

    monkeypatch.setattr(runner, "set_up", and_another_parses)
    store = on("a,code\n1,250.0\n2,251\n3,V45\n", ROW_BY_ROW, source)
    assert (store.attrs["classes"], store.attrs["types"]["kinds"]) == (["250.0", "251", "V45"], {"code": "mixed"})
