"""Divide rows or series by chance. One that the last version knew stays where it was, and the others are dealt.

A version records the *part* of each: 0 for none yet, 1 to 3 for the subsets, and from 4 on the fold that it validates.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of
from batchloom.core.kernels.randomness import stream
from batchloom.core.settings import SUBSETS
from batchloom.core.settings.derived import holdout_by
from batchloom.core.settings.division import MAX_FOLDS, Fold, Holdout
from batchloom.plans import ordering
from batchloom.plans.matching import NEW, common_start, earlier_places
from batchloom.plans.plan import Held, Plan, constant, joined
from batchloom.plans.planner import Planner
from batchloom.storage.folds import folds_of
from batchloom.storage.groups import Draft
from batchloom.tasks.compare.baseline import KNOWN, Baseline, complete_rows, rows_in
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.stages.holdout.cells import Shares, by_cells, folds_by_cells, of_the_rest
from batchloom.tasks.stages.holdout.stratified import class_counts, stratify
from batchloom.tasks.table.identity import copies_among, equal_rows, has_ids, keys_are_values, row_keys, without_repeats

_NONE, _TRAIN, _FIRST_FOLD = np.int8(0), np.int8(1), np.int8(1 + len(SUBSETS))


class _Known(NamedTuple):
    parts: Plan
    """Of this run's rows or series."""
    dealt: Index | None = None
    """By stratum, how many have ever been dealt to the subsets, and how many to the folds."""
    gone: tuple[Plan, ...] = ()
    """The keys and the parts of the rows or series that this run lacks, since they may come back."""


def subsets_by_chance(context: Context, draft: Draft, wanted: Holdout, shares: Shares, series: Plan | None) -> Plan:
    """The subset of each example of the source, or of each row that `series` is given for.

    The version deals the folds too, and each fold only reads its parts.
    """
    planner, subsets = context.planner, np.zeros(_FIRST_FOLD + MAX_FOLDS, np.int8)
    subsets[_TRAIN:_FIRST_FOLD] = range(len(SUBSETS))
    is_example = complete_rows(context)[: context.schema.subsets["train"][1]]
    if isinstance(wanted, Fold):
        parts = context.plan("holdout", f"{KNOWN}/parts")
        subsets[_FIRST_FOLD + wanted.number] = SUBSETS.index("validation")
    else:
        dealer = _Dealer(context, draft, wanted, shares)
        parts = dealer.of_rows(is_example) if series is None else dealer.of_series(planner.code_count(series))
    if series is not None:
        return series.through(subsets.take(parts.read()))
    return (parts if planner.count(is_example) == len(parts) else planner.select(parts, is_example)).through(subsets)


