"""The ways to scale a column, each from its statistics or its quantiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values

QUARTILES = np.array([0.25, 0.5, 0.75])
MOST_QUANTILES = 1000
SERIES_TABLES = ("center", "scale", "fill")

_TAIL = 1e-7 - np.spacing(1.0)  # the lowest and highest values go to 5.2 deviations, and not to infinity
_OF_FEW_LEVELS = 0.6  # three even levels have 2/3, a sine 1/2 and uniform noise 1/3
_ROUNDING = 1e-13  # relative to a value: what a few hundred operations in float64 can add


def center_and_scale(
    method: str, statistics: Mapping[str, Values], target_range: tuple[float, float], bits: int
) -> tuple[Values, Values]:
    """The `center` and `scale` of x = (raw - center) / scale.

    `robust` needs the statistics `q1` to `q3`. The statistic `least`, if it is given, bounds the scale from below.
    """
    low, high = statistics["min"], statistics["max"]
    if method == "image":
        low, high = np.zeros(len(low)), np.full(len(low), 2.0**bits - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        if method == "standard":
            center, scale = statistics["mean"], statistics["std"]
        elif method == "robust":
            low, center, high = statistics["q1"], statistics["q2"], statistics["q3"]
            scale = high - low
        elif method == "maxabs":
            center, scale = np.zeros(len(low)), np.maximum(np.abs(low), np.abs(high))
        else:
            center, scale = low, (high - low) / (target_range[1] - target_range[0])
        # Neither a constant column nor one without a value has a spread to divide by.
        has_no_spread = (scale == 0) | (statistics["count"] == 0) & np.isnan(scale)
        has_no_spread |= _differ_by_rounding(low, high) & (method != "maxabs")
        scale = np.maximum(np.where(has_no_spread, 0, scale), statistics.get("least", 0))
        scale = np.where(scale == 0, 1.0, scale)
        return np.where(np.isnan(center), 0.0, center - target_range[0] * scale), scale


def least_series_scale(statistics: Mapping[str, Values]) -> Values:
    """The least scale of each series: a tenth of its mean if it has had only a few levels, and else 0.

    A price that has had few levels does not show how far it will move. Two levels have the most variance that their
    mean and their extremes allow, and a noisy sensor has far less.
    """
    low, mean, high = (statistics[name] for name in ("min", "mean", "max"))
    has_few_levels = statistics["std"] ** 2 >= _OF_FEW_LEVELS * (mean - low) * (high - mean)
    return np.where(has_few_levels | _differ_by_rounding(low, high), np.abs(mean) / 10, 0)


def quantile_shares(count: int) -> Values:
    """The quantiles to fit, rounded as scikit-learn's are: the last bit decides on which side of a tie one falls."""
    return np.linspace(0, 1, min(MOST_QUANTILES, count)) * 100 / 100


def _differ_by_rounding(low: Values, high: Values) -> Mask:
    """Whether values differ only as 0.3 and 0.1 + 0.2 do. Large whole numbers, such as times, are exact."""
    were_float32 = (low.astype(np.float32) == low) & (high.astype(np.float32) == high)
    rounding = np.where(were_float32, 4 * np.finfo(np.float32).eps, _ROUNDING)
    return np.asarray((high - low <= rounding * np.maximum(np.abs(low), np.abs(high))) & (high - low < 1))


@dataclass(frozen=True)
class SeriesScales:
    """Some features' centres, scales and fills, each as (series, features), with a last row for any other series."""

    features: Index
    center: Values
    scale: Values
    fill: Values

    @classmethod
    def of(cls, features: Index, tables: Sequence[Values]) -> "SeriesScales":
        """Load the stored tables. A series without train values has NaNs, and gets the last row: the others' median."""
        return cls(features, *(np.where(np.isnan(tables[0]), table[-1], table) for table in tables))

    def for_series(self, series: Values) -> "SeriesScales":
        """The tables with a row for each of these series."""
        return replace(self, **{name: getattr(self, name).take(series, axis=0, mode="clip") for name in SERIES_TABLES})

    def apply(self, rows: Values, at: Index, series: Values) -> None:
        """Fill and scale the rows in place. `at` says where each of the features lies along their last axis."""
        scales, values = self.for_series(series), rows[:, at]
        rows[:, at] = (np.where(np.isnan(values), scales.fill, values) - scales.center) / scales.scale

    def undo(self, rows: Values, series: Values) -> None:
        scales = self.for_series(series)
        rows[:, self.features] = rows[:, self.features] * scales.scale + scales.center


class NormalScores:
    """Maps one feature to a normal distribution, by its evenly spaced quantiles, which may be padded with NaNs."""

    def __init__(self, quantiles: Values) -> None:
        from scipy.special import ndtr, ndtri

        quantiles = quantiles[~np.isnan(quantiles)]
        self._values = np.resize(quantiles, max(2, len(quantiles)))
        self._shares = np.linspace(0, 1, len(self._values))
        self._mirrored, self._ends = (-self._values[::-1], -self._shares[::-1]), self._values[[0, -1]].tolist()
        self._to_share, self._to_score = ndtr, ndtri

    def __call__(self, values: Any) -> Any:
        """The scores of an array or of a single float. For the float's sake, arithmetic replaces `np.where`."""
        # From both sides, so that a value which many rows have lands in the middle of its quantiles.
        shares = (np.interp(values, self._values, self._shares) - np.interp(-values, *self._mirrored)) / 2
        lowest, highest = self._ends
        shares = (shares * (values < highest) + (values >= highest)) * (values > lowest)
        return self._to_score(np.minimum(np.maximum(shares, _TAIL), 1 - _TAIL))

    def inverse(self, scores: Values) -> Values:
        shares = self._to_share(scores)
        shares = np.where(shares < 2 * _TAIL, 0, np.where(shares > 1 - 2 * _TAIL, 1, shares))
        return np.asarray(np.interp(shares, self._shares, self._values))
