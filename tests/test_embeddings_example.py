"""The example that goes from raw payments to a model with embeddings, and to the score of one record."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import batchloom

ROOT = Path(__file__).parents[1]


@pytest.mark.system
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_it_learns_from_what_pandas_would_prepare_and_scores_a_record(tmp_path):
    for name in ("embeddings.py", "embeddings.toml", "features.py"):
        shutil.copy(ROOT / "examples" / "training" / name, tmp_path)
    command, environment = [sys.executable, tmp_path / "embeddings.py"], os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    recall, alarms, chance = map(float, re.findall(r"\d\.\d\d", done.stdout))
    assert (recall > 0.8, alarms < 0.1, chance > 0.9) == (True, True, True), done.stdout

    payments, merchants = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("payments", "merchants"))
    frame = payments.merge(merchants, how="left").query("not is_test and amount > 0").set_index("txn_id")
    data = batchloom.open(tmp_path / "embeddings.zarr")
    (train,), (test,) = (data.loader(subset, batch_size=len(frame)) for subset in ("train", "test"))
    assert sorted([*train["txn_id"], *test["txn_id"]]) == frame.index.tolist()
    ratio = np.log(frame.amount / frame.avg_ticket)[train["txn_id"]]
    expected = (ratio - ratio.mean()) / ratio.std(ddof=0)
    np.testing.assert_allclose(train["x"][:, data.features.index("ratio")], expected, atol=1e-5)
