"""One uniform permutation of all the train examples."""

from functools import partial

from batchloom.core.kernels.indexing import Index, sorted_by
from batchloom.core.kernels.randomness import Keys, random_keys, stream
from batchloom.core.settings.derived import shuffles
from batchloom.plans import ordering
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage


def shuffled(ids: Index, seed: int) -> Index:
    return sorted_by(_keys(ids, seed), ids)


def shuffle(context: Context, draft: Draft) -> None:
    ids, seed = Examples(context).subset("train"), context.pipeline.seed
    order = ordering.sort_evenly(context.planner, ids.having(_keys, seed), partial(shuffled, seed=seed), ids)
    context.put(draft, "order", order)


def _keys(ids: Index, seed: int) -> Keys:
    return random_keys(stream(seed, "shuffle"), ids)


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.reorders = True


STAGE = Stage(
    name="shuffle",
    compute=shuffle,
    reads=EXAMPLES,
    wanted=shuffles,
    settings=("seed",),
    refine=_refine,
)
