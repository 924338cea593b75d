"""Divide items by chance, a cell of consecutive ones at a time, so that appended items never move an earlier one."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, ramps, stable_order
from batchloom.core.kernels.randomness import Keys, random_below, random_keys, stream
from batchloom.core.settings import SUBSETS

Shares = dict[int, float]
"""Of all the items, by the subset's place in `SUBSETS`: test first, then validation."""


def by_cells(strata: Values, names: list[str], shares: Shares, seed: int, before: Index | None = None) -> Values:
    """Each item's subset: within its stratum, test first, then validation from the rest.

    `before`: by stratum, the items that came before these.
    """
    subsets = np.zeros(len(strata), np.int8)
    rest, sizes = stable_order(strata), np.bincount(strata, minlength=len(names))
    before = np.zeros_like(sizes) if before is None else before
    for subset, share in of_the_rest(shares):
        places, picked_before = one_of_each_cell(before, sizes, _streams(seed, SUBSETS[subset], names, sizes), share)
        subsets[rest[places]] = subset
        sizes, before = sizes - np.bincount(strata[rest[places]], minlength=len(names)), before - picked_before
        rest = np.delete(rest, places)
    return subsets


def of_the_rest(shares: Shares) -> Iterator[tuple[int, Fraction]]:
    """Each subset's share of what the subsets before it have left."""
    left = Fraction(1)
    for subset, of_all in shares.items():
        share = Fraction(of_all).limit_denominator(10**9)
        yield subset, max((share / left).limit_denominator(10**9), Fraction(1, 10**9))
        left -= share


def one_of_each_cell(before: Index, sizes: Index, streams: Keys, share: Fraction) -> tuple[Index, Index]:
    """Cut each of the consecutive strata into cells of 1/share items, and pick one item of each cell at random.

    Also gives how many of the items `before` were picked, for the strata that have items here.
    """
    first_cells, last_cells = (ranks * share.numerator // share.denominator for ranks in (before, before + sizes - 1))
    counts = np.where(sizes, last_cells + 1 - first_cells, 0)
    cells, strata = ramps(first_cells, counts), np.repeat(np.arange(len(sizes)), counts)
    first, following = (-(-(cells + ahead) * share.denominator // share.numerator) for ahead in (0, 1))
    ranks = first + random_below(streams[strata], cells, following - first) - before[strata]
    # The pick of a last cell may be an item that is yet to come.
    picked: Index = (offsets_of(sizes)[strata] + ranks)[(ranks >= 0) & (ranks < sizes[strata])]
    return picked, first_cells + np.bincount(strata[ranks < 0], minlength=len(sizes))


def folds_by_cells(strata: Values, names: list[str], folds: int, seed: int, before: Index | None = None) -> Values:
    """Each item's fold. Each stratum is cut into cells of `folds` items, which go to the folds in a random order."""
    sizes = np.bincount(strata, minlength=len(names))
    first_cells, passed = np.divmod(np.zeros_like(sizes) if before is None else before, folds)
    cells = np.where(sizes, -(-(passed + sizes) // folds), 0)
    streams = np.repeat(_streams(seed, "folds", names, sizes), cells)[:, None]
    keys = random_keys(streams, ramps(first_cells * folds, cells * folds).reshape(-1, folds))
    dealt = np.argsort(keys, axis=1).astype(np.int8).ravel()
    of_items = np.empty(len(strata), np.int8)
    of_items[stable_order(strata)] = dealt[ramps(offsets_of(cells * folds)[:-1] + passed, sizes)]
    return of_items


def _streams(seed: int, purpose: str, names: list[str], sizes: Index) -> Keys:
    """A stream for each stratum, by its name, so that a new class changes no other's draws."""
    found = np.zeros(len(names), np.uint64)
    found[sizes > 0] = np.array(
        [stream(seed, "holdout", purpose, names[at]) for at in np.flatnonzero(sizes)], np.uint64
    )
    return found
