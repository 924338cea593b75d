"""The cache holds copies of the sources, so it is no more open than its owner has made it."""

import os
import shutil
import stat

import numpy as np
import pytest

import batchloom
from batchloom.storage.fs import open_private
from batchloom.storage.fs.local import LocalFolder
from tests.support import TINY, run, write_csv


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in folder.rglob("*")}


def test_all_in_a_new_cache_is_its_owners_and_the_store_follows_the_umask(tmp_path, monkeypatch):
    cache, store, seen, remove = tmp_path / "new/cache", tmp_path / "new/out.zarr", set(), LocalFolder.remove

    def look_and_remove(folder, name=""):
        if "/scratch/" in str(folder).removeprefix(str(cache)) and os.path.isdir(folder.location):
            seen.update(modes(cache / "scratch"))
        remove(folder, name)

    monkeypatch.setattr(LocalFolder, "remove", look_and_remove)
    tables = {"shuffle": {}, "run": {"cache": cache, "threads": 1}, "output": {"path": store}}
    for rows, force in ((40, ()), (41, ()), (41, ["write"])):
        batchloom.run(tables, data=np.ones((rows, 3)), force=force, tracked=False)
    assert list((cache / "data").iterdir())
    assert seen == modes(cache) == {0o700, 0o600}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert modes(store) | {stat.S_IMODE(cache.parent.stat().st_mode)} == {0o775, 0o664}


@pytest.mark.parametrize(
    ("given", "made"), [(0o755, {0o700, 0o600}), (0o1777, {0o700, 0o600}), (0o2775, {0o770, 0o660})], ids=str
)
def test_a_folder_that_was_there_is_shared_with_those_who_may_write_to_it(tmp_path, given, made):
    (cache := tmp_path / ".batchloom").mkdir()
    cache.chmod(given)
    run(tmp_path, TINY, source={"path": write_csv(tmp_path / "a.csv", a=range(40))})
    assert (stat.S_IMODE(cache.stat().st_mode), modes(cache)) == (given, made)


def test_a_cache_that_is_deleted_during_a_run_comes_back_private(tmp_path):
    entry = open_private(tmp_path / "cache") / "ingest" / "key"
    entry.write("c.0", b"")
    shutil.rmtree(tmp_path / "cache")
    with entry.locked():
        assert modes(tmp_path) == {0o700}
