"""Exact quantiles of more values than fit in memory.

Each wanted rank lies in a bracket, at first the whole line. A sample of the values in the brackets gives pivots, and
counting all values against those narrows the brackets, until what is left in them can be sorted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import TILE, Index, Values, offsets_of, ramps, steps

_FEW_BRACKETS = 8  # comparing each value with so many is quicker than sorting the values


@dataclass(frozen=True)
class Search:
    """A search for the values of some ranks, among the finite values of one column."""

    ranks: Index
    pivots: Values
    """Rising, from minus to plus infinity."""
    below: Index
    up_to: Index
    """For each pivot, how many values are less than it, and how many are at most it."""

    @classmethod
    def of(cls, count: int, shares: Values) -> "Search":
        lower = np.floor((count - 1) * shares).astype(np.int64)
        ends = np.array([0, count])
        return cls(np.union1d(lower, np.minimum(lower + 1, count - 1)), np.array([-np.inf, np.inf]), ends, ends)

    @property
    def brackets(self) -> Index:
        """The brackets that hold a wanted rank. Bracket i lies strictly between pivots i and i + 1."""
        above = np.searchsorted(self.up_to, self.ranks, side="right")
        return np.unique(above[self.below[above] > self.ranks]) - 1

    @property
    def candidate_count(self) -> int:
        return int((self.below[self.brackets + 1] - self.up_to[self.brackets]).sum())

    def candidates(self, values: Values) -> Values:
        """The values that lie in the brackets."""
        pivots, brackets = self.pivots.astype(values.dtype), self.brackets
        lows, highs = pivots[brackets], pivots[brackets + 1]
        if len(lows) <= _FEW_BRACKETS:
            return values[np.any((values > lows[:, None]) & (values < highs[:, None]), axis=0)]
        values = np.sort(values)
        starts = np.searchsorted(values, lows, side="right")
        return values[ramps(starts, np.searchsorted(values, highs) - starts)]

    def more_pivots(self, sample: Values) -> Values:
        above = np.searchsorted(self.up_to, self.ranks, side="right")
        return np.unique(np.concatenate([self.pivots[[0, -1]], self.pivots[above], self.pivots[above - 1], sample]))

    def quantiles(self, candidates: Values, shares: Values) -> Values:
        """From all the candidates: what `numpy.quantile` gives, bit for bit."""
        brackets, above = self.brackets, np.searchsorted(self.up_to, self.ranks, side="right")
        values, inside = self.pivots[above], self.below[above] > self.ranks
        starts = offsets_of(self.below[brackets + 1] - self.up_to[brackets])[np.searchsorted(brackets, above - 1)]
        values[inside] = np.sort(candidates)[(starts + self.ranks - self.up_to[above - 1])[inside]]

        count = int(self.up_to[-1])
        exact = (count - 1) * shares
        lower = np.floor(exact).astype(np.int64)
        low, high = (values[np.searchsorted(self.ranks, np.minimum(rank, count - 1))] for rank in (lower, lower + 1))
        part = exact - lower
        return np.asarray(np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part)))


def count_against(pivots: Values, values: Values) -> Index:
    """(2, pivots): a tile's share of `Search.below` and `Search.up_to`. It sorts the values in place."""
    values.sort()
    pivots = pivots.astype(values.dtype)
    finite = values[values.searchsorted(pivots[0], "right") : values.searchsorted(pivots[-1])]
    return np.stack([finite.searchsorted(pivots), finite.searchsorted(pivots, "right")])


def transposed(rows: Values, columns: Sequence[int]) -> Values:
    """Each of these columns as a row, of floats that are no wider than they need be."""
    found = np.empty((len(columns), len(rows)), np.result_type(rows.dtype, np.float32))
    for start, stop in steps(len(rows), max(1, TILE // rows.shape[1])):
        found[:, start:stop] = rows[start:stop].T[list(columns)]
    return found
