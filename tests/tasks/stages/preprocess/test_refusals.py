"""Mistakes in the entries, and what they are told with."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchloom import InputError, Pipeline
from batchloom.core.expressions import engine
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support import pipeline_in, run, write_csv
from tests.support.preprocessing import SMALL


def refused_before_parsing(folder, tables, *parts):
    with pytest.raises(InputError) as raised:
        run(folder, **tables)
    assert all(part in str(raised.value) for part in parts), str(raised.value)
    assert not (folder / ".batchloom" / "ingest").exists()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"where": "a"}, "in two brackets"),
        ([{}], "entry 1: it needs one of join, derive, where and call, and has none"),
        ([{"where": "a"}, {"where": "a", "derive": {"b": "1"}}], "entry 2: it needs one .* has derive and where"),
        ([{"were": "a"}], 'were is not a setting. Did you mean "where"'),
        ([{"join": "a.csv"}], "on is required"),
        ([{"where": "a", "on": "k"}], "on has no effect without join"),
        ([{"derive": {"a": 1}}], "entry 1: derive = .* is not valid"),
        ([{"call": "features.py"}], "names no function"),
        ([{"call": "f.py:f", "args": {"a": float("nan")}}], "args may hold only"),
    ],
)
def test_a_wrong_entry_is_refused_by_its_number(entries, message):
    with pytest.raises(InputError, match=message):
        Pipeline(preprocess=entries)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("amount / avg_tiket", 'no column "avg_tiket".\nDid you mean "avg_ticket"?'),
        ('kind = "zebra"', "Text goes in 'single quotes'"),
        ("sqrtt(amount)", 'no function sqrtt().\nDid you mean "sqrt"?'),
        ("amount +", "syntax error"),
        ("kind + 1", 'These columns are text: "kind"'),
        ("kind = 0", "is compared with a number"),
        ("amount - avg(amount)", "avg() looks at many rows"),
        ("geomean(amount)", "looks at many rows"),
        ("lag(amount) over ()", "a window function"),
        ("(select 1)", "a subquery"),
        ("amount in (from range(3))", "a subquery"),
        ("unnest([1, 2])", "gives a table"),
        ("columns(*)", "COLUMNS"),
        ("#1", "position"),
        ("$name", "a parameter"),
        ("1) from range(9) where (true", "more than one expression"),
        ("1); select (2", "more than one expression"),
        ("random()", "random() differs from run to run"),
        ("list_transform([1], lambda x: main.RANDOM())", "differs from run to run"),
        ("uuid()", "differs from run to run"),
        ("now()", "differs from run to run"),
        ("today() - paid_at::date", "differs from run to run"),
        ("current_date", "differs from run to run"),
        ("age(paid_at)", "differs from run to run"),
        ("ago(interval 1 day)", "differs from run to run"),
        ("current_setting('threads')", "differs from run to run"),
    ],
)
def test_a_mistake_in_an_expression_is_told_with_its_entry_before_any_parsing(tmp_path, tables, expression, cause):
    tables["preprocess"][1]["derive"]["ratio"] = expression
    refused_before_parsing(tmp_path, tables, "[[preprocess]] entry 2, ratio = ", cause)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"where": "distanse > 1"}, 'Did you mean "distance"?'),
        ({"where": "amount * 2"}, "not true or false"),
        ({"join": "merchants.csv", "on": "merchant"}, 'no column "merchant" to join on.\nDid you mean "merchant_id"?'),
        ({"join": "merchants.csv", "on": "merchant_id"}, 'have a column "avg_ticket"'),
        ({"join": "merchants.csv", "on": "merchant_id", "source": {"label": "a"}}, "not a setting of a joined table"),
        ({"join": "absent.csv", "on": "merchant_id"}, "absent.csv"),
        ({"call": "absent.py:f"}, "absent.py cannot be read"),
        ({"call": "features.py:add_distanse"}, 'Did you mean "add_distance"?'),
        ({"call": "no_such_module:f"}, 'no module "no_such_module"'),
    ],
)
def test_other_mistakes_are_too_also_after_a_function(tmp_path, tables, entry, cause, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables["preprocess"].append(entry)
    refused_before_parsing(tmp_path, tables, "[[preprocess]] entry 5", cause)


def test_a_role_is_checked_against_the_preprocessed_columns(tmp_path, tables):
    tables["preprocess"].pop()
    tables["source"]["features"] = ["ratoi"]
    refused_before_parsing(tmp_path, tables, 'no column "ratoi"', 'Did you mean "ratio"?')


def test_arrays_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((2, 2)))
    tables = {"source": {"path": tmp_path / "x.npy"}, "preprocess": [{"where": "true"}]}
    refused_before_parsing(tmp_path, tables, "needs tables with columns")


def test_text_that_is_no_iso_date_is_not_compared_with_one(on_text):
    with pytest.raises(InputError, match="text does not sort by date"):
        on_text("day,a\n31.01.2023,1\n01.02.2025,2\n", {"where": "day >= '2024-01-01'"}, ignore="day")


@pytest.fixture
def server():
    """On loopback. Gives its address, and the paths that it is asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{own.server_port}", asked
        own.shutdown()


