"""Streamed into the real libraries, a store gives the model that its rows give in memory."""

import gc
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import batchloom
from batchloom import trees
from batchloom.cli.demo import write_demo
from batchloom.reading import rebatching
from tests.support import run, write_csv

xgb, lgb = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")

COUNT = 3000
XGBOOST = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1}
LIGHTGBM = {"objective": "binary", "num_leaves": 8, "num_threads": 1, "verbose": -1, "bin_construct_sample_cnt": 700}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(rebatching, "_VALUES_IN_A_BATCH", 2000)
    monkeypatch.setattr(rebatching, "_FEWEST_SPARSE_ROWS", 400)


def opened(folder, **tables):
    return batchloom.open(run(folder, **tables).result.store)


def payments(folder, **tables):
    """With so few values a column that the bins do not depend on the batches."""
    random = np.random.default_rng(0)
    amount, shop = random.integers(0, 100, COUNT), random.integers(0, 12, COUNT)
    columns = {
        "amount [€]": amount,
        "amount <€>": np.where(random.random(COUNT) < 0.1, "", random.integers(0, 9, COUNT).astype(str)),
        "shop": np.where(shop == 0, "", np.char.add("s", shop.astype(str))),
        "static": np.arange(COUNT),
        "w": random.integers(1, 4, COUNT),
        "fraud": (random.random(COUNT) < 0.1 + 0.5 * (shop % 3 == 0) + amount / 400).astype(int),
    }
    source = {"path": write_csv(folder / "in.csv", **columns), "label": "fraud", "weight": "w", "carry": "static"}
    rules = {"shop": {"encode": "codes"}}
    return opened(folder, source=source, columns=rules, holdout={"validation": 0.2}, **tables)


def in_memory(data, subset):
    batches = list(data.loader(subset, batch_size=50, shuffle=False))
    whole = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    rows = np.column_stack([whole["x"], np.where(whole["codes"] == 0, np.nan, whole["codes"])])
    return rows, {"label": whole["label"], "weight": whole["weight"]}


@pytest.fixture(params=[{}, {"partition": {"workers": 3}, "balance": {"batch_size": 50}}], ids=["plain", "balanced"])
def data(request, tmp_path):
    return payments(tmp_path, **request.param)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.slow
def test_xgboost_gives_the_model_of_the_rows_in_memory(data, tmp_path, on_disk):
    (tmp_path / "pages").mkdir()
    train = trees.xgboost(data, cache=tmp_path / "pages" if on_disk else None)
    validation, scores = trees.xgboost(data, "validation"), {}
    model = xgb.train(XGBOOST, train, 8, evals=[(validation, "v")], evals_result=scores, verbose_eval=False)
    assert (model.feature_names, model.feature_types) == (["amount__€_", "amount__€>", "shop"], ["q", "q", "c"])

    (rows, answers), (held_out, truth) = in_memory(data, "train"), in_memory(data, "validation")
    plain = xgb.QuantileDMatrix(rows, feature_types=["q", "q", "c"], enable_categorical=True, **answers)
    expected = xgb.train(XGBOOST, plain, 8).inplace_predict(held_out)
    np.testing.assert_allclose(model.predict(validation), expected, rtol=1e-5)
    losses = -np.log(np.where(truth["label"], expected, 1 - expected))
    assert scores["v"]["logloss"][-1] == pytest.approx(np.average(losses, weights=truth["weight"]), rel=1e-4)

    assert bool(list((tmp_path / "pages").iterdir())) == on_disk
    del train, model
    gc.collect()
    assert not list((tmp_path / "pages").iterdir())


def test_lightgbm_gives_the_model_of_the_rows_in_memory(data):
    model = lgb.train(LIGHTGBM, trees.lightgbm(data), 8, valid_sets=[trees.lightgbm(data, "validation")])
    rows, answers = in_memory(data, "train")
    plain = lgb.Dataset(rows, feature_name=model.feature_name(), categorical_feature=[2], **answers)
    expected = lgb.train(LIGHTGBM, plain, 8)
    assert model.dump_model()["tree_info"] == expected.dump_model()["tree_info"]
    assert "'decision_type': '=='" in str(model.dump_model())
    assert model.best_score["valid_0"]["binary_logloss"] < 0.69


def test_a_record_is_scored_as_its_stored_row_is(data):
    batch = next(iter(data.loader("validation", batch_size=600)))
    at = int(np.flatnonzero((batch["codes"][:, 0] == 0) & ~np.isnan(batch["x"][:, 1]))[0])
    record = dict(zip(data.features, batch["x"][at].tolist(), strict=True)) | {"shop": None}
    rows = trees.matrix(batch)
    assert (rows.dtype, rows.shape, np.isnan(rows[at, 2])) == (np.float32, (600, 3), True)
    np.testing.assert_array_equal(trees.matrix(data.transform.one(record)), rows[at : at + 1])


