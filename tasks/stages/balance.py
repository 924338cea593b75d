"""Merge each worker's examples into balanced minibatches."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from batchloom.core.columns.vocabulary import find_class
from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, offsets_of, steps
from batchloom.core.kernels.mixing import apportion
from batchloom.core.kernels.randomness import random_keys, stream
from batchloom.core.settings import BALANCED, Balance, Pipeline
from batchloom.core.settings.declared import only_if
from batchloom.core.strategies import RESAMPLING, STRATEGIES, Resampling, Strategy, sort_batches
from batchloom.core.wording import byte_size, counted, nearest, quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Made, Plan, counting, joined, repeated
from batchloom.plans.planner import SCRATCH_BYTES, Planner
from batchloom.storage.fs.space import free_bytes
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import PLANS, Examples
from batchloom.tasks.facts import Mix
from batchloom.tasks.stage import Stage

MOST_GROWTH = 20

_MOST_ON_OBJECT_STORAGE = 2 * 10**10  # examples: it does not say when it is full, and a slip must not run for days


def _resamples(pipeline: Pipeline) -> bool:
    return pipeline.balance is not None and pipeline.balance.strategy in RESAMPLING


def balance(context: Context, draft: Draft) -> Mix:
    """Worker i gets order[workers[i]:workers[i + 1]], in batches of the sizes[batches[i]:batches[i + 1]]."""
    wanted, examples = context.pipeline.balance, Examples(context)
    assert wanted is not None
    order, weights = examples.train_order(), _weights(wanted, examples.classes)
    shares, labels = examples.shares(order), examples.shares(context.planner.hold(examples.labels(order)))
    by_class = np.diff(context.entries["split_by_label"].read("offsets"))
    strategy, size, batches, seed = STRATEGIES[wanted.strategy], wanted.batch_size, 0, 0
    if issubclass(strategy, Resampling):
        counts, seed = context.planner.tallies(labels, len(weights)), context.pipeline.seed
        batches = wanted.batches or strategy.default_batches(counts, weights, size)
        if wanted.batches:
            _refuse_too_many(context, batches, batches * size * len(shares))
        else:
            _refuse_scarce_class(examples, by_class, batches, size, len(shares))
        _report_draws(context, wanted, examples, counts, weights, batches)
    _doubt_settings(context, wanted, examples, by_class > 0)
    stop_on_doubts(context.notes.remarks, context.pipeline.accept)

    def strategy_of(worker: int, counts: Index) -> Strategy:
        return strategy(counts, size, weights, batches, stream(seed, "balance", worker), wanted.whole_rounds)

    planner = context.planner.for_at_least(batches * size * len(shares))
    plans = _batches_by_worker(planner, strategy_of, shares, labels, len(weights), batches * size)
    for parts, name, bounds in zip(zip(*plans, strict=True), ("order", "sizes"), ("workers", "batches"), strict=True):
        planner.write((draft.array(name, (sum(map(len, parts)),), np.int64, "narrow"), joined(parts)))
        context.put(draft, bounds, offsets_of([len(part) for part in parts]))
    return Mix((weights / weights.sum()).tolist() if wanted.strategy in RESAMPLING else None)


def _batches_by_worker(
    planner: Planner,
    strategy_of: Callable[[int, Index], Strategy],
    ids: list[Plan],
    labels: list[Plan],
    classes: int,
    draws: int,
) -> list[tuple[Plan, ...]]:
    """Each worker's ids in their batches, and the sizes of the batches. A worker that fits in a range is one task."""

    def in_memory(worker: int) -> list[Index]:
        codes = labels[worker].read()
        strategy = strategy_of(worker, np.bincount(codes, minlength=classes))
        return [ids[worker].read().take(strategy.fill(codes)), np.repeat(*np.transpose(strategy.batch_sizes()))]

    small = {worker: size for worker, share in enumerate(ids) if (size := max(len(share), draws)) <= planner.step}
    pieces = zip(*planner.pieces(in_memory, list(small), max(small.values(), default=0)), strict=True)
    return [
        next(pieces)
        if worker in small
        else _filled(planner, strategy_of(worker, planner.tally(codes, classes)), ids[worker], codes)
        for worker, codes in enumerate(labels)
    ]


