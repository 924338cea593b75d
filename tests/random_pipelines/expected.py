"""One data set of a store, which is a version or a fold, held against the model."""

import math
from collections import Counter

import numpy as np

from tests.random_pipelines.fitting import Fitted
from tests.random_pipelines.subsets import divide
from tests.support import model

EVERYTHING = 10**4
INPUTS = ("x", "codes", "future", "future_codes", "static", "static_codes", "mask")


class Expected:
    def __init__(self, rows, data, workers, fold=None, earlier=None):
        self.rows, self.data, self.case, self.tables = rows, data, rows.case, rows.case.tables
        self.options = {"shuffle": False, "dense": True, "ids": bool(rows.window)}
        self.has_steps, self.is_coded = "resample" in self.tables, "coded" in self.case.topics
        self.example_of = {self.key(rows.rows[each.targets[0]]): each for each in rows.examples}
        holdout = self.tables.get("holdout", {})
        held = ["test"] * ("test" in holdout)
        held += ["validation"] * (fold is not None or ("validation" in holdout and "folds" not in holdout))
        size = {} if "balance" in self.tables else {"batch_size": EVERYTHING}
        self.workers = [list(data.loader(worker=number, **size, **self.options)) for number in range(workers)]
        self.batches = {name: list(data.loader(name, batch_size=EVERYTHING, **self.options)) for name in held}
        self.batches["train"] = [batch for own in self.workers for batch in own]
        self.stored = {name: self.examples_in(own, name) for name, own in self.batches.items()}

        subsets = divide(rows, fold, self.stored)
        self.wanted = {
            name: [each for each in rows.examples if {subsets[at] for at in each.targets} == {name}]
            for name in self.stored
        }
        self.fitted = Fitted(rows, [at for at, name in subsets.items() if name == "train"], earlier)
        self.classes = ["<missing>", "<unknown>", *self.fitted.vocabularies["label"]] if self.is_coded else rows.classes
        self.dealt = self.wanted["train"]
        self.wanted = {name: self.with_known_label(examples) for name, examples in self.wanted.items()}
        self.train = self.wanted["train"]

    def key(self, row):
        """A step that was filled has no row, and is known by its series, and by its time or the steps before it."""
        if not self.has_steps:
            return row["row"]
        return row["is_held"], row["series"], self.case.clock.stamp(row["when"]) if self.rows.window else row["steps"]

    def examples_in(self, batches, subset="train"):
        if not self.has_steps:
            return [self.example_of[row] for batch in batches for row in batch["row"].tolist()]
        is_held = subset == "test" and bool(self.case.held_out)
        return [self.example_of[is_held, *ids] for batch in batches for ids in self.ids_of(batch)]

    def ids_of(self, batch):
        """Each example's series, and its time or the steps before it."""
        if not self.rows.window:
            columns = [batch[name].tolist() for name in self.case.source.get("series", ())]
            return [(tuple(series), steps) for steps, *series in zip(batch["steps"].tolist(), *columns, strict=True)]
        names = [name if isinstance(name, tuple) else (name,) for name in self.data.series or ()] or [()]
        times = _as_stamps(batch["time"]).tolist()
        return [(names[series], time) for series, time in zip(batch["series"].tolist(), times, strict=True)]

    def check(self):
        data, fields = self.data, self.fitted.fields
        assert list(data.classes or []) == self.classes
        assert "sparse" in self.case.topics or data.features == list(fields["x"])
        assert {name: data.vocabulary(name) for name in self.fitted.vocabularies} == self.fitted.vocabularies
        for name, batches in self.batches.items():
            assert name == "train" or self.stored[name] == self.wanted[name], name
            for batch in batches:
                self.check_contents(batch, self.examples_in([batch], name))
        self.check_train()
        for name in self.rows.classes if "split_by_label" in self.tables else ():
            if own := [each for each in self.train if self.label(each) == name]:
                self.check_contents(data.by_label(name), own)

    def check_contents(self, batch, examples):
        wanted = [self.fields_of(each) for each in examples]
        assert batch.keys() - {"series", "time"} == wanted[0].keys() - {"time"}
        if "series" in batch:
            assert [series for series, _ in self.ids_of(batch)] == [self.first(each)["series"] for each in examples]
        for name in wanted[0].keys() & batch.keys():
            self.compare(name, batch[name], [each[name] for each in wanted])

    def compare(self, name, found, wanted):
        found = found.toarray() if hasattr(found, "toarray") else _as_stamps(found)
        if found.dtype.kind == "f":
            tolerance = 1e-8 if found.dtype == np.float64 else 1e-6
            np.testing.assert_allclose(found.ravel(), np.ravel(wanted), rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert found.ravel().tolist() == np.ravel(wanted).tolist(), name

    def inputs_of(self, example):
        found, any_row = {}, next(at for at in (*example.targets, *example.inputs[::-1]) if at is not None)
        for name, columns in self.fitted.fields.items():
            places = [any_row] if "static" in name else example.inputs if name in ("x", "codes") else example.targets
            found[name] = [[0 if at is None else values[at] for values in columns.values()] for at in places]
        if "min_length" in (self.rows.window or ()):
            found["mask"] = [at is not None for at in example.inputs]
        return found

    def fields_of(self, example):
        source, row = self.case.source, self.rows.rows[example.targets[0]]
        found = self.inputs_of(example) | {"row": row["row"]}
        if (self.rows.window or {}).get("missing_targets") == "mask":
            found["target_mask"], found["target"] = ~np.isnan(found["target"]), np.nan_to_num(found["target"])
        if self.rows.has_label:
            found["label"] = self.code(example)
        if source.get("weight") == "balanced":
            counts = Counter(map(self.label, self.train))
            found["weight"] = len(self.train) / (len(counts) * counts[row["label"]]) if counts[row["label"]] else 1
        elif "weight" in source:
            found["weight"] = row["cost"]
        found |= {name: "" if row[name] is None else row[name] for name in self.case.carried}
        return found | ({"time": self.case.clock.stamp(row["when"])} if self.rows.window else {})

    def first(self, example):
        """The row of its first target."""
        return self.rows.rows[example.targets[0]]

    def label(self, example):
        return self.first(example)["label"]

    def with_known_label(self, examples):
        return [each for each in examples if not self.is_coded or self.label(each) in self.classes]

    def code(self, example):
        return self.classes.index(self.label(example))

    def check_train(self):
        balance, workers = self.tables.get("balance", {}), [self.examples_in(own) for own in self.workers]
        everything = [each for own in workers for each in set(own)]
        assert len(everything) == len(set(everything))
        if balance.get("strategy") == "undersample" or "batches" in balance:
            assert set(everything) <= set(self.train)
        else:
            assert set(everything) == set(self.train)
        if balance.get("strategy") != "oversample" and "batches" not in balance:
            assert sum(map(len, workers)) == len(everything)

        shares = self.shares_without_chance(len(workers))
        self.check_partition(workers)
        if balance:
            self.check_balance(balance, workers, shares)
        else:
            assert shares is None or workers == shares

    def check_partition(self, workers):
        partition = self.tables.get("partition", {})
        if partition.get("scheme") == "by-column":
            sites = [{self.rows.rows[each.targets[0]]["site"] for each in own} for own in workers]
            assert sum(map(len, sites)) == len(set().union(*sites))
            assert "workers" in partition or all(len(own) <= 1 for own in sites)
        if "balance" in self.tables:
            return
        assert self.is_coded or min(map(len, workers)) >= partition.get("min_size", 1)
        if partition.get("scheme") in ("disjoint-random", "disjoint-contiguous") and not self.is_coded:
            assert list(map(len, workers)) == list(map(len, self.contiguous_shares(len(workers))))
        for name in self.rows.classes if partition.get("scheme") == "stratified" else ():
            counts = [list(map(self.label, own)).count(name) for own in workers]
            assert max(counts) - min(counts) <= 1

    def check_balance(self, balance, workers, shares):
        has_mix = balance["strategy"].endswith("sample")
        for worker, examples in enumerate(workers):
            batches = [self.examples_in([batch]) for batch in self.workers[worker]]
            held = (shares or workers)[worker]
            if balance["strategy"] == "round-robin":
                whole_rounds = balance.get("whole_rounds", False)
                assert batches == model.round_robin_batches(held, self.code, balance["batch_size"], whole_rounds)
                continue
            weights = Counter(map(self.label, examples))
            if has_mix:
                assert len(examples) == len(workers[0])
                assert len(batches) == balance.get("batches", len(batches))
                if (balance["strategy"] == "undersample" or "batches" in balance) and not shares:
                    continue  # which classes the worker held does not show
                weights = {self.label(each): balance.get("mix", {}).get(self.label(each), 1) for each in held}
            assert all(len(batch) == balance["batch_size"] for batch in batches[:-1])
            assert all(model.has_mix(list(map(self.label, batch)), weights) for batch in batches)

    def shares_without_chance(self, count):
        scheme = self.tables.get("partition", {}).get("scheme", "disjoint-contiguous")
        if "shuffle" in self.tables or scheme not in ("disjoint-contiguous", "disjoint-round-robin"):
            return None
        in_turn = [self.dealt[worker::count] for worker in range(count)]
        shares = in_turn if scheme == "disjoint-round-robin" else self.contiguous_shares(count)
        return list(map(self.with_known_label, shares))

    def contiguous_shares(self, count):
        shares, rest, is_even = [], self.dealt, "sizes" not in self.tables.get("partition", {})
        for remaining in range(count, 0, -1):
            size = math.ceil(len(rest) / remaining if is_even else len(self.dealt) / count)
            shares, rest = [*shares, rest[:size]], rest[size:]
        return shares


def _as_stamps(values):
    return values.astype("M8[us]").astype(np.int64) if values.dtype.kind == "M" else values
