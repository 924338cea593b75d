import errno
import json
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from collections import Counter

import fsspec
import numpy as np
import pytest

import batchloom
from batchloom import BatchloomError, DamagedError, InputError
from batchloom.reading.loader import prefetch
from batchloom.storage.fs.local import LocalFolder
from batchloom.tasks.context import Sizes
from tests.reading import stores
from tests.reading.stores import cycle, flip_a_bit, path_in
from tests.support import run, write_csv


def rows_by_batch(batches):
    return [batch["row"].tolist() for batch in batches]


def rows_of(batches):
    return [row for rows in rows_by_batch(batches) for row in rows]


def on_ranks(data, world_size, subset="train", **options):
    return [list(data.loader(subset, rank=rank, world_size=world_size, **options)) for rank in range(world_size)]


@pytest.fixture
def chunks_read(monkeypatch):
    """The chunks of x, as they are read."""
    paths = []
    for method in ("read", "read_into"):
        original = getattr(LocalFolder, method)

        def noting(folder, name, *rest, original=original):
            if folder.location.endswith("/x"):
                paths.append(f"{folder}/{name}")
            return original(folder, name, *rest)

        monkeypatch.setattr(LocalFolder, method, noting)
    return paths


def test_an_epoch_holds_every_example_once_with_its_own_label_and_target(opened):
    data, published = opened("plain")
    batches, labels = list(data.loader(batch_size=37)), cycle(3500)
    assert sorted(rows_of(batches)) == published["train/0/row"].tolist()
    for batch in batches:
        assert batch["x"].tolist() == [[row, -row] for row in batch["row"]]
        assert batch["target"].tolist() == [row / 2 for row in batch["row"]]
        assert [data.classes[code] for code in batch["label"]] == [labels[row] for row in batch["row"]]


@pytest.mark.parametrize("drop_last", [False, True])
def test_no_batch_in_the_middle_of_an_epoch_is_short(opened, drop_last):
    data, published = opened("plain")
    loader = data.loader(batch_size=37, drop_last=drop_last)
    full, rest = divmod(len(published["train/0/row"]), 37)
    assert [len(rows) for rows in rows_by_batch(loader)] == [37] * full + [rest] * (not drop_last)
    assert len(loader) == full + (not drop_last)


def test_sparse_rows_come_as_csr_or_dense_on_request(opened):
    data, _ = opened("sparse")
    batches = list(data.loader(batch_size=64))
    assert sorted(rows_of(batches)) == list(range(900))
    for batch, dense in zip(batches, data.loader(batch_size=64, dense=True), strict=True):
        wanted = [[row + 1 if column < row % 5 else 0 for column in range(4)] for row in batch["row"]]
        assert batch["x"].format == "csr"
        assert batch["x"].toarray().tolist() == dense["x"].tolist() == wanted


