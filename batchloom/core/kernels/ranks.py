"""Exact quantiles of more values than fit in memory.

Each wanted rank lies in a bracket, at first the whole line. A sample of the values in the brackets gives pivots, and
counting all values against those narrows the brackets, until what is left in them can be sorted.
"""

from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of


@dataclass(frozen=True)
class Search:
    """For the values of some ranks, among the finite values of one column."""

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
        """Those that hold a wanted rank. Bracket i lies strictly between pivots i and i + 1."""
        above = np.searchsorted(self.up_to, self.ranks, side="right")
        return np.unique(above[self.below[above] > self.ranks]) - 1

    @property
    def candidate_count(self) -> int:
        return int((self.below[self.brackets + 1] - self.up_to[self.brackets]).sum())

    def candidates(self, values: Values) -> Values:
        """Those of some finite values that lie in the brackets."""
        if len(self.pivots) == 2:
            return values
        values = np.sort(values)
        edges = np.zeros(len(values) + 1, np.int64)
        np.add.at(edges, np.searchsorted(values, self.pivots[self.brackets], side="right"), 1)
        np.add.at(edges, np.searchsorted(values, self.pivots[self.brackets + 1]), -1)
        return values[edges.cumsum()[:-1] > 0]

    def more_pivots(self, sample: Values) -> Values:
        above = np.searchsorted(self.up_to, self.ranks, side="right")
        return np.unique(np.concatenate([self.pivots[[0, -1]], self.pivots[above], self.pivots[above - 1], sample]))

    def quantiles(self, candidates: Values, shares: Values) -> Values:
        """Given all the candidates. As `numpy.quantile` has them, bit for bit."""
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
    """(2, pivots): a tile's share of `Search.below` and `Search.up_to`."""
    values = np.sort(values)
    return np.stack([np.searchsorted(values, pivots), np.searchsorted(values, pivots, side="right")])