class _Dealer:
    def __init__(self, context: Context, draft: Draft, wanted: Holdout, shares: Shares) -> None:
        self._context, self._planner, self._examples = context, context.planner, Examples(context)
        self._draft, self._wanted, self._shares = draft, wanted, shares
        self._by_label = holdout_by(context.pipeline) == "label"
        self._strata_names = self._examples.classes if self._by_label else [""]

    def of_rows(self, is_example: Plan) -> Plan:
        """Each source row's part."""
        context, planner, count = self._context, self._planner, len(is_example)
        strata = self._examples.along("label")[:count] if self._by_label else constant(count, np.int8(0))
        strata, keys = planner.hold(strata.where(is_example)), without_repeats(context, row_keys(context))[:count]
        known = self._known(keys, lambda parts: parts)
        is_new = planner.keep((strata >= 0) & known.parts.equals(_NONE))
        parts, dealt = self._deal(known, strata, is_new)
        found = None if has_ids(context) else equal_rows(context, "examples", keys.where(is_example, 0))
        if found and (found := copies_among(planner, found, planner.count(is_example))):
            # An example that is equal to an earlier one goes where that one goes.
            copies = found.among(planner, found.follows)
            follows = ordering.mark(planner, copies.places, count)
            leaders, _ = self._deal(known, strata, planner.keep(is_new & ~follows))
            followers = ordering.spread(planner, copies.places, ordering.take(planner, leaders, copies.firsts), count)
            is_single = ~(follows | ordering.mark(planner, copies.firsts, count))
            together = planner.keep(leaders.map(_or_else, followers))
            parts = _evened(planner, strata.where(is_new), len(self._strata_names), together, parts, is_single)
        return self._record(None if keys_are_values(context) else keys, parts, dealt, known)

    def of_series(self, count: int) -> Plan:
        """Each series' part."""
        context, keys = self._context, self._context.plan("catalog", "series_keys")[:count]

        def from_rows(parts: Plan) -> Plan:
            series, usable = (context.plan("catalog", name)[: len(parts)] for name in ("series", "usable"))
            codes = series.where(usable & (series < count))
            return Held(self._planner.by_code(np.maximum, codes, parts, np.full(count, _NONE)))

        known, strata = self._known(keys, from_rows), constant(count, np.int8(0))
        is_new = known.parts.equals(_NONE)
        if self._wanted.stratify and self._planner.count(is_new) == count:
            parts = Held(self._evenly(count))
            return self._record(keys, parts, self._tally(strata, parts), known)
        return self._record(keys, *self._deal(known, strata, is_new), known)

    def _known(self, keys: Plan, from_rows: Callable[[Plan], Plan]) -> _Known:
        context = self._context
        if context.subsets_from:
            baseline = Baseline(context.subsets_from.version)
            with baseline.version.ignoring_damage():
                if f"{KNOWN}/parts" in baseline.version:
                    return _by_keys(context.planner, baseline, keys)
            with baseline.version.ignoring_damage():
                if not context.rows_are_steps:
                    return _Known(from_rows(_by_files(context, baseline)))
        return _Known(constant(len(keys), _NONE))

    def _deal(self, known: _Known, strata: Plan, is_new: Plan) -> tuple[Plan, Index]:
        """The deal goes on where it stopped, so rows that are appended get what a first run would give them."""
        planner, seed, names, shares = self._planner, self._context.pipeline.seed, self._strata_names, self._shares
        folds, count = self._wanted.folds or 0, len(names)

        def to_subsets(before: Index, strata: Values) -> Values:
            return by_cells(strata, names, shares, seed, dealt[0] + before) + _TRAIN

        def to_folds(before: Index, strata: Values, parts: Values) -> Values:
            rest, parts = np.flatnonzero(parts == _TRAIN), parts.copy()
            parts[rest] = _FIRST_FOLD + folds_by_cells(strata[rest], names, folds, seed, dealt[1] + before)
            return parts

        if known.dealt is None:
            dealt = self._tally(strata, known.parts)
        else:
            dealt = np.pad(known.dealt, ((0, 0), (0, count)))[:, :count]
        if not (new_count := planner.count(is_new)):
            return known.parts, dealt
        new = planner.keep(strata) if new_count == len(strata) else planner.select(strata, is_new)
        parts = of_new = ordering.with_counts_before(planner, to_subsets, count, new)
        if folds:
            parts = of_new = ordering.with_counts_before(
                planner, to_folds, count, new.where(parts.equals(_TRAIN)), parts
            )
        if new_count < len(strata):
            placed = ordering.spread(planner, planner.nonzero(is_new), of_new, len(strata))
            parts = planner.keep(known.parts.map(_or_else, placed))
        return parts, dealt + self._tally(new, of_new)

    def _tally(self, strata: Plan, parts: Plan) -> Index:
        """By stratum, how many are in any subset, and how many in a fold."""
        planner, count, masks = self._planner, len(self._strata_names), (parts >= _TRAIN, parts >= _FIRST_FOLD)
        return np.array([planner.tally(strata.where(m), count) if planner.count(m) else [0] * count for m in masks])

    def _evenly(self, count: int) -> Values:
        """Each series' part, so that each part has its share of every class."""
        examples, shape = self._examples, (count, len(self._examples.classes))
        columns = (examples.of(name, examples.all()) for name in ("series", "label"))
        counts = self._planner.reduce(partial(class_counts, shape=shape), operator.add, *columns)
        steps = [
            (SUBSETS[subset], [float(1 - share), float(share)], [_TRAIN, _TRAIN + subset])
            for subset, share in of_the_rest(self._shares)
        ]
        if folds := self._wanted.folds:
            steps.append(("validation", [1 / folds] * folds, [_FIRST_FOLD + number for number in range(folds)]))
        parts = np.full(count, _TRAIN)
        for purpose, shares, targets in steps:
            if len(rest := np.flatnonzero(parts == _TRAIN)):
                chance = stream(self._context.pipeline.seed, "stratify", purpose)
                parts[rest] = np.take(targets, stratify(counts[rest], np.array(shares), chance))
        return parts

    def _record(self, keys: Plan | None, parts: Plan, dealt: Index, known: _Known) -> Plan:
        """Stores the parts for the folds and the next run. Without `keys`, the rows' hashes are the keys."""
        arrays = keys, parts, Held(dealt.ravel()), *known.gone
        for name, values in zip(("keys", "parts", "dealt", "gone_keys", "gone_parts"), arrays, strict=False):
            if values is not None and len(values):
                self._context.put(self._draft, f"{KNOWN}/{name}", values)
        return parts


