"""Give each train example to exactly one worker."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import TILE, Index, Values, offsets_of, ranges, sorted_by
from batchloom.core.schemes import SCHEMES, Deal
from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import scheme_of, source_to_read
from batchloom.core.tables.vocabulary import in_order, means_missing
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage
from batchloom.tasks.views.text import text_blocks

_MOST_WORKERS_BY_VALUE = 10_000


@dataclass(frozen=True)
class Workers:
    values: list[str | None] | None
    """Where each worker has one value of `partition.column`, that value. None stands for a missing one."""


def settings(pipeline: Pipeline) -> object:
    # The seed reaches the random schemes through the shuffle's key.
    return pipeline.partition and [pipeline.partition.workers, scheme_of(pipeline), _of_the_scheme(pipeline)]


def _of_the_scheme(pipeline: Pipeline) -> dict[str, Any]:
    return {key: getattr(pipeline.partition, key) for key in SCHEMES[str(scheme_of(pipeline))].settings}


def partition(context: Context, draft: Draft) -> Workers:
    """Worker i gets order[workers[i]:workers[i + 1]]."""
    pipeline, examples = context.pipeline, Examples(context)
    assert pipeline.partition is not None
    scheme, ids, workers = SCHEMES[str(scheme_of(pipeline))], examples.train_order(), pipeline.partition.workers
    values, names = (None, None) if pipeline.partition.column is None else _values(context, examples.rows(ids), workers)
    deal = Deal(ids, examples.labels, workers or len(names or ()), _of_the_scheme(pipeline), pipeline.seed, values)
    if deal.workers > len(deal.ids):
        raise InputError(
            f"partition.workers = {deal.workers}, but there are only {counted(len(deal.ids), 'train example')}.\n"
            "Lower partition.workers."
        )
    owners = scheme.owners(deal)
    sizes = np.bincount(owners, minlength=deal.workers)
    if not sizes.all():
        key, value, fix = (
            ("sizes", "ceil", "even") if deal.sizes == "ceil" else ("scheme", scheme_of(pipeline), "disjoint-random")
        )
        raise InputError(
            f"With partition.{key} = {quoted(value)}, worker {sizes.argmin()} of {deal.workers} would get none of the "
            f"{len(deal.ids):,} train examples.\nSet partition.{key} = {quoted(fix)}, or lower partition.workers."
        )
    order, offsets = sorted_by(owners, deal.ids), offsets_of(sizes)
    if examples.classes and not scheme.is_skewed:
        _report_absent_classes(context, examples, [order[start:stop] for start, stop in ranges(offsets)])
    context.put(draft, "order", order)
    context.put(draft, "workers", offsets)
    return Workers(names)


def _values(context: Context, rows: Index, workers: int | None) -> tuple[Values, list[str | None] | None]:
    """Each of these rows' value in `partition.column`, as a rank; and if each value gets a worker, the values."""
    from batchloom.core.tables import arrow

    column, codes, values = _column(context)
    used = np.flatnonzero(np.bincount(codes := codes[rows], minlength=len(values) + 1))
    has = f"column {quoted(column)} has {counted(len(used), 'value')} among the train examples"
    if workers is None and len(used) > _MOST_WORKERS_BY_VALUE:
        raise InputError(
            f"One worker a value is limited to {_MOST_WORKERS_BY_VALUE:,}, and {has}.\n"
            "Set partition.workers, and each worker gets several whole values."
        )
    if workers is not None and workers > len(used):
        raise InputError(f"partition.workers = {workers}, but {has}.\nLower partition.workers, or remove it.")
    if missing := int(np.count_nonzero(codes == len(values))):
        context.warn(f"Column {quoted(column)} is missing in {counted(missing, 'train example')}, which stay together.")

    names = None
    if workers in (None, len(used)):
        known = used[used < len(values)]
        code_of = dict(zip(values.take(arrow.from_numpy(known)).to_pylist(), known, strict=True))
        ordered = in_order(list(code_of))
        used[: len(known)], names = [code_of[name] for name in ordered], [*ordered, *[None] * bool(missing)]
    ranks = np.zeros(len(values) + 1, np.int32)
    ranks[used] = np.arange(len(used))
    return ranks[codes], names


def _column(context: Context) -> tuple[str, Values, Any]:
    """Its name, each source row's code, and the values as Arrow strings. The code after the last is a missing value."""
    import pyarrow as pa

    from batchloom.core.tables import arrow

    pipeline, layout = context.pipeline, context.schema.layout
    assert pipeline.partition is not None
    if (column := pipeline.partition.column) in (pipeline.source.label, pipeline.source.series):
        role = "label" if column == pipeline.source.label else "series"
        name, blocks = getattr(layout, role), text_blocks(context.inputs, role)
    else:
        carried = source_to_read(pipeline).carry
        name = column if isinstance(column, str) else layout.carried[carried.index(column) - len(carried)]
        blocks = text_blocks(context.inputs, "carried", name)
    own = context.each(lambda block: block.read(), blocks)
    merged = pa.concat_arrays([block.values for block in own]).dictionary_encode()
    places, missing = arrow.to_numpy(merged.indices), np.int32(len(merged.dictionary))
    places = np.where(means_missing(merged.dictionary)[places], missing, places)
    bounds = ranges(offsets_of([len(block.values) for block in own]))
    codes = [np.append(places[low:high], missing)[block.codes] for block, (low, high) in zip(own, bounds, strict=True)]
    return name, np.concatenate(codes), merged.dictionary


def _report_absent_classes(context: Context, examples: Examples, shares: list[Index]) -> None:
    # Nearly always, the first few examples of each worker have every class.
    if all(examples.class_counts(share[:TILE]).all() for share in shares):
        return
    held = np.array([examples.class_counts(share) > 0 for share in shares])
    lacking = held.any(axis=0) & ~held
    if len(codes := np.flatnonzero(lacking.any(axis=0))):
        cases = [
            f"{quoted(examples.classes[code])} (worker {listed(list(map(str, np.flatnonzero(lacking[:, code]))))})"
            for code in codes[:8]
        ]
        more = f" and {len(codes) - len(cases):,} more" if len(codes) > len(cases) else ""
        context.warn(f"Some workers have no example of a class: {', '.join(cases)}{more}.")


STAGE = Stage(
    name="partition",
    compute=partition,
    reads=(*EXAMPLES, "shuffle"),
    wanted=lambda pipeline: pipeline.partition,
    settings=settings,
)
