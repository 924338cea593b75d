"""The stages in the order in which they run, and what follows from their declarations for one pipeline."""

from collections.abc import Iterator
from dataclasses import replace

from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import Setting
from batchloom.tasks.context import Setup
from batchloom.tasks.folds import InFold, WriteWithFolds
from batchloom.tasks.stage import AnyStage, VersionStage
from batchloom.tasks.stages import (
    balance,
    catalog,
    check,
    compress,
    encode,
    fill,
    history,
    holdout,
    ingest,
    normalize,
    partition,
    preprocess,
    resample,
    shuffle,
    split_by_label,
    window,
    write,
)

# The plans come before the stages that read the features, so that their refusals come before the long work.
_IN_ORDER: list[AnyStage] = [
    ingest.STAGE,
    preprocess.STAGE,
    resample.STAGE,
    history.STAGE,
    catalog.STAGE,
    window.STAGE,
    holdout.STAGE,
    split_by_label.STAGE,
    shuffle.STAGE,
    partition.STAGE,
    balance.STAGE,
    encode.STAGE,
    fill.STAGE,
    normalize.STAGE,
    compress.STAGE,
    check.STAGE,
    write.STAGE,
]
STAGES = {stage.name: stage for stage in _IN_ORDER}


class Graph:
    """The stages that one pipeline has, and with folds, those of each fold."""

    def __init__(self, pipeline: Pipeline) -> None:
        stages = list(_wanted(pipeline))
        self.folds = (pipeline.holdout and pipeline.holdout.folds) or 0
        self.stages = {stage.name: stage for stage in (_with_folds(stages, self.folds) if self.folds else stages)}
        self.names = list(self.stages)
        place = {name: number for number, name in enumerate(self.names)}
        self._reads = {
            name: sorted(place.keys() & set(stage.reads), key=place.__getitem__) for name, stage in self.stages.items()
        }

    def reads(self, name: str) -> list[str]:
        return self._reads.get(name, [])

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
            keys[name] = stage.key(setup, [keys[other] for other in self.reads(name) if self.stages[other].shapes_data])
        return replace(setup, keys=keys)


def _wanted(pipeline: Pipeline) -> Iterator[AnyStage]:
    """Each is also given what the keys of the stages that it reads cover: their settings, or their absence."""
    covered: dict[str, dict[Setting, None]] = {}
    for name, stage in STAGES.items():
        if stage.wanted(pipeline):
            inherited = dict.fromkeys(setting for other in stage.reads for setting in covered[other])
            covered[name] = inherited | dict.fromkeys(stage.settings)
            yield replace(stage, unkeyed=(*stage.unkeyed, *inherited))
        else:
            covered[name] = {f"[{name}]": None}


def _with_folds(stages: list[AnyStage], folds: int) -> Iterator[AnyStage]:
    """Stage by stage, and not fold by fold, so that a refusal in the last fold also comes before the long work."""
    mapped = {holdout.STAGE.name}
    for stage in stages:
        if stage.in_each_fold and mapped & set(stage.reads):
            mapped.add(stage.name)
    for stage in stages:
        in_folds = [InFold.of(stage, number, mapped) for number in range(folds) if stage.name in mapped]
        if isinstance(stage, VersionStage):
            yield from (*in_folds, WriteWithFolds.of(stage, folds))
        else:
            yield from (stage, *in_folds)
