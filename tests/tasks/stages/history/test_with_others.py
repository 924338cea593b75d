import numpy as np
import pytest
from click.testing import CliRunner

import batchloom
from batchloom.cli import main
from batchloom.core.errors import InputError
from batchloom.core.kernels import aggregates
from batchloom.tasks.stages.history.sweep import Sweep
from tests.support import run
from tests.support.history import AGGREGATES, TINY, features_of, payments, same_bits, tables_for

pytestmark = pytest.mark.filterwarnings("ignore:Values are missing")

ENTRY = {"by": "customer", "over": ["3h", "2d"], "aggregate": AGGREGATES, "derive": {"more": "amount - mean_2d"}}


def test_a_cluster_gives_the_same_bits(cluster, tmp_path):
    tables = tables_for(tmp_path, payments(0), ENTRY, {"aggregate": {"shop_before": "count(distinct shop)"}})
    there = run(tmp_path / "cluster", TINY, run={"scheduler": cluster.address, "memory": "4kB"}, **tables)
    assert same_bits(features_of(there), features_of(run(tmp_path / "threads", **tables)))


@pytest.mark.parametrize("over", ["30h", "900h", None])
@pytest.mark.slow
def test_the_rows_that_are_aggregated_do_not_grow_with_the_window(tmp_path, monkeypatch, over):
    seen = []
    monkeypatch.setattr(
        aggregates, "known", lambda values, known=aggregates.known: seen.append(len(values)) or known(values)
    )
    entry = {"over": over, "aggregate": {"total": "sum(amount)"}}
    run(tmp_path, TINY, **tables_for(tmp_path, payments(0, 2000), entry))
    assert 2000 <= sum(seen) < 6 * 2000


def test_folds_a_fit_and_checks_go_with_history(tmp_path):
    frame = payments(0, 600, huge=False).sort_values("at").dropna()
    entry = {"by": "customer", "over": "1d", "aggregate": {"n": "count(*)", "frauds": "sum(fraud)"}}
    tables = tables_for(tmp_path, frame, entry, label_delay="5h")
    store = run(tmp_path / "folds", holdout={"folds": 2, "test": "3d"}, normalize={}, **tables).result.store
    assert CliRunner().invoke(main, ["verify", store]).exit_code == 0
    assert batchloom.open(store).fold(1).features == ["amount", "n", "frauds"]

    nightly = {"fit": {}, "check": {}, "normalize": {}, "holdout": {"test": "2d"}}
    first = run(tmp_path, **tables_for(tmp_path, frame[:-30], entry, label_delay="5h"), **nightly)
    second = run(tmp_path, **tables_for(tmp_path, frame, entry, label_delay="5h"), **nightly)
    np.testing.assert_array_equal(second["train/0/x"][:100], first["train/0/x"][:100])
    assert not second.warnings
    changed = entry | {"aggregate": entry["aggregate"] | {"n": "sum(1000)"}}
    with pytest.raises(InputError, match=r"history\.n"):
        run(tmp_path, **tables_for(tmp_path, frame, changed, label_delay="5h"), **nightly)


def test_plan_tells_that_history_has_changed(tmp_path):
    payments(0).to_parquet(tmp_path / "a.parquet")
    text = '[source]\npath = "a.parquet"\ntime = "at"\nfeatures = "n"\n[[history]]\naggregate = { n = "count(*)" }\n'
    (tmp_path / "p.toml").write_text(text)
    assert "history" in CliRunner().invoke(main, ["plan", str(tmp_path / "p.toml")], catch_exceptions=False).stdout
    batchloom.run(tmp_path / "p.toml", tracked=False)
    (tmp_path / "p.toml").write_text(text + 'over = "1d"\n')
    assert (
        '[[history]] entry 1: over = "1d", was unset'
        in CliRunner().invoke(main, ["plan", str(tmp_path / "p.toml")]).stdout
    )


def test_a_task_of_a_wide_entry_holds_no_more_results_than_one_of_a_narrow_entry(tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr(
        Sweep, "__call__", lambda self, task, call=Sweep.__call__: rows.append(task[1] - task[0]) or call(self, task)
    )

    def most_results(windows):
        rows.clear()
        entry = {"over": [f"{hours + 1}h" for hours in range(windows)], "aggregate": {"total": "sum(amount)"}}
        run(tmp_path, TINY, **tables_for(tmp_path, payments(0, 100), entry))
        return max(rows) * windows

    assert most_results(100) <= most_results(23)
