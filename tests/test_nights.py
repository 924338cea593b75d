"""Months of unattended runs, as docs/nightly.md sets them up."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import batchloom
from batchloom.cli import main

PIPELINE = """
[source]
path = "sales.csv"
label = "kind"
time = "day"

[columns]
channel = { encode = "one-hot" }
shop = { encode = "codes" }

[holdout]
test = 0.2
by = "label"

[normalize]

[fit]
from = "previous"
on_new = "%s"

[check]
min_rows = 0.9
max_shift = 3
max_missing = 0.05

[output]
keep = 2
keep_for = "0s"
"""
# The command, on a machine that loses power while it writes the version.
DYING = """
import os, signal
from batchloom.cli import main
from batchloom.storage.fs.local import LocalFolder

def write(folder, name, *pieces, write=LocalFolder.write, **options):
    if folder.location.endswith("/test/0/x"):
        os.kill(os.getpid(), signal.SIGKILL)
    write(folder, name, *pieces, **options)

LocalFolder.write = write
main()
"""
ROWS = 60
NEW_CLASS, TAG, BAD, KILL, ROLLBACK, RELEASE = 6, 9, 12, 16, 20, 23


def lines_of(night, factor=1):
    """New values sort before the old ones, and are soon more common, so that any fresh fit would renumber."""
    rng = np.random.default_rng(night)
    kinds = ["ok", "fraud", *["chargeback"] * (night >= NEW_CLASS)]
    channels = ["web", "till", *(f"app{99 - number}" for number in range(night // 7))]
    for row in range(ROWS):
        kind, shop = row % len(kinds), f"s{99 - rng.integers(night // 2, night + 3)}"
        amount = (rng.normal(50 + night / 10, 2) + 10 * (kind == 1)) * factor
        yield f"{np.datetime64('2024-01-01') + night},{amount:.3f},{rng.choice(channels)},{shop},{kinds[kind]}\n"


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def examples_by_row(store, version):
    """Of train and test together, read with plain Zarr."""
    group = zarr.open_group(store, mode="r")[version]
    names = ("row", "x", "codes", "label")
    arrays = {name: np.concatenate([group[f"{subset}/0/{name}"][:] for subset in ("train", "test")]) for name in names}
    return {name: values[np.argsort(arrays["row"])] for name, values in arrays.items()}


class Model:
    """Linear in the columns that it was trained on, with an embedding for each shop that it knows."""

    def __init__(self, store, version):
        examples, data = examples_by_row(store, version), batchloom.open(store)
        self.width, self.classes, self.shops = examples["x"].shape[1], data.classes, len(data.vocabulary("shop")) + 2
        self.weights = np.linalg.lstsq(self._inputs(examples), np.eye(2)[examples["label"]], rcond=None)[0]

    def scores(self, examples):
        return self._inputs(examples) @ self.weights

    def _inputs(self, examples):
        codes = examples["codes"][:ROWS, 0]
        return np.hstack(
            [examples["x"][:ROWS, : self.width], np.eye(self.shops)[np.where(codes < self.shops, codes, 1)]]
        )


def bytes_in(folder):
    """A file counts once, however many links it has."""
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values())


@pytest.mark.slow
@pytest.mark.parametrize("on_new", ["unknown", "append"])
def test_the_first_nights_model_survives_thirty_nights(tmp_path, on_new):
    pipeline, source, store = tmp_path / "sales.toml", tmp_path / "sales.csv", tmp_path / "sales.zarr"
    pipeline.write_text(PIPELINE % on_new)
    text, published, cached, sizes = "day,amount,channel,shop,kind\n", [], [], {}

    for night in range(30):
        if night == BAD:
            source.write_text(text + "".join(lines_of(night, factor=100)))
            root, refused = (store / "zarr.json").read_bytes(), command("run", pipeline, "--untracked")
            assert (refused.exit_code, (store / "zarr.json").read_bytes()) == (2, root)
            assert 'check.max_shift = 3: "amount"' in refused.stderr
            continue
        source.write_text(text := text + "".join(lines_of(night)))
        if night == KILL:
            dying = subprocess.run([sys.executable, "-c", DYING, "run", pipeline, "--untracked"], env=os.environ)
            assert (dying.returncode, batchloom.open(store).version) == (-signal.SIGKILL, published[-1])
            continue
        result = json.loads(command("run", pipeline, "--untracked", "--json").stdout)
        published.append(result["version"])

        examples = examples_by_row(store, published[-1])
        if night == 0:
            model = Model(store, published[0])
            scores, labels = model.scores(examples), examples["label"]
            assert (scores.argmax(axis=1) == labels).mean() > 0.9
        np.testing.assert_array_equal(model.scores(examples), scores)
        np.testing.assert_array_equal(examples["label"][:ROWS], labels)
        assert np.abs(examples["x"]).max() < 10  # no amount of the bad night
        assert not [warning for warning in result["warnings"] if "moved" in warning]

        if night == TAG:
            tagged = batchloom.tag(store, "prod")
        if night == ROLLBACK:
            batchloom.rollback(store)
            held = published[-2]
        if night == RELEASE:
            batchloom.rollback(store, release=True)
        root = zarr.open_group(store, mode="r").attrs
        assert root["latest"] == (held if ROLLBACK <= night < RELEASE else published[-1])

        # The last two, the tagged and the held one. The cache has what those need, and no more.
        folders = [path for path in store.iterdir() if path.is_dir() and path.name != "pruned"]
        assert len(folders) <= 2 + (night >= TAG) + (ROLLBACK <= night <= RELEASE)
        # Each by its own size: one more one-hot column may make x worth compressing, and the newest the smallest.
        sizes[published[-1]] = bytes_in(store / published[-1])
        assert bytes_in(store) - bytes_in(store / "pruned") < 1.1 * sum(sizes[folder.name] for folder in folders)
        cached.append(len(list((tmp_path / ".batchloom").glob("*/*"))))
        assert cached[-1] <= (len(folders) + 1) * cached[0]

    assert len(set(published)) == 28
    latest = batchloom.open(store)
    assert list(latest.classes) == [*model.classes, *["chargeback"] * (on_new == "append")]
    assert (examples["x"].shape[1] > model.width) == (on_new == "append")
    assert batchloom.open(store, version="prod").version == tagged == published[TAG]
    np.testing.assert_array_equal(model.scores(examples_by_row(store, tagged)), scores)
    assert command("verify", store).exit_code == command("verify", store, "--version", "prod").exit_code == 0
    assert json.loads(command("run", pipeline, "--untracked", "--json").stdout)["version"] == published[-1]


def test_no_check_accepts_a_bad_night_once(tmp_path):
    pipeline, source = tmp_path / "sales.toml", tmp_path / "sales.csv"
    pipeline.write_text(PIPELINE % "unknown")
    text = "day,amount,channel,shop,kind\n" + "".join(lines_of(0))
    statuses = []
    for more, flags in (
        ([], []),
        (lines_of(1, factor=100), []),
        ([], ["--no-check"]),
        ([], []),
        (lines_of(2, factor=10**5), []),
    ):
        source.write_text(text := text + "".join(more))
        statuses.append(command("run", pipeline, "--untracked", *flags).exit_code)
    assert statuses == [0, 2, 0, 0, 2]
