"""What the manual tells users to type and import. None of it may go, and all else is free to come and go."""

import importlib.util
import inspect
import json
from collections import defaultdict

import click
import pytest
from click.testing import CliRunner

import batchloom
from batchloom.cli import main
from tests.support import write_csv

NO_OPTIONS = {"storage_options": None}
DEFAULTS = {
    "source": {
        **dict.fromkeys(["path", "target", "time", "ignore", "categorical", "missing"], ()),
        **dict.fromkeys(["label", "series", "features", "format", "delimiter", "header", "skip_rows", "encoding"]),
        **dict.fromkeys(["decimal", "time_format", "index_base", "n_features"]),
        "on_missing": "keep",
        "on_bad_row": "error",
        "storage_options": None,
        **dict.fromkeys(["future", "static", "carry"], ()),
        **dict.fromkeys(["weight", "classes", "since", "until", "last", "sheet", "resize", "mode", "escape"]),
        "century_start": None,
        "header_rows": 1,
        "quoting": True,
    },
    "resample": {"aggregate": {}, "fill": {}, "max_fill": None},
    "window": {
        **dict.fromkeys(["step", "horizon", "target_length", "stride"], 1),
        **dict.fromkeys(["calendar", "materialize", "sort", "events"], False),
        **dict.fromkeys(["max_gap", "min_length", "targets"]),
        "missing_targets": "drop",
    },
    "holdout": {"validation": 0, "test": 0, "by": None, "folds": None, "stratify": False, "gap": None},
    "split_by_label": {},
    "shuffle": {},
    "partition": {"workers": 1, "scheme": None, "sizes": "even", "alpha": 0.5, "min_size": 1, "column": None},
    "balance": {"batch_size": 128, "strategy": "oversample", "mix": {}, "batches": None, "whole_rounds": False},
    "normalize": {
        "method": "standard",
        "range": (0, 1),
        "bits": None,
        "channel_axis": None,
        "target": False,
        "per": None,
    },
    "fit": {"from": "previous", "on_new": None},
    "check": {
        **dict.fromkeys(["min_rows", "max_shift", "max_missing", "max_left_out", "max_lost_series", "max_age"]),
        "new_classes": True,
    },
    "compress": {"threshold": 1e-11},
    "output": {"path": None, "dtype": "float32", "codec": "auto", "keep": 3, "keep_for": "24h"} | NO_OPTIONS,
    "run": {"cache": ".batchloom", "memory": None, "threads": None, "scheduler": None, "retries": 3} | NO_OPTIONS,
    "schedule": {"interval": None, "timezone": None},
}
REQUIRED = {"window": {"length": 3}, "schedule": {"cron": "0 2 * * *"}, "resample": {"every": "1d"}}
RULE_KEYS = "encode min_count max_size buckets separator parts time_format clip apply on_missing flag_missing scale"
ENTRY_KEYS = "join on source derive where call args"

CHOICES = {
    "source.on_missing": "keep drop mean forward error",
    "source.on_bad_row": "error skip",
    "source.decimal": ". ,",
    "source.format": "csv tsv whitespace parquet libsvm npy npz idx zarr",
    "holdout.by": "label random time series",
    "partition.scheme": "disjoint-random disjoint-contiguous disjoint-round-robin stratified random-key dirichlet",
    "partition.sizes": "even ceil",
    "balance.strategy": "oversample undersample round-robin proportional",
    "normalize.method": "standard minmax maxabs image robust quantile",
    "normalize.per": "series",
    "fit.on_new": "unknown append error",
    "output.dtype": "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    "output.codec": "auto none zstd",
}

FLAGS = {
    "demo": "--untracked",
    "init": "--label --target --time --series --set",
    "plan": "--json --set",
    "run": "--json --set --force --untracked --no-check",
    "inspect": "--json --version",
    "verify": "--version",
    "report": "--out --version --fold",
    "serve": "--port",
    "ui": "--port",
    "clean": "--set",
    "tag": "--version --delete",
    "rollback": "--to --release",
    "diff": "--json",
    "repair": "",
}

# The keys of each object, by the path to it. A list stands for its items.
RUN_KEYS = {
    "": "store version seconds warnings stages change",
    "stages": "name state attempts seconds blocks blocks_reused",
    "change": "new_rows",
}

