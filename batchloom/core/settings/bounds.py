"""The tables of a run that nobody watches: `[schedule]`, and `[check]`, which bounds what it may publish."""

import datetime
import zoneinfo
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, StrictStr, model_validator

from batchloom.core.settings.types import Duration, Natural, Number, Positive, SettingsTable, parsed_by
from batchloom.core.units import parse_duration
from batchloom.core.wording import nearest

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
Fraction = Annotated[Number, Field(ge=0, le=1)]


def _only_false(value: bool) -> bool:
    if value:
        raise ValueError("must be false, which lifts the bound")
    return value


Lifted = Annotated[StrictBool, AfterValidator(_only_false)]  # Literal[False] would take 0 for it


class Check(SettingsTable):
    """The bounds of `[check]`. None stands for a bound's default, where it has one."""

    min_rows: Positive | Lifted | None = None
    """A share of the last version's rows or, from 2 on, a count."""
    max_shift: Positive | Annotated[dict[StrictStr, Positive | Lifted], Field(min_length=1)] | Lifted | None = None
    max_missing: Fraction | Annotated[dict[StrictStr, Fraction | Lifted], Field(min_length=1)] | Lifted | None = None
    max_class_change: Annotated[Number, Field(gt=1)] | Lifted | None = None
    max_left_out: Fraction | Lifted | None = None
    max_lost_series: Natural | Lifted | None = None
    new_classes: StrictBool = True
    max_age: Duration | Lifted | None = None


def _check_cron(text: str) -> None:
    from cronsim import CronSim, CronSimError

    if text in _SHORTHANDS:
        return
    # Schedulers disagree on where a sixth field, the seconds, goes.
    if len(text.split()) != 5:
        raise ValueError('must have five fields (minute, hour, day, month, weekday), as in "0 2 * * *"')
    try:
        CronSim(text, datetime.datetime(2000, 1, 1))
    except CronSimError as error:
        raise ValueError(f'must be a cron line such as "0 2 * * *", and has a {str(error).lower()}') from None


def _check_interval(text: str) -> None:
    if parse_duration(text) < 1:
        raise ValueError("must be a second or more")


def check_timezone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        offer = nearest(name, sorted(zoneinfo.available_timezones()))
        hint = f" ({offer})" if offer.startswith("Did") else ', such as "Europe/Berlin"'
        raise ValueError(f"must be the name of a time zone{hint}") from None


class Schedule(SettingsTable):
    cron: Annotated[StrictStr, parsed_by(_check_cron)] | None = None
    interval: Annotated[Duration, parsed_by(_check_interval)] | None = None
    timezone: Annotated[StrictStr, parsed_by(check_timezone)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("cron or schedule.interval must be given, and not both")
        return self
