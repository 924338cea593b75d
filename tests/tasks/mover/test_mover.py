import os
import tracemalloc
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.stretches import Stretch
from batchloom.storage.cache.matrix import Matrix, MatrixPiece
from batchloom.storage.fs import open_folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Sizes
from batchloom.tasks.mover import move, scatter
from batchloom.tasks.mover.chunks import Means, Place, dense_chunks
from batchloom.tasks.mover.rows import Derived, windows_of, with_zeros
from batchloom.tasks.runtime.executor import Executor
from tests.support import run, write_csv

RNG = np.random.default_rng(0)


class Move:
    def __init__(
        self, tmp_path, rows, ids, memory, threads=2, fan_out=256, chunk_bytes=2_000, mappable=0, compressed=False
    ):
        folder, self.steps, self.rows, self.ids = open_folder(tmp_path), Counter(), rows, ids
        self.source = Draft(folder, chunk_bytes * 3 // 2).array(
            "in", rows.shape, rows.dtype, "zstd" if compressed else "none"
        )
        self.source.write(rows)
        self.output = Draft(folder, chunk_bytes).array("out", (len(ids), *rows.shape[1:]), rows.dtype)
        executor = Executor(threads, memory, lambda step, done, total: self.steps.update([step] * (done == 0)))
        sizes = Sizes(chunk_bytes=chunk_bytes, fan_out=fan_out)
        self.means = Means(executor, folder / "scratch", sizes.chunk_bytes, sizes.fan_out, mappable)

    def run(self, resume=False):
        self.reused = move(self.means, self.source, dense_chunks(self.output, self.ids), resume)

    def check(self):
        np.testing.assert_array_equal(self.output.read(), self.rows[self.ids])
        assert self.means.scratch.sizes() == {}


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    ("memory", "mappable", "compressed", "fan_out", "way"),
    [
        (27_000, 10**6, False, 256, "mapped"),
        (10**7, 0, False, 256, "read"),
        (10**7, 10**6, True, 256, "read"),
        (27_000, 10**6, True, 256, "scattered"),
        (27_000, 0, False, 256, "scattered"),
        (27_000, 0, False, 7, "scattered twice"),
    ],
)
@pytest.mark.usefixtures("with_and_without_loops")
def test_rows_arrive_in_their_planned_order_by_every_way(tmp_path, memory, mappable, compressed, fan_out, way, repeats):
    ids = RNG.integers(0, 2000, 3000) if repeats else RNG.permutation(3000)
    job = Move(tmp_path, RNG.random((3000, 7)), ids, memory, 2, fan_out, mappable=mappable, compressed=compressed)
    with mock.patch.object(scatter, "scatter_pass", wraps=scatter.scatter_pass) as scatter_pass:
        job.run()
    job.check()
    assert (job.steps["mapping"], job.steps["reading"]) == (way == "mapped", way == "read")
    assert scatter_pass.call_count == {"scattered": 1, "scattered twice": 2}.get(way, 0)


def _stored(tmp_path, name, values):
    array = Draft(open_folder(tmp_path), 3000).array(name, values.shape, values.dtype)
    array.write(values)
    return array


