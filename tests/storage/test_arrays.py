import numpy as np
import pytest
import zarr

from batchloom import DamagedError
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Draft, Group


def sealed(folder, values, codec="none"):
    draft = Draft(open_folder(folder), chunk_bytes=64)
    draft.array("inner/values", values.shape, values.dtype, codec).write(values)
    return draft.seal({"note": "猫"})


@pytest.mark.parametrize("codec", ["none", "zstd"])
@pytest.mark.parametrize("shape", [(0,), (1,), (37,), (23, 3), (7, 2, 5), (0, 4), (5, 0)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
def test_zarr_and_batchloom_read_back_what_was_written(tmp_path, dtype, shape, codec):
    values = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    array = sealed(tmp_path, values, codec).array("inner/values")
    by_zarr = zarr.open_group(tmp_path, mode="r")["inner/values"][...]
    assert by_zarr.dtype == dtype
    np.testing.assert_array_equal(by_zarr, values)
    for start in range(0, len(values), 3):
        stop = min(len(values), start + 11)
        np.testing.assert_array_equal(array.read(start, stop), values[start:stop])


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": lambda path: path.write_bytes(bytes(b ^ (i == 9) for i, b in enumerate(path.read_bytes()))),
}


@pytest.mark.parametrize("codec", ["none", "zstd"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_an_error_and_never_zeros(tmp_path, damage, codec):
    group = sealed(tmp_path, np.arange(40), codec)
    DAMAGE[damage](tmp_path / "inner/values/c.2")
    with pytest.raises(DamagedError, match=r"c\.2"):
        group.read("inner/values")
    assert not group.is_sound()
    assert (Group.find(group.folder) is None) == (damage != "flipped")


@pytest.mark.parametrize("values", [np.ones(300, bool), np.full(9, -1)])
def test_a_narrow_chunk_that_is_cut_short_anywhere_is_an_error(tmp_path, values):
    array = Draft(open_folder(tmp_path)).array("values", values.shape, values.dtype, "narrow")
    array.write(values)
    content = (tmp_path / "values/c.0").read_bytes()
    for size in range(len(content)):
        (tmp_path / "values/c.0").write_bytes(content[:size])
        with pytest.raises(DamagedError):
            array.read()


def test_a_manifest_with_any_bit_flipped_is_never_read_as_another(tmp_path):
    group = sealed(tmp_path, np.arange(4))
    content = (tmp_path / "zarr.json").read_bytes()
    for position in range(len(content)):
        (tmp_path / "zarr.json").write_bytes(
            content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        )
        assert Group.find(group.folder) in (None, group)
