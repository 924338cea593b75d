"""The tables that divide the examples: `[holdout]` among subsets and folds, and `[partition]` among workers."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, StrictBool, StrictStr, Tag, model_validator

from batchloom.core.schemes import SCHEMES
from batchloom.core.settings.types import (
    ColumnRef,
    Count,
    Duration,
    Location,
    Number,
    OneOrMore,
    Positive,
    SettingsTable,
    Share,
    date_as_text,
    one_of,
)
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

MAX_FOLDS = 100


class Files(SettingsTable):
    """A held-out subset that comes as files of its own. Arrays may name their own label or target file."""

    path: Annotated[OneOrMore[Location], Field(min_length=1)]
    label: ColumnRef | None = None
    target: OneOrMore[ColumnRef] = ()


class LastRows(SettingsTable):
    """A number of rows, counted from the end of each series."""

    rows: Count


def _kind_of_table(value: Any) -> str:
    keys = value if isinstance(value, dict) else getattr(value, "__dict__", ())
    return "last_rows" if "rows" in keys and "path" not in keys else "files"


_CutTable = Annotated[
    Annotated[Files, Tag("files")] | Annotated[LastRows, Tag("last_rows")], Discriminator(_kind_of_table)
]
HoldoutCut = Annotated[Share | StrictStr | _CutTable, BeforeValidator(date_as_text)]


def is_span(cut: object) -> bool:
    """Whether a cut is a duration such as "28d", and not a date or a counter's value."""
    try:
        return isinstance(cut, str) and parse_duration(cut) >= 0
    except ValueError:
        return False


class Holdout(SettingsTable):
    validation: HoldoutCut = 0.0
    test: HoldoutCut = 0.0
    by: Literal["label", "random", "time", "series"] | None = None
    folds: Annotated[Count, Field(ge=2, le=MAX_FOLDS)] | None = None
    stratify: StrictBool = False
    gap: Positive | Duration | LastRows | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        validation, test = (cut if isinstance(cut, float) else 0 for cut in (self.validation, self.test))
        if validation * (self.folds or 1) + test >= 1:
            times = f", once for each of {self.folds} folds," if self.folds else ""
            raise ValueError(f"validation = {validation}{times} and test = {test} leave nothing to train on")
        return self

    @property
    def counts_back_in_time(self) -> bool:
        return any(is_span(cut) or isinstance(cut, LastRows) for cut in (self.validation, self.test)) or bool(self.gap)

    @property
    def subsets(self) -> dict[str, float | str | Files | LastRows]:
        """The cuts of the held-out subsets. With folds, each fold has a validation set, and the version has none."""
        cuts = {"validation": 0.0 if self.folds else self.validation, "test": self.test}
        return {name: cut for name, cut in cuts.items() if cut != 0}


class Fold(Holdout):
    """`[holdout]` as the stages of one fold are given it."""

    folds: int
    number: int

    @property
    def subsets(self) -> dict[str, float | str | Files | LastRows]:
        return {"validation": self.validation, **super().subsets}


class Partition(SettingsTable):
    workers: Count | None = None
    """By default 1, unless the scheme takes the number from the data."""
    scheme: Annotated[str, one_of(SCHEMES)] | None = None
    sizes: Literal["even", "ceil"] = "even"
    alpha: Annotated[Number, Field(ge=1e-6, le=1e9)] = 0.5
    min_size: Count = 1
    column: ColumnRef | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_workers(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("workers") is None and table.get("scheme") != "by-column":
            return table | {"workers": 1}
        return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scheme == "by-column" and self.column is None:
            raise ValueError(f"column is required with scheme = {quoted(self.scheme)}")
        return self