PIPELINE = """
source = { path = "data.csv", label = "kind", target = "y", on_missing = "mean", on_bad_row = "skip" }
holdout = { validation = 0.2, test = 0.2 }
split_by_label = {}
shuffle = {}
partition = {}
balance = { batch_size = 4 }
normalize = { target = true }
compress = {}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With one version published, so that the next has a change to tell."""
    folder = tmp_path_factory.mktemp("names")
    write_csv(folder / "data.csv", x=["bad", *range(19)], y=range(20), kind="ab" * 10)
    (folder / "store.toml").write_text(PIPELINE)
    batchloom.run(folder / "store.toml", tracked=False)
    return folder


def printed(*arguments):
    return json.loads(CliRunner().invoke(main, [*map(str, arguments), "--json"]).stdout)


def keys_by_path(value, path="", found=None):
    found = defaultdict(set) if found is None else found
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            found[path].add(key)
            keys_by_path(inner, f"{path}.{key}".lstrip("."), found)
    return found


def lost_keys(value, kept):
    found = keys_by_path(value)
    return {path: lost for path, keys in kept.items() if (lost := set(keys.split()) - found[path])}


def check_attributes(thing, names):
    assert not set(names.split()) - set(dir(thing))


def check_arguments(function, like):
    """Every call that fits `like` still fits, and means the same."""
    now, kept = (inspect.signature(each).parameters for each in (function, like))
    for position, (name, old) in enumerate(kept.items()):
        if old.kind == old.POSITIONAL_OR_KEYWORD:
            assert (list(now)[position], now[name].kind) == (name, old.kind)
        assert name in now
        assert old.default in (old.empty, now[name].default), name
    for new in (now[name] for name in now.keys() - kept.keys()):
        assert new.default is not new.empty or new.kind in (new.VAR_KEYWORD, new.VAR_POSITIONAL), new.name


def test_the_package():
    assert {"run", "open", "load_transform", "Pipeline", "BatchloomError", "InputError"} <= set(batchloom.__all__)
    assert issubclass(batchloom.InputError, batchloom.BatchloomError)
    assert issubclass(batchloom.DamagedError, batchloom.BatchloomError)
    check_arguments(batchloom.run, lambda pipeline, *, data=None, settings=None, force=(), tracked=True: ...)
    check_arguments(batchloom.open, lambda store, version=None: ...)
    check_arguments(batchloom.load_transform, lambda path: ...)
    check_arguments(batchloom.open, lambda store, *, functions=None: ...)
    check_arguments(batchloom.load_transform, lambda path, *, functions=None: ...)
    assert issubclass(batchloom.CheckError, batchloom.InputError)
    check_arguments(batchloom.tag, lambda store, name, version=None, *, delete=False: ...)
    check_arguments(batchloom.rollback, lambda store, to=None, *, release=False: ...)
    check_arguments(batchloom.diff, lambda store, a=None, b=None: ...)
    check_arguments(batchloom.repair, lambda store: ...)


def test_a_dataset(folder):
    data = batchloom.open(folder / "store.zarr")
    names = "version classes features cardinalities vocabulary example_shape transform class_counts by_label loader"
    check_attributes(data, f"{names} folds fold series latest to_frame")
    check_arguments(data.class_counts, lambda subset="train": ...)
    check_arguments(data.by_label, lambda label: ...)
    check_arguments(data.loader, lambda subset="train", *, batch_size=None, rank=None, world_size=1, epoch=0: ...)
    check_arguments(data.loader, lambda *, shuffle=None, drop_last=False, seed=None, dense=False, memory="1GB": ...)
    check_arguments(data.loader, lambda *, worker=None, ids=False: ...)
    check_arguments(data.to_frame, lambda batch, predictions: ...)
    check_arguments(data.vocabulary, lambda column: ...)


def test_a_loader(folder):
    loader = batchloom.open(folder / "store.zarr").loader()
    check_attributes(loader, "epoch batch_size set_epoch state_dict load_state_dict")
    assert len(loader) == len(list(loader))
    assert {"x", "label", "target", "row"} <= next(iter(loader)).keys()
    assert "version" in loader.state_dict()
    check_arguments(loader.set_epoch, lambda epoch: ...)
    check_arguments(loader.load_state_dict, lambda state, elastic=False: ...)


