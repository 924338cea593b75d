"""Checks of what a `[schedule]` says."""

import datetime
import zoneinfo

from batchloom.core.units import parse_duration
from batchloom.core.wording import nearest

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")


def check_cron(text: str) -> None:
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


def check_interval(text: str) -> None:
    if parse_duration(text) < 1:
        raise ValueError("must be a second or more")


def check_timezone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        offer = nearest(name, sorted(zoneinfo.available_timezones()))
        hint = f" ({offer})" if offer.startswith("Did") else ', such as "Europe/Berlin"'
        raise ValueError(f"must be the name of a time zone{hint}") from None
