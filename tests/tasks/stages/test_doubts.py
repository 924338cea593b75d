"""What is probably a mistake stops a run, and its ordinary neighbour does not."""

import numpy as np
import pytest

import batchloom
from batchloom.core.doubts import DoubtError
from batchloom.core.errors import InputError
from tests.support import TINY, run, write_csv


def days(count, first="2024-01-01"):
    return (np.datetime64(first) + np.arange(count)).astype(str).tolist()


def doubted(folder, name, **tables):
    """The message. Nothing is published until the doubt is accepted."""
    with pytest.raises(DoubtError) as caught:
        run(folder, **tables)
    assert {doubt.name for doubt in caught.value.doubts} == {name}
    assert not list(folder.glob("out.zarr/*/train"))
    run(folder, accept=[name], **tables)
    return str(caught.value)


def quiet(folder, **tables):
    published = run(folder, **tables)
    assert published.warnings == ""
    return published


def test_categorical_is_one_hot_fitted_on_train(tmp_path):
    path = write_csv(tmp_path / "a.csv", day=days(10), shop=["a", "b"] * 4 + ["late"] * 2)
    source, holdout = {"path": path, "time": "day"}, {"test": 0.2}
    short = quiet(tmp_path, source=source | {"categorical": "shop"}, holdout=holdout)
    assert short.attrs["features"] == ["shop=a", "shop=b"]
    assert short.x("test/0").tolist() == [[0, 0], [0, 0]]
    assert (
        short.arrays()
        == run(tmp_path, source=source, columns={"shop": {"encode": "one-hot"}}, holdout=holdout).arrays()
    )


@pytest.mark.parametrize(
    "tables",
    [
        {"source": {"label": "y", "categorical": "y"}},
        {"source": {"label": "y"}, "columns": {"y": {"encode": "codes"}}},
        {"source": {"target": "y", "features": ["a", "y"]}},
    ],
)
def test_the_answer_is_no_feature_without_a_window(tmp_path, tables):
    path = write_csv(tmp_path / "a.csv", a=range(10), y=[0, 1] * 5)
    tables = tables | {"source": tables["source"] | {"path": path}}
    with pytest.raises(InputError, match='"y" is both a feature and what is predicted'):
        run(tmp_path, accept=["label-as-feature"], **tables)
    doubted(tmp_path, "label-as-feature", window={"length": 2, "horizon": 0}, **tables)
    quiet(tmp_path, window={"length": 2}, **tables)


@pytest.mark.parametrize("spelling", ["{}.5", "id{}"])
def test_a_class_for_each_row_is_a_doubt(tmp_path, spelling):
    path = write_csv(tmp_path / "a.csv", a=range(300), y=[spelling.format(row % 299) for row in range(300)])
    assert "299 classes in 300 rows" in doubted(tmp_path, "many-classes", source={"path": path, "label": "y"})


@pytest.mark.parametrize("role", ["label", "series"])
def test_na_beside_words_is_a_doubt(tmp_path, role):
    source = {"path": write_csv(tmp_path / "a.csv", a=range(30), y=["NA", "Europe", "Asia"] * 10), role: "y"}
    assert '"NA" in 10 rows' in doubted(tmp_path, "na-as-missing", source=source)
    assert len(quiet(tmp_path, source=source | {"missing": "NA"}).x()) == 20


def test_na_that_is_listed_is_a_class_and_among_numbers_it_is_missing(tmp_path):
    path = write_csv(tmp_path / "a.csv", a=range(30), y=["NA", "Europe", "Asia"] * 10, z=["NA", 0, 1] * 10)
    source = {"path": path, "features": "a"}
    assert len(quiet(tmp_path, source=source | {"label": "y", "classes": ["Asia", "Europe", "NA"]}).x()) == 30
    assert quiet(tmp_path / "z", source=source | {"label": "z"}).attrs["left_out"] == {
        "rows without a label or target": 10
    }


