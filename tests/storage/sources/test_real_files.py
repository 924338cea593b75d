"""The public data files give their known answers, with no reader override but markers and an encoding."""

import numpy as np
import pytest

from tests import support

TABLES = {
    "mpi_roof.csv": {"time": "Date Time", "missing": [-9999], "encoding": "cp1252"},
    "jena_climate.csv": {"time": "Date Time"},
    "train_FD001.txt": {"series": 0, "time": 1},
    "datatraining.txt": {"time": "date", "label": "Occupancy"},
    "pollution.csv": {"time": ["year", "month", "day", "hour"], "categorical": "cbwd", "ignore": "No"},
    "machine_temperature_system_failure.csv": {"time": "timestamp"},
    "ambient_temperature_system_failure.csv": {"time": "timestamp"},
    "mammography.csv": {"label": 6},
    "iris.csv": {"label": 4},
    "winequality-red.csv": {"label": "quality"},
    "winequality-white.csv": {"label": "quality"},
    "shuttle.tst": {"label": 9},
}
SPARSE = ["a9a_123d_train.libsvm", "agaricus_127d_test.libsvm"]
IMAGES, LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"


def class_counts(published):
    return dict(zip(published.attrs["classes"], np.bincount(published["train/0/label"]).tolist(), strict=True))


def test_every_file_is_checked_here(answers):
    assert set(answers) == {*TABLES, *SPARSE, IMAGES, LABELS}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_its_answers(tmp_path, shared_data, answers, name):
    answer, source = answers[name], {"path": shared_data / name, **TABLES[name]}
    published = support.run(tmp_path, source=source, output={"dtype": "float64"})
    columns = dict(zip(published.attrs["features"], published.x().T, strict=True))
    assert len(published.x()) == answer["rows"]
    for column, stats in answer["stats"].items():
        values = columns[column][~np.isnan(columns[column])]
        measured = {"count": len(values), "mean": values.mean(), "std": values.std()}
        assert measured | {"min": values.min(), "max": values.max()} == pytest.approx(stats, rel=1e-10, abs=1e-15)
    missing = {column: count for column, values in columns.items() if (count := np.isnan(values).sum())}
    assert missing == answer["missing"]
    if "label" in source:
        assert class_counts(published) == answer["class_counts"]
    if "categorical" in source:
        assert [columns[f"cbwd={wind}"].sum() for wind in ("NE", "NW", "SE", "cv")] == [4997, 14150, 15290, 9387]

    for key, on_missing in (("windows", "keep"), ("windows_if_missing_rows_break_runs", "drop")):
        for window in answer.get(key, []):
            shape = {size: window[size] for size in ("length", "step", "horizon")}
            windowed = support.run(tmp_path, source=source | {"on_missing": on_missing}, window=shape)
            assert len(windowed["train/0/row"]) == window["count"]


@pytest.mark.parametrize("name", SPARSE)
def test_a_libsvm_file_gives_its_answers(tmp_path, shared_data, answers, name):
    answer, published = answers[name], support.run(tmp_path, source={"path": shared_data / name})
    x = published.x().astype(np.float64)
    assert (x.shape, published["train/0/x"].nnz) == ((answer["rows"], answer["max_index"]), answer["nonzeros"])
    for index, stats in answer["stats_by_index"].items():
        column = x[:, int(index) - 1]
        assert (column.mean(), column.std()) == pytest.approx((stats["mean"], stats["std"]), rel=1e-10)
    assert class_counts(published) == answer["class_counts"]


@pytest.mark.slow
def test_mnist_gives_its_answers_and_runs_through_scaling_balance_and_compress(tmp_path, shared_data, answers):
    source = {"path": shared_data / IMAGES, "label": shared_data / LABELS}
    plain = support.run(tmp_path, source=source, output={"dtype": "uint8"})
    images, labels = plain.x(), plain["train/0/label"]
    assert (images.shape, images.sum(), np.count_nonzero(images)) == ((10_000, 28, 28), 264_923_200, 1_511_219)
    assert (images[0].sum(), labels[:10].tolist()) == (18_454, [7, 2, 1, 0, 4, 1, 4, 9, 5, 9])
    assert class_counts(plain) == answers[LABELS]["class_counts"]

    stages = {"normalize": {"method": "image"}, "balance": {"batch_size": 100}, "compress": {}}
    prepared = support.run(tmp_path, source=source, **stages)
    rows = prepared["train/0/row"]
    np.testing.assert_array_equal(prepared.x(), (images[rows].reshape(-1, 784) / 255).astype(np.float32))
    assert all(np.bincount(batch).tolist() == [10] * 10 for batch in prepared.batches("label"))
    np.testing.assert_array_equal(prepared["train/0/label"], labels[rows])
