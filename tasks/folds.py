"""Map stages over the folds. Each then works as in a run without folds, on a pipeline that holds out one of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import holdout_by
from batchloom.core.settings.division import Fold
from batchloom.plans.ordering import spread
from batchloom.storage.folds import FOLDS, DraftWithFolds, fold_path, restore_attributes
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import as_json
from batchloom.tasks.stage import AnyStage, Output, VersionStage

AnySetup = TypeVar("AnySetup", bound=Setup)
Obtain = Callable[[AnyStage, Context], tuple[Output, bool]]


def name_in_fold(stage: str, number: int) -> str:
    return f"{stage}[{number}]"


def fold_warning(number: int, warning: str) -> str:
    return f"Fold {number}: {warning}"


def pipeline_of_fold(pipeline: Pipeline, number: int) -> Pipeline:
    if pipeline.holdout is None or pipeline.holdout.folds is None:
        return pipeline
    return pipeline.model_copy(update={"holdout": Fold.model_construct(**dict(pipeline.holdout), number=number)})


@dataclass(frozen=True, kw_only=True)
class InFold(AnyStage):
    """A stage in one fold. It sees that fold's results under the plain names of their stages."""

    stage: AnyStage
    number: int
    plain_names: dict[str, str]
    """Of the fold's stages."""

    @classmethod
    def of(cls, stage: AnyStage, number: int, mapped: set[str]) -> "InFold":
        """`mapped`: the stages that each fold has for itself."""
        own = {name: name_in_fold(name, number) for name in mapped}
        in_fold = partial(pipeline_of_fold, number=number)
        if isinstance(stage, VersionStage):
            stage = _WriteFold(**vars(stage), number=number)
            del own[stage.name]  # its key names the version, in which the fold lies

        def refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
            stage.refine(estimate, replace(setup, pipeline=in_fold(setup.pipeline)), entry)

        return cls(
            name=name_in_fold(stage.name, number),
            reads=tuple(own.get(name, name) for name in stage.reads),
            wanted=lambda pipeline: pipeline.holdout and pipeline.holdout.folds and stage.wanted(pipeline),
            refine=refine,
            needs=lambda estimate, pipeline: stage.needs(estimate, in_fold(pipeline)),
            stage=stage,
            number=number,
            plain_names={name: plain for plain, name in own.items()},
        )

    @property
    def kind(self) -> str:
        return self.stage.kind

    def keyed_settings(self, pipeline: Pipeline) -> object:
        return self.stage.keyed_settings(pipeline_of_fold(pipeline, self.number))

    def key(self, setup: Setup, keys_read: list[str]) -> str:
        return self.stage.key(self._as_seen(setup), keys_read)

    def cache_keys(self, setup: Setup) -> list[str]:
        return self.stage.cache_keys(self._as_seen(setup))

    def find(self, setup: Setup) -> Output | None:
        return self.stage.find(self._as_seen(setup))

    def obtain(self, context: Context, how: Obtain = lambda stage, own: stage.obtain(own)) -> tuple[Output, bool]:
        entries = {self.plain_names.get(name, name): entry for name, entry in context.entries.items()}
        try:
            return how(self.stage, replace(self._as_seen(context), entries=entries))
        except InputError as error:
            if type(error) is not InputError:
                raise
            raise InputError(fold_warning(self.number, str(error))) from None

    def _as_seen(self, setup: AnySetup) -> AnySetup:
        keys = setup.keys | {plain: setup.keys[name] for name, plain in self.plain_names.items() if name in setup.keys}
        # A state that was fitted on all of train has seen this fold's validation rows.
        return replace(setup, pipeline=pipeline_of_fold(setup.pipeline, self.number), keys=keys, basis=None)


@dataclass(frozen=True, kw_only=True)
class _WriteFold(VersionStage):
    number: int

    def draft(self, setup: Setup) -> Draft:
        version = super().draft(setup)
        return replace(version, folder=version.folder / fold_path(self.number))

    def obtain(self, context: Context) -> tuple[Group, bool]:
        fold, computed = super().obtain(context)
        if computed:
            restore_attributes(super().draft(context), self.number)
        return fold, computed


@dataclass(frozen=True, kw_only=True)
class WriteWithFolds(VersionStage):
    """Writes the version itself, and seals it with the folds that have been written into it."""

    @classmethod
    def of(cls, write: VersionStage, folds: int) -> "WriteWithFolds":
        names = [name_in_fold(write.name, number) for number in range(folds)]

        def compute(context: Context, draft: Draft) -> Facts:
            assert isinstance(draft, DraftWithFolds)
            own = replace(context, entries={name: each for name, each in context.entries.items() if name not in names})
            facts = as_json(write.compute(own, draft))
            _put_what_divides(context, draft)
            told = set(facts["warnings"])
            for number, fold in enumerate(context.entries[name] for name in names):
                # A published version that is computed again is only compared, and so were its folds.
                if fold.folder == draft.folder / fold_path(number):
                    draft.include(number)
                facts["warnings"] += [fold_warning(number, text) for text in fold.facts["warnings"] if text not in told]
            return facts | {FOLDS: folds, "folds_by": holdout_by(context.pipeline)}

        return replace(cls(**vars(write)), compute=compute, reads=(*write.reads, *names))

    def draft(self, setup: Setup) -> Draft:
        return DraftWithFolds(**vars(super().draft(setup)))


def _put_what_divides(context: Context, draft: Draft) -> None:
    """Each source row's series and time, where the folds are cut by them, so that `verify` can look for leaks."""
    for name in {"series": ["series"], "time": ["series", "time"]}.get(holdout_by(context.pipeline), []):
        if (values := context.plan_if_present("catalog", name)) is not None:
            ticks = values.map(ticks_of)
            if "resample" in context.entries:
                rows, count = context.plan("resample", "rows"), sum(parsed.rows for parsed in context.files)
                planner = context.planner.for_at_least(count)
                ticks = spread(planner, rows, planner.select(ticks, ~context.plan("resample", "added")), count)
            context.write(draft.array(f"{FOLDS}/{name}", (len(ticks),), ticks.dtype, "zstd"), ticks)
