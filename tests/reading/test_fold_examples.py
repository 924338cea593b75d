import re

import numpy as np
import pandas as pd
import pytest

from tests.reading.test_training_examples import output_of


@pytest.mark.system
def test_cross_validation_rejects_a_penalty_that_is_too_strong(shared_data):
    output = output_of("cross_validation.py", shared_data / "winequality-red.csv")
    weak, _, strong, test = map(float, re.findall(r"accuracy ([\d.]+)", output))
    assert min(weak, test) > 0.55 > strong
    assert "test, with penalty 10000" not in output


@pytest.mark.system
def test_the_backtest_scores_the_last_four_months_and_beats_the_last_day(shared_data):
    output = output_of("backtest.py", shared_data / "ETTh1.csv")
    ours, naive = np.array(re.findall(r"error (\S+) degrees, and (\S+)", output), float).T
    change = pd.read_csv(shared_data / "ETTh1.csv")["OT"].diff(24).abs().to_numpy()[-4 * 720 :].reshape(4, 720)
    wanted = [np.mean([month[at : at + 24] for at in range(720 - 23)]) for month in change]
    np.testing.assert_allclose(naive, wanted, atol=1e-3)
    assert (ours < naive).all()
