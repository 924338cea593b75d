from collections import Counter

import numpy as np
import pytest

import batchloom
from batchloom import InputError
from tests.reading import stores
from tests.reading.stores import cycle
from tests.support import run


def test_class_counts_are_those_before_balancing(opened):
    data, published = opened("balanced")
    labels = cycle(700)
    train = set(range(700)) - {*published["validation/0/row"], *published["test/0/row"]}
    assert data.class_counts() == Counter(labels[row] for row in train)
    assert data.class_counts("test") == Counter(labels[row] for row in published["test/0/row"])
    assert (data.classes, data.features, data.example_shape) == (["a", "b", "c"], ["up", "down"], (2,))


def test_by_label_gives_each_example_once_in_source_order_though_it_is_oversampled(opened):
    data, published = opened("balanced")
    wanted = sorted({row for rows in published.workers("row") for row in rows if cycle(700)[row] == "c"})
    examples = data.by_label("c")
    assert examples["row"].tolist() == examples["x"][:, 0].tolist() == wanted
    assert set(examples["label"]) == {2}


def test_by_label_reads_the_split_and_takes_a_number_for_a_class(opened):
    examples = opened("sparse")[0].by_label(2)
    assert examples["row"].tolist() == list(range(3, 900, 4))
    assert examples["x"].sum(axis=1).tolist() == [(row + 1) * (row % 5) for row in range(3, 900, 4)]


def test_by_label_cuts_windows(opened):
    data, published = opened("windows")
    examples = data.by_label("c")
    assert examples["row"].tolist() == sorted(row for row in published["train/0/row"] if row % 7 == 6)
    assert examples["x"][:, :, 1].tolist() == [list(range(row - 9, row - 2, 2)) for row in examples["row"]]


def test_by_label_never_passes_off_a_part_as_the_whole_class(tmp_path):
    published = stores.table(tmp_path, cycle(70), balance={"batch_size": 6, "strategy": "undersample"})
    with pytest.raises(InputError, match=r"Add \[split_by_label\]"):
        batchloom.open(published.result.store).by_label("a")


def test_an_unknown_class_version_or_store_is_refused(opened, tmp_path):
    data, published = opened("five")
    with pytest.raises(InputError, match='no class "z"'):
        data.by_label("z")
    with pytest.raises(InputError, match="has no version"):
        batchloom.open(published.result.store, version="old")
    with pytest.raises(InputError, match="holds no published version"):
        batchloom.open(tmp_path)


def test_compressed_images_without_a_label_get_their_shape_back(tmp_path):
    images = np.arange(5 * 12.0).reshape(5, 3, 4) % 3
    np.save(tmp_path / "x.npy", images)
    data = batchloom.open(run(tmp_path, source={"path": tmp_path / "x.npy"}, compress={}).result.store)
    (batch,) = data.loader(batch_size=9, shuffle=False, dense=True)
    np.testing.assert_equal(batch, {"x": images, "row": np.arange(5)})
    assert (data.classes, data.features, data.example_shape) == (None, None, (3, 4))
    with pytest.raises(InputError, match="no classes"):
        data.class_counts()


def test_an_empty_held_out_set_has_no_batches(tmp_path):
    published = stores.table(tmp_path, cycle(3), holdout={"test": 0.001, "by": "random"}, accept="empty-subset")
    assert list(batchloom.open(published.result.store).loader("test", batch_size=2)) == []