def _filled(planner: Planner, strategy: Strategy, ids: Plan, labels: Plan) -> tuple[Plan, Plan]:
    """What `Strategy.fill` does, for a worker whose examples are more than a range."""

    def in_sorted_batches(start: int, stop: int) -> Index:
        first = start - start % strategy.size
        whole_batches = order.read(first, stop + -stop % strategy.size).copy()
        return sort_batches(whole_batches, strategy.size)[start - first : stop - first]

    (members,) = ordering.group(planner, labels, strategy.counts, counting(len(ids)) if strategy.keeps_order else ids)
    drawn = _drawn(planner, strategy, members) if isinstance(strategy, Resampling) else members
    classes = planner.keep(Made(len(strategy), strategy.classes))
    order = ordering.take(planner, drawn, ordering.ranks(planner, classes, offsets_of(strategy.totals)[:-1]))
    if strategy.keeps_order:
        order = ordering.take(planner, ids, planner.keep(Made(len(order), in_sorted_batches)))
    sizes, repeats = np.transpose(strategy.batch_sizes())
    return order, repeated(offsets_of(repeats)).through(sizes)


def _drawn(planner: Planner, strategy: Resampling, members: Plan) -> Plan:
    """What `Resampling.drawn` does. Each lap of a class that is more than a range takes a sort."""
    member_offsets, draw_offsets = offsets_of(strategy.counts).tolist(), offsets_of(strategy.totals).tolist()
    of_small = members.at(Made(len(strategy), strategy.draws))
    large, pieces, done = np.flatnonzero(strategy.counts > planner.step), [], 0
    for code, lap_stream in zip(large.tolist(), strategy.lap_streams(large).tolist(), strict=True):
        of_class, keys_of = members[member_offsets[code] : member_offsets[code + 1]], partial(random_keys, lap_stream)
        pieces.append(planner.keep(of_small[done : draw_offsets[code]]))
        for start, stop in steps(int(strategy.totals[code]), len(of_class)):
            lap = ordering.sort_by_chance(planner, keys_of, counting(len(of_class)) + start, of_class)
            pieces.append(lap[: stop - start])
        done = draw_offsets[code + 1]
    return joined([*pieces, planner.keep(of_small[done:])])


