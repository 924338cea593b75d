"""What the first release wrote. If a test here fails, mend the code: users have files like these.

The expected values are worked out from each archive's raw data, and the rows of each group are read with plain zarr.
"""

import csv
import json
import shutil
import tarfile
from collections import Counter
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from scipy import sparse

import batchloom
from batchloom.cli import main
from batchloom.reading.report import overview
from batchloom.reading.version import Version
from batchloom.storage.groups import digest
from tests.support import model


class Kept:
    """An unpacked archive. A subclass has `raw`, `classes`, `features`, and `examples`: each array's values by row."""

    def __init__(self, folder):
        with tarfile.open(Path(__file__).parent / "format1" / f"{type(self).__name__.lower()}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        self.folder, self.store = folder, folder / "store.zarr"
        root = zarr.open_group(self.store, mode="r")
        self.name = root.attrs["latest"]
        self.version = root[self.name]

    def rows(self, subset):
        workers = range(len(self.version.attrs["subsets"][subset]["workers"]))
        return [row for worker in workers for row in self.version[f"{subset}/{worker}/row"][:].tolist()]

    def columns(self):
        with open(self.folder / "data.csv", newline="") as file:
            return {name: values for name, *values in zip(*csv.reader(file), strict=True)}

    def check(self, batch):
        assert batch.keys() == {"row", *self.examples}
        for name, by_row in self.examples.items():
            np.testing.assert_allclose(as_dense(batch[name]), [by_row[row] for row in batch["row"]], atol=1e-6)


class Dense(Kept):
    classes, features = ("calm", "storm"), ("rain", "wind=N", "wind=S", "wind=W", "heat")
    raw = cached_property(Kept.columns)

    @cached_property
    def examples(self):
        numbers = np.array([self.raw["rain"], self.raw["heat"]], float).T
        numbers[numbers == -9999] = np.nan
        scaled = model.scaled(numbers, numbers[sorted(set(self.rows("train")))], "standard", fill=True)
        one_hot = [[wind == name for name in "NSW"] for wind in self.raw["wind"]]
        x = [[rain, *wind, heat] for (rain, heat), wind in zip(scaled, one_hot, strict=True)]
        return {"x": dict(enumerate(x)), "label": list(map(self.classes.index, self.raw["sky"]))}


class Sparse(Kept):
    classes, features = ("-1", "+1"), ()

    @cached_property
    def lines(self):
        return [line.split() for line in (self.folder / "data.libsvm").read_text().splitlines()]

    @cached_property
    def raw(self):
        entries = [dict(entry.split(":") for entry in line[1:]) for line in self.lines]
        return sparse.csr_array([[float(row.get(str(index), 0)) for index in range(1, 10)] for row in entries])

    @cached_property
    def examples(self):
        x = model.scaled(self.raw.toarray(), self.raw.toarray(), "maxabs", threshold=0.2)
        return {"x": dict(enumerate(x)), "label": [int(line[0] == "+1") for line in self.lines]}


class Windowed(Kept):
    classes, features = (), ("rain", "heat", "day of year", "time of day")
    raw = cached_property(Kept.columns)

    @cached_property
    def examples(self):
        seconds = [(datetime.fromisoformat(when) - datetime(2024, 1, 1)).total_seconds() for when in self.raw["when"]]
        records = [
            {"series": station, "time": time, "dropped": False}
            for station, time in zip(self.raw["station"], seconds, strict=True)
        ]
        runs = model.runs_of(records, max_gap=3600)
        numbers = [
            [float(rain or "nan"), float(heat)] for rain, heat in zip(self.raw["rain"], self.raw["heat"], strict=True)
        ]
        held_out = model.last_part_of_each_series(records, range(len(records)), 0.25)
        train = [values for row, values in enumerate(numbers) if row not in held_out]
        scaled = model.scaled(model.filled_forward(numbers, runs), train, "standard", fill=True)
        timeline = [
            [*row, time / (366 * 86400), time % 86400 / 86400] for row, time in zip(scaled, seconds, strict=True)
        ]
        windows = model.windows_of(runs, length=3, step=2, horizon=2, target_length=2, stride=1)
        return {
            "x": {targets[0]: [timeline[row] for row in inputs] for inputs, targets in windows},
            "target": {targets[0]: [scaled[row][1] for row in targets] for _, targets in windows},
        }


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    return {kind: kind(tmp_path_factory.mktemp("kept")) for kind in (Dense, Sparse, Windowed)}


@pytest.fixture(params=[Dense, Sparse, Windowed])
def kept(request, archives):
    return archives[request.param]


def as_dense(values):
    return values.toarray() if sparse.issparse(values) else values


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def seal(attributes):
    del attributes["checksum"]
    attributes["checksum"] = digest(attributes)


def test_it_opens_and_every_subset_loads(kept):
    data = batchloom.open(kept.store)
    assert (data.version, tuple(data.classes or ()), tuple(data.features or ())) == (
        kept.name,
        kept.classes,
        kept.features,
    )
    for subset in kept.version.attrs["subsets"]:
        batches = list(data.loader(subset, batch_size=4))
        assert sorted(row for batch in batches for row in batch["row"]) == sorted(kept.rows(subset))
        for batch in batches:
            kept.check(batch)


def test_it_verifies_and_can_be_inspected(kept):
    assert command("verify", kept.store).exit_code == 0
    assert json.loads(command("inspect", kept.store, "--json").stdout)["version"] == kept.name


def test_balanced_batches_and_classes_are_read(archives):
    kept = archives[Dense]
    data, train = batchloom.open(kept.store), sorted(set(kept.rows("train")))
    batches = list(data.loader(rank=1, world_size=2))
    assert {tuple(sorted(batch["label"])) for batch in batches} == {(0, 0, 1, 1)}
    assert sorted(row for batch in batches for row in batch["row"]) == sorted(kept.version["train/1/row"][:])
    assert data.class_counts() == Counter(kept.raw["sky"][row] for row in train)
    assert data.by_label("storm")["row"].tolist() == [row for row in train if kept.raw["sky"][row] == "storm"]
    kept.check(data.by_label("storm"))


def test_its_transform_and_the_saved_one_give_the_examples(kept):
    for transform in (batchloom.open(kept.store).transform, batchloom.load_transform(kept.folder / "transform.json")):
        x, rows = transform(kept.raw, with_rows=True)
        # With two stations by turns, a target two steps after a window's last row is four rows on.
        by_row = dict(zip((rows + 4 * isinstance(kept, Windowed)).tolist(), as_dense(x), strict=True))
        expected = kept.examples["x"]
        np.testing.assert_allclose([by_row[row] for row in expected], list(expected.values()), atol=1e-6)
        assert tuple(transform.classes or ()) == kept.classes


def test_the_saved_transform_scales_targets_back(archives):
    kept = archives[Windowed]
    targets, heat = kept.examples["target"], np.array(kept.raw["heat"], float)
    found = batchloom.load_transform(kept.folder / "transform.json").inverse_target(list(targets.values()))
    np.testing.assert_allclose(found, [heat[[row, row + 4]] for row in targets], atol=1e-9)


def test_a_checkpoint_resumes_with_the_batches_that_it_had_not_seen(kept):
    checkpoint = json.loads((kept.folder / "checkpoint.json").read_text())
    loader = batchloom.open(kept.store).loader("train", batch_size=4)
    loader.load_state_dict(checkpoint["state"])
    to_come = [batch["row"].tolist() for batch in loader]
    assert sorted(row for batch in checkpoint["seen"] + to_come for row in batch) == sorted(kept.rows("train"))
    assert (loader.epoch, to_come) == (3, checkpoint["to_come"])


def test_its_pipeline_still_writes_the_same_arrays_and_attributes(kept, tmp_path):
    settings = {"output.path": tmp_path / "again.zarr", "run.cache": tmp_path / "cache"}
    if "timeline" in kept.version and "train/0/target" in kept.version:
        settings["window.targets"] = "written"
    result = batchloom.run(kept.folder / "store.toml", settings=settings, tracked=False)
    again = zarr.open_group(result.store, mode="r")[result.version]
    assert set(kept.version.attrs) <= set(again.attrs)
    for key in ("classes", "features", "batch_size", "subsets"):
        assert again.attrs[key] == kept.version.attrs[key]
    for path, fields in kept.version.attrs["manifest"]["arrays"].items():
        values = again[path][:]
        assert (list(values.shape), values.dtype) == (fields["shape"], fields["dtype"]), path
        np.testing.assert_allclose(values, kept.version[path][:], atol=1e-6, err_msg=path)


def test_a_run_adds_its_version_beside_the_old_one(tmp_path):
    kept = Dense(tmp_path)
    result = batchloom.run(tmp_path / "store.toml", settings={"seed": 8}, tracked=False)
    assert batchloom.open(kept.store).version == result.version != result.change.previous == kept.name
    kept.check(batchloom.open(kept.store, version=kept.name).by_label("calm"))


def test_it_serves_as_the_last_version_and_no_row_class_or_column_moves(tmp_path):
    """The new file comes first, and its class and its wind sort first, so a first run would move all three."""
    kept = Dense(tmp_path)
    added = [f"{at}.125,{'EN'[at % 2]},{at},{'blue' if at % 3 else 'calm'}" for at in range(30)]
    (tmp_path / "earlier.csv").write_text("\n".join(["rain,wind,heat,sky", *added, ""]))
    settings = {"source.path": ["earlier.csv", "data.csv"]}
    result = batchloom.run(tmp_path / "store.toml", settings=settings, tracked=False)

    data = batchloom.open(kept.store)
    assert (result.warnings, result.change.previous, result.change.new_rows.rows) == ([], kept.name, 30)
    assert (tuple(data.classes), tuple(data.features)) == ((*kept.classes, "blue"), (*kept.features, "wind=E"))
    for subset in ("validation", "test"):
        (batch,) = data.loader(subset, batch_size=100)
        assert [row - 30 for row in batch["row"] if row >= 30] == kept.rows(subset)


def test_it_is_the_baseline_of_a_check(tmp_path):
    kept = Dense(tmp_path)
    added = [f"{500 + at},N,{at},calm" for at in range(12)]
    (tmp_path / "later.csv").write_text("\n".join(["rain,wind,heat,sky", *added, ""]))
    settings = {"source.path": ["data.csv", "later.csv"], "check": {}}
    with pytest.raises(batchloom.CheckError, match=r'"rain".* 12 new rows'):
        batchloom.run(tmp_path / "store.toml", settings=settings, tracked=False)
    assert batchloom.open(kept.store).version == kept.name


def test_reading_leaves_the_format_and_all_that_is_written_has_the_newest(tmp_path):
    kept = Dense(tmp_path)

    def root():
        return zarr.open_group(kept.store, mode="r")

    list(batchloom.open(kept.store).loader())
    assert not batchloom.repair(kept.store).changed
    assert root().attrs["batchloom_format"] == 1
    batchloom.tag(kept.store, "prod")
    assert root().attrs["batchloom_format"] == 3
    version = batchloom.run(tmp_path / "store.toml", tracked=False).version
    assert root()[version].attrs["format"] == 3
    batchloom.open(kept.store).transform.save(tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_text())["batchloom_transform"] == 3


def test_settings_and_attributes_that_a_later_release_adds_are_passed_over(kept, tmp_path):
    def add(metadata):
        attributes = metadata["attributes"]
        pipeline = attributes["pipeline"]
        tables = [table for table in pipeline.values() if isinstance(table, dict)]
        for table in (attributes, attributes["input"]["layout"], pipeline, *tables):
            table["later"] = 1
        pipeline.get("balance", {})["strategy"] = "later"
        seal(attributes)

    store = shutil.copytree(kept.store, tmp_path / "store.zarr")
    edit(store / kept.name / "zarr.json", add)
    data = batchloom.open(store)
    kept.check(next(iter(data.loader(batch_size=4))))
    np.testing.assert_array_equal(*(as_dense(each.transform(kept.raw)) for each in (data, batchloom.open(kept.store))))
    assert command("verify", store).exit_code == 0
    assert "source.later" in str(overview.titled_tables(Version.open(store)))


def test_a_store_of_a_newer_format_says_to_upgrade_and_is_left_as_it_is(tmp_path):
    root = Sparse(tmp_path).store / "zarr.json"
    edit(root, lambda metadata: metadata.update(attributes={"batchloom_format": 4}))
    before = root.read_bytes()
    with pytest.raises(batchloom.InputError, match=r"store format 4.*\nUpgrade batchloom"):
        batchloom.open(root.parent)
    runs = [("run", tmp_path / "store.toml", "--untracked"), ("plan", tmp_path / "store.toml")]
    for arguments in (*runs, *((name, root.parent) for name in ("inspect", "verify", "report"))):
        ending = command(*arguments)
        assert (ending.exit_code, "Upgrade batchloom" in ending.stderr) == (2, True), arguments
    assert root.read_bytes() == before


def test_a_transform_of_a_newer_format_says_to_upgrade(tmp_path):
    (tmp_path / "transform.json").write_text('{"batchloom_transform": 4}')
    with pytest.raises(batchloom.InputError, match=r"transform format 4.*\nUpgrade batchloom"):
        batchloom.load_transform(tmp_path / "transform.json")
