"""File the train examples under their labels."""

from batchloom.core.kernels.indexing import offsets_of, sorted_by
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage


def split_by_label(context: Context, draft: Draft) -> None:
    """Class c is order[offsets[c]:offsets[c + 1]], in source order."""
    examples = Examples(context)
    ids = examples.subset("train")
    context.put(draft, "order", sorted_by(examples.labels(ids), ids))
    context.put(draft, "offsets", offsets_of(examples.class_counts(ids)))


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