def test_years_that_would_lie_in_the_future_are_a_doubt(tmp_path):
    path = write_csv(tmp_path / "a.csv", born=[f"25/03/{year}" for year in range(35, 61)], a=range(26))
    assert "2035 to 2060" in doubted(tmp_path, "two-digit-years", source={"path": path, "time": "born"})
    quiet(tmp_path, source={"path": path, "time": "born", "century_start": 1930})


_FROM_THE_NEWEST = [
    {"source": {"last": "90d"}},
    {"holdout": {"test": "7d"}},
    {"resample": {"every": "1d", "fill": {"a": 0, "y": 0}}, "window": {"length": 2}},
    {"check": {"max_age": "100000d"}},
]


@pytest.mark.parametrize("tables", _FROM_THE_NEWEST)
@pytest.mark.parametrize("strays", [["2099-01-01"], ["2099-01-01", "2098-01-01"]])
def test_a_row_far_in_the_future_is_a_doubt_that_names_it(tmp_path, tables, strays):
    day = days(200)
    day[50 : 50 + len(strays)] = strays
    source = {"path": write_csv(tmp_path / "a.csv", day=day, a=range(200), y=range(200)), "time": "day", "target": "y"}
    tables = tables | {"source": source | tables.get("source", {})}
    assert "a.csv, data row 51 has the time 2099-01-01" in doubted(tmp_path, "stray-times", **tables)
    quiet(tmp_path / "until", **tables | {"source": tables["source"] | {"until": "2030-01-01"}})


@pytest.mark.parametrize("holdout", [{"test": 0.4}, {"folds": 2}, {"test": {"path": "b.csv"}}])
def test_series_that_differ_only_in_case_are_a_doubt_where_they_decide_the_holdout(tmp_path, monkeypatch, holdout):
    monkeypatch.chdir(tmp_path)
    names = ["Ann", "Bob", "Cy", "Di", "Ed" if "path" in str(holdout) else "ann"]
    source = {"path": write_csv(tmp_path / "a.csv", who=names * 4, a=range(20)), "series": "who"}
    write_csv(tmp_path / "b.csv", who=["ann"], a=[99])
    assert '"Ann" and "ann"' in doubted(tmp_path, "shared-series", source=source, holdout=holdout)
    run(tmp_path / "whole", source=source)


def test_fractions_that_are_written_in_two_ways_are_two_classes_without_a_word(tmp_path):
    path = write_csv(tmp_path / "a.csv", icd=["250.1", "250.10"] * 5, a=range(10))
    assert quiet(tmp_path, source={"path": path, "label": "icd"}).attrs["classes"] == ["250.1", "250.10"]
    quiet(tmp_path / "coded", source={"path": path}, columns={"icd": {"encode": "codes"}})


def test_missing_values_that_are_kept_on_purpose_are_no_warning(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=[1, "", 3], b=[1, 2, ""])}
    assert '"a" 1, "b" 1' in run(tmp_path, source=source).warnings
    assert 'NaN: "b" 1' in run(tmp_path, source=source, columns={"a": {"on_missing": "keep"}}).warnings
    quiet(tmp_path, source=source | {"on_missing": "keep"})


def test_a_joined_table_in_two_currencies_is_a_doubt(tmp_path):
    write_csv(tmp_path / "prices-1.csv", k=[1], price=["$2"])
    write_csv(tmp_path / "prices-2.csv", k=[2], price=["£3"])
    entries = [{"join": tmp_path / "prices-*.csv", "on": "k"}]
    doubted(tmp_path, "mixed-units", source={"path": write_csv(tmp_path / "a.csv", k=[1, 2])}, preprocess=entries)


def test_each_sensor_is_filled_with_its_own_mean_where_nothing_is_scaled(tmp_path):
    x = np.ones((10, 6, 2)) * [1, 1000]
    x[0, 0] = np.nan
    np.save(tmp_path / "x.npy", x)
    source = {"path": tmp_path / "x.npy", "on_missing": "mean"}
    assert quiet(tmp_path, source=source).x()[0, 0].tolist() == [1, 1000]
    np.save(tmp_path / "x.npy", x.swapaxes(1, 2))
    with pytest.raises(InputError, match=r"Set normalize\.channel_axis"):
        run(tmp_path, source=source)


