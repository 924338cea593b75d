"""Where the ranges of a plan are cut, and where they are worked on, changes nothing that a run gives."""

import shutil

import pytest

from batchloom.plans.planner import most_whole
from tests.plans.cases import SIZES, Case
from tests.support.servers import with_servers

TIGHT = 4000
# Chosen so that their settings, schemes and strategies differ.
SEEDS = {"table": (0, 9, 15, 38, 41), "windows": (1, 18, 21, 35), "sparse": (15,)}


def assert_same_as_with_whole_plans(case, folder, **settings):
    assert 2 * most_whole(TIGHT, SIZES.chunk_bytes) < len(case.columns["x"])
    outcomes = []
    for own in ({"memory": "1GB"}, {"memory": f"{TIGHT}B", **settings}):
        folder.mkdir()
        outcomes.append(case.outcome(folder, **own))
        shutil.rmtree(folder)
    assert all(isinstance(night, dict) for night in outcomes[0])
    assert outcomes[0] == outcomes[1]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind, seeds in SEEDS.items() for seed in seeds])
def test_tiny_ranges_give_the_same_bits_warnings_and_changes_as_whole_plans(tmp_path, kind, seed):
    assert_same_as_with_whole_plans(Case(kind, seed), tmp_path / "run", threads=1)


@with_servers
def test_tiny_ranges_on_a_cluster_give_the_same_too(tmp_path, cluster):
    assert_same_as_with_whole_plans(Case("windows", 1), tmp_path / "run", scheduler=cluster.address)
