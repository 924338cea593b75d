import sys
from importlib import metadata

import pytest

import batchloom
from batchloom import InputError
from batchloom.core.secrets import literal_secrets
from batchloom.tasks.stages import preprocess

FLIGHTS = "distance,delay,day\n100,3,1\n200,40,2\n300,9,3\n400,70,4\n"
LATE = {"derive": {"minutes": "delay * 1", "late": "minutes > 15", "hours": "delay / 60", "km": "distance * 1.6"}}


def test_what_a_label_is_made_from_is_no_feature(on_text):
    store = on_text(FLIGHTS, LATE, label="late")
    assert store.attrs["features"] == ["distance", "day", "km"]
    assert store.attrs["input"]["layout"]["withheld"] == ["delay", "minutes", "hours"]


def test_what_is_made_from_a_target_is_no_feature(on_text):
    store = on_text(FLIGHTS, {"derive": {"delay": "ln(delay)", "pace": "delay / distance"}}, target="delay")
    assert store.attrs["features"] == ["distance", "day"]


def test_an_ingredient_is_a_feature_where_it_is_named_as_one(on_text):
    assert on_text(FLIGHTS, LATE, label="late", features=["delay", "d*"]).attrs["features"][0] == "delay"
    with_rule = on_text(FLIGHTS, LATE, label="late", tables={"columns": {"hours": {"clip": [0, 1]}}})
    assert with_rule.attrs["features"] == ["distance", "day", "hours", "km"]


def test_a_window_may_see_the_past_of_an_ingredient(on_text):
    assert "delay" in on_text(FLIGHTS, LATE, label="late", tables={"window": {"length": 2}}).attrs["features"]


def test_what_is_joined_by_the_answer_is_no_feature(tmp_path, on_text):
    (tmp_path / "fees.csv").write_text("delay,fee\n3,0\n40,1\n9,0\n70,2\n")
    (tmp_path / "days.csv").write_text("day,load\n1,5\n2,6\n3,7\n4,8\n")
    joins = [{"join": tmp_path / "fees.csv", "on": "delay"}, {"join": tmp_path / "days.csv", "on": "day"}]
    store = on_text(FLIGHTS, *joins, {"derive": {"twice": "2 * fee"}}, target="delay")
    assert store.attrs["features"] == ["distance", "day", "load"]
    assert "day" in on_text(FLIGHTS, *joins, target="load").attrs["features"]


def test_a_window_does_not_see_labels_that_are_not_known_yet(on_text):
    source, tables = {"label": "late", "time": "day", "label_delay": 1}, {"window": {"length": 2}}
    assert on_text(FLIGHTS, LATE, **source, tables=tables).attrs["features"] == ["distance", "km"]
    with pytest.raises(InputError, match=r"label_delay.*label-as-feature"):
        on_text(FLIGHTS, LATE, **source, categorical="late", tables=tables)


def test_an_answer_from_a_function_needs_listed_features(tmp_path, on_text):
    (tmp_path / "f.py").write_text("def f(t):\n    return t.append_column('y', t['delay'])\n")
    with pytest.raises(InputError, match="answer-from-code"):
        on_text(FLIGHTS, {"call": f"{tmp_path}/f.py:f"}, target="y")
    assert on_text(FLIGHTS, {"call": f"{tmp_path}/f.py:f"}, target="y", features="day").attrs["features"] == ["day"]


def everything_kept(tmp_path, **options):
    """The bytes of the store's arrays and metadata, and of the joined tables in a saved transform."""
    transform = batchloom.open(tmp_path / "out.zarr", **options).transform
    transform.save(tmp_path / "t.json")
    files = [path.read_bytes() for path in (tmp_path / "out.zarr").rglob("*") if path.is_file()]
    return b"".join([*files, (tmp_path / "t.json").read_bytes(), *transform._recipe.preprocessing.joined.values()])


@pytest.mark.parametrize("calls", [False, True])
def test_a_joined_table_is_kept_only_as_far_as_inputs_need_it(tmp_path, on_text, calls):
    (tmp_path / "people.csv").write_text("id,age,email,owner\n1,30,ann@x.org,zed-q\n2,40,bob@y.com,zed-r\n")
    (tmp_path / "labels.csv").write_text("id,verdict\n1,cleared-by-audit\n2,fraud\n")
    (tmp_path / "f.py").write_text(code := "def f(t):\n    return t.append_column('twin', t['age'])\n")
    exec(code, functions := {})
    entries = [
        {"join": tmp_path / "people.csv", "on": "id"},
        {"join": tmp_path / "labels.csv", "on": "id"},
        {"derive": {"y": "verdict = 'fraud' or email like '%.com'"}},
        {"call": f"{tmp_path}/f.py:f"} if calls else {"derive": {"twin": "age"}},
    ]
    store = on_text("id,a\n1,5\n2,6\n", *entries, label="y", features=["a", "twin"])
    options = {"functions": {"f": functions["f"]}} if calls else {}
    kept = everything_kept(tmp_path, **options)
    assert [text for text in (b"ann@", b"zed-q", b"cleared-by") if text in kept] == []
    served = batchloom.load_transform(tmp_path / "t.json", **options)([{"id": 1, "a": 5}, {"id": 2, "a": 6}])
    assert served.tolist() == store.x().tolist() == [[5, 30], [6, 40]]


