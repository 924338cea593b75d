"""The model's rows: what repeats, entries, the range of time and the grid leave, and the examples that they make."""

import statistics
from dataclasses import dataclass
from itertools import chain, pairwise

from tests.random_pipelines import entries
from tests.random_pipelines.case import fills_forward, made_by
from tests.random_pipelines.clock import count_in
from tests.random_pipelines.data import in_source_order
from tests.random_pipelines.steps import Steps, by_series


@dataclass(frozen=True)
class Example:
    inputs: tuple
    """Positions among the rows, with None for padding."""
    targets: tuple


class Rows:
    """Besides its columns a row has `row`, its number; `series` and `series_rank`; `is_held`, for a test file;
    `usable`; `identity`, by which the next night knows it; and `is_young`, if its label is yet to come."""

    def __init__(self, case, files, earlier=None):
        self.case, self.window, source = case, case.tables.get("window"), case.source
        self.has_label, self.targets, self.inputs = case.has_label, source.get("target", []), case.features
        self.given = in_source_order(case, files)
        """The rows of the source as they were drawn, by their numbers."""
        self.rows = self._read(files)
        self._identify()
        for entry in case.tables.get("preprocess", ()):
            entries.preprocess(case, entry, self.rows)
        self.unrepeated = self.in_range = [row["row"] for row in self.rows if not row["is_held"]]
        self.count = len(self.unrepeated)
        if "history" not in case.tables:
            self._keep_range()
        if "resample" in case.tables:
            steps = Steps(case, self.rows, earlier and earlier.origin)
            self.rows, self.origin = steps.rows, steps.origin
            self._identify()
        if "history" in case.tables:
            for entry in case.tables["history"]:
                entries.add_history(case, entry, self.rows)
            self._keep_range()
        self._drop()
        self._take_classes(earlier)
        self._wait_for_labels()
        self.runs = self._runs()
        self.examples = [each for each in self._candidates() if self._has_answers(each)]

    def has_its_label(self, row):
        return not self.has_label or (row["label"] is not None and not row.get("is_young"))

    def is_answered(self, row):
        return self.has_its_label(row) and all(row[name] is not None for name in self.targets)

    def _read(self, files):
        """Without the repeats, which are as if the source lacked them."""
        source = self.case.source
        keeps_last = source.get("on_repeat") == "last"
        copied = [
            rows in (files[at + 1 :] if keeps_last else files[:at]) for at, rows in enumerate(files) for _ in rows
        ]
        copied += [False] * len(self.case.held_out)
        # A series counts from its first row. Where no row depends on its neighbours, that row must pass `where`.
        is_filtered = any("where" in entry for entry in self.case.tables.get("preprocess", ()))
        is_filtered &= not (self.window or fills_forward(self.case))
        rows, by_id, ranks = [], {}, {}
        for number, row in enumerate([*self.given, *self.case.held_out]):
            row = row | {"row": number, "is_held": number >= len(self.given), "usable": not row["is_bad"]}
            row["series"] = tuple(row[name] for name in source.get("series", ()))
            if not (is_filtered and row["flag"] == 3):
                ranks.setdefault((row["is_held"], row["series"]), len(ranks))
            if row["usable"] and not copied[number] and "id" in source:
                by_id.setdefault((row["is_held"], row["id"]), []).append(number)
            rows += [row] * (row["is_bad"] or not copied[number])
        kept = -1 if keeps_last else 0
        repeats = {number for numbers in by_id.values() for number in numbers if number != numbers[kept]}
        rows = [row for row in rows if row["row"] not in repeats]
        return [row | {"series_rank": ranks.get((row["is_held"], row["series"]), -1)} for row in rows]

    def _identify(self):
        case, source = self.case, self.case.source
        names = [*case.inputs, *self.targets, *["label"] * self.has_label, "series"]
        names += [name for name in case.carried if name != "steps"]
        names += ["when"] * ("time" in source) + ["cost"] * (source.get("weight") == "cost")
        texts = repr([case.tables.get("preprocess"), case.tables.get("history")])
        names += [name for name in ("site", "key", "flag") if name in texts]
        if hasattr(self, "origin"):
            names += [name for entry in case.tables.get("preprocess", ()) for name in made_by(entry)]
            names = [name for name in names if name not in ("key", "flag")]
        elif "id" in source:
            names = source["id"]
        elif "call" in texts:
            names += ["id"]
        for row in self.rows:
            row["identity"] = tuple(row[name] for name in names)

    def _keep_range(self):
        clock, source = self.case.clock, self.case.source
        rows = [row for row in self.rows if not row["is_held"]]
        kept = [row for row in rows if "since" not in source or row["when"] >= clock.when_of(source["since"])]
        kept = [row for row in kept if "until" not in source or row["when"] < clock.when_of(source["until"])]
        if "last" in source:
            newest = max((row["when"] for row in kept if row["usable"] and self.is_answered(row)), default=0)
            kept = [row for row in kept if row["when"] > newest - count_in(source["last"])]
        inside = set(map(id, kept))
        if not hasattr(self, "origin"):
            # A row that `where` leaves out has no time, and so is not outside the range.
            self.count = sum(id(row) in inside or not row["usable"] for row in rows)
            self.in_range = [row["row"] for row in kept]
        for row in rows:
            row["usable"] &= id(row) in inside

    def _drop(self):
        strict = [name for name in self.inputs if self.case.rule(name)["on_missing"] == "drop"]
        for rows in by_series([row for row in self.rows if row["usable"]]).values():
            times = [row["when"] for row in rows if any(row[name] is not None for name in self.targets)]
            for row in rows:
                # The rows after a series' last target only bring what is known ahead, and are not judged.
                is_ahead = self.targets and "future" in self.case.source and row["when"] > max(times, default=-1)
                row["usable"] = bool(is_ahead) or all(row[name] is not None for name in strict)

    def _take_classes(self, earlier):
        self.classes = self.new_classes = []
        if not self.has_label or "coded" in self.case.topics:
            return
        found = sorted({row["label"] for row in self.rows if row["usable"]} - {None})
        self.classes = list(self.case.source.get("classes", found))
        if earlier:
            self.new_classes = [name for name in self.classes if name not in earlier.classes]
            are_appended = self.case.tables.get("fit", {}).get("on_new", "append") == "append"
            self.classes = earlier.classes + self.new_classes * are_appended
        for row in self.rows:
            row["usable"] &= row["label"] in (None, *self.classes)

    def _wait_for_labels(self):
        if delay := self.case.source.get("label_delay"):
            newest = max(row["when"] for row in self.rows)
            for row in self.rows:
                row["is_young"] = row["when"] > newest - count_in(delay)
                row["usable"] &= bool(self.window) or not row["is_young"]

    def _runs(self):
        """Lists of positions. A run ends at a row that is left out, at a gap, and where the time does not advance."""
        has_time, window = "time" in self.case.source, self.window or {}
        rows = [row | {"at": at} | ({} if has_time else {"when": at}) for at, row in enumerate(self.rows)]
        grouped = list(by_series(rows).values())
        if window.get("events") or not has_time:
            ends_run = lambda before, row, usual: False  # noqa: E731
            grouped = [[row for row in members if row["usable"] or not has_time] for members in grouped]
        else:
            ends_run = self._ends_run
        intervals = [
            [steps for a, b in pairwise(members) if a["usable"] and b["usable"] and (steps := self._apart(a, b))]
            for members in grouped
        ]
        runs = []
        for members, found in zip(grouped, intervals, strict=True):
            usual = statistics.median_low(found if len(found) > 2 else [*chain(*intervals)] or [1])
            for before, row in pairwise([None, *members]):
                if before is None or not row["usable"] or ends_run(before, row, usual):
                    runs.append([])
                runs[-1] += [row["at"]] * row["usable"]
        return [run for run in runs if run]

    def _apart(self, before, row):
        return self.case.clock.step_of(row["when"]) - self.case.clock.step_of(before["when"])

    def _ends_run(self, before, row, usual):
        steps, ticks = self._apart(before, row), row["when"] - before["when"]
        if "resample" in self.case.tables:
            return steps > count_in(self.case.tables["resample"]["every"])
        if max_gap := count_in((self.window or {}).get("max_gap", 0)):
            return not ticks or (ticks > max_gap and steps > min(1.5 * usual, max_gap / self.case.clock.step_ticks))
        return not ticks or steps > 1.5 * usual

    def _candidates(self):
        if not self.window:
            return [Example((at,), (at,)) for at, row in enumerate(self.rows) if row["usable"]]
        window = {"step": 1, "stride": 1, "target_length": 1, "min_length": self.window["length"]} | self.window
        step, found = window["step"], []
        first = max((window["min_length"] - window["length"]) * step, -(window["length"] - 1) * step - 1)
        for run in self.runs:
            for start in range(first, len(run), window["stride"]):
                inputs = [start + at * step for at in range(window["length"])]
                targets = [inputs[-1] + window["horizon"] + at * step for at in range(window["target_length"])]
                if targets[-1] < len(run):
                    places = (tuple(run[at] if at >= 0 else None for at in each) for each in (inputs, targets))
                    found.append(Example(*places))
        return found

    def _has_answers(self, example):
        rows = [self.rows[at] for at in example.targets]
        if self.window and self.window.get("missing_targets") == "mask":
            has_any = any(row[name] is not None for row in rows for name in self.targets)
            return has_any and self.has_its_label(rows[0])
        return all(map(self.is_answered, rows))
