import datetime
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchloom
from batchloom import CheckError, InputError
from batchloom.tasks.engine.dry_run import plan
from tests.support import TINY, pipeline_in, run, write_csv


class Feed:
    """A folder that gets a file of sales each day: ten rows for each shop."""

    def __init__(self, folder):
        self.folder, self.days, self.rng = folder, [], np.random.default_rng(0)
        (folder / "in").mkdir()
        self.source = {"path": folder / "in", "time": "day", "series": "shop", "label": "kind", "target": "profit"}
        self.source["categorical"] = "channel"

    def add(self, shops="abcd", on=None, **changes):
        rows = 10 * len(shops)
        columns = {
            "day": [on or str(np.datetime64("2024-01-01") + len(self.days))] * rows,
            "shop": list(shops) * 10,
            "amount": self.rng.normal(50, 5, rows),
            "items": self.rng.normal(3, 1, rows),
            "channel": ["web", "till"] * (rows // 2),
            "profit": self.rng.normal(8, 2, rows),
            "kind": ["ok", "fraud"] * (rows // 2),
        }
        columns |= {name: change(columns[name]) for name, change in changes.items()}
        self.days.append(columns)
        return write_csv(self.folder / "in" / f"{len(self.days):02}.csv", **columns)

    def tables(self, source=None, **check):
        return {"source": self.source | (source or {}), "holdout": {"test": 0.2, "by": "time"}, "check": check}

    def run(self, source=None, **check):
        return run(self.folder, TINY, **self.tables(source, **check))

    def refused(self, source=None, **check):
        with pytest.raises(CheckError) as caught:
            self.run(source, **check)
        return [f"{each.bound}: {each.found}" for each in caught.value.findings if not each.passed]


def blank(count):
    return lambda values: [None] * count + list(values[count:])


@pytest.fixture
def feed(tmp_path):
    feed = Feed(tmp_path)
    for _ in range(5):
        feed.add()
    feed.first = feed.run()
    return feed


@pytest.mark.slow
def test_a_good_night_passes_every_bound_and_no_bound_changes_the_version(feed):
    feed.add()
    bounds = {"min_rows": 1, "max_shift": 1, "max_missing": 0, "max_left_out": 0, "max_lost_series": 0}
    checked = feed.run(**bounds, new_classes=False, max_age="9999w")
    assert list(checked.stages)[-2:] == ["check", "write"]
    assert "check" not in checked.attrs["pipeline"]
    for check in ({"min_rows": 10**6}, None):
        again = run(feed.folder, TINY, **feed.tables() | {"check": check})
        assert (again.result.version, again.computed) == (checked.result.version, [])


@pytest.mark.slow
@pytest.mark.parametrize("column", ["amount", "profit"])
def test_a_shift_is_seen_in_new_rows_that_all_land_in_test(feed, column):
    feed.add(**{column: lambda values: values * 100})
    train, new = np.concatenate([day[column] for day in feed.days[:4]]), feed.days[-1][column]
    expected = (new.mean() - train.mean()) / train.std()
    (line,) = feed.refused(max_shift=3)
    assert line.startswith(f'check.max_shift = 3: "{column}" is off by {expected:,.0f} std in 40 new rows')
    feed.refused(max_shift=expected * 0.999)
    furthest = feed.run(max_shift=expected * 1.001).result.change.new_rows.shifted[0]
    assert (furthest.column, furthest.shift) == (column, pytest.approx(expected))


@pytest.mark.slow
def test_a_wider_spread_is_a_shift_and_a_single_row_has_none(feed):
    path = feed.add(amount=lambda values: 50 + np.tile([-100, 100], 20))
    assert '"amount"' in feed.refused(max_shift=3)[0]
    path.write_text("day,shop,amount,items,channel,profit,kind\n2024-01-06,a,50,3,phone,8,ok\n")
    assert feed.run(max_shift=0.5).result.change.new_rows.rows == 1


@pytest.mark.slow
def test_a_table_bounds_the_columns_that_it_names_and_the_others_have_the_default(feed):
    feed.add(amount=lambda values: values * 100, items=lambda values: values + 20)
    (line,) = feed.refused(max_shift={"*": 3, "Amount": 10_000})
    assert line.startswith('check.max_shift."*" = 3: "items"')
    with pytest.raises(InputError, match=r'"amonut".*\nDid you mean "amount"'):
        feed.run(max_shift={"amonut": 3})
    (line,) = feed.refused(max_shift={"profit": 3})
    assert line.startswith('check.max_shift, by default: "amount" is 101 times its usual size in 40 new rows')
    feed.run(max_shift={"profit": 3, "amount": False})


def test_a_constant_column_that_changes_is_past_any_bound(tmp_path):
    path = write_csv(tmp_path / "in.csv", rate=[0.1] * 3, a=[1, 2, 3])
    run(tmp_path, source={"path": path})
    write_csv(path, rate=[0.1] * 10, a=[1, 2, 3] * 3 + [2])
    run(tmp_path, source={"path": path}, check={"max_shift": 1})
    path.write_text(path.read_text() + "0.2,2\n")
    with pytest.raises(CheckError, match='"rate" was constant'):
        run(tmp_path, source={"path": path}, check={"max_shift": 1e9})
    change = json.loads(json.dumps(run(tmp_path, source={"path": path}).result.to_json(), allow_nan=False))["change"]
    assert change["new_rows"]["shifted"][0]["shift"] is None


@pytest.mark.slow
@pytest.mark.parametrize("column", ["amount", "channel", "kind", "profit", "day", "shop"])
def test_missing_values_count_in_any_column_also_where_their_rows_are_dropped(feed, column):
    feed.add(**{column: blank(4)})
    dropping = {"on_missing": "drop"}
    assert feed.refused(dropping, max_missing=0.05) == [
        f'check.max_missing = 0.05: "{column}" is missing in 4 of 40 new rows'
    ]
    assert feed.run(dropping, max_missing=0.1).result.change.new_rows.missing == {column: 0.1}


@pytest.mark.slow
def test_too_few_rows_are_a_share_of_the_last_version_or_a_count(feed):
    (feed.folder / "in" / "01.csv").unlink()
    assert feed.refused(min_rows=0.9) == ["check.min_rows = 0.9: 160 rows, which is 0.8 of the last version's 200"]
    assert feed.refused(min_rows=161) == ["check.min_rows = 161: 160 rows"]
    feed.run(min_rows=0.8)


@pytest.mark.slow
def test_a_range_that_a_wrong_date_empties_has_too_few_rows_and_leaves_none_out(feed):
    sliding = {"last": "5d"}
    feed.add()
    feed.run(sliding, min_rows=1, max_left_out=0)
    feed.add(on="2042-01-07")
    feed.add(on="2042-01-08")
    assert "80 rows, which is 0.4" in feed.refused(sliding, min_rows=0.9, max_left_out=0)[0]


@pytest.mark.slow
def test_rows_that_are_left_out_count_against_all_rows(feed):
    feed.add(kind=blank(24))
    (line,) = feed.refused(max_left_out=0.05, max_missing=False)
    assert "0.1 of 240 rows are left out: 24 rows without a label" in line
    feed.run(max_left_out=0.1, max_missing=False)


@pytest.mark.slow
def test_a_series_that_stops_is_lost_once(feed):
    feed.add(shops="ace")
    assert feed.refused(max_lost_series=1) == ['check.max_lost_series = 1: 2 series have stopped: "b", "d"']
    assert 'Series that have stopped: "b", "d"' in feed.run(max_lost_series=2).result.change.lines()
    feed.add(shops="ace")
    feed.run(max_lost_series=0)


@pytest.mark.slow
def test_a_series_is_lost_when_all_its_rows_are_gone_and_not_when_an_old_row_is_added(feed):
    feed.add(shops="ab", on="2023-12-31")
    feed.run(max_lost_series=0)
    for path in (feed.folder / "in").iterdir():
        path.write_text("".join(line for line in path.read_text().splitlines(True) if ",d," not in line))
    assert feed.refused(max_lost_series=0) == ['check.max_lost_series = 0: 1 series has stopped: "d"']


@pytest.mark.slow
def test_a_new_class_is_refused_where_that_is_asked_for(feed):
    feed.add(kind=lambda values: ["refund", *values[1:]])
    assert feed.refused(new_classes=False) == ['check.new_classes = false: 1 new class: "refund"']
    feed.run()


@pytest.mark.slow
def test_age_is_checked_on_unchanged_data_and_counts_only_rows_with_their_label(feed):
    now = datetime.datetime.now(datetime.UTC)
    feed.add(on=(now - datetime.timedelta(days=3)).isoformat())
    feed.add(on=now.isoformat(), kind=blank(40))
    feed.run(max_age="4d")
    (line,) = feed.refused(max_age="2d")
    assert line.endswith("3 days ago")


@pytest.mark.slow
def test_with_every_bound_lifted_only_an_empty_subset_is_refused(feed):
    feed.add(shops="ab", amount=lambda values: values * 100, kind=lambda values: ["new"] * 20)
    feed.run(min_rows=False, max_shift=False, max_missing=False, max_class_change=False)
    with pytest.raises(CheckError, match="test has 0 examples"):
        run(feed.folder, **feed.tables() | {"holdout": {"test": "2030-01-01", "by": "time"}}, accept="empty-subset")


@pytest.mark.slow
def test_a_failed_check_lists_every_failure_and_leaves_the_store_as_it_is(feed):
    feed.add()
    feed.run()
    feed.add(shops="ab", amount=lambda values: values * 100)
    store = feed.folder / "out.zarr"
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    tables = feed.tables(max_shift=3, max_lost_series=0, min_rows=0.9) | {"output": {"keep": 1, "keep_for": "0s"}}
    for _ in range(2):
        with pytest.raises(InputError, match=r"nothing was published.\n +check.max_shift.*\n +check.max_lost.*\nMend"):
            run(feed.folder, TINY, **tables)
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_a_plan_says_whether_the_check_will_run(feed):
    pipeline = pipeline_in(feed.folder, **feed.tables(max_shift=3))
    assert not any(plan(pipeline, TINY).stages.values())
    feed.add()
    assert plan(pipeline, TINY).stages["check"] == "the version is new"


@pytest.mark.parametrize("how", ["appended", "shuffled", "renamed"])
def test_the_new_rows_of_a_file_that_is_written_anew_are_found_by_their_values(tmp_path, how):
    rng, folder = np.random.default_rng(0), tmp_path / "in"
    folder.mkdir()
    rows = pa.table({"a": np.append(rng.normal(size=200), [6, 6]), "kind": rng.choice(["p", "q"], 202)})
    source = {"path": folder, "label": "kind"}
    pq.write_table(rows[:200], folder / "1.parquet")
    run(tmp_path, TINY, source=source)
    (folder / "1.parquet").unlink()
    order = rng.permutation(202) if how == "shuffled" else np.arange(202)
    pq.write_table(rows.take(order), folder / ("2.parquet" if how == "renamed" else "1.parquet"))
    with pytest.raises(CheckError, match=r"in 2 new rows: mean \S+ to 6,"):
        run(tmp_path, TINY, source=source, check={"max_shift": 3})


def test_rows_of_few_values_are_not_taken_for_old_ones_by_chance(tmp_path):
    rng, source = np.random.default_rng(0), {"path": tmp_path / "today.csv"}
    for _ in range(3):
        write_csv(source["path"], a=rng.integers(0, 2, 500))
        change = run(tmp_path, source=source, check={"max_shift": 0.3}).result.change
    assert change.new_rows.rows > 490


@pytest.mark.slow
def test_a_grown_file_and_a_second_copy_need_no_cache_to_be_known(feed):
    shutil.copy(feed.folder / "in" / "05.csv", feed.folder / "in" / "06.csv")
    with open(feed.folder / "in" / "02.csv", "a") as file:
        file.write("2024-01-02,a,50,3,web,8,ok\n")
    shutil.rmtree(feed.folder / ".batchloom")
    assert feed.run().result.change.new_rows.rows == 1


def test_sparse_rows_and_arrays_are_checked_by_position(tmp_path):
    path = tmp_path / "in.libsvm"
    path.write_text("1 1:1 2:1\n0 1:3\n")
    run(tmp_path, source={"path": path})
    path.write_text(path.read_text() + "+1 1:12 7:1\n")
    with pytest.raises(CheckError, match=r'\n.*max_shift.0 = 3: "column 0" is off by 10 std.*\nMend'):
        run(tmp_path, source={"path": path}, check={"max_shift": {"0": 3, "*": 2}, "new_classes": False})

    x, tables = np.random.default_rng(0).random((60, 2, 2, 3)), {"check": {"max_shift": 3}}
    x[50:, ..., 1] += 10
    pipeline = pipeline_in(tmp_path / "python", **tables)
    batchloom.run(pipeline, data=x[:50], tracked=False)
    with pytest.raises(CheckError, match=r'"channel 1" is off by .* in 10 new rows'):
        batchloom.run(pipeline, data=x, tracked=False)


@pytest.mark.parametrize(
    ("source", "check", "words"),
    [
        ({}, {"max_age": "2d"}, "needs a time column"),
        ({"time": "a"}, {"max_age": "2d"}, "needs dates"),
        ({"time": "a"}, {"max_lost_series": 0}, "needs both"),
        ({}, {"new_classes": False}, "needs classes"),
        ({}, {"max_class_change": 2}, "needs classes"),
        ({}, {"min_rows": True}, "must be false"),
        ({}, {"max_missing": {"c": 0.1}}, "no column in use"),
        ({}, {"max_missing": 5}, "less than or equal to 1"),
        ({}, {"max_shift": {"a": 0}}, "greater than 0"),
    ],
)
def test_a_bound_that_cannot_be_judged_is_refused(tmp_path, table, source, check, words):
    with pytest.raises(InputError, match=words) as caught:
        run(tmp_path, source=table(a=[1, 2], b=[3, 4]) | source, check=check)
    assert not isinstance(caught.value, CheckError)
