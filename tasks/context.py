"""What a stage is given, and where it notes what it did."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from numpy.typing import DTypeLike

from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, grouped, steps
from batchloom.core.settings import Pipeline
from batchloom.core.wording import listed, quoted
from batchloom.plans.plan import Plan, as_plan
from batchloom.plans.planner import Planner
from batchloom.storage.arrays import Array
from batchloom.storage.cache import Cache
from batchloom.storage.cache.memo import Memo
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.cache.table import Table
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import Draft, Group
from batchloom.storage.recipe import Recipe
from batchloom.storage.versions import Store
from batchloom.tasks.facts import Schema, facts_of
from batchloom.tasks.mover import move
from batchloom.tasks.mover.chunks import Chunk, Means
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.runtime.executor import Executor, Item, Result
from batchloom.tasks.source.survey import Sizes as Sizes
from batchloom.tasks.source.survey import Surveyed
from batchloom.tasks.source.types import Types

AFRESH = "To fit afresh, for a new model, run once with `--set fit.from=false`."

_ITEMS_PER_TASK = 8
_MOST_NAMED = 8


@dataclass
class Notes:
    """What a stage reports besides its result. Its cache entry keeps them, so a cached stage warns again."""

    remarks: list[Remark] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    """By reason, how many rows or examples were left out."""
    unmatched: dict[str, str] = field(default_factory=dict)
    """By joined table, a description of the rows that found no match in it."""
    counts: dict[str, int] = field(default_factory=dict)
    """What else the summary counts, such as gaps."""
    blocks: int = 0
    blocks_reused: int = 0

    def leave_out(self, reason: str, count: int) -> None:
        if count:
            self.left_out[reason] = self.left_out.get(reason, 0) + int(count)


@dataclass(frozen=True)
class Basis:
    """The fitted state that a run starts from: the one that `[fit]` names, or else the last version's numbering."""

    recipe: Recipe
    key: str | None
    """What stands for it in the stages' keys. None where fitting afresh gave this very state."""
    name: str
    """What messages call it, such as "version 1f2e"."""
    spelt: tuple[str, ...]
    """The columns whose classes or categories are named as the source spells them, and not by their value."""
    on_new: str | None
    is_fit: bool = True
    """Whether the scales, the fills and the set of columns are kept too."""


@dataclass(frozen=True)
class Followed:
    """An earlier version whose numbering or subsets this run keeps."""

    version: Group
    key: str
    """What stands for it in the stages' keys."""


@dataclass(frozen=True)
class Setup:
    """What is known of a run before any stage is computed."""

    pipeline: Pipeline
    cache: Cache
    store: Store
    sizes: Sizes
    surveyed: list[Surveyed]
    keys: dict[str, str]
    """Each stage's cache key, by its label."""
    last: Group | None = field(default=None, kw_only=True)
    """The newest version, which new data is compared with."""
    subsets_from: Followed | None = field(default=None, kw_only=True)
    """The version whose rows or series keep the subsets that they had in it."""
    row_hashes: dict[tuple[str, ...], Plan] = field(default_factory=dict, kw_only=True, repr=False)
    """The hashes that a stage of this run has made, by the cache entries that they were made of."""
    memo: Memo | None = field(default=None, kw_only=True, repr=False)
    """Only a pipeline that expects more nights has one."""
    basis: Basis | None = field(default=None, kw_only=True)
    types: Types = field(default_factory=Types, kw_only=True)


