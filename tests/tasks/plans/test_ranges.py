"""Where the ranges of a plan are cut changes nothing that a run gives."""

import shutil

import pytest

from batchloom.tasks.plans.planner import most_whole
from tests.tasks.plans.cases import SIZES, Case

TIGHT = 4000


@pytest.mark.parametrize(("kind", "seed"), [("table", 0)])
def test_tiny_ranges_give_the_same_bits_warnings_and_changes_as_whole_plans(tmp_path, kind, seed):
    case, folder, outcomes = Case(kind, seed), tmp_path / "run", []
    assert 2 * most_whole(TIGHT, SIZES.chunk_bytes) < len(case.columns["x"])
    for memory in ("1GB", f"{TIGHT}B"):
        folder.mkdir()
        outcomes.append(case.outcome(folder, memory=memory, threads=1))
        shutil.rmtree(folder)
    assert all(isinstance(night, dict) for night in outcomes[0])
    assert outcomes[0] == outcomes[1]