@pytest.mark.parametrize(
    ("memory", "mappable"), [(27_000, 10**7), (10**7, 0), (27_000, 0)], ids=["mapped", "read", "scattered"]
)
@pytest.mark.parametrize("kind", ["side by side", "changed in place", "windows", "with zeros"])
def test_every_kind_of_source_gives_the_same_rows_by_every_way(tmp_path, memory, mappable, kind):
    whole = RNG.integers(0, 100, (900, 4)).astype(float)
    # The blocks hold their columns in other orders and types, and the last column has blocks of its own.
    pieces = [
        MatrixPiece(0, _stored(tmp_path, "a", whole[:300, :3].astype("i1")), (Stretch(0, 0, 3),)),
        MatrixPiece(300, _stored(tmp_path, "b", whole[300:500, [2, 2, 0, 1]]), (Stretch(0, 2, 2), Stretch(2, 0, 1))),
        MatrixPiece(500, _stored(tmp_path, "c", whole[500:, :3].astype("i1")), (Stretch(0, 0, 3),)),
        *(
            MatrixPiece(at, _stored(tmp_path, f"d{at}", whole[at : at + 450, 3:]), (Stretch(3, 0, 1),))
            for at in (0, 450)
        ),
    ]
    matrix, first = Matrix(pieces, whole.shape), _stored(tmp_path, "first", whole[:, :1])
    source, expected = {
        "side by side": (matrix, whole),
        "changed in place": (Derived(lambda a, b: np.add(a, b, out=a), matrix, first), whole + whole[:, :1]),
        "windows": (windows_of(matrix, 3, 2), np.stack([whole[:-4], whole[2:-2], whole[4:]], axis=1)),
        "with zeros": (with_zeros(matrix, (4,)), np.vstack([whole, np.zeros(4)])),
    }[kind]
    ids = np.concatenate([RNG.permutation(len(expected)), *[np.arange(len(expected))] * 2])
    job = Move(tmp_path, expected, ids, memory, mappable=mappable)
    move(job.means, source, dense_chunks(job.output, ids))
    job.check()
    assert (job.steps["mapping"] > 0, job.steps["reading"] > 0) == (mappable > 0, memory > 27_000)
    np.testing.assert_array_equal(source.read(290, len(expected)), expected[290:])


def test_a_flipped_bit_in_a_mapped_file_is_found_before_anything_is_written(tmp_path):
    job = Move(tmp_path, RNG.random((3000, 7)), RNG.permutation(3000), 27_000, mappable=10**6)
    content = bytearray((path := tmp_path / "in/c.7.0").read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedError, match=r"c\.7\.0 is damaged"):
        job.run()
    assert job.output.folder.sizes() == {}


def _after_the_first_chunk(monkeypatch, fault):
    write, faults = Place.write, [fault]

    def write_then_fail(place, rows):
        with suppress(IndexError):
            faults.pop()()
        return write(place, rows)

    monkeypatch.setattr(Place, "write", write_then_fail)


@pytest.mark.usefixtures("with_and_without_loops")
def test_a_mapped_file_that_is_cut_within_its_last_page_is_named_and_leaves_no_zeros(tmp_path, monkeypatch):
    job = Move(tmp_path, RNG.random((3000, 70)), RNG.permutation(3000), 10**6, chunk_bytes=20_000, mappable=10**7)
    _after_the_first_chunk(monkeypatch, lambda: os.truncate(tmp_path / "in/c.7.0", 29_000))
    with pytest.raises(DamagedError, match=r"c\.7\.0 is damaged: it was changed"):
        job.run()
    job.source.write(job.rows)
    job.run(resume=True)
    job.check()


def test_a_mapped_file_that_is_changed_in_place_is_named_and_leaves_no_wrong_chunk(tmp_path, monkeypatch):
    job = Move(tmp_path, RNG.random((3000, 7)), RNG.permutation(3000), 27_000, mappable=10**6)

    def overwrite():
        with (tmp_path / "in/c.7.0").open("r+b") as file:
            file.write(bytes(1000))

    os.utime(tmp_path / "in/c.7.0", (1, 1))  # a file system's clock may be coarse
    _after_the_first_chunk(monkeypatch, overwrite)
    with pytest.raises(DamagedError, match=r"c\.7\.0 is damaged: it was changed"):
        job.run()
    job.source.write(job.rows)
    job.run(resume=True)
    job.check()


def test_a_mapped_file_that_is_deleted_is_still_read(tmp_path, monkeypatch):
    job = Move(tmp_path, RNG.random((3000, 7)), RNG.permutation(3000), 27_000, mappable=10**6)
    _after_the_first_chunk(monkeypatch, job.source.folder.remove)
    job.run()
    job.check()


