"""Give each train example to exactly one worker."""

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import TILE, Index, offsets_of, ranges, sorted_by
from batchloom.core.schemes import SCHEMES, Deal
from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import scheme_of
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage


def settings(pipeline: Pipeline) -> object:
    # The seed reaches the random schemes through the shuffle's key.
    return pipeline.partition and [pipeline.partition.workers, pipeline.partition.sizes, scheme_of(pipeline)]


def partition(context: Context, draft: Draft) -> None:
    """Worker i gets order[workers[i]:workers[i + 1]]."""
    pipeline, examples = context.pipeline, Examples(context)
    assert pipeline.partition is not None
    assert pipeline.partition.workers is not None
    deal = Deal(
        examples.train_order(), examples.labels, pipeline.partition.workers, pipeline.partition.sizes, pipeline.seed
    )
    if deal.workers > len(deal.ids):
        raise InputError(
            f"partition.workers = {deal.workers}, but there are only {counted(len(deal.ids), 'train example')}.\n"
            "Lower partition.workers."
        )
    owners = SCHEMES[str(scheme_of(pipeline))].owners(deal)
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
    if examples.classes:
        _report_absent_classes(context, examples, [order[start:stop] for start, stop in ranges(offsets)])
    context.put(draft, "order", order)
    context.put(draft, "workers", offsets)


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
