"""One set of promises for every kind of folder, and then those of a disk."""

import errno
import fcntl
import os
import secrets
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from batchloom.core.cancellation import cancelled_by
from batchloom.storage.fs import open_folder
from batchloom.storage.fs.base import UNFINISHED
from batchloom.storage.groups import Draft
from batchloom.storage.versions import Store
from tests.support.servers import with_servers


@pytest.fixture(params=["disk", "memory", pytest.param("s3", marks=with_servers)])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("prefix")
    return open_folder(tmp_path / "folder" if request.param == "disk" else f"memory://{secrets.token_hex(4)}")


def test_an_object_reads_as_it_was_last_written(folder):
    folder.write("a/b", b"old")
    folder.write("a/b", b"ne", memoryview(b"w!"))
    first, second = bytearray(1), bytearray(3)
    assert folder.read("a/b") == b"new!"
    assert folder.read_into("a/b", [memoryview(first), memoryview(second)])
    assert (first, second) == (b"n", b"ew!")
    assert not folder.read_into("a/b", [memoryview(second)])


def test_what_is_absent_cannot_be_read_and_is_empty(folder):
    with pytest.raises(FileNotFoundError):
        folder.read("nothing")
    folder.remove("nothing")
    assert (folder.children(), folder.sizes()) == ([], {})


def test_listing_and_removal_stop_at_the_slash(folder):
    for name in ("1/x", "1/deep/y", "10/x", "1.json"):
        folder.write(name, name.encode())
    assert folder.children() == ["1", "1.json", "10"]
    assert (folder / "1").sizes() == {"x": 3, "deep/y": 8}
    folder.remove("1")
    assert folder.sizes() == {"10/x": 4, "1.json": 6}
    folder.remove("1.json")
    assert folder.sizes() == {"10/x": 4}


def test_a_name_is_never_a_pattern(folder):
    for name in ("run[12]/x", "run1/x", "run 1+2/x"):
        folder.write(name, b".")
    folder.remove("run[12]")
    assert folder.sizes().keys() == {"run1/x", "run 1+2/x"}


def test_no_update_is_lost_among_many_at_once(folder):
    def join(member):
        folder.update("members", lambda content: (content or b"") + bytes([member]))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(join, range(18)))
    assert sorted(folder.read("members")) == list(range(18))
    assert not folder.update("members", lambda content: None)


def test_overlapping_work_keeps_its_order_and_its_errors(folder):
    assert folder.overlapping(lambda number: -number, range(40)) == list(range(0, -40, -1))
    with pytest.raises(FileNotFoundError):
        folder.overlapping(folder.read, ["nothing"])


def test_a_task_that_waits_for_a_lock_can_be_cancelled(tmp_path):
    folder, cancelled = open_folder(tmp_path), threading.Event()
    threading.Timer(0.1, cancelled.set).start()
    with folder.locked(), pytest.raises(CancelledError), cancelled_by(cancelled), folder.locked():
        pass


def test_a_lock_on_a_directory_that_was_just_removed_does_not_count(tmp_path, monkeypatch):
    folder, flock, removed = open_folder(tmp_path / "entry"), fcntl.flock, []

    def flock_after_a_removal(descriptor, how):
        if not removed:
            removed.append(os.rmdir(folder.location))
            os.mkdir(folder.location)
        flock(descriptor, how)

    monkeypatch.setattr(fcntl, "flock", flock_after_a_removal)
    with folder.locked():
        rival = os.open(folder.location, os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(rival)


def test_a_file_system_without_locks_can_be_used(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert open_folder(tmp_path).update("root", lambda _: b"new")


def test_a_version_is_on_disk_before_the_pointer_to_it_is(tmp_path, monkeypatch):
    store, fsync, replace = Store(open_folder(tmp_path / "store")), os.fsync, os.replace
    store.claim()
    synced, unsynced_at_the_switch = set(), []

    def noting_fsync(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def noting_replace(source, target):
        if target == str(tmp_path / "store" / "zarr.json"):
            needed = [tmp_path / "store", *(tmp_path / "store").rglob("*")]
            unsynced_at_the_switch.append([p for p in needed if p.stat().st_ino not in synced and str(p) != target])
        replace(source, target)
        if not target.endswith(UNFINISHED):
            synced.discard(os.stat(os.path.dirname(target)).st_ino)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(os, "replace", noting_replace)
    draft = Draft(store.folder / "0123456789ab", chunk_bytes=80, durable=True)
    draft.put("train/0/x", np.arange(100))
    draft.seal({})
    store.publish("0123456789ab")
    assert unsynced_at_the_switch == [[]]
    assert (tmp_path / "store").stat().st_ino in synced