def test_large_chunks_of_a_store_arrive_whole_and_a_writers_error_is_raised(tmp_path, monkeypatch):
    job = Move(tmp_path, RNG.random((9001, 101)), RNG.permutation(9001), 10**8, chunk_bytes=700_000)
    job.output = replace(job.output, purpose="store")
    job.run()
    job.check()
    _after_the_first_chunk(monkeypatch, mock.Mock(side_effect=OSError("full")))
    with pytest.raises(OSError, match="full"):
        job.run()


def test_a_sequential_plan_is_not_scattered(tmp_path):
    job = Move(tmp_path, RNG.random((3000, 7)), np.arange(5, 3000, 2), memory=100_000)
    job.run()
    job.check()
    assert job.steps["scattering"] == 0


def test_block_edges_inside_chunks_on_many_threads_lose_and_mix_no_rows(tmp_path):
    job = Move(
        tmp_path, RNG.random((3001, 3, 2)), RNG.permutation(3001), memory=700_000 // 3, threads=8, chunk_bytes=999
    )
    job.run()
    job.check()


@pytest.mark.slow
@pytest.mark.parametrize("distinct_rows", [40_000, 400], ids=["shuffled", "oversampled a hundredfold"])
def test_memory_stays_within_the_budget(tmp_path, distinct_rows):
    budget = 8_000_000
    job = Move(
        tmp_path, RNG.random((distinct_rows, 100)), RNG.permutation(40_000) % distinct_rows, budget, chunk_bytes=100_000
    )
    job.run()  # so that imports are not counted
    tracemalloc.start()
    job.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    job.check()
    assert peak < budget + 40 * 40_000


def test_resuming_rewrites_only_the_chunks_that_are_absent_or_damaged(tmp_path, monkeypatch):
    job = Move(tmp_path, RNG.random((3000, 7)), RNG.permutation(3000), memory=100_000)
    job.run()
    (tmp_path / "out/c.3.0").unlink()
    (tmp_path / "out/c.9.0").write_bytes(b"cut short")
    written, write = [], LocalFolder.write

    def record(folder, name, *pieces, **options):
        written.extend([name] * folder.location.endswith("/out"))
        write(folder, name, *pieces, **options)

    monkeypatch.setattr(LocalFolder, "write", record)
    job.run(resume=True)
    job.check()
    assert sorted(written) == ["c.3.0", "c.9.0"]


def test_memory_stays_within_the_budget_where_little_is_kept_of_wide_mapped_rows(tmp_path):
    rows, budget = RNG.random((10_000, 400)), 4_000_000
    job = Move(tmp_path, rows, RNG.permutation(10_000), budget, chunk_bytes=50_000, mappable=10**8)
    output = Draft(open_folder(tmp_path), 50_000).array("narrow", (10_000,), rows.dtype)
    source = Derived(lambda taken: taken[:, 0].copy(), job.source)
    move(job.means, source, dense_chunks(output, job.ids))  # so that imports are not counted
    tracemalloc.start()
    move(job.means, source, dense_chunks(output, job.ids))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert job.steps["mapping"]
    assert peak < budget
    np.testing.assert_array_equal(output.read(), rows[job.ids, 0])


@pytest.mark.slow
def test_a_shuffled_dense_one_hot_is_never_copied_whole(tmp_path, monkeypatch):
    written, write = Counter(), LocalFolder.write

    def record(folder, name, *pieces, purpose="scratch"):
        written[purpose] += sum(map(len, pieces))
        write(folder, name, *pieces, purpose=purpose)

    path = write_csv(tmp_path / "a.csv", c=[f"c{value % 1000}" for value in range(50_000)])
    tables = {"source": {"path": path}, "columns": {"c": {"encode": "one-hot"}}, "shuffle": {}}
    monkeypatch.setattr(LocalFolder, "write", record)
    tracemalloc.start()
    published = run(tmp_path, run={"memory": "50MB"}, **tables)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert published.version["train/0/x"].nbytes == 200_000_000
    assert peak + written["scratch"] < 100_000_000