@dataclass(frozen=True)
class Context(Setup):
    """All that one attempt at one stage works with."""

    executor: Executor
    scratch: Folder
    forced: bool
    inputs: list[ParsedInput]
    """The parsed files that have rows: the source's, then those of held-out subsets."""
    files: list[ParsedInput] = field(kw_only=True)
    """The parsed files themselves. They differ from `inputs` where `[resample]` has made other rows of them."""
    entries: dict[str, Group]
    """The results of the stages that this one reads, by name."""
    fold: int | None = field(default=None, kw_only=True)
    notes: Notes = field(default_factory=Notes)
    left_out_rows: dict[str, Plan] = field(default_factory=dict, kw_only=True)
    """By reason, a mask of the rows that this stage has left out."""

    @property
    def catalog(self) -> Group:
        return self.entries["catalog"]

    @property
    def rows_are_steps(self) -> bool:
        """Whether `[resample]` has made the rows."""
        return self.inputs[0].parts is not self.files[0].parts

    @cached_property
    def table(self) -> Table:
        return Table.of(self.inputs, self.types.kept)

    @cached_property
    def schema(self) -> Schema:
        return facts_of(self.catalog, Schema)

    @cached_property
    def planner(self) -> Planner:
        balanced = len(self.entries["balance"].array("order")) if "balance" in self.entries else 0
        items = max(sum(parsed.rows for parsed in self.inputs), balanced)
        return Planner(self.executor, self.scratch, self.sizes.chunk_bytes, items)

    def plan(self, stage: str, name: str) -> Plan:
        """An array of an earlier stage."""
        return self.planner.hold(self.entries[stage].array(name))

    def plan_if_present(self, stage: str, name: str) -> Plan | None:
        return self.plan(stage, name) if stage in self.entries and name in self.entries[stage] else None

    def move(self, source: Readable, chunks: list[Chunk], resume: bool = False, are_few: bool = False) -> None:
        means = Means(self.executor, self.scratch, self.sizes.chunk_bytes, self.sizes.fan_out)
        self.notes.blocks += len(chunks)
        self.notes.blocks_reused += move(means, source, chunks, resume, are_few)

    def leave_out_rows(self, reason: str, rows: Plan) -> int:
        """Count the masked rows as left out, and keep the mask for `batchloom rows`."""
        if count := self.planner.count(rows):
            self.notes.leave_out(reason, count)
            self.left_out_rows[reason] = rows | self.left_out_rows.get(reason, rows)
        return count

    def remark(self, name: str, message: str) -> None:
        """Note a doubt or a warning. The runner judges it after the stage, in every run, so no key has `accept`."""
        self.notes.remarks.append(Remark(name, message))

    def appends_new(self, what: str, values: Sequence[str], count: int | None = None) -> bool:
        """Whether values that the `basis` lacks are appended to it, by `fit.on_new`, which may also refuse them.

        `count` is their number, where `values` are only the first few.
        """
        assert self.basis is not None
        if (on_new := self.basis.on_new) == "error":
            more = (count or len(values)) - _MOST_NAMED
            raise InputError(
                f'There are {what} that {self.basis.name} lacks, and fit.on_new is "error": '
                f"{listed([quoted(value) for value in values[:_MOST_NAMED]])}{f' and {more:,} more' * (more > 0)}.\n"
                f'Mend the data, or set fit.on_new to "unknown" or "append". {AFRESH}'
            )
        return on_new == "append" or (on_new is None and what == "classes")

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], folder: Folder | None = None
    ) -> list[Result]:
        """Map a function that works on `folder`, or else on the cache, in this process.

        A remote folder gets many threads, to hide its latency.
        """
        folder = folder or self.cache.folder
        if not isinstance(folder, LocalFolder):
            return folder.overlapping(function, items)
        tasks = grouped(items, _ITEMS_PER_TASK)
        done = self.executor.here.map("indexing", lambda _, task: list(map(function, task)), None, tasks)
        return [result for results in done for result in results]

    def put(self, draft: Draft, path: str, values: Plan | Values, narrow: bool = True) -> None:
        """Store an array in the draft.

        One whose rows the mover takes should not be `narrow`, or it cannot be mapped.
        """
        empty = as_plan(values).read(0, 0)
        self.write(
            draft.array(path, (len(values), *empty.shape[1:]), empty.dtype, "narrow" if narrow else "none"), values
        )

    def scratch_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A new array that every worker can read, and that is removed when the stage ends."""
        return Draft(self.scratch / secrets.token_hex(4), self.sizes.chunk_bytes).array("values", shape, dtype)

    def write(self, array: Array, values: Plan | Values) -> None:
        if isinstance(values, Plan):
            self.planner.write((array, values))
        else:
            chunks = steps(len(values), array.chunk_rows)
            self.each(lambda rows: array.write(values[slice(*rows)], rows[0]), chunks, array.folder)
