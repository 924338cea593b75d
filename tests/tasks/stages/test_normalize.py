import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from batchloom import InputError
from tests.support import TINY, run

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("normalize", "peer"),
    [
        ({}, StandardScaler()),
        ({"method": "minmax", "range": [-1, 3]}, MinMaxScaler((-1, 3))),
        ({"method": "maxabs"}, MaxAbsScaler()),
    ],
)
def test_each_method_agrees_with_scikit_learn_on_train_and_test(tmp_path, table, normalize, peer):
    raw = RNG.normal([0, 50, -7], [1, 20, 0.1], (60, 3))
    source = table(a=raw[:, 0], b=raw[:, 1], c=raw[:, 2])
    store = run(tmp_path, TINY, source=source, holdout={"test": 0.3}, normalize=normalize, output={"dtype": "float64"})
    peer.fit(raw[store["train/0/row"]])
    for group in ("train/0", "test/0"):
        np.testing.assert_allclose(store.x(group), peer.transform(raw[store[f"{group}/row"]]), atol=1e-11)
    np.testing.assert_allclose(
        store.x() * store["normalizer/scale"] + store["normalizer/center"], raw[store["train/0/row"]]
    )


def test_float32_values_near_1e20_are_standardized(tmp_path):
    values = (RNG.choice([-1e20, 1e20], 1000) * RNG.uniform(0.9, 1.1, 1000)).astype(np.float32)
    pq.write_table(pa.table({"huge": values}), tmp_path / "huge.parquet")
    x = run(tmp_path, source={"path": tmp_path / "huge.parquet"}, normalize={}).x()
    assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=1e-6)


def test_a_constant_column_is_exactly_zero_or_the_low_end_of_the_range(tmp_path, table):
    source = table(constant=[14.62] * 1001)
    store = run(tmp_path, source=source, normalize={})
    assert (np.unique(store.x()).tolist(), store["normalizer/scale"].tolist()) == ([0], [1])
    assert np.unique(run(tmp_path, source=source, normalize={"method": "minmax", "range": [2, 5]}).x()).tolist() == [2]


def test_a_column_that_varies_by_a_billionth_is_not_taken_for_constant(tmp_path, table):
    assert run(tmp_path, source=table(tiny=RNG.normal(0, 1e-9, 500)), normalize={}).x().std() == pytest.approx(1)


def test_scaling_comes_before_the_cast(tmp_path, table):
    x = run(tmp_path, source=table(stamp=1_700_000_000 + np.arange(100)), normalize={}).x()[:, 0]
    np.testing.assert_allclose(np.diff(x), 1 / np.arange(100).std(), rtol=1e-4)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1e39, "float32"), (70000, "float16"), (256, "uint8"), (-1, "uint8"), (0.5, "int32"), (2.0**63, "int64")],
)
def test_a_value_that_the_dtype_cannot_hold_is_an_error(tmp_path, table, value, dtype):
    with pytest.raises(InputError, match=f'column "b" holds .*, which {dtype} cannot hold'):
        run(tmp_path, source=table(a=[1, 2], b=[3, value]), output={"dtype": dtype})


def test_values_too_large_for_a_float64_variance_are_an_error(tmp_path, table):
    with pytest.raises(InputError, match='column "a" are too large to scale'):
        run(tmp_path, source=table(a=[1e300, -1e300, 0]), normalize={})


def test_a_column_missing_in_every_train_row_is_named_and_harms_no_other(tmp_path, table):
    source = table(t=range(10), good=range(10), absent=[None] * 8 + [5, 6]) | {"time": "t"}
    store = run(tmp_path, source=source, holdout={"test": 0.2, "by": "time"}, normalize={})
    assert 'No train row has a value for column "absent"' in store.warnings
    np.testing.assert_allclose(store.x()[:, 0], (np.arange(8) - 3.5) / np.arange(8).std(), rtol=1e-6)
    assert store.x("test/0")[:, 1].tolist() == [5, 6]


