"""Whole random pipelines against the plain-loop model, cut so small that every edge and pass of the mover is met."""

import math
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import batchloom
from batchloom import InputError
from batchloom.tasks.context import Sizes
from tests.support import model, random_columns, run, write_csv

MAX_GAP = 2
ROLES = ("label", "target", "series", "time")
SCHEMES = ["disjoint-random", "disjoint-contiguous", "disjoint-round-robin", "stratified", "random-key"]
TOO_LITTLE_DATA = ("would get none", "there are only", "cannot fill one batch", "longest run", "no example to train on")


@dataclass
class Case:
    records: list
    columns: dict
    """The features' cells by name, with None for a missing one."""
    tables: dict
    sparse: bool
    files: int
    sizes: Sizes
    memory: str


def maybe(strategy):
    return st.none() | strategy


@st.composite
def cases(draw, kind):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    count, width = draw(st.integers(20, 90)), draw(st.integers(1, 4))
    on_missing = draw(st.sampled_from(["keep", "drop", "mean", "forward"]))
    x = rng.normal(3, 2, (count, width)).round(3) * (rng.random((count, width)) < 0.6)
    x[1:][rng.random((count - 1, width)) < draw(st.sampled_from([0, 0.04]))] = np.nan
    x[0] = 1.5
    columns = {f"x{at}": [None if math.isnan(value) else value for value in own] for at, own in enumerate(x.T.tolist())}
    rules, roles = {}, {}
    if kind != "sparse" and draw(st.sampled_from([True, True, False])):
        rules, roles = draw(random_columns.rules(list(columns))), draw(random_columns.ROLES)
        columns |= random_columns.cells(rules, rng, count)
        columns = {name: columns[name] for name in draw(st.permutations(list(columns)))}
    dropping = [name for name in columns if random_columns.completed(rules, name, on_missing)["on_missing"] == "drop"]
    series, clocks, records = rng.integers(0, draw(st.integers(1, 3)), count), Counter(), []
    for row in range(count):
        clocks[series[row]] += 5 if rng.random() < 0.04 else 1
        records.append(
            {
                "label": int(rng.choice(3, p=[0.6, 0.3, 0.1])) if row > 2 else row,
                "target": round(rng.normal(), 3),
                "id": f"0{row}",
                "cost": row / 8,
                "series": int(series[row]) if kind != "sparse" else 0,
                "time": clocks[series[row]] if kind != "sparse" else row,
                "dropped": any(columns[name][row] is None for name in dropping),
            }
        )

    small = st.integers(1, 3)
    by = {"table": ["label", "random", "time", "series"], "sparse": ["label", "random"], "windows": ["time", "series"]}
    window = {"length": small, "step": small, "horizon": st.integers(0, 2), "target_length": small, "stride": small}
    window |= {"materialize": st.booleans(), "max_gap": st.just(MAX_GAP)}
    strategy = draw(st.sampled_from(["oversample", "undersample", "round-robin", "proportional"]))
    balance = {"strategy": st.just(strategy), "batch_size": st.integers(1, 7)}
    if strategy.endswith("sample"):
        balance["mix"] = st.sampled_from([{}, {"0": 3}])
    elif strategy == "round-robin":
        balance["whole_rounds"] = st.booleans()
    methods = ["standard", "minmax", "maxabs", *(["robust", "quantile"] if kind != "sparse" else [])]
    tables = {
        "seed": st.integers(0, 5),
        "source": st.just({"on_missing": on_missing, **roles}),
        "columns": st.just(rules),
        "window": st.fixed_dictionaries(window) if kind == "windows" else st.none(),
        "holdout": maybe(
            st.fixed_dictionaries({"test": st.sampled_from([0.2, 0.35]), "by": st.sampled_from(by[kind])})
        ),
        "split_by_label": maybe(st.just({})),
        "shuffle": maybe(st.just({})),
        "partition": maybe(st.fixed_dictionaries({"workers": small, "scheme": st.sampled_from(SCHEMES)})),
        "balance": maybe(st.fixed_dictionaries(balance)),
        "normalize": maybe(st.fixed_dictionaries({"method": st.sampled_from(methods)})),
        "compress": maybe(st.just({"threshold": 0.30103})) if kind != "windows" else st.none(),
        "output": st.fixed_dictionaries({"dtype": st.just("float64"), "codec": st.sampled_from(["none", "zstd"])}),
    }
    tables = {name: table for name, table in draw(st.fixed_dictionaries(tables)).items() if table is not None}
    sizes = Sizes(draw(st.integers(400, 1500)), draw(st.integers(120, 400)), draw(st.integers(2, 4)))
    memory = draw(st.sampled_from(["3kB", "6kB", "1MB"]))
    return Case(records, columns, tables, kind == "sparse", draw(small), sizes, memory)


