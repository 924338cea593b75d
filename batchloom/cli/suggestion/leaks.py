"""The columns that would give the answer away."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pyarrow.compute as pc

from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.series import text_of
from batchloom.cli.suggestion.time_columns import is_named_as_a_key
from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.numbers import present
from batchloom.core.kernels.indexing import Index, Mask
from batchloom.core.settings import Source

_FEWEST_IDS = 4
_MOST_KINDS = 50  # text with more values names things
_ROWS_BEYOND_CHANCE = 100
_FEWEST_ON_EACH_SIDE = 10
_MOST_ADDENDS = 50
_FEWEST_CHANGES_BY_CHANCE = 3
_MOST_SHARE_OF_CHANGES = 0.2


def may_be_an_id(column: Profile) -> bool:
    """Whether a column may name a thing that has several rows."""
    names_things = is_named_as_a_key(column) or (column.kind == "text" and column.distinct > _MOST_KINDS)
    repeats = column.is_plain and column.distinct < column.rows
    return repeats and (column.is_named_as_an_id or column.looks_like_an_id or names_things)


def has_one_answer_each(samples: Sequence[ArrowTable], column: Profile, answer: Profile) -> bool:
    """Whether the answer changes far less among the rows of one id than it would by chance."""
    if column.distinct < _FEWEST_IDS:
        return False
    ids, answers = _codes(samples, column, answer)
    order = np.argsort(ids, kind="stable")
    same_id = np.diff(ids[order]) == 0
    changes = np.count_nonzero(np.diff(answers[order])[same_id])
    by_chance = same_id.sum() * (1 - np.square(np.bincount(answers) / max(1, len(answers))).sum())
    return bool(by_chance >= _FEWEST_CHANGES_BY_CHANCE and changes <= _MOST_SHARE_OF_CHANGES * by_chance)


def copies_of_label(samples: Sequence[ArrowTable], columns: list[Profile], label: Profile) -> list[str]:
    """The columns that are the label in other words, such as a class's name beside its number."""

    def is_copy(column: Profile) -> bool:
        codes, classes = _codes(samples, column, label)
        counts = {len(np.unique(each)) for each in (codes, classes, codes * (classes.max(initial=0) + 1) + classes)}
        return len(codes) >= _ROWS_BEYOND_CHANCE and len(counts) == 1 and 1 < min(counts) <= len(codes) // 2

    alike = [column for column in columns if column.is_plain and column.distinct == label.distinct]
    return [column.name for column in alike if is_copy(column)]


def present_by_label(samples: Sequence[ArrowTable], columns: list[Profile], label: Profile) -> list[str]:
    """The columns that have a value in just the rows of some classes, as the day of cancelling has under churn."""
    (classes,), has_label = _codes(samples, label), _is_known(text_of(samples, label.name))

    def tells(column: Profile) -> bool:
        is_known = _is_known(present(text_of(samples, column.name), Source()))[has_label]
        is_beyond_chance = min(is_known.sum(), (~is_known).sum()) >= _FEWEST_ON_EACH_SIDE
        return is_beyond_chance and not np.isin(classes[is_known], classes[~is_known]).any()

    is_small = len(classes) < max(_ROWS_BEYOND_CHANCE, 2 * label.distinct)
    return (
        [] if is_small else [each.name for each in columns if each.is_plain and each.rows < label.rows and tells(each)]
    )


def parts_of_target(columns: list[Profile], target: Profile) -> list[str]:
    """The names of a column that equals the target, or of two that add up to it."""
    if not target.holds_numbers or target.rows < _ROWS_BEYOND_CHANCE or target.distinct < 2:
        return []
    alike = [each for each in columns if each.holds_numbers and each.rows == target.rows and each.distinct > 1]
    found: list[str] = []
    for one, other in combinations_with_replacement(alike[-_MOST_ADDENDS:], 2):
        if all(
            np.allclose(one.values[rows] + other.values[rows] * (one is not other), target.values[rows], 1e-9, 0)
            for rows in (slice(_ROWS_BEYOND_CHANCE), slice(None))
        ):
            found += [one.name, other.name]
    return list(dict.fromkeys(found))


def _codes(samples: Sequence[ArrowTable], *columns: Profile) -> list[Index]:
    """Each column's codes, which are equal for equal values, in the rows that have all of the columns."""
    texts = [text_of(samples, column.name) for column in columns]
    known = np.logical_and.reduce(list(map(_is_known, texts)))
    return [arrow.to_numpy(pc.dictionary_encode(text).indices)[known].astype(np.int64) for text in texts]


def _is_known(text: ArrowArray) -> Mask:
    return arrow.to_numpy(pc.binary_length(text).fill_null(0)) > 0