def test_a_row_far_in_the_past_is_a_doubt_where_steps_would_be_made_from_it_on(tmp_path):
    day = days(200)
    day[50] = "1970-01-01"
    source = {"path": write_csv(tmp_path / "a.csv", day=day, y=range(200)), "time": "day", "target": "y"}
    tables = {"resample": {"every": "1d", "fill": {"y": 0}}, "window": {"length": 2}}
    assert "data row 51 has the time 1970-01-01" in doubted(tmp_path, "stray-times", source=source, **tables)
    quiet(tmp_path / "since", source=source | {"since": "2000-01-01"}, **tables)


def test_values_too_small_for_the_outputs_type_are_a_doubt_unless_they_are_scaled(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=np.arange(100) * 1e-10)}
    doubted(tmp_path, "rounded-values", source=source, output={"dtype": "float16"})
    quiet(tmp_path / "scaled", source=source, output={"dtype": "float16"}, normalize={"method": "maxabs"})


def test_a_hash_that_a_parsed_number_would_miss_is_a_doubt_unless_serving_refuses_it(tmp_path):
    columns = {"c": {"encode": "hash", "buckets": 99}}
    path = write_csv(tmp_path / "a.csv", c=["250.10", "3.5"])
    assert '"250.10"' in doubted(tmp_path, "spelt-numbers", source={"path": path}, columns=columns)
    quiet(tmp_path / "text", source={"path": path}, columns={"c": columns["c"] | {"type": "text"}})
    store = quiet(tmp_path / "zip", source={"path": write_csv(path, c=["007", "12"])}, columns=columns)
    with pytest.raises(InputError):
        batchloom.open(store.result.store).transform.one({"c": 7})


def test_a_mistyped_year_is_a_doubt_and_a_weekend_is_not(tmp_path):
    day = [each for each in days(1002) for _ in range(5) if np.is_busday(each)]
    day += [str(np.busday_offset(day[-1], 0, "forward", "Mon"))] * 5
    source = {"path": write_csv(tmp_path / "a.csv", day=day, a=range(len(day))), "time": "day"}
    quiet(tmp_path / "monday", source=source | {"last": "3d"})
    write_csv(tmp_path / "a.csv", day=[*day, "2027-09-01"], a=range(len(day) + 1))
    doubted(tmp_path, "stray-times", source=source | {"last": "90d"})


@pytest.mark.parametrize("shape", [(50, 3), (8, 8), (3, 8, 8)])
def test_an_unclear_channel_axis_is_refused(tmp_path, shape):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(10, *shape)))
    with pytest.raises(InputError, match=r"Set normalize\.channel_axis"):
        run(tmp_path, source={"path": tmp_path / "x.npy"}, normalize={})


@pytest.mark.parametrize(("axis", "over"), [(-1, (0, 1)), (0, (0, 2)), ("none", None)])
def test_the_channel_axis_says_what_is_scaled_apart(tmp_path, axis, over):
    x = np.random.default_rng(0).normal(size=(10, 50, 3)) * [1, 10, 100]
    np.save(tmp_path / "x.npy", x)
    scaled = run(tmp_path, source={"path": tmp_path / "x.npy"}, normalize={"channel_axis": axis}).x()
    np.testing.assert_allclose(scaled, (x - x.mean(over, keepdims=True)) / x.std(over, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1), ("float64", 255)])
def test_the_range_of_an_image_follows_its_type(tmp_path, dtype, white):
    np.save(tmp_path / "x.npy", np.linspace(0, white, 192).reshape(4, 3, 4, 4).astype(dtype))
    x = quiet(tmp_path, source={"path": tmp_path / "x.npy"}, normalize={"method": "image"}).x()
    assert (x.min(), x.max()) == (0, 1)


