"""An edit through an open memory map is seen, and one that keeps a file's size and times spoils nothing."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from batchloom import BatchloomError
from batchloom.storage.arrays import Array
from batchloom.storage.cache import fingerprints
from batchloom.storage.sources import files
from batchloom.tasks.engine.events import Observer
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support import TINY, Published, pipeline_in, run
from tests.support.stores import command

OLD, NEW = np.arange(120.0).reshape(40, 3), -np.arange(120.0).reshape(40, 3)


@pytest.mark.parametrize("place", ["/var/tmp", "/dev/shm"], ids=["on a disk", "in memory"])
def test_every_edit_through_an_open_map_is_computed_again(tmp_path, monkeypatch, place):
    if not os.access(place, os.W_OK):
        pytest.skip(f"needs {place}")
    monkeypatch.setattr(fingerprints, "_SETTLE_SECONDS", -1)
    with tempfile.TemporaryDirectory(dir=place) as folder:
        rows = np.lib.format.open_memmap(path := Path(folder, "x.npy"), "w+", OLD.dtype, OLD.shape)
        for night in range(3):
            rows[:] = OLD + night
            np.testing.assert_array_equal(run(tmp_path, TINY, source={"path": path}).x(), OLD + night)


@pytest.fixture
def mapped(tmp_path, monkeypatch, short_cut):
    """A long-settled file on a mount that reports old times."""
    monkeypatch.setattr(
        "batchloom.storage.sources.files.File",
        lambda location, size, *_, make=files.File: make(location, size, f"{size}:{location}"),
    )
    np.save(tmp_path / "x.npy", OLD)
    return np.load(tmp_path / "x.npy", mmap_mode="r+")


def objects(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_that_the_cache_still_knows_the_old_content(tmp_path, **source):
    np.save(tmp_path / "copy.npy", OLD)
    other = run(tmp_path, TINY, source={"path": tmp_path / "copy.npy", **source}, output={"path": tmp_path / "b.zarr"})
    np.testing.assert_array_equal(other.x(), OLD)


@pytest.mark.parametrize("stage", ["ingest", "write"])
def test_forcing_hashes_again_and_publishes_the_edit_as_a_new_version(tmp_path, mapped, stage):
    source = {"path": tmp_path / "x.npy"}
    first = run(tmp_path, TINY, source=source)
    mapped[:] = NEW
    assert run(tmp_path, TINY, source=source).computed == []  # what the short cut cannot see
    forced = run(tmp_path, TINY, force=[stage], source=source)
    np.testing.assert_array_equal(forced.x(), NEW)
    np.testing.assert_array_equal(first.x(), OLD)
    assert run(tmp_path, TINY, source=source).result.version == forced.result.version
    check_that_the_cache_still_knows_the_old_content(tmp_path)


@pytest.mark.parametrize("cause", ["another setting", "entry removed", "part removed"])
@pytest.mark.slow
def test_what_is_parsed_for_any_cause_is_filed_under_its_own_hash(tmp_path, mapped, cause):
    run(tmp_path, TINY, source={"path": tmp_path / "x.npy"})
    mapped[:] = NEW
    (entry,) = (tmp_path / ".batchloom/ingest").iterdir()
    source = {"on_missing": "error"} if cause == "another setting" else {}
    if not source:
        shutil.rmtree(entry if cause == "entry removed" else entry / "0")
    np.testing.assert_array_equal(run(tmp_path, TINY, source={"path": tmp_path / "x.npy", **source}).x(), NEW)
    check_that_the_cache_still_knows_the_old_content(tmp_path, **source)


def test_an_edit_between_hashing_and_parsing_is_noticed(tmp_path, mapped):
    class Editing(Observer):
        def progressed(self, stage, step, done, total):
            if step == "parsing":
                mapped[:] = NEW

    runner = Runner(pipeline_in(tmp_path, source={"path": tmp_path / "x.npy"}), (), [Editing()], TINY)
    published = Published(run_untracked(runner))
    assert published.stages["ingest"].attempts == 2
    np.testing.assert_array_equal(published.x(), NEW)
    check_that_the_cache_still_knows_the_old_content(tmp_path)


def test_a_forced_write_mends_a_version_and_never_changes_it(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", OLD)
    source = {"path": tmp_path / "x.npy"}
    version = tmp_path / "out.zarr" / run(tmp_path, TINY, source=source).result.version
    sound = objects(version)
    (version / "train/0/x/c.0.0").write_bytes(b"rot")
    (version / "train/0/row/zarr.json").unlink()
    damaged = objects(version)

    with monkeypatch.context() as upgraded:
        write = Array.write
        upgraded.setattr(Array, "write", lambda to, rows, start=0: write(to, rows + (rows.ndim == 2), start))
        with pytest.raises(BatchloomError, match=r"train/0/x differs from that of the published.*\n.*change the seed"):
            run(tmp_path, TINY, force=["write"], source=source)
    assert objects(version) == damaged

    run(tmp_path, TINY, force=["write"], source=source, output={"keep": 5})
    assert objects(version) == sound
    assert command("verify", version.parent).exit_code == 0
