import datetime
import json
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from batchloom.storage import sources
from batchloom.storage.sources import parquet
from tests import support
from tests.storage.sources.parsing import parse, refusal, saved, source_of


@pytest.fixture
def delta(tmp_path):
    """The rows 1, 3 and 4 are left."""
    path = tmp_path / "my lake" / "t"
    write_deltalake(path, pa.table({"v": [1, 2, 3], "city": ["a b", "a b", "c/d%"]}), partition_by=["city"])
    DeltaTable(path).delete("v = 2")
    write_deltalake(path, pa.table({"v": [4], "city": pa.nulls(1, pa.string())}), mode="append")
    return path


def rows_of(path):
    parsed = parse(path, label="city")
    return dict(zip(parsed.x[:, 0].tolist(), parsed.labels, strict=True)), len(parsed.x)


def commit(delta, *actions):
    saved(delta, "\n".join(map(json.dumps, actions)), f"_delta_log/{DeltaTable(delta).version() + 1:020}.json")


@pytest.mark.parametrize("path", ["", "/..", "/**/*.parquet", "/*", "/../*/*/*"])
def test_a_delta_table_is_read_without_its_deleted_rows(delta, path):
    assert rows_of(f"{delta}{path}") == ({1: "a b", 3: "c/d%", 4: None}, 3)


def test_its_folder_may_have_any_name(delta):
    assert rows_of(delta.rename(delta.parent / "t [1] #2 %")) == ({1: "a b", 3: "c/d%", 4: None}, 3)


def test_a_partition_is_read_without_its_deleted_rows(delta):
    assert rows_of(delta / "city=a%20b") == ({1: "a b"}, 1)


@pytest.mark.parametrize("checkpoints", [0, 1, 2])
def test_a_delta_table_is_read_at_a_url(delta, checkpoints):
    for version in range(1, checkpoints + 1):
        DeltaTable(delta, version).create_checkpoint()
    DeltaTable(delta).delete("v = 3")
    memory = fsspec.filesystem("memory")
    memory.put(str(delta), str(delta), recursive=True)
    try:
        assert rows_of(f"memory://{delta}") == ({1: "a b", 4: None}, 2)
    finally:
        memory.rm(str(delta), recursive=True)


def test_only_the_new_files_of_a_delta_table_are_parsed_and_their_rows_come_last(tmp_path, delta):
    before = support.run(tmp_path, source={"path": delta, "ignore": "city"})
    write_deltalake(delta, pa.table({"v": [5], "city": ["a b"]}), mode="append")
    after = support.run(tmp_path, source={"path": delta, "ignore": "city"})
    assert after.x().tolist() == [*before.x().tolist(), [5]]
    assert (after.stages["ingest"].blocks, after.stages["ingest"].blocks_reused) == (4, 3)


def test_a_column_that_was_added_is_missing_in_older_rows(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"v": [1]}))
    write_deltalake(tmp_path / "t", pa.table({"v": [2], "w": [3]}), mode="append", schema_mode="merge")
    assert str(support.run(tmp_path, source={"path": tmp_path / "t"}).x().tolist()) == "[[1.0, nan], [2.0, 3.0]]"


