"""The model's columns: what is fitted on the train rows, or taken over, and each row's inputs and targets."""

import datetime
import math
import statistics
from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import xxhash

from tests.support.model import NAN, carried_forward, center_and_scale

BY_MOMENTS = ("standard", "minmax", "maxabs")


class Fitted:
    """`fields` has, by field and then by feature or column, the value of every row."""

    def __init__(self, rows, train, earlier=None):
        self.rows, self.train, self.case, self.earlier = rows.rows, train, rows.case, earlier
        self.runs, tables, source = rows.runs, rows.case.tables, rows.case.source
        self.normalize = tables.get("normalize", {})
        self.state, self.vocabularies, self.new_values = (
            dict(earlier.state) if earlier and "fit" in tables else {},
            {},
            [],
        )
        static = source.get("static", ())
        columns = {
            "x": [name for name in rows.inputs if name not in static],
            "future": [name for name in rows.inputs if name in source.get("future", ())],
            "static": [name for name in rows.inputs if name in static],
            "target": rows.targets,
        }
        self.fields = {"x": {}}
        for field, name in ((field, name) for field, names in columns.items() for name in names):
            rule = self.case.rule(name) | ({"on_missing": "keep"} if field == "target" else {})
            if rule.get("encode") in ("codes", "hash"):
                coded = "codes" if field == "x" else f"{field}_codes"
                self.fields.setdefault(coded, {})[name] = self._codes(name, rule)
            else:
                self.fields.setdefault(field, {}).update(self._features(field, name, rule))
        for field, known in earlier.fields.items() if earlier else ():
            self.fields[field] = {name: None for name in known if name in self.fields[field]} | self.fields[field]
        if rows.window and rows.window.get("calendar"):
            times = [self.case.clock.local(row["when"]).timetuple() for row in self.rows]
            self.fields["x"]["day of year"] = [(time.tm_yday - 1 + time.tm_hour / 24) / 366 for time in times]
            self.fields["x"]["time of day"] = [time.tm_hour / 24 for time in times]
        if threshold := tables.get("compress", {}).get("threshold"):
            for values in self.fields["x"].values():
                values[:] = [0.0 if abs(value) <= threshold else value for value in values]

    def _vocabulary(self, name, rule):
        if name in self.vocabularies:
            return self.vocabularies[name]
        counts = Counter(value for at in self.train for value in _values_in(self.rows[at][name], rule))
        known = self.earlier.vocabularies[name] if self.earlier else []
        new = [value for value in counts if counts[value] >= rule.get("min_count", 1) and value not in known]
        new = sorted(new, key=lambda value: (-counts[value], value))[: rule.get("max_size", 99) - len(known)]
        self.new_values += new
        if self.earlier and self.case.tables.get("fit", {"on_new": "append"}).get("on_new") != "append":
            new = []
        self.vocabularies[name] = known + (new if rule["encode"] == "codes" else sorted(new))
        return self.vocabularies[name]

    def _codes(self, name, rule):
        cells = [row[name] for row in self.rows]
        if rule["on_missing"] == "forward":
            cells = carried_forward(cells, self.runs, lambda cell: cell is None)
        if rule["encode"] == "hash":
            return [
                0 if cell is None else 1 + xxhash.xxh3_64_intdigest(cell.encode()) % rule["buckets"] for cell in cells
            ]
        known = self._vocabulary(name, rule)
        return [0 if cell is None else 2 + known.index(cell) if cell in known else 1 for cell in cells]

    def _features(self, field, name, rule):
        cells, found = [row[name] for row in self.rows], {}
        if "encode" not in rule:
            found[name] = [NAN if cell is None else _applied(cell, rule) for cell in cells]
        elif rule["encode"] == "calendar":
            # Its offsets fit no zone, but a function's results all get the zone of the time.
            is_called = any("call" in entry for entry in self.case.tables.get("preprocess", ()))
            zone = self.case.clock.zone if "timezone" in self.case.source or is_called else datetime.UTC
            for part, wave in product(rule["parts"], (math.sin, math.cos)):
                found[f"{name} {part} {wave.__name__}"] = [wave(_angle_of(cell, part, zone)) for cell in cells]
        else:
            absent = NAN if rule["encode"] == "one-hot" else 0.0
            for value in self._vocabulary(name, rule):
                found[f"{name}={value}"] = [
                    absent if cell is None else float(value in _values_in(cell, rule)) for cell in cells
                ]
        found = {feature: self._filled_and_scaled(field, feature, values, rule) for feature, values in found.items()}
        return found | (
            {f"{name} missing": [float(cell is None) for cell in cells]} if rule.get("flag_missing") else {}
        )

    def _filled_and_scaled(self, field, feature, values, rule):
        usual = self.normalize.get("method") if field != "target" or self.normalize.get("target") else None
        method, way = None if "encode" in rule else rule.get("scale", usual), rule["on_missing"]
        observed = [at for at in self.train if not math.isnan(values[at])]
        fill, scale = self.state.setdefault(
            (field, feature), self._fit(field, [values[at] for at in observed], method, rule)
        )
        steps = [(fill, scale)] * len(values)
        if rule.get("per", self.normalize.get("per")) == "series" and method in BY_MOMENTS and field != "static":
            steps = self._by_series(
                (field, feature), values, observed, method, None if way in ("mean", "forward") else fill
            )
        values = carried_forward(values, self.runs) if way == "forward" else values
        return [scale(fill if math.isnan(value) else value) for value, (fill, scale) in zip(values, steps, strict=True)]

    def _fit(self, field, observed, method, rule):
        way = rule["on_missing"]
        if isinstance(way, str):
            average = statistics.median if way == "median" else statistics.mean
            fill = NAN if way in ("keep", "drop") else average(observed or [0.0])
        else:
            fill = _applied(way, rule)
        if not observed or method in (None, "none"):
            return fill, float
        if method == "quantile":
            return fill, partial(_normal_score, np.percentile(observed, np.linspace(0, 1, len(observed)) * 100))
        center, scale = self._center_and_scale(observed, method)
        is_sparse = field == "x" and self.case.topics & {"sparse", "compress"}
        return fill, partial(_scaled, 0 if is_sparse else center, scale)

    def _center_and_scale(self, values, method, of_a_series=False):
        """A series whose values sit at few levels is scaled by at least a tenth of their mean."""
        (center, scale), mean = center_and_scale(values, method), statistics.mean(values)
        low, high = self.normalize.get("range", (0, 1)) if method == "minmax" else (0, 1)
        has_spread = min(values) < max(values)
        scale /= high - low if has_spread else 1
        has_few_levels = statistics.pvariance(values) >= 0.6 * (mean - min(values)) * (max(values) - mean)
        if of_a_series and method != "maxabs" and has_few_levels and mean:
            scale = max(scale * has_spread, abs(mean) / 10)
        return center - low * scale, scale

    def _by_series(self, key, values, observed, method, fill):
        """For each row. `fill` is None where it is each series' own mean."""
        grouped = {}
        for at in observed:
            grouped.setdefault(self.rows[at]["series"], []).append(values[at])
        fitted = {
            series: (statistics.mean(own), *self._center_and_scale(own, method, True))
            for series, own in grouped.items()
        }
        fitted["others"] = tuple(map(statistics.median, zip(*fitted.values(), strict=True))) or (0, 0, 1)
        counts, enough = self.state.get((*key, "rows"), {}), max(30, self.case.tables["window"]["length"])
        kept = {
            series: known
            for series, known in self.state.get((*key, "by series"), {}).items()
            if series == "others" or counts[series] >= min(enough, len(grouped.get(series, ())))
        }
        self.state[*key, "rows"] = counts | {series: len(own) for series, own in grouped.items() if series not in kept}
        fitted = self.state[*key, "by series"] = fitted | kept
        own = (fitted.get(row["series"], fitted["others"]) for row in self.rows)
        return [(mean if fill is None else fill, partial(_scaled, center, scale)) for mean, center, scale in own]


