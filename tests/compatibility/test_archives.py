"""What `make_archives.py` wrote with each release from 0.2 on.

If a test here fails, mend the code: users have files like these.
"""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import batchloom
from tests.compatibility.make_archives import PAST, everything, raw_rows
from tests.compatibility.test_format1 import command

ARCHIVES = [
    *(f"format2/{name}" for name in ("columns", "forecast", "folds")),
    *(f"format3/{name}" for name in ("columns", "forecast", "folds", "history", "events", "wide")),
]


def archives(*names):
    """Run a test on the archives of these names, in every format that has them."""
    return pytest.mark.parametrize("archive", [each for each in ARCHIVES if each.endswith(names)])


every_archive = pytest.mark.parametrize("archive", ARCHIVES)


@pytest.fixture
def kept(tmp_path, archive):
    with tarfile.open(Path(__file__).parent / f"{archive}.tar.gz") as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path


def given(kept, prefix=""):
    with np.load(kept / "given.npz") as arrays:
        return {path.removeprefix(prefix): arrays[path] for path in arrays if path.startswith(prefix)}


def transforms(kept):
    return batchloom.open(kept / "store.zarr").transform, batchloom.load_transform(kept / "transform.json")


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for path, values in found.items():
        np.testing.assert_allclose(values, expected[path], rtol=0, atol=1e-5, err_msg=path, strict=True)


@every_archive
def test_it_gives_the_batches_that_it_gave(kept, archive):
    assert archive.startswith(f"format{zarr.open_group(kept / 'store.zarr', mode='r').attrs['batchloom_format']}/")
    np.testing.assert_equal(everything(batchloom.open(kept / "store.zarr")), given(kept))


@every_archive
def test_it_verifies_and_can_be_inspected(kept):
    assert [command(each, kept / "store.zarr").exit_code for each in ("verify", "inspect")] == [0, 0]


@every_archive
def test_a_checkpoint_resumes(kept):
    checkpoint = json.loads((kept / "checkpoint.json").read_text())
    loader = batchloom.open(kept / "store.zarr").loader("train", batch_size=4)
    loader.load_state_dict(checkpoint["state"])
    assert [batch["row"].tolist() for batch in loader] == checkpoint["to_come"]


@every_archive
def test_its_pipeline_still_gives_those_batches(kept):
    result = batchloom.run(kept / "store.toml", settings={"output.path": kept / "again.zarr"}, tracked=False)
    assert_close(everything(batchloom.open(result.store)), given(kept))


@archives("columns")
def test_its_transforms_give_the_stored_fields(kept):
    rows, stored = raw_rows(kept), given(kept, "0.test.")
    expected = {name: stored[name] for name in ("x", "codes")}
    for transform in transforms(kept):
        assert_close(transform.fields([rows[row] for row in stored["row"]]), expected)
        assert_close(transform.one(rows[stored["row"][0]]), {name: values[0] for name, values in expected.items()})


@pytest.mark.filterwarnings("ignore:Values are missing in x")
@archives("forecast")
def test_its_transforms_give_the_latest_windows_and_their_dates(kept):
    for transform in transforms(kept):
        assert_close(batch := transform.latest(raw_rows(kept)), given(kept, "latest."))
        frame = transform.to_frame(batch, np.zeros((3, 2)))
        assert [date.day for date in frame["date"].to_pylist()] == [21, 22] * 3


@archives("events", "wide")
def test_its_transforms_give_the_latest_windows(kept):
    for transform in transforms(kept):
        assert_close(transform.latest(raw_rows(kept)), given(kept, "latest."))


@archives("wide")
def test_its_forecasts_go_on_by_business_days(kept):
    for transform in transforms(kept):
        frame = transform.to_frame(transform.latest(raw_rows(kept)), np.zeros((2, 2)))
        assert [(date.month, date.day) for date in frame["date"].to_pylist()] == [(4, 1), (4, 2)] * 2


@pytest.mark.filterwarnings("ignore:.*found no match")
@archives("history")
def test_its_transforms_and_its_live_state_give_the_stored_fields(kept):
    rows, stored = raw_rows(kept), given(kept, "0.test.")
    expected = {name: stored[name] for name in ("x", "codes")}
    for transform in transforms(kept):
        assert_close({name: values[stored["row"]] for name, values in transform.fields(rows).items()}, expected)
        live = transform.live(kept / "live.json")
        served = [live.one(row) for row in rows[PAST:]]
        found = {name: np.stack([served[row - PAST][name] for row in stored["row"]]) for name in expected}
        assert_close(found, expected)


@pytest.mark.parametrize("archive", ["format3/columns", "format3/folds"])
def test_its_rows_are_known_in_another_order(kept):
    """By the hashes that it stored: of ids in one archive, and of values in the other."""
    store, rows = kept / "store.zarr", raw_rows(kept)
    before = batchloom.open(store, batchloom.rollback(store, release=True))
    with open(kept / "data.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(reversed(rows))
    seed = zarr.open_group(store, mode="r")[before.version].attrs["pipeline"]["seed"]
    result = batchloom.run(kept / "store.toml", settings={"seed": seed}, tracked=False)
    assert (result.warnings, result.change.new_rows.rows) == ([], 0)
    (old,), (new,) = (data.loader("test", batch_size=100) for data in (before, batchloom.open(store)))
    assert sorted(len(rows) - 1 - new["row"]) == old["row"].tolist()


@archives("columns")
def test_its_tag_and_hold_count_and_its_fit_is_taken_over(kept):
    store = kept / "store.zarr"
    tagged = batchloom.open(store, "prod")
    assert batchloom.open(store).version == tagged.version
    batchloom.rollback(store, release=True)
    assert batchloom.open(store).version != tagged.version
    newer = batchloom.open(batchloom.run(kept / "store.toml", settings={"seed": 9}, tracked=False).store)
    np.testing.assert_equal(*(data.transform.fields(raw_rows(kept)) for data in (newer, tagged)))


@archives("columns", "folds")
def test_it_serves_as_the_last_version_and_no_row_or_code_moves(kept):
    store, rows = kept / "store.zarr", raw_rows(kept)
    before = batchloom.open(store, batchloom.rollback(store, release=True))
    tables = zarr.open_group(store, mode="r")[before.version].attrs["pipeline"]
    with open(kept / "earlier.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"id": at, "user": "a0", "amount": f"{at}.25"} for at, row in enumerate(rows[:25]))
    tables["source"]["path"], tables["output"]["path"] = [kept / "earlier.csv", kept / "data.csv"], store
    for entry in tables["preprocess"][:1]:
        entry["join"] = kept / "shops.csv"
    result = batchloom.run(tables | {"fit": None, "run": {"cache": kept / "cache"}}, tracked=False)
    assert (result.warnings, result.change.new_rows.rows) == ([], 25)
    old, new = (zarr.open_group(store, mode="r")[version] for version in (before.version, result.version))
    for group in ["test", *(f"folds/{at}/validation" for at in range(before.folds))]:
        assert [row - 25 for row in new[f"{group}/0/row"][:] if row >= 25] == old[f"{group}/0/row"][:].tolist()
    if tables["columns"]:
        assert list(batchloom.open(store).vocabulary("user")) == [*before.vocabulary("user"), "a0"]
