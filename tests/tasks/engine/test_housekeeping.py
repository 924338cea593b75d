import json
import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from batchloom.cli import main
from batchloom.storage.fs import open_folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.sources.spool import spool
from batchloom.storage.versions import Store
from batchloom.tasks.engine.events import Observer
from batchloom.tasks.engine.housekeeping import clean
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support import TINY, Published, pipeline_in, run, write_csv
from tests.support.servers import with_servers

HOUR, DAY = 3600, 86400
LATEST_ONLY = {"keep": 1, "keep_for": "0s"}


def table(path, seed, rows=40):
    random = np.random.default_rng(seed)
    return write_csv(path, a=random.integers(1000, 9999, rows), y=["p", "q"] * (rows // 2))


def source(folder, seed=0):
    return {"path": table(folder / "in.csv", seed), "label": "y"}


def run_at(moment, folder, **tables):
    return Published(run_untracked(Runner(pipeline_in(folder, **tables), clock=lambda: moment)))


def listed(folder):
    return [entry["version"] for entry in zarr.open_group(folder / "out.zarr", mode="r").attrs["history"]]


def on_disk(folder):
    return {path.name for path in (folder / "out.zarr").iterdir()} - {"zarr.json", "pruned"}


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def entries(folder, kind):
    return {path.name for path in (folder / ".batchloom" / kind).glob("*")}


@pytest.mark.slow
def test_thirty_nights_with_a_changed_file_leave_the_cache_and_the_store_bounded(tmp_path):
    (data := tmp_path / "data").mkdir()
    for number in range(3):
        table(data / f"{number}.csv", 100 + number)
    tables = {"source": {"path": data, "label": "y"}, "holdout": {"test": 0.2}, "normalize": {}, "balance": {}}
    versions, counts, sizes = [], [], []
    for night in range(30):
        table(data / f"{night % 3}.csv", night)
        published = run_at(time.time() + night * DAY, tmp_path, **tables)
        assert published.stages["ingest"].blocks_reused == (2 if night else 0)
        versions.append(published.result.version)
        held = files(tmp_path / "out.zarr") | files(tmp_path / ".batchloom")
        held = {path: size for path, size in held.items() if "pruned" not in path.parts}  # transforms, until `clean`
        counts.append(sum("fingerprints" not in path.parts for path in held))
        sizes.append(sum(held.values()))

    assert listed(tmp_path) == versions[-3:]
    assert on_disk(tmp_path) == set(versions[-3:])
    assert set(counts[3:]) == {counts[3]}
    assert max(sizes[3:]) < 1.05 * sizes[3]
    assert len(entries(tmp_path, "ingest")) == 5


def test_a_version_is_kept_while_it_was_the_latest_within_keep_for(tmp_path):
    tables = {"source": source(tmp_path), "shuffle": {}, "output": {"keep": 1, "keep_for": "2h"}}
    first = run_at(0, tmp_path, seed=1, **tables).result.version
    second = run_at(10 * HOUR, tmp_path, seed=2, **tables).result.version
    third = run_at(11 * HOUR, tmp_path, seed=3, **tables).result.version
    assert listed(tmp_path) == [first, second, third]
    assert run_at(12.5 * HOUR, tmp_path, seed=3, **tables).computed == []
    assert listed(tmp_path) == [second, third]
    assert on_disk(tmp_path) == {second, third}


def test_keep_and_keep_for_change_no_key(tmp_path):
    run(tmp_path, source=source(tmp_path))
    assert run(tmp_path, source=source(tmp_path), output=LATEST_ONLY).computed == []


def test_a_setting_changed_and_changed_back_computes_nothing(tmp_path):
    tables = {"source": source(tmp_path), "output": {"keep": 2, "keep_for": "0s"}}
    first = run(tmp_path, normalize={}, **tables)
    run(tmp_path, normalize={"method": "minmax"}, **tables)
    again = run(tmp_path, normalize={}, **tables)
    assert (again.computed, listed(tmp_path)[-1]) == ([], first.result.version)


def test_neither_a_run_nor_clean_removes_what_another_pipeline_needs(tmp_path):
    other = {"source": {"path": table(tmp_path / "other.csv", 9), "label": "y"}, "output": {"path": tmp_path / "o"}}
    run(tmp_path, **other)
    for seed in range(3):
        run_at(time.time() + 30 * DAY, tmp_path, source=source(tmp_path, seed), output=LATEST_ONLY)
    clean(pipeline_in(tmp_path, source=source(tmp_path, 2)))
    assert len(entries(tmp_path, "ingest")) == 2
    assert run(tmp_path, **other).computed == []


def test_the_entries_of_a_deleted_output_go_after_a_week(tmp_path):
    run_at(0, tmp_path, source=source(tmp_path, 9), output={"path": tmp_path / "dated.zarr"})
    open_folder(tmp_path / "dated.zarr").remove()
    run_at(6 * DAY, tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY)
    assert len(entries(tmp_path, "ingest")) == 2
    run_at(8 * DAY, tmp_path, source=source(tmp_path, 2), output=LATEST_ONLY)
    assert len(entries(tmp_path, "ingest")) == 1


def test_nights_that_fail_do_not_pile_up_either(tmp_path):
    run(tmp_path, source=source(tmp_path))
    for night in range(1, 5):
        with pytest.raises(Exception, match="not a class"):
            run(tmp_path, source=source(tmp_path, night), balance={"mix": {"absent": 1}})
    assert len(entries(tmp_path, "ingest")) == 2
    assert run(tmp_path, source=source(tmp_path)).computed == []


def test_the_fingerprint_of_a_file_that_is_gone_is_removed(tmp_path, shared_data):
    for name in ("winequality-red.csv", "iris.csv"):
        run(tmp_path, source={"path": shared_data / name, "features": [0]}, output=LATEST_ONLY)
    assert len(entries(tmp_path, "fingerprints")) == 1


def test_data_from_python_goes_with_its_version_and_is_spared_while_it_arrives(tmp_path):
    def spooled(seed):
        data = np.random.default_rng(seed).random((5, 2))
        return spool(data, pipeline_in(tmp_path).source, open_folder(tmp_path / ".batchloom")).source

    arriving, forgotten = spooled(8).path[0], spooled(9).path[0]
    os.utime(forgotten, (0, 0))
    for seed in range(3):
        run(tmp_path, source=(last := spooled(seed)), output=LATEST_ONLY)
    assert entries(tmp_path, "data") == {Path(arriving).name, Path(last.path[0]).name}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_metadata_that_a_user_has_consolidated_hides_no_later_version(tmp_path):
    first = run(tmp_path, source=source(tmp_path)).result
    zarr.consolidate_metadata(first.store, first.version)
    zarr.consolidate_metadata(first.store)
    assert run(tmp_path, source=source(tmp_path)).computed == []
    second = run(tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY).result
    assert set(zarr.open_group(first.store, mode="r")) == {second.version, "pruned"}


def test_nothing_that_batchloom_did_not_write_is_removed_or_changed(tmp_path):
    first = run(tmp_path, source=source(tmp_path)).result.version
    cache, store, key = tmp_path / ".batchloom", tmp_path / "out.zarr", "0" * 32
    (entry,) = (cache / "catalog").iterdir()
    mine = [
        *(cache / name for name in (".gitignore", "notes.txt", "data/raw.npz", "ingest/mine/zarr.json", "window")),
        *(cache / name for name in ("scratch/todo", f"scratch/{key}/todo", f"shuffle/{key}/a.csv", f"holdout/{key}")),
        entry / "why.txt",
        *(store / name for name in ("README", "0123456789ab/zarr.json", f"{first}/model.pt", f"{first}/mine/c.0")),
    ]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    zarr.open_group(store, mode="r+").attrs["owner"] = "me"

    published = run(tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY)
    clean(pipeline_in(tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY))
    assert published.warnings == ""
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert zarr.open_group(store, mode="r").attrs["owner"] == "me"
    assert set(files(store / first)) | set(files(entry)) <= set(mine)


def test_a_folder_of_the_users_data_is_not_marked_as_a_cache(tmp_path):
    (data := tmp_path / ".batchloom" / "data").mkdir(parents=True)
    run(tmp_path, source={"path": table(data / "in.csv", 0), "label": "y"})
    assert not (tmp_path / ".batchloom" / ".gitignore").exists()


class Meanwhile(Observer):
    def __init__(self, action):
        self.action = action

    def started(self, stage, attempt):
        self.action()

    def progressed(self, stage, step, done, total):
        if done == total // 2:
            self.action()


@pytest.mark.parametrize("remote", [False, True])
def test_clean_during_a_run_takes_nothing_from_it(tmp_path, remote):
    places = (
        {"output": {"path": f"memory:/{tmp_path}/out"}, "run": {"cache": f"memory:/{tmp_path}/c"}} if remote else {}
    )
    tables = {"source": source(tmp_path), "shuffle": {}, "normalize": {}}
    rival = pipeline_in(tmp_path, source={"path": table(tmp_path / "other.csv", 1), "label": "y"}, **places)
    freed = []
    observer = Meanwhile(lambda: freed.append(clean(rival)))
    result = run_untracked(Runner(pipeline_in(tmp_path, **tables, **places), observers=[observer], sizes=TINY))

    assert len(freed) > len(result.stages)
    assert not any(each.entries or each.versions for each in freed)
    assert (result.warnings, {stage.attempts for stage in result.stages}) == ([], {1})
    assert Store(open_folder(result.store)).open().is_sound()


@with_servers
def test_versions_and_entries_are_pruned_on_object_storage_too(tmp_path, prefix):
    base, mine = prefix.location, f"c/ingest/{'0' * 32}/notes.txt"
    prefix.write(mine, b"mine")
    for seed in range(2):
        output = {"path": f"{base}/out", **LATEST_ONLY}
        pipeline = pipeline_in(tmp_path, source=source(tmp_path, seed), output=output, run={"cache": f"{base}/c"})
        result = run_untracked(Runner(pipeline))
    assert open_folder(f"{base}/out").children() == [result.version, "pruned", "zarr.json"]
    assert len(open_folder(f"{base}/c/ingest").children()) == 2
    assert (result.warnings, prefix.read(mine)) == ([], b"mine")


def test_runs_at_once_that_prune_each_others_versions_all_end_well(tmp_path):
    tables = {"source": source(tmp_path), "shuffle": {}, "output": LATEST_ONLY, "run": {"retries": 0}}

    def nights(seeds):
        pipelines = [pipeline_in(tmp_path, seed=seed, **tables) for seed in seeds]
        return [(run_untracked(Runner(pipeline)).warnings, clean(pipeline))[0] for pipeline in pipelines]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(nights, [(1, 2, 1), (2, 1, 3), (1, 3, 2)])) == [[[]] * 3] * 3
    clean(pipeline_in(tmp_path, **tables))
    assert on_disk(tmp_path) == set(listed(tmp_path))
    assert Store(open_folder(tmp_path / "out.zarr")).open().is_sound()


KILLED_IN_WRITE = """
import os, sys
from pathlib import Path
from batchloom.tasks.engine.events import Observer
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support import TINY, pipeline_in

class Kill(Observer):
    def progressed(self, stage, step, done, total):
        if step == "writing" and done == 1:
            os.kill(os.getpid(), 9)

folder = Path(sys.argv[1])
pipeline = pipeline_in(folder, source={"path": folder / "in.csv", "label": "y"}, run={"memory": "2kB"})
run_untracked(Runner(pipeline, observers=[Kill()], sizes=TINY))
"""


@pytest.mark.slow
def test_what_a_killed_run_left_is_kept_for_its_rerun_and_removed_once_the_source_moves_on(tmp_path):
    tables = {"source": {"path": table(tmp_path / "in.csv", 0, rows=400), "label": "y"}}
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_WRITE, tmp_path], cwd=Path(__file__).parents[3])
    assert killed.returncode == -signal.SIGKILL
    assert entries(tmp_path, "scratch")
    (unfinished,) = on_disk(tmp_path)

    clean(pipeline_in(tmp_path, **tables), TINY)
    assert (on_disk(tmp_path), entries(tmp_path, "scratch")) == ({unfinished}, set())
    assert len(entries(tmp_path, "ingest")) == 1

    version = run(tmp_path, source=source(tmp_path, 1)).result.version
    assert on_disk(tmp_path) == {version}
    assert len(entries(tmp_path, "ingest")) == 1


