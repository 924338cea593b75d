"""How a stage declares itself. Running, planning, cleaning and the Prefect flow all follow from this."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

from batchloom.core.settings import BY_FILE, Pipeline
from batchloom.core.settings.declared import Settings, declared_part, keyed_part
from batchloom.core.settings.derived import names_in_source
from batchloom.core.settings.division import Fold
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.folds import DraftWithFolds, fold_path, restore_attributes
from batchloom.storage.groups import Draft, Facts, Group, digest
from batchloom.storage.versions import VERSION_DIGITS
from batchloom.tasks.context import Context, Notes, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import as_json, facts_of

StageOutput = Group | list[ParsedInput]

_HELD_TO_THE_FIT = (
    "normalize",
    "[compress]",
    "window.calendar",
    "columns.*.scale",
    "columns.*.per",
    "columns.*.buckets",
)
"""Settings of later stages, which are refused early where a fitted state was made with others."""


@dataclass(frozen=True, kw_only=True)
class AnyStage(ABC):
    """The declaration of a stage. The subclasses differ in where the result goes."""

    name: str
    reads: tuple[str, ...] = ()
    """The stages whose results it reads, where the pipeline has them."""
    wanted: Callable[[Pipeline], object] = lambda pipeline: True
    settings: Settings = ()
    """What it reads of the pipeline, which enters its key. It is also given the settings of the stages before it that
    it `reads`, whose keys cover them. `core/settings/declared.py` has the forms."""
    unkeyed: Settings = ()
    """Further settings that it is given, as every stage is given `accept` and `run`. They change no value."""
    version: int = 1
    """Raised when a change of code changes the result."""
    refine: Callable[[Estimate, Setup, Group | None], None] = lambda estimate, setup, entry: None
    """For `batchloom plan`: updates the data's size, from the stage's entry if that is cached, or by a guess."""
    needs: Callable[[Estimate, Pipeline], None] = lambda estimate, pipeline: estimate.add_an_index_a_row()
    """For `batchloom plan`: adds the disk and memory that computing the stage takes."""
    takes_the_fit: bool = False
    """Whether its result depends on `Setup.basis`. The keys of the stages after it then do too."""
    takes_the_subsets: bool = False
    """Whether it depends on the subsets that the last version's rows had."""
    fold: int | None = None
    """Set by the graph, on the copy of the stage that it makes for each fold."""

    shapes_data: ClassVar[bool] = True
    """False for a stage that no later key depends on, and that no fold repeats."""

    @property
    def label(self) -> str:
        """The stage's name in the graph and in reports.

        In the cache, and for `--force`, folds share the plain `name`.
        """
        return self.name if self.fold is None else f"{self.name}[{self.fold}]"

    def in_fold(self, pipeline: Pipeline) -> Pipeline:
        """The pipeline that a fold's copy works on: it holds out that fold, and is otherwise one without folds."""
        if self.fold is None or pipeline.holdout is None or pipeline.holdout.folds is None:
            return pipeline
        return pipeline.model_copy(update={"holdout": Fold.model_construct(**dict(pipeline.holdout), number=self.fold)})

    def seen(self, setup: Setup) -> Setup:
        """The setup as this stage sees it, which is what all the other methods are called with."""
        # A state that was fitted on all of train has seen a fold's validation rows.
        return setup if self.fold is None else replace(setup, pipeline=self.in_fold(setup.pipeline), basis=None)

    def given(self, context: Context) -> Context:
        """The context for `compute`.

        Its pipeline has only the declared settings, so none can be missing from the key.
        """
        held = _HELD_TO_THE_FIT if self.takes_the_fit and context.basis and context.basis.is_fit else ()
        settings = (*self.settings, *self.unkeyed, *held, "accept", "run")
        return replace(context, pipeline=declared_part(context.pipeline, settings))

    def key(self, setup: Setup, keys_read: list[str]) -> str:
        key = [self.name, self.version, keyed_part(setup.pipeline, self.settings), keys_read]
        if self.takes_the_fit and setup.basis and setup.basis.key:
            key += [
                setup.basis.key,
                setup.basis.on_new,
                setup.basis.is_fit and keyed_part(setup.pipeline, _HELD_TO_THE_FIT),
            ]
        if self.takes_the_subsets and setup.subsets_from:
            key.append(setup.subsets_from.key)
        return digest(key)

    def cache_keys(self, setup: Setup) -> list[str]:
        """The keys of the entries that the stage keeps in the cache, under its name."""
        return []

    @abstractmethod
    def find(self, setup: Setup) -> StageOutput | None:
        """The stage's result, if all of it is there already."""

    @abstractmethod
    def obtain(self, context: Context) -> tuple[StageOutput, bool]:
        """The stage's result, and whether it had to be computed."""