@pytest.mark.parametrize("width", [30, 1500])
@pytest.mark.slow
def test_sparse_rows_give_the_models_of_the_matrix_in_memory(tmp_path, width):
    rows = sparse.csr_matrix(sparse.random(COUNT, width, 5 / width, "csr", np.float32, rng=0).ceil())
    labels = (rows[:, : width // 4].sum(axis=1).A1 > 0).astype(int)
    lines = (f"{label} " + " ".join(f"{at}:1" for at in row.indices) for label, row in zip(labels, rows, strict=True))
    (tmp_path / "in.libsvm").write_text("\n".join(lines))
    data = opened(tmp_path, source={"path": tmp_path / "in.libsvm", "index_base": 0, "n_features": width})
    scored = trees.matrix(next(iter(data.loader(batch_size=COUNT, shuffle=False))))
    assert (scored != rows).nnz == 0

    expected = xgb.train(XGBOOST, xgb.QuantileDMatrix(rows, labels), 5).inplace_predict(rows)
    np.testing.assert_allclose(xgb.train(XGBOOST, trees.xgboost(data), 5).inplace_predict(scored), expected, rtol=1e-5)
    settings = LIGHTGBM | {"min_data_in_leaf": 3}
    expected = lgb.train(settings, lgb.Dataset(rows, labels), 5).predict(rows)
    np.testing.assert_allclose(lgb.train(settings, trees.lightgbm(data), 5).predict(scored), expected)


@pytest.mark.parametrize("history", [[], [{"by": "shop", "aggregate": {"before": "count(*)"}, "over": 5}]])
def test_one_record_of_a_sparse_store_has_the_absent_entries_that_it_had_in_training(tmp_path, history):
    columns = {"step": [1, 2, 3, 4], "a": [0, 1, 0, 2], "b": [3, 0, 0, 4], "shop": [1, 2, 1, 2], "y": [0, 1, 0, 1]}
    source = {"path": write_csv(tmp_path / "in.csv", **columns), "label": "y", "time": "step"}
    data = opened(tmp_path, source=source, compress={}, history=history)
    stored = trees.matrix(next(iter(data.loader(batch_size=4, shuffle=False))))
    one = data.transform.live().one if history else data.transform.one
    served = sparse.vstack([trees.matrix(one(record)) for record in pd.DataFrame(columns).to_dict("records")])
    assert (served.nnz, (served != stored).nnz) == (stored.nnz, 0)


def test_windows_are_flattened_and_named_by_their_step(tmp_path):
    days = np.arange(200)
    path = write_csv(tmp_path / "in.csv", day=days, sold=days % 7, price=days % 5, kind=days % 3)
    source = {"path": path, "time": "day", "target": "sold", "future": "price"}
    data = opened(
        tmp_path, source=source, columns={"kind": {"encode": "codes"}}, window={"length": 2, "target_length": 2}
    )
    train = trees.xgboost(data)
    assert " ".join(train.feature_names) == "sold@-1 price@-1 sold@+0 price@+0 kind@-1 kind@+0 price@+1 price@+2"
    first = trees.matrix(next(iter(data.loader(batch_size=1, shuffle=False))))
    assert first.tolist() == [[0, 0, 1, 1, 2, 3, 2, 3]]
    model = xgb.train({"nthread": 1}, train, 30)
    np.testing.assert_allclose(model.inplace_predict(first), [[2, 3]], atol=0.05)
    with pytest.raises(batchloom.InputError, match="several targets"):
        trees.lightgbm(data)


def test_codes_that_float32_would_merge_are_refused(tmp_path):
    path = write_csv(tmp_path / "in.csv", url=list("abcd"), kind=list("xyxy"))
    rules = {"url": {"encode": "hash", "buckets": 2**24}}
    data = opened(tmp_path, source={"path": path, "label": "kind"}, columns=rules)
    for make in (trees.xgboost, trees.lightgbm):
        with pytest.raises(batchloom.InputError, match='"url" has 16,777,217 codes'):
            make(data)
    with pytest.raises(batchloom.InputError, match="codes"):
        trees.matrix({"x": np.zeros((1, 0)), "codes": np.array([[2**24 + 1]])})


def test_a_store_without_an_answer_is_refused(tmp_path):
    data = opened(tmp_path, source={"path": write_csv(tmp_path / "in.csv", v=[1.5, 2.5])})
    with pytest.raises(batchloom.InputError, match="nothing to predict"):
        trees.xgboost(data)


@pytest.mark.slow
def test_the_rows_are_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(rebatching, "_VALUES_IN_A_BATCH", 1 << 18)
    x = np.random.default_rng(0).integers(0, 9, (1_000_000, 64), np.uint8).astype(np.float32)
    places = {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}
    data = batchloom.open(batchloom.run(places, data=(x, x[:, 0] > 4), tracked=False).store)
    tracemalloc.start()
    try:
        counts = trees.xgboost(data).num_row(), trees.lightgbm(data, params=LIGHTGBM).construct().num_data()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == (len(x), len(x))
    assert peak < 0.75 * x.nbytes


@pytest.mark.slow
def test_the_example_finds_fraud_in_a_file_that_it_has_not_seen(tmp_path):
    write_demo(str(tmp_path))
    new = pd.read_csv(tmp_path / "data/cards-5.csv")
    (tmp_path / "data/cards-5.csv").unlink()
    new.drop(columns="outcome").to_csv(tmp_path / "new.csv", index=False)
    script = Path(__file__).parents[1] / "examples/training/boosted_trees.py"
    subprocess.run(
        [sys.executable, script, *(tmp_path / name for name in ("cards.toml", "new.csv", "out.csv"))], check=True
    )
    scores = pd.read_csv(tmp_path / "out.csv")
    assert scores["id"].tolist() == new["id"].tolist()
    assert roc_auc_score(new["outcome"] == "fraud", scores["fraud"]) > 0.75


def test_x_alone_is_no_batch():
    with pytest.raises(batchloom.InputError, match="`fields`"):
        trees.matrix(np.zeros((2, 3)))