def write_source(folder, case):
    others = {key: [record[key] for record in case.records] for key in (*ROLES, "id", "cost")}
    for number, rows in enumerate(np.array_split(np.arange(len(case.records)), case.files)):
        columns = {name: [cells[row] for row in rows] for name, cells in (case.columns | others).items()}
        if case.sparse:
            x = np.array([columns[name] for name in case.columns], float).T.tolist()
            entries = (" ".join(f"{i}:{v}" for i, v in enumerate(values, 1) if v) for values in x)
            lines = (f"{label} {text}\n" for label, text in zip(columns["label"], entries, strict=True))
            (folder / f"part{number}.libsvm").write_text("".join(lines))
        else:
            write_csv(folder / f"part{number}.csv", **columns)
    roles = {} if case.sparse else {key: key for key in ROLES} | {"features": list(case.columns)}
    return {"path": folder / "part*", **roles, **case.tables["source"]}


def check(case):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables = case.tables | {"source": write_source(folder, case)}
        try:
            store = run(folder, case.sizes, run={"memory": case.memory, "threads": 2}, **tables)
        except InputError as error:
            if any(cause in str(error) for cause in TOO_LITTLE_DATA):
                reject()
            raise
        expected = Expected(case, store)
        expected.check()
        if not case.sparse:
            batchloom.open(store.result.store).transform.save(folder / "transform.json")
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of values that stay NaN
                expected.check_serving(batchloom.load_transform(folder / "transform.json"))


