"""From parsed columns to the numbers of a field, by way of slots.

A row of slots has the field's columns in order, as in the result, except that a one-hot column is still one code and a
multi-hot column a few. Filling and measuring work on slots, so those columns are never dense on their way to CSR.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from batchloom.core.columns.vocabulary import MISSING, UNSEEN
from batchloom.core.kernels.calendar import PERIODS, calendar_part, waves
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of, ramps, rises, stable_order
from batchloom.core.kernels.rows import Csr, index_dtype
from batchloom.core.transforms.column import FUNCTIONS, INVERSES, Column, Columns
from batchloom.core.transforms.fields import Field

NO_VALUE_CODES = ("<missing>", "<unknown>")  # as classes, and in the report
FIRST_CODE = {"codes": 2, "hash": 1}  # 0 is for what is missing, and under "codes" 1 for what is unknown


@dataclass(frozen=True)
class Encoding:
    columns: tuple[str, ...]
    rules: Columns = field(default_factory=dict)
    vocabularies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of the one-hot and multi-hot columns."""
    known: Sequence[str] = ()
    """Features that a model knows. They keep their places, and any others follow them."""

    @cached_property
    def own_rules(self) -> dict[str, Column]:
        return {name: self.rules[name] for name in self.columns if name in self.rules}

    @cached_property
    def features(self) -> list[str]:
        """The names along the result's last axis."""
        names = self._features_by_column
        return names if self.positions is None else [names[at] for at in np.argsort(self.positions)]

    @cached_property
    def slots(self) -> dict[str, slice]:
        """Of each column, without its flag."""
        found, end = {}, 0
        for name in self.columns:
            rule = self.rules.get(name)
            found[name] = slice(end, end := end + _slot_count(rule))
            end += bool(rule and rule.flag_missing)
        return found

    @cached_property
    def slot_count(self) -> int:
        rules = self.own_rules.values()
        return len(self.columns) + sum(_slot_count(rule) - 1 + rule.flag_missing for rule in rules)

    @cached_property
    def positions(self) -> Index | None:
        """Where each feature goes, counted column by column. None where that is their order."""
        if not self.known or not self.hot:
            return None
        known = {name: at for at, name in enumerate(self.known)}
        names = self._features_by_column
        positions = np.argsort(np.argsort([known.get(name, len(known) + at) for at, name in enumerate(names)]))
        return None if rises(positions) else positions

    @cached_property
    def places(self) -> dict[str, Index]:
        """Among the features: those of each column that has a rule, without its flag."""
        return {name: self._placed(np.arange(own.start, own.stop)) for name, own in self._spans.items()}

    @cached_property
    def hot(self) -> dict[str, Column]:
        return {name: rule for name, rule in self.own_rules.items() if rule.is_hot}

    @cached_property
    def numbers(self) -> list[str]:
        return [name for name in self.columns if name not in self.rules or self.rules[name].encode is None]

    @cached_property
    def kept_slots(self) -> tuple[Index, Index]:
        """The slots that become one feature each, and those features."""
        return np.flatnonzero(self._is_kept), self._placed(self._firsts[self._is_kept])

    def slots_of(self, features: Index) -> Index:
        """Of features that are not of a hot column."""
        by_feature = np.zeros(len(self.features), np.int64)
        by_feature[self.kept_slots[1]] = self.kept_slots[0]
        return by_feature[features]

    @cached_property
    def is_scaled(self) -> Mask:
        """By feature. Flags, calendar parts and hot columns keep their range."""
        scaled = np.zeros(len(self.features), bool)
        scaled[self._placed(self._firsts[self.number_slots])] = True
        return scaled

    def slots_unless(self, policies: Collection[object], default: str) -> Index:
        """The slots of the columns whose `on_missing` is none of these. `default` is that of a plain column."""
        other = np.full(self.slot_count, default not in policies)
        for name, rule in self.own_rules.items():
            other[self.slots[name]] = rule.on_missing not in policies
        return np.flatnonzero(other)

    def slot_dtype(self, parsed: np.dtype[np.generic]) -> np.dtype[np.generic]:
        """The narrowest that holds the parsed numbers, and all that is derived, exactly."""
        rules = self.own_rules.values()
        if any(rule.clip or rule.apply or rule.is_coded or rule.encode == "calendar" for rule in rules):
            return np.dtype(np.float64)
        return np.result_type(parsed, np.float32) if any(rule.encode or rule.flag_missing for rule in rules) else parsed

    @cached_property
    def number_slots(self) -> list[int]:
        return [self.slots[name].start for name in self.numbers]

    def put_codes(self, out: Values, name: str, codes: Values) -> None:
        """`codes`: (rows, items), as `look_up` gives them."""
        slots = out[:, self.slots[name]]
        slots[:] = codes
        slots[codes == (0 if self.rules[name].is_coded else MISSING)] = np.nan

    def put_dates(self, out: Values, name: str, dates: Values) -> None:
        parts = np.column_stack([calendar_part(dates, part) for part in self.rules[name].parts])
        out[:, self.slots[name]] = np.repeat(parts, 2, axis=1)

    @property
    def has_finishing_steps(self) -> bool:
        return any(map(len, vars(self._steps).values()))

    def finish(self, out: Values) -> Values:
        """In place, once every column is in its slots: flags, bounds, functions, sines and cosines."""
        steps = self._steps
        if len(steps.flagged):
            out[:, steps.flags] = np.isnan(out[:, steps.flagged])
        for slot in steps.zeroed:
            out[np.isnan(out[:, slot]), slot] = UNSEEN
        if len(steps.clipped):
            out[:, steps.clipped] = np.minimum(np.maximum(out[:, steps.clipped], steps.low), steps.high)
        if steps.functions:
            with np.errstate(all="ignore"):  # the catalog has refused such values, but for rows that are left out
                for function, slots in steps.functions.items():
                    if len(slots) == out.shape[1] and out.flags.c_contiguous:
                        FUNCTIONS[function](out, out=out)
                    else:
                        out[:, slots] = FUNCTIONS[function](out.take(slots, axis=1))
        if len(steps.sines):
            out[:, steps.sines], out[:, steps.sines + 1] = waves(out.take(steps.sines, axis=1), steps.periods)
        return out

    def undo_functions(self, features: Values) -> Values:
        """In place."""
        for name, rule in self.own_rules.items():
            if rule.apply:
                features[..., self.places[name]] = INVERSES[rule.apply](features[..., self.places[name]])
        return features

    def dense(self, slots: Values) -> Values:
        """The features. A missing category becomes NaNs, and an unseen one zeros. Further slots stay at the end."""
        (kept, places), width = self.kept_slots, len(self.features)
        out = np.zeros((len(slots), width + slots.shape[1] - self.slot_count), slots.dtype)
        out[:, places], out[:, width:] = slots[:, kept], slots[:, self.slot_count :]
        codes = slots[:, self._hot_slots]
        rows, items = np.nonzero(codes >= 0)
        out[rows, self._placed(self._firsts[self._hot_slots[items]] + codes[rows, items].astype(np.int64))] = 1
        if (missing := np.isnan(codes)).any():
            for name in self.hot:
                lacking = missing[:, np.searchsorted(self._hot_slots, self.slots[name].start)]
                out[np.ix_(lacking, self.places[name])] = np.nan
        return out

    def sparse(self, slots: Values) -> Csr:
        """The same, with an entry for every number and none for the zeros of a hot column."""
        firsts, sizes = np.tile(self._firsts, (len(slots), 1)), np.ones(slots.shape, np.int64)
        codes, values = slots[:, self._hot_slots], slots.copy()
        is_known, is_missing = codes >= 0, np.isnan(codes)
        firsts[:, self._hot_slots] += np.where(is_known, codes, 0).astype(np.int64)
        sizes[:, self._hot_slots] = np.where(is_missing, self._widths[self._hot_slots], is_known)
        values[:, self._hot_slots] = np.where(is_missing, np.nan, 1)
        width = len(self.features)
        data, indices = np.repeat(values.ravel(), sizes.ravel()), self._placed(ramps(firsts.ravel(), sizes.ravel()))
        if self.positions is not None:
            order = stable_order(np.repeat(np.arange(len(slots)), sizes.sum(axis=1)) * width + indices)
            data, indices = data[order], indices[order]
        return Csr(data, indices.astype(index_dtype(width)), offsets_of(sizes.sum(axis=1)), width)

    def _features_of(self, name: str) -> list[str]:
        if (rule := self.rules.get(name)) is None:
            return [name]
        own = [name]
        if rule.is_hot:
            own = [f"{name}={value}" for value in self.vocabularies[name]]
        elif rule.encode == "calendar":
            own = [f"{name} {part} {wave}" for part in rule.parts for wave in ("sin", "cos")]
        return [*own, f"{name} missing"] if rule.flag_missing else own

    @cached_property
    def _features_by_column(self) -> list[str]:
        return [feature for name in self.columns for feature in self._features_of(name)]

    def _placed(self, by_column: Index) -> Index:
        return by_column if self.positions is None else self.positions[by_column]

    @cached_property
    def _is_kept(self) -> Mask:
        is_kept = np.ones(self.slot_count, bool)
        for name in self.hot:
            is_kept[self.slots[name]] = False
        return is_kept

    @cached_property
    def _hot_slots(self) -> Index:
        return np.flatnonzero(~self._is_kept)

    @cached_property
    def _firsts(self) -> Index:
        """By slot: its feature or the first of its hot column, counted column by column."""
        added = np.ones(self.slot_count, np.int64)
        for name in self.hot:
            added[self.slots[name]] = 0
            added[self.slots[name].stop - 1] = len(self.vocabularies[name])
        return offsets_of(added)[:-1]

    @cached_property
    def _spans(self) -> dict[str, slice]:
        spans = {}
        for name, rule in self.own_rules.items():
            first = int(self._firsts[self.slots[name].start])
            spans[name] = slice(first, first + (len(self.vocabularies[name]) if rule.is_hot else _slot_count(rule)))
        return spans

    @cached_property
    def _widths(self) -> Index:
        widths = np.ones(self.slot_count, np.int64)
        for name in self.hot:
            widths[self.slots[name]] = len(self.vocabularies[name])
        return widths

    @cached_property
    def _steps(self) -> "_Steps":
        return _Steps([(self.slots[name], rule) for name, rule in self.own_rules.items()])


