"""The means and deviations of two sets of rows, column beside column."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchloom.core.change import Moved
from batchloom.core.kernels.indexing import Values
from batchloom.storage.groups import Group

MOST_NAMED = 5
ROUNDING = 1e-9  # the same rows in other tiles give statistics that differ by about this much


class Kind(NamedTuple):
    """Only columns of one kind can be compared."""

    is_named: bool
    is_sparse: bool
    dimensions: int


@dataclass(frozen=True)
class Columns:
    keys: Values
    """Their names, or their numbers."""
    count: Values
    mean: Values
    std: Values
    kind: Kind

    @classmethod
    def of(cls, statistics: dict[str, Values], names: list[str] | None, sparse: bool, dimensions: int) -> "Columns":
        mean = statistics["mean"]
        keys = np.array(names[: len(mean)]) if names else statistics.get("columns", np.arange(len(mean)))
        return cls(keys, statistics["count"], mean, statistics["std"], Kind(bool(names), sparse, dimensions))

    @classmethod
    def of_train(cls, version: Group) -> "Columns":
        read = version.facts["input"]
        return cls.of(version.read_group("statistics"), version.facts["features"], read["sparse"], len(read["shape"]))

    def name(self, position: int) -> str:
        key, dimensions = self.keys[position], self.kind.dimensions
        if self.kind.is_named:
            return str(key)
        return "all values" if dimensions == 2 else f"{'column' if dimensions == 1 else 'channel'} {key}"

    def at(self, keys: Values) -> "Columns":
        """A column that it lacks is all zeros, as in sparse rows."""
        spread = np.zeros((3, len(keys)))
        spread[0] = self.count.max(initial=0)
        _, places, own = np.intersect1d(keys, self.keys, return_indices=True)
        spread[:, places] = self.count[own], self.mean[own], self.std[own]
        return Columns(keys, spread[0], spread[1], spread[2], self.kind)


@dataclass(frozen=True)
class Shifts:
    """Two sets of the same columns, and how far each column has moved."""

    before: Columns
    now: Columns

    @cached_property
    def sizes(self) -> Values:
        """In the deviations of `before`. It is infinite for a column that was constant and has changed."""
        before, now = self.before, self.now
        with np.errstate(all="ignore"):
            # A single value has no deviation.
            distances = np.fmax(np.abs(now.mean - before.mean), np.abs(now.std - before.std) * (now.count > 1))
            has_moved = distances > ROUNDING * np.abs(before.mean) * (before.std == 0)
            return np.where(has_moved, distances / before.std, 0)

    def furthest(self) -> list[Moved]:
        moved = np.flatnonzero(self.sizes > ROUNDING)
        return [self.moved(at) for at in moved[np.argsort(-self.sizes[moved], kind="stable")[:MOST_NAMED]]]

    def moved(self, at: int) -> Moved:
        figures = (float(values[at]) for values in (self.before.mean, self.now.mean, self.before.std, self.now.std))
        mean_before, mean, std_before, std = figures
        shift = float(self.sizes[at]) if np.isfinite(self.sizes[at]) else None
        return Moved(self.now.name(at), mean_before, mean, std_before, std, shift)
