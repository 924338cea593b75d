"""File the train examples under their labels."""

from batchloom.core.kernels.indexing import offsets_of
from batchloom.plans import ordering
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage


def split_by_label(context: Context, draft: Draft) -> None:
    """Class c is order[offsets[c]:offsets[c + 1]], in source order."""
    examples = Examples(context)
    ids = examples.subset("train")
    labels = context.planner.hold(examples.labels(ids))
    sizes = context.planner.tally(labels, len(examples.classes))
    context.put(draft, "order", ordering.group(context.planner, labels, sizes, ids)[0])
    context.put(draft, "offsets", offsets_of(sizes))


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.reorders = True
    estimate.copies += estimate.train if setup.pipeline.split_by_label else 0


STAGE = Stage(
    name="split_by_label",
    compute=split_by_label,
    reads=EXAMPLES,
    wanted=lambda pipeline: pipeline.split_by_label or pipeline.balance,
    refine=_refine,
)