def test_a_finished_run_leaves_a_plain_root_and_no_lease(tmp_path):
    run(tmp_path, source=source(tmp_path))
    (tmp_path / "out.zarr" / "zarr.json.unfinished.0badf00d.unfinished").write_text("{")
    version = run(tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY).result.version
    with warnings.catch_warnings(action="error"):
        root = zarr.open_group(tmp_path / "out.zarr", mode="r")
        assert set(root) == {version, "pruned"}
    assert set(root.attrs) == {"batchloom_format", "latest", "history"}
    assert json.loads((tmp_path / ".batchloom" / "batchloom-leases.json").read_text()) == {}


def test_a_version_that_is_lost_before_it_is_published_is_written_again(tmp_path, monkeypatch):
    replace_durably, lost = LocalFolder.replace_durably, []

    def lose_the_first_version(folder, name, content):
        replace_durably(folder, name, content)
        if b'"manifest"' in content and not lost:
            lost.append(folder.remove("train"))

    monkeypatch.setattr(LocalFolder, "replace_durably", lose_the_first_version)
    published = run(tmp_path, source=source(tmp_path))
    assert (published.stages["write"].attempts, len(published.x())) == (2, 40)


def test_a_failure_to_prune_is_a_warning_and_the_next_run_finishes_the_job(tmp_path, monkeypatch):
    first, remove = run(tmp_path, source=source(tmp_path)).result.version, LocalFolder.remove

    def refuse(folder, name=""):
        if first in folder.location:
            raise PermissionError("not yours")
        remove(folder, name)

    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "remove", refuse)
        second = run(tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY)
    assert "could not be removed: not yours" in second.warnings
    assert listed(tmp_path) == [second.result.version]
    run(tmp_path, source=source(tmp_path, 1), output=LATEST_ONLY)
    assert (on_disk(tmp_path), len(entries(tmp_path, "ingest"))) == ({second.result.version}, 1)


