"""The pipeline file as frozen values: one model for each table."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictInt, StrictStr, ValidationError, create_model, model_validator

from batchloom.core.doubts import DOUBTS, WARNINGS
from batchloom.core.errors import InputError
from batchloom.core.settings.bounds import Check, Lifted, check_timezone
from batchloom.core.settings.bounds import Schedule as Schedule
from batchloom.core.settings.columns import OnMissing, Rule
from batchloom.core.settings.division import Files as Files
from batchloom.core.settings.division import Holdout, Partition
from batchloom.core.settings.forecast import Resample, Unpivot
from batchloom.core.settings.forecast import Window as Window
from batchloom.core.settings.history import Delay, Histories
from batchloom.core.settings.messages import explain
from batchloom.core.settings.preprocess import Entries
from batchloom.core.settings.types import (
    Address,
    Classes,
    ColumnRef,
    ColumnRefs,
    Count,
    Duration,
    Location,
    Marker,
    Moment,
    Natural,
    Number,
    OneOrMore,
    Positive,
    SettingsTable,
    Size,
    StorageOptions,
    Weights,
    one_of,
    parsed_by,
    plain,
)
from batchloom.core.strategies import RESAMPLING, STRATEGIES
from batchloom.core.wording import either, quoted

BALANCED = "balanced"  # as source.weight: from the class counts, not from a column
BY_FILE = "file"  # as source.series: each file is one, unless a column has that name
PREVIOUS = "previous"  # as fit.from: the latest version
BY_MOMENTS = ("standard", "minmax", "maxabs")  # the scales that can be fitted for each series
HELD_OUT = ("validation", "test")
SUBSETS = ("train", *HELD_OUT)
TIME_RANGE = ("since", "until", "last")


class Source(SettingsTable):
    path: OneOrMore[Location] = ()
    query: Annotated[StrictStr, Field(min_length=1)] | None = None
    database: Annotated[StrictStr | dict[Literal["env"], StrictStr] | None, Field(repr=False)] = None
    label: ColumnRef | None = None
    label_delay: Delay | None = None
    target: OneOrMore[ColumnRef] = ()
    time: OneOrMore[ColumnRef] = ()
    timezone: Annotated[StrictStr, parsed_by(check_timezone)] | None = None
    series: ColumnRefs | None = None
    future: OneOrMore[ColumnRef] = ()
    static: OneOrMore[ColumnRef] = ()
    features: Annotated[OneOrMore[ColumnRef], Field(min_length=1)] | None = None
    ignore: OneOrMore[ColumnRef] = ()
    categorical: OneOrMore[ColumnRef] = ()
    carry: OneOrMore[ColumnRef] = ()
    id: OneOrMore[ColumnRef] = ()
    on_repeat: Literal["error", "first", "last"] = "error"
    weight: ColumnRef | None = None
    classes: Classes | None = None
    missing: OneOrMore[Marker] = ()
    on_missing: OnMissing = "keep"
    on_bad_row: Literal["error", "skip"] = "error"
    storage_options: StorageOptions = None
    since: Moment | None = None
    until: Moment | None = None
    last: Positive | Duration | None = None

    sheet: StrictStr | Natural | None = None
    resize: tuple[Count, Count] | None = None
    mode: Literal["RGB", "RGBA", "L", "F"] | None = None

    # Overrides of what the readers detect.
    format: StrictStr | None = None
    delimiter: Annotated[StrictStr, Field(min_length=1)] | None = None
    header: StrictBool | None = None
    names: Annotated[tuple[StrictStr, ...], Field(min_length=1)] | None = None
    unpivot: Unpivot | None = None
    header_rows: Annotated[Count, Field(le=20)] = 1
    quoting: StrictBool = True
    escape: Annotated[StrictStr, Field(min_length=1)] | None = None
    skip_rows: Natural | None = None
    encoding: StrictStr | None = None
    decimal: Literal[".", ","] | None = None
    time_format: StrictStr | None = None
    century_start: Annotated[StrictInt, Field(ge=1000, le=9900)] | None = None
    index_base: Annotated[StrictInt, Field(ge=0, le=1)] | None = None
    n_features: Annotated[Natural, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._refuse_unless(bool(self.time), ("time_format", "label_delay", *TIME_RANGE), "source.time")
        self._refuse_unless(self.label is not None, ("label_delay",), "source.label")
        if self.database is not None and self.query is None:
            raise ValueError("database has no effect without source.query")
        self._refuse_unless(bool(self.id), ("on_repeat",), "source.id")
        self._refuse_unless(self.header is not False, ("header_rows",), "a header")
        if self.classes is not None:
            _check_classes(self.classes)
        return self


class EntriesRead(SettingsTable):
    """What `[[preprocess]]` needs of a file's columns."""

    reads: tuple[str, ...] = ()
    """The joins' keys, and the words in the expressions, some of which name columns."""
    names: tuple[str, ...] = ()
    """The columns of a joined table that are keys, classes or categories."""
    reads_all: StrictBool = False


