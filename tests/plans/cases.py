"""Seeded pipelines that between them use every way to plan rows, and all that a run of one shows."""

import numpy as np

from batchloom import InputError
from batchloom.core.doubts import DOUBTS
from batchloom.tasks.context import Sizes
from tests.support import run, write_csv

SIZES = Sizes(block_bytes=4000, chunk_bytes=400, fan_out=4)
KINDS = ("table", "windows", "sparse")


class Case:
    def __init__(self, kind, seed):
        self.kind, self.rng = kind, np.random.default_rng([KINDS.index(kind), seed])
        self.columns = self._columns(int(self.rng.integers(150, 320)))
        self.source = {"on_missing": self.pick("keep", "drop", "forward")}
        self.tables = {"seed": seed, **getattr(self, f"_{kind}")()}
        self.tables |= self.maybe(0.5, shuffle={}) | self.maybe(0.2, split_by_label={})
        self.tables |= self.maybe(0.6, partition=self._partition()) | self.maybe(0.6, balance=self._balance())
        self.tables |= self.maybe(0.3, normalize={})
        self.holds_out_a_file = kind != "sparse" and self.rng.random() < 0.15
        self.next_night = self.pick(None, None, "appended", "rewritten")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, chance, **settings):
        return settings if self.rng.random() < chance else {}

    def outcome(self, folder, **settings):
        """Of each night: the arrays, the attributes and the report of changes, or else the refusal."""
        rows = np.arange(len(self.columns["x"]))
        nights = {None: [rows], "appended": [rows[:-40], rows], "rewritten": [rows[:-40], rows[25:]]}
        tables = self.tables | {"source": self.source | {"path": folder / f"a.{self._suffix}"}}
        if self.holds_out_a_file and not tables.get("holdout", {}).get("folds"):
            tables["holdout"] = tables.get("holdout", {}) | {
                "validation": {"path": self._write(folder / "b.csv", rows[:60])}
            }
        found = []
        for own in nights[self.next_night]:
            self._write(tables["source"]["path"], own)
            try:
                store = run(folder, SIZES, run=settings, **tables | {"accept": list(DOUBTS)})
            except InputError as error:
                return [*found, str(error)]
            found.append(
                {"arrays": store.arrays(), "warnings": store.warnings, "change": store.result.change, **store.attrs}
            )
        return found

    @property
    def _suffix(self):
        return "libsvm" if self.kind == "sparse" else "csv"

    def _write(self, path, rows):
        columns = {name: values[rows] for name, values in self.columns.items()}
        if self.kind != "sparse":
            return write_csv(path, **columns)
        lines = zip(columns["label"], columns["x"], columns["shop"], strict=True)
        return path.write_text("".join(f"{label or 0} 1:{x or 'nan'} {2 + shop}:1\n" for label, x, shop in lines))

    def _columns(self, count):
        rng, shops = self.rng, self.pick(1, 3, 12)
        shop = self.pick(np.sort, np.asarray)(rng.integers(0, shops, count) * (rng.random(count) < 0.7))
        time = np.zeros(count, np.int64)
        for number in range(shops):
            steps = rng.choice(
                [1, 2, 7, 0],
                np.count_nonzero(shop == number),
                p=self.pick([1, 0, 0, 0], [0.85, 0.08, 0.05, 0.02], [0.4, 0.3, 0.3, 0]),
            )
            own = np.cumsum(steps) * self.pick(1, 1, 3) + self.pick(0, 0, 30)
            time[shop == number] = self.pick(own, own, own, own[::-1])
        classes = self.pick(2, 5, 40)

        def with_holes(values):
            return np.where(rng.random(count) < self.pick(0, 0.03), "", values.astype(str))

        return {
            "x": with_holes(rng.normal(size=count).round(3)),
            "y": with_holes(rng.normal(size=count).round(3)),
            "label": with_holes(rng.integers(0, classes, count) * (rng.random(count) < 0.6)),
            "colour": with_holes(rng.choice(["red", "green", "NA", "blue"], count)),
            "size": shop % 3,
            "shop": shop,
            "time": with_holes(self.pick(time, np.datetime64("2024-01-01") + time)),
        }

    def _holdout(self, *ways):
        by = self.pick(*ways)
        cut = (
            self.pick(0.2, 0.3, {"rows": 6}, "9d" if "-" in max(self.columns["time"], key=len) else "20")
            if by == "time"
            else 0.25
        )
        more = self.pick({}, {"validation": 0.15}, {"folds": 2})
        more |= self.maybe(0.4 * (by == "time"), gap={"rows": 2}) | self.maybe(0.5 * (by == "series"), stratify=True)
        return self.maybe(0.8, holdout={"by": by, "test": cut, **more})

    def _table(self):
        self.source |= {"label": "label", "target": "y", "series": "shop", "time": "time", "categorical": ["colour"]}
        self.source |= self.maybe(0.3, weight="balanced")
        return self._holdout("label", "random", "time", "series") | self.maybe(0.2, compress={"threshold": 0.3})

    def _sparse(self):
        return self._holdout("label", "random")

    def _windows(self):
        self.source |= {"label": "label", "target": "y", "series": "shop", "ignore": ["colour"]}
        self.source |= self.maybe(0.9, time="time") or {"ignore": ["colour", "time"]}
        self.source |= self.maybe(0.3, static=["size"]) | self.maybe(0.2, future=["x"])
        window = {name: self.pick(1, 2) for name in ("step", "horizon", "target_length", "stride")} | {"length": 3}
        window |= (
            self.maybe(0.3, min_length=1) | self.maybe(0.3, missing_targets="mask") | self.maybe(0.2, materialize=True)
        )
        tables = {"window": window, **self._holdout("time", "time", "series")}
        if "time" in self.source:
            is_dated = "-" in max(self.columns["time"], key=len)
            tables |= self.maybe(0.2, resample={"every": "2d" if is_dated else 2})
            if "resample" not in tables:
                window |= self.maybe(0.3, sort=True) | self.maybe(0.4, max_gap="3d" if is_dated else 3)
        return tables

    def _partition(self):
        schemes = [
            "disjoint-random",
            "disjoint-contiguous",
            "disjoint-round-robin",
            "stratified",
            "random-key",
            "dirichlet",
        ]
        scheme = self.pick(*schemes, *["by-column"] * (self.kind != "sparse"))
        return {"scheme": scheme, "workers": self.pick(1, 2, 5)} | (
            {"column": "label"} if scheme == "by-column" else {}
        )

    def _balance(self):
        strategy = self.pick("oversample", "undersample", "round-robin", "proportional")
        balance = {"strategy": strategy, "batch_size": self.pick(1, 3, 8, 70)}
        if strategy.endswith("sample"):
            return balance | self.maybe(0.5, mix={"0": 2.5}) | self.maybe(0.5, batches=self.pick(2, 11))
        return balance | self.maybe(0.5 * (strategy == "round-robin"), whole_rounds=True)
