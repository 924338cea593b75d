"""A random pipeline and its rows, from a seed.

A row is a dict of plain values, with None for a missing one. Its `time` is a whole number, which stands for a day
where the case has dates. Numbers are multiples of 1/64, so that every format holds them and their sums exactly.
"""

import datetime
import os
import random
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, pairwise

from batchloom.tasks.context import Sizes

CASES = int(os.environ.get("CASES", "40"))
WORDS = ["a", "b", "Zoë", "d e", "07", "f", "g"]
SCALES = ["standard", "minmax", "maxabs", "robust", "quantile"]
SCHEMES = ["disjoint-random", "disjoint-contiguous", "disjoint-round-robin", "random-key", "by-column"]
SIZE_BY_KEY = {"k0": 0.5, "k1": 2.25, "k2": 7.0}  # the joined table, which lacks k3
FIRST_DAY = datetime.date(2023, 12, 19)  # an even number of days after 1970 began

# How often each is drawn.
TOPICS = {
    "sparse": 0.12,
    "window": 0.5,
    "preprocess": 0.35,
    "columns": 0.7,
    "range": 0.3,
    "resample": 0.4,
    "holdout": 0.7,
    "folds": 0.25,
    "split_by_label": 0.3,
    "shuffle": 0.4,
    "partition": 0.45,
    "balance": 0.3,
    "normalize": 0.6,
    "fit": 0.35,
    "compress": 0.35,
    "check": 0.3,
}
NEEDS = {"resample": "window", "folds": "holdout"}
REFUSED = [
    *(("sparse", other) for other in ("window", "resample", "preprocess", "columns", "range")),
    ("window", "compress"),
    ("resample", "compress"),
]


@dataclass
class Case:
    topics: set
    tables: dict
    """The pipeline, without its paths."""
    files: list = field(default_factory=list)
    """The rows of each file of the source."""
    held_out: list = field(default_factory=list)
    """The rows of a test file."""
    inputs: list = field(default_factory=list)
    """The columns that are features, once the entries have run."""
    format: str = "csv"
    has_dates: bool = False
    lists_features: bool = False
    fits_from_a_file: bool = False
    sizes: Sizes = None

    @property
    def source(self):
        return self.tables["source"]

    def rule(self, name):
        """With the source's `on_missing` where it has none."""
        rules = self.tables.get("columns", {})
        rule = rules.get(name, rules.get("x*", {}) if name.startswith("x") else {})
        rule = {"encode": "one-hot"} if name == self.source.get("categorical") else rule
        return {"on_missing": "keep" if rule.get("encode") == "multi-hot" else self.source["on_missing"]} | rule

    def moment(self, time):
        return str(FIRST_DAY + datetime.timedelta(time)) if self.has_dates else time

    def span(self, count):
        return f"{count}d" if self.has_dates else count

    def time_of(self, moment):
        return (datetime.date.fromisoformat(moment) - FIRST_DAY).days if self.has_dates else int(moment)


class Dice(random.Random):
    def chance(self, share=0.5):
        return self.random() < share

    def one(self, *choices):
        return self.choice(choices)

    def some(self, share=0.5, **choices):
        """Some of the keys, each with one of its values."""
        return {key: self.choice(values) for key, values in choices.items() if self.chance(share)}

    def number(self):
        return round(self.gauss(3, 2) * 64) / 64

    def word(self, known):
        return WORDS[int(self.paretovariate(0.8) - 1) % known]


def numbered(seed, number):
    dice, topics = Dice(f"{seed} {number}"), _topics_of_all(seed, max(CASES, number + 1))[number]
    case = Case(topics, {"seed": dice.randrange(6), "source": {}})
    case.has_dates = dice.chance(0.6)
    case.format = "libsvm" if "sparse" in topics else dice.one("csv", "csv", "parquet", "jsonl")
    case.sizes = Sizes(dice.randint(800, 3000), dice.randint(200, 800), dice.randint(2, 4))
    for topic, add in _TABLES.items():
        if topic in topics or topic in ("source", "rows", "roles", "output"):
            add(dice, case, case.tables)
    return case


@cache
def _topics_of_all(seed, count):
    """Each case has a pair that none before it had, while there is one."""
    dice, found = Dice(seed), []
    left = [pair for pair in combinations(TOPICS, 2) if pair not in REFUSED and pair[::-1] not in REFUSED]
    for _ in range(count):
        found.append(_topics(dice, dice.choice(left) if left else ()))
        left = [pair for pair in left if not set(pair) <= found[-1]]
    return found


