"""One uniform permutation of all the train examples."""

from functools import partial

from batchloom.core.kernels.randomness import random_keys, stream
from batchloom.core.settings.derived import shuffles
from batchloom.plans import ordering
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.stage import Stage


def shuffle(context: Context, draft: Draft) -> None:
    keys_of = partial(random_keys, stream(context.pipeline.seed, "shuffle"))
    context.put(draft, "order", ordering.sort_by_chance(context.planner, keys_of, Examples(context).subset("train")))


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