def _weights(wanted: Balance, classes: list[str]) -> Values:
    """Whole numbers, so that shares are exact. A class that the mix does not name weighs 1."""
    weights = [Fraction(1)] * len(classes)
    for name, weight in wanted.mix.items():
        if (code := find_class(name, classes)) is None:
            raise InputError(f"balance.mix names {quoted(name)}, which is not a class.\n{nearest(name, classes)}")
        weights[code] = Fraction(repr(weight))
    scale = math.lcm(*{weight.denominator for weight in weights})
    whole = [weight.numerator * (scale // weight.denominator) for weight in weights]
    return np.array(whole, np.int64 if sum(whole) < 2**53 else object)


def _doubt_settings(context: Context, wanted: Balance, examples: Examples, in_train: Values) -> None:
    named = np.zeros(len(in_train), bool)
    named[[find_class(name, examples.classes) or 0 for name in wanted.mix]] = True
    # A class that only source.classes or [fit] knows has no example that a model could fail on.
    if (absent := ~in_train & (named | (examples.class_counts(examples.all()) > 0))).any():
        context.remark(
            "absent-class",
            f"Train has no example of {examples.class_names(absent)}, so no batch can have any. "
            "Hold out less or in another way, or add such rows.",
        )
    if any(weight < 1 for weight in wanted.mix.values()) and (unnamed := in_train & ~named).any():
        name, weight = min(wanted.mix.items(), key=lambda pair: pair[1])
        share = weight / (sum(wanted.mix.values()) + unnamed.sum())
        context.remark(
            "mix-weights",
            f"balance.mix holds weights, and a class that it does not name weighs 1, so {quoted(name)} = {weight:g} "
            f"gets {share:.0%} of a batch. For shares, name {examples.class_names(unnamed)} too.",
        )
    if context.pipeline.source.weight == BALANCED and _resamples(context.pipeline):
        context.remark(
            "twice-balanced",
            'source.weight = "balanced" and [balance] each make up for rare classes, and together they overdo it. '
            'Remove one, or set balance.strategy = "proportional".',
        )


def _refuse_too_many(context: Context, batches: int, examples: int) -> None:
    free = free_bytes(context.scratch)
    if examples > (_MOST_ON_OBJECT_STORAGE if free is None else free // SCRATCH_BYTES):
        needed = f"whose plan needs {byte_size(examples * SCRATCH_BYTES)} of disk"
        limit = (
            f"the limit is {_MOST_ON_OBJECT_STORAGE:,} examples"
            if free is None
            else f"{byte_size(free)} is free where run.cache is"
        )
        raise InputError(
            f"balance.batches = {batches} asks for {examples:,} examples, {needed}, and {limit}.\n"
            "Lower balance.batches: it counts one worker's batches in one epoch."
        )


def _refuse_scarce_class(examples: Examples, by_class: Index, batches: int, size: int, workers: int) -> None:
    total = int(by_class.sum())
    rarest = int(np.where(by_class > 0, by_class, total + 1).argmin())
    scarcity = f"class {quoted(examples.classes[rarest])} has only {counted(int(by_class[rarest]), 'train example')}"
    if batches == 0:
        raise InputError(
            f"Undersampling cannot fill one batch of {size:,} for every worker without repeats: {scarcity}.\n"
            'Lower balance.batch_size, or set balance.strategy = "oversample".'
        )
    if batches * size * workers > MOST_GROWTH * total:
        raise InputError(
            f"Oversampling would turn {total:,} examples into {batches * size * workers:,}, more than "
            f"{MOST_GROWTH} times as many: {scarcity}.\n"
            f"Set balance.batches to say how many you want ({batches} would use every example), or change balance.mix."
        )


def _report_draws(
    context: Context, wanted: Balance, examples: Examples, counts: list[Index], weights: Values, batches: int
) -> None:
    draws = batches * wanted.batch_size
    unused, is_repeated = 0, np.zeros(len(weights), bool)
    for held in counts:
        surplus = apportion(draws, weights, held) - held
        unused, is_repeated = unused - int(surplus[surplus < 0].sum()), is_repeated | (surplus > 0)
    context.notes.leave_out("examples not drawn", unused)
    if wanted.strategy == "undersample" and is_repeated.any():
        context.remark(
            "repeated-examples",
            f"balance.batches = {batches} needs repeats of {examples.class_names(is_repeated)}, "
            "though the strategy is undersample.",
        )


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    wanted, partition = setup.pipeline.balance, setup.pipeline.partition
    assert wanted is not None
    if entry:
        estimate.balanced = len(entry.array("order"))
    elif wanted.batches:
        estimate.balanced = wanted.batches * wanted.batch_size * ((partition and partition.workers) or 1)
    elif wanted.strategy in RESAMPLING:
        growth = _last_growth(wanted, estimate.last_version)
        estimate.balanced, estimate.examples_estimated = estimate.train * (growth or 1), True
        estimate.may_oversample = not growth and wanted.strategy == "oversample"


def _last_growth(wanted: Balance, version: Facts | None) -> float | None:
    """By how much the same resampling changed the train set of the last version."""
    before = version and version["pipeline"].get("balance")
    is_alike = before and (before["strategy"], before["mix"]) == (wanted.strategy, wanted.mix)
    if not (version and before and is_alike) or before.get("batches"):
        return None
    return float(sum(version["subsets"]["train"]["workers"]) / version["subsets"]["train"]["examples"])


STAGE = Stage(
    name="balance",
    compute=balance,
    reads=PLANS,
    wanted=lambda pipeline: pipeline.balance,
    settings=("balance", only_if(_resamples, "seed")),
    version=2,
    refine=_refine,
)