def _values_in(cell, rule):
    return set() if cell is None else set(cell.split(rule["separator"])) if "separator" in rule else {cell}


def _applied(value, rule):
    value = min(max(value, rule["clip"][0]), rule["clip"][1]) if "clip" in rule else value
    return float(getattr(np, rule["apply"])(value) if "apply" in rule else value)


def _scaled(center, scale, value):
    return (value - center) / scale


def _normal_score(quantiles, value):
    """As scikit-learn's QuantileTransformer defines it."""
    if math.isnan(value):
        return NAN
    marks = np.linspace(0, 1, len(quantiles))
    share = (np.interp(value, quantiles, marks) - np.interp(-value, -quantiles[::-1], -marks[::-1])) / 2
    share = 0 if value <= quantiles[0] else 1 if value >= quantiles[-1] else share
    tail = 1e-7 - math.ulp(1)
    return statistics.NormalDist().inv_cdf(min(max(share, tail), 1 - tail))


def _angle_of(text, part, zone):
    if text is None:
        return NAN
    moment = datetime.datetime.fromisoformat(text).astimezone(zone).timetuple()
    turns = {
        "hour": moment.tm_hour / 24,
        "weekday": moment.tm_wday / 7,
        "month": (moment.tm_mon - 1) / 12,
        "day-of-year": (moment.tm_yday - 1) / 366,
    }
    return math.tau * turns[part]