@dataclass(frozen=True, kw_only=True)
class Stage(AnyStage):
    """A stage whose result is one entry of the cache."""

    compute: Callable[[Context, Draft], object]
    """Puts arrays into the draft. It may return facts: a dataclass, which `facts_of` gives back to later stages."""
    check: Callable[[Pipeline, Group], None] = lambda pipeline, entry: None
    """Refuses settings that do not fit the result. It also runs where that is cached, and sees the whole pipeline."""

    as_inputs: Callable[[Group, list[ParsedInput]], list[ParsedInput]] | None = None
    """Gives the inputs of all later stages, where this one changes the rows or their columns."""

    def draft(self, setup: Setup) -> Draft:
        return Draft(setup.cache.entry(self.name, setup.keys[self.label]), setup.sizes.chunk_bytes)

    def cache_keys(self, setup: Setup) -> list[str]:
        return [setup.keys[self.label]]

    def find(self, setup: Setup) -> Group | None:
        return Group.find(self.draft(setup).folder)

    def obtain(self, context: Context) -> tuple[Group, bool]:
        draft, notes = self.draft(context), context.notes

        def build() -> Facts:
            facts = as_json(self.compute(self.given(context), draft))
            return {key: value for key, value in asdict(notes).items() if key != "blocks_reused"} | facts

        entry, computed = find_or_build(draft, build, context.forced)
        if not computed:
            recorded = facts_of(entry, Notes)
            notes.blocks, notes.remarks = recorded.blocks, recorded.remarks
        notes.blocks = max(1, notes.blocks)
        self.check(context.pipeline, entry)
        return entry, computed


@dataclass(frozen=True, kw_only=True)
class VersionStage(Stage):
    """A stage whose result is a version of the store, named by the stage's key. A fold lies within its version."""

    def key(self, setup: Setup, keys_read: list[str]) -> str:
        return super().key(setup, keys_read)[:VERSION_DIGITS]

    def draft(self, setup: Setup) -> Draft:
        version, holdout = self._version(setup), setup.pipeline.holdout
        if self.fold is not None:
            return replace(version, folder=version.folder / fold_path(self.fold))
        return DraftWithFolds(**vars(version)) if holdout and holdout.folds else version

    def obtain(self, context: Context) -> tuple[Group, bool]:
        entry, computed = super().obtain(context)
        if computed and self.fold is not None:
            restore_attributes(self._version(context), self.fold)
        return entry, computed

    def _version(self, setup: Setup) -> Draft:
        return Draft(setup.store.folder / setup.keys[self.name], setup.sizes.chunk_bytes, durable=True)

    def cache_keys(self, setup: Setup) -> list[str]:
        return []


@dataclass(frozen=True, kw_only=True)
class FileStage(AnyStage):
    """A stage whose result is an entry of the cache for each file, so that a new file costs only itself."""

    file_keys: Callable[[Setup], list[str]]
    """Gives a key for each file of `setup.surveyed`."""
    find_each: Callable[[Setup], list[ParsedInput | None]]
    compute: Callable[[Context, list[ParsedInput | None]], list[ParsedInput]]
    """Gets each file's cached result or None, and computes those that are missing."""

    def key(self, setup: Setup, keys_read: list[str]) -> str:
        key: list[object] = [*zip((each.found.subset for each in setup.surveyed), self.file_keys(setup), strict=True)]
        if setup.pipeline.source.series == BY_FILE:
            key += names_in_source(setup.pipeline, (each.found.input.name for each in setup.surveyed))
        return digest(key)

    def cache_keys(self, setup: Setup) -> list[str]:
        return self.file_keys(setup)

    def find(self, setup: Setup) -> list[ParsedInput] | None:
        found = self.find_each(setup)
        return None if None in found else [each for each in found if each]

    def obtain(self, context: Context) -> tuple[list[ParsedInput], bool]:
        nothing: list[ParsedInput | None] = [None] * len(context.surveyed)
        known = nothing if context.forced else self.find_each(context)
        return self.compute(self.given(context), known), None in known


@dataclass(frozen=True, kw_only=True)
class Gate(AnyStage):
    """A stage that only lets a run go on or ends it. That depends on what the store holds, so it is never cached."""

    shapes_data: ClassVar[bool] = False

    guards: str
    """The name of the stage that publishes."""
    judge: Callable[[Context, bool], object]
    """Gets whether the version is published already, and raises or returns facts."""

    def find(self, setup: Setup) -> Group | None:
        return self._unstored_entry({}, setup) if setup.store.is_up_to_date(setup.keys[self.guards]) else None

    def obtain(self, context: Context) -> tuple[Group, bool]:
        is_published, context.notes.blocks = self.find(context) is not None, 1
        return self._unstored_entry(
            as_json(self.judge(context, is_published)), context
        ), context.forced or not is_published

    def _unstored_entry(self, facts: Facts, setup: Setup) -> Group:
        return Group(setup.cache.folder, asdict(Notes()) | facts, {"arrays": {}, "groups": {}})
