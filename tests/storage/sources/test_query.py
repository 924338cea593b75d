"""A query as the source, through DuckDB, SQLite and a real PostgreSQL server."""

import datetime
import sqlite3
import sys
import traceback
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import batchloom
from batchloom import BatchloomError, InputError
from batchloom.storage.sources import query as queries
from batchloom.tasks.engine import dry_run
from batchloom.tasks.engine.preflight import with_result
from tests.storage.sources.parsing import saved
from tests.support import pipeline_in, run
from tests.support.loopback import free_ports
from tests.support.postgres import PASSWORD

TABLE = "create table sales (day integer, amount real, kind text)"
ROWS = "insert into sales values (2, 2.5, 'b'), (1, 1.5, 'a'), (3, null, 'a'), (2, 0.5, 'a')"


def sqlite_with(folder, *statements):
    with closing(sqlite3.connect(folder / "my shop?.db")) as connection, connection:
        rows = [connection.execute(statement).fetchall() for statement in statements]
    return rows[-1]


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.system)])
def shop(request, tmp_path):
    if request.param == "postgresql":
        database = request.getfixturevalue("postgres")
    else:
        url = f"sqlite:///{tmp_path}/my shop?.db"
        database = SimpleNamespace(url=url, execute=lambda *statements: sqlite_with(tmp_path, *statements))
    database.execute(TABLE, ROWS)
    return database


def source(database, query="select * from sales", **others):
    return {"database": database.url, "query": query, "label": "kind", **others}


def fetched(folder, **source):
    return pq.read_table(list(with_result(pipeline_in(folder, source=source)).source.path)).to_pydict()


@pytest.mark.parametrize("tables", [{}, {"preprocess": [{"where": "day > 0"}]}])
def test_the_rows_come_in_the_order_of_their_time(tmp_path, shop, tables):
    published = run(tmp_path, source=source(shop, "select * from sales; -- all", time="day"), **tables)
    np.testing.assert_array_equal(published.x().ravel(), [1.5, 0.5, 2.5, np.nan])


@pytest.mark.parametrize(("query", "roles"), [("order by random()", {"time": "day"}), ("", {})])
def test_the_same_rows_in_another_order_publish_nothing(tmp_path, shop, query, roles):
    settings = source(shop, f"select * from sales {query}", **roles)
    first = run(tmp_path, source=settings)
    shop.execute("delete from sales where day = 1", "insert into sales values (1, 1.5, 'a')")
    second = run(tmp_path, source=settings)
    assert (second.result.version, second.computed) == (first.result.version, [])
    shop.execute("update sales set amount = 9 where day = 1")
    assert 9 in run(tmp_path, source=settings).x()


def test_without_a_time_the_order_that_the_query_asks_for_stays(tmp_path, shop):
    query = "select day, kind from sales order by day desc"
    assert run(tmp_path, source=source(shop, query)).x().ravel().tolist() == [3, 2, 2, 1]


def test_dates_that_do_not_sort_as_text_stay_in_their_order(tmp_path):
    query = "from values ('31.01.2024', 1), ('01.02.2024', 2) as t(day, v)"
    assert fetched(tmp_path, query=query, time="day")["v"] == [1, 2]


@pytest.mark.parametrize(
    "query",
    ["delete from sales returning *", "commit; delete from sales; select 1 as v", "select 1); drop table sales; --"],
)
def test_a_query_cannot_write(tmp_path, shop, query):
    with pytest.raises(InputError, match=r"source\.query"):
        run(tmp_path, source=source(shop, query))
    assert shop.execute("select count(*) from sales") == [(4,)]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("select * from sails", "sails"),
        ("select * from sales where day > 9", "gives no rows"),
        ("select day, kind, kind as note from sales", '^the data, column "note" holds text'),
    ],
)
def test_a_mistake_is_named(tmp_path, shop, query, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path, source=source(shop, query))


def test_plan_counts_the_rows_and_leaves_them_in_the_database(tmp_path, shop, monkeypatch):
    numbers = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000)"
    shop.execute(f"insert into sales {numbers} select i, 1, 'a' from n")
    sizes, batches_of = [], queries.batches_of

    def counting(*arguments):
        for batch in batches_of(*arguments):
            sizes.append(len(batch))
            yield batch

    monkeypatch.setattr(queries, "batches_of", counting)
    planned = dry_run.plan(pipeline_in(tmp_path, source=source(shop)))
    assert (planned.version, planned.needs.rows, sum(sizes)) == (None, 5004, 1001)
    assert planned.needs.store_bytes > 5004 * 8
    assert not (tmp_path / ".batchloom").exists()


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path, shop, monkeypatch):
    for driver in ("sqlite", "postgresql"):
        monkeypatch.setitem(sys.modules, f"adbc_driver_{driver}.dbapi", None)
    with pytest.raises(InputError, match=r'pip install "batchloom\[database]"'):
        run(tmp_path, source=source(shop))


