"""One uniform permutation of all the train examples."""

from batchloom.core.kernels.indexing import Index, sorted_by
from batchloom.core.kernels.randomness import random_keys, stream
from batchloom.core.settings.derived import shuffles
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage


def shuffled(ids: Index, seed: int) -> Index:
    return sorted_by(random_keys(stream(seed, "shuffle"), ids), ids)


def shuffle(context: Context, draft: Draft) -> None:
    context.put(draft, "order", shuffled(Examples(context).subset("train"), context.pipeline.seed))


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.reorders = True


STAGE = Stage(
    name="shuffle",
    compute=shuffle,
    reads=EXAMPLES,
    wanted=shuffles,
    settings=lambda pipeline: pipeline.seed,
    refine=_refine,
)
