import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "training"

pytestmark = pytest.mark.slow


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True, timeout=600)


def test_balanced_batches_raise_the_recall_of_the_rare_class(shared_data):
    output = output_of("classifier.py", shared_data / "mammography.csv")
    plain, balanced = map(float, re.findall(r"recall ([\d.]+)", output))
    assert balanced > 0.8
    assert balanced > plain + 0.25


def test_the_forecaster_beats_the_last_value(shared_data):
    output = output_of("forecaster.py", shared_data / "mpi_roof.csv")
    model, last_value = map(float, re.findall(r"error ([\d.]+)", output))
    temperature = pd.read_csv(shared_data / "mpi_roof.csv", encoding="latin-1")["T (degC)"]
    assert last_value == pytest.approx(temperature.diff(72).abs().tail(round(0.2 * len(temperature))).mean(), abs=1e-3)
    assert model < 0.75 * last_value
    assert 0 < float(re.search(r"20\.10\.2024 08:10:00: (\S+) degrees", output)[1]) < 25


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch; `make torch` installs its CPU build")
def test_two_distributed_processes_finish_in_step_with_one_model():
    ranks = re.findall(r"rank \d: (\d+) steps, weights (\S+), test accuracy (\S+)", output_of("data_parallel.py"))
    assert len(ranks) == 2
    assert ranks[0] == ranks[1]
    assert int(ranks[0][0]) == 2 * (3 * 25 // 2)
    assert float(ranks[0][2]) > 0.95
