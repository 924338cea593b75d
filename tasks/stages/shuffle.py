"""One uniform permutation of all the train examples."""

from batchloom.core.kernels.indexing import Index, sorted_by
from batchloom.core.kernels.randomness import random_keys, stream
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples


def shuffled(ids: Index, seed: int) -> Index:
    return sorted_by(random_keys(stream(seed, "shuffle"), ids), ids)


def shuffle(context: Context, draft: Draft) -> Facts:
    context.put(draft, "order", shuffled(Examples(context).subset("train"), context.pipeline.seed))
    return {}
