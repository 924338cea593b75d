"""The ways to deal the train examples to workers: pure functions that give the worker of each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, stable_order
from batchloom.core.kernels.randomness import random_below, stream


@dataclass(frozen=True)
class Deal:
    """What a scheme may look at."""

    ids: Index
    labels: Callable[[Index], Values]
    workers: int
    sizes: str
    seed: int


@dataclass(frozen=True)
class Scheme:
    owners: Callable[[Deal], Values]
    is_random: bool = False
    """It gets its examples already shuffled. Only such a scheme may use the seed, which keys the shuffle."""
    needs_classes: bool = False
    settings: tuple[str, ...] = ()
    """The keys of `[partition]` that it takes. They enter the stage's key, and are refused with other schemes."""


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


SCHEMES = {
    "disjoint-random": Scheme(contiguous, is_random=True, settings=("sizes",)),
    "disjoint-contiguous": Scheme(contiguous, settings=("sizes",)),
    "disjoint-round-robin": Scheme(round_robin),
    "stratified": Scheme(stratified, is_random=True, needs_classes=True),
    "random-key": Scheme(random_key, is_random=True),
}
