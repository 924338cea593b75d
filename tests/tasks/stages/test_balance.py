from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom import InputError
from batchloom.core import strategies
from batchloom.core.strategies import RESAMPLING
from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from tests.support import model, run

class_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=6)


def batches_of(strategy, sizes, batch_size, weights=None, batches=0, **options):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    weights = np.array(weights or [1] * len(sizes), object)
    merged = strategies.STRATEGIES[strategy](np.array(sizes), batch_size, weights, batches, stream=1, **options)
    return labels, np.split(merged.fill(labels), np.repeat(*np.transpose(merged.batch_sizes())).cumsum()[:-1])


@pytest.mark.parametrize("strategy", strategies.STRATEGIES)
@settings(max_examples=60)
@given(sizes=class_sizes, batch_size=st.integers(1, 12))
def test_every_strategy_gives_full_batches_of_real_examples(strategy, sizes, batch_size):
    labels, batches = batches_of(strategy, sizes, batch_size, batches=5)
    assert {len(batch) for batch in batches[:-1]} <= {batch_size}
    assert 0 < len(batches[-1]) <= batch_size
    drawn = np.concatenate(batches).tolist()
    if strategy in RESAMPLING:
        assert len(drawn) == 5 * batch_size
        assert set(drawn) <= set(range(len(labels)))
    else:
        assert sorted(drawn) == list(range(len(labels)))


@given(sizes=class_sizes, batch_size=st.integers(1, 12), whole_rounds=st.booleans())
def test_round_robin_takes_one_of_each_class_in_turn(sizes, batch_size, whole_rounds):
    labels, batches = batches_of("round-robin", sizes, batch_size, whole_rounds=whole_rounds)
    expected = model.round_robin_batches(range(len(labels)), labels.__getitem__, batch_size, whole_rounds)
    assert [batch.tolist() for batch in batches] == expected


@given(sizes=class_sizes, batch_size=st.integers(1, 30))
def test_every_proportional_batch_has_the_sets_own_mix(sizes, batch_size):
    labels, batches = batches_of("proportional", sizes, batch_size)
    assert all(model.has_mix(labels[batch].tolist(), dict(enumerate(sizes))) for batch in batches)


@given(sizes=class_sizes, batch_size=st.integers(1, 12), count=st.integers(1, 30), data=st.data())
def test_resampled_batches_have_the_mix_and_draw_each_class_lap_after_lap(sizes, batch_size, count, data):
    weights = [data.draw(st.integers(1, 4)) for _ in sizes]
    labels, batches = batches_of("oversample", sizes, batch_size, weights, count)
    drawn = np.concatenate(batches)
    assert all(model.has_mix(labels[part].tolist(), dict(enumerate(weights))) for part in [*batches, drawn])
    for label, size in enumerate(sizes):
        own = drawn[labels[drawn] == label].tolist()
        laps = [own[start : start + size] for start in range(0, len(own), size)]
        assert all(len(set(lap)) == len(lap) for lap in laps)


def test_the_remainder_rotates_from_batch_to_batch():
    labels, batches = batches_of("oversample", [5] * 7, 3, batches=20)
    for count in range(1, 21):
        totals = np.bincount(labels[np.concatenate(batches[:count])], minlength=7)
        assert totals.max() - totals.min() <= 1


@given(sizes=class_sizes, batch_size=st.integers(1, 12), data=st.data())
def test_the_default_is_the_fewest_batches_that_use_all_or_the_most_that_repeat_none(sizes, batch_size, data):
    weights = [data.draw(st.integers(1, 3)) for _ in sizes]
    arguments = [np.array(sizes)], np.array(weights, object), batch_size

    def drawn(count):
        return np.concatenate(batches_of("oversample", sizes, batch_size, weights, count)[1]).tolist() if count else []

    fewest = strategies.Oversample.default_batches(*arguments)
    assert len(set(drawn(fewest))) == sum(sizes) > len(set(drawn(fewest - 1)))
    most = strategies.Undersample.default_batches(*arguments)
    assert len(set(drawn(most))) == most * batch_size
    assert len(set(drawn(most + 1))) < (most + 1) * batch_size


@pytest.mark.parametrize(
    ("batch_size", "sizes"), [(10, [12] * 12 + [6]), (9, [9] * 16 + [6]), (100, [102, 48])], ids=["10", "9", "100"]
)
def test_whole_rounds_give_the_batches_of_dl4j_on_iris(tmp_path, shared_data, batch_size, sizes):
    balance = {"strategy": "round-robin", "whole_rounds": True, "batch_size": batch_size}
    store = run(tmp_path, source={"path": shared_data / "iris.csv", "label": 4}, balance=balance)
    assert list(map(len, store.batches("row"))) == sizes
    assert store["train/0/row"][:6].tolist() == [0, 50, 100, 1, 51, 101]


