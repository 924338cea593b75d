"""Each pair of tables is drawn for the model, or is refused with its reason."""

from itertools import combinations

import pytest

from batchloom import InputError
from tests.random_pipelines.drawing import CASES, REFUSED, TOPICS, numbered
from tests.support import run

TABLES = {
    "window": {"window": {"length": 2}},
    "preprocess": {"preprocess": [{"where": "true"}]},
    "columns": {"columns": {"x": {"scale": "robust"}}},
    "range": {"source": {"time": "0", "since": 1}},
    "resample": {"resample": {"every": 1}, "window": {"length": 2}, "source": {"time": "0"}},
    "compress": {"compress": {}},
}
REASONS = {
    ("sparse", "window"): "never made dense",
    ("sparse", "resample"): "source.time .* has no effect",
    ("sparse", "preprocess"): "needs tables with columns",
    ("sparse", "columns"): "features have no names",
    ("sparse", "range"): "source.time .* has no effect",
    ("window", "compress"): "windows are cut from dense rows",
    ("resample", "compress"): "windows are cut from dense rows",
}


@pytest.mark.parametrize("seed", "0123")
def test_the_cases_of_a_run_have_every_pair_that_is_not_refused(seed):
    drawn = {frozenset(pair) for number in range(CASES) for pair in combinations(numbered(seed, number).topics, 2)}
    assert set(map(frozenset, combinations(TOPICS, 2))) - drawn == set(map(frozenset, REFUSED))


@pytest.mark.parametrize("pair", REFUSED, ids="+".join)
def test_the_other_pairs_are_refused_with_their_reason(tmp_path, pair):
    path = tmp_path / ("rows.libsvm" if "sparse" in pair else "rows.csv")
    path.write_text("0 1:2\n1 2:3\n" * 9 if "sparse" in pair else "1,2\n2,3\n")
    tables = {name: table for topic in pair for name, table in TABLES.get(topic, {}).items()}
    with pytest.raises(InputError, match=REASONS[pair]):
        run(tmp_path, **tables | {"source": {"path": path, **tables.get("source", {})}})
