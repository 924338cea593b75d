"""Divide rows or series by chance. One that the last version knew stays where it was, and the others are dealt.

A version records the *part* of each: 0 for none yet, 1 to 3 for the subsets, and from 4 on the fold that it validates.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of
from batchloom.core.kernels.randomness import stream
from batchloom.core.settings import SUBSETS
from batchloom.core.settings.division import MAX_FOLDS, Fold, Holdout
from batchloom.plans import ordering
from batchloom.plans.matching import NEW, Equals, common_start, earlier_places, equals
from batchloom.plans.plan import Held, Plan, constant, joined
from batchloom.plans.planner import Planner, largest
from batchloom.storage.folds import folds_of
from batchloom.storage.groups import Draft
from batchloom.tasks.compare.baseline import KNOWN, Baseline, rows_in
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.stages.holdout.cells import Shares, by_cells, folds_by_cells, of_the_rest
from batchloom.tasks.stages.holdout.stratified import class_counts, stratify
from batchloom.tasks.table.identity import copies_among, has_ids, keys_are_values, row_keys, without_repeats

_NONE, _TRAIN, _FIRST_FOLD = np.int8(0), np.int8(1), np.int8(1 + len(SUBSETS))


@dataclass(frozen=True)
class _Known:
    parts: Plan
    """Of this run's rows or series."""
    dealt: Index | None
    """By stratum, how many have ever been dealt to the subsets, and how many to the folds."""
    gone: tuple[Plan, Plan] | None = None
    """The keys and the parts of those that this run lacks, since they may come back."""


