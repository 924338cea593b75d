"""The `[columns]` table: what is done to each column."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictStr, model_validator

from batchloom.core.settings.types import Bound, Count, Natural, Number, OneOrMore, SettingsTable
from batchloom.core.wording import either, quoted

CalendarPart = Literal["hour", "weekday", "month", "day-of-year"]
OnMissing = Literal["keep", "drop", "mean", "forward", "error"]

HOT = ("one-hot", "multi-hot")
CODED = ("codes", "hash")
COUNTED = ("codes", *HOT)  # the encodings that have a vocabulary


class Rule(SettingsTable):
    type: Literal["integer", "number", "flag", "time", "text"] | None = None
    encode: Literal["codes", "hash", "one-hot", "multi-hot", "calendar"] | None = None
    min_count: Natural = 1
    max_size: Count | None = None
    buckets: Annotated[Count, Field(lt=2**31 - 1)] | None = None
    separator: Annotated[StrictStr, Field(min_length=1)] | None = None
    parts: Annotated[OneOrMore[CalendarPart], Field(min_length=1)] = ("hour", "weekday", "month")
    time_format: StrictStr | None = None
    clip: tuple[Bound, Bound] | None = None
    apply: Literal["log", "log1p", "sqrt"] | None = None
    on_missing: Literal[OnMissing, "median"] | Number | None = None
    flag_missing: StrictBool = False
    scale: Literal["standard", "minmax", "maxabs", "robust", "quantile", "none"] | None = None
    per: Literal["series", "all"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._refuse_unless(self.encode in COUNTED, ("min_count", "max_size"), f"encode = {either(COUNTED)}")
        self._refuse_unless(self.encode == "hash", ("buckets",), 'encode = "hash"')
        self._refuse_unless(self.encode == "multi-hot", ("separator",), 'encode = "multi-hot"')
        self._refuse_unless(self.encode == "calendar", ("parts",), 'encode = "calendar"')
        is_dated = self.encode == "calendar" or self.type == "time"
        self._refuse_unless(is_dated, ("time_format",), 'encode = "calendar" or type = "time"')
        for key in ("clip", "apply", "scale", "per"):
            if self.encode and getattr(self, key) not in (None, "none"):
                raise ValueError(f"{key} is for numbers, and cannot be combined with encode = {quoted(self.encode)}")
        if self.encode == "hash" and self.buckets is None:
            raise ValueError('buckets is required with encode = "hash"')
        if self.flag_missing and self.encode in (*CODED, "multi-hot"):
            shown_by = "a row of zeros" if self.encode == "multi-hot" else "code 0"
            raise ValueError(f"flag_missing is not for encode = {quoted(self.encode)}, where {shown_by} shows that")
        if self.per == "series" and self.scale in ("robust", "quantile", "none"):
            raise ValueError(f'per = "series" cannot be combined with scale = {quoted(self.scale)}')
        if len(set(self.parts)) < len(self.parts):
            raise ValueError(f"parts = {quoted(self.parts)} names a part twice")
        if self.clip and not self.clip[0] < self.clip[1]:
            raise ValueError(f"clip = {quoted(self.clip)} must go from low to high")
        if self.on_missing not in self._ways_to_fill:
            self._check_fill()
        return self

    @property
    def is_only_a_type(self) -> bool:
        return self.type is not None and self.model_dump(exclude_defaults=True).keys() <= {"type", "time_format"}

    @property
    def _ways_to_fill(self) -> tuple[object, ...]:
        if self.encode == "multi-hot":
            return (None,)
        return (None, "keep", "drop", "forward", "error", *(() if self.encode in CODED else ("mean", 0)))

    def _check_fill(self) -> None:
        asked = f"on_missing = {quoted(self.on_missing)}"
        if self.encode == "multi-hot":
            raise ValueError(f'{asked} has no effect with encode = "multi-hot": an empty cell is the empty set')
        if self.encode:
            raise ValueError(
                f"{asked} cannot fill encode = {quoted(self.encode)}: use {either(map(str, self._ways_to_fill[1:6]))}"
            )


def toml_key(name: str) -> str:
    """A column's name as it is typed before the = sign."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name)
