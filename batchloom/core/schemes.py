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
class Whole:
    """All the train examples, where a deal is one range of them. An example's kind is its value, or else its class."""

    count: int
    start: int
    """Of the range."""
    by_kind: Index
    before: Index
    """By kind, the examples before the range."""
    table: Values | None = None
    """What `Scheme.table` gave."""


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
    whole: Whole | None = None

    @property
    def sizes(self) -> str:
        return str(self.settings.get("sizes", "even"))

    @property
    def span(self) -> tuple[int, int, int]:
        """Where these examples start and stop, among how many."""
        start, count = (self.whole.start, self.whole.count) if self.whole else (0, len(self.ids))
        return start, start + len(self.ids), count

    def places_by_class(self) -> Index:
        """Of these examples, once all are grouped by their class."""
        labels = self.labels(self.ids)
        own = np.bincount(labels, minlength=len(self.whole.by_kind) if self.whole else 0)
        firsts = offsets_of(self.whole.by_kind)[:-1] + self.whole.before if self.whole else offsets_of(own)[:-1]
        places = np.empty(len(labels), np.int64)
        places[stable_order(labels)] = ramps(firsts, own)
        return places

    def table(self, make: "Table", kinds: Values) -> Values:
        return self.whole.table if self.whole and self.whole.table is not None else make(self, np.bincount(kinds))


Table = Callable[[Deal, Index], Values]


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
    by_range: bool = False
    """It takes any range of the examples, with `Deal.whole`. Any other scheme gets them all at once."""
    table: Table | None = None
    """What all the ranges share, from the number of examples of each kind."""


def contiguous(deal: Deal) -> Values:
    (start, stop, count), workers = deal.span, np.arange(deal.workers + 1)
    if deal.sizes == "ceil":
        return numbers_between(workers * -(-count // deal.workers), start, stop)
    return numbers_between(workers * (count // deal.workers) + np.minimum(workers, count % deal.workers), start, stop)


def round_robin(deal: Deal) -> Values:
    return np.arange(*deal.span[:2]) % deal.workers


def stratified(deal: Deal) -> Values:
    """Deal class after class without starting again, so that the workers' totals are within 1 too."""
    return deal.places_by_class() % deal.workers


def random_key(deal: Deal) -> Index:
    return random_below(stream(deal.seed, "partition"), deal.ids, deal.workers)


def dirichlet(deal: Deal) -> Values:
    """Divide each class in shares from Dirichlet(alpha). If a worker is too small, draw again, and then top it up."""
    labels = deal.labels(deal.ids)
    ends = deal.table(_dirichlet_ends, labels)
    bounds = np.append(0, ends[deal.workers - 1 :: deal.workers])
    firsts, sizes = bounds[:-1], np.diff(bounds)
    # A share that was one stretch of its class would leave the worker's examples nearly sorted by class.
    strewn = (deal.places_by_class() - firsts[labels]) * _strides(sizes)[labels] % sizes[labels]
    shares: Index = np.searchsorted(ends, firsts[labels] + strewn, side="right")
    return shares % deal.workers


def _strides(sizes: Index) -> Index:
    """Each visits every place below its size once. Near the golden section, any stretch is met at even intervals."""
    sizes = sizes.clip(min=1)
    strides: Index = np.minimum((sizes * _GOLDEN_SECTION).astype(np.int64), 2**62 // sizes).clip(min=1)
    while (shared := np.gcd(strides, sizes) > 1).any():
        strides += shared
    return strides


def _dirichlet_ends(deal: Deal, sizes: Index) -> Index:
    """Where each worker's share of each class ends, among the examples grouped by class."""
    least, count = deal.settings["min_size"], int(sizes.sum())
    if least * deal.workers > count:
        raise InputError(
            f"partition.min_size = {least} for each of {deal.workers:,} workers takes more than the {count:,} "
            "train examples.\nLower partition.min_size or partition.workers."
        )
    by_class = np.trim_zeros(sizes, "b")[:, None]
    for draw in range(_MOST_DRAWS):
        shares = _dirichlet_shares(deal.seed, draw, deal.settings["alpha"], (len(by_class), deal.workers))
        counts = np.diff(np.rint(shares.cumsum(axis=1) * by_class).astype(np.int64), prepend=0)
        if counts.sum(axis=0).min() >= least:
            break
    _top_up(counts, least)
    return np.cumsum(counts)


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
    return deal.table(_owners_of_values, deal.values).take(deal.values)


def _owners_of_values(deal: Deal, sizes: Index) -> Values:
    if len(sizes) == deal.workers:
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
    "disjoint-random": Scheme(contiguous, is_random=True, settings=("sizes",), by_range=True),
    "disjoint-contiguous": Scheme(contiguous, settings=("sizes",), by_range=True),
    "disjoint-round-robin": Scheme(round_robin, by_range=True),
    "stratified": Scheme(stratified, is_random=True, needs_classes=True, by_range=True),
    "random-key": Scheme(random_key, is_random=True, by_range=True),
    "dirichlet": Scheme(
        dirichlet,
        is_random=True,
        needs_classes=True,
        settings=("alpha", "min_size"),
        is_skewed=True,
        by_range=True,
        table=_dirichlet_ends,
    ),
    "by-column": Scheme(by_column, settings=("column",), is_skewed=True, by_range=True, table=_owners_of_values),
}
