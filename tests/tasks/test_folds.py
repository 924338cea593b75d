"""A version with folds: how it is computed, kept, read and checked."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import batchloom
from batchloom import InputError
from batchloom.cli import main
from batchloom.plans.plan import Held
from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from batchloom.storage.fs.local import LocalFolder
from batchloom.tasks.engine.dry_run import plan
from batchloom.tasks.engine.housekeeping import clean
from batchloom.tasks.graph import Graph
from batchloom.tasks.stages import holdout
from tests.support import TINY, pipeline_in, run, write_csv
from tests.tasks.stages.test_holdout_by_time import days

RAW = np.random.default_rng(0).normal(5, 3, (60, 2))


@pytest.fixture
def tables(table):
    source = table(a=RAW[:, 0], b=RAW[:, 1], y=np.arange(60) % 3 // 2) | {"label": "y"}
    return {"source": source, "holdout": {"test": 0.2, "folds": 3}, "normalize": {}}


@pytest.fixture
def panel(table):
    source = table(x=range(60), day=days(np.arange(60) // 6), shop=np.arange(60) % 6)
    return source | {"time": "day", "series": "shop"}


def whole(data, subset, **options):
    batches = list(data.loader(subset, **{"batch_size": 4} | options))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_fold_is_fitted_on_its_own_train_rows_and_the_version_on_all_of_them(tmp_path, tables):
    data = batchloom.open(run(tmp_path, TINY, **tables).result.store)
    assert data.folds == 3
    for each in (data, *map(data.fold, range(3))):
        train, test = RAW[whole(each, "train")["row"]], whole(each, "test")
        wanted = (RAW[test["row"]] - train.mean(axis=0)) / train.std(axis=0)
        np.testing.assert_allclose(test["x"], wanted, rtol=1e-5)
        np.testing.assert_array_equal(each.transform(RAW[test["row"]]), test["x"])
        assert len(train) == pytest.approx(48 if each is data else 32, abs=2)


def test_each_fold_has_its_own_workers_and_balance(tmp_path, tables):
    more = {"partition": {"workers": 2}, "balance": {"batch_size": 4}, "split_by_label": {}, "compress": {}}
    store = run(tmp_path, **tables, **more).result.store
    for fold in map(batchloom.open(store).fold, range(3)):
        fold = pickle.loads(pickle.dumps(fold))
        one, other = (whole(fold, "train", worker=worker, dense=True) for worker in range(2))
        assert (one["label"].reshape(-1, 4).sum(axis=1) == 2).all()
        rows = [set(own["row"]) for own in (one, other, whole(fold, "validation", dense=True))]
        assert sum(map(len, rows)) == len(set.union(*rows)) == sum(batchloom.open(store).class_counts().values())
        assert len(fold.by_label(1)["row"]) == fold.class_counts()["1"]
    assert verify(Version.open(store)).faults == []


def test_each_fold_has_the_vocabulary_and_weights_of_its_own_train_rows(tmp_path, table):
    words, labels = np.array([f"w{row // 2}" for row in range(30)]), np.arange(30) % 3 // 2
    source = table(x=range(30), word=words, y=labels) | {"label": "y", "weight": "balanced"}
    more = {"columns": {"word": {"encode": "codes"}}, "preprocess": [{"where": "x < 28"}]}
    data = batchloom.open(run(tmp_path, source=source, holdout={"folds": 2}, **more).result.store)
    for fold in map(data.fold, range(2)):
        train, validation = whole(fold, "train"), whole(fold, "validation")
        assert sorted([*train["row"], *validation["row"]]) == [*range(28)]
        assert set(fold.vocabulary("word")) == set(words[train["row"]]) != set(data.vocabulary("word"))
        assert (validation["codes"][:, 0] == 1).tolist() == [
            w not in words[train["row"]] for w in words[validation["row"]]
        ]
        assert np.bincount(train["label"], train["weight"]) == pytest.approx([len(train["row"]) / 2] * 2)


def test_xarray_opens_folds_whose_timelines_differ_in_width(tmp_path, table):
    xarray = pytest.importorskip("xarray")
    source = table(y=range(12), word=list("aaaabbbbcccc")) | {"target": "y"}
    tables = {"columns": {"word": {"encode": "one-hot"}}, "window": {"length": 2}, "holdout": {"folds": 2}}
    result = run(tmp_path, source=source, **tables).result
    version = xarray.open_datatree(result.store, engine="zarr", consolidated=False)[result.version]
    assert [version[f"{path}timeline"].shape for path in ("", "folds/0/", "folds/1/")] == [(12, 4), (12, 2), (12, 3)]


def test_a_fold_that_is_not_there_is_refused_with_the_fix(tmp_path, tables):
    data = batchloom.open(run(tmp_path, **tables).result.store)
    for number in (3, -1, 1.0):
        with pytest.raises(InputError, match="count from 0 to 2"):
            data.fold(number)
    with pytest.raises(InputError, match=r"data\.fold\(i\)"):
        data.loader("validation", batch_size=4)
    plain = batchloom.open(run(tmp_path, source=tables["source"]).result.store)
    assert plain.folds == data.fold(0).folds == 0
    with pytest.raises(InputError, match=r"Set holdout\.folds"):
        plain.fold(0)


def test_the_folds_branch_from_one_division_and_meet_in_the_version(tmp_path, tables):
    graph = Graph(pipeline_in(tmp_path, **tables))
    assert [name for name in graph.names if "[" not in name] == Graph(
        pipeline_in(tmp_path, **tables | {"holdout": {"test": 0.2}})
    ).names
    assert graph.parents("holdout[1]") == ["holdout"]
    assert graph.ancestors("write[1]") == {"ingest", "catalog", "holdout", "holdout[1]", "normalize[1]"}
    assert graph.parents("write") == ["normalize", "write[0]", "write[1]", "write[2]"]


def test_only_what_a_change_touches_is_computed_and_a_stage_is_forced_in_every_fold(tmp_path, tables):
    first = run(tmp_path, **tables)
    assert run(tmp_path, **tables).computed == []
    before = files_in(Path(first.result.store, first.result.version))
    in_all = [f"{stage}{fold}" for stage in ("normalize", "write") for fold in ("", "[0]", "[1]", "[2]")]
    assert sorted(run(tmp_path, force=["normalize"], **tables).computed) == in_all
    assert run(tmp_path, force=["normalize[1]"], **tables).computed == ["normalize[1]", "write[1]", "write"]
    assert files_in(Path(first.result.store, first.result.version)) == before
    fewer = run(tmp_path, **tables | {"holdout": {"test": 0.2, "folds": 2}})
    assert [name for name in fewer.computed if "[" not in name] == ["holdout", "normalize", "write"]
    with pytest.raises(InputError, match='Did you mean "normalize"'):
        run(tmp_path, force=["normalise"], **tables)


@pytest.mark.parametrize(
    ("name", "force"),
    [("train/0/x/c.0.0", ()), ("zarr.json", ()), ("train/0/x/c.0.0", ["write"]), ("zarr.json", ["write"])],
)
def test_a_damaged_fold_is_found_and_written_again_as_it_was(tmp_path, tables, name, force):
    first = run(tmp_path, **tables).result
    folder = Path(first.store, first.version)
    before = files_in(folder)
    (folder / "folds/1" / name).write_bytes(bytes(len(before[folder / "folds/1" / name])) if force else b"")
    assert any(f"folds/1/{name}" in fault for fault in verify(Version.open(first.store)).faults)
    again = run(tmp_path, force=force, output={"keep": 10}, **tables)
    assert ("has been written again" in again.warnings) == (not force)
    assert files_in(folder) == before


def test_folds_are_pruned_cleaned_and_repaired_with_their_version(tmp_path, tables):
    tables["output"] = {"keep": 1, "keep_for": "0s"}
    store = Path(run(tmp_path, **tables).result.store)
    version = run(tmp_path, seed=1, **tables).result.version
    assert {path.name for path in store.iterdir()} == {version, "pruned", "zarr.json"}
    clean(pipeline_in(tmp_path, seed=1, **tables))
    assert len(list((tmp_path / ".batchloom" / "normalize").iterdir())) == 4

    (store / "zarr.json").write_text("{")
    command("repair", store)
    assert (zarr.open_group(store, mode="r").attrs["batchloom_format"], batchloom.open(store).folds) == (3, 3)
    assert run(tmp_path, seed=1, **tables).computed == []


def test_the_plan_gives_the_disk_of_the_folds(tmp_path, tables):
    plain = plan(pipeline_in(tmp_path, **tables | {"holdout": {"test": 0.2}}))
    planned = plan(pipeline_in(tmp_path, **tables))
    assert [(fold.examples, fold.store_bytes) for fold in planned.folds] == [
        (plain.needs.examples, plain.needs.store_bytes)
    ] * 3
    assert planned.needs.store_bytes == 4 * plain.needs.store_bytes

    run(tmp_path, **tables)
    assert not any(plan(pipeline_in(tmp_path, **tables)).stages.values())
    path = tmp_path / "p.toml"
    path.write_text('[source]\npath = "table.csv"\nlabel = "y"\n[holdout]\ntest = 0.2\nfolds = 3\n[normalize]\n')
    shown = " ".join(command("plan", path, "--set", "output.path=out.zarr", "--set", "normalize.method=minmax").split())
    assert 'holdout[0..2] cached normalize will run normalize.method = "minmax"' in shown
    assert "folds 3, with 180 examples more, which take about" in shown


def test_a_warning_names_its_fold_unless_the_version_has_it_too(tmp_path, labelled):
    store = run(tmp_path, source=labelled(30, 1), holdout={"folds": 3})
    (lacking,) = (number for number in range(3) if 1 not in store[f"folds/{number}/train/0/label"])
    assert store.result.warnings == [f'Fold {lacking}: The train set has no example of "1".']
    assert store.attrs["warnings"] == store.result.warnings
    assert run(tmp_path, source=labelled(30, 1), holdout={"folds": 3}).result.warnings == store.result.warnings
    late = {
        "path": write_csv(tmp_path / "late.csv", t=range(40), x=range(40), y=[0] * 39 + [1]),
        "time": "t",
        "label": "y",
    }
    assert run(tmp_path / "late", source=late, holdout={"folds": 3, "test": 0.1}).warnings.count("no example") == 1


@pytest.mark.slow
def test_inspect_and_the_report_show_the_folds_and_each_fold(tmp_path, panel):
    store = run(tmp_path, source=panel, holdout={"folds": 2, "validation": "2d", "gap": "1d"}).result.store
    assert "1 42 12 2024-01-07 2024-01-09 2024-01-10" in " ".join(command("inspect", store).split())
    summary, of_fold = (json.loads(command("inspect", store, "--json", *more)) for more in ([], ["--fold", 0]))
    assert [fold["subsets"]["train"]["examples"] for fold in summary["folds"]] == [30, 42]
    assert (of_fold["fold"], of_fold["subsets"]["train"]["examples"], of_fold["statistics"]["max"]) == (0, 30, [29])
    command("report", store, "--out", tmp_path / "all.html")
    command("report", store, "--out", tmp_path / "one.html", "--fold", 1)
    assert (tmp_path / "all.html").read_text().count(">Folds<") == 2
    assert ", fold 1" in (tmp_path / "one.html").read_text()


def misplacing(source, target):
    """A holdout stage with a fault: in fold 1, it puts the first row of one subset into another."""
    divide = holdout._divide

    def faulty(context, *arguments):
        subsets = divide(context, *arguments).read().copy()
        if getattr(context.pipeline.holdout, "number", None) == 1:
            subsets[np.argmax(subsets == source)] = target
        return Held(subsets)

    return faulty


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by", "source", "target", "fault"),
    [
        ("random", holdout.TRAIN, holdout.VALIDATION, "is in the validation sets of folds"),
        ("random", holdout.VALIDATION, holdout.TRAIN, "and should on all"),
        ("random", holdout.TEST, holdout.TRAIN, "Fold 1 has another test set"),
        ("series", holdout.VALIDATION, holdout.TRAIN, "In fold 1, the series of row"),
        ("time", holdout.TRAIN, holdout.VALIDATION, "In fold 1, row 0 of validation does not come after"),
        ("time", holdout.IN_GAP, holdout.TRAIN, "does not come after train and its gap"),
    ],
)
def test_verify_finds_folds_that_overlap_or_leak(tmp_path, panel, monkeypatch, by, source, target, fault):
    wanted = {"folds": 2, "test": 0.2, "by": by} | ({"gap": "1d"} if by == "time" else {})
    sound = verify(Version.open(run(tmp_path, source=panel, holdout=wanted).result.store), rows_per_pass=7)
    assert (sound.faults, "all of that holds in every fold" in sound.passed) == ([], True)
    monkeypatch.setattr(holdout, "_divide", misplacing(source, target))
    store = run(tmp_path / "faulty", source=panel, holdout=wanted).result.store
    assert fault in "".join(verify(Version.open(store), rows_per_pass=7).faults)


def test_a_run_that_fails_in_one_fold_publishes_nothing_and_the_next_goes_on_from_there(tmp_path, tables, monkeypatch):
    write = LocalFolder.write

    def failing(folder, *arguments, **options):
        assert "/folds/1" not in folder.location
        write(folder, *arguments, **options)

    monkeypatch.setattr(LocalFolder, "write", failing)
    with pytest.raises(AssertionError):
        run(tmp_path, **tables)
    monkeypatch.undo()
    with pytest.raises(InputError, match="no published version"):
        batchloom.open(tmp_path / "out.zarr")
    resumed = run(tmp_path, **tables)
    assert resumed.computed == ["write[1]", "write[2]", "write"]
    assert resumed.arrays() == run(tmp_path / "at once", **tables).arrays()


def test_appended_rows_move_no_series_to_another_fold(tmp_path, table):
    user = np.repeat(range(40), np.random.default_rng(0).integers(1, 9, 40))
    for stratify in (False, True):
        nights = []
        for count in (120, len(user)):
            source = table(x=range(count), user=user[:count], y=np.arange(count) % 2) | {"label": "y", "series": "user"}
            store = run(tmp_path / str(stratify), source=source, holdout={"folds": 2, "stratify": stratify})
            nights.append([row for row in store["folds/0/validation/0/row"].tolist() if row < 120])
        assert (nights[1], store.warnings) == (nights[0], "")


def test_under_fit_the_version_keeps_its_scales_and_each_fold_is_fitted_on_its_own_rows(tmp_path, table):
    for count in (40, 60):
        store = run(tmp_path, source=table(x=range(count)), holdout={"folds": 2}, normalize={}, fit={})
    assert store["normalizer/center"].tolist() == [19.5]
    for fold in ("folds/0", "folds/1"):
        assert store[f"{fold}/normalizer/center"] == pytest.approx(store[f"{fold}/train/0/row"].mean())