def test_a_transform(folder):
    transform = batchloom.open(folder / "store.zarr").transform
    names = "version classes features cardinalities vocabulary fields one inverse_target save"
    check_attributes(transform, f"{names} series latest to_frame")
    check_arguments(transform.fields, lambda data, *, dense=False, with_rows=False: ...)
    check_arguments(transform.one, lambda record: ...)
    check_arguments(transform.latest, lambda data: ...)
    check_arguments(transform.inverse_target, lambda predictions, series=None: ...)
    check_arguments(transform, lambda data, *, dense=False, with_rows=False: ...)
    check_arguments(transform.inverse_target, lambda predictions: ...)
    check_arguments(transform.save, lambda path: ...)


def test_a_result(folder):
    result = batchloom.run(folder / "store.toml", settings={"seed": 1}, tracked=False)
    for path, thing in {"": result, "stages": result.stages[0], "change": result.change}.items():
        check_attributes(thing, RUN_KEYS[path])
    names = "ingest catalog holdout split_by_label shuffle partition balance normalize compress write"
    assert set(names.split()) <= {stage.name for stage in result.stages}


def test_the_flow():
    from batchloom.flows import prepare

    assert prepare.name == "prepare"
    check_arguments(prepare.fn, lambda pipeline, settings={}, force=(): ...)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_the_dataset_for_pytorch():
    from batchloom.torch import BatchDataset, dataloader

    check_arguments(dataloader, lambda store, subset="train", *, elastic=False, **options: ...)
    check_attributes(BatchDataset, "epoch set_epoch state_dict load_state_dict")
    check_attributes(BatchDataset, "__len__ __iter__")
    check_arguments(BatchDataset, lambda data, subset="train", **options: ...)
    check_arguments(BatchDataset.set_epoch, lambda self, epoch: ...)
    check_arguments(BatchDataset.state_dict, lambda self, step=None: ...)
    check_arguments(BatchDataset.load_state_dict, lambda self, state: ...)


def test_the_settings_and_their_defaults():
    pipeline = batchloom.Pipeline(**{table: REQUIRED.get(table, {}) for table in DEFAULTS})
    found = {table: {key: getattr(getattr(pipeline, table), key) for key in keys} for table, keys in DEFAULTS.items()}
    assert (pipeline.seed, found) == (0, DEFAULTS)
    files = batchloom.Pipeline(holdout={"test": {"path": "x.npy", "label": "y.npy", "target": "z.npy"}}).holdout.test
    check_attributes(files, "path label target")
    check_attributes(pipeline, " ".join(["seed", "columns", "preprocess", *DEFAULTS]))
    for table, keys in REQUIRED.items():
        check_attributes(getattr(pipeline, table), " ".join(keys))
    listed = batchloom.Pipeline(columns={"a": {"encode": "codes"}}, preprocess=[{"where": "a > 0"}])
    check_attributes(listed.columns["a"], RULE_KEYS)
    check_attributes(listed.preprocess[0], ENTRY_KEYS)


def test_the_choices_of_the_settings():
    for setting, choices in CHOICES.items():
        table, key = setting.split(".")
        for choice in choices.split():
            assert getattr(getattr(batchloom.Pipeline(**{table: {key: choice}}), table), key) == choice


@pytest.mark.parametrize(("name", "flags"), FLAGS.items())
def test_a_command_and_its_flags(name, flags):
    command = main.get_command(click.Context(main), name)
    assert set(flags.split()) <= {flag for parameter in command.params for flag in parameter.opts}


def test_the_keys_that_run_prints(folder):
    assert not lost_keys(printed("run", folder / "store.toml", "--set", "seed=2", "--untracked"), RUN_KEYS)


def test_the_keys_of_a_difference(folder):
    version = batchloom.run(folder / "store.toml", settings={"seed": 3}, tracked=False).version
    kept = {"": "a b settings sources rows examples classes columns fields codes means", "sources": "new lost changed"}
    assert not lost_keys(printed("diff", folder / "store.zarr"), kept)
    assert batchloom.diff(folder / "store.zarr").to_json()["b"] == version


def test_the_keys_of_a_plan(folder):
    kept = {
        "": "version is_latest held stages files files_to_parse needs disks budget",
        "needs": "rows examples",
        "disks": "needed free",
    }
    assert not lost_keys(printed("plan", folder / "store.toml"), kept)
