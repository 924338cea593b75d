"""The ways to merge one worker's examples into minibatches: pure functions of their labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, rank_within_class, stable_order
from batchloom.core.kernels.randomness import permutations, stream

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # as a fraction of 2^64


@dataclass(frozen=True)
class Request:
    labels: Values
    batch_size: int
    weights: Values
    """By class, as Python integers: the wanted mix."""
    batches: int
    """For the strategies that resample."""
    stream: int
    whole_rounds: bool = False


Batches = tuple[Index, Index]
"""Positions among the labels, and the offsets at which batches start."""


@dataclass(frozen=True)
class Strategy:
    plan: Callable[[Request], Batches]
    default_batches: Callable[[list[Index], Values, int], int] | None = None
    """With it a strategy resamples, and takes `mix` and `batches`. Without it, it gives each example once."""


def round_robin(request: Request) -> Batches:
    """Take one example of each class in turn, while the classes last."""
    labels, size = request.labels, request.batch_size
    ranks = rank_within_class(labels)
    order = stable_order(ranks * (int(labels.max()) + 1) + labels)
    return order, _after_whole_rounds(np.bincount(ranks), size) if request.whole_rounds else _every(size, len(order))


def proportional(request: Request) -> Batches:
    """Each example once, and each class's share of every batch within 1 of its share of the whole."""
    labels, size = request.labels, request.batch_size
    counts = np.bincount(labels)
    full, short = divmod(len(labels), size)
    last = apportion(short, counts.astype(object), counts)
    slots = np.concatenate([_spread(counts - last, full).ravel(), np.repeat(np.arange(len(counts)), last)])
    order = np.empty(len(labels), np.int64)
    order[stable_order(slots)] = stable_order(labels)
    order[: full * size].reshape(full, size).sort(axis=1)
    order[full * size :].sort()
    return order, _every(size, len(order))


def resample(request: Request) -> Batches:
    """Fill every batch with the wanted mix. A class is drawn without replacement, lap after lap."""
    size, batches = request.batch_size, request.batches
    counts = np.bincount(request.labels, minlength=len(request.weights))
    weights = held_weights(request.weights, counts)
    totals = apportion(batches * size, weights, counts)
    held = np.flatnonzero(counts)
    if len(set(weights[held])) == 1:
        # An equal mix is a plain cycle, which keeps the classes within 1 after every batch.
        cycle = held[np.argsort(-totals[held], kind="stable")].astype(np.int32)
        slots = np.resize(cycle, (batches, size))
    else:
        slots = _spread(totals, batches)
    slots = np.take_along_axis(slots, permutations(stream(request.stream, "slots"), batches, size), axis=1)

    members = np.split(stable_order(request.labels), counts.cumsum()[:-1])
    places = np.split(stable_order(slots.ravel()), totals.cumsum()[:-1])
    order = np.empty(batches * size, np.int64)
    for code in held.tolist():
        laps = permutations(stream(request.stream, "laps", code), -(-totals[code] // counts[code]), counts[code])
        order[places[code]] = members[code][laps.ravel()[: totals[code]]]
    return order, _every(size, len(order))


def fewest_batches_that_use_all(counts: list[Index], weights: Values, size: int) -> int:
    """The same number for every worker; `counts` holds each one's examples by class."""
    mixes = [(own[own > 0], weights[own > 0]) for own in counts]
    batches = max(int(((own - 1).astype(object) * mix.sum() // (mix * size)).max()) + 1 for own, mix in mixes)
    while any((apportion(batches * size, mix, own) < own).any() for own, mix in mixes):
        batches += 1
    return batches


def most_batches_that_repeat_none(counts: list[Index], weights: Values, size: int) -> int:
    mixes = [(own[own > 0], weights[own > 0]) for own in counts]
    batches = min(int(((own + 1).astype(object) * mix.sum() // (mix * size)).min()) for own, mix in mixes)
    batches = min(batches, *(int(own.sum()) // size for own, _ in mixes))
    while any((apportion(batches * size, mix, own) > own).any() for own, mix in mixes):
        batches -= 1
    return batches


STRATEGIES = {
    "oversample": Strategy(resample, fewest_batches_that_use_all),
    "undersample": Strategy(resample, most_batches_that_repeat_none),
    "round-robin": Strategy(round_robin),
    "proportional": Strategy(proportional),
}
RESAMPLING = tuple(name for name, strategy in STRATEGIES.items() if strategy.default_batches)


def held_weights(weights: Values, counts: Index) -> Values:
    return np.where(counts > 0, weights, 0)


def apportion(total: int, weights: Values, counts: Index) -> Index:
    """Whole shares of `total`, each within 1 of exact. A class with examples to spare is the first to round up."""
    exact, whole = weights * total, weights.sum()
    shares: Index = (exact // whole).astype(np.int64)
    remainders = (exact % whole / whole).astype(np.float64)
    claims = np.lexsort((-remainders, shares >= counts, remainders == 0))
    shares[claims[: total - shares.sum()]] += 1
    return shares


def _spread(totals: Index, batches: int) -> Values:
    """(batches, size) of classes, in which each class has its total divided by the batches, rounded up or down.

    The classes are dealt out one after another. A class's extra examples then go to consecutive hands, so the hands
    are put in the order of the golden ratio's multiples, which scatters any such stretch evenly.
    """
    hands = np.repeat(np.arange(len(totals), dtype=np.int32), totals).reshape(-1, max(1, batches)).T
    spread = np.empty_like(hands)
    spread[stable_order(np.arange(batches, dtype=np.uint64) * np.uint64(_GOLDEN_RATIO))] = hands[:batches]
    return spread


def _every(size: int, count: int) -> Index:
    return np.append(np.arange(0, count, size), count)


def _after_whole_rounds(round_sizes: Index, size: int) -> Index:
    """A batch closes after the first whole round that brings it to `size`. Rounds only shrink, in a few stretches."""
    widths, repeats = np.unique(round_sizes, return_counts=True)
    ends = offsets_of(widths[::-1] * repeats[::-1])
    offsets, closed = [np.zeros(1, np.int64)], 0
    for width, start, stop in zip(widths[::-1].tolist(), ends[:-1].tolist(), ends[1:].tolist(), strict=True):
        first = start + math.ceil((size - (start - closed)) / width) * width
        offsets.append(np.arange(first, stop + 1, math.ceil(size / width) * width))
        closed = int(offsets[-1][-1]) if len(offsets[-1]) else closed
    return np.unique(np.concatenate([*offsets, ends[-1:]]))
