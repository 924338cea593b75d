"""Pruning takes no version from a loader, and no transform from a model."""

import gc
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
import zarr

import batchloom
from batchloom.storage.fs import open_folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.versions import readers
from batchloom.tasks.engine.housekeeping import clean
from tests.support import pipeline_in, run, write_csv
from tests.support.servers import with_servers
from tests.support.stores import Nights, command

LATEST_ONLY = {"keep": 1, "keep_for": "0s"}


@pytest.fixture(params=["disk", "object storage"])
def nights(request, tmp_path):
    store = tmp_path / "out.zarr" if request.param == "disk" else f"memory://{tmp_path}/out.zarr"
    yield Nights(tmp_path, store)
    open_folder(store).remove()


def rows(loader):
    return sorted(int(row) for batch in loader for row in batch["row"])


@pytest.mark.slow
def test_a_loader_holds_its_version_for_as_long_as_it_exists(nights):
    first = nights.run(0).version
    root = open_folder(nights.store).read("zarr.json")
    loader = batchloom.open(nights.store).loader(batch_size=2)
    assert open_folder(nights.store).read("zarr.json") == root
    with warnings.catch_warnings(action="error"):
        zarr.open_group(str(nights.store), mode="r").members(max_depth=None)
    last = [nights.run(night, **LATEST_ONLY) for night in (1, 2)][-1]
    clean(pipeline_in(nights.folder, output={"path": str(nights.store), **LATEST_ONLY}))
    assert (nights.listed, last.warnings) == ([first, last.version], [])
    assert rows(loader) == [0, 1, 2, 3]
    assert command("verify", nights.store).exit_code == 0

    del loader
    gc.collect()
    assert not nights.run(2, **LATEST_ONLY).warnings
    assert open_folder(nights.store).children() == [last.version, "pruned", "zarr.json"]


@pytest.mark.slow
def test_a_copy_of_a_loader_holds_the_version_too(nights):
    nights.run(0)
    saved = pickle.dumps(batchloom.open(nights.store).loader(batch_size=2))
    gc.collect()
    loader = pickle.loads(saved)
    nights.run(1, **LATEST_ONLY)
    assert rows(loader) == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_holds_its_version_also_after_its_workers_have_ended(tmp_path, workers):
    pytest.importorskip("torch")
    from batchloom.torch import dataloader

    nights = Nights(tmp_path, tmp_path / "out.zarr")
    nights.run(0)
    loader = dataloader(nights.store, batch_size=2, num_workers=workers)
    for night in (1, 2):
        assert rows(loader) == [0, 1, 2, 3]
        gc.collect()
        nights.run(night, **LATEST_ONLY)
    assert rows(loader) == [0, 1, 2, 3]


@with_servers
def test_on_s3_another_process_holds_its_version_until_it_exits(tmp_path, prefix):
    nights = Nights(tmp_path, f"{prefix.location}/out.zarr")
    first = nights.run(0).version
    code = "import sys, batchloom; loader = batchloom.open(sys.argv[1]).loader(batch_size=2); print(); input()"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", code, nights.store], **pipes) as reader:
        reader.stdout.readline()
        last = nights.run(1, **LATEST_ONLY).version
        assert nights.listed == [first, last]
        assert reader.communicate(b"\n")[1] == b""
    assert not [name for name in prefix.sizes() if "reader-" in name]
    nights.run(1, **LATEST_ONLY)
    assert (nights.listed, batchloom.load_transform(f"{nights.store}@{first}").version) == ([last], first)


def _open_and_die(store):
    _ = batchloom.open(store).loader(batch_size=2)
    os._exit(0)


@pytest.mark.slow
def test_the_hold_of_a_dead_process_ends_at_once(tmp_path):
    nights = Nights(tmp_path, tmp_path / "out.zarr")
    first = nights.run(0).version
    reader = multiprocessing.get_context("spawn").Process(target=_open_and_die, args=(nights.store,))
    reader.start()
    reader.join()
    assert list(nights.store.rglob("reader-*"))
    nights.run(1, **LATEST_ONLY)
    assert not (nights.store / first).exists()


def test_a_hold_lapses_unless_it_is_renewed_and_brings_no_deleted_store_back(tmp_path, monkeypatch):
    nights = Nights(tmp_path, tmp_path / "out.zarr")
    version = open_folder(nights.store) / nights.run(0).version
    hold = readers.hold_for_reading(version)
    later = time.time() + readers.HOLD_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not readers.is_being_read(version)
    hold.renew()
    assert readers.is_being_read(version)
    shutil.rmtree(nights.store)
    hold.renew()
    assert not nights.store.exists()


def test_a_reader_that_may_not_write_still_reads(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    store = Nights(tmp_path, tmp_path / "out.zarr").run(0).store
    monkeypatch.setattr(LocalFolder, "write", refuse)
    assert rows(batchloom.open(store).loader(batch_size=2)) == [0, 1, 2, 3]


@pytest.mark.parametrize("forecast", [False, True])
@pytest.mark.slow
def test_the_transform_of_a_pruned_version_is_there_until_clean(nights, tmp_path, forecast):
    write_csv(tmp_path / "shops.csv", shop=["a", "b"], size=[3, 4])
    tables = {
        "source": {"path": tmp_path / "in.csv", "target": "sold", "features": ["sold", "size", "kind"]},
        "preprocess": [{"join": str(tmp_path / "shops.csv"), "on": "shop"}],
        "columns": {"kind": {"encode": "codes"}},
        "normalize": {},
        "output": {"path": str(nights.store), **LATEST_ONLY},
    }
    if forecast:
        tables["source"] |= {"series": "shop", "time": "day"}
        tables["window"] = {"length": 2}
    else:
        tables["source"]["features"].remove("sold")

    def night(scale):
        steps = np.arange(20)
        write_csv(tmp_path / "in.csv", day=steps // 2, shop="ab" * 10, sold=steps * scale, kind="uvwxy" * 4)
        return run(tmp_path, **tables).result.version

    def saved(transform):
        transform.save(path := tmp_path / "saved@1.json")
        assert batchloom.load_transform(path).version == transform.version
        return path.read_text()

    first = night(1)
    expected = saved(batchloom.open(nights.store).transform)
    assert saved(batchloom.load_transform(f"{nights.store}@{first}")) == expected
    last = night(2)
    assert nights.listed == [last]
    assert saved(batchloom.load_transform(f"{nights.store}@{first}")) == expected
    batchloom.tag(nights.store, "prod")
    assert {batchloom.load_transform(f"{nights.store}{end}").version for end in ("", "@prod")} == {last}

    assert clean(pipeline_in(tmp_path, **tables)).transforms == 1
    assert open_folder(nights.store).children() == [last, "zarr.json"]
    with pytest.raises(batchloom.InputError, match=f'has no version "{first}"'):
        batchloom.load_transform(f"{nights.store}@{first}")
