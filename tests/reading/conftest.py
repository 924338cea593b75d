"""Stores that many tests read, and none changes."""

import pytest

import batchloom
from tests.reading import stores
from tests.reading.stores import WINDOW, cycle


@pytest.fixture(scope="session")
def opened(tmp_path_factory):
    """By name: the store as batchloom opens it, and as plain zarr reads it."""
    held_out, four = {"holdout": {"validation": 0.1, "test": 0.2}}, {"partition": {"workers": 4}}
    recipes = {
        "plain": (stores.table, cycle(3500), held_out),
        "workers": (stores.table, cycle(203), {"partition": {"workers": 4, "scheme": "random-key"}}),
        "balanced": (stores.table, cycle(700), four | held_out | {"balance": {"batch_size": 12, "mix": {"a": 2}}}),
        "proportional": (stores.table, cycle(203), four | {"balance": {"batch_size": 14, "strategy": "proportional"}}),
        "sparse": (stores.sparse, cycle(900, "0012"), {"shuffle": {}, "split_by_label": {}}),
        "windows": (stores.series, cycle(1500), {"window": WINDOW, "holdout": {"test": 0.1}, "shuffle": {}}),
        "five": (stores.table, cycle(5), {}),
    }
    made = {}

    def open_(name):
        if name not in made:
            make, labels, tables = recipes[name]
            published = make(tmp_path_factory.mktemp(name), labels, **tables)
            made[name] = batchloom.open(published.result.store), published
        return made[name]

    return open_
