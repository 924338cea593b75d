import errno
import gzip
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from batchloom.cli import main
from batchloom.core.errors import BatchloomError
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import Group
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine.dry_run import plan
from batchloom.tasks.engine.housekeeping import clean
from tests.support import pipeline_in, run, write_csv

SMALL = Sizes(block_bytes=20_000, chunk_bytes=10_000)


@pytest.fixture
def tables(tmp_path):
    (data := tmp_path / "data").mkdir()
    for number in range(3):
        write_csv(data / f"{number}.csv", a=np.arange(20) + number, b=np.arange(20), y=["p", "p", "p", "q"] * 5)
    return {"source": {"path": data, "label": "y"}, "balance": {"batch_size": 4}, "normalize": {}}


def to_run(folder, **tables):
    return {name: reason for name, reason in plan(pipeline_in(folder, **tables)).stages.items() if reason}


def noise(folder, rows=4000, columns=25):
    np.save(folder / "x.npy", np.random.default_rng(0).random((rows, columns), np.float32))
    return {"path": folder / "x.npy"}


def with_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


def test_a_plan_writes_nothing_and_names_the_version_that_the_run_publishes(tmp_path, tables):
    planned = plan(pipeline_in(tmp_path, **tables))
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    published = run(tmp_path, **tables)
    assert (planned.version, list(planned.stages)) == (published.result.version, published.computed)
    assert all(planned.stages.values())
    assert to_run(tmp_path, **tables) == {}


def test_a_plan_names_the_setting_that_changed_and_just_the_stages_that_then_run(tmp_path, tables):
    run(tmp_path, **tables)
    changes = [
        ({"balance": {"batch_size": 8}}, {"balance": "balance.batch_size = 8, was 4", "write": "follows balance"}),
        ({"seed": 3}, {"balance": "seed = 3, was 0", "write": "seed = 3, was 0; follows balance"}),
        ({"output": {"dtype": "float64", "keep": 9}}, {"write": 'output.dtype = "float64", was "float32"'}),
        ({"normalize": None}, {"write": "normalize no longer runs"}),
        (
            {"compress": {}},
            {
                "normalize": "[compress] is new",
                "compress": "the last run had no such stage",
                "write": "follows compress",
            },
        ),
    ]
    for change, reasons in changes:
        assert to_run(tmp_path, **tables | change) == reasons
    assert run(tmp_path, **tables | change).computed == list(reasons)


def test_a_plan_names_the_files_that_are_new_changed_removed_or_read_differently(tmp_path, tables):
    run(tmp_path, **tables)
    ignoring = to_run(tmp_path, **tables | {"source": tables["source"] | {"ignore": "b"}})
    assert ignoring["ingest"] == 'read differently (source.ignore = ["b"], was []): 0.csv, 1.csv, 2.csv'

    (tmp_path / "data" / "0.csv").unlink()
    for name in ("1.csv", "7.csv"):
        write_csv(tmp_path / "data" / name, a=[name[0]], b=[2], y=["p"])
    reasons = to_run(tmp_path, **tables)
    assert (reasons["ingest"], reasons["catalog"]) == ("changed: 1.csv; new: 7.csv", "removed: 0.csv")


def test_a_plan_sees_a_deleted_entry_and_a_deleted_output(tmp_path, tables):
    run(tmp_path, **tables)
    shutil.rmtree(tmp_path / "out.zarr")
    next((tmp_path / ".batchloom" / "normalize").rglob("c.0")).unlink()
    assert to_run(tmp_path, **tables) == dict.fromkeys(["normalize", "write"], "its result is missing or damaged")


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("c.*"))


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.parquet", "in.npy", "in.libsvm"])
def test_the_estimates_before_any_parsing_are_within_a_fifth(tmp_path, name):
    x, path = np.random.default_rng(0).random((3000, 12)), tmp_path / name
    frame = pd.DataFrame(x).add_prefix("c")
    if name == "in.libsvm":
        path.write_text("".join("1 " + " ".join(f"{7 * i + 1}:{v}" for i, v in enumerate(row)) + "\n" for row in x))
    elif name == "in.csv.gz":
        path.write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    else:
        {".csv": lambda: frame.to_csv(path, index=False), ".parquet": lambda: frame.to_parquet(path)}.get(
            path.suffix, lambda: np.save(path, x)
        )()
    tables = {"source": {"path": path}, "shuffle": {}, "output": {"codec": "none"}}
    needs = plan(pipeline_in(tmp_path, **tables)).needs
    run(tmp_path, **tables)
    assert needs.rows == pytest.approx(3000, rel=0.01)
    assert needs.rows_estimated == (path.suffix not in (".parquet", ".npy"))
    assert needs.cache_bytes == pytest.approx(stored_bytes(tmp_path / ".batchloom"), rel=0.2)
    assert needs.store_bytes == pytest.approx(stored_bytes(tmp_path / "out.zarr"), rel=0.2)


