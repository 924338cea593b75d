"""Fit each text column's vocabulary on the train rows, and give every row its codes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, cut_by_weight, grouped, offsets_of, ranges
from batchloom.core.limits import MAX_CATEGORIES, too_many_categories
from batchloom.core.settings import SUBSETS
from batchloom.core.settings.columns import CODED, HOT
from batchloom.core.settings.derived import held_out, rule_settings
from batchloom.core.tables.blocks import Coded
from batchloom.core.tables.vocabulary import MARKERS, as_number, look_alike_warning
from batchloom.core.transforms.column import Column
from batchloom.core.wording import byte_size, counted, listed, quoted
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.groups import Draft, Group
from batchloom.storage.texts import text_arrays, texts_in
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.facts import TextColumn, Vocabularies, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.views.basis import meet_new
from batchloom.tasks.views.fields import Fields
from batchloom.tasks.views.text import TextBlock, text_blocks

if TYPE_CHECKING:
    from batchloom.core.transforms.codes import Tally

_BLOCK_BYTES_PER_ROW = 16  # a piece has about a million rows: each one costs a pass over the vocabulary
_BLOCKS_HELD_BY_A_TASK = 12
_ALWAYS_ALLOWED_BYTES = 256 << 20  # for a vocabulary, however small the budget
_MOST_COMPARED = 10_000  # of the commonest values, for spellings that look alike
_UNUSED, _ONLY_LISTED = -2, -1  # a row's use, where it is not the number of its subset


def encode(context: Context, draft: Draft) -> Vocabularies:
    """`codes/<column>/<piece>`: (rows, items), as `look_up` gives them. `vocabularies/<column>`: texts and `counts`."""
    rules, names = Fields(context).rules, _columns_in_use(context)
    blocks = {name: text_blocks(context.inputs, "category", name) for name in names}
    offsets = offsets_of([len(block) for parsed in context.inputs for block in parsed.blocks])
    cuts = cut_by_weight(offsets, max(1, context.sizes.block_bytes // _BLOCK_BYTES_PER_ROW))
    uses = _uses(context)
    parcels = [pack(context.scratch, f"uses{low}", [uses[offsets[low] : offsets[high]]]) for low, high in ranges(cuts)]
    pieces = {
        name: [
            _Piece(rules[name], blocks[name][slice(*cut)], own) for cut, own in zip(ranges(cuts), parcels, strict=True)
        ]
        for name in names
    }

    hot, sizes = {}, {}
    stored: dict[str, dict[str, Array]] = {name: {} for name in names}
    for number, name in enumerate(names):
        sizes[name] = rules[name].buckets or 0
        if rules[name].encode == "hash":
            _warn_of_spelt_numbers(context, name, blocks[name][0])
        else:
            chosen = _fit(context, name, pieces[name])
            sizes[name] = len(chosen)
            for part, values in (text_arrays(chosen.values) | {"counts": chosen.counts}).items():
                stored[name][part] = draft.array(f"vocabularies/{number}/{part}", values.shape, values.dtype)
                context.write(stored[name][part], values)
            if rules[name].is_hot:
                hot[name] = chosen.values.to_pylist()
            del chosen

    tasks = [
        _Coding(piece, stored[name], _codes_array(draft, f"codes/{number}/{at}", piece, sizes[name]))
        for number, name in enumerate(names)
        for at, piece in enumerate(pieces[name])
    ]
    largest = max(
        (2 * sum(len(array) * array.row_bytes for array in task.vocabulary.values()) for task in tasks), default=0
    )
    task_bytes = _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes + largest
    outcomes = grouped(context.executor.map("coding", _code, None, tasks, task_bytes), len(parcels))
    columns = {
        name: TextColumn(number, sizes[name], _unknown_shares(context, name, rules[name], own))
        for number, (name, own) in enumerate(zip(names, outcomes, strict=True))
    }
    return Vocabularies(hot, columns, offsets[cuts].tolist())


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    pipeline = setup.pipeline
    if entry is None:
        estimate.may_widen = bool(pipeline.source.categorical) or any(
            rule.encode in HOT for rule in pipeline.columns.values()
        )
        estimate.values += len(pipeline.source.categorical) + sum(
            bool(rule.encode) for rule in pipeline.columns.values()
        )
    else:
        found = facts_of(entry, Vocabularies)
        estimate.values += len(found.columns) + sum(len(values) - 1 for values in found.hot.values())


STAGE = Stage(
    name="encode",
    compute=encode,
    reads=EXAMPLES,
    wanted=lambda pipeline: (
        pipeline.source.categorical or any(rule.encode in (*HOT, *CODED) for rule in pipeline.columns.values())
    ),
    settings=lambda pipeline: rule_settings(pipeline, ("min_count", "max_size", "buckets")),
    refine=_refine,
)


@dataclass(frozen=True)
class _Piece:
    """Consecutive blocks of one column."""

    rule: Column
    blocks: list[TextBlock]
    uses: Parcel

    def read(self) -> tuple[Coded, Values]:
        from batchloom.core.tables.coding import joined_blocks

        return joined_blocks([block.read() for block in self.blocks]), unpack(self.uses)[0]


@dataclass(frozen=True)
class _Coding:
    piece: _Piece
    vocabulary: dict[str, Array]
    """Empty for a column that is hashed."""
    codes: Array


@dataclass(frozen=True)
class _Outcome:
    values: Index
    unknown: Index
    """Both by subset."""
    unseen: list[str]
    """Under `min_count = 0`: the values that only held-out files have."""


def _columns_in_use(context: Context) -> list[str]:
    used = {*context.schema.features, *context.schema.layout.encoded_targets}
    return [name for name in context.schema.layout.categorical if name in used]


def _uses(context: Context) -> Values:
    examples, usable = Examples(context), context.catalog.read("usable")
    uses = np.where(usable, np.int8(_ONLY_LISTED), np.int8(_UNUSED))
    for name in held_out(context.pipeline):
        uses[examples.rows(examples.subset(name))] = SUBSETS.index(name)
    uses[examples.train_rows()] = 0
    return uses


def _fit(context: Context, name: str, pieces: list[_Piece]) -> "Tally":
    """A few pieces at a time, so that memory holds little but the distinct values, and a limit is met early."""
    from batchloom.core.transforms import codes

    rule, total = pieces[0].rule, codes.Tally.empty()
    allowed = max(context.executor.here.memory, _ALWAYS_ALLOWED_BYTES)
    task_bytes = _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    for wave in grouped(pieces, context.executor.threads):
        for tally in context.executor.map("counting", _count, context.schema.subsets["train"][1], wave, task_bytes):
            total = codes.add(total, tally)
        kept = min(int(np.count_nonzero(total.counts >= rule.min_count)), rule.max_size or len(total))
        if rule.is_hot and kept > MAX_CATEGORIES:
            raise too_many_categories(name)
        if total.bytes_to_fit > allowed:
            raise InputError(
                f"Column {quoted(name)} has more distinct values than can be counted in {byte_size(allowed)}: "
                f'{len(total):,} so far.\nRaise run.memory, or give it encode = "hash", which counts nothing.'
            )
    if context.basis and (known := context.basis.recipe.vocabularies.get(name)) is not None:
        return _taken_over(context, name, rule, *codes.split_by(known, total))
    chosen = codes.choose(total, rule)
    if warning := look_alike_warning(f"categories of {quoted(name)}", chosen.values[:_MOST_COMPARED].to_pylist()):
        context.warn(warning)
    if len(untrained := np.flatnonzero(chosen.counts == 0)):
        context.warn(
            f"Column {quoted(name)} has {counted(len(untrained), 'category', 'categories')} that train never saw: "
            f"{listed([quoted(chosen.values[at].as_py()) for at in untrained[:MAX_CATEGORIES]])}. "
            'In [columns], encode = "one-hot" takes its values from train alone.'
        )
    if len(chosen) == 0:
        context.warn(f"Column {quoted(name)} has no value in {counted(max(1, rule.min_count), 'train row')} or more.")
    return chosen


def _warn_of_spelt_numbers(context: Context, name: str, block: TextBlock) -> None:
    """A caller's parser would make numbers of them, and without a vocabulary their spelling cannot be found again."""
    numbers = {text: as_number(text) for text in block.values()[:_MOST_COMPARED].to_pylist() if text not in MARKERS}
    spelt = [text for text in numbers if re.fullmatch(r"\+.*|-?0\d.*|.*\.\d*0", text)]
    if spelt and None not in numbers.values():
        context.warn(
            f"Column {quoted(name)} is hashed as it is written, so {quoted(spelt[0])} gets another bucket than the "
            "number that pandas or JSON would make of it. When serving, give this column as text."
        )


