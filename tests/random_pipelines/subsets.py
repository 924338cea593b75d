"""The model's holdout. By time it says where each row goes; where chance decides, it checks what the store did."""

import math
from collections import Counter

from tests.random_pipelines.clock import count_in, is_span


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
        return subsets | _by_series(rows, pool, chosen, stored)
    return subsets | chosen


def parts_of(version, folds):
    """By position, where chance has put each example of the source: a subset, or the fold that it validates."""
    parts = {each.targets[0]: name for name, examples in version.wanted.items() for each in examples}
    parts |= {each.targets[0]: number for number, fold in enumerate(folds) for each in fold.wanted["validation"]}
    return {at: part for at, part in sorted(parts.items()) if not version.rows.rows[at]["is_held"]}


def check_chance(rows, parts, known):
    """`known`: the last night's parts, by the identity of a row, or by series. Gives tonight's."""
    holdout, found = rows.case.tables["holdout"], {}
    keys = {at: rows.rows[at]["series" if holdout["by"] == "series" else "identity"] for at in parts}
    copies = Counter(keys.values())
    for at, part in parts.items():
        found.setdefault(keys[at], []).append(part)
    for key in found.keys() & known.keys():
        assert found[key][: len(known[key])] == known[key][: len(found[key])], key
    if holdout["by"] == "series":
        return {key: places[:1] for key, places in found.items()}

    # Rows that are very common, or all rows where few are distinct, are equal by chance and dealt one by one.
    most = 0 if 4 * len(copies) < len(parts) else max(3, 0.05 * len(parts))
    together = {key for key, count in copies.items() if 1 < count <= most}
    assert all(len(set(found[key])) == 1 for key in together - known.keys())
    gone = sum(len(places[len(found.get(key, ())) :]) for key, places in known.items())
    strata = {at: rows.rows[at]["label"] if holdout["by"] == "label" else None for at in parts}
    for stratum in set(strata.values()):
        members = [at for at in parts if strata[at] == stratum]
        # Other rows make up for equal ones. A part is left too large only once it has none of those to give.
        new = [at for at in members if keys[at] not in known or len(known[keys[at]]) < copies[keys[at]]]
        can_give = {parts[at] for at in new if keys[at] not in together}
        slack = sum(parts[at] not in can_give for at in new) + gone
        slack += sum(len(known.get(keys[at], ())) > 1 for at in members) + sum(keys[at] in known for at in new)
        _check_shares(holdout, Counter(parts[at] for at in members), slack)
    return found


def _check_shares(holdout, taken, slack):
    shares = {name: holdout[name] for name in ("test", "validation") if isinstance(holdout.get(name), float)}
    for name, share in shares.items():
        assert abs(taken[name] - taken.total() * share) <= 2 + slack
    for fold in range(holdout.get("folds", 0)):
        assert abs(taken[fold] - (taken.total() - taken["test"]) / holdout["folds"]) <= 1 + slack


def _by_series(rows, pool, chosen, stored):
    held = {rows.rows[at]["series"]: name for at, name in chosen.items()}
    shown = {
        rows.rows[each.targets[0]]["series"] for each in rows.examples if not rows.rows[each.targets[0]]["is_held"]
    }
    if "coded" in rows.case.topics:  # a window of an unknown label is not stored
        shown = {rows.rows[each.targets[0]]["series"] for examples in stored.values() for each in examples}
    if not shown >= {rows.rows[at]["series"] for at in pool}:
        raise UndecidedError("a series without a window leaves no trace of its subset")
    return {at: held.get(rows.rows[at]["series"], "train") for at in pool}


def _by_time(rows, pool, holdout, cuts, fold):
    answered, times = [at for at in pool if rows.is_answered(rows.rows[at])], _times(rows, pool, holdout, cuts)
    newest = max((times[at] for at in answered), default=0)
    lines, firsts = {}, {}
    for series in {rows.rows[at]["series"] for at in pool}:
        own = [at for at in pool if rows.rows[at]["series"] == series]
        own.sort(key=times.get)
        up_to_answer = max((place for place, at in enumerate(own, 1) if at in answered), default=0)
        lines[series] = _Line(rows.case, [times[at] for at in own], up_to_answer, newest)
    for row in (row for row in rows.rows if not row["is_held"]):
        firsts[row["series"]] = min(row["when"], firsts.get(row["series"], math.inf))
    one_clock = len(lines) > 1 and (rows.case.clock.has_dates or len(set(firsts.values())) > 1)

    def take(name, cut):
        if one_clock and isinstance(cut, float):
            _take_from_all(lines.values(), name, len(pool) * cut, math.inf)
        else:
            for line in lines.values():
                line.take(name, cut)

    gap = holdout.get("gap", rows.case.source.get("label_delay"))
    if "test" in cuts:
        take("test", cuts["test"])
        if "label_delay" in rows.case.source and (fold is not None or "validation" in cuts):
            take("gap", gap)
    if fold is not None:
        parts, lengths = holdout["folds"] + 1, [len(line.left()[: line.up_to_answer]) for line in lines.values()]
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
    if gap:
        take("gap", gap)
    return {at: lines[rows.rows[at]["series"]].taken.get(times[at], "train") for at in pool}


def _times(rows, pool, holdout, cuts):
    """Rows of one time stay together, unless they are events and every cut counts them."""
    counts_rows = all(isinstance(cut, dict) for cut in (*cuts.values(), holdout.get("gap", {})))
    counts_rows &= "folds" not in holdout and ("label_delay" not in rows.case.source or "gap" in holdout)
    if "events" in rows.case.topics and counts_rows:
        return {at: place for place, at in enumerate(at for run in rows.runs for at in run)}
    return {at: rows.rows[at]["when"] for at in pool}


def _take_from_all(lines, name, count, up_to):
    """From the time on that comes nearest to `count` rows, or else takes more."""
    if times := [time for line in lines for time in line.left(up_to)]:
        edge = min(sorted(set(times)), key=lambda edge: round(abs(sum(time >= edge for time in times) - count), 6))
        for line in lines:
            line.edge = edge
            line.taken |= {time: name for time in line.left() if time >= edge}


class _Line:
    """The times of one series, from whose end one piece after another is taken."""

    def __init__(self, case, times, up_to_answer, newest):
        self.case, self.times, self.up_to_answer, self.taken = case, times, up_to_answer, {}
        self.edge = newest + 1

    def left(self, up_to=math.inf):
        return [time for time in self.times if time not in self.taken and time <= up_to]

    def take(self, name, cut):
        if isinstance(cut, float | dict):
            left = self.left() if isinstance(cut, float) else self.left()[: self.up_to_answer]
            count = math.floor(len(self.times) * cut + 0.5) if isinstance(cut, float) else cut["rows"]
            self.edge = [*self.times, math.inf][max(0, len(left) - count)]
        elif is_span(cut):
            self.edge -= count_in(cut)
        else:
            self.edge = self.case.clock.when_of(cut)
        self.taken |= {time: name for time in self.left() if time >= self.edge}
