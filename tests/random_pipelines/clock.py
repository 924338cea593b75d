"""The model's time. A row's `when` is a whole number of ticks: a count, or the local days or the hours since 1970."""

import datetime as dt
from dataclasses import dataclass
from zoneinfo import ZoneInfo

ZONE = "Europe/Berlin"

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MONDAY = 4  # 5 January 1970
# Days and hours start shortly before the clocks go back, on 27 October 2024.
_FIRST_STEPS = {"counter": 0, "days": 20016, "business days": 14295, "months": 648, "hours": 20022 * 24 + 16}
_UNITS = {"days": "d", "business days": "b", "months": "mo", "hours": "h"}


@dataclass(frozen=True)
class Clock:
    grid: str = "counter"
    """What a step is: a key of `_FIRST_STEPS`."""
    spelling: str = "plain"
    """How the files have the times: "plain", "dotted", "unix" or "parts"; in a zone, "local", "offsets" or "utc"."""

    @property
    def has_dates(self):
        return self.grid != "counter"

    @property
    def zone(self):
        return ZoneInfo(ZONE) if self.spelling in ("local", "offsets", "utc") else dt.UTC

    @property
    def first_step(self):
        return _FIRST_STEPS[self.grid]

    @property
    def step_ticks(self):
        return 31 if self.grid == "months" else 1

    def start_of(self, step):
        if self.grid == "months":
            return (dt.date(1970 + step // 12, step % 12 + 1, 1) - _EPOCH.date()).days
        return _MONDAY + step // 5 * 7 + step % 5 if self.grid == "business days" else step

    def step_of(self, when):
        """A weekend belongs to its Friday."""
        if self.grid == "months":
            return (self.local(when).year - 1970) * 12 + self.local(when).month - 1
        return (when - _MONDAY) // 7 * 5 + min(self.weekday(when), 4) if self.grid == "business days" else when

    def weekday(self, when):
        return (when - _MONDAY) % 7

    def local(self, when):
        if self.grid == "hours":
            return (_EPOCH + dt.timedelta(hours=when)).astimezone(self.zone)
        return (_EPOCH + dt.timedelta(when)).replace(tzinfo=self.zone)

    def stamp(self, when):
        """The time as a batch has it."""
        return round(self.local(when).timestamp()) * 10**6 if self.has_dates else when

    def written(self, when):
        """The columns that hold the time in a file."""
        if not self.has_dates:
            return {"when": when}
        moment = self.local(when)
        if self.spelling == "parts":
            return {"year": moment.year, "month": moment.month, "day": moment.day}
        spellings = {
            "dotted": moment.strftime("%d.%m.%y"),
            "unix": round(moment.timestamp()),
            "offsets": moment.isoformat(),
            "utc": moment.astimezone(dt.UTC).isoformat(),
        }
        return {"when": spellings.get(self.spelling, self.moment(when))}

    def moment(self, when):
        """The time as a setting has it."""
        if self.grid == "hours":
            return self.local(when).isoformat().removesuffix("+00:00")
        return str(self.local(when).date()) if self.has_dates else when

    def when_of(self, moment):
        if not self.has_dates:
            return int(moment)
        found = dt.datetime.fromisoformat(moment)
        since_1970 = found.replace(tzinfo=found.tzinfo or dt.UTC) - _EPOCH
        return since_1970 // dt.timedelta(hours=1) if self.grid == "hours" else since_1970.days

    def span(self, steps):
        """A setting of about so many steps, in ticks."""
        ticks = steps * self.step_ticks
        return f"{ticks}{'h' if self.grid == 'hours' else 'd'}" if self.has_dates else ticks

    def steps(self, count):
        """A setting of exactly so many steps, for `[resample]`."""
        return f"{count}{_UNITS[self.grid]}" if self.has_dates else count


def is_span(setting):
    return isinstance(setting, int) or setting.endswith(("d", "h"))


def count_in(span):
    return int(span.rstrip("dhbmo")) if isinstance(span, str) else span
