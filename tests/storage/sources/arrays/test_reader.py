import gzip
import json
import math
import pickle
import struct
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from batchloom import InputError
from tests import support
from tests.storage.sources.parsing import parse, refusal, saved

IDX_TYPES = {"u1": 0x08, "i1": 0x09, ">i2": 0x0B, ">i4": 0x0C, ">f4": 0x0D, ">f8": 0x0E}


def npz(folder, **members):
    np.savez(folder / "t.npz", **members)
    return folder / "t.npz"


@settings(max_examples=60)
@given(
    st.sampled_from(list(IDX_TYPES)).flatmap(lambda kind: arrays.arrays(kind, arrays.array_shapes(min_dims=2))),
    st.booleans(),
    st.integers(1, 100),
)
def test_any_idx_array_is_read_back(tmp_path_factory, x, packed, block_bytes):
    kind = IDX_TYPES[x.dtype.str.removeprefix("|")]
    content = struct.pack(f">HBB{x.ndim}I", 0, kind, x.ndim, *x.shape) + x.tobytes()
    path = saved(tmp_path_factory.getbasetemp(), gzip.compress(content) if packed else content, "images")
    finite = np.where(np.isinf(x), np.nan, x).astype(x.dtype.name)  # an infinity is a missing value
    np.testing.assert_array_equal(parse(path, block_bytes=block_bytes).x, finite, strict=True)


@settings(max_examples=100)
@given(st.lists(st.sampled_from([0, 1, 2, 3, 2**32 - 1]), max_size=3), st.integers(0, 4), st.binary(max_size=12))
def test_an_idx_file_is_read_only_if_its_header_fits_its_size(tmp_path_factory, sizes, axes, values):
    content = struct.pack(f">HBB{len(sizes)}I", 0, 8, axes, *sizes) + values
    parsed = None
    with suppress(InputError):
        parsed = parse(saved(tmp_path_factory.getbasetemp(), content, "t.idx"))
    if axes == len(sizes) > 0 and 0 not in sizes[1:]:
        assert (parsed is not None) == (math.prod(sizes) == len(values))
    if parsed is not None:
        assert b"".join(block.x.tobytes() for block in parsed.blocks) == content[4 + 4 * axes :]


@pytest.mark.parametrize("order", "CF")
def test_examples_keep_their_shape_and_type(tmp_path, order):
    images = np.arange(120, dtype=np.uint8).reshape(5, 2, 3, 4)
    np.save(tmp_path / "x.npy", np.asarray(images, order=order))
    np.testing.assert_array_equal(parse(tmp_path / "x.npy", block_bytes=50).x, images, strict=True)


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([[0, 1, 0], [1, 0, 0], [0, 0, 0]], ["1", "0", None]),
        ([[0.1, 0.9], [0.9, 0.1], [0.2, 0.8]], ["1", "0", "1"]),
        ([[3], [4], [3]], ["3", "4", "3"]),
        ([1.0, np.nan, 2.0], ["1", None, "2"]),
        (["cat", " 猫", ""], ["cat", "猫", None]),
        ([b"a", b"bc", b"a"], ["a", "bc", "a"]),
    ],
)
def test_labels_may_be_numbers_text_or_one_hot(tmp_path, y, labels):
    assert parse(npz(tmp_path, x=np.ones((3, 2)), y=y), label="y").labels == labels


def test_targets_may_have_several_columns(tmp_path):
    parsed = parse(npz(tmp_path, x=[1, 2], y=[[3, 4], [5, 6]]), target="y")
    assert (parsed.x.tolist(), parsed.target.tolist()) == ([[1], [2]], [[3, 4], [5, 6]])


def test_a_position_names_a_column_of_a_matrix(tmp_path):
    np.save(tmp_path / "t.npy", [[9, 0.5, 1, 7], [9, 1.5, 2, 8]])
    parsed = parse(tmp_path / "t.npy", label=3, time=2, ignore=0)
    assert (parsed.x.tolist(), parsed.labels) == ([[0.5], [1.5]], ["7", "8"])


