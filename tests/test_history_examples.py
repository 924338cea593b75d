import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "training"

pytestmark = pytest.mark.slow


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True, timeout=900)


def test_the_handbooks_model_reaches_its_scores_and_is_served_alike(shared_data):
    output = output_of("card_fraud.py", shared_data / "card_transactions.parquet")
    assert "15 features, 58,264 test payments: AUC 0.871, average precision 0.606" in output
    assert float(re.search(r"differ by at most (\S+)\.", output)[1]) < 1e-12


def test_lightgbm_on_lags_forecasts_m4(shared_data):
    pytest.importorskip("lightgbm")
    output = output_of("m4_hourly.py", shared_data / "m4_Hourly-train.csv", shared_data / "m4_Hourly-test.csv")
    model, last_day = map(float, re.findall(r"sMAPE ([\d.]+)", output))
    assert last_day == 13.91
    assert model < 10.5


def by_pandas(rows):
    change = rows.groupby("series").value.diff(24).groupby(rows.series)
    lags = [change.shift(lag) for lag in range(24, 337, 24)]
    means = [change.shift(lag).rolling(size).mean() for size in (168, 336) for lag in (24, 48)]
    features = np.column_stack([*lags, *means])
    return features[~np.isnan(features).any(axis=1)]


def by_mlforecast(rows):
    library = pytest.importorskip("mlforecast")
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import Differences

    means = {lag: [RollingMean(168), RollingMean(336)] for lag in (24, 48)}
    forecaster = library.MLForecast([], 1, range(24, 337, 24), means, target_transforms=[Differences([24])])
    features = forecaster.preprocess(rows, "series", "hour", "value").to_numpy()[:, 3:].astype(float)
    return features[:, [*range(14), 14, 16, 15, 17]]


@pytest.mark.parametrize("peer", [by_pandas, by_mlforecast])
def test_the_features_of_m4_equal_a_peers(shared_data, tmp_path, peer):
    pytest.importorskip("lightgbm")
    example = runpy.run_path(EXAMPLES / "m4_hourly.py")
    rows = example["rows_of"](shared_data / "m4_Hourly-train.csv")
    expected = peer(rows)
    (train,) = example["prepared"](rows, tmp_path).loader("train", batch_size=10**6, shuffle=False)
    np.testing.assert_allclose(train["x"], expected, rtol=1e-6, atol=1e-8)