def test_whole_rounds_give_the_batches_of_dl4j_when_classes_run_out():
    assert list(map(len, batches_of("round-robin", [10, 3, 1], 4, whole_rounds=True)[1])) == [5, 4, 4, 1]
    labels, batches = batches_of("round-robin", [90, 10], 10, whole_rounds=True)
    assert [np.bincount(labels[batch]).tolist() for batch in batches] == [[5, 5]] * 2 + [[10]] * 8


def test_a_thousand_tiny_classes_get_equal_totals_in_tens_of_files(tmp_path, labelled):
    store = run(tmp_path, source=labelled(*[3] * 1000), balance={"batch_size": 32}, split_by_label={})
    totals = np.bincount(store["train/0/label"], minlength=1000)
    assert (totals.min(), totals.max()) == (3, 4)
    assert sum(path.is_file() for path in (tmp_path / "out.zarr").rglob("*")) < 100


def test_all_workers_get_as_many_batches_and_repeats_never_cross_workers(tmp_path, labelled):
    store = run(tmp_path, source=labelled(91, 10), partition={"workers": 4}, balance={"batch_size": 8})
    assert [len(offsets) - 1 for offsets in store.workers("offsets")] == [6] * 4
    assert sorted(row for rows in store.workers("row") for row in set(rows.tolist())) == list(range(101))


def test_a_mix_names_classes_as_they_are_written(tmp_path, table):
    source = table(x=range(40), sky=["calm"] * 30 + ["storm"] * 10) | {"label": "sky"}
    store = run(tmp_path, source=source, balance={"batch_size": 8, "mix": {"calm": 3, "storm": 1}, "batches": 7})
    assert [Counter(batch.tolist()) for batch in store.batches("label")] == [{0: 6, 1: 2}] * 7
    with pytest.raises(InputError, match=r'"strom", which is not a class.\nDid you mean "storm"'):
        run(tmp_path, source=source, balance={"mix": {"strom": 2}})


@pytest.mark.parametrize(("mix", "accept"), [({0: 0.25}, "mix-weights"), ({0: 0.25, 1: 1}, ()), ({1: 4}, ())])
def test_a_class_that_the_mix_does_not_name_weighs_one(tmp_path, labelled, mix, accept):
    store = run(tmp_path, source=labelled(10, 10), balance={"batch_size": 5, "mix": mix}, accept=accept)
    assert store.attrs["mix"] == [0.2, 0.8]


def test_a_new_strategy_is_a_class_and_a_line(tmp_path, labelled, monkeypatch):
    class RareFirst(strategies.Strategy):
        def classes(self, start, stop):
            order = np.argsort(self.counts, kind="stable")
            return np.repeat(order, self.counts[order])[start:stop]

    monkeypatch.setitem(strategies.STRATEGIES, "rare-first", RareFirst)
    store = run(tmp_path, source=labelled(5, 4), balance={"strategy": "rare-first", "batch_size": 4})
    assert [rows.tolist() for rows in store.batches("row")] == [[5, 6, 7, 8], [0, 1, 2, 3], [4]]
    assert verify(Version.open(store.result.store)).faults == []


def test_growth_past_twenty_times_is_refused_unless_batches_is_given(tmp_path, labelled):
    source = labelled(500, *[1] * 30)
    with pytest.raises(InputError, match=r"more than 20 times(?s:.*)balance\.batches"):
        run(tmp_path, source=source, balance={"batch_size": 31})
    assert len(run(tmp_path, source=source, balance={"batch_size": 31, "batches": 500})["train/0/row"]) == 15_500


def test_undersampling_that_cannot_fill_a_batch_is_refused(tmp_path, labelled):
    with pytest.raises(InputError, match='class "1" has only 3 train examples'):
        run(tmp_path, source=labelled(50, 3), balance={"strategy": "undersample", "batch_size": 8})


def test_too_few_batches_are_counted_and_too_many_for_undersampling_are_a_warning(tmp_path, labelled):
    store = run(tmp_path, source=labelled(49, 4), balance={"batch_size": 8, "batches": 1})
    assert (store.attrs["left_out"], store.warnings) == ({"examples not drawn": 45}, "")
    store = run(tmp_path, source=labelled(49, 4), balance={"strategy": "undersample", "batch_size": 8, "batches": 5})
    assert 'repeats of "1"' in store.warnings


def test_far_too_many_batches_are_refused_also_where_the_cache_does_not_say_what_is_free(tmp_path, labelled):
    with pytest.raises(InputError, match=r"asks for 128,000,000,000 examples.* the limit is 20,000,000,000"):
        run(tmp_path, source=labelled(4, 4), balance={"batches": 10**9}, run={"cache": f"memory://{tmp_path.name}"})
