import io
import warnings

import fsspec
import numpy as np
import pytest
import zarr

from batchloom import InputError
from tests.support import TINY, run


def test_plain_zarr_opens_the_whole_store_as_the_format_says(tmp_path, table):
    source = table(a=range(40), y=range(40), kind=["u", "v"] * 20) | {"label": "kind", "target": "y"}
    tables = {"holdout": {"validation": 0.1, "test": 0.1}, "partition": {"workers": 2}, "balance": {"batch_size": 4}}
    store = run(tmp_path, source=source, split_by_label={}, normalize={}, **tables)
    with warnings.catch_warnings(action="error"):
        root = zarr.open_group(tmp_path / "out.zarr", mode="r")
        members = dict(root.members(max_depth=None))
    version = store.result.version
    assert (root.attrs["batchloom_format"], root.attrs["latest"]) == (3, version)
    assert [entry["version"] for entry in root.attrs["history"]] == [version]
    for group in ("train/0", "train/1", "validation/0", "test/0", "by_label"):
        types = {name: str(members[f"{version}/{group}/{name}"].dtype) for name in ("x", "label", "target", "row")}
        assert types == {"x": "float32", "label": "int64", "target": "float32", "row": "int64"}
        assert store[f"{group}/target"].tolist() == store[f"{group}/row"].tolist()
    assert (store.attrs["classes"], store.attrs["features"], store.attrs["batch_size"]) == (["u", "v"], ["a"], 4)
    assert (store.attrs["sources"][0]["path"], store.attrs["sources"][0]["rows"]) == (str(source["path"]), 40)
    assert store.attrs["pipeline"]["partition"]["workers"] == 2


@pytest.mark.parametrize(("columns", "length", "shape"), [(1, 1, ()), (2, 1, (2,)), (1, 3, (3,)), (2, 3, (3, 2))])
def test_targets_have_an_axis_only_where_it_is_longer_than_one(tmp_path, table, columns, length, shape):
    source = table(y=range(9), z=range(9)) | {"target": ["y", "z"][:columns]}
    assert (
        run(tmp_path, source=source, window={"length": 2, "target_length": length})["train/0/target"].shape[1:] == shape
    )


def test_a_chunk_of_zeros_is_written(tmp_path, table):
    store = run(tmp_path, TINY, source=table(a=[0] * 100, b=[0] * 100))
    x = store.version["train/0/x"]
    assert x.nchunks_initialized == x.nchunks > 1
    assert not store.x().any()


@pytest.mark.parametrize(
    ("codec", "expected"), [("auto", [False, True]), ("none", [False, False]), ("zstd", [True, True])]
)
def test_auto_compresses_only_what_shrinks(tmp_path, table, codec, expected):
    source = table(noise=np.random.default_rng(0).normal(size=3000), kind=[0, 1] * 1500) | {"label": "kind"}
    version = run(tmp_path, source=source, output={"codec": codec}).version
    codecs = [
        [each["name"] for each in version[f"train/0/{name}"].metadata.to_dict()["codecs"]] for name in ("x", "label")
    ]
    assert ["zstd" in names for names in codecs] == expected
    assert all(names[-1] == "crc32c" for names in codecs)


@pytest.mark.parametrize("occupant", ["file", "folder", "zarr"])
def test_an_output_path_that_holds_something_else_is_refused_and_left_alone(tmp_path, table, occupant):
    output = tmp_path / "out.zarr"
    if occupant == "file":
        output.write_text("mine")
    elif occupant == "folder":
        output.mkdir()
        (output / "notes.txt").write_text("mine")
    else:
        zarr.create_group(output, attributes={"owner": "me"})
    source = table(x=[1, 2])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="something other than a batchloom store"):
        run(tmp_path, source=source)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("bad", ["oops", 1e39], ids=["found by ingest", "found by write"])
def test_bad_data_leaves_the_last_version_published_and_whole(tmp_path, table, bad):
    good = run(tmp_path, source=table(x=[1, 2], y=[3, 4]))
    before = good.arrays()
    with pytest.raises(InputError):
        run(tmp_path, source=table(x=[1, 2, bad], y=[3, 4, 5]))
    assert zarr.open_group(tmp_path / "out.zarr", mode="r").attrs["latest"] == good.result.version
    assert good.arrays() == before


@pytest.mark.parametrize("role", ["label", "target"])
def test_the_secret_in_the_url_of_a_second_array_is_stored_nowhere(tmp_path, role):
    url = f"memory://me:hunter2@{tmp_path.name}/y.npy"
    np.save(tmp_path / "x.npy", np.eye(4))
    np.save(content := io.BytesIO(), np.arange(4))
    with fsspec.open(url, "wb") as file:
        file.write(content.getvalue())
    store = run(tmp_path, source={"path": tmp_path / "x.npy", role: url})
    assert store[f"train/0/{role}"].tolist() == [0, 1, 2, 3]
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


def test_an_infinity_is_missing_whether_or_not_it_is_a_marker(tmp_path, table):
    store = run(tmp_path, source=table(a=["1", "Infinity", "-inf"]) | {"missing": [np.inf, np.nan]})
    np.testing.assert_array_equal(store.x().ravel(), [1, np.nan, np.nan])
