import numpy as np
import pandas as pd
import pytest

from batchloom.plans import planner
from batchloom.plans.plan import Held
from batchloom.tasks.stages import catalog
from tests.support import run

ROWS = 400


@pytest.mark.parametrize(("columns", "are_held"), [(2, True), (30, False)])
def test_the_masks_of_all_the_columns_together_stay_within_their_share(tmp_path, monkeypatch, columns, are_held):
    masks, lacking_text = [], catalog.lacking_text
    monkeypatch.setattr(catalog, "lacking_text", lambda *given: masks.append(lacking_text(*given)) or masks[-1])
    monkeypatch.setattr(planner, "most_whole", lambda *_: 0)
    monkeypatch.setattr(planner, "_MASKS_SHARE", 20 * ROWS / 1e9)
    names = [f"shop{number}" for number in range(columns)]
    cells = np.random.default_rng(0).choice(["north", "south", None], (ROWS, columns))
    pd.DataFrame(cells, columns=names).assign(price=range(ROWS)).to_csv(tmp_path / "in.csv", index=False)
    source = {"path": tmp_path / "in.csv", "categorical": names, "on_missing": "keep"}
    run(tmp_path, source=source, run={"memory": "1GB"})
    assert [isinstance(mask, Held) for mask in masks] == [are_held] * columns
