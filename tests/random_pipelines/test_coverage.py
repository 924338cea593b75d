"""Every setting and each pair of topics is drawn for the model, or has a reason not to be."""

from itertools import combinations
from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel

from batchloom import InputError, Pipeline
from batchloom.core.schemes import SCHEMES
from batchloom.core.strategies import STRATEGIES
from tests.random_pipelines.drawing import numbered
from tests.random_pipelines.topics import CASES, REFUSED, TOPICS, go_together, topics_of_all
from tests.support import run

IMAGES = "for images and arrays, whose examples have no columns"
ELSEWHERE = "says where the data lies, and changes no result"
NOT_DRAWN = {
    **dict.fromkeys(["accept", "output.path", "run.cache", "run.scheduler"], "the test itself sets it"),
    **dict.fromkeys([f"{table}.storage_options" for table in ("source", "output", "run")], ELSEWHERE),
    **dict.fromkeys(["source.resize", "source.mode", "normalize.bits", "normalize.channel_axis"], IMAGES),
    **dict.fromkeys(["normalize.method = image", "holdout.test.label", "holdout.test.target"], IMAGES),
    **{f"holdout.validation.{key}": "drawn for test, which is the same code" for key in ("path", "label", "target")},
    "source.sheet": "picks a part of a workbook, which is then read as text is",
    "source.decimal = .": "what is detected where the key is absent",
    "output.dtype = float16": "too coarse to tell a wrong value from a rounded one",
    **{f"output.dtype = {sign}int{bits}": "the rows have fractions" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
BY_COLUMN = ("columns", "resample.aggregate")  # tables whose keys are the user's


def settings_in(kind, path="", default=None):
    """The dotted name of every key, and `name = choice` for each of its choices but the default."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for key, field in kind.model_fields.items():
            yield (name := f"{path}.{key}".lstrip("."))
            yield from settings_in(field.annotation, name, field.default)
    elif get_origin(kind) is Literal:
        yield from (f"{path} = {each}" for each in get_args(kind) if isinstance(each, str) and each != default)
    else:
        for inner in get_args(kind)[get_origin(kind) is dict :]:
            yield from settings_in(inner, path, default)


def drawn_in(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield (name := path if path in BY_COLUMN and not _is_rule(path, key) else f"{path}.{key}".lstrip("."))
            yield from drawn_in(inner, name)
    elif isinstance(value, list):
        yield from (name for inner in value for name in drawn_in(inner, path))
    else:
        yield f"{path} = {value}"


def _is_rule(path, key):
    return f"{path}.{key}" in SETTINGS


SETTINGS = {*settings_in(Pipeline)}
SETTINGS |= {f"partition.scheme = {name}" for name in SCHEMES} | {f"balance.strategy = {name}" for name in STRATEGIES}


def undrawn(cases):
    drawn = {name for number in range(cases) for name in drawn_in(numbered("0", number).tables)}
    return {name for name in SETTINGS - drawn if name.partition(" = ")[0] not in NOT_DRAWN or " = " not in name}


def test_every_key_and_each_of_its_choices_is_drawn_or_excused():
    assert undrawn(200) == NOT_DRAWN.keys()


def test_the_cases_of_a_default_run_have_every_key():
    assert {name for name in undrawn(48) if " = " not in name} <= NOT_DRAWN.keys()


@pytest.mark.parametrize("seed", "0123")
def test_the_cases_of_a_run_have_every_pair_that_is_not_refused(seed):
    drawn = {frozenset(pair) for topics in topics_of_all(seed, CASES) for pair in combinations(topics, 2)}
    assert drawn == {frozenset(pair) for pair in combinations(TOPICS, 2) if go_together(pair)}


TIMED = {"time": "0"}
TABLES = {
    "window": {"window": {"length": 2}},
    "events": {"window": {"length": 2, "events": True}},
    "coded": {"window": {"length": 2}, "source": {"label": "b"}, "columns": {"b": {"encode": "codes"}}},
    "query": {"source": {"query": "select 1"}},
    "unpivot": {"source": {"unpivot": {"columns": "d_*", "name": "day", "value": "sold"}}},
    "zone": {"source": TIMED | {"timezone": "Europe/Berlin"}},
    "grid": {"source": TIMED},
    "types": {"columns": {"x": {"type": "integer"}}},
    "preprocess": {"preprocess": [{"where": "true"}]},
    "history": {"history": [{"aggregate": {"rows": "count(*)"}}], "source": TIMED},
    "label_delay": {"source": TIMED | {"label": 0, "label_delay": 1}},
    "columns": {"columns": {"x": {"scale": "robust"}}},
    "range": {"source": TIMED | {"since": 1}},
    "resample": {"resample": {"every": 1}, "window": {"length": 2}, "source": TIMED},
    **{name: {name: {}} for name in ("compress", "balance", "split_by_label")},
}
REASONS = {
    ("sparse", "window"): "never made dense",
    ("sparse", "query"): "beside source.path",
    ("sparse", "unpivot"): "source.unpivot .* has no effect",
    ("sparse", "types"): "source.columns|features have no names|has no effect",
    ("sparse", "preprocess"): "needs tables with columns",
    ("sparse", "history"): "needs tables with columns",
    ("sparse", "columns"): "features have no names",
    **{
        ("sparse", name): "source.time .* has no effect"
        for name in ("resample", "range", "zone", "grid", "label_delay")
    },
    ("window", "compress"): "windows are cut from dense rows",
    ("events", "resample"): "events have no spacing to keep",
    ("coded", "balance"): "has codes, which are fitted only later",
    ("coded", "split_by_label"): "has codes, which are fitted only later",
}


@pytest.mark.parametrize("pair", REFUSED, ids="+".join)
def test_the_other_pairs_are_refused_with_their_reason(tmp_path, pair):
    path = tmp_path / ("rows.libsvm" if "sparse" in pair else "rows.csv")
    path.write_text("0 1:2\n1 2:3\n" * 9 if "sparse" in pair else "a,b\n1,2\n2,3\n3,2\n")
    tables = {name: table for topic in reversed(pair) for name, table in TABLES.get(topic, {}).items()}
    with pytest.raises(InputError, match=REASONS[pair]):
        run(tmp_path, **tables | {"source": {"path": path, **tables.get("source", {})}})
