"""The model's rows: what the entries, the range of time and the grid leave, and the examples that they make."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import chain, pairwise

from tests.random_pipelines.drawing import SIZE_BY_KEY

AGGREGATES = {"first": lambda own: own[0], "last": lambda own: own[-1], "sum": sum, "min": min, "max": max}
AGGREGATES["mean"] = lambda own: sum(own) / len(own)


@dataclass(frozen=True)
class Example:
    inputs: tuple
    """Positions among the rows, with None for padding."""
    targets: tuple


class Rows:
    """Besides its columns a row has `row`, its number; `series`; `is_held`, for a test file; and `usable`."""

    def __init__(self, case, files, earlier=None):
        self.case, self.window, source = case, case.tables.get("window"), case.source
        self.has_label, self.targets = "label" in source or "sparse" in case.topics, source.get("target", [])
        given = [*(row | {"is_held": False} for rows in files for row in rows)]
        given += [row | {"is_held": True} for row in case.held_out]
        self.rows = [row | {"row": number, "usable": True} for number, row in enumerate(given)]
        for row in self.rows:
            row["series"] = tuple(row[name] for name in source.get("series", ()))
        self.inputs = [*case.inputs, *self.targets * bool(self.window and self.window["horizon"])]
        for entry in case.tables.get("preprocess", ()):
            self._preprocess(entry)
        self.inputs = self.inputs[::-1] if case.lists_features else self.inputs
        self.in_range = self._keep_range()
        if "resample" in case.tables:
            self._resample(case.tables["resample"], earlier)
        self._drop()
        self._take_classes(earlier)
        self.runs = self._runs()
        self.examples = [each for each in self._candidates() if self._has_answers(each)]

    def is_answered(self, row):
        return all(row[name] is not None for name in self.targets + ["label"] * self.has_label)

    def _preprocess(self, entry):
        name = "size" if "join" in entry else "shifted" if "call" in entry else next(iter(entry.get("derive", [None])))
        compute = {"twice": lambda x: 2 * x + 1, "x0": abs, "shifted": lambda x: x + 2}.get(name)
        for row in self.rows:
            if "where" in entry:
                row["usable"] &= row["flag"] != 3
            elif "join" in entry:
                row[name] = SIZE_BY_KEY.get(row["key"])
            else:
                row[name] = None if row["x0"] is None else compute(row["x0"])
        self.inputs += [name] * (name not in (None, "x0"))

    def _keep_range(self):
        case, source = self.case, self.case.source
        own = [row for row in self.rows if not row["is_held"]]
        kept = [row for row in own if "since" not in source or row["when"] >= case.time_of(source["since"])]
        kept = [row for row in kept if "until" not in source or row["when"] < case.time_of(source["until"])]
        if "last" in source:
            newest = max((row["when"] for row in kept if row["usable"] and self.is_answered(row)), default=0)
            kept = [row for row in kept if row["when"] > newest - count_in(source["last"])]
        numbers = {row["row"] for row in kept}
        # A row that `where` leaves out has no time, and so is not outside the range.
        self.count = sum(row["row"] in numbers or not row["usable"] for row in own)
        for row in own:
            row["usable"] &= row["row"] in numbers
        return sorted(numbers)

    def _resample(self, table, earlier):
        every, usable, steps = count_in(table["every"]), [row for row in self.rows if row["usable"]], []
        phase, count = Counter(when % every for when in {row["when"] for row in usable}).most_common(1)[0]
        is_on_a_grid = count >= 0.75 * len({row["when"] for row in usable})
        self.origin = earlier.origin if earlier else phase if is_on_a_grid else 0
        longest = count_in(table.get("max_fill", 10**6))
        goes_on = any(table["fill"].get(name, "forward") != "forward" for name in self.targets)
        for own in by_series(self.rows).values():
            newest, is_unfinished = self._newest(table, [row for row in usable if row["is_held"] == own[0]["is_held"]])
            cells = {}
            for row in (row for row in own if row["usable"]):
                cells.setdefault(self._step_of(row, every), []).append(row)
            if is_unfinished and "future" not in self.case.source:
                cells = {time: rows for time, rows in cells.items() if time <= newest}
            known = {}
            for time, following in pairwise([*sorted(cells), None]):
                step = self._aggregated(table, cells[time]) | {"when": time}
                forward = [name for name, way in table["fill"].items() if way == "forward"]
                forward += self.case.source.get("static", ())
                known = step | {name: known.get(name) for name in forward if step[name] is None}
                steps.append(known | {name: step[name] for name in ("label", *self.targets)})
                stop = min(newest, time + longest) * goes_on + 1 if following is None else following
                if len(empty := range(time + every, stop, every)) * every > longest:
                    empty, known = (), {}
                steps += [self._filled(table, known) | {"when": each} for each in empty]
                for each in steps[-1 - len(empty) :]:
                    each |= dict.fromkeys(self.targets * (each["when"] > newest))
        self.rows = steps

    def _step_of(self, row, every):
        return row["when"] - (row["when"] - self.origin) % every

    def _newest(self, table, rows):
        """The last whole step with a target, and whether the rows go on into an unfinished one."""
        every, steps = count_in(table["every"]), {}
        for row in rows:
            if not self.targets or any(row[name] is not None for name in self.targets):
                steps.setdefault(self._step_of(row, every), set()).add(row["when"])
        *before, last = sorted(steps) or [0]
        before = [time for time in before if last - time < 50 * every]
        if "sum" not in table["aggregate"].values() or len(before) < 2:
            return last, False
        margins = sorted(time + every - max(steps[time]) for time in before)
        usual, wide = (margins[math.ceil(share * (len(margins) - 1))] for share in (0.5, 0.9))
        has_parts = statistics.median(len(steps[time]) - 1 for time in before) > 0
        is_unfinished = has_parts and last + every - max(steps[last]) > 3 * wide - 2 * usual
        return last - every * is_unfinished, is_unfinished

    def _aggregated(self, table, rows):
        step = dict(rows[0])
        for name in step.keys() - {"row"}:
            values = [row[name] for row in rows if row[name] is not None]
            usual = "mean" if values and isinstance(values[0], float) else "last"
            step[name] = AGGREGATES[table["aggregate"].get(name, usual)](values) if values else None
        return step

    def _filled(self, table, before):
        same = ("series", "is_held", "usable", "cost", *self.case.source.get("static", ()))
        step = dict.fromkeys(before) | {name: before[name] for name in same} | {"row": -1}
        for name, way in table["fill"].items():
            step[name] = before[name] if way == "forward" else way
        return step

    def _drop(self):
        strict = [name for name in self.inputs if self.case.rule(name)["on_missing"] == "drop"]
        for own in by_series([row for row in self.rows if row["usable"]]).values():
            newest = max(
                (row["when"] for row in own if any(row[name] is not None for name in self.targets)), default=-1
            )
            for row in own:
                # The rows after a series' last target only bring what is known ahead, and are not judged.
                is_ahead = self.targets and "future" in self.case.source and row["when"] > newest
                row["usable"] = bool(is_ahead) or all(row[name] is not None for name in strict)

    def _take_classes(self, earlier):
        found = sorted({row["label"] for row in self.rows if row["usable"]} - {None}) if self.has_label else []
        self.classes = self.case.source.get("classes", found)
        self.new_classes = [name for name in self.classes if earlier and name not in earlier.classes]
        if earlier:
            self.classes = earlier.classes + self.new_classes * (self.case.tables["fit"]["on_new"] == "append")
        for row in self.rows:
            row["usable"] &= not self.has_label or row["label"] in (None, *self.classes)

    def _runs(self):
        """Lists of positions. A run ends at a row that is left out, and at a gap."""
        tables, runs = self.case.tables, []
        has_time = "time" in self.case.source
        grouped = by_series([row | {"at": at} | ({} if has_time else {"when": at}) for at, row in enumerate(self.rows)])
        grouped = grouped.values()
        intervals = [
            [b["when"] - a["when"] for a, b in pairwise(own) if a["usable"] and b["usable"]] for own in grouped
        ]
        for own, usual in zip(grouped, intervals, strict=True):
            longest = 1.5 * statistics.median(usual if len(usual) > 2 else [*chain(*intervals)] or [1])
            longest = count_in(tables.get("resample", {}).get("every") or (self.window or {}).get("max_gap", longest))
            for before, row in pairwise([None, *own]):
                is_late = has_time and before and row["when"] - before["when"] > longest
                if before is None or is_late or not row["usable"]:
                    runs.append([])
                runs[-1] += [row["at"]] * row["usable"]
        return [run for run in runs if run]

    def _candidates(self):
        if not self.window:
            return [Example((at,), (at,)) for at, row in enumerate(self.rows) if row["usable"]]
        window = {"step": 1, "stride": 1, "target_length": 1, "min_length": self.window["length"]} | self.window
        step, found = window["step"], []
        for run in self.runs:
            for start in range((window["min_length"] - window["length"]) * step, len(run), window["stride"]):
                inputs = [start + at * step for at in range(window["length"])]
                targets = [inputs[-1] + window["horizon"] + at * step for at in range(window["target_length"])]
                if targets[-1] < len(run):
                    found.append(
                        Example(*(tuple(run[at] if at >= 0 else None for at in own) for own in (inputs, targets)))
                    )
        return found

    def _has_answers(self, example):
        rows = [self.rows[at] for at in example.targets]
        if self.window and self.window.get("missing_targets") == "mask":
            has_any = any(row[name] is not None for row in rows for name in self.targets)
            return has_any and not (self.has_label and rows[0]["label"] is None)
        return all(map(self.is_answered, rows))


def by_series(rows):
    """In the order in which they first come, and each by time. A test file's series are others than the source's."""
    grouped = {}
    for row in rows:
        grouped.setdefault((row["is_held"], row["series"]), []).append(row)
    return {key: sorted(own, key=lambda row: row["when"]) for key, own in grouped.items()}


def count_in(span):
    return int(span.removesuffix("d")) if isinstance(span, str) else span