def test_pixels_of_an_unknown_range_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.linspace(0, 4095, 64).reshape(4, 4, 4))
    with pytest.raises(InputError, match=r"from 0 to 4095\.\nSet normalize\.bits"):
        run(tmp_path, source={"path": tmp_path / "x.npy"}, normalize={"method": "image"})
    assert run(tmp_path, source={"path": tmp_path / "x.npy"}, normalize={"method": "image", "bits": 12}).x().max() == 1


def recordings(folder, save=lambda path, a: write_csv(path.with_suffix(".csv"), a=a)):
    (folder / "rec").mkdir()
    for number in range(3):
        save(folder / "rec" / f"r{number}", 100.0 * number + np.arange(10))
    return folder / "rec"


@pytest.mark.parametrize("more", [{}, {"preprocess": [{"derive": {"b": "a"}}]}, {"sizes": TINY}])
def test_windows_across_files_are_a_doubt_and_a_series_for_each_file_parts_them(tmp_path, more):
    path, window = recordings(tmp_path), {"length": 4, "horizon": 0}
    assert 'series = "file"' in doubted(tmp_path, "joined-files", source={"path": path}, window=window, **more)
    parted = run(tmp_path, source={"path": path, "series": "file"}, window=window, **more)
    assert parted.x()[:, 0, 0].tolist() == [100 * file + start for file in range(3) for start in range(7)]
    data = batchloom.open(parted.result.store)
    assert data.series == ["rec/r0.csv", "rec/r1.csv", "rec/r2.csv"]
    served = data.transform({"a": np.arange(10.0), "file": ["one"] * 5 + ["other"] * 5})
    assert served[:, 0, 0].tolist() == [0, 1, 5, 6]
    assert len(data.transform({"a": np.arange(10.0)})) == 7


@pytest.mark.parametrize(
    "save",
    [lambda path, a: np.save(path, a.reshape(10, 1, 1)), lambda path, a: np.savetxt(path.with_suffix(".txt"), a)],
)
def test_files_without_names_for_their_columns_are_series_too(tmp_path, save):
    source = {"path": recordings(tmp_path, save), "series": "file"}
    published = quiet(
        tmp_path, source=source, window={"length": 4, "horizon": 0}, holdout={"test": 0.34, "by": "series"}
    )
    assert (len(published.x()), len(published.x("test/0"))) == (14, 7)


def test_a_series_of_a_file_has_its_name_also_on_a_grid_and_after_a_renaming(tmp_path):
    path = recordings(tmp_path, lambda path, a: write_csv(path.with_suffix(".csv"), day=days(10), a=a))
    tables = {
        "source": {"path": path / "*.csv", "series": "file", "time": "day", "target": "a"},
        "window": {"length": 2},
        "normalize": {"per": "series"},
        "partition": {"scheme": "by-column", "column": "file"},
        "check": {"max_lost_series": 0},
    }
    for more in ({}, {"resample": {"every": "1d"}}):
        data = batchloom.open(run(tmp_path, **tables, **more).result.store)
        assert data.to_frame(data.latest(), np.zeros(3))["file"].to_pylist() == ["r0.csv", "r1.csv", "r2.csv"]
    (path / "r2.csv").rename(path / "r3.csv")
    with pytest.raises(InputError, match=r'stopped: "r2\.csv"'):
        run(tmp_path, **tables)


def test_a_column_named_file_is_still_the_series(tmp_path):
    path = write_csv(tmp_path / "a.csv", file=["p"] * 5 + ["q"] * 5, a=range(10))
    assert len(quiet(tmp_path, source={"path": path, "series": "file"}, window={"length": 5, "horizon": 0}).x()) == 2


def test_a_share_goes_by_time_where_there_is_one(tmp_path):
    path = write_csv(tmp_path / "a.csv", day=days(100)[::-1], a=range(100), y=[0, 1] * 50)
    source = {"path": path, "time": "day", "label": "y"}
    assert quiet(tmp_path, source=source, holdout={"test": 0.2})["test/0/row"].tolist() == list(range(20))
    assert quiet(tmp_path / "random", source=source, holdout={"test": 0.2, "by": "random"})["test/0/row"].max() > 80


