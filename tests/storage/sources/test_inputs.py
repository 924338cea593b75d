import os

import pytest

from batchloom import InputError
from batchloom.core.settings import Source
from batchloom.storage import sources
from tests import support
from tests.storage.sources.parsing import refusal, saved


def found(folder, *paths, excluded=()):
    inputs = sources.find_inputs(Source(path=[f"{folder}/{path}" for path in paths]), excluded)
    return [os.path.relpath(input.location, folder) for input in inputs]


@pytest.fixture
def tree(tmp_path):
    folder = tmp_path / "runs [2024] *"
    data = ["a10.csv", "a2.csv", "b/c/d.csv", "b/e.txt", "odd[1].csv"]
    for name in [*data, ".hidden.csv", "_SUCCESS", "p.toml", "README.md", "_temporary/f.csv", ".git/g.csv", "~$a2.csv"]:
        saved(folder, "a,b\n1,2\n", name)
    return folder


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([""], ["a2.csv", "a10.csv", "b/c/d.csv", "b/e.txt", "odd[1].csv"]),
        (["*"], ["a2.csv", "a10.csv", "b/c/d.csv", "b/e.txt", "odd[1].csv"]),
        (["**"], ["a2.csv", "a10.csv", "b/c/d.csv", "b/e.txt", "odd[1].csv"]),
        (["*.csv"], ["a2.csv", "a10.csv", "odd[1].csv"]),
        (["**/*.csv"], ["a2.csv", "a10.csv", "b/c/d.csv", "odd[1].csv"]),
        (["*/c/?.csv"], ["b/c/d.csv"]),
        (["a[12].csv"], ["a2.csv"]),
        (["odd[1].csv"], ["odd[1].csv"]),
        ([".hidden.csv"], [".hidden.csv"]),
        (["b/e.txt", "a10.csv", "a*"], ["b/e.txt", "a10.csv", "a2.csv"]),
    ],
)
def test_matches_come_once_and_in_natural_order(tree, paths, expected):
    assert found(tree, *paths) == expected


@pytest.mark.parametrize("path", ["", "*", "**/*"])
def test_no_output_or_cache_is_read_as_input(tmp_path, path):
    support.run(tmp_path, source={"path": saved(tmp_path, "a,b\n1,2\n")}, run={"cache": tmp_path / "cache"})
    saved(tmp_path, "a,b\n1,2\n", "unfinished/part.csv")
    assert found(tmp_path, path, excluded=[str(tmp_path / "unfinished")]) == ["data.csv"]


def test_a_link_back_to_a_folder_is_not_followed_round(tmp_path):
    saved(tmp_path, "a,b\n1,2\n")
    (tmp_path / "again").symlink_to(tmp_path)
    assert found(tmp_path, "") == found(tmp_path, "**/*.csv") == ["data.csv"]


@pytest.mark.parametrize(
    ("path", "words"), [("a1O.csv", 'Did you mean "a10.csv"'), ("*.parquet", "No file matches"), ("no/a.csv", "exist")]
)
def test_no_match_is_an_error(tree, path, words):
    with pytest.raises(InputError, match=words):
        found(tree, path)


def test_a_secret_is_in_no_message():
    with pytest.raises(InputError, match="memory://bucket/absent") as caught:
        sources.find_inputs(Source(path="memory://me:hunter2@bucket/absent.csv?token=hunter2"))
    assert "hunter2" not in str(caught.value)


def test_an_edit_shows_although_size_and_time_are_kept(tmp_path):
    path = saved(tmp_path, "a,b\n1,2\n")
    (file,) = sources.find_inputs(Source(path=str(path)))[0].files
    assert sources.restat(file) == file
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("a,b\n1,3\n")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert sources.restat(file).stamp != file.stamp


def test_only_what_parsing_depends_on_is_in_the_key(tmp_path):
    def key(**settings):
        return sources.find_inputs(Source(path=str(saved(tmp_path, "1 1:1\n")), **settings))[0].settings

    assert key() == key(on_missing="mean", index_base=0, n_features=9)
    assert key() != key(on_missing="error")
    assert key() != key(missing=[-1])


@pytest.mark.parametrize("path", ["", "*", "2.csv*"])
def test_an_unfinished_download_is_not_data(tmp_path, path):
    endings = ["part", "crdownload", "partial", "download", "filepart", "!qB", "incomplete", "_COPYING_", "6eF2a9c1"]
    endings += ["crswap", "tmp-4711"]
    for name in ["2.csv", *(f"2.csv.{ending}" for ending in endings), "2.csv2", "2.csv2.aria2", "2.csv.20240131"]:
        saved(tmp_path, "a,b\n1,2\n", name)
    assert found(tmp_path, path) == ["2.csv", "2.csv.20240131"]


def test_a_search_takes_json_files_only_on_request(tmp_path):
    saved(tmp_path, '[{"a": 1}]', "a.json")
    with pytest.raises(InputError, match=r'source\.format = "json"'):
        found(tmp_path, "")
    assert [input.format for input in sources.find_inputs(Source(path=str(tmp_path), format="json"))] == ["json"]
    saved(tmp_path, '{"a": 1}', "b.jsonl")
    assert (found(tmp_path, ""), found(tmp_path, "*.json")) == (["b.jsonl"], ["a.json"])


def test_a_database_as_a_path_is_refused_with_the_settings_for_one(tmp_path):
    file = saved(tmp_path, b"SQLite format 3\0" + bytes(100), "shop.db")
    for path in (file, "sqlite:///shop.db", "postgresql://ann:hunter2@db.invalid/shop"):
        message = refusal(path)
        assert ("source.database" in message, "source.query" in message, "hunter2" in message) == (True, True, False)
