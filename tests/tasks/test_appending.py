"""An append writes only what it adds, and versions that share chunks do each other no harm."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import batchloom
from batchloom.tasks.engine.housekeeping import clean
from batchloom.tasks.engine.runner import Runner, run_untracked
from batchloom.tasks.source.survey import Sizes
from batchloom.tasks.stages.write.chunking import chunk_length
from tests.support import pipeline_in, run
from tests.support.servers import with_servers

SMALL = Sizes(block_bytes=100_000, chunk_bytes=4096)
ROWS = 8000
FIT = {"fit": {"from": "previous"}, "normalize": {}, "output": {"codec": "none"}}
TABLE = {"label": "kind", "target": "y", "time": "step"}
KINDS = {
    "dense": (
        TABLE,
        {"holdout": {"test": 0.2, "by": "label"}, "partition": {"workers": 2, "scheme": "disjoint-round-robin"}},
    ),
    "fields": (TABLE | {"carry": "a", "weight": "y"}, {"columns": {"b": {"encode": "hash", "buckets": 99}}}),
    "sparse": (TABLE, {"compress": {}}),
    "zstd": (TABLE, {"output": {"codec": "zstd"}}),
    "timeline": (TABLE, {"window": {"length": 4, "target_length": 2}}),
    "windows": (TABLE, {"window": {"length": 4, "materialize": True}}),
}


def grow(folder, start, stop):
    rng = np.random.default_rng(start)
    with open(folder / "in.csv", "a") as file:
        file.write("step,a,b,c,y,kind\n" * (start == 0))
        for step, (a, b, c, y) in enumerate(rng.random((stop - start, 4)).round(4), start):
            file.write(f"{step},{a},{b},{c},{y},k{step % 3}\n")


def night(folder, start, stop, source=TABLE, force=(), **tables):
    grow(folder, start, stop)
    return run(folder, SMALL, force, source=source | {"path": folder / "in.csv"}, **FIT | tables)


def chunks(published):
    return sorted(Path(published.result.store, published.result.version).rglob("c.*"))


def share_written(published):
    sizes = [(chunk.stat().st_size, chunk.stat().st_nlink == 1) for chunk in chunks(published)]
    return sum(size for size, is_own in sizes if is_own) / sum(size for size, _ in sizes)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "tables"), KINDS.values(), ids=KINDS)
def test_one_percent_more_rows_write_little_and_give_what_writing_all_gives(tmp_path, source, tables):
    first = night(tmp_path, 0, ROWS, source, **tables)
    shutil.copytree(first.result.store, tmp_path / "apart" / "out.zarr")
    second = night(tmp_path, ROWS, ROWS + ROWS // 100, source, **tables)
    assert share_written(second) < 0.15
    assert second.stages["write"].blocks_reused > 0.7 * second.stages["write"].blocks
    whole = run(tmp_path / "apart", SMALL, ["write"], source=source | {"path": tmp_path / "in.csv"}, **FIT | tables)
    assert (share_written(whole), whole.arrays()) == (1, second.arrays())


@pytest.mark.parametrize("damage", [lambda old: b"\xff\xff" + old[2:], lambda old: old[:-1], None])
def test_a_damaged_chunk_is_not_carried_forward(tmp_path, damage):
    first = night(tmp_path, 0, ROWS)
    x, chunk = first.x(), Path(first.result.store, first.result.version, "train/0/x/c.3.0")
    chunk.write_bytes(damage(chunk.read_bytes())) if damage else chunk.unlink()
    second = night(tmp_path, ROWS, ROWS + 1)
    assert (second.x()[:ROWS] == x).all()
    assert share_written(second) < 0.15


def test_an_edit_of_one_old_value_reaches_the_new_version_and_not_the_old(tmp_path):
    first, path = night(tmp_path, 0, ROWS), tmp_path / "in.csv"
    x = first.x()
    path.write_text(path.read_text().replace("\n1234,0.", "\n1234,9."))
    second = night(tmp_path, ROWS, ROWS + 1)
    assert np.argwhere(second.x()[:ROWS] != x).tolist() == [[1234, 0]]
    assert (first.x() == x).all()


def test_folds_are_checked_once_and_share_their_chunks_too(tmp_path):
    tables = {"fit": None, "normalize": None, "holdout": {"folds": 2}, "check": {"max_shift": 9}}
    night(tmp_path, 0, ROWS, **tables)
    path = tmp_path / "in.csv"
    path.write_text(path.read_text().replace("\n1234,0.", "\n1234,1."))
    second = run(tmp_path, SMALL, source=TABLE | {"path": path}, **FIT | tables)
    assert [name for name in second.stages if "check" in name] == ["check"]
    assert (second.result.change.new_rows.rows, share_written(second) < 0.15) == (1, True)


def test_pruning_a_version_leaves_the_next_whole_and_counts_only_the_bytes_that_it_frees(tmp_path):
    first, second = night(tmp_path, 0, ROWS), night(tmp_path, ROWS, ROWS + 1)
    arrays, size = second.arrays(), first.attrs["manifest"]["bytes"]
    source, output = TABLE | {"path": tmp_path / "in.csv"}, {"codec": "none", "keep": 1, "keep_for": "0s"}
    freed = clean(pipeline_in(tmp_path, source=source, **FIT | {"output": output}), SMALL)
    assert freed.versions == [first.result.version]
    assert freed.store_bytes < 0.2 * size
    assert second.arrays() == arrays


@with_servers
def test_on_s3_the_server_copies_the_unchanged_chunks(s3, prefix, tmp_path):
    output = {"path": f"{prefix}/out.zarr", "codec": "none"}
    x = night(tmp_path, 0, 600, output=output).x()
    grow(tmp_path, 600, 606)
    s3.requests.clear()
    result = run_untracked(
        Runner(
            pipeline_in(tmp_path, source=TABLE | {"path": tmp_path / "in.csv"}, **FIT | {"output": output}), sizes=SMALL
        )
    )
    assert not [each for each in s3.requests if each.method == "GET" and "/x/c.3." in each.path]
    assert result.stages[-1].blocks_reused > 0.7 * result.stages[-1].blocks
    assert (next(iter(batchloom.open(output["path"]).loader(batch_size=600, shuffle=False)))["x"] == x).all()


def test_a_fixed_length_changes_only_when_the_array_has_quadrupled_and_pads_little():
    rows = np.unique(np.geomspace(2**14 + 1, 2**36, 500).astype(int)).tolist()
    lengths = [chunk_length((count, 16), np.float32, 1 << 20) for count in rows]
    assert sorted(set(lengths)) == [2**10, 2**12, 2**14, 2**16, 2**18]
    assert lengths == sorted(lengths)
    assert all(length <= count / 16 for count, length in zip(rows, lengths, strict=True))