def test_an_expression_reaches_no_file_and_no_server(on_text, tmp_path, server):
    (secret := tmp_path / "secret.txt").write_text("41")
    for location in (secret, f"{server[0]}/secret.txt"):
        for expression in (f"read_text('{location}')", f"(select content from read_text('{location}'))"):
            with pytest.raises(InputError, match="sees only its own row"):
                on_text("a,b\n1,2\n", {"derive": {"c": expression}})
    assert server[1] == []


def test_the_database_itself_opens_no_file_and_fetches_no_extension(tmp_path, server, monkeypatch):
    address, asked = server
    own = {"custom_extension_repository": address, "autoinstall_extension_repository": address}
    monkeypatch.setattr(engine, "_SEALED", {"extension_directories": [str(tmp_path)], **own, **engine._SEALED})
    database = engine._database.__wrapped__(engine.SqlDialect())
    monkeypatch.setattr(engine._THREAD, "cursor", database.cursor(), raising=False)
    (secret := tmp_path / "secret.txt").write_text("41")
    reading = [f"(select content from read_text('{location}'))" for location in (secret, f"{address}/secret.txt")]
    for expression in (*reading, "'127.0.0.1'::inet", "excel_text(1, '0')"):
        with pytest.raises(duckdb.Error):
            engine.evaluate([expression], pa.table({"a": [1]}), engine.SqlDialect())
    assert asked == []


def test_a_key_that_occurs_twice_is_shown(on_text, tmp_path):
    write_csv(tmp_path / "more.csv", k=["a", "007", "7", " 007"], v=[1, 2, 3, 4])
    with pytest.raises(
        InputError, match=r'entry 1: .*more.csv has k = "007" twice, with other values: .*line 3, and .*line 5'
    ):
        on_text("k,a\n7,1\n", {"join": tmp_path / "more.csv", "on": "k"})


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.slow
def test_a_joined_table_past_the_budget_is_refused_with_its_size(on_text, tmp_path, is_cached):
    pq.write_table(pa.table(dict.fromkeys("kuvw", np.arange(600_000))), tmp_path / "more.parquet")
    entry = {"join": tmp_path / "more.parquet", "on": "k"}
    if is_cached:
        on_text("k,a\n7,2\n", entry)
    with pytest.raises(InputError, match=r"more.parquet takes (19|20)\.\d MB in memory, and there is room for 16 MB"):
        on_text("k,a\n7,1\n", entry, tables={"run": {"memory": "64MB"}})


def test_an_exception_in_a_function_is_bad_input_with_its_own_traceback_and_rows(tmp_path):
    write_csv(tmp_path / "rows.csv", a=np.arange(1000), b=np.arange(1000))
    (tmp_path / "own.py").write_text(
        "def check(table):\n    if 700 in table['a'].to_pylist():\n        raise OSError('no such rate')\n"
        "    return table\n"
    )
    tables = {"source": {"path": tmp_path / "rows.csv"}, "preprocess": [{"call": f"{tmp_path}/own.py:check"}]}
    runner = Runner(pipeline_in(tmp_path, **tables), sizes=SMALL)
    with pytest.raises(InputError) as raised:
        run_untracked(runner)
    first, traceback = str(raised.value).split("\n", 1)
    low, high = re.fullmatch(r".* entry 1: check failed, on .*rows.csv, lines (\d+) to (\d+)\.", first).groups()
    assert 2 < int(low) <= 702 <= int(high)
    assert re.findall(r'File "(.*)", line (\d+)', traceback) == [(f"{tmp_path}/own.py", "3")]
    assert "raise OSError('no such rate')" in traceback
    assert runner.attempts["preprocess"] == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return table[1:]", "was given .* and returned"),
        ("pass", "returned a NoneType"),
        ("return table.append_column('a', table['a'])", 'two columns "a"'),
        ("return table.append_column(f\"n{table['a'][0]}\", table['a'])", "other columns than before"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return table +", "SyntaxError"),
    ],
)
def test_a_function_that_breaks_its_promise_is_refused(on_text, tmp_path, body, cause):
    (tmp_path / "own.py").write_text(f"def f(table):\n    {body}\n")
    text = "a,b\n" + "".join(f"{row},1\n" for row in range(600))
    with pytest.raises(InputError, match=cause):
        on_text(text, {"call": f"{tmp_path}/own.py:f"}, sizes=SMALL)


@pytest.mark.parametrize(
    "body", ["table.set_column(0, 'a', pc.subtract(table['a'], pc.mean(table['a'])))", "table.sort_by('b')"]
)
def test_a_function_that_looks_at_other_rows_is_refused(on_text, tmp_path, body):
    (tmp_path / "own.py").write_text(f"import pyarrow.compute as pc\ndef f(table):\n    return {body}\n")
    text = "a,b\n" + "".join(f"{row},{-row}\n" for row in range(20))
    with pytest.raises(InputError, match=r'column "a" .* other rows'):
        on_text(text, {"call": f"{tmp_path}/own.py:f"})