@pytest.mark.parametrize(
    ("stored", "where"),
    [("i", "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"), ("u", "^-aqEH.-t@S}K{vb[*k^")],
)
def test_deletion_vectors_are_refused_once_a_file_has_one(tmp_path, stored, where):
    write_deltalake(tmp_path, pa.table({"v": range(40)}))
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert len(parse(tmp_path).x) == 40
    add = json.loads((tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines()[-1])["add"]
    vector = {"storageType": stored, "pathOrInlineDv": where, "sizeInBytes": 44, "cardinality": 6}
    commit(tmp_path, {"remove": {"path": add["path"], "dataChange": True}}, {"add": {**add, "deletionVector": vector}})
    assert "deletion vectors, so its files hold deleted rows" in refusal(tmp_path)


def test_renamed_columns_are_refused(tmp_path):
    write_deltalake(tmp_path, pa.table({"v": [1]}), configuration={"delta.columnMapping.mode": "name"})
    assert "column mapping" in refusal(tmp_path)


def test_a_damaged_log_is_named(delta):
    saved(delta, "{", f"_delta_log/{3:020}.json")
    assert "cannot be read as a Delta Lake table" in refusal(delta)


def test_without_the_extra_the_error_says_how_to_install_it(delta, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert 'pip install "batchloom[delta]"' in refusal(delta)


def test_finding_the_files_of_a_delta_table_imports_no_arrow(delta):
    script = """
import sys
from batchloom.core.settings import Source
from batchloom.storage import sources
assert len(sources.find_inputs(Source(path=sys.argv[1]))) == 3 and "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, delta], check=True)


@pytest.mark.parametrize("path", ["", "/t", "/t/data", "/t/data/*.parquet"])
@pytest.mark.parametrize(("kind", "mark"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/a.commit")])
def test_a_table_of_another_format_is_refused(tmp_path, kind, mark, path):
    saved(tmp_path, "{}", f"t/{mark}")
    saved(tmp_path, "", "t/data/1.parquet")
    assert f"is a table of {kind}" in refusal(f"{tmp_path}{path}")


def save_to_disk(folder, values, labels):
    """As Hugging Face Datasets lays it out."""
    features = {"v": {"dtype": "int64", "_type": "Value"}, "label": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    rows = pa.table(
        {"v": values, "label": labels}, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    saved(folder, json.dumps({"features": features}), "dataset_info.json")
    saved(folder, json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}), "state.json")
    for name in ("data-00000-of-00001.arrow", "cache-1f2e.arrow"):
        with pa.ipc.new_stream(folder / name, rows.schema) as writer:
            writer.write_table(rows)


@pytest.mark.parametrize("path", ["", "*.arrow"])
def test_a_hugging_face_folder_is_read_without_its_caches_and_with_no_class_for_minus_one(tmp_path, path):
    save_to_disk(tmp_path, [1, 2, 3], [1, -1, 0])
    parsed = parse(tmp_path / path, label="label")
    assert (parsed.x.tolist(), parsed.labels) == ([[1], [2], [3]], ["1", None, "0"])


def test_the_splits_of_a_hugging_face_folder_are_not_mixed(tmp_path):
    for split in ("train", "test"):
        save_to_disk(tmp_path / split, [1], [0])
    saved(tmp_path, '{"splits": ["train", "test"]}', "dataset_dict.json")
    assert 'holds the splits "test", "train"' in refusal(tmp_path)


def test_a_change_feed_adds_no_column(tmp_path):
    write_deltalake(tmp_path, pa.table({"v": [1, 2]}), configuration={"delta.enableChangeDataFeed": "true"})
    (file,) = tmp_path.glob("*.parquet")
    pq.write_table(pa.table({"v": [1, 2], "_change_type": pa.nulls(2, pa.string())}), file)  # as Spark's merge does
    assert parse(tmp_path).layout.numbers == ("v",)


def test_columns_that_a_file_lacks_have_the_types_of_the_table(tmp_path):
    day, keys = datetime.date(2024, 1, 2), ["part", "day", "flag", "at"]
    at = datetime.datetime(2024, 1, 2, 3, 4, tzinfo=datetime.UTC)
    first = {"v": [1], "part": ["250.10"], "day": [day], "flag": [True], "at": [at]}
    write_deltalake(tmp_path / "t", pa.table(first), partition_by=keys)
    later = pa.table(first | {"paid": [day], "e": [[1.5, 2.5]]})
    write_deltalake(tmp_path / "t", later, mode="append", schema_mode="merge", partition_by=keys)
    source = source_of(tmp_path / "t")
    rows = [row for input in sources.find_inputs(source) for row in parquet.sample(input, source).to_pylist()]
    assert rows == [later.to_pylist()[0] | {"paid": None, "e": None}, *later.to_pylist()]
    columns = {"paid": {"encode": "calendar", "parts": ["month"]}}
    x = support.run(tmp_path, source={"path": tmp_path / "t", "features": ["e", "paid"]}, columns=columns).x()
    assert np.isnan(x[0]).all()
    assert x[1, :2].tolist() == [1.5, 2.5]