def _taken_over(context: Context, name: str, rule: Column, known: "Tally", others: "Tally") -> "Tally":
    """A value is new if fitting would add it: common enough in the train rows, and within `max_size`."""
    from batchloom.core.transforms import codes

    room = None if rule.max_size is None else max(0, rule.max_size - len(known))
    new = codes.choose(others, rule.model_copy(update={"max_size": room}))
    if len(new) == 0 or not meet_new(
        context, f"values of {quoted(name)}", new.values[:_MOST_COMPARED].to_pylist(), len(new)
    ):
        return known
    if rule.is_hot and len(known) + len(new) > MAX_CATEGORIES:
        raise too_many_categories(name)
    return codes.joined(known, new)


def _count(source_rows: int, piece: _Piece) -> "Tally":
    from batchloom.core.transforms import codes

    cells, uses = piece.read()
    is_listed = uses == 0
    if piece.rule.min_count == 0:
        is_listed = (uses != _UNUSED) & (np.arange(len(uses)) < source_rows - piece.blocks[0].start)
    return codes.count(cells, piece.rule, uses == 0, is_listed)


def _codes_array(draft: Draft, path: str, piece: _Piece, size: int) -> Array:
    rows = piece.blocks[-1].rows.stop - piece.blocks[0].start
    return draft.array(path, (rows, piece.rule.most_items), np.min_scalar_type(-size - 1))


