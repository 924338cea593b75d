"""The stages, what each depends on, and their cache keys: declared once, for every way to run or plan them."""

from collections.abc import Callable
from dataclasses import dataclass

from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import fills, shuffles
from batchloom.storage.groups import Draft, Facts, digest
from batchloom.storage.versions import VERSION_DIGITS
from batchloom.tasks.context import Context
from batchloom.tasks.stages import balance, catalog, compress, holdout, normalize, partition, window, write
from batchloom.tasks.stages.shuffle import shuffle
from batchloom.tasks.stages.split_by_label import split_by_label


@dataclass(frozen=True)
class Stage:
    compute: Callable[[Context, Draft], Facts]
    reads: tuple[str, ...]
    """The stages whose results it reads, where the pipeline has them."""
    wanted: Callable[[Pipeline], object]
    settings: Callable[[Pipeline], object]
    """As JSON: all of the pipeline that its result depends on, and no more."""
    version: int = 1
    """Raised when a change of code changes the result."""


_EXAMPLES = ("catalog", "window", "holdout")
_PLANS = (*_EXAMPLES, "split_by_label", "shuffle", "partition")

# In the order in which they run, after ingest. The plans come first, so that their refusals come before the long work.
STAGES = {
    "catalog": Stage(catalog.catalog, ("ingest",), lambda p: True, catalog.settings),
    "window": Stage(window.window, ("catalog",), lambda p: p.window, window.settings),
    "holdout": Stage(holdout.holdout, ("catalog", "window"), lambda p: p.holdout, holdout.settings),
    "split_by_label": Stage(split_by_label, _EXAMPLES, lambda p: p.split_by_label or p.balance, lambda p: None),
    "shuffle": Stage(shuffle, _EXAMPLES, shuffles, lambda p: p.seed),
    "partition": Stage(partition.partition, (*_EXAMPLES, "shuffle"), lambda p: p.partition, partition.settings),
    "balance": Stage(balance.balance, _PLANS, lambda p: p.balance, balance.settings),
    "normalize": Stage(normalize.normalize, _EXAMPLES, lambda p: p.normalize or fills(p), normalize.settings),
    "compress": Stage(compress.compress, ("catalog", "normalize"), lambda p: p.compress, compress.settings),
    "write": Stage(write.write, (*_PLANS, "balance", "normalize", "compress"), lambda p: True, write.settings),
}


class Graph:
    """The stages that one pipeline has."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.names = ["ingest", *(name for name, stage in STAGES.items() if stage.wanted(pipeline))]

    def reads(self, name: str) -> list[str]:
        return [other for other in self.names if name in STAGES and other in STAGES[name].reads]

    def ancestors(self, name: str) -> set[str]:
        return {ancestor for other in self.reads(name) for ancestor in (other, *self.ancestors(other))}

    def parents(self, name: str) -> list[str]:
        """The edges to draw: what it reads, less what it also reaches through another stage."""
        indirect = {ancestor for other in self.reads(name) for ancestor in self.ancestors(other)}
        return [other for other in self.reads(name) if other not in indirect]

    def keys(self, ingest_key: str) -> dict[str, str]:
        """The key of `write` is the name of the version."""
        keys = {"ingest": ingest_key}
        for name in self.names[1:]:
            stage = STAGES[name]
            keys[name] = digest(
                [name, stage.version, stage.settings(self._pipeline), [keys[o] for o in self.reads(name)]]
            )
        return keys | {"write": keys["write"][:VERSION_DIGITS]}