def test_clean_prunes_the_pipelines_own_version_if_another_is_the_latest(tmp_path):
    tables = {"source": source(tmp_path)}
    own, latest = (run(tmp_path, seed=seed, **tables).result.version for seed in (0, 1))
    assert clean(pipeline_in(tmp_path, output=LATEST_ONLY, **tables)).versions == [own]
    assert list(on_disk(tmp_path)) == [latest]


def test_the_clean_command_frees_what_only_older_versions_need(tmp_path):
    (file := tmp_path / "out.toml").write_text('[source]\npath = "in.csv"\nlabel = "y"\n')
    assert CliRunner().invoke(main, ["clean", str(file)]).output == "Nothing to free.\n"
    assert list(tmp_path.iterdir()) == [file]

    for seed in range(3):
        run(tmp_path, source=source(tmp_path, seed))
    assert "of the cache" in CliRunner().invoke(main, ["clean", str(file)]).output
    assert (len(entries(tmp_path, "ingest")), len(on_disk(tmp_path))) == (1, 3)
    assert run(tmp_path, source=source(tmp_path, 2)).computed == []

    (tmp_path / "in.csv").unlink()
    pruned = CliRunner().invoke(main, ["clean", str(file), "--set", "output.keep=1", "--set", "output.keep_for=0s"])
    assert "of the store: 2 versions" in pruned.output
    assert len(entries(tmp_path, "ingest")) == 1
