from pathlib import Path

import numpy as np
import pytest

from batchloom import InputError, Pipeline
from batchloom.core.settings.checks import check_combinations
from batchloom.core.settings.types import plain

LABELLED = {"path": "a.csv", "label": "kind"}
WINDOW = {"length": 3}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"balanse": {}}, 'balanse is not a setting. Did you mean "balance"?'),
        ({"window": {"lenght": 3}}, 'window.lenght is not a setting. Did you mean "length"?'),
        ({"shuffle": {"seed": 3}}, "shuffle.seed is not a setting. It belongs at the top of the file"),
        ({"balance": {"workers": 3}}, "balance.workers is not a setting. It belongs in [partition]."),
        ({"holdout": {"test": {"paht": "t.csv"}}}, 'holdout.test.paht is not a setting. Did you mean "path"?'),
        ({"window": {}}, "window.length is required."),
        ({"balance": {"strategy": "oversampel"}}, '"oversampel" is not a choice. Did you mean "oversample"?'),
        ({"partition": {"scheme": "stratify"}}, '"stratify" is not a choice. Did you mean "stratified"?'),
        ({"partition": {"scheme": [3]}}, 'partition.scheme = [3] is not a choice. Choose from "disjoint-random", '),
        ({"balance": {"batch_size": 0}}, "balance.batch_size = 0 is not valid: it must be greater than or equal to 1."),
        ({"balance": {"mix": {"a": -1}}}, 'balance.mix = {"a": -1} is not valid: it must be greater than 0.'),
        ({"partition": {"workers": "4"}}, 'partition.workers = "4" is not valid: it must be an integer.'),
        ({"partition": {"workers": True}}, "partition.workers = true is not valid"),
        ({"holdout": {"test": 20}}, "holdout.test = 20 is not valid: it must be less than 1."),
        ({"holdout": {"test": 0.5, "validation": 0.5}}, "leave nothing to train on"),
        ({"source": {"label": -1}}, "source.label = -1 is not valid: it must be a column's name or its position"),
        ({"run": {"memory": "lots"}}, 'run.memory = "lots" is not valid: it must be a size such as'),
        ({"shuffle": True}, "shuffle = true is not valid: it must be a table."),
        ({"normalize": {"method": "minmax", "range": [1, 0]}}, "must go from low to high"),
        ({"normalize": {"range": [-1, 1]}}, "normalize.range = [-1.0, 1.0] has no effect without"),
        ({"balance": {"strategy": "round-robin", "batches": 3}}, "balance.batches = 3 has no effect without"),
        ({"balance": {"whole_rounds": True}}, "balance.whole_rounds = true has no effect without"),
    ],
)
def test_a_bad_setting_is_named_with_its_value_and_the_nearest_valid_one(tables, message):
    with pytest.raises(InputError) as refusal:
        Pipeline(**tables)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"source": {}}, "source.path is required"),
        ({"source": {"path": "a.csv"}, "balance": {}}, "[balance] needs classes"),
        ({"source": {"path": "a.csv"}, "split_by_label": {}}, "[split_by_label] needs classes"),
        ({"window": WINDOW, "holdout": {"test": 0.1, "by": "label"}}, "would leak"),
        ({"window": WINDOW, "holdout": {"test": 0.1, "by": "random"}}, "would leak"),
        ({"window": WINDOW, "compress": {}}, "cannot be combined with [compress]"),
        (
            {"source": LABELLED | {"series": "id"}, "window": WINDOW, "holdout": {"test": 0.1}},
            "holdout.by must be given",
        ),
        ({"window": WINDOW | {"calendar": True}}, "window.calendar needs a time column"),
        ({"holdout": {"test": "2024-01-01"}}, "is not a share"),
        ({"holdout": {"test": "test.csv"}}, 'for a file { path = "test.csv" }'),
        ({"source": {"path": "a.csv"}, "partition": {"scheme": "stratified"}}, '"stratified" needs classes'),
        ({"holdout": {"test": 0.1, "by": "series"}}, "Set source.series"),
        ({"partition": {"sizes": "ceil"}, "balance": {}}, 'no effect with the scheme "stratified"'),
        ({"normalize": {"target": True}}, "nothing to scale"),
        ({"normalize": {}, "output": {"dtype": "int32"}}, "cannot hold scaled values"),
        ({"compress": {}, "output": {"dtype": "float16"}}, "dense rows only"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_the_reason(tables, message):
    with pytest.raises(InputError) as refusal:
        check_combinations(Pipeline(**{"source": LABELLED} | tables))
    assert message in str(refusal.value)


def test_pythons_own_spellings_build_the_same_pipeline():
    spelt = Pipeline(source={"path": Path("a.csv"), "target": ("y",)}, seed=np.int64(3), balance={"mix": {1: 2}})
    assert spelt == Pipeline(source={"path": ["a.csv"], "target": "y"}, seed=3, balance={"mix": {"1": 2.0}})
    assert Pipeline(**plain(spelt)) == spelt
