import bz2
import gzip
import io
import lzma
import tarfile

import pyarrow as pa
import pytest

from batchloom.storage.sources import files
from tests.storage.sources.parsing import as_workbook, parse, refusal, saved, zipped

STREAMS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
}
PACKERS = {**STREAMS, "zip": lambda content: zipped({"t.txt": content})}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b'{"a": 1, "b": 2}\n'])
def test_the_packing_and_the_format_are_known_without_an_ending(tmp_path, pack, content):
    assert parse(saved(tmp_path, pack(content), "data")).x.tolist() == [[1, 2]]


@pytest.mark.parametrize("pack", STREAMS.values(), ids=STREAMS)
def test_streams_that_were_joined_are_all_read(tmp_path, pack):
    assert parse(saved(tmp_path, pack(b"a,b\n1,2\n") + pack(b"3,4\n"))).x.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, pack, monkeypatch):
    monkeypatch.setattr(files, "ALWAYS_UNPACKED_BYTES", 1000)
    path = saved(tmp_path, pack(b"a,b\n" + b"1,2\n" * 500_000))
    assert "limit is 500 times the compressed size" in refusal(path, block_bytes=1 << 24)


def test_a_zip_archive_must_hold_one_data_file(tmp_path):
    members = {"d/": "", "d/a.csv": "a,b\n1,2\n", "__MACOSX/d/._a.csv": "x", "README.txt": "Notes", "a.names": "b"}
    assert parse(saved(tmp_path, zipped(members), "t.zip")).x.tolist() == [[1, 2]]
    several = saved(tmp_path, zipped({**members, "b.csv": "a,b\n3,4\n"}), "t.zip")
    assert 'holds 2 data files: "d/a.csv", "b.csv"' in refusal(several)


def test_what_has_to_be_unpacked_first_is_not_called_damaged(tmp_path):
    with tarfile.open(tmp_path / "t.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"), io.BytesIO())
    assert "is a tar archive" in refusal(tmp_path / "t.tar.gz")
    assert "Unpack it first" in refusal(saved(tmp_path, zipped({"a.xlsx": as_workbook(One=[["a"], [1]])}), "t.zip"))
