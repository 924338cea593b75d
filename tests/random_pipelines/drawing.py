"""A random pipeline, from a seed. `test_coverage.py` holds it to drawing from every setting."""

from batchloom.tasks.context import Sizes
from tests.random_pipelines import data
from tests.random_pipelines.case import AGGREGATES, Case, Dice, windows_of
from tests.random_pipelines.clock import ZONE, Clock
from tests.random_pipelines.files import columns_of
from tests.random_pipelines.topics import CASES, topics_of_all

SCALES = ["standard", "minmax", "maxabs", "robust", "quantile"]
SCHEMES = ["disjoint-random", "disjoint-contiguous", "disjoint-round-robin", "random-key", "by-column"]


def numbered(seed, number):
    topics = topics_of_all(seed, 5 * max(CASES, 100))[number]
    case = Case(topics, {"source": {}})
    for topic, add in _TABLES.items():
        if topic in topics or topic in _ALWAYS:
            # A stream for each, so that one more choice here leaves the rest of every case as it was.
            add(Dice(f"{seed} {number} {topic}"), case, case.tables)
    return case


def _has_classes(case):
    return case.has_label and "coded" not in case.topics


def _source(dice, case, tables):
    source, topics = case.source, case.topics
    tables["seed"] = dice.randrange(6)
    case.sizes = Sizes(dice.randint(800, 3000), dice.randint(200, 800), dice.randint(2, 4))
    makes_holes = topics & {"preprocess", "history", "resample", "unpivot"}
    source["on_missing"] = dice.one("keep", "drop", "mean", "forward", *["error"] * (not makes_holes))
    case.inputs += [f"x{at}" for at in range(dice.randint(1, 3))]
    if "sparse" in topics:
        return
    if topics & {"balance", "split_by_label", "label_delay", "coded"} or dice.chance(0.6):
        source["label"] = "label"
    if _has_classes(case):
        classes = dice.sample("0123", 4)
        spelt = {name: ["zero"] * (name == "0") for name in classes}
        source |= dice.some(0.25, classes=[classes, *[spelt] * (not topics & {"history", "resample"})])
        source |= dice.some(0.25, weight=["balanced"])
    if "label" not in source or dice.chance(0.7):
        source["target"] = ["y", "y2"][: dice.one(1, 1, 2)]
    source |= dice.some(0.75, series=[["unit"], ["unit", "zone"]])
    source |= dice.some(0.25, carry=[["id"]], weight=["cost"], categorical=["kind"])
    case.inputs += ["kind"] * ("categorical" in source)
    if "unpivot" in topics:
        source |= {"target": ["y"], "series": source.get("series", ["unit"])}


def _time(dice, case, tables):
    source, topics = case.source, case.topics
    if "sparse" in topics:
        return
    grid = dice.one("business days", "business days", "months", "hours") if "grid" in topics else "days"
    grid = "counter" if not topics & {"grid", "zone"} and dice.chance() else grid
    if "zone" in topics:
        spelling = dice.one("utc", *["local"] * (grid != "hours"), *["offsets"] * (grid != "months"))
    elif grid == "counter" or "unpivot" in topics or dice.chance():
        spelling = "plain"
    else:
        spelling = "unix" if grid == "hours" else dice.one("dotted", "dotted", "unix" if "as_of" in topics else "parts")
    case.clock = Clock(grid, spelling)
    source["time"] = list(case.clock.written(case.clock.first_step))
    source |= {"timezone": ZONE} if spelling in ("local", "utc") else {}
    source |= {"time_format": "unix"} if spelling == "unix" else {}
    if spelling == "dotted":
        source |= {"time_format": dice.one("%d.%m.%y", "day-first"), "century_start": 2000}
    if "unpivot" in topics:
        source["unpivot"] = {"columns": "d_*" if grid == "counter" else "20*", "name": "when", "value": "y"}


