"""What is cached, and what a change recomputes."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import zarr

import batchloom
from batchloom import InputError
from batchloom.storage.fs.local import LocalFolder
from tests.support import TINY, run, write_csv

STAGES = [
    "ingest",
    "catalog",
    "holdout",
    "split_by_label",
    "shuffle",
    "partition",
    "balance",
    "normalize",
    "compress",
    "write",
]


@pytest.fixture
def tables(labelled):
    return {
        "source": labelled(80, 20),
        "holdout": {"test": 0.2},
        "partition": {"workers": 2},
        "balance": {"batch_size": 8},
        "normalize": {},
        "compress": {},
    }


def test_the_same_pipeline_is_all_cached_from_a_new_process_and_folder_however_it_is_spelt(tmp_path, tables):
    first = run(tmp_path, **tables)
    assert first.computed == STAGES
    (tmp_path / "spelt.toml").write_text("""
        seed = 0
        compress = { threshold = 1e-11 }
        normalize = { target = false, method = "standard" }
        balance = { strategy = "oversample", batch_size = 8 }
        partition = { sizes = "even", scheme = "stratified", workers = 2 }
        shuffle = {}
        holdout = { by = "label", test = 0.2, validation = 0 }
        output = { path = "out.zarr", dtype = "float32", codec = "auto" }
        source = { label = "kind", path = ["./labelled.csv"], on_missing = "keep", ignore = [] }
        run = { threads = 1, memory = "100MB", retries = 0 }
    """)
    (tmp_path / "elsewhere").mkdir()
    command = [sys.executable, "-m", "batchloom", "run", "../spelt.toml", "--untracked", "--json"]
    again = json.loads(subprocess.run(command, cwd=tmp_path / "elsewhere", capture_output=True, check=True).stdout)
    assert again["version"] == first.result.version
    assert [stage["state"] for stage in again["stages"]] == ["cached"] * len(STAGES)


def test_an_unchanged_run_reads_and_writes_no_chunk(tmp_path, tables, monkeypatch):
    run(tmp_path, **tables)
    touched = []
    for method in ("read", "read_into", "read_at", "write"):
        original = getattr(LocalFolder, method)

        def record(folder, name, *arguments, original=original, **options):
            touched.append(name.rpartition("/")[2])
            return original(folder, name, *arguments, **options)

        monkeypatch.setattr(LocalFolder, method, record)
    assert run(tmp_path, **tables).computed == []
    assert "zarr.json" in touched
    assert not [name for name in touched if name.startswith("c.")]


@pytest.mark.parametrize(
    ("change", "computed"),
    [
        ({"seed": 1}, STAGES[2:]),
        ({"balance": {"batch_size": 4}}, ["balance", "write"]),
        ({"normalize": {"method": "maxabs"}}, ["normalize", "compress", "write"]),
        ({"partition": {"workers": 3}}, ["partition", "balance", "write"]),
        ({"compress": {"threshold": 0.5}}, ["compress", "write"]),
        ({"output": {"dtype": "float64"}}, ["write"]),
        ({"split_by_label": {}}, ["write"]),
    ],
)
@pytest.mark.slow
def test_a_setting_recomputes_only_what_depends_on_it(tmp_path, tables, change, computed):
    run(tmp_path, **tables)
    assert run(tmp_path, **tables | change).computed == computed


def test_how_windows_are_stored_recomputes_only_write(tmp_path, table):
    source = table(y=range(9)) | {"target": "y"}
    run(tmp_path, source=source, window={"length": 2})
    assert run(tmp_path, source=source, window={"length": 2, "materialize": True}).computed == ["write"]
    assert run(tmp_path, source=source, window={"length": 3}).computed == ["window", "write"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
def test_a_source_edited_with_its_size_and_time_kept_is_computed_again(tmp_path, short_cut, name):
    path = tmp_path / name

    def save(text):
        path.write_bytes(gzip.compress(text, compresslevel=0, mtime=0) if name.endswith("gz") else text)

    save(b"x,y\n1,2\n")
    before = path.stat()
    run(tmp_path, source={"path": path})
    save(b"x,y\n7,2\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert run(tmp_path, source={"path": path}).x().tolist() == [[7, 2]]


def test_an_unchanged_run_loads_neither_arrow_nor_dask_and_still_refuses_a_needless_key(tmp_path, short_cut):
    for day in (1, 2):
        write_csv(tmp_path / f"day{day}.csv", x=[day], y=[0])
    (tmp_path / "p.toml").write_text('source.path = "day*.csv"')
    batchloom.run(tmp_path / "p.toml", tracked=False)
    code = "import sys, batchloom; batchloom.run(sys.argv[1], tracked=False);"
    code += "print({'pyarrow', 'dask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "p.toml"], text=True) == "set()\n"
    with pytest.raises(batchloom.InputError, match="n_features = 5 has no effect"):
        batchloom.run(tmp_path / "p.toml", settings={"source.n_features": 5}, tracked=False)


def test_of_one_new_file_among_a_hundred_only_it_is_parsed(tmp_path):
    for number in range(100):
        write_csv(tmp_path / f"day{number}.csv", x=[number], y=[0])
    run(tmp_path, source={"path": tmp_path / "day*.csv"})
    write_csv(tmp_path / "day100.csv", x=[100], y=[0])
    store = run(tmp_path, source={"path": tmp_path / "day*.csv"})
    assert (store.stages["ingest"].blocks, store.stages["ingest"].blocks_reused) == (101, 100)
    assert store.x()[:, 0].tolist() == list(range(101))


def test_two_pipelines_that_share_a_cache_each_get_their_own_result(tmp_path, tables):
    variants = [tables, tables | {"normalize": {"method": "maxabs"}}]
    shared = [
        run(tmp_path, output={"path": tmp_path / f"{n}.zarr"}, **each).arrays() for n, each in enumerate(variants)
    ]
    alone = [run(tmp_path / f"alone{n}", **each).arrays() for n, each in enumerate(variants)]
    assert shared == alone
    assert shared[0] != shared[1]


def test_a_setting_changed_and_changed_back_makes_the_first_version_the_latest_again(tmp_path, tables):
    first, second, third = (run(tmp_path, seed=seed, **tables) for seed in (0, 1, 0))
    assert third.computed == []
    assert (
        zarr.open_group(tmp_path / "out.zarr", mode="r").attrs["latest"]
        == first.result.version
        != second.result.version
    )


def test_a_new_seed_reaches_the_loader_though_no_stage_is_random(tmp_path, table):
    source = table(x=range(50), y=range(50))

    def order(folder, seed):
        store = run(folder, source=source, seed=seed).result.store
        return next(iter(batchloom.open(store).loader(batch_size=50)))["row"].tolist()

    first, after_the_first, alone = order(tmp_path, 0), order(tmp_path, 1), order(tmp_path / "alone", 1)
    assert after_the_first == alone != first


def test_the_repair_of_a_published_version_is_a_warning(tmp_path, tables):
    first = run(tmp_path, **tables).result
    shutil.rmtree(tmp_path / "out.zarr" / first.version / "train")
    assert f"Version {first.version} was damaged" in run(tmp_path, **tables).warnings
    for force in ((), ["write"]):
        assert "damaged" not in run(tmp_path, force=force, **tables).warnings


def test_with_the_output_deleted_only_write_runs(tmp_path, tables):
    before = run(tmp_path, **tables).arrays()
    shutil.rmtree(tmp_path / "out.zarr")
    again = run(tmp_path, **tables)
    assert (again.computed, again.arrays()) == (["write"], before)


@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_the_output_and_the_cache_inside_the_sources_folder_are_never_input(tmp_path, table, pattern):
    table(x=[1, 2], y=[3, 4])
    tables = {"source": {"path": tmp_path / pattern}, "run": {"cache": tmp_path / "cache"}}
    run(tmp_path, **tables)
    assert run(tmp_path, **tables).computed == []


def test_forcing_a_stage_recomputes_it_and_what_depends_on_it(tmp_path, tables):
    before = run(tmp_path, **tables).arrays()
    forced = run(tmp_path, force=["normalize"], **tables)
    assert (forced.computed, forced.arrays()) == (["normalize", "compress", "write"], before)


def test_a_cached_stage_still_tells_its_warnings(tmp_path, table):
    source = table(x=[1, None], y=[1, 2])
    assert run(tmp_path, source=source).warnings == run(tmp_path, source=source).warnings != ""


@pytest.mark.slow
def test_threads_and_the_budget_never_change_a_bit(tmp_path, table):
    values = np.random.default_rng(0).normal(size=(2, 200))
    source = table(a=values[0], b=values[1], kind=(values[0] > 1).astype(int)) | {"label": "kind"}
    tables = {"source": source, "balance": {"batch_size": 8}, "normalize": {}, "output": {"dtype": "float64"}}
    first, *others = (
        run(tmp_path / memory, TINY, run={"threads": threads, "memory": memory}, **tables).arrays()
        for threads, memory in ((1, "1GB"), (2, "8kB"), (7, "60kB"))
    )
    assert others == [first, first]


@pytest.mark.parametrize(
    "change", [{"normalize": {"method": "minmax"}}, {"compress": {}}, {"columns": {"a": {"scale": "robust"}}}], ids=str
)
def test_a_setting_that_the_fitted_state_forbids_is_refused_on_a_warm_cache_too(tmp_path, change):
    tables = {"source": {"path": tmp_path / "a.csv"}, "normalize": {}, "fit": {}}
    for rows in ([1, 2, 3], [1, 2, 3, 9]):
        write_csv(tmp_path / "a.csv", a=rows)
        run(tmp_path, **tables)
    with pytest.raises(InputError, match="was fitted with another"):
        run(tmp_path, **tables | change)


def test_a_scale_for_a_category_is_refused_on_a_warm_cache_too(tmp_path, table):
    source = table(a=[1, 2], kind=["p", "q"]) | {"categorical": "kind"}
    run(tmp_path, source=source, columns={"kind": {"flag_missing": True}})
    with pytest.raises(InputError, match="as numbers"):
        run(tmp_path, source=source, columns={"kind": {"flag_missing": True, "scale": "robust"}})