class Expected:
    def __init__(self, case, store):
        self.store, self.tables, self.records = store, case.tables, case.records
        self.columns, self.source = case.columns, case.tables["source"]
        self.runs = model.runs_of(self.records, MAX_GAP if "window" in self.tables else 1.5)
        rows = [row for row, record in enumerate(self.records) if not record["dropped"]]
        if window := self.tables.get("window"):
            shape = (window[key] for key in ("length", "step", "horizon", "target_length", "stride"))
            windows = model.windows_of(self.runs, *shape)
        else:
            windows = [([row], [row]) for row in rows]
        self.examples = {targets[0]: (inputs, targets) for inputs, targets in windows}
        self.held = self.held_out_rows(rows)
        self.train = [row for row, (_, targets) in self.examples.items() if not self.held & set(targets)]

        fitted_on = [row for row in rows if row not in self.held]
        fitting = model.Fitting(fitted_on, self.runs, centred=not (case.sparse or "compress" in self.tables))
        features, codes = {}, []
        for name, cells in case.columns.items():
            rule = {"scale": self.tables.get("normalize", {}).get("method")}
            rule |= random_columns.completed(self.tables["columns"], name, self.source["on_missing"])
            if rule.get("encode") in ("codes", "hash"):
                codes.append(fitting.codes(cells, rule))
            else:
                features |= fitting.features(name, cells, rule)
        assert case.sparse or store.attrs["features"] == list(features)
        x = model.compressed(zip(*features.values(), strict=True), self.tables.get("compress", {}).get("threshold"))
        self.inputs = {"x": x} | ({"codes": list(zip(*codes, strict=True))} if codes else {})

        self.target_rule = {"scale": None, "on_missing": "keep"} | self.tables["columns"].get("target", {})
        targets = [record["target"] for record in self.records]
        self.targets = model.Fitting(fitted_on, self.runs).features("target", targets, self.target_rule)["target"]

    def label(self, row):
        return self.records[row]["label"]

    def code(self, row):
        return self.source.get("classes", "012").index(str(self.label(row)))

    def held_out_rows(self, rows):
        """By time the model says which; where chance decides, the store does, within what the contract promises."""
        if not (holdout := self.tables.get("holdout")):
            return set()
        if holdout["by"] == "time":
            return model.last_part_of_each_series(self.records, rows, holdout["test"])
        chosen = self.store["test/0/row"].tolist()
        if holdout["by"] == "series":
            named = {self.records[row]["series"] for row in chosen}
            if {self.records[row]["series"] for row in self.examples} != {self.records[row]["series"] for row in rows}:
                reject()  # a series without a window leaves no trace of its subset
            return {row for row in rows if self.records[row]["series"] in named}
        stratum = self.label if holdout["by"] == "label" else lambda row: 0
        for name, count in Counter(map(stratum, rows)).items():
            assert abs(Counter(map(stratum, chosen))[name] - count * holdout["test"]) <= 2
        return set(chosen)

    def check(self):
        groups = [f"train/{worker}" for worker in range(self.tables.get("partition", {}).get("workers", 1))]
        self.check_train([self.store[f"{group}/row"].tolist() for group in groups])
        if "holdout" in self.tables:
            groups.append("test/0")
            wanted = [row for row, (_, targets) in self.examples.items() if self.held >= set(targets)]
            assert self.store["test/0/row"].tolist() == wanted
        if "split_by_label" in self.tables:
            groups.append("by_label")
            assert self.store["by_label/row"].tolist() == sorted(self.train, key=self.code)
        for group in groups:
            self.check_contents(group)

    def check_contents(self, group):
        rows, classes = self.store[f"{group}/row"].tolist(), self.store.attrs["classes"]
        assert [int(classes[code]) for code in self.store[f"{group}/label"]] == list(map(self.label, rows))
        assert classes == self.source.get("classes", sorted(classes))
        stored = {"x": self.store.x(group)}
        if "codes" in self.inputs:
            stored["codes"] = self.stored_codes(group)
        self.check_inputs(stored, [self.examples[example][0] for example in rows])
        if "target" in self.store.version[group]:
            targets = [[self.targets[row] for row in self.examples[example][1]] for example in rows]
            tolerance = 1e-9 if "target" in self.tables["columns"] else 0
            stored = self.store[f"{group}/target"].ravel()
            np.testing.assert_allclose(stored, np.ravel(targets), rtol=tolerance, atol=tolerance)
        if "carry" in self.source:
            assert self.store[f"{group}/id"].tolist() == [self.records[row]["id"] for row in rows]
        if "weight" in self.source:
            np.testing.assert_allclose(self.store[f"{group}/weight"], list(map(self.weight, rows)), rtol=1e-6)

    def stored_codes(self, group):
        if "codes" in self.store.version[group]:
            return self.store[f"{group}/codes"]
        window, timeline = self.tables["window"], self.store["codes_timeline"]
        return timeline[self.store[f"{group}/start"][:, None] + np.arange(window["length"]) * window["step"]]

    def weight(self, row):
        if self.source["weight"] != "balanced":
            return self.records[row]["cost"]
        counts = Counter(map(self.label, self.train))
        return len(self.train) / (len(counts) * counts[self.label(row)]) if counts[self.label(row)] else 1

    def check_inputs(self, fields, rows_of_examples):
        assert fields.keys() == self.inputs.keys()
        for name, by_row in self.inputs.items():
            expected = [[by_row[row] for row in rows] for rows in rows_of_examples]
            np.testing.assert_allclose(fields[name].ravel(), np.ravel(expected), rtol=1e-9, atol=1e-9, err_msg=name)

    def check_serving(self, transform):
        given = [
            {name: cells[row] for name, cells in self.columns.items()} | {key: record[key] for key in ROLES}
            for row, record in enumerate(self.records)
        ]
        fields, last_rows = transform.fields(given, dense=True, with_rows=True)
        inputs = [rows for rows, _ in self.examples.values()]
        places = [last_rows.tolist().index(rows[-1]) for rows in inputs]
        self.check_inputs({name: values[places] for name, values in fields.items()}, inputs)
        for first, *_ in self.runs[:4] if "window" not in self.tables else ():  # which nothing is filled forward into
            self.check_inputs(transform.one(given[first]), [[first]])

    def check_train(self, workers):
        balance = self.tables.get("balance", {})
        everything = [row for rows in workers for row in set(rows)]
        assert len(everything) == len(set(everything))
        if balance.get("strategy") == "undersample":
            assert set(everything) <= set(self.train)
        else:
            assert set(everything) == set(self.train)
        if balance.get("strategy") != "oversample":
            assert sum(map(len, workers)) == len(everything)

        shares = self.shares_without_chance(len(workers))
        if not balance:
            assert shares is None or workers == shares
            return
        for worker, rows in enumerate(workers):
            batches = [batch.tolist() for batch in self.store.batches("row", worker)]
            if balance["strategy"] == "round-robin":
                share = shares[worker] if shares else rows
                assert batches == model.round_robin_batches(
                    share, self.code, balance["batch_size"], balance["whole_rounds"]
                )
                continue
            weights = Counter(map(self.label, rows))
            if "mix" in balance:
                assert len(rows) == len(workers[0])
                if balance["strategy"] == "undersample" and not shares:
                    continue  # which classes the worker held does not show
                weights = {
                    self.label(row): balance["mix"].get(str(self.label(row)), 1) for row in (shares or workers)[worker]
                }
            assert all(len(batch) == balance["batch_size"] for batch in batches[:-1])
            assert all(model.has_mix(list(map(self.label, batch)), weights) for batch in batches)

    def shares_without_chance(self, count):
        scheme = self.tables.get("partition", {}).get("scheme", "disjoint-contiguous")
        if "shuffle" in self.tables or scheme not in ("disjoint-contiguous", "disjoint-round-robin"):
            return None
        if scheme == "disjoint-round-robin":
            return [self.train[worker::count] for worker in range(count)]
        shares, rest = [], self.train
        for remaining in range(count, 0, -1):
            size = math.ceil(len(rest) / remaining)
            shares, rest = [*shares, rest[:size]], rest[size:]
        return shares


@settings(max_examples=40)
@given(cases("table"))
def test_a_random_table_pipeline_matches_the_model(case):
    check(case)


@settings(max_examples=30)
@given(cases("windows"))
def test_a_random_windowed_pipeline_matches_the_model(case):
    check(case)


@settings(max_examples=20)
@given(cases("sparse"))
def test_a_random_sparse_pipeline_matches_the_model(case):
    check(case)
