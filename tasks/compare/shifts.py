"""The means and deviations of two sets of rows, column beside column."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from batchloom.core.change import Moved
from batchloom.core.kernels.indexing import Values
from batchloom.core.transforms.column import INVERSES
from batchloom.storage.groups import Group

MOST_NAMED = 5
ROUNDING = 1e-9  # the same rows in other tiles give statistics that differ by about this much

_MOST_RISE, _MOST_FALL = 15, 50  # factors that a season may explain
_ENOUGH, _ENOUGH_TO_FALL = 10, 30  # values that a column needs to be judged


@dataclass(frozen=True)
class Measures:
    """The statistics of each column of some rows."""

    keys: Values
    """The columns' names, or their numbers."""
    count: Values
    mean: Values
    std: Values
    least: Values
    most: Values
    is_named: bool
    is_sparse: bool
    dimensions: int

    @classmethod
    def of(cls, statistics: dict[str, Values], names: list[str] | None, sparse: bool, dimensions: int) -> "Measures":
        mean = statistics["mean"]
        keys = np.array(names[: len(mean)]) if names else statistics.get("columns", np.arange(len(mean)))
        count, std, least, most = (statistics[name] for name in ("count", "std", "min", "max"))
        return cls(keys, count, mean, std, least, most, bool(names), sparse, dimensions)

    @classmethod
    def of_train(cls, version: Group) -> "Measures":
        read = version.facts["input"]
        return cls.of(version.read_group("statistics"), version.facts["features"], read["sparse"], len(read["shape"]))

    def is_like(self, other: "Measures") -> bool:
        """Whether the two can be compared."""
        return (self.is_named, self.is_sparse, self.dimensions) == (other.is_named, other.is_sparse, other.dimensions)

    def name(self, position: int) -> str:
        key, dimensions = self.keys[position], self.dimensions
        if self.is_named:
            return str(key)
        return "all values" if dimensions == 2 else f"{'column' if dimensions == 1 else 'channel'} {key}"

    def at(self, keys: Values) -> "Measures":
        """The measures of these columns. One that it lacks is all zeros, as in sparse rows."""
        spread = np.zeros((5, len(keys)))
        spread[0] = self.count.max(initial=0)
        _, places, found = np.intersect1d(keys, self.keys, return_indices=True)
        spread[:, places] = [each[found] for each in (self.count, self.mean, self.std, self.least, self.most)]
        return replace(self, keys=keys, count=spread[0], mean=spread[1], std=spread[2], least=spread[3], most=spread[4])


@dataclass(frozen=True)
class Shifts:
    """Two sets of the same columns, and how far each column has moved."""

    before: Measures
    now: Measures
    applied: Mapping[str, str | None] = field(default_factory=dict)
    """By column, the function that its values have been through: `columns.NAME.apply`."""

    @cached_property
    def sizes(self) -> Values:
        """How far each column has moved, in deviations of `before`: infinitely far for a constant that has changed."""
        before, now = self.before, self.now
        with np.errstate(all="ignore"):
            # A single value has no deviation.
            distances = np.fmax(np.abs(now.mean - before.mean), np.abs(now.std - before.std) * (now.count > 1))
            has_moved = distances > ROUNDING * np.abs(before.mean) * (before.std == 0)
            return np.where(has_moved, distances / before.std, 0)

    @cached_property
    def factors(self) -> Values:
        """By column, the factor by which the values grew or shrank, if only a change of unit explains it, and else 1.

        docs/performance.md has the measurements behind the bounds.
        """
        before, now = self.before, self.now
        with np.errstate(all="ignore"):
            sizes, means = np.hypot(now.mean, now.std) / np.hypot(before.mean, before.std), now.mean / before.mean
            # A logarithm turns a change of unit into a step of the mean, as a few values may by chance.
            applied = np.array([self.applied.get(key) or "" for key in now.keys.tolist()] if self.applied else "")
            is_step = np.isin(applied, ["log", "log1p"]) & (now.count >= _ENOUGH_TO_FALL)
            is_step &= np.abs(now.mean - before.mean) > 2 * before.std
            sizes, means = (
                np.where(is_step, np.exp(now.mean - before.mean), each ** np.where(applied == "sqrt", 2, 1))
                for each in (sizes, means)
            )
            # What is mostly 0, as rain is, comes in bursts. And one large amount is no change of unit.
            burst = np.where(before.least == 0, np.fmax(1, before.std / before.mean), 1)
            burst = np.where(applied == "sqrt", burst**2, burst)
            is_shared = (before.least < 0) | (np.abs(means) > _MOST_RISE / 3)  # as by a marker such as -9999
            rose = np.isfinite(sizes) & (sizes > _MOST_RISE * burst) & is_shared
            fell = ((before.least > 0) | (applied == "log")) & (now.count >= _ENOUGH_TO_FALL) & (sizes < 1 / _MOST_FALL)
            # A first frost is neither all below 0 nor the mirror image of the days before.
            is_negated = (before.least >= 0) & (now.most <= 0) & (now.count >= _ENOUGH) & (applied != "log")
            is_negated &= (means < -1 / 2) & (before.count >= _ENOUGH_TO_FALL)
        return np.where(is_negated, means, np.where((before.count >= _ENOUGH) & (rose | fell), sizes, 1))

    def far_above(self, at: int) -> float:
        """The size, in a column's own unit, past which a single value is as large as a change of unit makes it."""
        mean, std, applied = self.before.mean[at], self.before.std[at], self.applied.get(self.now.name(at))
        burst = max(1, std / mean) if self.before.least[at] == 0 and mean > 0 else 1
        return float(_MOST_RISE * burst * (INVERSES[applied](mean + std) if applied else np.hypot(mean, std)))

    def furthest(self) -> list[Moved]:
        moved = np.flatnonzero(self.sizes > ROUNDING)
        return [self.moved(at) for at in moved[np.argsort(-self.sizes[moved], kind="stable")[:MOST_NAMED]]]

    def moved(self, at: int) -> Moved:
        figures = (float(values[at]) for values in (self.before.mean, self.now.mean, self.before.std, self.now.std))
        mean_before, mean, std_before, std = figures
        shift = float(self.sizes[at]) if np.isfinite(self.sizes[at]) else None
        return Moved(self.now.name(at), mean_before, mean, std_before, std, shift)
