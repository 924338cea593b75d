"""The ways to deal the train examples to workers: pure functions that give the worker of each."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, numbers_between, offsets_of, ramps, stable_order
from batchloom.core.kernels.randomness import random_below, random_keys, stream

_MOST_DRAWS = 10
_GOLDEN_SECTION = (3 - 5**0.5) / 2
_VALUES_PLACED_ONE_BY_ONE = 20_000  # the largest; the others are dealt in turn, and these make up for the error


@dataclass(frozen=True)
class Deal:
    """A range of the train examples."""

    ids: Index
    groups: Values
    """Each one's class, for a scheme that needs classes; the rank of its value of `partition.column`; or else 0."""
    workers: int
    settings: Mapping[str, Any]
    """The keys of `[partition]` that the scheme declares."""
    seed: int
    sizes: Index
    """By group, all the train examples."""
    before: Index
    """By group, the examples before this range."""
    table: Values
    """What `Scheme.table` gave."""

    @property
    def places(self) -> tuple[int, int]:
        """Where this range starts and stops."""
        return int(self.before.sum()), int(self.before.sum()) + len(self.ids)

    def places_by_group(self) -> Index:
        """Where these examples lie once all are sorted by their group."""
        places, counts = np.empty(len(self.ids), np.int64), np.bincount(self.groups, minlength=len(self.sizes))
        places[stable_order(self.groups)] = ramps(offsets_of(self.sizes)[:-1] + self.before, counts)
        return places


@dataclass(frozen=True)
class Scheme:
    owners: Callable[[Deal], Values]
    is_random: bool = False
    """It gets its examples already shuffled. Only such a scheme may use the seed, which keys the shuffle."""
    needs_classes: bool = False
    settings: tuple[str, ...] = ()
    """The keys of `[partition]` that it takes. They are refused with other schemes."""
    is_skewed: bool = False
    """Its workers are meant to differ, so one that lacks a class is no warning."""
    table: Callable[[Deal], Values] = lambda deal: deal.table
    """Computes what all the ranges share, from a deal without examples."""


def contiguous(deal: Deal) -> Values:
    count, workers = int(deal.sizes.sum()), np.arange(deal.workers + 1)
    if deal.settings["sizes"] == "ceil":
        return numbers_between(workers * -(-count // deal.workers), *deal.places)
    return numbers_between(workers * (count // deal.workers) + np.minimum(workers, count % deal.workers), *deal.places)


def round_robin(deal: Deal) -> Values:
    return np.arange(*deal.places) % deal.workers


def stratified(deal: Deal) -> Values:
    """Deal class after class without starting again, so that the workers' totals are within 1 too."""
    return deal.places_by_group() % deal.workers


def random_key(deal: Deal) -> Index:
    return random_below(stream(deal.seed, "partition"), deal.ids, deal.workers)


def dirichlet(deal: Deal) -> Values:
    """Divide each class in shares from Dirichlet(alpha). If a worker is too small, draw again, and then top it up."""
    firsts, sizes = offsets_of(deal.sizes)[deal.groups], deal.sizes[deal.groups]
    # A share that was one stretch of its class would leave the worker's examples nearly sorted by class.
    strewn = (deal.places_by_group() - firsts) * _strides(deal.sizes)[deal.groups] % sizes
    shares: Index = np.searchsorted(deal.table, firsts + strewn, side="right")
    return shares % deal.workers


def _strides(sizes: Index) -> Index:
    """A stride for each size that visits every place once. Near the golden section, it meets any stretch evenly."""
    sizes = sizes.clip(min=1)
    strides: Index = np.minimum((sizes * _GOLDEN_SECTION).astype(np.int64), 2**62 // sizes).clip(min=1)
    while (shared := np.gcd(strides, sizes) > 1).any():
        strides += shared
    return strides


def _dirichlet_ends(deal: Deal) -> Index:
    """Where each worker's share of each class ends, among the examples grouped by class."""
    least, count = deal.settings["min_size"], int(deal.sizes.sum())
    if least * deal.workers > count:
        raise InputError(
            f"partition.min_size = {least} for each of {deal.workers:,} workers takes more than the {count:,} "
            "train examples.\nLower partition.min_size or partition.workers."
        )
    by_class = np.trim_zeros(deal.sizes, "b")[:, None]
    for draw in range(_MOST_DRAWS):
        shares = _dirichlet_shares(deal.seed, draw, deal.settings["alpha"], (len(by_class), deal.workers))
        counts = np.diff(np.rint(shares.cumsum(axis=1) * by_class).astype(np.int64), prepend=0)
        if counts.sum(axis=0).min() >= least:
            break
    _top_up(counts, least)
    return np.cumsum(counts)


def _dirichlet_shares(seed: int, draw: int, alpha: float, shape: tuple[int, int]) -> Values:
    """The shares come from keyed uniform numbers, since NumPy's draws may change with its version."""
    from scipy.special import gammaincinv, softmax

    keys = random_keys(stream(seed, "dirichlet", draw), np.arange(2 * shape[0] * shape[1]))
    first, second = ((keys >> 12) + 0.5).reshape(2, *shape) / 2.0**52
    # Gamma(alpha) is Gamma(alpha + 1) * U^(1 / alpha), which for a small alpha is 0 unless it is kept as a logarithm.
    shares: Values = softmax(np.log(gammaincinv(alpha + 1, first)) + np.log(second) / alpha, axis=1)
    return shares


def _top_up(counts: Index, least: int) -> None:
    """Gives each worker `least` examples, in place, from the largest worker's largest class. By class and worker."""
    sizes = counts.sum(axis=0)
    while sizes[taker := sizes.argmin()] < least:
        label = counts[:, giver := sizes.argmax()].argmax()
        given = min(least - sizes[taker], sizes[giver] - least, counts[label, giver])
        counts[label, [giver, taker]] += -given, given
        sizes[[giver, taker]] += -given, given


def by_column(deal: Deal) -> Values:
    """One worker a value, in their order. With fewer workers, each value goes to the smallest, largest first."""
    return deal.table.take(deal.groups)


def _owners_of_values(deal: Deal) -> Values:
    if len(sizes := deal.sizes) == deal.workers:
        return np.arange(len(sizes))
    large, small = np.split(np.argsort(-sizes, kind="stable"), [_VALUES_PLACED_ONE_BY_ONE])
    owners = np.empty(len(sizes), np.min_scalar_type(-deal.workers))
    owners[small] = np.arange(len(small)) % deal.workers
    loads = sorted(zip(np.bincount(owners[small], sizes[small], deal.workers), range(deal.workers), strict=True))
    for value in large.tolist():
        load, owners[value] = loads[0]
        heapq.heapreplace(loads, (load + sizes[value], loads[0][1]))
    return owners


SCHEMES = {
    "disjoint-random": Scheme(contiguous, is_random=True, settings=("sizes",)),
    "disjoint-contiguous": Scheme(contiguous, settings=("sizes",)),
    "disjoint-round-robin": Scheme(round_robin),
    "stratified": Scheme(stratified, is_random=True, needs_classes=True),
    "random-key": Scheme(random_key, is_random=True),
    "dirichlet": Scheme(
        dirichlet,
        is_random=True,
        needs_classes=True,
        settings=("alpha", "min_size"),
        is_skewed=True,
        table=_dirichlet_ends,
    ),
    "by-column": Scheme(by_column, settings=("column",), is_skewed=True, table=_owners_of_values),
}