def _format(dice, case, tables):
    source = case.source
    if "query" in case.topics:
        case.format = dice.one("parquet", "sqlite")
        source["query"] = "select * from 'part*.parquet'" if case.format == "parquet" else "select * from rows"
        source |= {"database": "sqlite:///rows.db"} if case.format == "sqlite" else {}
        return
    case.format = "libsvm" if "sparse" in case.topics else dice.one("csv", "csv", "csv", "parquet", "jsonl")
    source |= {"path": "part*"} | dice.some(0.2, format=[case.format])
    if case.format == "libsvm":
        source |= dice.some(index_base=[0, 1], n_features=[len(case.inputs)])
    if case.format == "csv":
        source |= dice.some(0.3, delimiter=[";", "\t"], encoding=["cp1252"], skip_rows=[2], missing=["-999", "none"])
        source |= dice.some(decimal=[","]) if "delimiter" in source else {}
        source |= dice.one({}, {}, {"quoting": False}, {"escape": "\\"})
        source |= dice.one({}, {}, {"header": False}, {"header_rows": 2}) if "unpivot" not in case.topics else {}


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
    if "paid" in encoded:
        encoded["paid"] |= dice.one({}, {"type": "time"}, {"time_format": "%Y-%m-%dT%H:%M:%S%z"})
    plain = {name: [numbers(**flag, **ways("mean", "median", 2))] for name in ("x0", "x*")}
    tables["columns"] = encoded | dice.some(**plain) | (dice.some(y=[numbers()]) if "target" in case.source else {})
    case.inputs += encoded


def _types(dice, case, tables):
    """The files spell whole numbers, flags and labels in several ways, whether or not their type is named."""
    rules = tables.setdefault("columns", {})
    rules |= dice.some(qty=[{"type": "integer"}, {"type": "number"}], vip=[{"type": "flag"}])
    rules["zip"] = {"encode": dice.one("codes", "one-hot")} | dice.some(type=["text"])
    case.inputs += ["qty", "vip", "zip"]


def _window(dice, case, tables):
    source, topics = case.source, case.topics
    window = tables["window"] = {"length": dice.randint(1, 4), "horizon": dice.one(0, 1, 1, 2)}
    window["horizon"] = window["horizon"] or int("coded" in topics)
    least = 0 if window["horizon"] else 1
    window |= dice.some(0.3, step=[2], stride=[2, 3], min_length=range(least, window["length"] + 1))
    if "target" in source:
        window |= dice.some(0.4, target_length=[2, 3], missing_targets=["mask"], targets=["timeline", "written"])
    if "events" in topics:
        window["events"] = True
    elif "resample" not in topics:
        window |= dice.some(0.4, max_gap=[case.clock.span(2)])
    if "resample" not in topics:
        window |= dice.some(0.3, materialize=[window.get("targets") != "timeline"])
    if case.clock.has_dates and "fit" not in topics:
        window |= dice.some(0.4, calendar=[True])
    if dice.chance(0.4):
        source["future"] = dice.sample(case.inputs, min(2, len(case.inputs)))
    if dice.chance(0.4):
        source["static"] = dice.one(["area"], ["aisle"], ["area", "aisle"])
        case.inputs += source["static"]
        if "aisle" in source["static"]:
            rule = {"encode": dice.one("codes", "one-hot")} | dice.some(0.3, on_missing=["error"])
            tables.setdefault("columns", {})["aisle"] = rule


def _coded(dice, case, tables):
    rule = {"encode": "codes", "on_missing": "keep"} | dice.some(min_count=[2, 8], max_size=[2, 3])
    tables.setdefault("columns", {})["label"] = rule


def _bad_rows(dice, case, tables):
    case.source["on_bad_row"] = "skip"
    if "sparse" not in case.topics:  # a weight below 0 makes a bad row in any format
        case.source["weight"] = "cost"


def _repeats(dice, case, tables):
    if not case.topics & {"sparse", "unpivot"} and dice.chance(0.6):
        case.source.update({"id": dice.one(["id"], ["id", "site"])} | dice.some(0.7, on_repeat=["first", "last"]))
    data.add_repeats(dice, case)


