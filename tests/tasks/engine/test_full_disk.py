"""The store is on a disk of its own, which is full."""

import errno
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from batchloom import BatchloomError
from batchloom.storage.fs.local import LocalFolder
from batchloom.tasks.engine.housekeeping import clean
from batchloom.versioning import tag
from tests.support import pipeline_in, run
from tests.support.stores import Nights, command

X_BYTES = 400_000


class Site(Nights):
    def tables(self, night, **output):
        np.save(self.folder / "x.npy", np.full((X_BYTES // 40, 10), night, np.float32))
        return {"source": {"path": self.folder / "x.npy"}, "output": {"codec": "none", **output}}

    def run(self, night, **output):
        return run(self.folder, **self.tables(night, **output)).result

    def used(self):
        return sum(LocalFolder(str(self.store)).sizes().values())


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, tmp_path / "out.zarr")


@pytest.fixture
def leave_free(site, monkeypatch):
    def limit(room):
        size, write, usage = site.used() + room, LocalFolder.write, shutil.disk_usage

        def limited(folder, name, *pieces, **options):
            if folder.location.startswith(str(site.store)) and site.used() + sum(map(len, pieces)) > size:
                raise OSError(errno.ENOSPC, "No space left on device", name)
            write(folder, name, *pieces, **options)

        def free(path):
            return SimpleNamespace(free=size - site.used()) if path.startswith(str(site.store)) else usage(path)

        monkeypatch.setattr(LocalFolder, "write", limited)
        monkeypatch.setattr(shutil, "disk_usage", free)

    return limit


def test_clean_prunes_although_not_even_the_root_can_be_written(site, leave_free):
    a, b, c = site.publish(3)
    tag(site.store, "prod", a)
    leave_free(0)
    freed = clean(pipeline_in(site.folder, **site.tables(2, keep=1, keep_for="0s")))
    assert (freed.versions, site.listed) == ([b], [a, c])
    assert freed.store_bytes > X_BYTES
    assert command("verify", site.store).exit_code == 0


@pytest.mark.parametrize(("room", "keep"), [(0, 1), (X_BYTES // 4, 1), (X_BYTES // 4, 2)])
def test_a_run_prunes_first_if_it_fits_only_then(site, leave_free, room, keep):
    versions = site.publish(3)
    leave_free(room)
    versions.append(site.run(3, keep=keep, keep_for="0s").version)
    assert site.listed == versions[-keep:]


def test_the_version_that_a_run_pushes_out_goes_first_if_that_lets_it_in(site, leave_free):
    versions = site.publish(3)
    leave_free(X_BYTES // 4)
    versions.append(site.run(3, keep=3, keep_for="0s").version)
    assert site.listed == versions[1:]


@pytest.mark.parametrize("output", [{"keep": 1}, {"keep": 3, "keep_for": "0s", "dtype": "float64"}])
def test_a_run_that_no_pruning_lets_in_is_refused_and_prunes_nothing(site, leave_free, output):
    versions = site.publish(3)
    leave_free(X_BYTES // 4)
    with pytest.raises(BatchloomError, match=r"Writing needs .* of disk"):
        site.run(3, **output)
    assert site.listed == versions