def test_sqlite_types_a_column_by_all_its_values(tmp_path):
    numbers = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)"
    late = (
        "select i, iif(i < 3000, 1, 1.5) as v, iif(i < 3000, null, 'x') as note, null as empty from n order by i desc"
    )
    sqlite_with(tmp_path, TABLE)
    columns = fetched(tmp_path, database=f"sqlite:///{tmp_path}/my shop?.db", query=f"{numbers} {late}")
    assert [values[:2] for values in columns.values()] == [[3000, 2999], [1.5, 1], ["x", None], [None, None]]


def test_sqlite_reals_keep_their_digits_beside_text(tmp_path):
    sqlite_with(tmp_path, TABLE, "insert into sales values (1, 1234567.89, 'a'), (2, '', ''), (3, 7, 'b')")
    query = "select day, amount, iif(day = 2, 'n/a', amount) as marked from sales"
    columns = fetched(tmp_path, database=f"sqlite:///{tmp_path}/my shop?.db", query=query)
    assert (columns["amount"], columns["marked"]) == ([1234567.89, None, 7], ["1234567.89", "n/a", "7"])


@pytest.mark.parametrize(
    "settings",
    ["query = \"from 'in/*.csv' where day < 3\"", 'query = "select * from sales"\ndatabase = "sqlite:///my shop?.db"'],
)
def test_paths_are_relative_to_the_pipeline_file(tmp_path, settings):
    saved(tmp_path, "day,amount,kind\n1,1.5,a\n3,9,b\n", "in/1.csv")
    sqlite_with(tmp_path, TABLE, "insert into sales values (1, 1.5, 'a')")
    done = batchloom.run(saved(tmp_path, f'[source]\n{settings}\nlabel = "kind"\n', "p.toml"), tracked=False)
    assert next(iter(batchloom.open(done.store).loader("train", batch_size=9)))["x"].tolist() == [[1, 1.5]]


def test_a_query_of_files_cannot_write(tmp_path):
    with pytest.raises(InputError, match="not one select"):
        run(tmp_path, source={"query": f"copy (select 1) to '{tmp_path}/made.csv'"})
    assert not (tmp_path / "made.csv").exists()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"database": f"postgresql://me:{PASSWORD}@127.0.0.1/x"}, "no effect without source.query"),
        ({"query": "select 1", "path": "a.csv"}, "Remove one of them"),
        ({"query": "select 1", "database": {"env": "NO_SUCH_VARIABLE"}}, "NO_SUCH_VARIABLE is not set"),
        ({"query": "select 1", "database": f"host=127.0.0.1 password={PASSWORD}"}, "is not a URL such as"),
        ({"query": "select 1", "database": f"postgresql://me:a@{PASSWORD}@127.0.0.1/x"}, "%40"),
        ({"query": "select 1", "database": "sqlite:///absent.db"}, "does not exist"),
    ],
)
def test_wrong_settings_are_refused_without_the_password(tmp_path, settings, words):
    with pytest.raises(InputError, match=words) as caught:
        run(tmp_path, source=settings)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_the_types_of_postgresql_keep_their_values(tmp_path, postgres):
    key = "123e4567-e89b-12d3-a456-426614174000"
    values = {
        "12345678901234567890.10::numeric": Decimal("12345678901234567890.10"),
        "'Infinity'::numeric": float("inf"),
        f"'{key}'::uuid": key,
        "'2024-01-02 03:00+01'::timestamptz": datetime.datetime(2024, 1, 2, 2, tzinfo=datetime.UTC),
        "'9999-12-31'::date": datetime.date(9999, 12, 31),
        "'90 minutes'::interval": 5400,
        "array[1.5, 2.5]::float8[]": [1.5, 2.5],
        "'007'::char(3)": "007",
        "'happy'::mood": "happy",
        "'{\"a\": 1}'::jsonb": '{"a": 1}',
        "true": True,
        "4.5::numeric::money": Decimal("4.50"),
        "'infinity'::date": None,
        "'-infinity'::timestamptz": None,
        "'10.0.0.200'::inet": "10.0.0.200",
        "int4range(1, 3)": "[1,3)",
        "array[1.5, 2]": [1.5, 2.0],
        f"array['{key}'::uuid]": [key],
    }
    postgres.execute("create type mood as enum ('happy')")
    query = "select " + ", ".join(f"{value} as v" for value in values)
    assert list(fetched(tmp_path, database=postgres.url, query=query).values()) == [[each] for each in values.values()]


