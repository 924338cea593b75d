"""A stage is given the settings that it declares, and no others."""

import pickle

import pytest

from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import declared_part, keyed_part, only_if
from batchloom.core.settings.derived import needs_order
from batchloom.core.settings.types import UndeclaredSettingError
from batchloom.tasks import graph
from batchloom.tasks.stage import Stage
from tests.support import run


@pytest.fixture
def with_probe(tmp_path, labelled, monkeypatch):
    """Runs a pipeline with one more stage, and gives what that has read each time that it was computed."""
    *before, last = graph.STAGES.items()

    def run_with(read, tables, **declaration):
        seen = []
        probe = Stage(name="probe", compute=lambda context, draft: seen.append(read(context.pipeline)), **declaration)
        monkeypatch.setattr(graph, "STAGES", dict([*before, ("probe", probe), last]))
        run(tmp_path, source=labelled(20, 20), **tables)
        return seen

    return run_with


@pytest.mark.parametrize(
    "read",
    [lambda p: p.seed, lambda p: getattr(p, "seed", 0), lambda p: p.output.dtype, lambda p: p.output.model_dump()],
)
def test_an_undeclared_read_fails(with_probe, read):
    with pytest.raises(UndeclaredSettingError, match="not among the stage's `settings`"):
        with_probe(read, {}, reads=("catalog",), settings=("output.codec",))


def test_a_declared_setting_is_given_and_enters_the_key(with_probe):
    declaration = {"reads": ("catalog",), "settings": ("seed",)}
    assert [with_probe(lambda p: p.seed, {"seed": seed}, **declaration) for seed in (1, 1, 2)] == [[1], [], [2]]


def test_a_stage_is_given_what_the_keys_of_those_that_it_reads_cover(with_probe):
    assert with_probe(lambda p: p.holdout, {}, reads=("holdout",)) == [None]
    for seed in (1, 2):
        assert with_probe(lambda p: p.seed, {"seed": seed, "holdout": {"test": 0.2}}, reads=("holdout",)) == [seed]


def test_a_stage_in_a_fold_is_given_its_fold(with_probe):
    tables = {"holdout": {"folds": 2}}
    assert with_probe(lambda p: getattr(p.holdout, "number", None), tables, reads=("holdout",)) == [None, 0, 1]


def test_a_worker_gets_the_same_part():
    whole = Pipeline(window={"length": 3}, columns={"a": {"scale": "robust"}})
    part = pickle.loads(pickle.dumps(declared_part(whole, ("[window]", "columns.*.scale", needs_order))))
    assert (bool(part.window), part.columns["a"].scale, needs_order(part)) == (True, "robust", True)
    with pytest.raises(UndeclaredSettingError):
        _ = part.window.length


@pytest.mark.parametrize(
    ("settings", "one", "other", "differ"),
    [
        (["[compress]"], {"compress": {}}, {}, True),
        (["[compress]"], {"compress": {}}, {"compress": {"threshold": 1}}, False),
        ([needs_order], {"window": {"length": 2}}, {"window": {"length": 3}}, False),
        ([needs_order], {"window": {"length": 2}}, {}, True),
        ([only_if(lambda p: p.shuffle, "seed")], {"seed": 1}, {}, False),
        ([only_if(lambda p: p.shuffle, "seed")], {"seed": 1, "shuffle": {}}, {"shuffle": {}}, True),
        (["source"], {"source": {"path": "/a", "label": "/y"}}, {"source": {"path": "/b", "label": "/b/y"}}, False),
        (["source"], {"source": {"classes": {"a": [], "b": []}}}, {"source": {"classes": {"b": [], "a": []}}}, True),
    ],
)
def test_a_key_has_just_what_is_declared(settings, one, other, differ):
    assert (keyed_part(Pipeline(**one), settings) != keyed_part(Pipeline(**other), settings)) == differ