def _code(_: None, task: _Coding) -> _Outcome:
    from batchloom.core.transforms import codes

    (cells, uses), rule = task.piece.read(), task.piece.rule
    found = codes.look_up(
        cells, rule, texts_in(task.vocabulary["offsets"], task.vocabulary["text"]) if task.vocabulary else None
    )
    task.codes.write(found)
    known = np.count_nonzero(found >= 0, axis=1)
    values = np.append(codes.Items.of(cells.values, rule).sizes, 0)[cells.codes]
    total, unknown = (np.bincount(uses[uses >= 0], each[uses >= 0], len(SUBSETS)) for each in (values, values - known))
    unseen = np.unique(cells.codes[(known < values) & (uses != _UNUSED)]) if rule.min_count == 0 else cells.codes[:0]
    return _Outcome(total, unknown, [cells.values[code].as_py() for code in unseen[:MAX_CATEGORIES]])


def _unknown_shares(context: Context, name: str, rule: Column, outcomes: Sequence[_Outcome]) -> dict[str, float]:
    if unseen := list(dict.fromkeys(value for outcome in outcomes for value in outcome.unseen)):
        which = f"{context.basis.name} lacks" if context.basis else "only held-out files use"
        context.warn(
            f"Column {quoted(name)} has {counted(len(unseen), 'category', 'categories')} that {which}, "
            f"encoded as {'unknown' if rule.is_coded else 'zeros'}: {listed([quoted(value) for value in unseen])}."
        )
    shares = sum(each.unknown for each in outcomes) / np.maximum(1, sum(each.values for each in outcomes))
    return {subset: float(shares[SUBSETS.index(subset)]) for subset in ("train", *held_out(context.pipeline))}
