"""`[columns]` against pandas and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import xxhash
from sklearn.preprocessing import MinMaxScaler, MultiLabelBinarizer, QuantileTransformer, RobustScaler, StandardScaler

import batchloom
from batchloom import InputError
from batchloom.tasks.context import Sizes
from tests.support import TINY, run, write_csv
from tests.support.payments import COLUMNS, payments, published, whole

FRAME = payments()
SMALL = Sizes(block_bytes=4000, chunk_bytes=1500, fan_out=3)


@pytest.fixture(scope="module", params=["csv", "parquet"])
def store(request, tmp_path_factory):
    return published(tmp_path_factory.mktemp("columns"), FRAME, request.param, output={"dtype": "float64"}, sizes=SMALL)


@pytest.fixture(params=["train", "test"])
def subset(request, store):
    """Its batch, its features, its raw rows, and the raw train rows."""
    batch, x = whole(store, request.param)
    return batch, x, FRAME.iloc[batch["row"]].reset_index(drop=True), FRAME.iloc[store["train/0/row"]]


@pytest.mark.slow
def test_codes_go_by_falling_train_count_and_then_by_text(store, subset):
    batch, _, raw, train = subset
    counts = train.user.value_counts()
    wanted = sorted(counts[counts >= 2].index, key=lambda user: (-counts[user], user))[:40]
    data = batchloom.open(store.result.store)
    assert data.vocabulary("user") == wanted
    assert data.cardinalities == {"user": 42, "url": 98}
    assert batch["codes"].dtype == np.int32
    assert batch["codes"][:, 0].tolist() == [
        0 if pd.isna(u) else wanted.index(u) + 2 if u in wanted else 1 for u in raw.user
    ]


def test_a_hash_is_of_the_utf8_text(subset):
    batch, _, raw, _ = subset
    assert batch["codes"][:, 1].tolist() == [
        0 if pd.isna(u) else 1 + xxhash.xxh3_64_intdigest(u.encode()) % 97 for u in raw.url
    ]


def test_hot_columns_hold_the_train_values_that_are_common_enough(subset):
    _, x, raw, _ = subset
    assert list(x.filter(like="channel")) == ["channel=app", "channel=shop", "channel=web", "channel missing"]
    np.testing.assert_array_equal(x.filter(like="channel="), pd.get_dummies(raw.channel)[["app", "shop", "web"]])
    np.testing.assert_array_equal(x["channel missing"], raw.channel.isna())
    sets = [set(filter(None, tags.split("|"))) for tags in raw.tags]
    np.testing.assert_array_equal(x.filter(like="tags="), MultiLabelBinarizer().fit_transform(sets))


def test_calendar_parts_are_sines_and_cosines(subset):
    _, x, raw, _ = subset
    at = raw.paid_at.dt
    turns = {
        "hour": at.hour / 24,
        "weekday": at.day_of_week / 7,
        "month": (at.month - 1) / 12,
        "day-of-year": (at.day_of_year - 1) / 366,
    }
    for part, turn in turns.items():
        np.testing.assert_allclose(x[f"paid_at {part} sin"], np.sin(2 * np.pi * turn), atol=1e-14)
        np.testing.assert_allclose(x[f"paid_at {part} cos"], np.cos(2 * np.pi * turn), atol=1e-14)


def test_numbers_are_clipped_then_applied_then_filled_then_scaled(subset):
    _, x, raw, train = subset

    def scaled(scaler, fitted_on, values):
        return scaler.fit(fitted_on.to_numpy()[:, None]).transform(values.to_numpy()[:, None])[:, 0]

    by_rank = QuantileTransformer(n_quantiles=train.age.count(), output_distribution="normal")
    wanted = {
        "amount": scaled(RobustScaler(), np.log1p(train.amount.clip(0, 400)), np.log1p(raw.amount.clip(0, 400))),
        "age": scaled(by_rank, train.age.dropna(), raw.age.fillna(train.age.median())),
        "age missing": raw.age.isna(),
        "sensor_a": scaled(MinMaxScaler(), train.sensor_a, raw.sensor_a.fillna(-1)),
        "sensor_b": np.sqrt(raw.sensor_b),
        "plain": scaled(StandardScaler(), train.plain, raw.plain),
    }
    for name, values in wanted.items():
        np.testing.assert_allclose(x[name], values, atol=1e-9, err_msg=name)


def test_changing_only_held_out_rows_changes_nothing_that_was_fitted(tmp_path):
    first = published(tmp_path, FRAME)
    changed, rows = FRAME.copy(), first["test/0/row"]
    others = payments(seed=1).assign(user="stranger", channel="pigeon", tags="y|z|a|b|c|d", age=500.0)
    changed.loc[rows, FRAME.columns.drop("kind")] = others.loc[rows]
    (tmp_path / "second").mkdir()
    second = published(tmp_path / "second", changed)

    def fitted(store):
        return store.arrays(but=("test/", "known/hashes"))

    assert fitted(first) == fitted(second)
    assert second.attrs["text_columns"]["user"]["unknown"]["test"] == 1


@pytest.mark.slow
def test_neither_the_budget_nor_the_size_of_a_block_changes_a_value(tmp_path):
    usual = published(tmp_path, FRAME, normalize=None)
    small = published(tmp_path, FRAME, normalize=None, sizes=SMALL, run={"memory": "20kB", "cache": tmp_path / "other"})
    assert usual.arrays().keys() == small.arrays().keys()
    for path in filter(lambda path: not path.startswith("statistics"), usual.arrays()):
        np.testing.assert_array_equal(usual[path], small[path], err_msg=path)


@pytest.mark.parametrize("method", ["robust", "quantile"])
def test_quantiles_are_exact_where_the_values_do_not_fit_the_budget(tmp_path, method):
    random, rows = np.random.default_rng(0), 300_000
    x = np.column_stack(
        [random.lognormal(0, 3, rows), random.integers(0, 4, rows), np.arange(rows), random.zipf(1.5, rows)]
    )
    np.save(tmp_path / "x.npy", x)
    store = run(
        tmp_path,
        Sizes(block_bytes=1 << 20),
        source={"path": tmp_path / "x.npy"},
        normalize={"method": method},
        run={"memory": "100kB"},
    )
    if method == "quantile":
        np.testing.assert_array_equal(
            store["normalizer/quantiles"], np.percentile(x, np.linspace(0, 1, 1000) * 100, axis=0).T
        )
    else:
        low, median, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
        np.testing.assert_array_equal([store["normalizer/center"], store["normalizer/scale"]], [median, high - low])


@pytest.mark.slow
@pytest.mark.parametrize("on_missing", ["keep", "mean", "forward", 0])
def test_compressed_rows_are_the_dense_ones(tmp_path, on_missing):
    columns = {
        name: {**rule, "scale": "maxabs"} if name in ("amount", "sensor_*") else rule for name, rule in COLUMNS.items()
    }
    columns["channel"] = {"encode": "one-hot", "on_missing": on_missing}
    tables = {"columns": columns, "normalize": {"method": "maxabs"}, "sizes": SMALL, "accept": "forward-fill-leak"}
    dense = published(tmp_path, FRAME, **tables).x()
    sparse = published(tmp_path, FRAME, compress={}, **tables)["train/0/x"]
    assert sparse.has_canonical_format
    np.testing.assert_array_equal(sparse.toarray(), np.where(np.abs(dense) <= 1e-11, 0, dense))


def test_each_column_has_its_own_way_with_missing_values(tmp_path):
    path = write_csv(
        tmp_path / "a.csv",
        a=[1, "", 3, 4, 5],
        b=[1, 2, "", 4, 5],
        c=[1, 2, 3, "", 5],
        d=[1, 2, 3, 4, ""],
        e=["p", "q", "", "", "q"],
    )
    columns = {
        "a": {"on_missing": "drop"},
        "b": {"on_missing": 9},
        "c": {"on_missing": "forward"},
        "d": {"on_missing": "keep"},
        "e": {"encode": "codes", "on_missing": "keep"},
    }
    store = run(tmp_path, source={"path": path, "on_missing": "error"}, columns=columns)
    np.testing.assert_array_equal(store.x(), [[1, 1, 1, 1], [3, 9, 3, 3], [4, 4, 3, 4], [5, 5, 5, np.nan]])
    assert store["train/0/codes"].ravel().tolist() == [2, 0, 0, 3]
    assert (store.attrs["missing"]["d"], store.warnings) == (1, "")
    with pytest.raises(InputError, match='first in row 2: "e" 2'):
        run(tmp_path, source={"path": path, "on_missing": "error"}, columns=columns | {"e": {"encode": "codes"}})


def test_codes_are_filled_forward_on_request(tmp_path):
    path = write_csv(tmp_path / "a.csv", n=range(5), e=["", "p", "", "q", "p"])
    store = run(tmp_path, source={"path": path, "on_missing": "forward"}, columns={"e": {"encode": "codes"}})
    assert store["train/0/codes"].ravel().tolist() == [0, 2, 2, 3, 2]


def test_a_value_outside_a_functions_domain_names_its_row(tmp_path):
    path = write_csv(tmp_path / "a.csv", a=[*range(1, 80), 0, 5], b=range(81))
    with pytest.raises(InputError, match=r'a.csv, data row 80, column "a": log is not defined for 0.\n.*log1p'):
        run(tmp_path, TINY, source={"path": path}, columns={"a": {"apply": "log"}})


@pytest.mark.parametrize("scale", ["standard", "robust", "quantile", "none"])
def test_inverse_target_undoes_the_function_and_the_scale(tmp_path, scale):
    y = np.random.default_rng(0).lognormal(3, 1, 200)
    path = write_csv(tmp_path / "a.csv", a=range(200), y=y)
    columns = {"y": {"clip": [0, 100], "apply": "log1p", "scale": scale}}
    store = run(tmp_path, source={"path": path, "target": "y"}, columns=columns, output={"dtype": "float64"})
    assert np.abs(store["train/0/target"]).max() < 6
    back = batchloom.open(store.result.store).transform.inverse_target(store["train/0/target"])
    np.testing.assert_allclose(back, y.clip(0, 100), rtol=1e-9)


def test_a_list_column_is_a_multi_label_target_whose_labels_are_counted(tmp_path):
    pd.DataFrame({"a": range(4), "y": [["b", "a"], [], None, ["b", "b"]]}).to_parquet(tmp_path / "a.parquet")
    store = run(
        tmp_path, source={"path": tmp_path / "a.parquet", "target": "y"}, columns={"y": {"encode": "multi-hot"}}
    )
    assert store["train/0/target"].tolist() == [[1, 1], [0, 0], [0, 0], [0, 1]]
    assert store.attrs["features"] == ["a"]
    assert store.attrs["subsets"]["train"]["label_counts"] == {"y=a": 1, "y=b": 2}


def test_a_table_of_codes_alone_has_an_x_without_columns(tmp_path):
    path = write_csv(tmp_path / "a.csv", user=[7, 8, 7, 9], item=["007", "7", "7", "x"], y=range(4))
    store = run(
        tmp_path,
        source={"path": path, "target": "y"},
        columns={"user": {"encode": "codes"}, "it*": {"encode": "codes"}},
        normalize={},
    )
    batch, _ = whole(store)
    assert (batch["x"].shape, batch["codes"].tolist()) == ((4, 0), [[2, 3], [3, 2], [2, 2], [4, 4]])


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"usr": {"encode": "codes"}}, r'no column "usr", which \[columns\] names.\nDid you mean "user"'),
        (COLUMNS | {"plane": {"scale": "robust"}}, 'columns.plane speaks of no feature.*\nDid you mean "plain"'),
        (COLUMNS | {"z*": {"scale": "robust"}}, "speaks of no feature"),
        ({"user": {"encode": "hash"}}, "columns.user.buckets is required"),
        ({"user": {"encode": "codes", "scale": "robust"}}, "columns.user.scale is for numbers"),
        ({"user": {"encode": "code"}}, 'columns.user.encode = "code" is not a choice. Did you mean "codes"'),
        ({"user": {"encod": "codes"}}, 'columns.user.encod is not a setting. Did you mean "encode"'),
        ({"amount": {"min_count": 3}}, "columns.amount.min_count = 3 has no effect"),
        ({"user": {"encode": "codes", "on_missing": "mean"}}, "cannot fill"),
        (COLUMNS | {"plain": {"encode": "calendar"}}, '"plain" holds no dates'),
        (COLUMNS | {"age": {"apply": "log", "on_missing": 0}}, "log is not defined for 0"),
        ({}, 'Encode it in \\[columns\\], as in user = { encode = "codes" }'),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(tmp_path, columns, words):
    with pytest.raises(InputError, match=words):
        published(tmp_path, FRAME, columns=columns)


def test_another_scale_or_size_parses_nothing_and_plans_nothing_again(tmp_path):
    published(tmp_path, FRAME)
    assert published(tmp_path, FRAME, columns=COLUMNS | {"plain": {"scale": "robust"}}).computed[0] != "ingest"
    rescaled = COLUMNS | {"amount": COLUMNS["amount"] | {"scale": "minmax"}}
    published(tmp_path, FRAME)
    assert published(tmp_path, FRAME, columns=rescaled).computed == ["normalize", "write"]
    resized = COLUMNS | {"url": {"encode": "hash", "buckets": 5}}
    assert published(tmp_path, FRAME, columns=resized).computed == ["encode", "normalize", "write"]


def test_a_vocabulary_past_the_budget_is_refused_with_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr("batchloom.tasks.stages.encode._ALWAYS_ALLOWED_BYTES", 0)
    with pytest.raises(InputError, match=r'"user" has more distinct values than can be counted in 5 kB.*\n.*"hash"'):
        published(tmp_path, FRAME, run={"memory": "5kB"})