def _evened(planner: Planner, strata: Plan, count: int, parts: Plan, wanted: Plan, is_single: Plan) -> Plan:
    """Move rows that have no equal, until each part has as many of each stratum as in `wanted`, or none is left."""
    width = max(map(planner.code_count, (parts, wanted)))

    def cell_of(strata: Values, parts: Values) -> Values:
        return np.where(strata >= 0, strata.astype(np.int64) * width + parts, -1)

    def new_part(cells: Index, ranks: Index) -> Values:
        """For the rows that leave their part, which are evenly spaced. 0 for the others."""
        turn, next_turn = ((ranks + ahead) * leaving[cells] // sizes[cells] for ahead in (0, 1))
        return np.where(next_turn > turn, vacancies.take(firsts[cells] + turn, mode="clip"), _NONE)

    cells = planner.keep(strata.map(cell_of, parts))
    surplus = planner.tally(cells, count * width) - planner.tally(strata.map(cell_of, wanted), count * width)
    places = planner.nonzero(is_single & (cells >= 0))
    sizes = planner.tally(cells := planner.keep(cells.at(places)), count * width)
    leaving, lacking = np.minimum(surplus.clip(0), sizes), (-surplus).clip(0)
    if not leaving.any():
        return parts
    # Those that leave a stratum's parts fill its vacancies in turn.
    vacancies = np.repeat(np.arange(count * width) % width, lacking).astype(np.int8)
    before = offsets_of(leaving)[:-1].reshape(count, width)
    firsts = (before - before[:, :1] + offsets_of(lacking)[:-1:width, None]).ravel()
    moved = planner.keep(cells.map(new_part, ordering.ranks(planner, cells, np.zeros(count * width, np.int64))))
    return planner.keep(ordering.spread(planner, places, moved, len(parts)).map(_or_else, parts))


def _by_keys(planner: Planner, baseline: Baseline, keys: Plan) -> _Known:
    """The parts that the last version recorded."""
    before, parts = baseline.known_parts()
    planner = planner.for_at_least(len(before))
    parts = planner.hold(parts)
    common = common_start(planner, before, keys)
    before, others = before[common:], parts[common:]
    places = earlier_places(planner, before, keys[common:])
    is_known, gone = places > NEW, tuple[Plan, ...]()
    found = planner.keep(joined([parts[:common], _parts_at(planner, others, places)]))
    if planner.count(is_known) < len(before):
        is_gone = planner.keep(
            ~ordering.mark(planner, planner.select(places, is_known), len(before)) & (others > _NONE)
        )
        # Those that went last come first. No more are remembered than there are now.
        gone = tuple(planner.select(plan, is_gone)[: len(keys)] for plan in (before, others))
    dealt = baseline.version.read(f"{KNOWN}/dealt").reshape(2, -1)
    return _Known(found, dealt if planner.count(found) else None, gone)


def _by_files(context: Context, baseline: Baseline) -> Plan:
    """By source row, its part in a version that records none."""
    version, planner = baseline.version, context.planner.for_at_least(baseline.source_rows)
    groups = [(version, name, _TRAIN + SUBSETS.index(name)) for name in SUBSETS[1:]]
    groups += [(fold, "validation", _FIRST_FOLD + number) for number, fold in enumerate(folds_of(version))]
    parts = constant(baseline.source_rows, _TRAIN)
    for group, name, part in groups:
        parts = planner.keep(parts.where(~rows_in(planner, group, [name], len(parts)), int(part)))
    places = baseline.rows_by_file(context)[: context.schema.subsets["train"][1]]
    return planner.keep(_parts_at(planner, parts, places))


def _parts_at(planner: Planner, parts: Plan, places: Plan) -> Plan:
    """A place that is `NEW` has no part."""
    if not len(parts):
        return constant(len(places), _NONE)
    return ordering.take(planner, parts, places.having(np.maximum, 0)).where(places > NEW, 0)


def _or_else(parts: Values, others: Values) -> Values:
    return np.where(parts, parts, others)