def test_a_join_that_matches_no_row_is_a_doubt_and_one_that_matches_some_is_counted(tmp_path, on_text):
    (tmp_path / "other.csv").write_text("id,b\nA1,7\n")
    entries = {"join": tmp_path / "other.csv", "on": "id"}, {"derive": {"b": "coalesce(b, 0)"}}
    with pytest.raises(InputError, match=r'no match for any of 2 rows. The first has id = "a1".*unmatched-rows'):
        on_text("id,a\na1,5\na2,6\n", *entries, ignore="id")
    store = on_text("id,a\nA1,5\nA2,6\n", *entries, ignore="id")
    assert (store.warnings, store.attrs["unmatched"]) == (
        "",
        {"other.csv (entry 1)": '1 row, the first with id = "A2"'},
    )


@pytest.mark.parametrize(
    ("known", "keys", "evidence"),
    [
        (["A1", "A2", "7"], ["a1", "a2", "7"], '2 of 3 rows. About 2 .* id = "a1", and other.csv has id = "A1"'),
        ([f"{n:03}" for n in range(300)], range(300), '100 of 300 rows.* id = "0", and other.csv has id = "000"'),
    ],
    ids=["case", "zeros"],
)
def test_a_join_that_misses_by_the_spelling_of_its_keys_is_a_doubt(tmp_path, on_text, known, keys, evidence):
    (tmp_path / "other.csv").write_text("id,b\n" + "".join(f"{key},7\n" for key in known))
    text = "id,a\n" + "".join(f"{key},5\n" for key in keys)
    with pytest.raises(InputError, match=f"{evidence}.*unmatched-rows"):
        on_text(text, {"join": tmp_path / "other.csv", "on": "id"}, ignore="id")


def test_a_join_with_a_short_list_is_no_doubt_however_few_rows_it_matches(tmp_path, on_text):
    (tmp_path / "blocked.csv").write_text("id,b\nk3,1\nK4,1\nz,1\n")
    entries = {"join": tmp_path / "blocked.csv", "on": "id"}, {"derive": {"b": "coalesce(b, 0)"}}
    store = on_text("id,a\n" + "".join(f"k{n},{n}\n" for n in range(30)), *entries, ignore="id")
    assert (store.warnings, store.x()[:, 1].sum()) == ("", 1)


SIZED = "import pyarrow as pa\ndef f(t, api_key):\n    return t.append_column('n', pa.array([len(api_key)] * len(t)))\n"


def test_a_secret_comes_from_the_environment_and_is_kept_nowhere(tmp_path, on_text, monkeypatch):
    (tmp_path / "f.py").write_text(SIZED)
    exec(SIZED, functions := {})
    entry = {"call": f"{tmp_path}/f.py:f", "args": {"api_key": {"env": "SHOP_KEY"}}}
    with pytest.raises(InputError, match="SHOP_KEY is not set"):
        on_text("a\n1\n2\n", entry)
    for secret in ("sk-first", "sk-the-second"):
        monkeypatch.setenv("SHOP_KEY", secret)
        assert on_text("a\n1\n2\n", entry).x().tolist() == [[1, len(secret)], [2, len(secret)]]
    transform = batchloom.open(tmp_path / "out.zarr", functions={"f": functions["f"]}).transform
    assert transform.one({"a": 3})["x"].tolist() == [3, 13]
    transform.save(tmp_path / "t.json")
    assert not any(b"sk-" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_an_error_of_the_function_does_not_show_the_secret(tmp_path, on_text, monkeypatch):
    (tmp_path / "f.py").write_text("def f(t, key):\n    raise ValueError(f'refused {key}')\n")
    monkeypatch.setenv("SHOP_KEY", "sk-first")
    with pytest.raises(InputError, match="refused …"):
        on_text("a\n1\n2\n", {"call": f"{tmp_path}/f.py:f", "args": {"key": {"env": "SHOP_KEY"}}})


def test_a_secret_that_is_written_out_stops_the_run_before_anything_is_kept(tmp_path, on_text):
    (tmp_path / "f.py").write_text(SIZED)
    with pytest.raises(InputError, match=r"args\.api_key looks like a secret.*literal-secret") as caught:
        on_text("a\n1\n", {"call": f"{tmp_path}/f.py:f", "args": {"api_key": "sk-first"}})
    assert "sk-first" not in str(caught.value)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.py", "rows.csv"]


def test_secrets_are_told_from_ordinary_arguments():
    secret = {"apiKey": "x", "hf_token": "x", "db": {"password": "x"}, "url": "postgres://u:p@h/d", "X-API-Key": "x"}
    plain = {
        "key": "id",
        "sort_key": "a",
        "max_tokens": 5,
        "pad_token": "<pad>",
        "tokenizer": "bpe",
        "site": "http://h",
    }
    assert literal_secrets(secret | plain) == ["apiKey", "hf_token", "db.password", "url", "X-API-Key"]


def test_an_edit_of_a_module_that_the_function_imports_runs_it_again(tmp_path, on_text, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "f.py").write_text(
        "import pyarrow.compute as pc\nfrom shop_rates import RATE\n"
        "def f(t):\n    return t.append_column('b', pc.multiply(t['a'], RATE))\n"
    )
    (tmp_path / "shop_rates.py").write_text("from shop_base import RATE\n")
    for rate in (2, 3):
        (tmp_path / "shop_base.py").write_text(f"RATE = {rate}\n")
        assert on_text("a\n1\n2\n", {"call": f"{tmp_path}/f.py:f"}).x()[:, 1].tolist() == [rate, 2 * rate]


def test_another_release_of_duckdb_runs_the_entries_again(on_text, monkeypatch):
    on_text(FLIGHTS, LATE)
    real = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "99.0" if name == "duckdb" else real(name))
    monkeypatch.setattr(preprocess, "_libraries", preprocess._libraries.__wrapped__)
    assert "preprocess" in on_text(FLIGHTS, LATE).computed
