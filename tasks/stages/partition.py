"""Give each train example to exactly one worker."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.columns.vocabulary import in_order
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import TILE, Index, Mask, Values, offsets_of
from batchloom.core.schemes import SCHEMES, Deal
from batchloom.core.settings.declared import all_but
from batchloom.core.settings.derived import scheme_of, source_to_read
from batchloom.core.settings.division import Partition
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Plan, constant, joined, split
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.blocks import merged_codes
from batchloom.tasks.table.placing import series_values

_MOST_WORKERS_BY_VALUE = 10_000


@dataclass(frozen=True)
class Workers:
    values: list[str | None] | None
    """Where each worker has one value of `partition.column`, that value. None stands for a missing one."""


def partition(context: Context, draft: Draft) -> Workers:
    """Worker i gets order[workers[i]:workers[i + 1]]."""
    wanted, planner, examples = context.pipeline.partition, context.planner, Examples(context)
    assert wanted is not None
    scheme, ids, names = SCHEMES[name := str(scheme_of(context.pipeline))], examples.train_order(), None
    if wanted.column is not None:
        groups, names = _values(context, examples.rows(ids), wanted)
    else:
        groups = examples.labels(ids) if scheme.needs_classes else constant(len(ids), np.int8(0))
    if (workers := wanted.workers or len(names or ())) > len(ids):
        raise InputError(
            f"partition.workers = {workers}, but there are only {counted(len(ids), 'train example')}.\n"
            "Lower partition.workers."
        )
    groups = planner.hold(groups)
    by_group = planner.tally(groups) if scheme.needs_classes or wanted.column is not None else np.array([len(ids)])
    settings, none = {key: getattr(wanted, key) for key in scheme.settings}, ids.read(0, 0)
    seed = context.pipeline.seed if scheme.is_random else 0  # only then is there a shuffle, whose key covers it
    deal = Deal(none, none, workers, settings, seed, by_group, none, none)
    deal = replace(deal, table=scheme.table(deal))

    def owners_of(before: Index, groups: Values, ids: Index) -> Values:
        owners = scheme.owners(replace(deal, ids=ids, groups=groups, before=before))
        return owners.astype(np.min_scalar_type(-workers), copy=False)

    owners = ordering.with_counts_before(planner, owners_of, len(by_group), groups, ids)
    if not (sizes := planner.tally(owners, workers)).all():
        key, value, fix = ("sizes", "ceil", "even") if wanted.sizes == "ceil" else ("scheme", name, "disjoint-random")
        raise InputError(
            f"With partition.{key} = {quoted(value)}, worker {sizes.argmin()} of {workers} would get none of the "
            f"{len(ids):,} train examples.\nSet partition.{key} = {quoted(fix)}, or lower partition.workers."
        )
    (order,) = ordering.group(planner, owners, sizes, ids)
    if examples.classes and not scheme.is_skewed:
        _report_absent_classes(context, examples, order, sizes)
    context.put(draft, "order", order)
    context.put(draft, "workers", offsets_of(sizes))
    return Workers(names)


def _values(context: Context, rows: Plan, wanted: Partition) -> tuple[Plan, list[str | None] | None]:
    """Each of these rows' value in `partition.column`, as a rank; and if each value gets a worker, the values."""
    from batchloom.core.columns import arrow

    (column, codes, values), workers = _column(context, wanted.column), wanted.workers
    codes = context.planner.hold(ordering.take(context.planner, codes, rows))
    sizes = context.planner.tally(codes, len(values))
    missing = len(codes) - int(sizes.sum())
    used = np.flatnonzero(np.append(sizes, missing))
    has = f"column {quoted(column)} has {counted(len(used), 'value')} among the train examples"
    if workers is None and len(used) > _MOST_WORKERS_BY_VALUE:
        raise InputError(
            f"One worker a value is limited to {_MOST_WORKERS_BY_VALUE:,}, and {has}.\n"
            "Set partition.workers, and each worker gets several whole values."
        )
    if workers is not None and workers > len(used):
        raise InputError(f"partition.workers = {workers}, but {has}.\nLower partition.workers, or remove it.")
    if missing:
        context.remark(
            "missing-values",
            f"Column {quoted(column)} is missing in {counted(missing, 'train example')}, which stay together.",
        )

    names = None
    if workers in (None, len(used)):
        known = used[used < len(values)]
        code_of = dict(zip(values.take(arrow.from_numpy(known)).to_pylist(), known, strict=True))
        ordered = in_order(list(code_of))
        used[: len(known)], names = [code_of[name] for name in ordered], [*ordered, *[None] * bool(missing)]
    ranks = np.zeros(len(values) + 1, np.int32)
    ranks[used] = np.arange(len(used))
    return codes.through(ranks), names


def _column(context: Context, column: str | int | None) -> tuple[str, Plan, Any]:
    """The column's name, each source row's code or -1, and the values as Arrow strings."""
    pipeline, layout = context.pipeline, context.schema.layout
    if column == pipeline.source.series:
        return str(layout.series), *series_values(context)
    if column == pipeline.source.label:
        column = str(layout.label)
    elif not isinstance(column, str):
        carried = source_to_read(pipeline).carry
        column = layout.carried[carried.index(column) - len(carried)]
    return column, *merged_codes(context, context.table.cells(column))


def _report_absent_classes(context: Context, examples: Examples, order: Plan, sizes: Index) -> None:
    def classes_in(shares: list[Plan]) -> Mask:
        labels = split(examples.labels(joined(shares)), list(map(len, shares)))
        return np.array([counts > 0 for counts in context.planner.tallies(labels, len(examples.classes))])

    # Nearly always, the first few examples of each worker have every class.
    if (held := classes_in([share[:TILE] for share in split(order, sizes)])).all():
        return
    held = classes_in(split(order, sizes)) if sizes.max() > TILE else held
    # No scheme can give every worker a class that has fewer examples.
    lacking = (examples.class_counts(order) >= len(sizes)) & ~held
    if len(codes := np.flatnonzero(lacking.any(axis=0))):
        cases = [
            f"{quoted(examples.classes[code])} (worker {listed(list(map(str, np.flatnonzero(lacking[:, code]))))})"
            for code in codes[:8]
        ]
        more = f" and {len(codes) - len(cases):,} more" if len(codes) > len(cases) else ""
        context.remark("uneven-workers", f"Some workers have no example of a class: {', '.join(cases)}{more}.")


STAGE = Stage(
    name="partition",
    compute=partition,
    reads=(*EXAMPLES, "shuffle"),
    wanted=lambda pipeline: pipeline.partition,
    settings=(*all_but("partition", Partition, "scheme"), scheme_of),
)
