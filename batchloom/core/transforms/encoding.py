"""From parsed columns to the features of a field, by way of slots.

A row of slots has the field's columns in order, as a row of features does, except that a one-hot column is still one
code and a multi-hot column a few. Filling and measuring work on slots, so hot columns can stay sparse throughout.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from batchloom.core.columns.vocabulary import MISSING, UNSEEN
from batchloom.core.kernels.calendar import PERIODS, calendar_part, waves
from batchloom.core.kernels.indexing import Index, Values, offsets_of, ramps, rises, stable_order
from batchloom.core.kernels.rows import Csr, index_dtype
from batchloom.core.transforms.column import INVERSES, Column, Rules
from batchloom.core.transforms.fields import Field

NO_VALUE_CODES = ("<missing>", "<unknown>")  # as classes, and in the report
FIRST_CODE = {"codes": 2, "hash": 1}  # 0 is for what is missing, and under "codes" 1 for what is unknown


@dataclass(frozen=True)
class Encoding:
    columns: tuple[str, ...]
    rules: Rules
    vocabularies: Mapping[str, Sequence[str]]
    """The values of each one-hot and multi-hot column."""
    known: Sequence[str]
    """The features that a model knows already. They keep their places, and any others follow them."""

    @cached_property
    def hot(self) -> list[str]:
        return [name for name, rule in self.rules.items() if rule.is_hot]

    @cached_property
    def numbers(self) -> list[str]:
        return [name for name in self.columns if name not in self.rules or self.rules[name].encode is None]

    @cached_property
    def slots(self) -> dict[str, slice]:
        """Each column's slots. Its flag for missing values, if it has one, is in the slot after them."""
        slots, end = {}, 0
        for name in self.columns:
            rule = self.rules.get(name)
            slots[name] = slice(end, end := end + (rule.slot_count if rule else 1))
            end += bool(rule and rule.flag_missing)
        return slots

    @cached_property
    def slot_count(self) -> int:
        return len(self.columns) + sum(rule.slot_count - 1 + rule.flag_missing for rule in self.rules.values())

    @cached_property
    def number_slots(self) -> list[int]:
        return [self.slots[name].start for name in self.numbers]

    def slots_unless(self, policies: Collection[object], default: str) -> Index:
        """The slots of the columns whose `on_missing` is not among `policies`. A plain column's is `default`."""
        is_other = np.full(self.slot_count, default not in policies)
        for name, rule in self.rules.items():
            is_other[self.slots[name]] = rule.on_missing not in policies
        return np.flatnonzero(is_other)

    def slot_dtype(self, parsed: np.dtype[np.generic]) -> np.dtype[np.generic]:
        """The narrowest type that holds the parsed numbers, and all that is derived, exactly."""
        rules = self.rules.values()
        if any(rule.clip or rule.apply or rule.is_coded or rule.encode == "calendar" for rule in rules):
            return np.dtype(np.float64)
        return np.result_type(parsed, np.float32) if any(rule.encode or rule.flag_missing for rule in rules) else parsed

    @cached_property
    def features(self) -> list[str]:
        """The names along the result's last axis."""
        return [self._names[at] for at in np.argsort(self._positions)]

    def features_of(self, slots: slice) -> Index:
        """The places of the features that some slots become."""
        return self._positions[self._offsets[slots.start] : self._offsets[slots.stop]]

    def places(self, column: str) -> Index:
        """The places of a column's features, without its flag."""
        return self.features_of(self.slots[column])

    @cached_property
    def kept_slots(self) -> tuple[Index, Index]:
        """The slots that become one feature each, and the places of those features."""
        slots = np.delete(np.arange(self.slot_count), self._hot_slots)
        return slots, self._positions[self._offsets[slots]]

    def slots_of(self, features: Index) -> Index:
        """The slot of each of `features`, none of which may belong to a hot column."""
        by_feature = np.zeros(len(self.features), np.int64)
        by_feature[self.kept_slots[1]] = self.kept_slots[0]
        return by_feature[features]

    def finish(self, out: Values, codes: Mapping[str, Values] = {}, dates: Mapping[str, Values] = {}) -> Values:
        """Complete slots that hold the numbers, in place: with codes, dates, flags, bounds and functions.

        `codes` are (rows, items), as `look_up` gives them.
        """
        for name in codes.keys() & self.rules.keys():
            slots = out[:, self.slots[name]]
            slots[:] = codes[name]
            slots[codes[name] == (0 if self.rules[name].is_coded else MISSING)] = np.nan
        for name in dates.keys() & self.rules.keys():
            for at, part in enumerate(self.rules[name].parts):
                sine = self.slots[name].start + 2 * at
                out[:, sine], out[:, sine + 1] = waves(calendar_part(dates[name], part), PERIODS[part])
        for rule, firsts in self._runs:
            values = out[:, firsts]
            if rule.flag_missing:
                out[:, firsts.start + rule.slot_count : firsts.stop : firsts.step] = np.isnan(values)
            if rule.is_hot and rule.on_missing == 0:
                values[np.isnan(values)] = UNSEEN
            if rule.clip or rule.apply:
                rule.clip_and_apply(values)
        return out

    def undo_functions(self, features: Values) -> Values:
        """Undo each column's `apply`, in place."""
        for name, rule in self.rules.items():
            if rule.apply:
                features[..., self.places(name)] = INVERSES[rule.apply](features[..., self.places(name)])
        return features

    def dense(self, slots: Values) -> Values:
        """Expand slots to features. A missing category gives NaNs, and an unseen one zeros. Extra slots stay last."""
        (kept, places), width = self.kept_slots, len(self.features)
        out = np.zeros((len(slots), width + slots.shape[1] - self.slot_count), slots.dtype)
        out[:, places], out[:, width:] = slots[:, kept], slots[:, self.slot_count :]
        codes = slots[:, self._hot_slots]
        rows, items = np.nonzero(codes >= 0)
        out[rows, self._positions[self._offsets[self._hot_slots[items]] + codes[rows, items].astype(np.int64)]] = 1
        for name in self.hot if np.isnan(codes).any() else ():
            out[np.ix_(np.isnan(slots[:, self.slots[name].start]), self.places(name))] = np.nan
        return out

    def sparse(self, slots: Values) -> Csr:
        """Expand slots to sparse features, with an entry for every number and none for the zeros of a hot column."""
        hot, width = self._hot_slots, len(self.features)
        firsts, sizes = np.tile(self._offsets[:-1], (len(slots), 1)), np.ones(slots.shape, np.int64)
        codes, values = slots[:, hot], slots.copy()
        is_known, is_missing = codes >= 0, np.isnan(codes)
        firsts[:, hot] += np.where(is_known, codes, 0).astype(np.int64)
        sizes[:, hot] = np.where(is_missing, np.diff(self._offsets)[hot], is_known)
        values[:, hot] = np.where(is_missing, np.nan, 1)
        data, indices = np.repeat(values.ravel(), sizes.ravel()), ramps(firsts.ravel(), sizes.ravel())
        if not rises(self._positions):
            indices = self._positions[indices]
            order = stable_order(np.repeat(np.arange(len(slots)), sizes.sum(axis=1)) * width + indices)
            data, indices = data[order], indices[order]
        return Csr(data, indices.astype(index_dtype(width)), offsets_of(sizes.sum(axis=1)), width)

    @cached_property
    def _names(self) -> list[str]:
        """The names of the features, in the order of their columns."""
        names: list[str] = []
        for name, rule in ((name, self.rules.get(name)) for name in self.columns):
            if rule and rule.is_hot:
                names += [f"{name}={value}" for value in self.vocabularies[name]]
            elif rule and rule.encode == "calendar":
                names += [f"{name} {part} {wave}" for part in rule.parts for wave in ("sin", "cos")]
            else:
                names.append(name)
            names += [f"{name} missing"] if rule and rule.flag_missing else []
        return names

    @cached_property
    def _positions(self) -> Index:
        """Where each of the `_names` goes among the features."""
        known = {name: at for at, name in enumerate(self.known if self.hot else ())}
        return np.argsort(np.argsort([known.get(name, len(known) + at) for at, name in enumerate(self._names)]))

    @cached_property
    def _offsets(self) -> Index:
        """Where each slot's features start among the `_names`. All the slots of a hot column start at its first."""
        sizes = np.ones(self.slot_count, np.int64)
        sizes[self._hot_slots] = 0
        sizes[[self.slots[name].stop - 1 for name in self.hot]] = [len(self.vocabularies[name]) for name in self.hot]
        return offsets_of(sizes)

    @cached_property
    def _hot_slots(self) -> Index:
        return np.array([slot for name in self.hot for slot in range(self.slot_count)[self.slots[name]]], np.int64)

    @cached_property
    def _runs(self) -> list[tuple[Column, slice]]:
        """Group neighbouring columns with equal rules, to finish them together. A slice takes each one's first slot."""
        runs = []
        for rule, names in groupby(self.columns, self.rules.get):
            if rule:
                starts, width = [self.slots[name].start for name in names], rule.slot_count + rule.flag_missing
                runs.append((rule, slice(starts[0], starts[-1] + width, width)))
        return runs


def encoding_for(
    field: Field, rules: Rules, vocabularies: Mapping[str, Sequence[str]], known: Sequence[str]
) -> Encoding:
    """A field's encoding. A target is never filled or flagged, even if its past is a feature that is."""
    changes = {"on_missing": "keep", "flag_missing": False} if field.kind == "targets" else {}
    rules = {name: rules[name].model_copy(update=changes) for name in field.columns if name in rules}
    return Encoding(field.columns, rules, {name: vocabularies[name] for name in rules if name in vocabularies}, known)
