"""The stages in the order in which they run, and what follows from their declarations for one pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from batchloom.core.kernels.clock import ticks_of
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import Setting
from batchloom.core.settings.derived import holdout_by
from batchloom.plans.ordering import spread
from batchloom.storage.folds import FOLDS, DraftWithFolds, fold_path
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.facts import as_json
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
        self.stages = {stage.label: stage for stage in (_with_folds(stages, self.folds) if self.folds else stages)}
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
        """The stages that it reads, less those that it also reaches through another: the edges that the UI draws."""
        indirect = {ancestor for other in self.reads(name) for ancestor in self.ancestors(other)}
        return [other for other in self.reads(name) if other not in indirect]

    def with_keys(self, setup: Setup) -> Setup:
        keys: dict[str, str] = {}
        for name, stage in self.stages.items():
            keys_read = [keys[other] for other in self.reads(name) if self.stages[other].shapes_data]
            keys[name] = stage.key(stage.seen(setup), keys_read)
        return replace(setup, keys=keys)


def _wanted(pipeline: Pipeline) -> Iterator[AnyStage]:
    """The pipeline's stages.

    Each may also see what the keys of those that it reads cover: their settings, or their absence.
    """
    covered: dict[str, dict[Setting, None]] = {}
    for name, stage in STAGES.items():
        if stage.wanted(pipeline):
            inherited = dict.fromkeys(setting for other in stage.reads for setting in covered[other])
            covered[name] = inherited | dict.fromkeys(stage.settings)
            yield replace(stage, unkeyed=(*stage.unkeyed, *inherited))
        else:
            covered[name] = {f"[{name}]": None}


def of_fold(fold: int | None, message: str) -> str:
    return message if fold is None else f"Fold {fold}: {message}"


def _with_folds(stages: list[AnyStage], folds: int) -> Iterator[AnyStage]:
    """Repeat `holdout`, and all that depends on it, for each fold.

    The order is stage by stage, and not fold by fold, so that a refusal in the last fold also comes before the long
    work.
    """
    repeated: set[str] = set()
    for stage in stages:
        copies, divides = [], stage.name == holdout.STAGE.name
        if divides or (stage.shapes_data and repeated & set(stage.reads)):
            repeated.add(stage.name)
            for fold in range(folds):
                reads = tuple(f"{name}[{fold}]" if name in repeated else name for name in stage.reads)
                # Where chance decides, the version's holdout deals the folds too.
                copies.append(replace(stage, fold=fold, reads=(*reads, stage.name) if divides else reads))
        if isinstance(stage, VersionStage):
            labels = [copy.label for copy in copies]
            yield from copies
            yield replace(stage, compute=partial(_write_with_folds, stage, labels), reads=(*stage.reads, *labels))
        else:
            yield from (stage, *copies)


def _write_with_folds(stage: VersionStage, folds: list[str], context: Context, draft: Draft) -> Facts:
    """Writes the version itself, and seals it with the folds that have been written into it."""
    assert isinstance(draft, DraftWithFolds)
    entries = {name: entry for name, entry in context.entries.items() if name not in folds}
    facts = as_json(stage.compute(replace(context, entries=entries), draft))
    _put_series_and_times(context, draft)
    told = set(facts["warnings"])
    for number, fold in enumerate(context.entries[label] for label in folds):
        # A published version that is computed again is only compared, and so were its folds.
        if fold.folder == draft.folder / fold_path(number):
            draft.include(number)
        facts["warnings"] += [of_fold(number, text) for text in fold.facts["warnings"] if text not in told]
    return facts | {FOLDS: len(folds), "folds_by": holdout_by(context.pipeline)}


def _put_series_and_times(context: Context, draft: Draft) -> None:
    """Store each row's series and time, where the folds are cut by them, so that `verify` can look for leaks."""
    for name in {"series": ["series"], "time": ["series", "time"]}.get(holdout_by(context.pipeline), []):
        if (values := context.plan_if_present("catalog", name)) is not None:
            ticks = values.map(ticks_of)
            if "resample" in context.entries:
                rows, count = context.plan("resample", "rows"), sum(parsed.rows for parsed in context.files)
                planner = context.planner.for_at_least(count)
                ticks = spread(planner, rows, planner.select(ticks, ~context.plan("resample", "added")), count)
            context.write(draft.array(f"{FOLDS}/{name}", (len(ticks),), ticks.dtype, "zstd"), ticks)
