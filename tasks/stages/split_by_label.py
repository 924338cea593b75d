"""File the train examples under their labels."""

from batchloom.core.kernels.indexing import offsets_of, sorted_by
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples


def split_by_label(context: Context, draft: Draft) -> Facts:
    """Class c is order[offsets[c]:offsets[c + 1]], in source order."""
    examples = Examples(context)
    ids = examples.subset("train")
    context.put(draft, "order", sorted_by(examples.labels(ids), ids))
    context.put(draft, "offsets", offsets_of(examples.class_counts(ids)))
    return {}
