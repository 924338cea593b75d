"""What is drawn: a pipeline, and the rows of its files.

A row is a dict of plain values, with None for a missing one. Numbers are multiples of 1/64, so that every format
holds them and their sums exactly.
"""

import random
from dataclasses import dataclass, field

from batchloom.tasks.context import Sizes
from tests.random_pipelines.clock import Clock

WORDS = ["a", "b", "Zoë", "d e", "07", "f", 'g"h']
SIZES = [("k0", 0.5), ("k1", 2.25), ("k2", 7.0)]  # a joined table, which lacks k3
CORRECTED_SIZE = ("k1", 4.5)  # its last row, where the join has `on_repeat`

# The model's aggregates, by their text: the function, the column, and the column and test of a filter.
AGGREGATES = {
    "count(*)": ("count", "when"),
    "count(distinct key)": ("distinct", "key"),
    **{f"{name}(x0)": (name, "x0") for name in ("count", "sum", "avg", "min", "max", "stddev", "first", "last")},
    "sum(x0) filter (where x0 > 3)": ("sum", "x0", "x0", lambda value: value > 3),
    "last(y)": ("last", "y"),
    "avg(y)": ("avg", "y"),
    "count(*) filter (where label = '1')": ("count", "when", "label", lambda value: value == "1"),
}


@dataclass
class Case:
    topics: set
    tables: dict
    """The pipeline, with paths that are relative to its folder."""
    clock: Clock = field(default_factory=Clock)
    files: list = field(default_factory=list)
    """The rows of each file of the source."""
    held_out: list = field(default_factory=list)
    """The rows of a test file."""
    rates: list = field(default_factory=list)
    """The rows of the table that is joined as of a time."""
    inputs: list = field(default_factory=list)
    """The columns of the files that are features."""
    format: str = "csv"
    sizes: Sizes = None

    @property
    def source(self):
        return self.tables["source"]

    @property
    def has_label(self):
        return "label" in self.source or "sparse" in self.topics

    @property
    def carried(self):
        column = self.tables.get("partition", {}).get("column")
        return list(dict.fromkeys(filter(None, [*self.source.get("carry", ()), *self.source.get("id", ()), column])))

    @property
    def features(self):
        """The columns that are features once the entries have run, in their order."""
        if "features" in self.source:
            return self.source["features"]
        names = [*self.inputs, *["label"] * ("coded" in self.topics)]
        names += self.source.get("target", []) if self.tables.get("window", {}).get("horizon") else []
        for entry in self.tables.get("preprocess", ()):
            names += made_by(entry)
        for entry in self.tables.get("history", ()):
            names += [name + ending for name in entry["aggregate"] for ending in windows_of(entry)]
            names += entry.get("derive", ())
        return [name for name in dict.fromkeys(names) if name not in self.carried]

    def rule(self, name):
        """With the source's `on_missing` where it has none."""
        rules = self.tables.get("columns", {})
        rule = rules.get(name, rules.get("x*", {}) if name.startswith("x") else {})
        rule = {"encode": "one-hot"} if name == self.source.get("categorical") else rule
        return {"on_missing": "keep" if rule.get("encode") == "multi-hot" else self.source["on_missing"]} | rule


def fills_forward(case):
    rules = case.tables.get("columns", {}).values()
    return "forward" in (case.source["on_missing"], *(rule.get("on_missing") for rule in rules))


def made_by(entry):
    """The columns that an entry of `[[preprocess]]` adds or replaces."""
    if "join" in entry:
        return ["rate" if "as_of" in entry else "size"]
    return ["shifted"] if "call" in entry else list(entry.get("derive", ()))


def windows_of(entry):
    """The `over` and the `delay` of each window of an entry of `[[history]]`, by the ending of its columns' names."""
    over, delay = entry.get("over"), entry.get("delay")
    if isinstance(over, list):
        return {f"_{each['rows'] if isinstance(each, dict) else each}": (each, delay) for each in over}
    if isinstance(delay, list):
        return {f"_{each}": (over, each) for each in delay}
    return {"": (over, delay)}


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
