"""What a change makes the run do again, and what `plan` says of it."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import InputError
from batchloom.tasks.engine.dry_run import plan
from batchloom.tasks.engine.housekeeping import clean
from tests.support import pipeline_in, run
from tests.support.preprocessing import CODE, MERCHANTS, payments


def change_expression(tables, folder):
    tables["preprocess"][2]["where"] = "amount > 9"


def change_arguments(tables, folder):
    tables["preprocess"][3]["args"] = {"unit": "m"}


def add_entry(tables, folder):
    tables["preprocess"].append({"derive": {"amount": "-amount"}})


def change_role(tables, folder):
    tables["source"]["features"] = ["ratio"]


def change_joined(tables, folder):
    MERCHANTS.assign(avg_ticket=2).to_csv(folder / "merchants.csv", index=False)


def change_code(tables, folder):
    (folder / "features.py").write_text(CODE.replace("1000.0", "2000.0"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (change_expression, '[[preprocess]] entry 3: where = "amount > 9", was "not is_test and amount > 0"'),
        (change_arguments, '[[preprocess]] entry 4: args = {"unit": "m"}, was {"unit": "km"}'),
        (add_entry, "[[preprocess]] entry 5 is new"),
        (change_role, 'source.features = ["ratio"], was ["amount", "avg_ticket", "ratio", "hour", "distance"]'),
        (change_joined, "merchants.csv changed"),
        (change_code, "features.py changed"),
    ],
)
def test_a_change_is_named_and_parses_no_file_again(tmp_path, tables, change, reason):
    before = run(tmp_path, **tables).arrays()
    change(tables, tmp_path)
    planned = plan(pipeline_in(tmp_path, **tables))
    assert (planned.stages["ingest"], planned.stages["preprocess"]) == (None, reason)
    made = run(tmp_path, **tables)
    assert (made.computed[0], made.result.version) == ("preprocess", planned.version)
    assert before != made.arrays() == run(tmp_path / "afresh", **tables).arrays()


def test_a_new_file_costs_only_itself(tmp_path, tables):
    run(tmp_path, **tables)
    payments(seed=1).to_csv(tmp_path / "data" / "2.csv", index=False)
    assert plan(pipeline_in(tmp_path, **tables)).stages["preprocess"] == "follows ingest: 2.csv"
    stage = run(tmp_path, **tables).stages["preprocess"]
    assert (stage.blocks, stage.blocks_reused) == (3, 2)


def test_a_new_file_that_changes_a_columns_type_stops_the_run_until_it_is_declared(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "0.csv").write_text("a,v\n1,7\n")
    tables = {"source": {"path": data, "label": "t", "ignore": "v"}, "preprocess": [{"derive": {"t": "typeof(v)"}}]}
    assert run(tmp_path, **tables).attrs["classes"] == ["BIGINT"]
    (data / "1.csv").write_text("A,V\n1,007\n")
    with pytest.raises(InputError, match='column "v" from integer to text'):
        run(tmp_path, **tables)
    assert run(tmp_path, **tables, columns={"v": {"type": "text"}}).attrs["classes"] == ["VARCHAR"]
    (data / "1.csv").unlink()
    assert run(tmp_path, **tables).attrs["classes"] == ["BIGINT"]


def test_the_order_of_derived_names_counts(on_text):
    assert on_text("a,b\n1,2\n", {"derive": {"a": "b", "b": "a"}}).x().tolist() == [[2, 2]]
    assert on_text("a,b\n1,2\n", {"derive": {"b": "a", "a": "b"}}).x().tolist() == [[1, 1]]


def test_the_difference_of_two_versions_names_the_joined_table(tmp_path, tables):
    run(tmp_path, **tables)
    change_joined(tables, tmp_path)
    assert batchloom.diff(run(tmp_path, **tables).result.store).sources.changed == [str(tmp_path / "merchants.csv")]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_of_a_file_that_is_written_anew_only_the_new_rows_count_as_new(tmp_path, format):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("abcde"))
    save = partial(pd.DataFrame.to_csv if format == "csv" else pd.DataFrame.to_parquet, index=False)
    path = tmp_path / f"rows.{format}"
    tables = {"source": {"path": path}, "preprocess": [{"where": "a > -1"}], "holdout": {"test": 0.2}}
    save(frame[:200], path)
    run(tmp_path, **tables)
    save(frame.assign(b=frame.b.where(frame.a > -1, 7)), path)  # and those that are left out have other values
    made = run(tmp_path, **tables)
    assert made.result.change.new_rows.rows == (frame.a[200:] > -1).sum()
    assert "may have moved" not in made.warnings


def test_cleaning_keeps_what_is_needed_and_no_more(tmp_path, tables):
    run(tmp_path, **tables)
    change_joined(tables, tmp_path)
    run(tmp_path, **tables)
    clean(pipeline_in(tmp_path, **tables))
    assert len(list((tmp_path / ".batchloom" / "preprocess").iterdir())) == 3  # two files, and the joined table
    assert run(tmp_path, **tables).computed == []


@pytest.mark.parametrize("array", ["ingest/*/0", "preprocess/*/table", "preprocess/*/*/0"])
def test_a_damaged_entry_is_computed_again(tmp_path, tables, array):
    expected = run(tmp_path, **tables).arrays()
    for chunk in (tmp_path / ".batchloom").glob(f"{array}/c.*"):
        chunk.write_bytes(bytes(len(chunk.read_bytes())))
    assert run(tmp_path, force=["write" if array.endswith("*/*/0") else "preprocess"], **tables).arrays() == expected


def in_a_new_process(folder, tables):
    """The states of a run's stages, and the large libraries that it loads."""
    script = (
        "import json, sys, batchloom\n"
        "result = batchloom.run(json.loads(sys.argv[1]), tracked=False)\n"
        "print(*{stage.state for stage in result.stages}, *sorted({'duckdb', 'pandas', 'pyarrow'} & set(sys.modules)))"
    )
    settings = pipeline_in(folder, **tables).model_dump_json(exclude_defaults=True)
    return subprocess.run([sys.executable, "-c", script, settings], capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_join_and_expressions_do_without_pandas(tmp_path, tables):
    tables["preprocess"], tables["source"]["features"] = tables["preprocess"][:3], ["amount", "ratio"]
    assert in_a_new_process(tmp_path, tables) == "computed duckdb pyarrow\n"


def test_an_unchanged_run_loads_neither_duckdb_nor_arrow_nor_the_function(tmp_path, tables, short_cut):
    run(tmp_path, **tables)
    assert in_a_new_process(tmp_path, tables) == "cached\n"
