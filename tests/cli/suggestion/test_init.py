import re
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import batchloom
from batchloom.cli import main
from tests.storage.sources.parsing import saved

ROWS = range(60)


def init(folder, *arguments):
    """The printed `[source]`, without its path and fills, once the pipeline has run."""
    result = CliRunner().invoke(main, ["init", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    shutil.rmtree(folder / "elsewhere" / "pipeline.zarr", ignore_errors=True)  # [check] would compare with it
    batchloom.run(saved(folder, result.stdout_bytes, "elsewhere/pipeline.toml"), tracked=False)
    source = tomllib.loads(result.stdout)["source"]
    return {key: value for key, value in source.items() if key not in ("path", "on_missing")}


def table(header, row):
    return f"{header}\n" * bool(header) + "".join(f"{row(number)}\n" for number in ROWS)


@pytest.mark.parametrize(
    ("content", "source"),
    [
        (
            table('id,"na""me",wind,v,Class', lambda n: f"{n},p{n},{'NS'[n % 2]},{n / 7},{n % 3}"),
            {"label": "Class", "categorical": ["wind"], "carry": ["id"], "ignore": ['na"me']},
        ),
        (table("", lambda n: f"{n / 7},{n % 11},{'ab'[n % 2]}"), {"label": 2}),
        (table("", lambda n: f"{n // 20} {n % 20} {n / 7} {n / 3}"), {"series": 0, "time": 1}),
        (
            table("PassengerId,RowNumber,humid,v", lambda n: f"{n},{n},{n},{n / 7}"),
            {"carry": ["PassengerId"], "ignore": ["RowNumber"]},
        ),
        (table("x,y,z", lambda n: f"{n / 3},{n / 5},{n / 7}"), {}),
        (table("a;y", lambda n: f"{n},5;{n},25"), {"target": "y"}),
        (table("Date,Time,v", lambda n: f"25.03.2024,10:{n:02}:00,{n / 7}"), {"time": ["Date", "Time"]}),
        (
            table("when,station,v", lambda n: f"2024-03-25 10:{n // 2:02},{'ab'[n % 2]},{n / 7}"),
            {"time": "when", "series": "station"},
        ),
        (
            table("t,v", lambda n: f"03/{n // 12 + 1:02}/2024 {n % 12 * 2}:00,{n / 7}"),
            {"time": "t", "time_format": "month-first"},
        ),
        (table("", lambda n: f"{n % 2} {n + 1}:0.5"), {}),
        ("a,b\n1.5,2.5\n", {}),
    ],
)
@pytest.mark.slow
def test_the_guessed_pipeline_runs_as_it_stands(tmp_path, content, source):
    assert init(tmp_path, saved(tmp_path, content, "data.txt")) == source


def test_what_is_given_is_not_guessed(tmp_path):
    path = saved(tmp_path, table("v,size,kind", lambda n: f"{n / 7},{n % 2},{'ab'[n % 2]}"))
    assert init(tmp_path, path, "--label", "size") == {"label": "size", "categorical": ["kind"]}
    assert init(tmp_path, path, "--target", "0", "--set", "missing=[-1]")["missing"] == [-1]


def test_a_folder_of_parquet_files_with_lists_is_understood(tmp_path):
    frame = pd.DataFrame({"emb": [[n, 1.0] for n in ROWS], "raw": [b"\xff"] * 60, "label": [n % 2 for n in ROWS]})
    frame.to_parquet(tmp_path / "data", partition_cols=["label"])
    assert init(tmp_path, tmp_path / "data") == {"label": "label", "ignore": ["raw"]}


def test_the_labels_of_arrays_are_found(tmp_path):
    x, y = np.ones((60, 4, 4), np.uint8), np.arange(60) % 2
    np.savez(tmp_path / "all.npz", x=x, y=y)
    np.save(tmp_path / "X_train.npy", x)
    np.save(tmp_path / "y_train.npy", y / 3)
    assert init(tmp_path, tmp_path / "all.npz") == {"label": "y"}
    assert init(tmp_path, tmp_path / "X_train.npy") == {"target": str(tmp_path / "y_train.npy")}


def test_the_columns_are_listed_and_the_commented_settings_work(tmp_path):
    path = saved(tmp_path, table("t,v,label", lambda n: f"2024-03-25 10:{n:02},{n / 7},{'ab'[n % 2]}"))
    text = CliRunner().invoke(main, ["init", str(path)]).stdout
    assert re.findall(r'#   "(\w+)" +(\w+ ?\w+)', text) == [("t", "date"), ("v", "number"), ("label", "text")]
    result = batchloom.run(saved(tmp_path, re.sub(r"(?m)^# (?=\[|\w+ = )", "", text), "p.toml"), tracked=False)
    assert "[fit]" in text.split()
    assert tomllib.loads(text)["check"] == {}
    assert {"window", "partition", "balance"} <= {stage.name for stage in result.stages}


@pytest.mark.parametrize(
    ("content", "options", "words"), [("a,b\n1,2\n", ["--label", "c"], '"c"'), ("", [], "no rows")]
)
def test_bad_input_ends_with_status_2_and_prints_no_pipeline(tmp_path, content, options, words):
    result = CliRunner().invoke(main, ["init", str(saved(tmp_path, content)), *options])
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_it_says_so_when_it_found_nothing_to_predict(tmp_path):
    path = str(saved(tmp_path, table("a,b", lambda n: f"{n / 7},{n / 3}")))
    assert "Nothing is predicted yet" in CliRunner().invoke(main, ["init", path]).stdout
    assert "Nothing is predicted yet" not in CliRunner().invoke(main, ["init", path, "--target", "b"]).stdout