def _preprocess(dice, case, tables):
    sizes = {"join": "sizes.csv", "on": "key"}
    entries = [
        sizes | dice.some(on_repeat=["first", "last"], source=[{"ignore": "note"}]),
        {"derive": {"twice": "2 * x0 + 1"}},
        {"derive": {"x0": "abs(x0)"}},
        {"where": "flag <> 3"},
        {"call": "features.py:add_shifted", "args": {"by": 2}},
    ]
    tables["preprocess"] = dice.sample(entries, dice.randint(0 if "as_of" in case.topics else 1, 4))


def _as_of(dice, case, tables):
    entries = tables["preprocess"]
    entry = {"join": "rates.csv", "as_of": "valid_from"} | dice.some(within=[case.clock.span(6)])
    # By the time alone it is computed for the steps of [resample], unless it follows a function or the time is text.
    is_text = case.clock.has_dates and case.format in ("parquet", "sqlite")
    is_computable = case.clock.spelling in ("plain", "local") and not (is_text or any("call" in e for e in entries))
    if dice.chance(0.6) or ("resample" in case.topics and ("unpivot" in case.topics or not is_computable)):
        entry["on"] = "key"
    data.draw_rates(dice, case, ["k0", "k1", "k2"] if "on" in entry else [None])
    entries.insert(dice.randint(0, len(entries)), entry)


def _resample(dice, case, tables):
    names = [*case.inputs, *case.source.get("target", ()), *["label"] * ("label" in case.source)]
    names = [name for name in names if name not in case.source.get("static", ())]
    numbers = [name for name in names if name[0] in "xy" or name in ("qty", "vip")]
    aggregates = {name: ["first", "last", *["mean", "sum", "min", "max"] * (name in numbers)] for name in names}
    constants = {"label": "1", "paid": "forward", "zip": "500"}
    fills = {name: ["forward", constants.get(name, 0 if name in numbers else "a")] for name in names}
    tables["resample"] = {
        "every": case.clock.steps(dice.one(1, 1, 2)),
        "aggregate": dice.some(0.4, **aggregates),
        "fill": dice.some(0.7, **fills),
    } | dice.some(max_fill=[case.clock.span(2)])


def _range(dice, case, tables):
    clock, times = case.clock, [row["when"] for rows in case.files for row in rows]
    newest = clock.step_of(max(times))
    steps = (newest - clock.first_step) * 4 // 5 | 1  # odd, since 24 hours would be a local day
    bounds = {
        "since": [clock.moment(clock.start_of(clock.first_step + 4))],
        "until": [clock.moment(clock.start_of(newest - 1))],
        "last": [clock.span(steps)],
    }
    case.source.update(dice.some(0.3, **bounds) or {(key := dice.choice(list(bounds))): bounds[key][0]})


def _holdout(dice, case, tables):
    source, clock = case.source, case.clock
    ways = ["time", "time"] * ("sparse" not in case.topics)
    ways += ["series"] * 2 * (len({(row["unit"], row["zone"]) for row in case.files[0]}) > 2)
    if "window" not in case.topics:
        ways += ["random", *["label"] * case.has_label] * (2 if case.topics & {"repeats", "night"} else 1)
    by, has_folds = dice.choice(ways), "folds" in case.topics
    test, validation = dice.one(0.2, 0.3), 0.15
    holdout = tables["holdout"] = {"by": by} | ({"folds": dice.one(2, 3)} if has_folds else {})
    if by == "time":
        newest = clock.step_of(max(row["when"] for row in case.files[0]))
        cuts = [(test, validation), ({"rows": 4}, {"rows": 3})]
        cuts += [(clock.span(5), clock.span(3))] * clock.has_dates
        cuts += [tuple(str(clock.moment(clock.start_of(newest - back))) for back in (2, 5))] * (not has_folds)
        test, validation = dice.choice(cuts)
        holdout |= dice.some(0.3, gap=[{"rows": 1}, clock.span(2)])
    if dice.chance(0.15) and "gap" not in holdout and case.format != "sqlite":
        rows = data.some_rows(dice, case, 25, 2 if "series" in source else 1)
        test, case.held_out = {"path": f"held.{case.format}"}, data.as_a_file(case, rows)
    holdout |= {"test": test} if not has_folds or case.held_out or dice.chance(0.7) else {}
    holdout |= dice.some(0.5, validation=[validation]) if by == "time" or not has_folds else {}
    holdout |= dice.some(0.7, stratify=[True]) if by == "series" and _has_classes(case) else {}


