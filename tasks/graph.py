"""The stages in the order in which they run, and what follows from their declarations for one pipeline."""

from dataclasses import replace

from batchloom.core.settings import Pipeline
from batchloom.tasks.context import Setup
from batchloom.tasks.stage import AnyStage
from batchloom.tasks.stages import (
    balance,
    catalog,
    compress,
    fill,
    holdout,
    ingest,
    normalize,
    partition,
    shuffle,
    split_by_label,
    window,
    write,
)

# The plans come before the stages that read the features, so that their refusals come before the long work.
_IN_ORDER: list[AnyStage] = [
    ingest.STAGE,
    catalog.STAGE,
    window.STAGE,
    holdout.STAGE,
    split_by_label.STAGE,
    shuffle.STAGE,
    partition.STAGE,
    balance.STAGE,
    fill.STAGE,
    normalize.STAGE,
    compress.STAGE,
    write.STAGE,
]
STAGES = {stage.name: stage for stage in _IN_ORDER}


class Graph:
    """The stages that one pipeline has."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.stages = {name: stage for name, stage in STAGES.items() if stage.wanted(pipeline)}
        self.names = list(self.stages)

    def reads(self, name: str) -> list[str]:
        return [other for other in self.names if name in self.stages and other in self.stages[name].reads]

    def ancestors(self, name: str) -> set[str]:
        found = {name}
        for other in reversed(self.names):
            if other in found:
                found.update(self.reads(other))
        return found - {name}

    def parents(self, name: str) -> list[str]:
        """The edges to draw: what it reads, less what it also reaches through another stage."""
        indirect = {ancestor for other in self.reads(name) for ancestor in self.ancestors(other)}
        return [other for other in self.reads(name) if other not in indirect]

    def with_keys(self, setup: Setup) -> Setup:
        keys: dict[str, str] = {}
        for name, stage in self.stages.items():
            keys[name] = stage.key(setup, [keys[other] for other in self.reads(name)])
        return replace(setup, keys=keys)
