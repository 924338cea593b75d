"""The one set of columns, and the one shape, that all the files must share."""

import math
from typing import NamedTuple

import numpy as np

from batchloom.core.columns.names import find_columns, list_of
from batchloom.core.errors import InputError
from batchloom.core.settings.derived import past_targets_are_features, sees_only_the_past
from batchloom.core.wording import quoted
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import CsrArray
from batchloom.tasks.context import Context
from batchloom.tasks.table.files import file_at


def feature_columns(context: Context) -> tuple[str, ...]:
    """In the first file's order and spelling. Empty where features have no names."""
    first, *others = context.inputs
    for other in others:
        _check_columns(first, other)
        _check_columns(other, first)
    layout = first.layout
    targets = {*layout.targets, *layout.encoded_targets}
    wanted = {*layout.numbers, *layout.dates, *(name for name in layout.categorical if name not in targets)}
    unnamed = not wanted and math.prod(context.table.examples()[0].shape[1:]) > 0
    if past_targets_are_features(context.pipeline) and not unnamed:
        wanted |= targets
    if not wanted and not unnamed and not layout.index_base_varies:
        raise InputError(
            f"{first.input.name} has no column left to be a feature.\nCheck source.ignore, or list source.features."
        )
    window = context.pipeline.window
    if not sees_only_the_past(context.pipeline) and (answers := wanted & {layout.label, *layout.targets}):
        found = f"Column {quoted(min(answers))} is both a feature and what is predicted, so it gives the answer away."
        fix = "Take it out of source.features, source.categorical and [columns]"
        if window is None:
            raise InputError(f"{found}\n{fix}.")
        context.remark("label-as-feature", f"{found} {fix}, or raise window.horizon.")
    return tuple(name for name in layout.columns if name in wanted)


class Form(NamedTuple):
    """Of the parsed numbers."""

    sparse: bool
    dtype: str
    shape: tuple[int, ...]
    index_base: int


def feature_form(context: Context) -> Form:
    first, table = context.inputs[0], context.table
    placed = table.blocks(lambda block: 0 not in block.x.shape[1:])
    examples = [block.x for _, block in placed]
    like, varies = examples[0], first.layout.index_base_varies
    others = (parsed.input.name for parsed in context.inputs if parsed.layout.index_base_varies != varies)
    unlike = (
        start
        for (start, _), x in zip(placed, examples, strict=True)
        if isinstance(x, CsrArray) != isinstance(like, CsrArray)
    )
    if other := next(others, None) or next((file_at(context, start) for start in unlike), None):
        raise InputError(f"{other} and {first.input.name} are different kinds of data.\nNarrow the path.")
    for (start, _), x in zip(placed, examples, strict=True):
        if not varies and x.shape[1:] != like.shape[1:]:
            raise InputError(
                f"{file_at(context, start)} has examples of shape {x.shape[1:]}, and {first.input.name} of shape "
                f"{like.shape[1:]}.\nAll the files of a source must agree."
            )
    shape, index_base = _numbering(context) if varies else (like.shape[1:], 0)
    dtypes = {x.dtype for x in examples}
    if first.layout.numbers:
        shape, dtypes = (len(first.layout.numbers),), {table.numbers(first.layout.numbers).dtype}
    return Form(isinstance(like, CsrArray), np.result_type(*dtypes).name, shape, index_base)


def _numbering(context: Context) -> tuple[tuple[int], int]:
    source = context.pipeline.source
    from_zero = [parsed.input for parsed in context.inputs if any(b.facts["uses_index_zero"] for b in parsed.blocks)]
    if from_zero and source.index_base == 1:
        raise InputError(f"{from_zero[0].name} uses index 0, but source.index_base = 1.\nSet it to 0, or remove it.")
    base = int(not from_zero) if source.index_base is None else source.index_base
    ends = [max(block.x.shape[1] for block in parsed.blocks) for parsed in context.inputs]
    width = max(1, max(ends) - base)
    if source.n_features is not None and width > source.n_features:
        widest = context.inputs[ends.index(max(ends))].input
        raise InputError(
            f"{widest.name} uses index {max(ends) - 1:,}, but source.n_features = {source.n_features}.\n"
            f"Raise it to {width}, or remove it."
        )
    return (source.n_features or width,), base


def _check_columns(holder: ParsedInput, other: ParsedInput) -> None:
    for role in ("numbers", "categorical", "targets", "dates", "carried"):
        wanted = getattr(holder.layout, role)
        for name, position in zip(wanted, find_columns(wanted, getattr(other.layout, role)), strict=True):
            if position is None and list_of(name) in other.layout.empty_lists:
                raise InputError(
                    f"Column {quoted(list_of(name))} holds lists in {holder.input.name}, but only nulls or empty "
                    f"lists in {other.input.name}.\n"
                    "Save it there as lists of a fixed size, leave that file out, or add the column to source.ignore."
                )
            if position is None:
                raise InputError(
                    f"Column {quoted(name)} is in {holder.input.name} but not in {other.input.name}.\n"
                    "Add it there, or list the columns that all files have in source.features."
                )