def test_the_features_are_found_by_the_name_of_their_labels(tmp_path):
    path = npz(tmp_path, x_train=[[1], [2]], y_train=[0, 1], x_test=[[3]], y_test=[1])
    holdout = {"test": {"path": path.with_name("copy.npz"), "label": "y_test"}}
    saved(tmp_path, path.read_bytes(), "copy.npz")
    published = support.run(tmp_path, source={"path": path, "label": "y_train"}, holdout=holdout)
    assert (published.x().tolist(), published.x("test/0").tolist()) == ([[1], [2]], [[3]])
    assert "source.features" in refusal(path)
    assert parse(path, features="x_test").x.tolist() == [[3]]


def test_label_files_pair_with_feature_files_in_order(tmp_path):
    for number in (2, 10):
        np.save(tmp_path / f"x{number}.npy", [[number]])
        np.save(tmp_path / f"y{number}.npy", [number])
    parsed = parse(tmp_path, label=str(tmp_path / "y*.npy"))
    assert (parsed.x.tolist(), parsed.labels) == ([[2], [10]], ["2", "10"])
    assert "one label file for each" in refusal(tmp_path / "x*.npy", label=str(tmp_path / "y2.npy"))


def test_a_sparse_matrix_in_zarr_stays_sparse(tmp_path):
    x = scipy.sparse.random_array((30, 9), density=0.3, format="csr", rng=0)
    group = zarr.open_group(tmp_path / "t.zarr", mode="w").create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": x.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(x, name), chunks=(7,))
    np.testing.assert_array_equal(parse(tmp_path / "t.zarr").x, x.toarray())


@pytest.mark.parametrize(
    ("members", "overrides", "words"),
    [
        ({"x": np.ones((3, 2)), "y": [1, 2]}, {"label": "y"}, "has 2 rows"),
        ({"x": np.ones((3, 2)), "labels": [1, 2, 3]}, {"label": "label"}, 'Did you mean "labels"?'),
        ({"x": np.ones((1, 2)), "y": [[1, 1]]}, {"label": "y"}, "neither one class nor a one-hot row"),
        ({"x": np.ones((1, 2)), "y": [[0.4, 0.9]]}, {"label": "y"}, "neither one class nor a one-hot row"),
        ({"x": np.ones((1, 2)), "y": [[3, 7]]}, {"label": "y"}, "neither one class nor a one-hot row"),
        ({"x": np.ones((1, 2)), "y": np.ones((1, 2, 2))}, {"label": "y"}, "source.target"),
        ({"x": np.ones((3, 2, 2))}, {"ignore": 0}, "no columns for source.ignore"),
        ({"x": np.ones((3, 2), complex)}, {}, "real numbers"),
        ({"x": 1.0}, {}, "first axis"),
        ({"x": [["a", "b"]]}, {}, "holds text"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, members, overrides, words):
    assert words in refusal(npz(tmp_path, **members), **overrides)


class Marks:
    """Leaves a file behind when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickle_is_ever_loaded(tmp_path):
    objects = np.array([Marks(tmp_path / "loaded")])
    np.save(tmp_path / "t.npy", objects)
    zarr.create_array(tmp_path / "t.zarr", data=np.ones(1), zarr_format=2, compressors=None)
    metadata = tmp_path / "t.zarr/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]}))
    saved(tmp_path, pickle.dumps(objects), "t.zarr/0")
    assert "pickle" in refusal(tmp_path / "t.npy")
    assert "pickle" in refusal(npz(tmp_path, x=[1], y=objects), label="y")
    assert "pickle" in refusal(saved(tmp_path, pickle.dumps(objects), "t.pkl"))
    assert "pickles" in refusal(tmp_path / "t.zarr")
    assert not (tmp_path / "loaded").exists()
