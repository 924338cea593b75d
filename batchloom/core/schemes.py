"""The ways to deal the train examples to workers: pure functions that give the worker of each."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, stable_order
from batchloom.core.kernels.randomness import random_below, random_keys, stream

_MOST_DRAWS = 10
_VALUES_PLACED_ONE_BY_ONE = 20_000  # the largest; the others are dealt in turn, and these make up for the error


@dataclass(frozen=True)
class Deal:
    """What a scheme may look at."""

    ids: Index
    labels: Callable[[Index], Values]
    workers: int
    settings: Mapping[str, Any]
    """Those that the scheme declares."""
    seed: int
    values: Values | None = None
    """With `partition.column`: each example's value there, as its rank among those that the examples have."""

    @property
    def sizes(self) -> str:
        return str(self.settings.get("sizes", "even"))


@dataclass(frozen=True)
class Scheme:
    owners: Callable[[Deal], Values]
    is_random: bool = False
    """It gets its examples already shuffled. Only such a scheme may use the seed, which keys the shuffle."""
    needs_classes: bool = False
    settings: tuple[str, ...] = ()
    """The keys of `[partition]` that it takes. They enter the stage's key, and are refused with other schemes."""
    is_skewed: bool = False
    """Its workers are meant to differ, so one that lacks a class is no warning."""


def contiguous(deal: Deal) -> Index:
    count, workers = len(deal.ids), np.arange(deal.workers)
    if deal.sizes == "ceil":
        return np.arange(count) // -(-count // deal.workers)
    return np.repeat(workers, count // deal.workers + (workers < count % deal.workers))


def round_robin(deal: Deal) -> Values:
    workers = np.arange(deal.workers, dtype=np.min_scalar_type(-deal.workers))
    return np.tile(workers, -(-len(deal.ids) // deal.workers))[: len(deal.ids)]


def stratified(deal: Deal) -> Values:
    """Deal class after class without starting again, so that the workers' totals are within 1 too."""
    owners = np.empty(len(deal.ids), np.min_scalar_type(-deal.workers))
    owners[stable_order(deal.labels(deal.ids))] = round_robin(deal)
    return owners


def random_key(deal: Deal) -> Index:
    return random_below(stream(deal.seed, "partition"), deal.ids, deal.workers)


def dirichlet(deal: Deal) -> Values:
    """Divide each class in shares from Dirichlet(alpha). If a worker is too small, draw again, and then top it up."""
    labels, least = deal.labels(deal.ids), deal.settings["min_size"]
    if least * deal.workers > len(labels):
        raise InputError(
            f"partition.min_size = {least} for each of {deal.workers:,} workers takes more than the {len(labels):,} "
            "train examples.\nLower partition.min_size or partition.workers."
        )
    by_class = np.bincount(labels)[:, None]
    for draw in range(_MOST_DRAWS):
        shares = _dirichlet_shares(deal.seed, draw, deal.settings["alpha"], (len(by_class), deal.workers))
        counts = np.diff(np.rint(shares.cumsum(axis=1) * by_class).astype(np.int64), prepend=0)
        if counts.sum(axis=0).min() >= least:
            break
    _top_up(counts, least)
    owners = np.empty(len(labels), np.min_scalar_type(-deal.workers))
    owners[stable_order(labels)] = np.repeat(np.indices(counts.shape)[1], counts.ravel())
    return owners


def _dirichlet_shares(seed: int, draw: int, alpha: float, shape: tuple[int, int]) -> Values:
    """From keyed uniform numbers, since NumPy's own draws may change with its version."""
    from scipy.special import gammaincinv, softmax

    keys = random_keys(stream(seed, "dirichlet", draw), np.arange(2 * shape[0] * shape[1]))
    first, second = ((keys >> 12) + 0.5).reshape(2, *shape) / 2.0**52
    # Gamma(alpha) is Gamma(alpha + 1) * U^(1 / alpha), which for a small alpha is 0 unless it is kept as a logarithm.
    shares: Values = softmax(np.log(gammaincinv(alpha + 1, first)) + np.log(second) / alpha, axis=1)
    return shares


def _top_up(counts: Index, least: int) -> None:
    """`counts`: by class and worker. The largest worker gives, from its largest class."""
    sizes = counts.sum(axis=0)
    while sizes[taker := sizes.argmin()] < least:
        label = counts[:, giver := sizes.argmax()].argmax()
        given = min(least - sizes[taker], sizes[giver] - least, counts[label, giver])
        counts[label, [giver, taker]] += -given, given
        sizes[[giver, taker]] += -given, given


def by_column(deal: Deal) -> Values:
    """One worker a value, in their order. With fewer workers, each value goes to the smallest, largest first."""
    assert deal.values is not None
    sizes = np.bincount(deal.values)
    if len(sizes) == deal.workers:
        return deal.values
    large, small = np.split(np.argsort(-sizes, kind="stable"), [_VALUES_PLACED_ONE_BY_ONE])
    owners = np.empty(len(sizes), np.min_scalar_type(-deal.workers))
    owners[small] = np.arange(len(small)) % deal.workers
    loads = sorted(zip(np.bincount(owners[small], sizes[small], deal.workers), range(deal.workers), strict=True))
    for value in large.tolist():
        load, owners[value] = loads[0]
        heapq.heapreplace(loads, (load + sizes[value], loads[0][1]))
    return owners[deal.values]


SCHEMES = {
    "disjoint-random": Scheme(contiguous, is_random=True, settings=("sizes",)),
    "disjoint-contiguous": Scheme(contiguous, settings=("sizes",)),
    "disjoint-round-robin": Scheme(round_robin),
    "stratified": Scheme(stratified, is_random=True, needs_classes=True),
    "random-key": Scheme(random_key, is_random=True),
    "dirichlet": Scheme(dirichlet, is_random=True, needs_classes=True, settings=("alpha", "min_size"), is_skewed=True),
    "by-column": Scheme(by_column, settings=("column",), is_skewed=True),
}
