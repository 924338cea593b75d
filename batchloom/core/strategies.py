"""The ways to merge one worker's examples into minibatches: pure functions of their labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.kernels.batches import InMix, InProportion, InTurn, Pattern, apportion, times
from batchloom.core.kernels.indexing import Index, Values, offsets_of


@dataclass(frozen=True)
class Request:
    labels: Values
    batch_size: int
    weights: Values
    """By class, as whole numbers: the wanted mix."""
    batches: int
    """For the strategies that resample."""
    stream: int
    whole_rounds: bool = False


Batches = tuple[Index, Index]
"""Positions among the labels, and the offsets at which batches start."""

DefaultBatches = Callable[[list[Index], Values, int], int]
PatternOf = Callable[[Index, Request], Pattern]
"""Is given the examples by class, and does not look at the request's labels."""


@dataclass(frozen=True)
class Strategy:
    plan: Callable[[Request], Batches]
    default_batches: DefaultBatches | None = None
    """With it a strategy resamples, and takes `mix` and `batches`. Without it, it gives each example once."""
    pattern: PatternOf | None = None
    """With it, a worker's examples need not fit in memory."""

    @classmethod
    def of(cls, pattern: PatternOf, default_batches: DefaultBatches | None = None) -> "Strategy":
        return cls(partial(_follow, pattern), default_batches, pattern)


def round_robin(counts: Index, request: Request) -> Pattern:
    return InTurn(counts, request.batch_size, request.whole_rounds)


def proportional(counts: Index, request: Request) -> Pattern:
    return InProportion(counts, request.batch_size)


def resample(counts: Index, request: Request) -> Pattern:
    return InMix(counts, request.batch_size, request.weights, request.batches, request.stream)


def fewest_batches_that_use_all(counts: list[Index], weights: Values, size: int) -> int:
    """The same number for every worker; `counts` holds each one's examples by class."""
    mixes = [(own[own > 0], weights[own > 0]) for own in counts]
    batches = max(int((times(own - 1, int(mix.sum())) // times(mix, size)).max()) + 1 for own, mix in mixes)
    return _first_that_suits_all(batches, 1, np.greater_equal, mixes, size)


def most_batches_that_repeat_none(counts: list[Index], weights: Values, size: int) -> int:
    mixes = [(own[own > 0], weights[own > 0]) for own in counts]
    batches = min(int((times(own + 1, int(mix.sum())) // times(mix, size)).min()) for own, mix in mixes)
    batches = min(batches, *(int(own.sum()) // size for own, _ in mixes))
    return _first_that_suits_all(batches, -1, np.less_equal, mixes, size)


def _follow(pattern_of: PatternOf, request: Request) -> Batches:
    pattern = pattern_of(np.bincount(request.labels, minlength=len(request.weights)), request)
    return pattern.fill(request.labels), offsets_of(np.repeat(*np.transpose(pattern.batch_sizes())))


def _first_that_suits_all(
    batches: int, step: int, suits: np.ufunc, mixes: list[tuple[Index, Values]], size: int
) -> int:
    """The worker that one number did not suit is the first to be asked about the next."""
    worker = suited = 0
    while suited < len(mixes):
        own, mix = mixes[worker]
        if suits(apportion(batches * size, mix, own), own).all():
            worker, suited = (worker + 1) % len(mixes), suited + 1
        else:
            batches, suited = batches + step, 0
    return batches


STRATEGIES = {
    "oversample": Strategy.of(resample, fewest_batches_that_use_all),
    "undersample": Strategy.of(resample, most_batches_that_repeat_none),
    "round-robin": Strategy.of(round_robin),
    "proportional": Strategy.of(proportional),
}
RESAMPLING = tuple(name for name, strategy in STRATEGIES.items() if strategy.default_batches)