def uneven_series(folder, as_time=lambda counts: (np.datetime64("2024-01-01") + counts).astype(str)):
    counts = np.concatenate([np.arange(0, 40), np.arange(10, 70), np.arange(0, 100)])
    path = write_csv(folder / "a.csv", t=as_time(counts), s=np.repeat(["a", "b", "c"], [40, 60, 100]), y=counts)
    return {"path": path, "time": "t", "series": "s", "target": "y"}, counts


@pytest.mark.parametrize("sizes", [None, TINY])
@pytest.mark.parametrize("as_time", [(), (np.asarray,)])
@pytest.mark.slow
def test_a_share_is_one_cut_for_series_that_share_their_time(tmp_path, as_time, sizes):
    source, counts = uneven_series(tmp_path, *as_time)
    tables = {"source": source, "window": {"length": 2}, "sizes": sizes}
    published = quiet(tmp_path, holdout={"test": 0.2, "validation": 0.1, "by": "time"}, **tables)
    train, validation, test = (counts[published[f"{name}/0/row"]] for name in ("train", "validation", "test"))
    assert (train.max(), validation.min(), validation.max(), test.min(), len(test)) == (54, 55, 64, 65, 40)
    data = batchloom.open(run(tmp_path, holdout={"folds": 3, "by": "time"}, **tables).result.store)
    for fold in map(data.fold, range(3)):
        (train,), (validation,) = (fold.loader(name, batch_size=999) for name in ("train", "validation"))
        assert train["target"].max() < validation["target"].min()


def test_rows_of_series_that_end_at_different_times_are_a_doubt_unless_by_is_written(tmp_path):
    tables = {"source": uneven_series(tmp_path)[0], "window": {"length": 2}}
    doubted(tmp_path, "early-examples", holdout={"test": {"rows": 5}}, **tables)
    quiet(tmp_path, holdout={"test": {"rows": 5}, "by": "time"}, **tables)


@pytest.mark.parametrize(
    ("times", "is_doubted"),
    [
        (None, True),
        ((days(10), days(10, "2024-01-05")), True),
        ((days(10), days(10)), True),
        ((days(10), days(10, "2024-01-11")), False),
        ((range(10), range(5, 15)), True),
        ((range(10), range(10)), False),
    ],
)
def test_held_out_files_with_the_series_of_train_are_a_doubt(tmp_path, times, is_doubted):
    for at, name in enumerate(("train", "test")):
        write_csv(
            tmp_path / f"{name}.csv", s=["p", name] * 5, a=np.arange(10) + at, **{"t": times[at]} if times else {}
        )
    source = {"path": tmp_path / "train.csv", "series": "s"} | ({"time": "t"} if times else {})
    tables = {"source": source, "holdout": {"test": {"path": tmp_path / "test.csv"}}}
    if is_doubted:
        assert "1 of the 2 series in the test files" in doubted(tmp_path, "shared-series", **tables)
    else:
        quiet(tmp_path, **tables)


def test_filling_any_column_forward_across_a_random_holdout_is_a_doubt(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=[1, ""] * 20, b=range(40))}
    doubted(
        tmp_path, "forward-fill-leak", source=source, columns={"a": {"on_missing": "forward"}}, holdout={"test": 0.2}
    )
    columns = {"a": {"on_missing": "mean"}, "b": {"on_missing": "forward"}}
    quiet(tmp_path, source=source, columns=columns, holdout={"test": 0.2})


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("empty-subset", {"holdout": {"test": "2030-01-01"}}),
        ("absent-class", {"holdout": {"test": 0.2}, "balance": {"batch_size": 4}}),
        ("mix-weights", {"balance": {"batch_size": 4, "mix": {"fraud": 0.5}}}),
        ("twice-balanced", {"balance": {"batch_size": 4}, "source": {"weight": "balanced"}}),
    ],
)
def test_subsets_and_batches_that_cannot_be_meant_are_doubts(tmp_path, name, tables):
    path = write_csv(tmp_path / "a.csv", day=days(50), a=range(50), y=["ok"] * 45 + ["fraud"] * 5)
    source = {"path": path, "time": "day", "label": "y"}
    quiet(tmp_path / "shares", source=source, balance={"batch_size": 4, "mix": {"fraud": 0.5, "ok": 0.5}})
    doubted(tmp_path, name, **tables | {"source": source | tables.get("source", {})})