def _history(dice, case, tables):
    span, holdout = case.clock.span, tables.get("holdout", {})
    cuts = [holdout[key] for key in ("test", "validation", "gap") if key in holdout]
    by = holdout.get("by", "time")
    has_one_cut = by == "time" and case.clock.has_dates and not any(isinstance(cut, dict) for cut in cuts)
    on_steps, tables["history"] = "resample" in case.topics, []
    for number in range(dice.randint(1, 2)):
        entry = {} if on_steps else dice.some(by=[["site"], ["site", "key"], *[["user"]] * ("user" in case.inputs)])
        entry |= dice.some(0.8, over=[span(1), span(4), {"rows": 3}, [span(2), {"rows": 5}]])
        delays = [span(1), span(3), *[[span(1), span(2)]] * (not isinstance(entry.get("over"), list))]
        entry |= dice.one({}, {"current": True}, {"delay": dice.choice(delays)})
        unread = {"key"} if on_steps else set()
        may_read_answers = not case.held_out and (has_one_cut or (by in ("time", "series") and "by" not in entry))
        if "current" in entry or not may_read_answers:
            unread |= {"y", "label"}
        unread |= {"y"} if "target" not in case.source else set()
        has_one_delay = ("delay" in entry) != ("label_delay" in case.source)
        unread |= set() if case.has_label and has_one_delay else {"label"}
        texts = [text for text, (_, *read) in AGGREGATES.items() if not unread & set(read)]
        answers = [text for text in texts if {"y", "label"} & set(AGGREGATES[text])]
        chosen = [*dice.sample(texts[: len(texts) - len(answers)], 2), *(dice.sample(answers, 1) if answers else ())]
        entry["aggregate"] = {f"h{number}{letter}": text for letter, text in zip("abc", chosen, strict=False)}
        entry |= dice.some(0.3, derive=[{f"h{number}d": f"x0 - h{number}a{next(iter(windows_of(entry)))}"}])
        tables["history"].append(entry)
    if on_steps and "window" not in case.topics:  # a step that was filled has no row to be known by
        tables["history"].append({"aggregate": {"steps": "count(*)"}})
        case.source["carry"] = [*case.source.get("carry", ()), *case.source.get("series", ()), "steps"]


def _partition(dice, case, tables):
    schemes = SCHEMES[: 4 if "sparse" in case.topics else 5] + ["stratified", "dirichlet", "dirichlet"] * _has_classes(
        case
    )
    partition = tables["partition"] = {"scheme": dice.choice(schemes + SCHEMES[:2]), "workers": dice.randint(1, 3)}
    if partition["scheme"] in SCHEMES[:2]:
        partition |= dice.some(0.7, sizes=["ceil"])
    if partition["scheme"] == "dirichlet":
        partition |= dice.some(0.8, alpha=[0.1, 5], min_size=[3])
    if partition["scheme"] == "by-column":
        partition["column"] = "site"
        if dice.chance():
            del partition["workers"]


def _balance(dice, case, tables):
    strategy = dice.one("oversample", "undersample", "round-robin", "proportional")
    balance = tables["balance"] = {"strategy": strategy, "batch_size": dice.randint(1, 5)}
    balance |= dice.some(mix=[{"0": 3}], batches=[4, 9]) if strategy.endswith("sample") else {}
    balance |= dice.some(whole_rounds=[True]) if strategy == "round-robin" else {}


