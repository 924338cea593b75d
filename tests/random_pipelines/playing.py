"""Run a case, under `[fit]` on two nights, and check all that was published."""

import warnings

import pytest

import batchloom
from batchloom.core.doubts import DOUBTS
from batchloom.reading.summary import summarize
from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from batchloom.tasks.engine.dry_run import plan
from tests.random_pipelines import files
from tests.random_pipelines.data import nights
from tests.random_pipelines.expected import Expected
from tests.random_pipelines.rows import Rows
from tests.random_pipelines.serving import can_serve, check_serving
from tests.random_pipelines.subsets import UndecidedError, check_chance, parts_of
from tests.support import pipeline_in, run

TOO_LITTLE_DATA = (
    "would get none",
    "takes more than the",
    "there are only",
    "cannot fill one batch",
    "longest run",
    "no example to train on",
    "no empty subset",
    "validation set is empty",
    "No example comes before",
    "No window has its label",
    "has a label that the vocabulary",
)


def play(folder, case, **how):
    """Gives the last version. `how`: keys of `[run]`."""
    earlier = None
    try:
        for parts in nights(case):
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of serving, about the data
                store, earlier = _night(folder, case, parts, earlier, how)
    except (batchloom.InputError, UndecidedError) as error:
        if isinstance(error, UndecidedError) or any(cause in str(error) for cause in TOO_LITTLE_DATA):
            pytest.skip(str(error))
        raise
    return store


def _night(folder, case, parts, earlier, how):
    rows, tables = Rows(case, parts, earlier and earlier.rows), files.write(folder, case, parts)
    tables["run"] |= how
    tables["accept"] = DOUBTS  # the data is tiny and full of holes, and the model knows what comes of that
    if (basis := tables.get("fit", {}).pop("from", None)) and earlier:
        tables["fit"]["from"] = _kept_as(basis, folder, earlier)
    plan(pipeline_in(folder, **tables), case.sizes)
    if "check" in tables:
        _check_bounds(folder, rows, tables, earlier.classes if earlier else [])

    refusal, refuses_new = None, earlier and tables.get("fit", {}).get("on_new") == "error"
    try:
        store = run(folder, case.sizes, **tables)
    except batchloom.InputError as error:
        if not refuses_new or "on_new" not in str(error):
            raise
        refusal, tables["fit"]["on_new"] = error, "unknown"
        store = run(folder, case.sizes, **tables)

    expected = _check_version(rows, store, earlier)
    if refuses_new:
        assert bool(refusal) == bool(rows.new_classes or expected.fitted.new_values)
    if can_serve(rows):
        expected.data.transform.save(folder / "transform.json")
        check_serving(expected, batchloom.load_transform(folder / "transform.json", functions=files.functions(case)))
    assert run(folder, case.sizes, **tables).result.version == store.result.version
    if earlier:
        batchloom.diff(store.result.store, earlier.data.version, store.result.version)
    return store, expected


def _kept_as(name, folder, earlier):
    """The last version as a saved transform, or under a tag."""
    if name.endswith(".json"):
        earlier.data.transform.save(folder / name)
        return str(folder / name)
    batchloom.tag(folder / "out.zarr", name)
    return name


def _check_bounds(folder, rows, tables, known_classes):
    """A row too few is refused, as is a new class where that is asked for. Then the bounds are set to let it pass."""
    bounds = tables["check"]
    bounds["min_rows"] = rows.count + 1
    with pytest.raises(batchloom.InputError) as refusal:
        run(folder, rows.case.sizes, **tables)
    if isinstance(refusal.value, batchloom.CheckError):
        failed = " ".join(finding.bound for finding in refusal.value.findings if not finding.passed)
        assert "min_rows" in failed
        # A row that is dropped brings no class to the version, and is still held to the bound.
        assert "new_classes" in failed or not ("new_classes" in bounds and rows.new_classes)
        assert "new_classes" not in failed or {row["label"] for row in rows.rows} - {None, *known_classes}
    elif "fit.on_new" not in str(refusal.value):
        raise refusal.value
    bounds["min_rows"] -= 1
    if known_classes and {row["label"] for row in rows.rows} - {None, *known_classes}:
        bounds.pop("new_classes", None)


def _check_version(rows, store, earlier):
    data, version = batchloom.open(store.result.store), Version.open(store.result.store)
    expected = Expected(rows, data, len(version.parts("train")), earlier=earlier and earlier.fitted)
    expected.check()
    assert verify(version).faults == []
    assert summarize(version)["version"] == data.version

    holdout, folds = rows.case.tables.get("holdout", {}), []
    for number in range(holdout.get("folds", 0)):
        folds.append(fold := Expected(rows, data.fold(number), len(version.fold(number).parts("train")), number))
        fold.check()
        assert expected.is_coded or fold.stored.get("test") == expected.stored.get("test")
    validated = [each for fold in folds for each in fold.stored["validation"]]
    assert len(validated) == len(set(validated))
    if holdout.get("by") in ("label", "random", "series") and not expected.is_coded:
        assert not folds or set(validated) == set(expected.train)
        expected.parts = check_chance(rows, parts_of(expected, folds), earlier.parts if earlier else {})
    return expected
