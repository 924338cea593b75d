"""The ways to scale a column, each from its statistics or its quantiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values

QUARTILES = np.array([0.25, 0.5, 0.75])
MOST_QUANTILES = 1000
SERIES_TABLES = ("center", "scale", "fill")

_TAIL = 1e-7 - np.spacing(1.0)  # the lowest and highest values go to 5.2 deviations, and not to infinity
_OF_FEW_LEVELS = 0.6  # three even levels have 2/3, a sine 1/2 and uniform noise 1/3
_ROUNDING = 1e-13  # relative to a value: what a few hundred operations in float64 can add


def center_and_scale(
    method: str,
    statistics: Mapping[str, Values],
    target_range: tuple[float, float] = (0, 1),
    bits: int = 8,
    least: Values | float = 0,
) -> tuple[Values, Values]:
    """For x = (raw - center) / scale. `robust` needs the `QUARTILES` among the statistics, as `q1`, `q2` and `q3`."""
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
        scale = np.maximum(
            np.where(has_no_spread | (_differ_by_rounding(low, high) & (method != "maxabs")), 0, scale), least
        )
        scale = np.where(scale == 0, 1.0, scale)
        return np.where(np.isnan(center), 0.0, center - target_range[0] * scale), scale


def least_series_scale(statistics: Mapping[str, Values]) -> Values:
    """A price that has had one level or a few does not show how far it will move, so a tenth of it stands in.

    The variance of two levels is the most that their mean and their extremes allow. That of a noisy sensor is far less.
    """
    low, mean, high = (statistics[name] for name in ("min", "mean", "max"))
    has_few_levels = (statistics["std"] ** 2 >= _OF_FEW_LEVELS * (mean - low) * (high - mean)) | _differ_by_rounding(
        low, high
    )
    return np.where(has_few_levels, np.abs(mean) / 10, 0)


def quantile_shares(count: int) -> Values:
    """By way of percentages, as scikit-learn's: the last bit decides on which side of a tie a quantile falls."""
    return np.linspace(0, 1, min(MOST_QUANTILES, count)) * 100 / 100


def _differ_by_rounding(low: Values, high: Values) -> Mask:
    """Such as 0.3 and 0.1 + 0.2. Large whole numbers, such as times, are exact however close they are."""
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
        """A series without train values has NaNs in the stored tables, and gets their last row: the others' median."""
        return cls(features, *(np.where(np.isnan(tables[0]), table[-1], table) for table in tables))

    def for_series(self, series: Values) -> "SeriesScales":
        """Numbered in another way."""
        return replace(self, **{name: getattr(self, name).take(series, axis=0, mode="clip") for name in SERIES_TABLES})

    def apply(self, rows: Values, at: Index, series: Values) -> None:
        """In place. `at`: where each of the features lies along the last axis."""
        own, values = self.for_series(series), rows[:, at]
        rows[:, at] = (np.where(np.isnan(values), own.fill, values) - own.center) / own.scale

    def undo(self, rows: Values, series: Values) -> None:
        own = self.for_series(series)
        rows[:, self.features] = rows[:, self.features] * own.scale + own.center


@dataclass(frozen=True)
class Quantiles:
    """Some features' evenly spaced quantiles, by which each is mapped to a normal distribution."""

    features: Index
    values: Values
    """(features, `MOST_QUANTILES`). A feature of fewer train values has as many quantiles, and NaNs after them."""

    def to_normal(self, features: Values, at: Index) -> None:
        """In place. `at`: where each of `self.features` lies along the last axis."""
        from scipy.special import ndtri

        shares = np.empty((len(at), len(features)))
        for own, place, (rising, falling, marks, marks_back) in zip(shares, at.tolist(), self._tables, strict=True):
            # From both sides, so that a value which many rows have lands in the middle of its quantiles.
            values = features[:, place]
            np.subtract(np.interp(values, rising, marks), np.interp(-values, falling, marks_back), out=own)
        values = features[:, at].T
        shares = np.where(values <= self._ends[0], 0, np.where(values >= self._ends[1], 1, shares / 2))
        features[:, at] = ndtri(np.minimum(np.maximum(shares, _TAIL), 1 - _TAIL)).T

    def to_normal_of_one(self, feature: int) -> Callable[[float], float]:
        """The same for a single value, with few calls of NumPy."""
        from scipy.special import ndtri

        rising, falling, marks, marks_back = self._tables[self.features.tolist().index(feature)]
        lowest, highest, tail = float(rising[0]), float(rising[-1]), float(_TAIL)

        def to_normal(value: float) -> float:
            share = float(np.interp(value, rising, marks) - np.interp(-value, falling, marks_back)) / 2
            share = 0.0 if value <= lowest else 1.0 if value >= highest else share
            return float(ndtri(min(max(share, tail), 1 - tail)))

        return to_normal

    def from_normal(self, features: Values) -> None:
        from scipy.special import ndtr

        for place, (rising, _, marks, _) in zip(self.features, self._tables, strict=True):
            shares = ndtr(features[..., place])
            shares = np.where(shares < 2 * _TAIL, 0, np.where(shares > 1 - 2 * _TAIL, 1, shares))
            features[..., place] = np.interp(shares, marks, rising)

    @cached_property
    def _tables(self) -> list[tuple[Values, Values, Values, Values]]:
        tables = [np.resize(own, max(2, len(own))) for row in self.values for own in [row[~np.isnan(row)]]]
        marks = [np.linspace(0, 1, len(own)) for own in tables]
        return [(own, -own[::-1], at, -at[::-1]) for own, at in zip(tables, marks, strict=True)]

    @cached_property
    def _ends(self) -> Values:
        return np.array([[rising[0], rising[-1]] for rising, *_ in self._tables]).T[..., None]
