"""What `init` prints trains a model: finite inputs, no id among them, no leak, and nothing private in the file."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import batchloom
from tests.cli.suggestion.test_guesses import printed
from tests.storage.sources.parsing import saved

COUNT = 300


@pytest.fixture
def random():
    return np.random.default_rng(0)


def tried(folder, *arguments):
    """The printed pipeline, and its store."""
    shown = printed(*arguments)
    assert shown.exit_code == 0, shown.stderr
    result = batchloom.run(saved(folder, shown.stdout, "out/pipeline.toml"), tracked=False)
    assert result.warnings == []
    return tomllib.loads(shown.stdout), batchloom.open(result.store)


def tried_on(folder, columns, *options, **how):
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False, **how)
    return tried(folder, folder / "data.csv", *options)


def whole(data, subset):
    return next(iter(data.loader(subset, batch_size=10_000, shuffle=False)))


@pytest.mark.parametrize(
    ("train", "test", "given"),
    [
        (["train.csv"], ["test.csv"], [""]),
        (["train.csv"], ["test.csv"], ["*.csv"]),
        (["train.csv"], ["test.csv"], ["test.csv", "train.csv"]),
        (["datatraining.csv"], ["datatest.csv"], [""]),
        (["all/ECG_TRAIN.csv"], ["all/ECG_TEST.csv"], [""]),
        (["split=train/a.csv"], ["split=test/a.csv"], [""]),
        (["train-0-of-2.csv", "train-1-of-2.csv"], ["test-0-of-1.csv"], [""]),
    ],
)
@pytest.mark.slow
def test_files_named_train_and_test_become_those_subsets(tmp_path, random, train, test, given):
    for name in [*train, *test]:
        frame = pd.DataFrame({"v": random.random(50), "label": np.arange(50) % 2})
        frame.to_csv(saved(tmp_path, "", f"data/{name}"), index=False)
    saved(tmp_path, "print()", "data/train.py")
    _, data = tried(tmp_path, *(tmp_path / "data" / name for name in given))
    assert [len(whole(data, subset)["row"]) for subset in ("train", "test")] == [50 * len(train), 50]


def test_a_file_in_no_subset_is_named(tmp_path, random):
    for name in ("train.csv", "test.csv", "latest.csv"):
        frame = pd.DataFrame({"v": random.random(50), "label": np.arange(50) % 2})
        frame.to_csv(saved(tmp_path, "", f"data/{name}"), index=False)
    assert "latest.csv" in "".join(printed(tmp_path / "data").stderr.split())


@pytest.mark.parametrize(("name", "form"), [("customer_id", "{}"), ("customer", "{}"), ("who", "c{}")])
@pytest.mark.parametrize("has_time", [False, True])
@pytest.mark.slow
def test_an_id_with_one_label_is_the_series_and_lies_in_one_subset(tmp_path, random, name, form, has_time):
    ids = random.integers(0, 60, COUNT)
    columns = {name: map(form.format, ids), "value": random.random(COUNT), "churn": random.integers(0, 2, 60)[ids]}
    columns |= {"date": pd.date_range("2024-01-01", periods=COUNT)} if has_time else {}
    pipeline, data = tried_on(tmp_path, columns)
    assert (pipeline["source"]["series"], list(data.features), "columns" in pipeline) == (name, ["value"], False)
    assert not set(ids[whole(data, "train")["row"]]) & set(ids[whole(data, "test")["row"]])


def test_an_id_whose_rare_label_is_equal_only_by_chance_stays_a_code(tmp_path, random):
    columns = {"user_id": random.integers(0, 200, 2000), "v": random.random(2000), "fraud": random.random(2000) < 0.02}
    pipeline, _ = tried_on(tmp_path, columns)
    assert ("series" in pipeline["source"], pipeline["columns"]) == (False, {"user_id": {"encode": "codes"}})


def test_the_label_in_other_words_is_no_feature(tmp_path, random):
    label = random.integers(0, 3, COUNT)
    columns = {"v": random.random(COUNT), "name": np.array(["ant", "bee", "cat"])[label], "label": label}
    assert list(tried_on(tmp_path, columns | {"size": random.integers(0, 3, COUNT)})[1].features) == ["v", "size"]


def test_a_date_and_an_hour_are_one_time_and_the_parts_of_the_target_no_features(tmp_path, random):
    times, (casual, known) = pd.date_range("2011-01-01", periods=COUNT, freq="h"), random.poisson(30, (2, COUNT))
    columns = {"instant": np.arange(COUNT) + 1, "dteday": times.date, "hr": times.hour, "temp": random.random(COUNT)}
    pipeline, data = tried_on(tmp_path, columns | {"casual": casual, "registered": known, "cnt": casual + known})
    assert (pipeline["source"]["time"], "series" in pipeline["source"]) == (["dteday", "hr"], False)
    assert list(data.features) == ["temp"]
    assert whole(data, "test")["row"].tolist() == list(range(270, 300))


def test_ratings_without_a_header_give_codes_and_a_time(tmp_path, random):
    times = random.integers(874_000_000, 893_000_000, COUNT)
    columns = dict(enumerate([*random.integers(1, [[30], [80], [6]], (3, COUNT)), times]))
    pipeline, data = tried_on(tmp_path, columns, header=False, sep="\t")
    assert [pipeline["source"][key] for key in ("time", "time_format", "target")] == [3, "unix", 2]
    assert list(data.cardinalities) == ["0", "1"]
    assert times[whole(data, "train")["row"]].max() < times[whole(data, "test")["row"]].min()


def test_ids_and_row_numbers_are_no_features(tmp_path, random):
    columns = {
        "Order": np.arange(COUNT) + 1,
        "PID": 526_300_000 + np.cumsum(random.integers(1, 2000, COUNT)),
        "invoiceno": random.permutation(10**6)[:COUNT],
        "shuffled": random.permutation(COUNT) + 1000,
        "pan": random.integers(4 * 10**15, 5 * 10**15, COUNT),
        "paid": random.permutation(10**6)[:COUNT],
        "area": random.integers(50, 200, COUNT),
    }
    pipeline, data = tried_on(tmp_path, columns | {"v": random.random(COUNT)})
    assert (list(data.features), pipeline["source"]["carry"]) == (["paid", "area", "v"], ["PID", "invoiceno"])


@pytest.mark.parametrize("hole", ["", "n/a", "#DIV/0!", "-9999", "inf"])
def test_empty_cells_give_finite_inputs(tmp_path, random, hole):
    age = np.where(random.random(COUNT) < 0.1, hole, random.integers(1, 80, COUNT).astype(str))
    _, data = tried_on(tmp_path, {"age": age, "fare": random.random(COUNT), "survived": random.integers(0, 2, COUNT)})
    assert list(data.features) == ["age", "fare"]
    assert all(np.isfinite(whole(data, subset)["x"]).all() for subset in ("train", "validation", "test"))


def test_columns_that_are_nearly_empty_give_finite_inputs(tmp_path, random):
    rare = np.arange(COUNT) >= COUNT - 4
    columns = {
        "date": pd.date_range("2024-01-01", periods=COUNT),
        "pool": np.where(rare, random.choice(["good", "fair"], COUNT), ""),
        "depth": np.where(rare, random.random(COUNT), np.nan),
        "alley": random.choice(["", "paved", "gravel"], COUNT),
        "price": random.random(COUNT),
    }
    pd.DataFrame(columns).to_csv(tmp_path / "data.csv", index=False)
    text = printed(tmp_path / "data.csv", "--target", "price").stdout
    data = batchloom.open(batchloom.run(saved(tmp_path, text, "p.toml"), tracked=False).store)
    assert all(np.isfinite(whole(data, subset)["x"]).all() for subset in ("train", "validation", "test"))


@pytest.mark.parametrize("slip", ["call Ann on 5550123", "ann@example.com", "1,2,Ann Smith"])
def test_no_id_or_free_text_is_shown(tmp_path, slip):
    rows = [f"{4111111111111111 + n * 7919},Ann's note {n},{slip if n == 50 else n / 7},{n % 2}\n" for n in range(200)]
    shown = printed(saved(tmp_path, "card,note,v,label\n" + "".join(rows)))
    assert shown.exit_code == 0
    assert not [word for word in ("41111", "Ann", "ann@", "5550123") if word in shown.stdout + shown.stderr]


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("cp1251", ["да", "нет"]),
        ("cp1252", ["España", "São Paulo"]),
        ("cp932", ["大阪", "東京"]),
    ],
)
def test_the_encoding_is_guessed_and_written_into_the_pipeline(tmp_path, random, encoding, classes):
    columns = {"v": random.normal(size=COUNT), "label": random.choice(classes, COUNT)}
    pipeline, data = tried_on(tmp_path, columns, encoding=encoding)
    assert (pipeline["source"]["encoding"], list(data.classes)) == (encoding, classes)


def test_a_few_signs_in_a_header_are_enough_for_the_guess(tmp_path, shared_data):
    assert "max. PAR (µmol/m²/s)" in tried(tmp_path, shared_data / "mpi_roof.csv")[1].features


def test_utf8_with_a_damaged_byte_gets_no_guess(tmp_path):
    shown = printed(saved(tmp_path, "v,label\n1,кот\n2,пёс\n3,".encode() + b"\xd0\n"))
    assert (shown.exit_code, "line 4 is not valid utf-8" in shown.stderr) == (2, True)


@pytest.mark.parametrize(("name", "at_one_time", "in_a_hole"), [("sales", 183, [0]), ("y", 61, [])])
def test_no_sale_is_lost_and_no_copied_value_is_a_target(tmp_path, name, at_one_time, in_a_hole):
    days = np.sort([*np.delete(np.arange(100), 70), 60, 60])
    values = days + 1.0
    values[days == 60] = [50, 61, 72]
    _, data = tried_on(tmp_path, {"date": np.datetime64("2024-01-01") + days, name: values})
    train = whole(data, "train")
    expected = [*range(25, 61), at_one_time, *range(62, 71), *in_a_hole, *range(72, 81)]
    assert sorted(train["target"].tolist()) == sorted(expected)
    assert np.isfinite(train["x"]).all()


def test_a_few_ids_with_one_label_each_are_no_feature_and_too_few_to_hold_out(tmp_path, random):
    ids = np.repeat(np.arange(6), 10)
    pipeline, data = tried_on(tmp_path, {"customer_id": ids, "value": random.random(60), "churn": ids % 2})
    assert (pipeline["source"]["series"], "holdout" in pipeline, data.features) == ("customer_id", False, ["value"])


def test_a_doubt_is_named_without_its_evidence_and_not_accepted(tmp_path, random):
    pd.DataFrame({"v": random.random(90), "label": ["Ann", "ann", "Bob"] * 30}).to_csv(tmp_path / "a.csv", index=False)
    shown = printed(tmp_path / "a.csv")
    assert '# accept = ["look-alike-classes"]' in shown.stdout
    assert ('stop on "look-alike-classes"' in shown.stderr, "Ann" in shown.output) == (True, False)


def test_empty_cells_among_categories_alone_give_finite_inputs(tmp_path, random):
    columns = {"colour": random.choice(["red", "blue", ""], COUNT), "label": random.choice(["a", "b"], COUNT)}
    assert np.isfinite(whole(tried_on(tmp_path, columns)[1], "train")["x"]).all()


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y"])
def test_dates_above_numbers_are_the_header_of_a_wide_file(tmp_path, random, form):
    days = pd.date_range("2024-01-01", periods=100).strftime(form)
    pipeline, _ = tried_on(tmp_path, {"page": list("abcdef")} | {day: random.poisson(50, 6) for day in days})
    assert pipeline["source"]["series"] == "page"