@pytest.mark.parametrize(
    "stages",
    [
        {"holdout": {"test": 0.2}, "balance": {}, "split_by_label": {}},
        {"window": {"length": 9}},
        {"window": {"length": 9, "materialize": True, "stride": 2}},
    ],
)
def test_with_the_plans_cached_the_size_of_the_version_is_known(tmp_path, stages):
    source = {"path": write_csv(tmp_path / "in.csv", a=range(4000), b=range(4000), y=list("pppq") * 1000), "label": "y"}
    run(tmp_path, source=source, **stages)
    tables = {"source": source, "output": {"codec": "none", "dtype": "float64"}, **stages}
    needs = plan(pipeline_in(tmp_path, **tables)).needs
    version = run(tmp_path, **tables).result.version
    arrays = Group.open(LocalFolder(str(tmp_path / "out.zarr" / version))).manifest["arrays"]
    assert not needs.estimated
    assert needs.examples == sum(array["shape"][0] for path, array in arrays.items() if path.endswith("/row"))
    assert needs.store_bytes == pytest.approx(stored_bytes(tmp_path / "out.zarr" / version), rel=0.02)


def test_the_command_shows_stages_disk_and_memory_and_takes_settings(tmp_path, tables, monkeypatch):
    (file := tmp_path / "out.toml").write_text('[source]\npath = "data"\nlabel = "y"\n[balance]\nbatch_size = 4\n')
    assert "oversampling adds" in CliRunner().invoke(main, ["plan", str(file)]).output
    run(tmp_path, **tables | {"normalize": None})
    assert "nothing will be published" in CliRunner().invoke(main, ["plan", str(file)]).output

    with_free(monkeypatch, 100)
    arguments = ["plan", str(file), "--set", "balance.batch_size=6"]
    shown = CliRunner().invoke(main, arguments)
    for words in ("cached", "balance.batch_size = 6, was 4", "of 100 B free", "memory", "may not fit"):
        assert words in shown.output
    assert json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["needs"]["examples"] == 92


def test_a_source_that_cannot_fit_the_cache_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    with_free(monkeypatch, 390_000)
    with pytest.raises(BatchloomError, match="Parsing the source needs 400 kB of disk, and 390 kB is free"):
        run(tmp_path, source=noise(tmp_path))
    assert not (tmp_path / ".batchloom" / "ingest").exists()


def test_a_version_that_cannot_fit_is_refused_before_it_is_written(tmp_path, monkeypatch):
    first = run(tmp_path, source=noise(tmp_path)).result.version
    with_free(monkeypatch, 790_000)
    with pytest.raises(BatchloomError, match=r"Writing needs 800 kB of disk, .*\n.*output\.path"):
        run(tmp_path, source=noise(tmp_path), output={"dtype": "float64", "codec": "none"})
    assert {path.relative_to(tmp_path).parts[1] for path in (tmp_path / "out.zarr").rglob("c.*")} == {first}


def test_a_version_that_fits_once_it_is_compressed_is_not_refused(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.zeros((4000, 25), np.uint8))
    with_free(monkeypatch, 150_000)
    assert run(tmp_path, source={"path": tmp_path / "x.npy"}).x().nbytes == 400_000


def test_a_shuffle_whose_scratch_cannot_fit_is_refused_before_any_is_written(tmp_path, monkeypatch):
    tables = {"source": noise(tmp_path), "shuffle": {}, "run": {"memory": "100kB"}}
    assert plan(pipeline_in(tmp_path, **tables), SMALL).needs.scratch_bytes == 0
    monkeypatch.setattr("batchloom.tasks.runtime.resources.free_memory", lambda: 100_000)  # too little to map the cache
    assert plan(pipeline_in(tmp_path, **tables), SMALL).needs.scratch_bytes == 432_000
    with_free(monkeypatch, 420_000)
    with pytest.raises(BatchloomError, match=r"Scratch .* needs 432 kB"):
        run(tmp_path, SMALL, **tables)


def test_clean_works_on_a_disk_that_is_too_full_for_its_own_lease(tmp_path, monkeypatch):
    for rows in (10, 20):
        run(tmp_path, source=noise(tmp_path, rows))

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalFolder, "write", full)
    assert clean(pipeline_in(tmp_path, source={"path": tmp_path / "x.npy"})).cache_bytes > 1000
    assert len(list((tmp_path / ".batchloom" / "ingest").iterdir())) == 1


def test_plans_that_are_too_long_for_the_budget_count_as_disk_and_not_as_memory(tmp_path):
    tables = {"source": noise(tmp_path), "shuffle": {}}
    short, long = (
        plan(pipeline_in(tmp_path, **tables, run={"memory": memory}), SMALL).needs for memory in ("1GB", "100kB")
    )
    assert (short.plan_memory, short.plan_scratch_bytes) == (40 * short.rows, 0)
    assert (long.plan_memory, long.plan_scratch_bytes, long.data_memory) == (0, 32 * long.rows, 100_000)


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ('[[preprocess]]\nderive = { c = "a + b" }', []),
        ('[columns]\ncity = { encode = "codes" }', []),
        ('[[preprocess]]\njoin = "sizes.csv"\non = "a"', ["joined tables"]),
        ('[columns]\ncity = { encode = "one-hot" }', ["one-hot"]),
    ],
)
def test_a_plan_tells_of_uncounted_columns_only_where_the_pipeline_makes_any(tmp_path, lines, told):
    city = {"city": ["p", "q"] * 10} if "city" in lines else {}
    write_csv(tmp_path / "rows.csv", a=np.arange(20), b=np.arange(20), **city)
    write_csv(tmp_path / "sizes.csv", a=np.arange(20), size=np.arange(20))
    (tmp_path / "p.toml").write_text(f'[source]\npath = "rows.csv"\n{lines}\n')
    shown = CliRunner().invoke(main, ["plan", str(tmp_path / "p.toml")])
    assert shown.exit_code == 0, shown.output
    assert [words for words in ("joined tables", "one-hot") if words in shown.output] == told
