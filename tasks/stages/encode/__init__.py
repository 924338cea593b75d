"""Fit each text column's vocabulary on the train rows, and give every row its codes."""

import re
from functools import partial, reduce

import numpy as np

from batchloom.core.columns.vocabulary import look_alike_categories
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import cut_by_weight, offsets_of, ranges
from batchloom.core.settings import SUBSETS
from batchloom.core.settings.columns import CODED, HOT
from batchloom.core.settings.derived import held_out
from batchloom.core.transforms.column import Column, Rules
from batchloom.core.wording import byte_size, counted, quoted
from batchloom.plans.ordering import mark
from batchloom.plans.plan import Plan, as_plan, constant, joined
from batchloom.storage.cache.parcels import pack, unpack
from batchloom.storage.cache.table import Cells
from batchloom.storage.groups import Draft, Group
from batchloom.storage.texts import text_arrays, texts_of
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.facts import TextColumn, Vocabularies, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.encode.counting import (
    MOST_NAMED,
    ONLY_CODED,
    UNUSED,
    CodeTask,
    CountTask,
    FittedColumn,
    Segment,
    code,
    count,
)
from batchloom.tasks.table.fields import Fields, columns_by_array

_BLOCKS_IN_A_SEGMENT = 4
_WORKING_BYTES_PER_ROW = 64  # for the column that a task is at
_BLOCKS_HELD_BY_A_TASK = 8
_ALWAYS_ALLOWED_BYTES = 256 << 20  # for a vocabulary, however small the budget


