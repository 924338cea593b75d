import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import InputError
from batchloom.cli.suggestion import suggest
from tests.support import TINY, run
from tests.support.shops import assert_same, whole

UNPIVOT = {"columns": "d_*", "name": "day", "value": "sold"}


def wide(names=None):
    """The second row has a hole, and the third ends early."""
    values = np.random.default_rng(0).integers(0, 9, (30, 12)).astype(float)
    values[1, 5], values[2, 8:] = np.nan, np.nan
    frame = pd.DataFrame(values, columns=names or [f"d_{day}" for day in range(1, 13)])
    return pd.concat([pd.DataFrame({"id": [f"0{at}" for at in range(30)], "aisle": ["a", "b"] * 15}), frame], axis=1)


def opened(folder, path, sizes=None, source=(), **tables):
    roles = {"time": "day", "series": "id", "target": "sold", "static": "aisle", "categorical": "aisle"}
    source = {"path": path, "on_missing": "mean", **roles, **dict(source)}
    return batchloom.open(run(folder, sizes, source=source, window={"length": 2}, **tables).result.store)


@pytest.mark.parametrize(("suffix", "sizes"), [("csv", None), ("csv", TINY), ("parquet", None), ("jsonl", None)])
@pytest.mark.slow
def test_a_wide_file_gives_what_its_melted_rows_give(tmp_path, suffix, sizes):
    frame, path = wide(), tmp_path / f"wide.{suffix}"
    write = {"csv": frame.to_csv, "parquet": frame.to_parquet}.get(suffix)
    write(path, index=False) if write else frame.to_json(path, orient="records", lines=True)
    long = frame.melt(["id", "aisle"], var_name="day", value_name="sold", ignore_index=False).sort_index(kind="stable")
    long = long.assign(day=long.day.str[2:].astype(int)).query("id != '02' or day < 9")
    long.to_csv(tmp_path / "long.csv", index=False)
    data, expected = opened(tmp_path / "a", path, sizes, {"unpivot": UNPIVOT}), opened(tmp_path, tmp_path / "long.csv")
    assert data.series == expected.series == frame.id.tolist()
    assert_same(whole(data), whole(expected))
    for rows in (frame, long):
        with pytest.warns(UserWarning, match='older than that of the others: "02"'):
            assert_same(data.transform.latest(rows), data.latest())


def test_names_that_are_dates_are_the_time(tmp_path):
    dates = pd.date_range("2020-01-22", periods=13)
    wide([f"{day.month}/{day.day}/20" for day in dates[:12]])[3:].to_csv(tmp_path / "in.csv", index=False)
    data = opened(tmp_path, tmp_path / "in.csv", source={"unpivot": UNPIVOT | {"columns": "*"}})
    assert set(data.to_frame(data.latest(), np.zeros(27))["day"].to_pylist()) == {dates[12]}


def test_a_bad_cell_is_told_by_its_line_or_skipped_alone(tmp_path):
    frame = wide().astype({"d_3": object})
    frame.loc[20, "d_3"] = "many"
    frame.to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match='line 22, column "sold": "many" is not a number'):
        opened(tmp_path, tmp_path / "in.csv", source={"unpivot": UNPIVOT})
    data = opened(tmp_path, tmp_path / "in.csv", source={"unpivot": UNPIVOT, "on_bad_row": "skip"})
    assert len(whole(data)["x"]) == 30 * 10 - 4 - 1 - 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"columns": "e_*"}, 'no column like "e_\\*"'), ({"name": "aisle"}, "already"), ({"name": "sold"}, "two names")],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    wide().to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, tmp_path / "in.csv", source={"unpivot": UNPIVOT | changes})


@pytest.mark.slow
def test_m4_runs_as_it_is_published_with_what_init_prints(tmp_path, shared_data):
    text, warnings = suggest({"path": str(shared_data / "m4_Hourly-train.csv")})
    assert (len(text.splitlines()) < 70, warnings) == (True, [])
    (tmp_path / "m4.toml").write_text(text)
    result = batchloom.run(tmp_path / "m4.toml", tracked=False)
    data, frame = batchloom.open(result.store), pd.read_csv(shared_data / "m4_Hourly-train.csv", index_col=0)
    assert (result.warnings, data.series) == ([], frame.index.tolist())
    batch = whole(data, "test")
    found = data.to_frame(batch, batch["target"]).to_pandas().groupby("V1", sort=False).value.last()
    assert found.tolist() == frame.ffill(axis=1).iloc[:, -1].tolist()


@pytest.mark.parametrize(("prefix", "is_wide"), [("d_", True), ("pixel", False)])
def test_init_takes_only_names_of_times_for_a_wide_file(tmp_path, prefix, is_wide):
    wide([f"{prefix}{at}" for at in range(12)])[3:].to_csv(tmp_path / "in.csv", index=False)
    assert ("unpivot" in suggest({"path": str(tmp_path / "in.csv")})[0]) == is_wide


def test_a_wide_file_is_scored_cell_by_cell(tmp_path):
    wide().assign(d_note="x").to_csv(path := tmp_path / "in.csv", index=False)
    source = {"path": path, "unpivot": UNPIVOT, "categorical": ["day", "aisle"], "carry": "id", "ignore": "d_note"}
    data = batchloom.open(run(tmp_path, source=source | {"on_missing": "mean"}).result.store)
    (scored,), (stored,) = data.transform.batches(path, 1000), data.loader(batch_size=1000, shuffle=False)
    assert_same(scored, stored, ["x", "row", "id"])
