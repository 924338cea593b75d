"""The example pipelines on their real data, read with plain zarr and checked against the known answers."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import vstack
from sklearn.datasets import load_svmlight_file

import batchloom
from tests.support import Published

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, shared_data):
    def prepare(name):
        """As its comment says: with the file of its link beside it."""
        pipeline = Path(shutil.copy(EXAMPLES / name, tmp_path))
        shutil.copy(shared_data / re.search(r"https://\S+/(\S+)", pipeline.read_text())[1], tmp_path)
        store = Published(batchloom.run(pipeline, tracked=False))
        assert (store.warnings, store.attrs["pipeline"].get("accept", [])) == ("", [])
        return store

    return prepare


def unscaled(store, x):
    return x * store["normalizer/scale"] + store["normalizer/center"]


def check_statistics(values, answer):
    assert (values.mean(), values.std()) == pytest.approx((answer["mean"], answer["std"]), rel=1e-6, abs=1e-6)


def distinct(store, groups):
    """The row numbers, and the position of each one's first occurrence in the groups joined end to end."""
    assert sum(len(np.unique(store[f"{group}/row"])) for group in groups) == store.attrs["sources"][0]["rows"]
    return np.unique(np.concatenate([store[f"{group}/row"] for group in groups]), return_index=True)


def class_counts(store, groups, firsts):
    labels = np.concatenate([store[f"{group}/label"] for group in groups])[firsts]
    return dict(zip(store.attrs["classes"], np.bincount(labels).tolist(), strict=True))


def check_half_and_half(store, batch_size):
    batches = [store.batches("label", worker) for worker in range(4)]
    assert len({len(own) for own in batches}) == 1
    assert {tuple(np.bincount(batch)) for own in batches for batch in own} == {(batch_size // 2, batch_size // 2)}


def test_mammography(example, answers, shared_data):
    store, answer = example("mammography.toml"), answers["mammography.csv"]
    train = [f"train/{worker}" for worker in range(4)]
    groups = [*train, "validation/0", "test/0"]
    rows, firsts = distinct(store, groups)
    assert rows.tolist() == list(range(answer["rows"]))
    assert class_counts(store, groups, firsts) == answer["class_counts"]
    assert np.bincount(store["test/0/label"]) == pytest.approx([1092.3, 26], abs=2)
    check_half_and_half(store, 128)

    x = np.concatenate([store.x(group) for group in groups])[firsts]
    raw = pd.read_csv(shared_data / "mammography.csv", header=None).iloc[:, :6].to_numpy()
    np.testing.assert_allclose(unscaled(store, x), raw, rtol=1e-6, atol=1e-6)
    for column, statistics in answer["stats"].items():
        check_statistics(unscaled(store, x)[:, int(column)], statistics)
    for column in x[np.unique(np.concatenate(store.workers("row")))].T:
        check_statistics(column.astype(float), {"mean": 0, "std": 1})


def test_jena(example, answers, shared_data):
    store, answer = example("jena.toml"), answers["jena_climate.csv"]
    timeline, features = unscaled(store, store["timeline"]), store.attrs["features"]
    assert timeline.shape == (answer["rows"], answer["columns"] - 1 + 2)
    for column, statistics in answer["stats"].items():
        check_statistics(timeline[:, features.index(column)], statistics)

    temperature = pd.read_csv(shared_data / "jena_climate.csv")["T (degC)"].to_numpy()
    assert store["normalizer/target_center"] == pytest.approx(temperature[:3200].mean())
    for subset, first, stop in (("train", 1578, 3200), ("validation", 3200, 3600), ("test", 3600, 4000)):
        rows = store[f"{subset}/0/row"]
        assert sorted(rows) == list(range(first, stop))
        targets = store[f"{subset}/0/target"] * store["normalizer/target_scale"] + store["normalizer/target_center"]
        np.testing.assert_allclose(targets, temperature[rows], atol=1e-5)
        inputs = unscaled(store, store.x(f"{subset}/0"))[:, :, features.index("T (degC)")]
        np.testing.assert_allclose(inputs, temperature[rows[:, None] - 144 + np.arange(-239, 1) * 6], atol=1e-5)


def test_turbofan(example, answers, shared_data):
    store, answer = example("turbofan.toml"), answers["train_FD001.txt"]
    (windows,) = (each["count"] for each in answer["windows"] if (each["length"], each["horizon"]) == (30, 1))
    assert len(store["train/0/row"]) + len(store["test/0/row"]) == windows
    timeline, features = store["timeline"], store.attrs["features"]
    assert [int(features[column]) for column in np.flatnonzero(~timeline.any(axis=0))] == answer["constant_columns"]
    for column, statistics in answer["stats"].items():
        check_statistics(unscaled(store, timeline)[:, features.index(column)], statistics)

    engine = np.loadtxt(shared_data / "train_FD001.txt")[:, 0]
    train, test = (set(engine[store[f"{subset}/0/row"]]) for subset in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (80, 20, answer["series"])
    assert (engine[store["train/0/start"]] == engine[store["train/0/row"]]).all()


def test_a9a(example, answers, shared_data):
    store, answer = example("a9a.toml"), answers["a9a_123d_train.libsvm"]
    groups = [f"train/{worker}" for worker in range(4)]
    rows, firsts = distinct(store, groups)
    assert len(rows) == answer["rows"]
    assert class_counts(store, groups, firsts) == answer["class_counts"]
    check_half_and_half(store, 256)

    x = vstack(store.workers("x")).tocsr()[firsts]
    assert (x.shape[1], x.nnz) == (answer["max_index"], answer["nonzeros"])
    raw = unscaled(store, x.toarray())
    np.testing.assert_allclose(raw, load_svmlight_file(shared_data / "a9a_123d_train.libsvm")[0].toarray(), rtol=1e-6)
    for index, statistics in answer["stats_by_index"].items():
        check_statistics(raw[:, int(index) - 1], statistics)
        assert store["normalizer/scale"][int(index) - 1] == pytest.approx(statistics["std"], rel=1e-10)