def _topics(dice, wanted):
    topics = {*wanted, *(NEEDS[each] for each in wanted if each in NEEDS)}
    for topic, share in TOPICS.items():
        rivals = {other for pair in REFUSED if topic in pair for other in pair}
        if dice.chance(share) and not rivals & topics and NEEDS.get(topic, topic) in topics | {topic}:
            topics.add(topic)
    return topics


def _source(dice, case, tables):
    source, topics = case.source, case.topics
    source["on_missing"] = dice.one("keep", "drop", "mean", "forward")
    case.inputs += [f"x{at}" for at in range(dice.randint(1, 3))]
    if "sparse" in topics:
        return
    if topics & {"balance", "split_by_label"} or dice.chance(0.6):
        source["label"] = "label"
        source |= dice.some(0.25, classes=[dice.sample("0123", 4)], weight=["balanced"])
    if "label" not in source or dice.chance(0.7):
        source["target"] = ["y", "y2"][: dice.one(1, 1, 2)]
    source["time"] = "when"
    source |= dice.some(0.75, series=[["unit"], ["unit", "zone"]])
    source |= dice.some(0.25, carry=["id"], weight=["cost"], categorical=["kind"])
    case.inputs += ["kind"] * ("categorical" in source)


def _columns(dice, case, tables):
    def ways(*more):
        return {"on_missing": ["keep", "drop", "forward", *more]}

    def numbers(**more):
        applied = {"clip": [0.5, 6], "apply": dice.one("log", "log1p", "sqrt")}
        return dice.one(applied, {"clip": [-1, 4]}, {}) | dice.some(scale=[*SCALES, "none"], **more)

    counted, flag = {"min_count": [1, 2, 4], "max_size": [1, 3, 5]}, {"flag_missing": [True]}
    parts = dice.sample(["hour", "weekday", "month", "day-of-year"], dice.randint(1, 2))
    encoded = dice.some(
        0.4,
        user=[{"encode": "codes"} | dice.some(**counted, **ways())],
        url=[{"encode": "hash", "buckets": dice.one(3, 1000)} | dice.some(**ways())],
        shop=[{"encode": "one-hot"} | dice.some(**counted, **flag, **ways("mean", 0))],
        tags=[{"encode": "multi-hot", "separator": "|"} | dice.some(**counted)],
        paid=[{"encode": "calendar", "parts": parts} | dice.some(**flag, **ways("mean", 0))],
    )
    plain = {name: [numbers(**flag, **ways("mean", "median", 2))] for name in ("x0", "x*")}
    tables["columns"] = encoded | dice.some(**plain) | (dice.some(y=[numbers()]) if "target" in case.source else {})
    case.inputs += encoded


def _window(dice, case, tables):
    source, is_on_grid = case.source, "resample" in case.topics
    window = tables["window"] = {"length": dice.randint(1, 4), "horizon": dice.one(0, 1, 1, 2)}
    window |= dice.some(0.3, step=[2], stride=[2, 3], min_length=range(1, window["length"] + 1))
    if "target" in source:
        window |= dice.some(0.4, target_length=[2, 3], missing_targets=["mask"], targets=["timeline", "written"])
    if not is_on_grid:
        window |= dice.some(0.4, max_gap=[case.span(2)])
        window |= dice.some(0.3, materialize=[window.get("targets") != "timeline"])
    if case.has_dates and "fit" not in case.topics:
        window |= dice.some(0.15, calendar=[True])
    if dice.chance(0.4):
        source["future"] = dice.sample(case.inputs, min(2, len(case.inputs)))
    if dice.chance(0.4):
        source["static"] = dice.one(["area"], ["aisle"], ["area", "aisle"])
        case.inputs += source["static"]
        if "aisle" in source["static"]:
            tables.setdefault("columns", {})["aisle"] = {"encode": dice.one("codes", "one-hot")}


