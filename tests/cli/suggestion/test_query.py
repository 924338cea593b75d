"""`init` on a database."""

import sqlite3
import tomllib
from contextlib import closing

import pytest

import batchloom
from batchloom.cli import suggestion
from tests.cli.suggestion.test_guesses import payments, printed
from tests.storage.sources.parsing import saved

QUERY = "select *\nfrom payments where shop <> 'a \"b\"'"


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as connection:
        payments().to_sql("payments", connection, index=False)


@pytest.mark.parametrize("location", ["shop.db", "sqlite:///shop.db"])
def test_a_query_gets_a_pipeline_that_runs_from_another_folder(tmp_path, location):
    shown = printed(location, "--query", QUERY)
    assert tomllib.loads(shown.stdout)["source"] == {
        "database": f"sqlite:///{tmp_path}/shop.db",
        "query": QUERY,
        "label": "fraud",
        "time": "paid_at",
        "carry": ["txn_id"],
    }
    result = batchloom.run(saved(tmp_path, shown.stdout, "elsewhere/p.toml"), tracked=False)
    assert (result.warnings, shown.stderr, len(batchloom.open(result.store).table("train"))) == ([], "", 320)


def test_of_a_long_result_nothing_is_assumed_of_the_later_rows(monkeypatch):
    monkeypatch.setattr(suggestion, "_QUERY_ROWS", 300)
    text = printed("shop.db", "--query", QUERY).stdout
    assert "guesses are from a part" in text
    assert (tomllib.loads(text)["source"]["on_missing"], "amount" in tomllib.loads(text)["columns"]) == ("mean", False)


def test_a_password_is_not_written_into_the_pipeline(monkeypatch):
    fetch = suggestion.with_result

    def from_sqlite(pipeline, rows):
        source = pipeline.source.model_copy(update={"database": "sqlite:///shop.db"})
        return fetch(pipeline.model_copy(update={"source": source}), rows)

    monkeypatch.setattr(suggestion, "with_result", from_sqlite)
    shown = printed("postgresql://ann:hunter22@127.0.0.1/shop", "--query", QUERY)
    assert tomllib.loads(shown.stdout)["source"]["database"] == {"env": "DATABASE_URL"}
    assert ("hunter22" in shown.output, "Set DATABASE_URL" in shown.stderr) == (False, True)


def test_a_query_without_a_database_reads_files():
    payments().to_parquet("p.parquet")
    source = tomllib.loads(printed("--query", "select amount, fraud from 'p.parquet'").stdout)["source"]
    assert (list(source), source["label"]) == (["query", "label"], "fraud")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["shop.db"], "--query"),
        ([], "Give DATA"),
        (["shop.db", "--query", "select * from absent"], "no such table"),
        (["shop.db", "--query", QUERY, "--label", "absent"], 'the data has no column "absent"'),
    ],
)
def test_a_mistake_is_told_with_its_fix(arguments, told):
    shown = printed(*arguments)
    assert (shown.exit_code, shown.stdout, told in shown.stderr) == (2, "", True)
