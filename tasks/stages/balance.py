"""Merge each worker's examples into balanced minibatches."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from batchloom.core.columns.vocabulary import find_class
from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.batches import apportion
from batchloom.core.kernels.indexing import Index, Values, offsets_of
from batchloom.core.kernels.randomness import stream
from batchloom.core.settings import BALANCED, Balance, Pipeline
from batchloom.core.settings.declared import only_if
from batchloom.core.strategies import RESAMPLING, STRATEGIES, Request, Strategy
from batchloom.core.wording import byte_size, counted, nearest, quoted
from batchloom.plans.merging import merged
from batchloom.plans.plan import Plan, joined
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
    strategy, batches = STRATEGIES[wanted.strategy], 0
    if strategy.default_batches:
        counts = context.planner.tallies(labels, len(weights))
        batches = wanted.batches or strategy.default_batches(counts, weights, wanted.batch_size)
        if wanted.batches is None:
            _check_default(context, wanted, examples, len(shares), batches)
        else:
            _check_size(context, wanted, len(shares), batches)
        _report_draws(context, wanted, examples, counts, weights, batches)
    _doubt_settings(context, wanted, examples)
    stop_on_doubts(context.notes.remarks, context.pipeline.accept)

    planner = context.planner.for_at_least(batches * wanted.batch_size * len(shares))
    request = Request(np.zeros(0, np.int8), wanted.batch_size, weights, batches, 0, wanted.whole_rounds)
    seed = context.pipeline.seed if _resamples(context.pipeline) else 0
    plans = _Workers(strategy, request, seed, shares, labels).plans(planner)
    for parts, name, bounds in zip(zip(*plans, strict=True), ("order", "sizes"), ("workers", "batches"), strict=True):
        planner.write((draft.array(name, (sum(map(len, parts)),), np.int64, "narrow"), joined(parts)))
        context.put(draft, bounds, offsets_of([len(part) for part in parts]))
    return Mix((weights / weights.sum()).tolist() if wanted.strategy in RESAMPLING else None)


@dataclass(frozen=True)
class _Workers:
    strategy: Strategy
    request: Request
    """What they all ask for."""
    seed: int
    ids: list[Plan]
    labels: list[Plan]

    def plans(self, planner: Planner) -> list[tuple[Plan, ...]]:
        """Each one's ids, and the sizes of its batches. A worker that fits in a range is one task."""
        pattern_of, drawn = self.strategy.pattern, self.request.batches * self.request.batch_size
        sizes = [max(len(ids), drawn) for ids in self.ids]
        small = [worker for worker, size in enumerate(sizes) if size <= planner.step or pattern_of is None]
        pieces = planner.pieces(self._plan, small, max((sizes[worker] for worker in small), default=0))
        plans = dict(zip(small, zip(*pieces, strict=True), strict=True))
        for worker, (ids, labels) in enumerate(zip(self.ids, self.labels, strict=True)):
            if pattern_of and worker not in plans:
                pattern = pattern_of(planner.tally(labels, len(self.request.weights)), self._request(worker))
                plans[worker] = merged(planner, pattern, ids, labels)
        return [plans[worker] for worker in range(len(sizes))]

    def _request(self, worker: int) -> Request:
        return replace(self.request, stream=stream(self.seed, "balance", worker))

    def _plan(self, worker: int) -> list[Index]:
        positions, offsets = self.strategy.plan(replace(self._request(worker), labels=self.labels[worker].read()))
        return [self.ids[worker].read().take(positions), np.diff(offsets)]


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


def _doubt_settings(context: Context, wanted: Balance, examples: Examples) -> None:
    in_train = np.diff(context.entries["split_by_label"].read("offsets")) > 0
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


def _check_size(context: Context, wanted: Balance, workers: int, batches: int) -> None:
    examples, free = batches * wanted.batch_size * workers, free_bytes(context.scratch)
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


def _check_default(context: Context, wanted: Balance, examples: Examples, workers: int, batches: int) -> None:
    size, by_class = wanted.batch_size, np.diff(context.entries["split_by_label"].read("offsets"))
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
    for own in counts:
        surplus = apportion(draws, weights, own) - own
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
    if (
        not (version and before)
        or before.get("batches")
        or (before["strategy"], before["mix"]) != (wanted.strategy, wanted.mix)
    ):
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
