"""Divide items by chance, a cell of consecutive ones at a time, so that appended items never move an earlier one."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, positions_within, ramps, stable_order
from batchloom.core.kernels.randomness import Keys, random_below, random_keys, stream
from batchloom.core.settings import SUBSETS

Shares = dict[int, float]
"""Of all the items, by the subset's place in `SUBSETS`: test first, then validation."""


def by_cells(strata: Values, names: list[str], shares: Shares, seed: int) -> Values:
    """Each item's subset: within its stratum, test first, then validation from the rest."""
    subsets = np.zeros(len(strata), np.int8)
    rest, sizes = stable_order(strata), np.bincount(strata, minlength=len(names))
    for subset, share in of_the_rest(shares):
        places = one_of_each_cell(sizes, _streams(seed, SUBSETS[subset], names), share)
        subsets[rest[places]] = subset
        sizes -= np.bincount(strata[rest[places]], minlength=len(names))
        rest = np.delete(rest, places)
    return subsets


def of_the_rest(shares: Shares) -> Iterator[tuple[int, Fraction]]:
    """Each subset's share of what those before it have left."""
    left = Fraction(1)
    for subset, of_all in shares.items():
        share = Fraction(of_all).limit_denominator(10**9)
        yield subset, max((share / left).limit_denominator(10**9), Fraction(1, 10**9))
        left -= share


def one_of_each_cell(sizes: Index, streams: Keys, share: Fraction) -> Index:
    """Cut each of the consecutive strata into cells of 1/share items, and pick one item of each cell at random."""
    counts = np.where(sizes, (sizes - 1) * share.numerator // share.denominator + 1, 0)
    cells, strata = positions_within(counts), np.repeat(np.arange(len(sizes)), counts)
    first, following = (-(-(cells + ahead) * share.denominator // share.numerator) for ahead in (0, 1))
    ranks = first + random_below(streams[strata], cells, following - first)
    # The pick of a last cell may be an item that is yet to be appended.
    picked: Index = (offsets_of(sizes)[strata] + ranks)[ranks < sizes[strata]]
    return picked


def folds_by_cells(strata: Values, names: list[str], folds: int, seed: int) -> Values:
    """Each item's fold. Each stratum is cut into cells of `folds` items, which go to the folds in a random order."""
    sizes = np.bincount(strata, minlength=len(names))
    cells = -(-sizes // folds)
    streams = np.repeat(_streams(seed, "folds", names), cells)[:, None]
    keys = random_keys(streams, positions_within(cells * folds).reshape(-1, folds))
    dealt = np.argsort(keys, axis=1).astype(np.int8).ravel()
    of_items = np.empty(len(strata), np.int8)
    of_items[stable_order(strata)] = dealt[ramps(offsets_of(cells * folds)[:-1], sizes)]
    return of_items


def _streams(seed: int, purpose: str, names: list[str]) -> Keys:
    """By a stratum's name, so that a new class changes no other's draws."""
    return np.array([stream(seed, "holdout", purpose, name) for name in names], np.uint64)