@dataclass(frozen=True)
class Chance:
    context: Context
    draft: Draft
    wanted: Holdout
    shares: Shares

    def of_rows(self, strata: Plan, names: list[str]) -> Plan:
        """By source row, its subset. `strata` is -1 for a row that is no example."""
        context, planner, count = self.context, self.context.planner, len(strata)
        all_keys = without_repeats(context, row_keys(context))
        keys, known = all_keys[:count], self._known(all_keys[:count], lambda parts: parts)
        is_new = strata.having(operator.ge, 0) & known.parts.having(operator.eq, _NONE)
        parts, dealt = self._deal(known, strata, is_new := planner.keep(is_new), names)
        if copies := None if has_ids(context) else self._copies(keys, strata):
            follows = ordering.mark(planner, copies.places, count)
            own, _ = self._deal(known, strata, planner.keep(is_new & ~follows), names)
            leading = ordering.spread(planner, copies.places, ordering.take(planner, own, copies.firsts), count)
            is_single = ~(follows | ordering.mark(planner, copies.firsts, count))
            together = planner.keep(own.map(_or_else, leading))
            parts = _evened(planner, strata.where(is_new), len(names), together, parts, is_single)
        return self._record(None if keys_are_values(context) else keys, parts, dealt, known)

    def of_series(self, examples: Examples, series: Plan) -> Plan:
        """The subset of each of these rows."""
        count = int(self.context.planner.extremes(series)[1]) + 1
        keys = self.context.plan("catalog", "series_keys")[:count]
        known, strata = self._known(keys, partial(self._by_series, count)), constant(count, np.int8(0))
        is_new = known.parts.having(operator.eq, _NONE)
        if self.wanted.stratify and self.context.planner.count(is_new) == count:
            parts: Plan = Held(self._evenly(examples, count))
            dealt = self._tally(strata, parts, 1)
        else:
            parts, dealt = self._deal(known, strata, is_new, [""])
        return series.through(self._record(keys, parts, dealt, known).read())

    def _copies(self, keys: Plan, strata: Plan) -> Equals | None:
        """The examples that are equal to an earlier one, and go where it goes."""
        planner, is_example = self.context.planner, strata.having(operator.ge, 0)
        found = copies_among(planner, equals(planner, keys.where(is_example, 0)), planner.count(is_example))
        return found and found.among(planner, found.follows)

    def _known(self, keys: Plan, from_rows: Callable[[Plan], Plan]) -> _Known:
        context, nothing = self.context, _Known(constant(len(keys), _NONE), None)
        if context.subsets_from is None:
            return nothing
        baseline = Baseline(context.subsets_from.version)
        with baseline.version.ignoring_damage():
            if f"{KNOWN}/parts" in baseline.version:
                return _by_keys(context.planner, baseline, keys)
        with baseline.version.ignoring_damage():
            if not context.rows_are_steps:
                return _Known(from_rows(_by_files(context, baseline)), None)
        return nothing

    def _by_series(self, count: int, parts: Plan) -> Plan:
        series = self.context.plan("catalog", "series")[: len(parts)]
        parts = parts.where(self.context.plan("catalog", "usable")[: len(parts)], 0)
        return Held(self.context.planner.reduce(partial(_largest_by_series, count), largest, series, parts))

    def _deal(self, known: _Known, strata: Plan, is_new: Plan, names: list[str]) -> tuple[Plan, Index]:
        """The deal goes on where it stopped, so rows that are appended get what a first run would give them."""
        planner, seed, count = self.context.planner, self.context.pipeline.seed, len(names)
        if known.dealt is None:
            before = self._tally(strata, known.parts, count)
        else:
            before = np.pad(known.dealt, ((0, 0), (0, count)))[:, :count]
        if not (new_count := planner.count(is_new)):
            return known.parts, before
        new = planner.keep(strata) if new_count == len(strata) else planner.select(strata, is_new)
        parts = ordering.with_counts_before(planner, partial(_subsets, names, self.shares, seed, before[0]), count, new)
        if folds := self.wanted.folds:
            rest = new.where(parts.having(operator.eq, _TRAIN))
            parts = ordering.with_counts_before(
                planner, partial(_folds, names, folds, seed, before[1]), count, rest, parts
            )
        dealt = before + self._tally(new, parts, count)
        if new_count < len(strata):
            placed = ordering.spread(planner, planner.nonzero(is_new), parts, len(strata))
            parts = planner.keep(known.parts.map(_or_else, placed))
        return parts, dealt

    def _tally(self, strata: Plan, parts: Plan, count: int) -> Index:
        among = (parts.having(operator.ge, least) for least in (_TRAIN, _FIRST_FOLD))
        planner = self.context.planner
        return np.array(
            [planner.tally(strata.where(own), count) if planner.count(own) else [0] * count for own in among]
        )

    def _evenly(self, examples: Examples, count: int) -> Values:
        """Each series' part, so that each has its share of every class."""
        ids, of_range = examples.all(), partial(_count_classes, (count, len(examples.classes)))
        counts = self.context.planner.reduce(of_range, operator.add, examples.of("series", ids), examples.labels(ids))
        steps = [
            (SUBSETS[subset], [float(1 - share), float(share)], [_TRAIN, _TRAIN + subset])
            for subset, share in of_the_rest(self.shares)
        ]
        if folds := self.wanted.folds:
            steps.append(("validation", [1 / folds] * folds, [_FIRST_FOLD + number for number in range(folds)]))
        parts = np.full(count, _TRAIN)
        for purpose, shares, targets in steps:
            if len(rest := np.flatnonzero(parts == _TRAIN)):
                chance = stream(self.context.pipeline.seed, "stratify", purpose)
                parts[rest] = np.take(targets, stratify(counts[rest], np.array(shares), chance))
        return parts

    def _record(self, keys: Plan | None, parts: Plan, dealt: Index, known: _Known) -> Plan:
        """For `write` to copy into the version. Gives the subsets. Without `keys`, the rows' hashes are the keys."""
        subsets = np.zeros(_FIRST_FOLD + MAX_FOLDS, np.int8)
        subsets[_TRAIN:_FIRST_FOLD] = range(len(SUBSETS))
        if isinstance(self.wanted, Fold):
            subsets[_FIRST_FOLD + self.wanted.number] = SUBSETS.index("validation")
            return parts.through(subsets)
        arrays = {"keys": keys, "parts": parts, "dealt": Held(dealt.ravel())}
        for name, values in (arrays | dict(zip(("gone_keys", "gone_parts"), known.gone or (), strict=False))).items():
            if values is not None and len(values):
                self.context.put(self.draft, f"{KNOWN}/{name}", values)
        return parts.through(subsets)