@pytest.mark.parametrize("is_literal", [True, False])
def test_the_password_is_in_neither_the_store_nor_the_cache(tmp_path, postgres, monkeypatch, is_literal):
    postgres.execute(TABLE, ROWS)
    monkeypatch.setenv("SHOP_DB", postgres.url)
    run(tmp_path, source=source(postgres) | ({} if is_literal else {"database": {"env": "SHOP_DB"}}))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize("login", ["tester:{}x@", "tester:{}%zz@", "tester@"])
def test_a_wrong_password_is_neither_shown_nor_tried_again(tmp_path, postgres, login):
    url = f"postgresql://{login.format(PASSWORD)}127.0.0.1:{postgres.port}/x" + f"?password={PASSWORD}%zz" * (
        "{" not in login
    )
    with pytest.raises(InputError, match="query failed") as caught:
        run(tmp_path, source={"database": url, "query": "select 1"})
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_a_connection_that_is_lost_among_the_rows_is_made_again(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr("batchloom.tasks.runtime.retries._FIRST_DELAY", 0)
    postgres.execute("create table waiting as select 1 as once")
    # Until the table is emptied, the query ends its own connection late in the result.
    lost = "case when i = 40000 and exists (table waiting) then pg_terminate_backend(pg_backend_pid()) else true end"
    query = f"select i from generate_series(1, 50000) as i where {lost}"
    attempts, batches_of = [], queries.batches_of

    def after_a_repair(*arguments):
        if attempts:
            postgres.execute("delete from waiting")
        attempts.append(1)
        return batches_of(*arguments)

    monkeypatch.setattr(queries, "batches_of", after_a_repair)
    assert fetched(tmp_path, database=postgres.url, query=query)["i"] == list(range(1, 50_001))
    assert len(attempts) == 2


def test_a_server_that_stays_away_fails_the_run_after_its_retries(tmp_path, monkeypatch):
    monkeypatch.setattr("batchloom.tasks.runtime.retries._FIRST_DELAY", 0)
    url = f"postgresql://me:{PASSWORD}@127.0.0.1:{free_ports(1)[0]}/x"
    with pytest.raises(
        BatchloomError, match="The query failed after 3 attempts: The database did not answer"
    ) as caught:
        run(tmp_path, source={"database": url, "query": "select 1"}, run={"retries": 2})
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_an_id_orders_the_rows_unless_the_last_of_its_rows_is_asked_for(tmp_path):
    query = "from values (5, 2), (6, 1), (4, 2) as t(v, key) order by v desc"
    assert fetched(tmp_path, query=query, id="key")["v"] == [6, 4, 5]
    assert run(tmp_path, source={"query": query, "id": "key", "on_repeat": "last"}).x().ravel().tolist() == [6, 4]


def test_diff_shows_that_the_query_has_changed_without_its_text(tmp_path):
    run(tmp_path, source={"query": "select 1 as v"})
    store = run(tmp_path, source={"query": "select length('a secret') as v"}).result.store
    difference = batchloom.diff(store)
    assert list(difference.settings) == ["source.query"]
    assert "secret" not in str(difference)
    assert run(tmp_path, source={"query": "select 8::bigint as v"}).computed == []


def test_a_query_beside_a_path_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"beside source\.path"):
        run(tmp_path, source={"query": "select 1 as v", "path": "a.csv"})


def test_long_ids_beside_a_real_stay_apart(tmp_path):
    sqlite_with(tmp_path, "create table t(a, b)", f"insert into t values ({2**53 + 1}, 1), ({2**53}, 2.5), (1.5, 3)")
    rows = fetched(tmp_path, database=f"sqlite:///{tmp_path}/my shop?.db", query="select * from t")
    assert rows == {"a": ["1.5", str(2**53), str(2**53 + 1)], "b": [3, 2.5, 1]}