@pytest.fixture(params=["with a disk", "without"])
def temporary_disk(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(tempfile, "TemporaryFile", no_room)


def no_room(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.filterwarnings("ignore:The windows lie over more")
@pytest.mark.parametrize("memory", ["1GB", "8kB", "1B"])
def test_windows_are_cut_from_the_timeline_whatever_the_memory(opened, memory, temporary_disk):
    data, published = opened("windows")
    batches = list(data.loader(batch_size=50, memory=memory))
    assert sorted(rows_of(batches)) == sorted(published["train/0/row"])
    assert rows_by_batch(batches) == rows_by_batch(data.loader(batch_size=50))
    for batch in (*batches, *data.loader("test", batch_size=50, memory=memory)):
        for x, target, row in zip(batch["x"], batch["target"], batch["row"], strict=True):
            assert x.tolist() == [[-past, past] for past in range(row - 9, row - 2, 2)]
            assert target.tolist() == [row, row + 2]


@pytest.mark.filterwarnings("error")
def test_scattered_windows_read_the_timeline_once_into_a_mapped_file_or_ask_for_the_memory(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((2000, 256), np.float32))
    tables = {"source": {"path": tmp_path / "x.npy"}, "window": {"length": 2}, "shuffle": {}}
    data = batchloom.open(run(tmp_path, Sizes(chunk_bytes=1 << 14), **tables).result.store)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", no_room)
        with pytest.warns(UserWarning, match=r"is slow\. Set TMPDIR") as told:
            slowly = list(data.loader(batch_size=16, memory="2MB"))
    (memory,) = [re.search('memory="(.*?)"', str(warning.message))[1] for warning in told]

    reads, read_into = Counter(), LocalFolder.read_into

    def counting(folder, name, buffers):
        reads[name] += folder.location.endswith("/timeline")
        return read_into(folder, name, buffers)

    monkeypatch.setattr(LocalFolder, "read_into", counting)
    np.testing.assert_equal(list(data.loader(batch_size=16, memory="2MB")), slowly)
    assert (max(reads.values()), reads.total()) == (1, 125)

    reads.clear()
    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    np.testing.assert_equal(list(data.loader(batch_size=16, memory=memory)), slowly)
    assert (memory, max(reads.values()), reads.total()) == ("5MB", 1, 125)


def test_the_ranks_of_a_machine_share_one_nameless_copy_of_a_mapped_timeline(opened, tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("other systems do not show a process's open files")
    data, published = opened("windows")
    options = {"batch_size": 9, "memory": "8kB", "world_size": 2}
    wanted = list(data.loader(rank=1, **options | {"memory": "1GB"}))
    code = (
        "import sys, batchloom;"
        f"batches = iter(batchloom.open(sys.argv[1]).loader(rank=0, **{options}));"
        "next(batches); print(flush=True); input()"
    )
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: pytest.fail("a second copy"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, published.result.store], **pipes) as other:
        other.stdout.readline()
        batches = iter(data.loader(rank=1, **options))
        first = next(batches)
        other.kill()
    np.testing.assert_equal([first, *batches], wanted)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize("name", ["plain", "balanced", "sparse", "windows"])
def test_the_number_of_threads_changes_no_batch(opened, monkeypatch, name, threads):
    data, options = opened(name)[0], {"batch_size": 12, "dense": True}
    wanted = list(data.loader(**options))
    monkeypatch.setattr(prefetch, "reading_threads", lambda world_size: threads)
    for memory in ("1GB", "20kB"):
        np.testing.assert_equal(list(data.loader(**options, memory=memory)), wanted)


@pytest.mark.parametrize(
    ("cores", "world_size", "here", "threads"), [(2, 1, "", 2), (16, 1, "", 15), (64, 32, "", 7), (64, 32, "16", 3)]
)
def test_the_ranks_of_a_machine_share_its_cores(monkeypatch, cores, world_size, here, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", here)
    assert prefetch.reading_threads(world_size) == threads


@pytest.mark.parametrize(("numbers", "memory"), [(1, "1GB"), (6, "1B")])
def test_x_is_read_about_once_beside_wider_codes(tmp_path, chunks_read, numbers, memory):
    """A long chunk of it is kept for the pools that it serves, and a short one need not be."""
    rows = np.arange(6000)
    columns = {f"up{number}": rows for number in range(numbers)} | {f"shop{number}": rows % 7 for number in range(12)}
    tables = {
        "source": {"path": write_csv(tmp_path / "rows.csv", **columns)},
        "columns": {"shop*": {"encode": "codes"}},
    }
    data = batchloom.open(run(tmp_path, Sizes(chunk_bytes=1920), **tables).result.store)
    chunks_read.clear()
    assert sorted(rows_of(data.loader(batch_size=32, memory=memory))) == rows.tolist()
    assert len(chunks_read) < 1.2 * len(set(chunks_read))


def test_batches_are_the_callers_to_keep_and_change(opened):
    loader = opened("plain")[0].loader(batch_size=16)
    wanted = rows_by_batch(loader)
    loader.set_epoch(0)
    for batch, rows in zip(loader, wanted, strict=True):
        assert batch["x"][:, 0].tolist() == batch["row"].tolist() == rows
        for values in batch.values():
            assert values.flags.owndata
            values[:] = -1


def test_the_order_is_fixed_by_seed_and_epoch_and_by_nothing_else(opened):
    data, published = opened("plain")
    orders = {(s, e): rows_of(data.loader(batch_size=50, seed=s, epoch=e)) for s in (0, 1) for e in (0, 1)}
    assert len({tuple(order) for order in orders.values()}) == 4
    again = pickle.loads(pickle.dumps(batchloom.open(published.result.store).loader(batch_size=50)))
    again.set_epoch(1)
    assert rows_of(again) == orders[0, 1]


@pytest.mark.parametrize("world_size", [1, 3])
def test_a_store_in_class_order_gives_batches_as_mixed_as_a_true_shuffle(tmp_path, world_size):
    labels = np.arange(20_000) // 2000
    data = batchloom.open(stores.table(tmp_path, labels, Sizes(chunk_bytes=1600)).result.store)

    def entropy(batches):
        shares = [np.unique(own, return_counts=True)[1] / len(own) for own in batches]
        return np.mean([-(own * np.log(own)).sum() for own in shares])

    true = entropy(np.split(np.random.default_rng(0).permutation(labels), 200))
    for batches in on_ranks(data, world_size, batch_size=100):
        assert entropy([batch["label"] for batch in batches]) > 0.95 * true
        assert np.mean(np.diff(rows_of(batches)) == 1) < 0.01


def test_held_out_sets_come_whole_and_in_order_unless_a_rank_is_given(opened):
    data, published = opened("balanced")
    rows = published["test/0/row"].tolist()
    assert len(rows) % 12
    assert rows_of(data.loader("test", epoch=3)) == rows_of(data.loader("test", world_size=3, batch_size=7)) == rows
    assert [row for batches in on_ranks(data, 3, "test") for row in rows_of(batches)] == rows
    assert rows_of(data.loader("test", drop_last=True, epoch=3)) == rows[: len(rows) // 12 * 12]


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("shuffle", [True, False])
def test_five_examples_on_two_ranks_take_equal_steps_and_each_sits_out_in_turn(opened, batch_size, shuffle):
    sat_out = []
    for epoch in range(5):
        first, second = on_ranks(opened("five")[0], 2, batch_size=batch_size, epoch=epoch, shuffle=shuffle)
        assert len(first) == len(second) == 2 // batch_size
        sat_out += set(range(5)) - set(rows_of(first + second))
    assert sorted(sat_out) == [0, 1, 2, 3, 4]


def test_with_as_many_ranks_as_workers_each_reads_its_own(opened):
    data, published = opened("workers")
    stored = published.workers("row")
    epochs = [on_ranks(data, 4, batch_size=3, epoch=epoch) for epoch in (0, 1)]
    assert {len(batches) for batches in epochs[0]} == {-(-min(map(len, stored)) // 3)}
    for rank, own in enumerate(stored):
        assert set(rows_of(epochs[0][rank] + epochs[1][rank])) == set(own)


@pytest.mark.parametrize("world_size", [1, 3, 4, 7])
def test_balanced_batches_keep_their_mix_and_go_to_one_rank_each(opened, world_size):
    data, published = opened("balanced")
    stored = Counter(np.concatenate(published.workers("row")).tolist())
    ranks = on_ranks(data, world_size)
    assert {len(batches) for batches in ranks} == {stored.total() // 12 // world_size}
    batches, labels = [batch for own in ranks for batch in own], cycle(700)
    for batch in batches:
        assert Counter(labels[row] for row in batch["row"]) == {"a": 6, "b": 3, "c": 3}
        assert batch["x"][:, 0].tolist() == batch["row"].tolist()
    assert Counter(rows_of(batches)) <= stored


def test_the_members_of_balanced_batches_change_from_epoch_to_epoch(opened):
    data, published = opened("balanced")
    first, second = ({frozenset(rows) for rows in rows_by_batch(data.loader(epoch=epoch))} for epoch in (0, 1))
    assert not first & second
    as_stored = data.loader(rank=2, world_size=4, shuffle=False)
    assert rows_by_batch(as_stored) == [rows.tolist() for rows in published.batches("row", worker=2)]


def test_the_workers_short_batches_come_last_or_are_dropped(opened):
    data, published = opened("proportional")
    stored = sorted((len(rows) for worker in range(4) for rows in published.batches("row", worker)), reverse=True)
    sizes = [len(rows) for rows in rows_by_batch(data.loader())]
    assert (sizes[:-4], sorted(sizes[-4:], reverse=True)) == (stored[:-4], stored[-4:])
    assert sorted(rows_of(data.loader())) == list(range(203))
    for world_size in (1, 4, 5):
        for batches in on_ranks(data, world_size, drop_last=True):
            assert [len(rows) for rows in rows_by_batch(batches)] == [14] * (12 // world_size)


@pytest.mark.parametrize("world_size", [1, 4, 5])
@pytest.mark.slow
def test_the_examples_of_dropped_batches_have_their_turn(opened, world_size):
    data, published = opened("proportional")
    mixes = {tuple(sorted(labels)) for worker in range(4) for labels in published.batches("label", worker)}
    seen = set()
    for epoch in range(20):
        batches = [batch for own in on_ranks(data, world_size, drop_last=True, epoch=epoch) for batch in own]
        assert {tuple(sorted(batch["label"])) for batch in batches} <= mixes
        assert len(set(rows_of(batches))) == len(rows_of(batches))
        seen.update(rows_of(batches))
    assert seen == set(range(203))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain", {"batch_size": 190}),
        ("plain", {"subset": "test", "batch_size": 90, "rank": 1, "world_size": 2}),
        ("balanced", {"rank": 1, "world_size": 3}),
        ("sparse", {"batch_size": 110, "drop_last": True}),
        ("windows", {"batch_size": 150}),
    ],
)
@pytest.mark.slow
def test_stopping_and_resuming_at_every_step_gives_the_same_stream(opened, name, options):
    data, _ = opened(name)
    wanted = [rows for epoch in (0, 1) for rows in rows_by_batch(data.loader(**options, epoch=epoch))]
    stream, state = [], data.loader(**options).state_dict()
    while state["epoch"] < 2:
        loader = data.loader(**options)
        loader.load_state_dict(json.loads(json.dumps(state)))
        loader.set_epoch(loader.epoch)
        if batch := next(iter(loader), None):
            stream.append(batch["row"].tolist())
        else:
            loader.set_epoch(loader.epoch + 1)
        state = loader.state_dict()
    assert stream == wanted


def test_a_resumed_epoch_runs_to_its_end_and_the_next_pass_is_the_next_epoch(opened):
    data, _ = opened("plain")
    loader, wanted = data.loader(batch_size=20), [rows_by_batch(data.loader(batch_size=20, epoch=e)) for e in (0, 1)]
    loader.load_state_dict(loader.state_dict() | {"step": 70})
    iter(loader)
    assert [rows_by_batch(loader) for _ in range(2)] == [wanted[0][70:], wanted[1]]


def test_each_pass_is_the_next_epoch_so_drop_last_leaves_no_example_out_for_good(opened):
    data, _ = opened("five")
    loader = data.loader(batch_size=3, drop_last=True)
    passes = [rows_of(loader) for _ in range(3)]
    assert passes == [rows_of(data.loader(batch_size=3, drop_last=True, epoch=epoch)) for epoch in range(3)]
    assert (set().union(*passes), loader.epoch) == (set(range(5)), 2)
    loader.set_epoch(2)
    assert rows_of(loader) == passes[2]


def test_a_rank_that_alone_looks_at_a_batch_stays_in_the_others_epoch(opened):
    data, _ = opened("plain")
    looking, other = (data.loader(batch_size=49, rank=rank, world_size=2) for rank in (0, 1))
    for _ in range(2):
        next(iter(looking))
        assert len(set(rows_of(looking) + rows_of(other))) == 2450
    assert len({tuple(next(iter(looking))["row"]) for _ in range(4)}) == 3


def test_a_chunk_is_read_about_once_and_resuming_reads_no_earlier_pool(tmp_path, chunks_read):
    loader = batchloom.open(stores.table(tmp_path, cycle(6400)).result.store).loader(batch_size=32)
    chunks_read.clear()
    list(loader)
    assert 128 <= len(chunks_read) <= 128 + 4
    loader.load_state_dict(loader.state_dict() | {"step": len(loader) - 1})
    chunks_read.clear()
    assert len(list(loader)) == 1
    assert len(chunks_read) <= 34


@pytest.mark.parametrize(
    "change", [{"batch_size": 3}, {"seed": 1}, {"shuffle": False}, {"drop_last": True}, {"world_size": 2, "rank": 0}]
)
def test_a_state_of_other_settings_is_refused(opened, change):
    data, _ = opened("five")
    with pytest.raises(InputError, match=f"saved with {next(iter(change))}"):
        data.loader(**{"batch_size": 2} | change).load_state_dict(data.loader(batch_size=2).state_dict())


def test_a_state_of_another_version_or_of_nothing_is_refused(opened):
    loader, other = (opened(name)[0].loader(batch_size=2) for name in ("five", "workers"))
    for state, cause in [(other.state_dict(), "Open the store with version="), ({}, "not the state")]:
        with pytest.raises(InputError, match=cause):
            loader.load_state_dict(state)
    with pytest.raises(InputError, match="from 0 to 3"):
        loader.load_state_dict(loader.state_dict() | {"step": 4})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("balanced", {"subset": "valid"}, 'Did you mean "validation"'),
        ("five", {"subset": "test"}, "Set holdout.test"),
        ("five", {}, "no batch size of its own"),
        ("five", {"batch_size": 0}, "batch_size is 0"),
        ("five", {"batch_size": 1, "rank": 0, "world_size": 6}, "too small to give 6 ranks"),
        ("five", {"batch_size": 6, "drop_last": True}, "drop_last=False"),
        ("balanced", {"batch_size": 5}, "would not keep their mix"),
        ("balanced", {"rank": 4, "world_size": 4}, "from 0 to 3"),
        ("balanced", {"rank": -1}, "rank is -1"),
        ("balanced", {"world_size": 4}, "there is no rank"),
        ("balanced", {"epoch": 1.5}, "epoch is 1.5"),
        ("balanced", {"memory": "lots"}, "a size such as"),
    ],
)
def test_bad_use_is_refused_at_once(opened, name, options, message):
    with pytest.raises(InputError, match=message):
        opened(name)[0].loader(**options)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.unlink()])
def test_a_damaged_chunk_is_an_error_and_the_epoch_resumes_once_it_is_mended(tmp_path, damage):
    published = stores.table(tmp_path, cycle(3200))
    loader = batchloom.open(published.result.store).loader(batch_size=32, shuffle=False)
    chunk = path_in(published, "train/0/x/c.60.0")
    sound, seen = chunk.read_bytes(), []
    damage(chunk)
    with pytest.raises(DamagedError, match=r"c\.60\.0 is .*\n.*--force write"):
        seen.extend(loader)
    chunk.write_bytes(sound)
    loader.load_state_dict(loader.state_dict())
    assert seen
    assert rows_of([*seen, *loader]) == list(range(3200))


def test_a_reader_stays_on_its_version_and_is_told_when_that_is_pruned(tmp_path):
    data = batchloom.open(stores.table(tmp_path, cycle(20)).result.store)
    newer = stores.table(tmp_path, cycle(30)).result
    assert batchloom.open(newer.store).version == newer.version
    for pinned in (data, batchloom.open(newer.store, version=data.version)):
        assert len(rows_of(pinned.loader(batch_size=8))) == 20
    stores.table(tmp_path, cycle(40), output={"keep": 1, "keep_for": "0s"})
    with pytest.raises(BatchloomError, match="was pruned"):
        list(data.loader(batch_size=8))


@pytest.mark.parametrize("name", ["balanced", "sparse", "windows"])
def test_a_remote_store_gives_the_same_batches(opened, name):
    data, published = opened(name)
    files, url = fsspec.filesystem("memory"), f"memory://loader-{name}.zarr"
    files.put(published.result.store, url, recursive=True)
    options = {"batch_size": 12, "dense": True}
    for there, here in zip(batchloom.open(url).loader(**options), data.loader(**options), strict=True):
        np.testing.assert_equal(there, here)
    files.rm(url, recursive=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The windows lie over more")
@pytest.mark.parametrize("window", [{}, {"window": {"length": 2}, "shuffle": {}}], ids=["rows", "windows"])
def test_memory_stays_far_below_the_size_of_the_store(tmp_path, window, temporary_disk):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((4000, 1024), np.float32))
    store = run(tmp_path, Sizes(chunk_bytes=1 << 15), source={"path": tmp_path / "x.npy"}, **window).result.store
    loader = batchloom.open(store).loader(batch_size=8, memory="2MB")
    tracemalloc.start()
    count = sum(len(batch["x"]) for batch in loader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    shutil.rmtree(store)
    assert count > 3990
    assert peak < 4000 * 1024 * 4 / 4


def test_an_abandoned_epoch_leaves_no_thread(opened):
    before = set(threading.enumerate())
    batches = iter(opened("plain")[0].loader(batch_size=8))
    next(batches)
    threads = [thread for thread in set(threading.enumerate()) - before if "loader" in thread.name]
    del batches
    for thread in threads:
        thread.join(60)
    assert {thread.is_alive() for thread in threads} == {False}


def test_reading_imports_neither_prefect_nor_dask(opened):
    code = (
        "import sys, batchloom; data = batchloom.open(sys.argv[1]); list(data.loader()); data.transform([[1, 2]]);"
        "print({'prefect', 'dask', 'distributed', 'torch'} & set(sys.modules))"
    )
    store = opened("balanced")[1].result.store
    assert subprocess.check_output([sys.executable, "-c", code, store], text=True) == "set()\n"


def test_a_versions_folder_is_not_taken_for_the_store(opened):
    data, published = opened("five")
    with pytest.raises(InputError, match=f"one version of a store.*\n.*name {data.version} as the version"):
        batchloom.open(f"{published.result.store}/{data.version}")
