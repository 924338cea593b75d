import os

import pytest

from batchloom.core.errors import BatchloomError
from batchloom.tasks.engine.events import Observer
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support import Published, pipeline_in, run, write_csv


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number in range(4):
        write_csv(folder / f"{number}.csv", a=[number, number + 10])
    return folder


def parsed(published):
    return published.stages["ingest"].blocks - published.stages["ingest"].blocks_reused


def test_a_new_changed_or_removed_file_costs_its_own_parsing_only(tmp_path, data):
    assert parsed(run(tmp_path, source={"path": data})) == 4
    write_csv(data / "4.csv", a=[4])
    assert parsed(run(tmp_path, source={"path": data})) == 1
    write_csv(data / "1.csv", a=[7, 17])
    assert parsed(run(tmp_path, source={"path": data})) == 1
    (data / "0.csv").unlink()
    published = run(tmp_path, source={"path": data})
    assert parsed(published) == 0
    assert published.x().ravel().tolist() == [7, 17, 2, 12, 3, 13, 4]


def test_a_touched_or_moved_file_costs_nothing_and_publishes_nothing(tmp_path, data):
    run(tmp_path, source={"path": data})
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "out.zarr").rglob("*")}
    os.utime(data / "1.csv", (5, 5))
    (data / "3.csv").rename(data / "30.csv")
    published = run(tmp_path, source={"path": data.rename(tmp_path / "moved")})
    assert (published.computed, published.result.change) == ([], None)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "out.zarr").rglob("*")} == before


def test_a_file_that_moves_to_another_place_in_the_order_is_not_parsed_again(tmp_path, data):
    run(tmp_path, source={"path": data})
    (data / "0.csv").rename(data / "9.csv")
    published = run(tmp_path, source={"path": data})
    assert (parsed(published), published.x().ravel().tolist()[-2:]) == (0, [0, 10])


class Edit(Observer):
    def __init__(self, path, step, contents):
        self.path, self.step, self.contents = path, step, list(contents)

    def progressed(self, stage, step, done, total):
        if (step, done) == (self.step, 0) and self.contents:
            write_csv(self.path, a=self.contents.pop(0))


@pytest.mark.parametrize("step", ["hashing", "scanning", "parsing"])
@pytest.mark.slow
def test_a_file_that_changes_while_it_is_read_is_read_again(tmp_path, data, step):
    observer = Edit(data / "3.csv", step, [[5, 6, 7]])
    published = Published(run_untracked(Runner(pipeline_in(tmp_path, source={"path": data}), observers=[observer])))
    assert (published.stages["ingest"].attempts, published.x().ravel().tolist()[-3:]) == (2, [5, 6, 7])


def test_a_joined_table_that_is_replaced_during_a_run_is_read_by_the_next_attempt(tmp_path, data):
    joined = write_csv(tmp_path / "joined.csv", a=[0], b=[5])

    class Replace(Observer):
        def started(self, stage, attempt):
            if (stage, attempt) == ("preprocess", 1):
                write_csv(joined, a=[0], b=[50])

    pipeline = pipeline_in(tmp_path, source={"path": data}, preprocess=[{"join": joined, "on": "a"}])
    published = Published(run_untracked(Runner(pipeline, observers=[Replace()])))
    assert (published.stages["preprocess"].attempts, published.x()[0].tolist()) == (2, [0, 50])


def test_what_was_read_from_a_changing_file_is_never_taken_for_its_old_content(tmp_path, data):
    first = run(tmp_path, source={"path": data}).x()
    pipeline = pipeline_in(tmp_path, source={"path": data}, run={"retries": 0})
    with pytest.raises(BatchloomError, match=r"3\.csv changed while it was being read"):
        run_untracked(Runner(pipeline, ["ingest"], [Edit(data / "3.csv", "parsing", [[8, 18]])]))
    write_csv(data / "3.csv", a=[3, 13])
    assert (run(tmp_path, force=["catalog"], source={"path": data}).x() == first).all()
