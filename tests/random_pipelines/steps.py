"""The model of `[resample]`: the steps that stand in for the rows."""

import math
import statistics
from collections import Counter
from itertools import pairwise

from tests.random_pipelines.clock import count_in
from tests.random_pipelines.entries import rate_at

_AGGREGATES = {"first": lambda values: values[0], "last": lambda values: values[-1], "sum": sum, "min": min, "max": max}
_AGGREGATES["mean"] = lambda values: sum(values) / len(values)


def by_series(rows):
    """In the order in which they first come, and each by time. A test file's series are others than the source's."""
    grouped = {}
    for row in rows:
        grouped.setdefault((row["is_held"], row["series"]), []).append(row)
    in_order = sorted(grouped.items(), key=lambda item: item[1][0]["series_rank"])
    return {key: sorted(members, key=lambda row: row["when"]) for key, members in in_order}


class Steps:
    """Times are counted in the clock's steps here, of which `every` make one of the result."""

    def __init__(self, case, rows, origin=None):
        self.case, self.clock, self.table = case, case.clock, case.tables["resample"]
        self.every, self.targets = count_in(self.table["every"]), case.source.get("target", [])
        usable = [row for row in rows if row["usable"]]
        self.origin = self._origin({row["when"] for row in usable}) if origin is None else origin
        self.rows = []
        for (is_held, _), members in by_series(rows).items():
            newest, is_unfinished = self._newest([row for row in usable if row["is_held"] == is_held])
            cells = {}
            for row in (row for row in members if row["usable"]):
                cells.setdefault(self._step_of(row), []).append(row)
            if is_unfinished and "future" not in case.source:
                cells = {time: found for time, found in cells.items() if time <= newest}
            partial = self._partial_first([row for row in usable if row["is_held"] == is_held])
            cells = {time: found for time, found in cells.items() if time > partial}
            self.rows += self._of_a_series(cells, newest)
        for step in self.rows:
            step["when"] = self.clock.start_of(step["when"])
        for entry in case.tables.get("preprocess", ()):
            for step in self.rows if "as_of" in entry and "on" not in entry else ():
                rate = rate_at(case, entry, step)
                step["rate"] = step["rate"] if rate is None else rate

    def _origin(self, times):
        phase, count = Counter(self.clock.step_of(when) % self.every for when in times).most_common(1)[0]
        if count >= 0.75 * len(times):
            return phase
        return (min(times) - self.clock.local(min(times)).hour) % self.every if self.clock.grid == "hours" else 0

    def _step_of(self, row):
        number = self.clock.step_of(row["when"])
        return number - (number - self.origin) % self.every

    def _of_a_series(self, cells, newest):
        fills, longest = self.table["fill"], count_in(self.table.get("max_fill", 10**6)) // self.clock.step_ticks
        goes_on = any(fills.get(name, "forward") != "forward" for name in self.targets)
        forward = [*(name for name, way in fills.items() if way == "forward"), *self.case.source.get("static", ())]
        steps, known = [], {}
        for time, following in pairwise([*sorted(cells), None]):
            step = self._aggregated(cells[time]) | {"when": time}
            known = step | {name: known.get(name) for name in forward if step[name] is None}
            steps.append(known | {name: step[name] for name in ("label", *self.targets)})
            stop = min(newest, time + longest) * goes_on + 1 if following is None else following
            if len(empty := range(time + self.every, stop, self.every)) * self.every > longest:
                empty, known = (), {}
            steps += [self._filled(known) | {"when": each} for each in empty]
        for step in steps:
            step |= dict.fromkeys(self.targets * (step["when"] > newest))
        return self._head(steps, newest) + steps

    def _head(self, steps, newest):
        """Under `min_length = 0`, a series that starts within the horizon has steps from the newest target on."""
        window = {"step": 1, "target_length": 1} | self.case.tables.get("window", {})
        if not steps or window.get("min_length") != 0:
            return []
        times = range(newest + self.every, steps[0]["when"], self.every)
        is_near = len(times) < window["horizon"] + window["target_length"] * window["step"]
        return [self._filled(steps[0]) | dict.fromkeys(self.targets) | {"when": time} for time in times if is_near]

    def _newest(self, rows):
        """The last whole step with a target, and whether the rows go on into an unfinished one."""
        steps = {}
        for row in rows:
            if not self.targets or any(row[name] is not None for name in self.targets):
                steps.setdefault(self._step_of(row), set()).add(row["when"])
        *before, last = sorted(steps) or [0]
        before = [time for time in before if last - time < 50 * self.every]
        if "sum" not in self.table["aggregate"].values() or len(before) < 2:
            return last, False
        margins = {time: self.clock.start_of(time + self.every) - max(times) for time, times in steps.items()}
        earlier = sorted(margins[time] for time in before)
        usual, wide = (earlier[math.ceil(share * (len(earlier) - 1))] for share in (0.5, 0.9))
        has_parts = statistics.median(len(steps[time]) - 1 for time in before) > 0
        is_unfinished = has_parts and margins[last] > 3 * wide - 2 * usual
        return last - self.every * is_unfinished, is_unfinished

    def _partial_first(self, rows):
        """The first step with a target, if the rows start in the middle of it."""
        steps = {}
        for row in rows:
            if not self.targets or any(row[name] is not None for name in self.targets):
                steps.setdefault(self._step_of(row), set()).add(row["when"])
        first, *after = sorted(steps) or [0]
        after = [time for time in after if time - first < 50 * self.every]
        if "sum" not in self.table["aggregate"].values() or len(after) < 2:
            return -math.inf
        margins = {time: min(times) - self.clock.start_of(time) for time, times in steps.items()}
        later = sorted(margins[time] for time in after)
        usual, wide = (later[math.ceil(share * (len(later) - 1))] for share in (0.5, 0.9))
        has_parts = statistics.median(len(steps[time]) - 1 for time in after) > 0
        return first if has_parts and margins[first] > 3 * wide - 2 * usual else -math.inf

    def _aggregated(self, rows):
        step = dict(rows[0])
        for name in step.keys() - {"row", "series_rank"}:
            values = [row[name] for row in rows if row[name] is not None]
            usual = "mean" if values and isinstance(values[0], float) else "last"
            step[name] = _AGGREGATES[self.table["aggregate"].get(name, usual)](values) if values else None
        return step

    def _filled(self, before):
        source = self.case.source
        same = (
            "series",
            "series_rank",
            "is_held",
            "usable",
            "cost",
            *source.get("series", ()),
            *source.get("static", ()),
        )
        step = dict.fromkeys(before) | {name: before[name] for name in same} | {"row": -1}
        for name, way in self.table["fill"].items():
            step[name] = before[name] if way == "forward" else way
        return step
