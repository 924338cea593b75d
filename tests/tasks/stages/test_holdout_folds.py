"""How the examples are divided among the folds."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit

import batchloom
from batchloom import InputError
from batchloom.tasks.stages.holdout.cells import folds_by_cells
from batchloom.tasks.stages.holdout.stratified import class_counts, stratify
from tests.support import run
from tests.tasks.stages.test_holdout_by_time import days

strata = st.lists(st.integers(0, 2), min_size=1, max_size=200).map(np.array)


def rows_by_fold(store, subset):
    return [store[f"folds/{number}/{subset}/0/row"].tolist() for number in range(store.attrs["folds"])]


@given(labels=strata, appended=strata, folds=st.integers(2, 7), seed=st.integers(0, 9))
def test_each_class_is_even_within_one_and_appended_rows_move_nothing(labels, appended, folds, seed):
    dealt = folds_by_cells(labels, list("abc"), folds, seed)
    for label in range(3):
        assert np.ptp(np.bincount(dealt[labels == label], minlength=folds)) <= 1
    assert folds_by_cells(np.append(labels, appended), list("abc"), folds, seed)[: len(labels)].tolist() == list(dealt)


def test_every_example_is_as_likely_to_be_in_any_fold():
    dealt = np.array([folds_by_cells(np.zeros(10, int), ["a"], 4, seed) for seed in range(1000)])
    np.testing.assert_allclose([(dealt == fold).mean(axis=0) for fold in range(4)], 0.25, atol=0.06)


@pytest.mark.parametrize("how", [{"by": "label"}, {"by": "random"}, {}, {"stratify": True}])
def test_the_folds_divide_all_but_the_test_set_which_is_as_without_them(tmp_path, table, how):
    user = np.random.default_rng(0).integers(0, 30, 150)
    source = table(x=range(150), user=user, y=user % 3 // 2) | {"label": "y", "series": "user"}
    plain = run(tmp_path, source=source, holdout={"test": 0.2} | how)
    store = run(tmp_path, source=source, holdout={"test": 0.2, "folds": 3} | how)
    rest, test = plain["train/0/row"].tolist(), plain["test/0/row"].tolist()
    assert (store["train/0/row"].tolist(), rows_by_fold(store, "test")) == (rest, [test] * 3)
    assert sorted(itertools.chain(*rows_by_fold(store, "validation"))) == rest
    for train, validation in zip(rows_by_fold(store, "train"), rows_by_fold(store, "validation"), strict=True):
        assert sorted(train + validation) == rest
        assert bool(set(user[train]) & set(user[validation])) == ("by" in how)


def patients(seed, count, classes):
    """Series of very different sizes, each with a mix of its own."""
    random = np.random.default_rng(seed)
    series = np.repeat(np.arange(count), random.geometric(0.08, count))
    mixes = random.dirichlet(1 / np.arange(1, classes + 1) ** 2, count).cumsum(axis=1)
    return series, (random.random(len(series))[:, None] > mixes[series]).sum(axis=1)


def unevenness(parts, labels, shares):
    """The root mean square of how far a part's share of a class is from the wanted one."""
    held = np.array([np.bincount(parts[labels == c], minlength=len(shares)) for c in np.unique(labels)])
    return np.sqrt(np.mean((held / held.sum(axis=1, keepdims=True) - shares) ** 2))


def stratified(series, labels, shares, seed=0):
    return stratify(class_counts(series, labels, (series.max() + 1, labels.max() + 1)), np.array(shares), seed)[series]


@pytest.mark.parametrize(("count", "classes"), [(20, 2), (60, 4), (700, 3)])
def test_stratified_series_are_as_even_as_scikit_learns(count, classes):
    ours, theirs = [], []
    for seed in range(5 if count < 100 else 1):
        series, labels = patients(seed, count, classes)
        parts = np.empty(len(series), int)
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(series, labels, series)):
            parts[rows] = fold
        ours.append(unevenness(stratified(series, labels, [0.2] * 5, seed), labels, 0.2 * np.ones(5)))
        theirs.append(unevenness(parts, labels, 0.2 * np.ones(5)))
    assert np.mean(ours) <= np.mean(theirs) * 1.05 + 1e-4


def test_a_rare_class_is_spread_over_the_folds_among_very_many_series():
    series = np.arange(60_000) // 3
    labels = np.isin(series, np.arange(10) * 1999).astype(int)
    parts = stratified(series, labels, [0.2] * 5)
    assert np.bincount(parts[labels == 1]).tolist() == [6] * 5
    assert np.ptp(np.bincount(parts)) <= 6