def encode(context: Context, draft: Draft) -> Vocabularies:
    """Stores the rows' codes and the vocabularies.

    The codes are in `coded/<segment>` and `hot/<segment>`, laid out by `columns_by_array`. `vocabularies/<column>` has
    a column's texts, and their `counts`.
    """
    rules, names = Fields(context).rules, _columns_in_use(context)
    blocks = {name: context.table.cells(name) for name in names}
    starts = {name: offsets_of(list(map(len, blocks[name]))) for name in names}
    offsets = reduce(np.intersect1d, starts.values()) if names else np.array([0, context.schema.rows])
    row_bytes = _WORKING_BYTES_PER_ROW + 4 * sum(rules[name].most_items for name in names)
    cuts = cut_by_weight(offsets, max(1, _BLOCKS_IN_A_SEGMENT * context.sizes.block_bytes // row_bytes))
    uses = _uses(context)
    parcels = [pack(context.scratch, f"uses{start}", [uses.read(start, stop)]) for start, stop in ranges(offsets[cuts])]
    del uses
    segments = {}
    for name in names:
        bounds = ranges(np.searchsorted(starts[name], offsets[cuts]))
        segments[name] = [Segment(blocks[name][slice(*cut)], used) for cut, used in zip(bounds, parcels, strict=True)]

    fitted = _count(context, rules, {name: segments[name] for name in names if rules[name].encode != "hash"})
    hot, sizes = {}, {}
    for number, name in enumerate(names):
        if name not in fitted:
            _doubt_spelt_numbers(context, name, segments[name][0].blocks[0])
            sizes[name] = rules[name].buckets or 0
            continue
        arrays = dict(zip(("offsets", "text", "counts"), unpack(fitted[name].vocabulary), strict=True))
        _report(context, name, rules[name], fitted[name])
        draft.pack(number, {f"vocabularies/{number}/{part}": values for part, values in arrays.items()})
        sizes[name] = len(arrays["counts"])
        if rules[name].is_hot:
            hot[name] = texts_of(arrays["offsets"], arrays["text"]).to_pylist()
        del arrays

    for path, places in columns_by_array(rules, names).items():
        width = max(place.stop for place in places.values())
        dtype = np.int32 if path == "coded" else np.min_scalar_type(-max(sizes[name] for name in places) - 1)
        tasks = []
        for at, (start, stop) in enumerate(ranges(offsets[cuts])):
            columns = [
                (rules[name], place, segments[name][at], fitted[name].codes[at] if name in fitted else None)
                for name, place in places.items()
            ]
            tasks.append(CodeTask(columns, draft.array(f"{path}/{at}", (stop - start, width), dtype)))
        context.executor.map("coding", code, None, tasks, _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes)
        if (label := context.schema.coded_label) in places:
            column = partial(np.take, indices=places[str(label)].start, axis=1)
            context.put(draft, "label", joined([as_plan(task.codes).map(column) for task in tasks]))
    subsets, found = ("train", *held_out(context.pipeline)), {}
    for number, name in enumerate(names):
        unknown = {each: fitted[name].unknown[SUBSETS.index(each)] if name in fitted else 0.0 for each in subsets}
        found[name] = TextColumn(number, sizes[name], unknown)
    return Vocabularies(hot, found, offsets[cuts].tolist())


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    if entry is None:
        categorical, rules = setup.pipeline.source.categorical, setup.pipeline.columns.values()
        estimate.may_widen = bool(categorical) or any(rule.encode in HOT for rule in rules)
        estimate.values += len(categorical) + sum(bool(rule.encode) for rule in rules)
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
    settings=("columns.*.min_count", "columns.*.max_size", "columns.*.buckets"),
    version=4,
    refine=_refine,
)


def _columns_in_use(context: Context) -> list[str]:
    used = {*context.schema.features, *context.schema.layout.encoded_targets}
    return [name for name in context.schema.layout.categorical if name in used]


def _uses(context: Context) -> Plan:
    """For each row, the number of its subset, `ONLY_CODED` if it is in none, or `UNUSED` if it needs no codes."""
    examples, rows = Examples(context), context.schema.rows
    uses = constant(rows, np.int8(ONLY_CODED)).where(context.plan("catalog", "usable"), UNUSED)
    for name in held_out(context.pipeline):
        uses = uses.where(~mark(context.planner, examples.rows(examples.subset(name)), rows), SUBSETS.index(name))
    return context.planner.keep(uses.where(~examples.train_rows(), 0))


def _count(context: Context, rules: Rules, segments: dict[str, list[Segment]]) -> dict[str, FittedColumn]:
    """Fit the vocabularies. The columns share the budget, and one that outgrows its share is counted again alone."""
    from batchloom.core.transforms.dictionary import expect_texts

    tasks, appends = {}, context.basis is not None and context.basis.on_new == "append"
    for number, name in enumerate(segments):
        scratch, known = context.scratch / f"column{number}", None
        if context.basis and (texts := context.basis.recipe.vocabularies.get(name)) is not None:
            known = pack(scratch, "known", list(text_arrays(texts).values()))
        tasks[name] = CountTask(name, rules[name], segments[name], scratch, known, appends)

    # Told at once, so that Arrow does not number the first millions of texts before the compiler is loaded anyway.
    expect_texts(sum(block.value_count for task in tasks.values() for each in task.segments for block in each.blocks))
    here, done = context.executor.here, dict[str, FittedColumn]()
    whole, held = max(here.memory, _ALWAYS_ALLOWED_BYTES), _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    at_once = max(1, min(here.threads, len(tasks), here.memory // (2 * held)))
    for memory in dict.fromkeys([whole // at_once - held if at_once > 1 else whole, whole]):
        # Those with the most values go first, so that none of them is left to run alone at the end.
        left = sorted(tasks.keys() - done.keys(), key=lambda name: (-segments[name][0].blocks[0].value_count, name))
        outcomes = context.executor.map("counting", count, memory, [tasks[name] for name in left], memory + held)
        for name, outcome in zip(left, outcomes, strict=True):
            if isinstance(outcome, FittedColumn):
                done[name] = outcome
            elif memory == whole:
                raise InputError(
                    f"Column {quoted(name)} has more distinct values than can be counted in {byte_size(whole)}: "
                    f'{outcome:,} so far.\nRaise run.memory, or give it encode = "hash", which counts nothing.'
                )
    return done


def _report(context: Context, name: str, rule: Column, found: FittedColumn) -> None:
    if context.basis and name in context.basis.recipe.vocabularies:
        if found.new:
            context.appends_new(f"values of {quoted(name)}", found.new, found.new_count)
    else:
        if remark := look_alike_categories(name, found.new):
            context.remark(*remark)
        if not found.new:
            context.remark(
                "empty-column",
                f"Column {quoted(name)} has no value in {counted(max(1, rule.min_count), 'train row')} or more.",
            )


def _doubt_spelt_numbers(context: Context, name: str, block: Cells) -> None:
    """Doubt hashed text such as `1.50`: a caller's parser makes a number of it, and no vocabulary has its spelling."""
    # Serving refuses a number for an id such as 007. An earlier version's buckets are a model's already.
    if context.table.kind(name) != "number" or (context.basis and name in context.basis.spelt):
        return
    if spelt := [text for text in block.values()[:MOST_NAMED].to_pylist() if re.fullmatch(r"\+.*|.*\.\d*0", text)]:
        context.remark(
            "spelt-numbers",
            f"Column {quoted(name)} is hashed as it is written, so {quoted(spelt[0])} gets another bucket than the "
            'number that pandas or JSON would make of it. Use encode = "codes", or always serve this column as text.',
        )
