"""The tables of a time series: `[resample]` puts its rows on a grid, and `[window]` cuts examples from them."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, StrictStr, model_validator

from batchloom.core.settings.types import (
    Count,
    Duration,
    Natural,
    Number,
    OneOrMore,
    Positive,
    SettingsTable,
    parsed_by,
)
from batchloom.core.units import parse_duration

FORWARD = "forward"

Aggregation = Literal["mean", "sum", "min", "max", "first", "last"]


def months_in(every: object) -> int:
    """The months in a step such as "3mo", or 0 for any other step."""
    found = re.fullmatch(r"\s*(\d{1,4})\s*(mo|months?)\s*", every.lower()) if isinstance(every, str) else None
    return int(found[1]) if found else 0


def business_days_in(every: object) -> int:
    """The business days in a step such as "1b", or 0 for any other step."""
    found = re.fullmatch(r"\s*(\d{1,4})\s*b\s*", every.lower()) if isinstance(every, str) else None
    return int(found[1]) if found else 0


def _check_step(every: str) -> None:
    try:
        is_step = months_in(every) > 0 or business_days_in(every) > 0 or parse_duration(every) >= 1e-6
    except ValueError:
        is_step = False
    if not is_step:
        raise ValueError('must be a step such as "15m", "1h", "1d", "1b", "1w" or "1mo"')


_Step = Annotated[StrictStr, parsed_by(_check_step)]


class Unpivot(SettingsTable):
    columns: Annotated[OneOrMore[StrictStr], Field(min_length=1)]
    name: Annotated[StrictStr, Field(min_length=1)]
    value: Annotated[StrictStr, Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == self.value:
            raise ValueError("name and value are two columns, and need two names")
        return self


class Resample(SettingsTable):
    every: _Step | Count | Positive
    aggregate: dict[StrictStr, Aggregation] = Field(default={})
    fill: dict[StrictStr, StrictBool | StrictInt | Number | StrictStr] = Field(default={})
    max_fill: Natural | Positive | Duration | _Step | None = None


class Window(SettingsTable):
    length: Count
    step: Count = 1
    horizon: Annotated[Natural, Field(lt=2**40)] = 1
    target_length: Count = 1
    stride: Count = 1
    calendar: StrictBool = False
    materialize: StrictBool = False
    max_gap: Positive | Duration | None = None
    sort: StrictBool = False
    events: StrictBool = False
    min_length: Natural | None = None
    targets: Literal["written", "timeline"] | None = None
    missing_targets: Literal["drop", "mask"] = "drop"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_length and self.min_length > self.length:
            raise ValueError(f"min_length = {self.min_length} is more than the length, {self.length}")
        if self.min_length == 0 and self.horizon == 0:
            raise ValueError("min_length = 0 needs a horizon: with horizon = 0 a window has the row of its target")
        if self.materialize and self.targets == "timeline":
            raise ValueError('targets = "timeline" cannot be combined with materialize, which writes no timeline')
        return self