def test_the_seed_matters_and_no_part_is_empty_while_there_are_series():
    series, labels = patients(0, 40, 2)
    assert len({stratified(series, labels, [0.8, 0.2], seed).tobytes() for seed in range(5)}) > 3
    assert set(stratified(np.repeat([0, 1, 2], 9), np.arange(27) % 2, [0.99, 0.01])) == {0, 1}
    assert set(stratified(np.repeat(range(4), [90, 1, 1, 1]), np.repeat(range(4), [90, 1, 1, 1]), [0.25] * 4)) == {
        *range(4)
    }


@pytest.mark.parametrize("window", [{}, {"window": {"length": 2, "horizon": 0}}])
def test_stratify_without_folds_gives_each_subset_its_share_of_every_class(tmp_path, table, window):
    series, labels = patients(1, 80, 3)
    source = table(x=range(len(series)), patient=series, y=labels) | {"label": "y", "series": "patient"}
    store = run(tmp_path, source=source, holdout={"validation": 0.1, "test": 0.2, "stratify": True}, **window)
    counts = np.array([subset["class_counts"] for subset in store.attrs["subsets"].values()])
    np.testing.assert_allclose(counts / counts.sum(axis=0), np.tile([[0.7], [0.1], [0.2]], 3), atol=0.02)
    own = [set(series[store[f"{name}/0/row"]]) for name in store.attrs["subsets"]]
    assert sum(map(len, own)) == len(set.union(*own))


@pytest.mark.parametrize(
    ("holdout", "theirs"),
    [
        ({"by": "time"}, {}),
        ({"validation": "7d"}, {"test_size": 7}),
        ({"validation": "7d", "gap": "2d"}, {"test_size": 7, "gap": 2}),
        ({"validation": {"rows": 5}, "gap": {"rows": 3}}, {"test_size": 5, "gap": 3}),
        ({"validation": 0.1, "gap": "1d"}, {"test_size": 6, "gap": 1}),
    ],
)
def test_backtests_are_those_of_scikit_learn(tmp_path, table, holdout, theirs):
    source = table(day=days(range(60)), x=range(60)) | {"time": "day"}
    store = run(tmp_path, source=source, holdout={"folds": 3, "test": {"rows": 10}} | holdout)
    splits = list(TimeSeriesSplit(3, **theirs).split(range(50)))
    assert rows_by_fold(store, "train") == [train.tolist() for train, _ in splits]
    assert rows_by_fold(store, "validation") == [validation.tolist() for _, validation in splits]
    assert (rows_by_fold(store, "test"), store.warnings) == ([[*range(50, 60)]] * 3, "")
    assert store["train/0/row"].tolist() == [*range(50 - theirs.get("gap", 0))]


def test_no_target_of_a_train_window_lies_in_the_gap_of_a_backtest(tmp_path, table):
    source = table(day=days([*range(30), *range(8, 30)]), shop=[0] * 30 + [1] * 22, y=[*range(30), *range(8, 30)])
    store = run(
        tmp_path,
        source=source | {"time": "day", "series": "shop", "target": "y"},
        window={"length": 4, "target_length": 2},
        holdout={"folds": 2, "validation": "5d", "gap": "2d"},
    )
    for number, first in enumerate([20, 25]):
        fold = batchloom.open(store.result.store).fold(number)
        train, validation = (next(iter(fold.loader(name, batch_size=99)))["target"] for name in ("train", "validation"))
        assert (train.max(), validation.min(), validation.max(), len(validation)) == (first - 3, first, first + 4, 8)
        assert store[f"folds/{number}/statistics/max"].tolist() == [first - 3]


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        ({"folds": 1}, "must be greater than or equal to 2"),
        ({"folds": 5}, r"Fold \d: The validation set is empty: there are too few series for 5 folds"),
        ({"folds": 5, "stratify": True}, "too few series for 5 folds"),
        ({"folds": 2, "validation": 0.1}, "takes the place of holdout.validation"),
        ({"folds": 2, "validation": "2024-01-05", "by": "time"}, "is one point in time"),
        ({"folds": 4, "validation": 0.25, "by": "time"}, "once for each of 4 folds"),
        ({"folds": 3, "validation": "4d"}, "Fold 0: No example comes before the validation set"),
        ({"folds": 2, "stratify": True, "by": "time"}, "holdout.stratify cannot be combined"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(tmp_path, table, holdout, message):
    source = table(x=range(12), day=days(range(12)), shop=np.arange(12) % 3, y=np.arange(12) % 2)
    with pytest.raises(InputError, match=message):
        run(tmp_path, source=source | {"time": "day", "series": "shop", "label": "y"}, holdout=holdout)
