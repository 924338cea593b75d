"""A search finds all the data and only that of one subset, or the run stops."""

import io

import pytest
from PIL import Image

from batchloom import InputError
from tests import support
from tests.storage.sources.parsing import saved

CSV, RECORDS = "a,b\n1,2\n3,4\n", '{"a": 5, "b": 6}\n{"a": 7, "b": 8}\n'


def run(folder, files, path="", **tables):
    for number, (name, content) in enumerate(files.items()):
        saved(folder / "in", content or f"a,b\n{number},2\n3,{number}\n", name)
    return support.run(folder, **{**tables, "source": {"path": f"{folder}/in/{path}", **tables.get("source", {})}})


@pytest.mark.parametrize(
    ("read", "name", "content"),
    [
        ("1.jsonl", "2.json", RECORDS),
        ("1.jsonl", "2.json", '[{"a": 1, "b": 2}]'),
        ("1.csv", "2.json", RECORDS),
        ("1.csv", "2.log", CSV),
        ("1.csv", "license.csv", CSV),
        ("1.csv", "_2024/2.csv", CSV),
    ],
)
@pytest.mark.parametrize("path", ["", "*"])
def test_a_file_with_the_same_columns_that_is_passed_over_is_a_doubt(tmp_path, read, name, content, path):
    files = {read: RECORDS if "json" in read else CSV, name: content}
    with pytest.raises(InputError, match=rf"{name} holds data too.*\[unread-data]"):
        run(tmp_path, files, path)
    assert len(run(tmp_path, files, path, accept=["unread-data"]).x()) == 2


def test_notes_beside_the_data_are_no_doubt(tmp_path):
    notes = {
        "schema.json": '[{"name": "a", "type": "INT"}, {"name": "b", "type": "INT"}]',
        "types.json": '{"a": "int", "b": "int"}',
        "broken.json": "{",
        "run.log": "INFO export started\nINFO export done\n",
        "README.csv": "column,meaning\na,first\n",
        "_temporary/0.csv": CSV,
        "1.csv.bak": CSV,
    }
    assert not run(tmp_path, {"1.csv": CSV, **notes}).warnings


def test_a_file_that_the_pipeline_names_elsewhere_is_not_passed_over(tmp_path):
    holdout = {"test": {"path": f"{tmp_path}/in/2.json"}}
    assert run(tmp_path, {"1.csv": CSV, "2.json": RECORDS}, holdout=holdout).x("test/0").tolist() == [[5, 6], [7, 8]]


@pytest.mark.parametrize("name", ["cat/2.heic", "cat/2", "_other/2.png"])
def test_an_image_that_is_passed_over_is_a_doubt(tmp_path, name):
    Image.new("L", (2, 2)).save(png := io.BytesIO(), "PNG")
    files = dict.fromkeys(["cat/1.png", "dog/1.png", "dog/2.png", name], png.getvalue())
    with pytest.raises(InputError, match=rf"{name} holds data too"):
        run(tmp_path, files, source={"label": "folder"})


@pytest.mark.parametrize(
    "names",
    [
        ["train/1.csv", "test/1.csv"],
        ["train.csv", "test.csv"],
        ["train.csv", "validation.csv"],
        ["x/Training/a/1.csv", "x/Val/a/1.csv"],
        ["datatraining.txt", "datatest2.txt"],
        ["train-00000-of-00002.csv", "test-00000-of-00001.csv"],
        ["retrieval_train.csv", "retrieval_dev.csv"],
        ["train_data.csv", "test_data.csv"],
        ["trainset/1.csv", "testset/1.csv"],
        ["split=train/1.csv", "split=test/1.csv"],
    ],
)
@pytest.mark.parametrize("path", ["", "**/*.*"])
def test_a_search_that_finds_train_and_held_out_files_is_a_doubt(tmp_path, names, path):
    with pytest.raises(InputError, match=r"would be trained on.*holdout\.(test|validation) = .*\[mixed-subsets]"):
        run(tmp_path, dict.fromkeys(names), path)


@pytest.mark.parametrize(
    "names", [["train.csv", "latest.csv"], ["train/1.csv", "truck/1.csv"], ["test1.csv", "test2.csv"]]
)
def test_names_that_only_sound_like_subsets_are_no_doubt(tmp_path, names):
    assert len(run(tmp_path, dict.fromkeys(names)).x()) == 4
