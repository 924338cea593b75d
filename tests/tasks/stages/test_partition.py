import numpy as np
import pytest

from batchloom import InputError
from batchloom.core.schemes import SCHEMES, Scheme
from tests.support import run


def asking_for(scheme, workers):
    return {"workers": workers, "scheme": scheme} | ({"column": "number"} if scheme == "by-column" else {})


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_gives_each_example_to_one_worker_with_its_own_label(tmp_path, labelled, scheme):
    store = run(tmp_path, source=labelled(70, 31) | {"features": "number"}, partition=asking_for(scheme, 4))
    rows = np.concatenate(store.workers("row"))
    assert sorted(rows) == list(range(101))
    assert np.concatenate(store.workers("x"))[:, 0].tolist() == rows.tolist()
    assert np.concatenate(store.workers("label")).tolist() == (rows >= 70).tolist()
    is_in_order = all((np.diff(own) > 0).all() for own in store.workers("row"))
    assert is_in_order == (scheme in ("disjoint-contiguous", "disjoint-round-robin", "by-column"))


@pytest.mark.parametrize("scheme", ["disjoint-random", "disjoint-contiguous"])
@pytest.mark.parametrize(
    ("rows", "sizes", "expected"),
    [
        (10, "ceil", [4, 4, 2]),
        (150, "ceil", [38, 38, 38, 36]),
        (10, "ceil", [3, 3, 3, 1]),
        (10, "even", [4, 3, 3]),
        (150, "even", [38, 38, 37, 37]),
        (10, "even", [2, 2, 2, 2, 1, 1]),
    ],
)
def test_sizes_are_even_or_those_of_systemds(tmp_path, labelled, scheme, rows, sizes, expected):
    partition = {"workers": len(expected), "scheme": scheme, "sizes": sizes}
    assert list(map(len, run(tmp_path, source=labelled(rows), partition=partition).workers("row"))) == expected


@pytest.mark.parametrize(("rows", "workers"), [(10, 6), (5, 4)])
def test_ceil_sizes_that_would_leave_a_worker_empty_are_refused(tmp_path, labelled, rows, workers):
    with pytest.raises(InputError, match=r'Set partition\.sizes = "even"'):
        run(tmp_path, source=labelled(rows), partition={"workers": workers, "sizes": "ceil"})


@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name != "by-column"])
def test_more_workers_than_examples_are_refused(tmp_path, labelled, scheme):
    with pytest.raises(InputError, match=r"partition\.workers = 4, but there are only 3 train examples"):
        run(tmp_path, source=labelled(3), partition={"workers": 4, "scheme": scheme})


def test_the_schemes_without_chance_take_rows_as_they_come(tmp_path, labelled):
    def workers(scheme):
        store = run(tmp_path, source=labelled(7), partition={"workers": 3, "scheme": scheme})
        return [rows.tolist() for rows in store.workers("row")]

    assert workers("disjoint-contiguous") == [[0, 1, 2], [3, 4], [5, 6]]
    assert workers("disjoint-round-robin") == [[0, 3, 6], [1, 4], [2, 5]]


def test_a_new_scheme_is_a_function_and_a_line(tmp_path, labelled, monkeypatch):
    monkeypatch.setitem(SCHEMES, "pairs", Scheme(lambda deal: deal.ids // 2 % deal.workers))
    store = run(tmp_path, source=labelled(7), partition={"workers": 2, "scheme": "pairs"})
    assert [rows.tolist() for rows in store.workers("row")] == [[0, 1, 4, 5], [2, 3, 6]]


def test_disjoint_random_cuts_one_permutation(tmp_path, labelled):
    whole = run(tmp_path, source=labelled(50), shuffle={})["train/0/row"]
    parted = run(tmp_path, source=labelled(50), partition={"workers": 3})
    assert np.concatenate(parted.workers("row")).tolist() == whole.tolist()


def test_stratified_shares_and_totals_are_within_one(tmp_path, labelled):
    store = run(tmp_path, source=labelled(13, 5, 9, 6), partition={"workers": 4, "scheme": "stratified"})
    counts = np.array([np.bincount(labels, minlength=4) for labels in store.workers("label")])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


def test_random_keys_are_independent_and_uniform(tmp_path, labelled):
    store = run(tmp_path, source=labelled(8000), partition={"workers": 4, "scheme": "random-key"})
    sizes = np.array(list(map(len, store.workers("row"))))
    assert 1 < np.ptp(sizes) < 250


def test_a_class_of_two_runs_and_only_one_that_could_reach_all_workers_is_warned_of(tmp_path, labelled):
    store = run(
        tmp_path, source=labelled(100, 2), holdout={"test": 0.2}, partition={"workers": 4}, balance={"batch_size": 4}
    )
    assert not store.warnings
    store = run(tmp_path / "few", source=labelled(100, 4), partition={"workers": 4, "scheme": "disjoint-contiguous"})
    lacking = [str(worker) for worker, labels in enumerate(store.workers("label")) if 1 not in labels]
    assert f'"1" (worker {", ".join(lacking)})' in store.warnings