def _evened(planner: Planner, strata: Plan, count: int, parts: Plan, wanted: Plan, is_single: Plan) -> Plan:
    """Move rows that have no equal, until each part has as many of each stratum as in `wanted`, or none is left."""
    width = int(max(planner.extremes(own)[1] for own in (parts, wanted))) + 1
    cells, wanted = (planner.keep(strata.map(partial(_cells, width), own)) for own in (parts, wanted))
    surplus = planner.tally(cells, count * width) - planner.tally(wanted, count * width)
    places = planner.nonzero(is_single & cells.having(operator.ge, 0))
    cells = planner.keep(cells.at(places))
    sizes = planner.tally(cells, count * width)
    leaving, lacking = np.minimum(surplus.clip(0), sizes), (-surplus).clip(0)
    if not leaving.any():
        return parts
    # Those that leave a stratum's parts fill its vacancies in turn.
    vacancies = np.repeat(np.arange(count * width) % width, lacking).astype(np.int8)
    before = offsets_of(leaving)[:-1].reshape(count, width)
    firsts = (before - before[:, :1] + offsets_of(lacking)[:-1:width, None]).ravel()
    ranks = ordering.ranks(planner, cells, np.zeros(count * width, np.int64))
    moved = planner.keep(cells.map(partial(_moved, leaving, sizes, firsts, vacancies), ranks))
    return planner.keep(ordering.spread(planner, places, moved, len(parts)).map(_or_else, parts))


def _cells(width: int, strata: Values, parts: Values) -> Values:
    return np.where(strata >= 0, strata.astype(np.int64) * width + parts, -1)


def _moved(leaving: Index, sizes: Index, firsts: Index, vacancies: Values, cells: Index, ranks: Index) -> Values:
    """The new part of those that leave, which are evenly spaced, and 0 for the others."""
    turn, next_turn = ((ranks + ahead) * leaving[cells] // sizes[cells] for ahead in (0, 1))
    return np.where(next_turn > turn, vacancies.take(firsts[cells] + turn, mode="clip"), _NONE)


def _by_keys(planner: Planner, baseline: Baseline, keys: Plan) -> _Known:
    before, parts = baseline.known_parts()
    planner = planner.for_at_least(len(before))
    before, parts = planner.hold(before), planner.hold(parts)
    common = common_start(planner, before, keys)
    before, others = before[common:], parts[common:]
    places = earlier_places(planner, before, keys[common:])
    is_known = places.having(operator.ne, NEW)
    found = ordering.take(planner, others, places.having(np.maximum, 0)).where(is_known, 0) if len(before) else None
    own = planner.keep(joined([parts[:common], constant(len(places), _NONE) if found is None else found]))
    gone = None
    if planner.count(is_known) < len(before):
        is_gone = ~ordering.mark(planner, planner.select(places, is_known), len(before))
        is_gone = planner.keep(is_gone & others.having(operator.ne, _NONE))
        # Those that went last come first. No more are remembered than there are now.
        gone = planner.select(before, is_gone)[: len(keys)], planner.select(others, is_gone)[: len(keys)]
    dealt = baseline.version.read(f"{KNOWN}/dealt").reshape(2, -1)
    return _Known(own, dealt if planner.count(own) else None, gone)


def _by_files(context: Context, baseline: Baseline) -> Plan:
    """By source row, its part in a version that records none."""
    version, planner = baseline.version, context.planner.for_at_least(baseline.source_rows)
    groups = [(version, name, _TRAIN + SUBSETS.index(name)) for name in SUBSETS[1:]]
    groups += [(fold, "validation", _FIRST_FOLD + number) for number, fold in enumerate(folds_of(version))]
    parts = constant(baseline.source_rows, _TRAIN)
    for group, name, part in groups:
        parts = planner.keep(parts.where(~rows_in(planner, group, [name], len(parts)), int(part)))
    places = baseline.rows_by_file(context)[: context.schema.subsets["train"][1]]
    return planner.keep(
        ordering.take(planner, parts, places.having(np.maximum, 0)).where(places.having(operator.ne, NEW), 0)
    )


def _subsets(names: list[str], shares: Shares, seed: int, dealt: Index, before: Index, strata: Values) -> Values:
    return by_cells(strata, names, shares, seed, dealt + before) + _TRAIN


def _folds(
    names: list[str], folds: int, seed: int, dealt: Index, before: Index, strata: Values, parts: Values
) -> Values:
    rest, parts = np.flatnonzero(parts == _TRAIN), parts.copy()
    parts[rest] = _FIRST_FOLD + folds_by_cells(strata[rest], names, folds, seed, dealt + before)
    return parts


def _or_else(parts: Values, others: Values) -> Values:
    return np.where(parts, parts, others)


def _largest_by_series(count: int, series: Values, parts: Values) -> Values:
    found = np.zeros(count, np.int8)
    np.maximum.at(found, series[series < count], parts[series < count])
    return found


def _count_classes(shape: tuple[int, int], series: Values, labels: Values) -> Any:
    is_source = series < shape[0]
    return class_counts(series[is_source], labels[is_source], shape)
