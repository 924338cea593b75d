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
from tests.random_pipelines.expected import Expected
from tests.random_pipelines.rows import Rows
from tests.random_pipelines.serving import check_serving
from tests.random_pipelines.subsets import UndecidedError
from tests.support import pipeline_in, run

TOO_LITTLE_DATA = (
    "would get none",
    "there are only",
    "cannot fill one batch",
    "longest run",
    "no example to train on",
    "no empty subset",
    "validation set is empty",
    "No example comes before",
    "No window has its label",
)


def play(folder, case, **how):
    """Gives the last version. `how`: keys of `[run]`."""
    earlier = None
    try:
        for own in [case.files[:-1]] * ("fit" in case.tables) + [case.files]:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of serving, about the data
                store, earlier = _night(folder, case, own, earlier, how)
    except (batchloom.InputError, UndecidedError) as error:
        if isinstance(error, UndecidedError) or any(cause in str(error) for cause in TOO_LITTLE_DATA):
            pytest.skip(str(error))
        raise
    return store


def _night(folder, case, own, earlier, how):
    rows, tables = Rows(case, own, earlier and earlier.rows), files.write(folder, case, own)
    tables["run"] |= {"threads": 2, **how}
    tables["accept"] = DOUBTS  # the data is tiny and full of holes, and the model knows what comes of that
    if case.lists_features:
        tables["source"]["features"] = rows.inputs
        del tables["source"]["ignore"]
    if case.fits_from_a_file and earlier:
        tables["fit"]["from"] = str((folder / "transform.json").rename(folder / "first.json"))
    plan(pipeline_in(folder, **tables), case.sizes)
    if "check" in tables:
        tables["check"]["min_rows"] = rows.count + 1
        with pytest.raises(batchloom.InputError) as refusal:
            run(folder, case.sizes, **tables)
        if not isinstance(refusal.value, batchloom.CheckError) and "fit.on_new" not in str(refusal.value):
            raise refusal.value
        tables["check"]["min_rows"] -= 1

    refusal = None
    try:
        store = run(folder, case.sizes, **tables)
    except batchloom.InputError as error:
        if not earlier or case.tables["fit"]["on_new"] != "error" or "on_new" not in str(error):
            raise
        refusal, tables["fit"]["on_new"] = error, "unknown"
        store = run(folder, case.sizes, **tables)

    expected = _check_version(folder, rows, store, earlier)
    if earlier and case.tables["fit"]["on_new"] == "error":
        assert bool(refusal) == bool(rows.new_classes or expected.fitted.new_values)
    # Serving sees no labels, so it cannot end a run at a row of a class that was left out.
    if "sparse" not in case.topics and set(rows.new_classes) <= set(rows.classes):
        expected.data.transform.save(folder / "transform.json")
        transform = batchloom.load_transform(folder / "transform.json", functions=files.functions(case))
        check_serving(expected, transform, files.as_written(case, [row for each in own for row in each]))
    assert run(folder, case.sizes, **tables).result.version == store.result.version
    if earlier:
        batchloom.diff(store.result.store, earlier.data.version, store.result.version)
    return store, expected


def _check_version(folder, rows, store, earlier):
    data, version = batchloom.open(store.result.store), Version.open(store.result.store)
    expected = Expected(rows, data, len(version.parts("train")), earlier=earlier and earlier.fitted)
    expected.check()
    assert verify(version).faults == []
    assert summarize(version)["version"] == data.version

    validated = []
    for number in range(rows.case.tables.get("holdout", {}).get("folds", 0)):
        fold = Expected(rows, data.fold(number), len(version.fold(number).parts("train")), number)
        fold.check()
        assert fold.stored.get("test") == expected.stored.get("test")
        validated += fold.stored["validation"]
    assert len(validated) == len(set(validated))
    assert not data.folds or rows.case.tables["holdout"]["by"] == "time" or set(validated) == set(expected.train)
    return expected
