"""Sixty nights of a pipeline that switches nothing on, fed by exports as they come in life."""

import shutil

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import CheckError
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support import Published

PIPELINE = """
[source]
path = "in/*.csv"
id = "txn"
on_repeat = "last"
time = "day"
label = "kind"
ignore = "customer"

[[preprocess]]
join = "customers.csv"
on = "customer"

[[preprocess]]
join = "labels.csv"
on = "txn"

[columns]
channel = { encode = "one-hot" }
shop = { encode = "codes" }

[holdout]
validation = 0.1
test = 0.2
by = "label"

[schedule]
cron = "0 2 * * *"
"""
ROWS, CUSTOMERS, OVERLAP = 60, 40, 31


class World:
    """The files, as frames. New values sort before the old ones and are soon more common, so a fresh fit renumbers."""

    def __init__(self, folder):
        self.folder, self.rng, self.files, self.written = folder, np.random.default_rng(0), {}, {}
        self.customers = pd.DataFrame({"customer": range(CUSTOMERS), "credit": self.rng.normal(900, 99, CUSTOMERS)})
        self.labels = pd.DataFrame({"txn": [], "kind": []})
        (folder / "in").mkdir()

    def rows(self, night, day):
        rng, ids = self.rng, [f"t{number}" for number in range(len(self.labels), len(self.labels) + ROWS)]
        kinds = rng.choice(["ok", "fraud", "chargeback" if night > 20 else "ok"], ROWS, p=[0.9, 0.07, 0.03])
        self.labels = pd.concat([self.labels, pd.DataFrame({"txn": ids, "kind": kinds})], ignore_index=True)
        columns = {
            "txn": ids,
            "day": str(np.datetime64("2024-01-01") + day),
            "customer": rng.integers(0, CUSTOMERS, ROWS),
            "amount": rng.lognormal(3 + np.sin(night / 9) / 2, 1, ROWS).round(2),
            "channel": rng.choice(["web", "till", *(f"app{9 - at}" for at in range(night // 12))], ROWS),
            "shop": [f"s{199 - at}" for at in rng.integers(night // 2, night + 3, ROWS)],
        }
        return pd.DataFrame(columns)

    def good_night(self, night):
        # The names do not sort as the nights come, so a new file lands among the old ones.
        files, name, old = self.files, f"{night * 37 % 100:02}", self.rng.choice(list(self.files) or [""])
        files[name], oddity = self.rows(night, night), night % 8 if night > 2 else None
        if oddity == 0:  # late
            files[old] = pd.concat([self.rows(night, night - 3), files[old]])
        elif oddity == 1:  # delivered twice
            files[f"{name}-again"] = files[name]
        elif oddity == 2:  # exports overlap
            files[name] = pd.concat([files[old][-20:], files[name]])
        elif oddity == 3:  # corrected in a later file
            files[f"fix{night}"] = files[old][:5].assign(amount=self.rng.lognormal(3, 1, 5).round(2)[: len(files[old])])
        elif oddity == 4:  # deleted
            files[old] = files[old][1:]
        elif oddity == 5:  # written anew, in another order of rows and of columns
            files[old] = files[old].sample(frac=1, random_state=night).iloc[:, ::-1]
        elif oddity == 6:  # the joined tables change
            self.customers = self.customers.assign(credit=self.customers.credit + self.rng.normal(0, 20, CUSTOMERS))
            self.labels.loc[night, "kind"] = "fraud"
        return name

    def write(self, files=None, **joined):
        tables = {f"in/{name}": frame for name, frame in (files or self.files).items()}
        tables |= {"customers": self.customers, "labels": self.labels} | joined
        for name in self.written.keys() - tables.keys():
            (self.folder / f"{name}.csv").unlink()
        for name, frame in tables.items():
            if frame is not self.written.get(name):
                frame.to_csv(self.folder / f"{name}.csv", index=False)
        self.written = tables


def with_changed(world, name, **columns):
    return {"files": world.files | {name: world.files[name].assign(**columns)}}


BAD_NIGHTS = {
    15: ("min_rows", lambda world, name: {"files": {name: world.files[name][:30]}}),
    23: ("max_shift.*amount", lambda world, name: with_changed(world, name, amount=lambda own: own.amount * 100)),
    39: ("max_class_change.*fraud", lambda world, _: {"labels": world.labels.replace({"fraud": "ok"})}),
    47: ("max_missing.*credit", lambda world, _: {"customers": world.customers[:4]}),
    55: ("max_missing.*amount", lambda world, name: with_changed(world, name, amount=np.nan)),
}


@pytest.mark.slow
def test_no_row_or_code_moves_and_only_the_bad_nights_are_stopped(tmp_path):
    world, subsets, numbers = World(tmp_path), {}, {"classes": [], "features": [], "shops": []}
    (path := tmp_path / "shop.toml").write_text(PIPELINE)

    def judge(result):
        store, data = Published(result), batchloom.open(result.store)
        assert (result.warnings, data.version) == ([], result.version)
        now = [(txn, name) for name in ("train", "validation", "test") for txn in store[f"{name}/0/txn"].tolist()]
        assert sorted(txn for txn, _ in now) == sorted(set(pd.concat(world.files.values()).txn))
        assert [txn for txn, name in now if subsets.setdefault(txn, name) != name] == []
        found = {"classes": data.classes, "features": store.attrs["features"], "shops": data.vocabulary("shop")}
        for what, names in found.items():
            assert list(names)[: len(numbers[what])] == numbers[what]
            numbers[what] = list(names)

    for night in range(60):
        name = world.good_night(night)
        if night in BAD_NIGHTS:
            words, spoil = BAD_NIGHTS[night]
            world.write(**spoil(world, name))
            before = batchloom.open(tmp_path / "shop.zarr").version
            with pytest.raises(CheckError, match=words):
                batchloom.run(path, tracked=False)
            assert batchloom.open(tmp_path / "shop.zarr").version == before
            continue
        world.write()
        if night == 44:
            shutil.rmtree(tmp_path / ".batchloom")
        runner = Runner(load_pipeline(path))
        if night == OVERLAP:
            for stage in runner.graph.names[:-1]:
                runner.execute(stage)
            world.files["zz"] = world.rows(night + 30, night)
            world.write()
            judge(batchloom.run(path, tracked=False))
            runner.execute("write")
            judge(runner.result())
        else:
            judge(run_untracked(runner))

    assert (numbers["classes"], len(numbers["features"])) == (["fraud", "ok", "chargeback"], 9)
    shares = pd.Series(subsets).value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({"train": 0.7, "validation": 0.1, "test": 0.2}, abs=0.005)