class SourceToRead(Source):
    """What a reader is given: `[source]`, with as much of `[columns]` as changes how a value is parsed."""

    columns: dict[str, Rule] = Field(default={})
    entries: EntriesRead | None = None
    spelt: tuple[str, ...] = ()
    """The columns whose text is kept as it is written, also where all of a block is numbers."""
    as_written: tuple[str, ...] = ()
    """The columns that a saved transform will convert, or "*" for all. A reader may parse the `features` as numbers."""
    kinds: dict[str, str] = Field(default={})
    """The kinds of the columns whose type is settled already, as in serving."""
    is_of_format_2: StrictBool = False
    """Whether a transform of format 1 or 2 reads. There an infinity is a number, and a key matches by its value."""


def spellings_of(classes: Classes) -> list[tuple[str, int]]:
    """Every spelling, with the code of its class. A class's own name is one of its spellings."""
    table = classes.items() if isinstance(classes, dict) else [(name, ()) for name in classes]
    return [(each, code) for code, (name, others) in enumerate(table) for each in dict.fromkeys((name, *others))]


def _check_classes(classes: Classes) -> None:
    if not classes:
        raise ValueError("classes must not be empty")
    for spelling, count in Counter(spelling for spelling, _ in spellings_of(classes)).items():
        if count > 1:
            raise ValueError(f"classes has {quoted(spelling)} twice")


class SplitByLabel(SettingsTable):
    pass


class Shuffle(SettingsTable):
    pass


class Balance(SettingsTable):
    batch_size: Count = 128
    strategy: Annotated[str, one_of(STRATEGIES)] = "oversample"
    mix: Weights = Field(default={})
    batches: Count | None = None
    whole_rounds: StrictBool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._refuse_unless(self.strategy in RESAMPLING, ("mix", "batches"), f"strategy {either(RESAMPLING)}")
        self._refuse_unless(self.strategy == "round-robin", ("whole_rounds",), 'strategy = "round-robin"')
        return self


class Normalize(SettingsTable):
    method: Literal["standard", "minmax", "maxabs", "image", "robust", "quantile"] = "standard"
    range: tuple[Number, Number] = (0.0, 1.0)
    bits: Annotated[Count, Field(le=64)] | None = None
    channel_axis: Annotated[StrictInt, Field(ge=-3, le=2)] | Literal["none"] | None = None
    target: StrictBool = False
    per: Literal["series"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._refuse_unless(self.method in ("minmax", "image"), ("range",), 'method "minmax" or "image"')
        self._refuse_unless(self.method == "image" or self.bits == 8, ("bits",), 'method = "image"')
        self._refuse_unless(self.method in BY_MOMENTS, ("per",), f"method {either(BY_MOMENTS)}")
        if self.range[0] >= self.range[1]:
            raise ValueError(f"range = {quoted(self.range)} must go from low to high")
        return self


class _Fit(SettingsTable):
    on_new: Literal["unknown", "append", "error"] | None = None
    """By default new classes are appended, and other new values are unknown."""


if TYPE_CHECKING:
    Fit = _Fit
else:  # a class cannot declare the key `from`, which is a word of Python's
    Fit = create_model("Fit", __base__=_Fit, **{"from": (Location | Literal[False], PREVIOUS)})


class Compress(SettingsTable):
    threshold: Annotated[Number, Field(ge=0)] = 1e-11


class Output(SettingsTable):
    path: Location | None = None
    dtype: Literal[
        "float32", "float64", "float16", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
    ] = "float32"
    codec: Literal["auto", "none", "zstd"] = "auto"
    keep: Count = 3
    keep_for: Duration = "24h"
    storage_options: StorageOptions = None


class Run(SettingsTable):
    cache: Location = ".batchloom"
    memory: Size | None = None
    threads: Count | None = None
    scheduler: Address | None = None
    retries: Natural = 3
    storage_options: StorageOptions = None


class Pipeline(SettingsTable):
    """A checked pipeline. Each keyword is a table of the pipeline file, given as a dict."""

    seed: Natural = 0
    accept: OneOrMore[Annotated[str, one_of((*DOUBTS, *WARNINGS))]] = ()
    source: Source = Field(default_factory=Source)
    preprocess: Entries = ()
    columns: dict[str, Rule] = Field(default={})
    resample: Resample | None = None
    history: Histories = ()
    window: Window | None = None
    holdout: Holdout | None = None
    split_by_label: SplitByLabel | None = None
    shuffle: Shuffle | None = None
    partition: Partition | None = None
    balance: Balance | None = None
    normalize: Normalize | None = None
    fit: Fit | None = None
    compress: Compress | None = None
    check: Check | Lifted | None = None
    output: Output = Field(default_factory=Output)
    run: Run = Field(default_factory=Run)
    schedule: Schedule | None = None

    def __init__(self, /, **tables: Any) -> None:
        tables = plain(tables)
        try:
            super().__init__(**tables)
        except ValidationError as error:
            raise InputError(explain(error, type(self), tables)) from None
