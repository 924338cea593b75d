from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import batchloom
from batchloom import InputError
from batchloom.core.schemes import SCHEMES, Deal
from tests.support import TINY, run


def owners_by(scheme, groups, workers, seed=0, **settings):
    sizes = np.bincount(groups)
    deal = Deal(np.arange(len(groups)), groups, workers, settings, seed, sizes, 0 * sizes, None)
    return SCHEMES[scheme].owners(replace(deal, table=SCHEMES[scheme].table(deal)))


def dealt(sizes, workers, seed=0, alpha=0.5, min_size=1):
    """Examples by class and worker."""
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    owners = owners_by("dirichlet", labels, workers, seed, alpha=alpha, min_size=min_size)
    return np.array([np.bincount(owners[labels == label], minlength=workers) for label in range(len(sizes))])


@pytest.mark.parametrize("alpha", [0.5, 3])
def test_a_workers_share_of_a_class_follows_the_beta_distribution(alpha):
    shares = dealt([1000] * 400, workers=4, alpha=alpha) / 1000
    for own in shares.T:
        assert stats.kstest(own, stats.beta(alpha, 3 * alpha).cdf).pvalue > 0.001


def test_a_workers_classes_are_mixed_from_its_first_example_to_its_last():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [6000, 3000, 1000]))
    owners = owners_by("dirichlet", labels, 3, alpha=1, min_size=1000)
    for worker in range(3):
        quarters = [np.bincount(own, minlength=3) / len(own) for own in np.array_split(labels[owners == worker], 4)]
        assert np.ptp(quarters, axis=0).max() < 0.1


def test_the_least_alpha_gives_each_class_to_one_worker_and_the_greatest_divides_it_evenly():
    assert (dealt([100] * 30, workers=3, alpha=1e-6).max(axis=1) == 100).all()
    assert (dealt([90] * 5, workers=3, alpha=1e9) == 30).all()


@pytest.mark.parametrize(("workers", "min_size"), [(4, 50), (30, 5), (40, 10)])
def test_no_worker_is_smaller_than_min_size_however_unlikely_that_is(workers, min_size):
    for seed in range(10):
        counts = dealt([300, 97, 3], workers, seed, alpha=0.05, min_size=min_size)
        assert counts.sum(axis=0).min() >= min_size
        assert counts.sum(axis=1).tolist() == [300, 97, 3]


def test_a_schemes_own_settings_enter_its_key_and_a_skew_is_no_warning(tmp_path, labelled):
    source, partition = labelled(60, 60, 60), {"workers": 4, "scheme": "dirichlet"}
    stores = [
        run(tmp_path, source=source, partition=partition | own) for own in ({}, {"alpha": 0.01}, {"min_size": 44})
    ]
    assert [store.computed for store in stores[1:]] == [["partition", "write"]] * 2
    assert any(len(set(labels)) < 3 for labels in stores[1].workers("label"))
    assert min(map(len, stores[2].workers("row"))) >= 44
    assert [store.warnings for store in stores] == [""] * 3


@pytest.fixture
def hospitals(table):
    names = np.random.default_rng(0).permutation(np.repeat(["10", "9", "200", "31", "4"], [50, 30, 20, 10, 10]))
    return table(x=range(120), hospital=names, ill=np.arange(120) % 2) | {"label": "ill"}, names


@pytest.mark.parametrize(
    ("column", "roles"),
    [("hospital", {}), (1, {}), ("hospital", {"carry": "hospital"}), ("hospital", {"ignore": "hospital"})],
)
def test_each_value_gets_a_worker_in_the_order_of_the_values_and_is_no_feature(tmp_path, hospitals, column, roles):
    source, names = hospitals
    partition = {"scheme": "by-column", "column": column}
    store = run(tmp_path, TINY, source=source | roles, holdout={"test": 0.2}, partition=partition)
    assert [set(names[rows]) for rows in store.workers("row")] == [{"4"}, {"9"}, {"10"}, {"31"}, {"200"}]
    assert store.attrs["worker_values"] == ["4", "9", "10", "31", "200"]
    assert sorted([*np.concatenate(store.workers("row")), *store["test/0/row"]]) == [*range(120)]
    assert store.attrs["features"] == ["x"]
    (batch,) = batchloom.open(store.result.store).loader(worker=1, batch_size=99)
    assert set(batch["hospital"]) == {9}


def test_fewer_workers_get_whole_values_as_evenly_as_those_allow(tmp_path, hospitals):
    source, names = hospitals
    store = run(tmp_path, source=source, partition={"scheme": "by-column", "column": "hospital", "workers": 2})
    one, other = (set(names[rows]) for rows in store.workers("row"))
    assert (one & other, list(map(len, store.workers("row")))) == (set(), [60, 60])


def test_very_many_values_stay_whole_and_even():
    values = np.unique(np.random.default_rng(0).integers(0, 50_000, 200_000), return_inverse=True)[1]
    owners = owners_by("by-column", values, 7)
    assert len(np.unique(values * 7 + owners)) == values.max() + 1
    assert np.ptp(np.bincount(owners)) < 10


def test_the_column_may_be_the_label_or_the_series_of_windows(tmp_path, table):
    source = table(x=range(12), site=list("bbbbbaaaaccc"), label=list("yn" * 6)) | {"series": "site", "label": "label"}
    store = run(tmp_path, source=source, window={"length": 2}, partition={"scheme": "by-column", "column": "site"})
    assert [rows.tolist() for rows in store.workers("row")] == [[7, 8], [2, 3, 4], [11]]
    store = run(tmp_path, source=source, partition={"scheme": "by-column", "column": "label"})
    assert [set(labels) for labels in store.workers("label")] == [{0}, {1}]


def test_a_value_is_one_however_the_files_type_it_and_missing_ones_stay_together(tmp_path):
    pd.DataFrame({"x": [0, 1], "site": [7, 8]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [2, 3, 4], "site": [None, 7.0, np.nan]}).to_parquet(tmp_path / "b.parquet")
    store = run(tmp_path, source={"path": tmp_path / "*.parquet"}, partition={"scheme": "by-column", "column": "site"})
    assert [rows.tolist() for rows in store.workers("row")] == [[0, 3], [1], [2, 4]]
    assert 'Column "site" is missing in 2 train examples' in store.warnings


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        ({"scheme": "dirichlet", "workers": 4, "min_size": 31}, "takes more than the 120 train examples"),
        ({"scheme": "dirichlet", "alpha": 0}, "partition.alpha = 0 is not valid"),
        ({"alpha": 0.1}, 'set partition.scheme to "dirichlet"'),
        ({"column": "hospital"}, 'set partition.scheme to "by-column"'),
        ({"scheme": "by-column"}, "partition.column is required"),
        ({"scheme": "by-column", "column": "hospital", "workers": 6}, "has 5 values among the train examples"),
        ({"scheme": "by-column", "column": "hospitl"}, 'no column "hospitl", which .*partition.column names'),
    ],
)
def test_what_cannot_be_dealt_is_refused(tmp_path, hospitals, partition, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, source=hospitals[0], partition=partition)
