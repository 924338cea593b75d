"""Random rows for a case whose roles are drawn."""

import datetime
from itertools import chain, pairwise

from tests.random_pipelines.case import WORDS, fills_forward


def draw_files(dice, case):
    count, series = dice.randint(50, 110), dice.one(1, 2, 3, 5) if "series" in case.source else 1
    rows, files = some_rows(dice, case, count, series), dice.randint(2 if "night" in case.topics else 1, 3)
    if "unpivot" in case.topics:
        rows.sort(key=lambda row: row["when"])
    cuts = [0, *(count * share // 10 for share in (4, 7)[3 - files :]), count]
    if "unpivot" in case.topics:  # each time is a column of one file
        cuts[1:-1] = [[row["when"] for row in rows].index(rows[cut]["when"]) for cut in cuts[1:-1]]
    case.files = [as_a_file(case, rows[low:high]) for low, high in pairwise(cuts)]


def nights(case):
    """The files of each run. A wide table that is queried has one line for each series."""
    found = [case.files[:-1]] * ("night" in case.topics) + [case.files]
    if {"query", "unpivot"} <= case.topics:
        return [[as_a_file(case, [row for rows in files for row in rows])] for files in found]
    return found


def in_source_order(case, files):
    """A query's rows are sorted by their time and then by their first column, where the time is one that sorts."""
    rows, source = [row for each in files for row in each], case.source
    has_sortable_time = "unpivot" not in source and case.clock.spelling not in ("dotted", "parts")
    if "query" in source and "on_repeat" not in source and has_sortable_time:
        rows.sort(key=lambda row: (row["when"], row["id"]))
    return rows


def keep_bad_rows_beside_their_series(case):
    """A bad row of LibSVM has no series. It ends the run of the row before it, which must be the same."""
    if "series" not in case.source or not ("window" in case.topics or fills_forward(case)):
        return
    for rows in [*(in_source_order(case, files) for files in nights(case)), case.held_out]:
        for before, row in pairwise([{"unit": None, "zone": None}, *rows]) if "sparse" in case.topics else ():
            row["is_bad"] &= (before["unit"], before["zone"]) == (row["unit"], row["zone"])
    for row in chain(*case.files, case.held_out) if "unpivot" in case.topics else ():
        row["is_bad"] = False


def some_rows(dice, case, count, series):
    """The last quarter may bring a new series, a new class and new values."""
    source, clock, is_sparse = case.source, case.clock, "sparse" in case.topics
    gaps, holes, news = dice.one(0, 0.04), dice.one(0, 0.04) * (source["on_missing"] != "error"), dice.chance()
    ties = 0.1 * bool(case.topics & {"resample", "events", "history"})
    steps, rows = [clock.first_step + dice.randrange(3) for _ in range(series + 1)], []
    for number in range(count):
        is_late = news and number > 0.75 * count
        unit, known = dice.randrange(series + (is_late and "series" in source)), 7 if is_late else 4
        steps[unit] += dice.one(2, 5) if dice.chance(gaps + ties) else 0 if dice.chance(ties) else 1
        when = clock.start_of(steps[unit])
        if clock.grid == "business days" and "resample" in case.topics and clock.weekday(when) == 4:
            when += dice.chance(0.1)
        # The offsets fit no zone. The few lines of a wide file might, so those are in UTC.
        zone = datetime.timezone(datetime.timedelta(hours=dice.randint(-8, 8) * ("unpivot" not in case.topics)))
        # + 0.0: a column of whole numbers has no -0.0
        row = {name: dice.number() * dice.chance(0.6) + 0.0 for name in ("x0", "x1", "x2")}
        row |= {name: dice.word(known) for name in ("user", "url", "shop", "kind")}
        row |= {"tags": "|".join(dice.word(known) for _ in range(dice.randint(1, 3)))}
        row |= {"paid": datetime.datetime.fromtimestamp(dice.randint(-(10**8), 10**9), zone).isoformat()}
        row |= {"qty": float(dice.randrange(9)), "vip": float(dice.chance()), "zip": str(500 + dice.randrange(known))}
        label = dice.choices("0123", [6, 3, 2, 2 * is_late])[0] if number > 2 else str(number)
        row |= {"y": dice.number(), "y2": dice.number(), "label": label}
        if number > 2:
            row |= {name: None for name in row if dice.chance(holes) and not (is_sparse and name == "label")}
        else:
            row |= dict.fromkeys(("x0", "x1", "x2"), 1.5 + number)
        row |= {"when": when, "unit": f"u{unit // 2 if 'zone' in source.get('series', ()) else unit}"}
        row |= {"zone": f"z{unit % 2}", "area": unit * 1.5 + 0.25, "aisle": WORDS[unit % 3], "id": f"0{number:03}"}
        row |= {"cost": number / 8, "site": f"s{dice.randrange(3)}", "key": f"k{int(dice.random() * 3.1)}"}
        is_bad = "bad rows" in case.topics and number > 9 and dice.chance(0.04)
        rows.append(row | {"flag": dice.randrange(25), "is_bad": is_bad, "spelling": dice.randrange(3)})
    if "window" in case.topics and source["on_missing"] != "error" and dice.chance(0.4):
        for series_rows in _by_unit(rows):  # rows that bring only what is known ahead
            for row in series_rows[-3:]:
                row |= {"y": None, "y2": None}
    return rows


def as_a_file(case, rows):
    """A wide file gives a row for each cell, but for the empty ones at the end of a line."""
    if "unpivot" not in case.topics:
        return rows
    times, cells = sorted({row["when"] for row in rows}), []
    for series_rows in _by_unit(rows):
        values = {row["when"]: row["y"] for row in series_rows if row["y"] is not None}
        last = max(values, default=-1)
        cells += [series_rows[0] | {"when": when, "y": values.get(when)} for when in times if when <= last]
    return cells


def add_repeats(dice, case):
    """Rows that come again, under `on_repeat` with other values, and perhaps a whole file."""
    source = case.source
    keeps_order = (fills_forward(case) or "window" in case.topics) and not case.topics & {"resample", "events"}
    for _ in range(0 if "unpivot" in case.topics else dice.randint(2, 9)):
        file = dice.randrange(len(case.files))
        at = dice.randrange(len(case.files[file]))
        again = case.files[file][at] | ({"x0": dice.number(), "y": dice.number()} if "on_repeat" in source else {})
        is_passed_over = "id" in source and source.get("on_repeat") != "last"
        if (is_passed_over or not keeps_order) and file + 1 < len(case.files):
            file, at = file + 1, dice.randrange(len(case.files[file + 1]))
        case.files[file].insert(at + 1, again)
    if "query" not in case.topics and ("unpivot" in case.topics or dice.chance(0.3)):
        case.files.insert(1, case.files[0])


def draw_rates(dice, case, keys):
    """Each key's rate changes at a few times, of which the first may come after its first rows."""
    times = sorted({row["when"] for rows in case.files for row in rows})
    for key in keys:
        starts = {dice.choice(times[:3]), *dice.sample(times, min(4, len(times)))}
        case.rates += [{"key": key, "when": when, "rate": dice.number()} for when in sorted(starts)]
    dice.shuffle(case.rates)


def _by_unit(rows):
    grouped = {}
    for row in rows:
        grouped.setdefault((row["unit"], row["zone"]), []).append(row)
    return grouped.values()
