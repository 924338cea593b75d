"""Whole random pipelines against the plain-loop model, cut so small that every edge and pass of the mover is met."""

import pytest

from batchloom.reading.report import render
from batchloom.reading.version import Version
from tests.random_pipelines.playing import play
from tests.random_pipelines.topics import CASES

ON_THREADS = [pytest.param(case, marks=[pytest.mark.slow] if case % 5 else []) for case in range(CASES)]


@pytest.mark.parametrize("case", ON_THREADS, indirect=True)
def test_a_random_pipeline_matches_the_model(case, tmp_path):
    play(tmp_path, case)


@pytest.mark.parametrize("case", range(CASES, CASES + CASES // 5), indirect=True)
def test_a_random_pipeline_on_a_cluster_matches_the_model_and_the_threads(case, cluster, tmp_path, monkeypatch):
    if case.tables["seed"] % 3 == 1:  # the plans go to the workers too, but for serving's, which has no budget
        monkeypatch.setattr("batchloom.plans.planner.most_whole", lambda memory, _: 15 if memory < 1e9 else memory)
    on_cluster = play(tmp_path / "cluster", case, scheduler=cluster.address, memory="64MB")
    monkeypatch.undo()
    assert on_cluster.arrays() == play(tmp_path / "threads", case).arrays()
    assert on_cluster.result.version in render(Version.open(on_cluster.result.store))