@pytest.mark.parametrize("role", [{}, {"target": "a"}])
@pytest.mark.parametrize(("first", "step"), [(4_000_000_000, 1), (1_700_000_000.5, 1.0), (2_460_000, 0.001)])
def test_rounding_that_takes_most_of_a_spread_is_a_doubt(tmp_path, first, step, role):
    source = {"path": write_csv(tmp_path / "a.csv", b=range(1000), a=first + step * np.arange(1000))} | role
    assert 'column "a"' in doubted(tmp_path, "rounded-values", source=source)
    quiet(tmp_path, source=source, output={"dtype": "float64"})
    quiet(tmp_path, source=source, normalize={"target": bool(role)})


def test_large_amounts_and_coordinates_are_rounded_without_a_word(tmp_path):
    random = np.random.default_rng(0)
    columns = {"price": random.integers(10**5, 10**9, 2000), "longitude": random.uniform(-74.1, -73.8, 2000).round(6)}
    quiet(tmp_path, source={"path": write_csv(tmp_path / "a.csv", constant=[2**40 + 1] * 2000, **columns)})


def test_what_is_left_out_is_counted_and_a_doubt_once_it_is_most(tmp_path):
    path = write_csv(tmp_path / "a.csv", few=[1, 2, 3, ""] * 10, many=[1, "", "", ""] * 10, a=range(40))
    source = {"path": path, "on_missing": "drop"}
    assert "Most of the 40 rows are left out: 30" in doubted(tmp_path, "lost-rows", source=source)
    assert quiet(tmp_path / "few", source=source | {"ignore": "many"}).attrs["left_out"] == {
        "rows with missing values": 10
    }


def test_gaps_are_counted(tmp_path):
    path = write_csv(tmp_path / "a.csv", t=[*range(20), *range(25, 45)], y=range(40))
    published = quiet(tmp_path, source={"path": path, "time": "t", "target": "y"}, window={"length": 3})
    assert published.attrs["counts"] == {"gaps": 1}


@pytest.mark.parametrize("tables", [{}, {"preprocess": [{"where": "a > 0"}]}])
def test_a_point_that_may_separate_thousands_is_a_doubt_beside_decimal_commas(tmp_path, tables):
    source = {"path": tmp_path / "*.csv"}
    (tmp_path / "1.csv").write_text("a;b\n1,5;1\n")
    (tmp_path / "2.csv").write_text("a;b\n1.200;1\n3.400;2\n")
    assert "source.decimal" in doubted(tmp_path, "mixed-units", source=source, **tables)
    output = {"path": tmp_path / "commas.zarr"}
    assert quiet(tmp_path, source=source | {"decimal": ","}, output=output, **tables).x()[:, 0].tolist() == [
        1.5,
        1200,
        3400,
    ]
    (tmp_path / "2.csv").write_text("a;b\n1.25;1\n3.400;2\n")
    quiet(tmp_path, source=source, output={"path": tmp_path / "points.zarr"}, **tables)


@pytest.mark.parametrize(
    ("ours", "first", "second"), [("1", "1,5", "1.200"), ("1,5", "1.200", "3.400"), ("1.200", "1,5", "2"), (1, "5%", 5)]
)
def test_decimal_marks_and_percent_signs_are_compared_in_joined_tables_too(tmp_path, ours, first, second):
    (tmp_path / "a.csv").write_text(f"k;a\n1;{ours}\n2;{ours}\n")
    for key, cost in ((1, first), (2, second)):
        (tmp_path / f"costs{key}.csv").write_text(f"k;cost\n{key};{cost}\n")
    entries = [{"join": tmp_path / "costs*.csv", "on": "k"}]
    doubted(tmp_path, "mixed-units", source={"path": tmp_path / "a.csv"}, preprocess=entries)