def _rows(dice, case, tables):
    count, series = dice.randint(50, 110), dice.one(1, 2, 3, 5) if "series" in case.source else 1
    rows = _some_rows(dice, case, count, series)
    files = dice.randint(2 if "fit" in case.topics else 1, 3)
    cuts = [0, *(count * share // 10 for share in (4, 7)[3 - files :]), count]
    case.files = [rows[low:high] for low, high in pairwise(cuts)]


def _some_rows(dice, case, count, series):
    """The last quarter may bring a new series, a new class and new values."""
    source, is_sparse = case.source, "sparse" in case.topics
    gaps, holes, news = dice.one(0, 0.04), dice.one(0, 0.04), dice.chance()
    repeats = 0.1 * ("resample" in case.topics)
    clocks, rows = [dice.randrange(3) for _ in range(series + 1)], []
    for number in range(count):
        is_late = news and number > 0.75 * count
        unit, known = dice.randrange(series + (is_late and "series" in source)), 7 if is_late else 4
        clocks[unit] += dice.one(2, 5) if dice.chance(gaps + repeats) else 0 if dice.chance(repeats) else 1
        zone = datetime.timezone(datetime.timedelta(hours=dice.randint(-8, 8)))
        row = {name: dice.number() * dice.chance(0.6) for name in ("x0", "x1", "x2")}
        row |= {name: dice.word(known) for name in ("user", "url", "shop", "kind")}
        row |= {"tags": "|".join(dice.word(known) for _ in range(dice.randint(1, 3)))}
        row |= {"paid": datetime.datetime.fromtimestamp(dice.randint(-(10**8), 10**9), zone).isoformat()}
        label = dice.choices("0123", [6, 3, 2, 2 * is_late])[0] if number > 2 else str(number)
        row |= {"y": dice.number(), "y2": dice.number(), "label": label}
        if number > 2:
            row |= {name: None for name in row if dice.chance(holes) and not (is_sparse and name == "label")}
        else:
            row |= dict.fromkeys(("x0", "x1", "x2"), 1.5 + number)
        row |= {"when": clocks[unit], "unit": f"u{unit // 2 if 'zone' in source.get('series', ()) else unit}"}
        row |= {"zone": f"z{unit % 2}", "area": unit * 1.5 + 0.25, "aisle": WORDS[unit % 3], "id": f"0{number}"}
        row |= {"cost": number / 8, "site": f"s{dice.randrange(3)}", "key": f"k{int(dice.random() * 3.1)}"}
        rows.append(row | {"flag": dice.randrange(25)})
    if "window" in case.topics and dice.chance(0.4):  # rows that bring only what is known ahead
        for unit in {(row["unit"], row["zone"]) for row in rows}:
            for row in [row for row in rows if (row["unit"], row["zone"]) == unit][-3:]:
                row |= {"y": None, "y2": None}
    return rows


def _preprocess(dice, case, tables):
    entries = dice.sample(
        [
            {"join": "sizes.csv", "on": "key"},
            {"derive": {"twice": "2 * x0 + 1"}},
            {"derive": {"x0": "abs(x0)"}},
            {"where": "flag <> 3"},
            {"call": "features.py:add_shifted", "args": {"by": 2}},
        ],
        dice.randint(1, 4),
    )
    tables["preprocess"] = entries


def _resample(dice, case, tables):
    names = [*case.inputs, *case.source.get("target", ()), *["label"] * ("label" in case.source)]
    names = [name for name in names if name not in case.source.get("static", ())]
    numbers = [name for name in names if name[0] in "xy"]
    aggregates = {name: ["first", "last", *["mean", "sum", "min", "max"] * (name in numbers)] for name in names}
    fills = {
        name: ["forward", {"label": "1", "paid": "forward"}.get(name, 0 if name in numbers else "a")] for name in names
    }
    tables["resample"] = {
        "every": case.span(dice.one(1, 1, 2)),
        "aggregate": dice.some(0.4, **aggregates),
        "fill": dice.some(0.7, **fills),
    } | dice.some(max_fill=[case.span(2)])


def _range(dice, case, tables):
    newest = max(row["when"] for rows in case.files for row in rows)
    bounds = {"since": [case.moment(4)], "until": [case.moment(newest - 1)], "last": [case.span(newest * 4 // 5)]}
    case.source.update(dice.some(0.3, **bounds) or {(key := dice.choice(list(bounds))): bounds[key][0]})


def _holdout(dice, case, tables):
    source, is_sparse = case.source, "sparse" in case.topics
    ways = ["time", "time"] * (not is_sparse)
    ways += ["series"] * 2 * (len({(row["unit"], row["zone"]) for row in case.files[0]}) > 2)
    if "window" not in case.topics:
        ways += ["random", *["label"] * ("label" in source or is_sparse)]
    by, has_folds = dice.choice(ways), "folds" in case.topics
    test, validation = dice.one(0.2, 0.3), 0.15
    holdout = tables["holdout"] = {"by": by} | ({"folds": dice.one(2, 3)} if has_folds else {})
    if by == "time":
        newest = max(row["when"] for row in case.files[0])
        cuts = [(test, validation), ({"rows": 4}, {"rows": 3})]
        cuts += [("5d", "3d")] * case.has_dates
        cuts += [(str(case.moment(newest - 2)), str(case.moment(newest - 5)))] * (not has_folds)
        test, validation = dice.choice(cuts)
        holdout |= dice.some(0.3, gap=[{"rows": 1}, case.span(2)])
    if dice.chance(0.15) and "gap" not in holdout:
        test, case.held_out = {"path": "held"}, _some_rows(dice, case, 25, 2 if "series" in source else 1)
    holdout |= {"test": test} if not has_folds or case.held_out or dice.chance(0.7) else {}
    holdout |= dice.some(0.5, validation=[validation]) if by == "time" or not has_folds else {}
    holdout |= dice.some(stratify=[True]) if by == "series" and "label" in source else {}


def _partition(dice, case, tables):
    is_sparse = "sparse" in case.topics
    schemes = SCHEMES[: 4 if is_sparse else 5] + ["stratified", "dirichlet"] * ("label" in case.source or is_sparse)
    partition = tables["partition"] = {"scheme": dice.choice(schemes), "workers": dice.randint(1, 3)}
    if partition["scheme"] == "dirichlet":
        partition |= dice.some(alpha=[0.1, 5], min_size=[3])
    if partition["scheme"] == "by-column":
        partition["column"] = "site"
        if dice.chance():
            del partition["workers"]


def _balance(dice, case, tables):
    strategy = dice.one("oversample", "undersample", "round-robin", "proportional")
    balance = tables["balance"] = {"strategy": strategy, "batch_size": dice.randint(1, 5)}
    balance |= dice.some(mix=[{"0": 3}]) if strategy.endswith("sample") else {}
    balance |= dice.some(whole_rounds=[True]) if strategy == "round-robin" else {}


def _normalize(dice, case, tables):
    per_series = "window" in case.topics and "series" in case.source and dice.chance()
    normalize = tables["normalize"] = {
        "method": dice.choice(SCALES[: 3 if per_series or "sparse" in case.topics else 5])
    }
    normalize |= {"per": "series"} if per_series else {}
    normalize |= dice.some(target=[True]) if "target" in case.source else {}


def _check(dice, case, tables):
    """`min_rows` is set once the model has counted the rows. The others hold for any data."""
    tables["check"] = dice.some(max_missing=[1], max_left_out=[1])
    tables["check"] |= dice.some(max_lost_series=[9]) if "series" in case.source else {}
    tables["check"] |= dice.some(max_age=["90000d"]) if case.has_dates and "time" in case.source else {}


def _roles(dice, case, tables):
    if "sparse" not in case.topics:
        dice.shuffle(case.inputs)
        case.lists_features = dice.chance(0.3)
    if "window" in case.topics and "resample" not in case.topics and dice.chance(0.2):
        tables["window"]["sort"] = True
        for rows in case.files:
            dice.shuffle(rows)
    if "fit" in case.topics and "sparse" not in case.topics:
        case.fits_from_a_file = dice.chance(0.3)


def _output(dice, case, tables):
    tables["output"] = {"dtype": dice.one("float64", "float64", "float32"), "codec": dice.one("none", "zstd")}
    tables["run"] = {"memory": dice.one("6kB", "12kB", "1MB", "1MB") if "preprocess" not in tables else "1MB"}


_TABLES = {
    "source": _source,
    "columns": _columns,
    "window": _window,
    "rows": _rows,
    "preprocess": _preprocess,
    "range": _range,
    "resample": _resample,
    "holdout": _holdout,
    "split_by_label": lambda dice, case, tables: tables.update(split_by_label={}),
    "shuffle": lambda dice, case, tables: tables.update(shuffle={}),
    "partition": _partition,
    "balance": _balance,
    "normalize": _normalize,
    "fit": lambda dice, case, tables: tables.update(fit={"on_new": dice.one("unknown", "append", "append", "error")}),
    "compress": lambda dice, case, tables: tables.update(compress={"threshold": 0.30103}),
    "check": _check,
    "roles": _roles,
    "output": _output,
}
