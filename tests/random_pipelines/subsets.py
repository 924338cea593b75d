"""The model's holdout. By time it says where each row goes; where chance decides, it checks what the store did."""

import math
from collections import Counter

from tests.random_pipelines.rows import count_in


class UndecidedError(Exception):
    """The store does not show where chance has put some rows."""


def divide(rows, fold, stored):
    """By position, the subset of each row that can be in one. `stored` has the examples of each subset."""
    holdout = rows.case.tables.get("holdout", {})
    pool = [at for at, row in enumerate(rows.rows) if row["usable"] and (rows.window or rows.is_answered(row))]
    subsets = {at: "test" if rows.rows[at]["is_held"] else "train" for at in pool}
    pool = [at for at in pool if subsets[at] == "train"]
    cuts = {name: holdout[name] for name in ("test", "validation") if name in holdout}
    cuts = {name: cut for name, cut in cuts.items() if not (isinstance(cut, dict) and "path" in cut)}
    if "folds" in holdout and fold is None:
        cuts.pop("validation", None)
    if not cuts and fold is None:
        return subsets
    if holdout["by"] == "time":
        return subsets | _by_time(rows, pool, holdout, cuts, fold)
    chosen = {each.targets[0]: name for name, own in stored.items() if name != "train" for each in own}
    chosen = {at: name for at, name in chosen.items() if subsets[at] == "train"}
    if holdout["by"] == "series":
        return subsets | _by_series(rows, pool, chosen)
    stratum = (lambda at: rows.rows[at]["label"]) if holdout["by"] == "label" else (lambda at: 0)
    for value, count in Counter(map(stratum, pool)).items():
        taken = Counter(name for at, name in chosen.items() if stratum(at) == value)
        # Equal rows stay together, and a tiny table may have too few others to make up for that.
        equal = Counter(repr([rows.rows[at].get(name) for name in rows.inputs]) for at in pool if stratum(at) == value)
        slack = max(equal.values()) - 1
        assert all(abs(taken[name] - count * share) <= 2 + slack for name, share in cuts.items())
        assert fold is None or abs(taken["validation"] - (count - taken["test"]) / holdout["folds"]) <= 1 + slack
    return subsets | chosen


def _by_series(rows, pool, chosen):
    held = {rows.rows[at]["series"]: name for at, name in chosen.items()}
    shown = {
        rows.rows[each.targets[0]]["series"] for each in rows.examples if not rows.rows[each.targets[0]]["is_held"]
    }
    if shown != {rows.rows[at]["series"] for at in pool}:
        raise UndecidedError("a series without a window leaves no trace of its subset")
    return {at: held.get(rows.rows[at]["series"], "train") for at in pool}


def _by_time(rows, pool, holdout, cuts, fold):
    answered = [at for at in pool if rows.is_answered(rows.rows[at])]
    newest = max((rows.rows[at]["when"] for at in answered), default=0)
    lines, firsts = {}, {}
    for series in {rows.rows[at]["series"] for at in pool}:
        own = [at for at in pool if rows.rows[at]["series"] == series]
        last = max((rows.rows[at]["when"] for at in own if at in answered), default=-1)
        lines[series] = _Line(rows.case, sorted(rows.rows[at]["when"] for at in own), last, newest)
    for row in (row for row in rows.rows if not row["is_held"]):
        firsts[row["series"]] = min(row["when"], firsts.get(row["series"], math.inf))
    one_clock = len(lines) > 1 and (rows.case.has_dates or len(set(firsts.values())) > 1)

    def take(name, cut):
        if one_clock and isinstance(cut, float):
            _take_from_all(lines.values(), name, len(pool) * cut, math.inf)
        else:
            for line in lines.values():
                line.take(name, cut)

    if "test" in cuts:
        take("test", cuts["test"])
    if fold is not None:
        parts, lengths = holdout["folds"] + 1, [len(line.left(line.last_answered)) for line in lines.values()]
        are_alike = len(set(lengths)) == 1 and lengths[0] >= parts
        count = len(lengths) * (lengths[0] // parts) if are_alike else sum(lengths) // parts
        for name in ["later"] * (holdout["folds"] - 1 - fold) + ["validation"]:
            if "validation" in cuts:
                take(name, cuts["validation"])
            elif one_clock:
                left = [at for at in answered if rows.rows[at]["when"] in lines[rows.rows[at]["series"]].left()]
                _take_from_all(lines.values(), name, count, max((rows.rows[at]["when"] for at in left), default=-1))
            else:
                for line, length in zip(lines.values(), lengths, strict=True):
                    line.take(name, {"rows": length // parts})
    elif "validation" in cuts:
        take("validation", cuts["validation"])
    if "gap" in holdout:
        take("gap", holdout["gap"])
    return {at: lines[rows.rows[at]["series"]].taken.get(rows.rows[at]["when"], "train") for at in pool}


def _take_from_all(lines, name, count, up_to):
    """From the time on that comes nearest to `count` rows, or else takes more."""
    if times := [time for line in lines for time in line.left(up_to)]:
        edge = min(sorted(set(times)), key=lambda edge: round(abs(sum(time >= edge for time in times) - count), 6))
        for line in lines:
            line.edge = edge
            line.taken |= {time: name for time in line.left() if time >= edge}


class _Line:
    """The times of one series, from whose end one piece after another is taken."""

    def __init__(self, case, times, last_answered, newest):
        self.case, self.times, self.last_answered, self.taken = case, times, last_answered, {}
        self.edge = newest + 1

    def left(self, up_to=math.inf):
        return [time for time in self.times if time not in self.taken and time <= up_to]

    def take(self, name, cut):
        if isinstance(cut, float | dict):
            left = self.left() if isinstance(cut, float) else self.left(self.last_answered)
            count = math.floor(len(self.times) * cut + 0.5) if isinstance(cut, float) else cut["rows"]
            self.edge = [*self.times, math.inf][max(0, len(left) - count)]
        elif isinstance(cut, int) or cut.endswith("d"):
            self.edge -= count_in(cut)
        else:
            self.edge = self.case.time_of(cut)
        self.taken |= {time: name for time in self.left() if time >= self.edge}