def _normalize(dice, case, tables):
    has_series = "window" in case.topics and "series" in case.source
    per_series = has_series and dice.chance()
    method = dice.choice(SCALES[: 3 if per_series or "sparse" in case.topics else 5])
    normalize = tables["normalize"] = {"method": method} | ({"per": "series"} if per_series else {})
    normalize |= dice.some(0.7, range=[[-1, 3]]) if method == "minmax" else {}
    normalize |= dice.some(target=[True]) if "target" in case.source else {}
    if has_series and dice.chance():
        rule = {key: value for key, value in case.rule("x0").items() if key != "on_missing"}
        rule |= {"per": "all"} if per_series else {"per": "series", "scale": dice.choice(SCALES[:3])}
        tables.setdefault("columns", {})["x0"] = rule


def _fit(dice, case, tables):
    tables["fit"] = dice.some(0.8, on_new=["unknown", "append", "append", "error"])
    if "sparse" not in case.topics and dice.chance():
        tables["fit"]["from"] = dice.one("first.json", "first")  # a saved transform, or a tag


def _check(dice, case, tables):
    """`min_rows` is set once the model has counted the rows. But for `new_classes`, the others hold for any data."""
    check = tables["check"] = {"min_rows": 2}
    check |= dice.some(max_missing=[1, {"x*": 1}, False], max_left_out=[1], max_shift=[1e9, {"x*": 1e9}, False])
    check |= {key: False for key in ("max_missing", "max_shift") if key in check and "sparse" in case.topics}
    check |= dice.some(max_class_change=[1000, False], new_classes=[False]) if _has_classes(case) else {}
    check |= dice.some(max_lost_series=[9]) if "series" in case.source else {}
    check |= dice.some(max_age=["90000d"]) if case.clock.has_dates else {}
    tables |= dice.some(schedule=[{"cron": "0 2 * * *", "timezone": ZONE}, {"interval": "1h"}])


def _roles(dice, case, tables):
    source = case.source
    if "sparse" in case.topics:
        return
    dice.shuffle(case.inputs)
    if dice.chance(0.3):
        source["features"] = case.features[::-1]
    else:
        source["ignore"] = [name for name in ("id", "cost", "site", "key", "flag") if name not in case.carried]
        source["ignore"] = [name for name in source["ignore"] if name != source.get("weight")]
    if source.get("header") is False:
        source["names"] = columns_of(case)
    if "window" in case.topics and not case.topics & {"resample", "unpivot"} and dice.chance(0.25):
        tables["window"] |= {} if "events" in case.topics else {"sort": True}
        for rows in case.files:
            dice.shuffle(rows)
    data.keep_bad_rows_beside_their_series(case)


def _output(dice, case, tables):
    tables["output"] = {"dtype": dice.one("float64", "float64", "float32"), "codec": dice.one("none", "zstd", "auto")}
    tables["output"] |= dice.some(0.2, keep=[2], keep_for=["1h"])
    has_entries = case.topics & {"preprocess", "history", "query"}
    tables["run"] = {"memory": "1MB" if has_entries else dice.one("6kB", "12kB", "1MB")}
    tables["run"] |= {"threads": dice.one(1, 2, 2, 3)} | dice.some(0.2, retries=[0])


_ALWAYS = ("source", "time", "format", "rows", "roles", "output")
_TABLES = {
    "source": _source,
    "time": _time,
    "format": _format,
    "columns": _columns,
    "types": _types,
    "window": _window,
    "coded": _coded,
    "bad rows": _bad_rows,
    "label_delay": lambda dice, case, tables: case.source.update(label_delay=case.clock.span(dice.one(1, 2))),
    "rows": lambda dice, case, tables: data.draw_files(dice, case),
    "repeats": _repeats,
    "preprocess": _preprocess,
    "as_of": _as_of,
    "range": _range,
    "resample": _resample,
    "holdout": _holdout,
    "history": _history,
    "split_by_label": lambda dice, case, tables: tables.update(split_by_label={}),
    "shuffle": lambda dice, case, tables: tables.update(shuffle={}),
    "partition": _partition,
    "balance": _balance,
    "normalize": _normalize,
    "fit": _fit,
    "compress": lambda dice, case, tables: tables.update(compress={"threshold": 0.30103}),
    "check": _check,
    "roles": _roles,
    "output": _output,
}