class _Steps:
    """The slots that each step of `finish` applies to."""

    def __init__(self, rules: list[tuple[slice, Column]]) -> None:
        self.flagged = np.array([slots.start for slots, rule in rules if rule.flag_missing], np.int64)
        self.flags = np.array([slots.stop for slots, rule in rules if rule.flag_missing], np.int64)
        self.zeroed = [slots.start for slots, rule in rules if rule.is_hot and rule.on_missing == 0]
        self.clipped = np.array([slots.start for slots, rule in rules if rule.clip], np.int64)
        self.low, self.high = np.array([rule.clip for _, rule in rules if rule.clip], np.float64).reshape(-1, 2).T
        by_function = {name: [slots.start for slots, rule in rules if rule.apply == name] for name in FUNCTIONS}
        self.functions = {name: np.array(slots) for name, slots in by_function.items() if slots}
        sines = [
            (slots.start + 2 * number, PERIODS[part])
            for slots, rule in rules
            if rule.encode == "calendar"
            for number, part in enumerate(rule.parts)
        ]
        self.sines = np.array([slot for slot, _ in sines], np.int64)
        self.periods = np.array([period for _, period in sines])


def encoding_for(
    of: Field, rules: Columns, vocabularies: Mapping[str, Sequence[str]], known: Sequence[str]
) -> Encoding:
    """A target is never filled or flagged, also where its past is a feature that is."""
    own = {name: rules[name] for name in of.columns if name in rules}
    if of.kind == "targets":
        own = {
            name: rule.model_copy(update={"on_missing": "keep", "flag_missing": False}) for name, rule in own.items()
        }
    return Encoding(of.columns, own, {name: vocabularies[name] for name in own if name in vocabularies}, known)


def _slot_count(rule: Column | None) -> int:
    return 1 if rule is None else 2 * len(rule.parts) if rule.encode == "calendar" else rule.most_items
