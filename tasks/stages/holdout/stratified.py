"""Divide whole series, so that each part has its share of every class as nearly as they allow.

A series is a vector: what it holds of each class, as a share of that class. A part is the sum of its series. The cost
of a division is the sum of |part|² / share over the parts, and is least where each has exactly its share of each class.
"""

from typing import Any, Self

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.randomness import random_keys

_PLACED_ONE_BY_ONE = 512  # the weightiest series; the others are dealt, and these make up for the error
_MOST_ATTEMPTS, _MOST_IMPROVEMENTS = 16, 100
_LEAST_GAIN = 1e-9  # a class is then off by about 3 in 100,000
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly over 0 to 1, in every stretch of them


def class_counts(series: Values, labels: Values, shape: tuple[int, int]) -> Any:
    """The examples by series and class, as a sparse matrix. Series past its shape, of held-out files, are left out."""
    from scipy.sparse import csr_array

    is_kept = series < shape[0]
    return csr_array((np.ones(is_kept.sum()), (series[is_kept], labels[is_kept])), shape=shape)


def stratify(counts: Any, shares: Values, stream: int) -> Index:
    """Each series' part. No part is empty unless the series are too few."""
    from scipy.sparse import csr_array, hstack

    # The number of examples counts as one more class, so that the parts' sizes are even too.
    vectors = hstack([counts, csr_array(counts.sum(axis=1)[:, None])], format="csr")
    vectors.data /= vectors.sum(axis=0)[vectors.indices]
    weights = vectors.multiply(vectors).sum(axis=1)
    heavy, light = np.split(_weightiest_first(weights, stream), [_PLACED_ONE_BY_ONE])

    parts = np.zeros(len(weights), np.int64)
    light = light[np.lexsort((random_keys(stream, light), weights[light]))]
    parts[light] = np.searchsorted(np.cumsum(shares)[:-1], np.arange(len(light)) * _GOLDEN_RATIO % 1, side="right")
    members = csr_array((np.ones(len(light)), (parts[light], light)), shape=(len(shares), len(weights)))
    placed = vectors[heavy]
    products, with_parts = (placed @ placed.T).toarray(), (placed @ (members @ vectors).T).toarray()
    sizes = np.bincount(parts[light][weights[light] > 0], minlength=len(shares))
    # Among few series, a division that no single step improves may be far from the best. Trying again is cheap there.
    divisions = [
        _Division(products, with_parts, sizes, shares).settled(_weightiest_first(weights[heavy], int(attempt)))
        for attempt in random_keys(stream, np.arange(min(_MOST_ATTEMPTS, _PLACED_ONE_BY_ONE // len(heavy))))
    ]
    parts[heavy] = min(divisions, key=lambda division: round(division.cost / _LEAST_GAIN)).parts
    return parts


def _weightiest_first(weights: Values, stream: int) -> Index:
    """The order is only rough, so that the seed has a say also where no two series are alike."""
    chance = random_keys(stream, np.arange(len(weights))) / 2.0**64
    return np.argsort(-weights * (1 + chance) ** 4, kind="stable")


class _Division:
    """A division of the weighty series, given their products with each other and with the parts."""

    def __init__(self, products: Values, with_parts: Values, sizes: Index, shares: Values) -> None:
        """`sizes`: by part, the series that have examples."""
        self.products, self.with_parts, self.sizes, self.shares = products, with_parts.copy(), sizes.copy(), shares
        self.weights = products.diagonal()
        self.parts = np.zeros(len(products), np.int64)
        self.cost = 0.0

    def settled(self, order: Index) -> Self:
        for series in order.tolist():
            self._add(series, int(((2 * self.with_parts[series] + self.weights[series]) / self.shares).argmin()))
        for _ in range(_MOST_IMPROVEMENTS):
            if not self._improve():
                break
        return self

    def _improve(self) -> bool:
        """Move one series, or exchange two, whichever lowers the cost most."""
        parts, everyone, inverse = self.parts, np.arange(len(self.parts)), 1 / self.shares[self.parts]
        leaving = (self.weights - 2 * self.with_parts[everyone, parts]) * inverse
        moves = leaving[:, None] + (2 * self.with_parts + self.weights[:, None]) / self.shares
        moves[everyone, parts] = np.inf
        moves[self.weights == 0] = np.inf
        exchanges = moves[:, parts] + moves[:, parts].T - 2 * self.products * (inverse[:, None] + inverse)
        moves[self.sizes[parts] == 1] = np.inf

        if not self.sizes.all() and np.isfinite((into_empty := moves[:, self.sizes.argmin()]).min()):
            self._move(int(into_empty.argmin()), int(self.sizes.argmin()))
        elif min(moves.min(), exchanges.min()) > -_LEAST_GAIN:
            return False
        elif moves.min() <= exchanges.min():
            self._move(*divmod(int(moves.argmin()), len(self.shares)))
        else:
            one, other = divmod(int(exchanges.argmin()), len(parts))
            for series, part in ((one, int(parts[other])), (other, int(parts[one]))):
                self._move(series, part)
        return True

    def _move(self, series: int, part: int) -> None:
        self._add(series, int(self.parts[series]), sign=-1)
        self._add(series, part)

    def _add(self, series: int, part: int, sign: int = 1) -> None:
        self.parts[series] = part
        self.cost += (2 * sign * self.with_parts[series, part] + self.weights[series]) / self.shares[part]
        self.with_parts[:, part] += sign * self.products[series]
        self.sizes[part] += sign * (self.weights[series] > 0)