def test_an_outlier_in_the_test_rows_does_not_move_the_statistics(tmp_path, table):
    source = table(t=range(5), x=[1, 3, 1, 3, 1e30]) | {"time": "t"}
    store = run(tmp_path, source=source, holdout={"test": 0.2, "by": "time"}, normalize={})
    assert (store["normalizer/center"].tolist(), store["normalizer/scale"].tolist()) == ([2], [1])


def test_an_oversampled_row_counts_once(tmp_path, labelled):
    store = run(tmp_path, source=labelled(18, 2), balance={"batch_size": 4}, normalize={})
    assert store["normalizer/center"].tolist() == [9.5]


def test_statistics_pass_over_missing_and_infinite_values(tmp_path, table):
    store = run(tmp_path, source=table(x=[1, None, 3, "inf"], y=range(4)), normalize={})
    np.testing.assert_array_equal(store.x()[:, 0], [-1, np.nan, 1, np.nan])
    assert 'Missing values stay NaN: "x" 2' in store.warnings


def test_targets_are_scaled_on_request_and_can_be_reverted(tmp_path, table):
    source = table(x=range(4), y=[10, 30, 10, 30], z=[0, 0, 4, 4]) | {"target": ["y", "z"]}
    assert run(tmp_path, source=source, normalize={})["train/0/target"][0].tolist() == [10, 0]
    store = run(tmp_path, source=source, normalize={"target": True})
    assert store["train/0/target"].tolist() == [[-1, -1], [1, -1], [-1, 1], [1, 1]]
    assert (store["normalizer/target_center"].tolist(), store["normalizer/target_scale"].tolist()) == ([20, 2], [10, 2])


@pytest.mark.parametrize(("bits", "largest"), [(8, 255), (16, 65535)])
def test_images_are_divided_by_their_largest_possible_value(tmp_path, table, bits, largest):
    store = run(tmp_path, source=table(pixel=[0, 51, 200]), normalize={"method": "image", "bits": bits})
    np.testing.assert_allclose(store.x()[:, 0], np.array([0, 51, 200]) / largest)


@pytest.mark.parametrize(
    ("shape", "normalize", "over"),
    [
        ((5, 4), {"channel_axis": "none"}, (0, 1, 2)),
        ((5, 4), {"channel_axis": 1}, (0, 1)),
        ((5, 4), {"channel_axis": 0}, (0, 2)),
        ((5, 4, 3), {}, (0, 1, 2)),
        ((3, 5, 4), {"channel_axis": 0}, (0, 2, 3)),
    ],
)
def test_examples_of_more_dimensions_are_scaled_by_channel(tmp_path, shape, normalize, over):
    raw = RNG.normal(size=(30, *shape)) * RNG.uniform(1, 9, shape)
    np.save(tmp_path / "images.npy", raw)
    store = run(tmp_path, source={"path": tmp_path / "images.npy"}, normalize=normalize)
    np.testing.assert_allclose(
        store.x(), (raw - raw.mean(over, keepdims=True)) / raw.std(over, keepdims=True), atol=1e-6
    )


def test_sparse_input_is_scaled_with_its_zeros_counted_and_not_centred(tmp_path, shared_data):
    path = shared_data / "agaricus_127d_test.libsvm"
    store = run(tmp_path, source={"path": path}, normalize={})
    raw = load_svmlight_file(path)[0].toarray()
    np.testing.assert_allclose(store.x(), StandardScaler(with_mean=False).fit_transform(raw), rtol=1e-6)
    assert store["normalizer/columns"].tolist() == np.flatnonzero(raw.any(axis=0)).tolist()


@pytest.mark.parametrize(("low", "warns"), [(-1, True), (0, False)])
def test_a_range_that_sparse_rows_cannot_be_shifted_into_is_a_warning(tmp_path, table, low, warns):
    store = run(tmp_path, source=table(x=[0, 4]), normalize={"method": "minmax", "range": [low, low + 2]}, compress={})
    assert store.x()[:, 0].tolist() == [0, 2]
    assert ("scaled and not shifted" in store.warnings) == warns
