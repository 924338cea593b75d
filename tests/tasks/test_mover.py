import tracemalloc
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from batchloom.storage.fs import open_folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import Draft
from batchloom.tasks import mover
from batchloom.tasks.context import Sizes
from batchloom.tasks.mover import move
from batchloom.tasks.mover.buckets import Means
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import RowsOf
from batchloom.tasks.runtime.executor import Executor

RNG = np.random.default_rng(0)


class Move:
    def __init__(self, tmp_path, rows, ids, memory, threads=2, fan_out=256, chunk_bytes=2_000):
        folder, self.steps, self.rows, self.ids = open_folder(tmp_path), Counter(), rows, ids
        self.source = Draft(folder, chunk_bytes * 3 // 2).array("in", rows.shape, rows.dtype)
        self.source.write(rows)
        self.output = Draft(folder, chunk_bytes).array("out", (len(ids), *rows.shape[1:]), rows.dtype)
        executor = Executor(threads, memory, lambda step, done, total: self.steps.update([step] * (done == 0)))
        sizes = Sizes(chunk_bytes=chunk_bytes, fan_out=fan_out)
        self.means = Means(executor, folder / "scratch", sizes.chunk_bytes, sizes.fan_out)

    def run(self, resume=False):
        self.reused = move(self.means, RowsOf(self.source), dense_chunks(self.output, self.ids), resume)

    def check(self):
        np.testing.assert_array_equal(self.output.read(), self.rows[self.ids])
        assert self.means.scratch.sizes() == {}


@pytest.mark.parametrize(
    ("memory", "fan_out", "repeats", "sweeps", "passes"),
    [
        *[(10**7, 256, repeats, 1, 0) for repeats in (False, True)],
        (100_000, 256, False, 3, 0),
        (100_000, 256, True, 2, 0),
        (150_000, 256, True, 1, 0),  # the output would not fit, and its distinct rows do
        *[(27_000, 256, repeats, 0, 1) for repeats in (False, True)],
        *[(27_000, 7, repeats, 0, 2) for repeats in (False, True)],
    ],
)
def test_rows_arrive_in_their_planned_order_by_any_number_of_passes(tmp_path, memory, fan_out, repeats, sweeps, passes):
    ids = RNG.integers(0, 2000, 3000) if repeats else RNG.permutation(3000)
    job = Move(tmp_path, RNG.random((3000, 7)), ids, memory, fan_out=fan_out)
    with mock.patch.object(mover, "scatter_pass", wraps=mover.scatter_pass) as scatter_pass:
        job.run()
    job.check()
    assert (job.steps["reading"], scatter_pass.call_count) == (sweeps, passes)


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
