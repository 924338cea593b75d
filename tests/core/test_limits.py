"""Past a limit there is a refusal that names it, in a process that could not hold the input."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import zarr

from batchloom.core import limits

READ_UNDER_A_CAP = """
import json, resource, sys
from batchloom import InputError
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.runner import Runner, run_untracked

resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
messages = {}
for name, source in json.loads(sys.argv[1]).items():
    try:
        run_untracked(Runner(load_pipeline({"source": source, "run": {"threads": 1, "memory": "300MB"}})))
    except InputError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""
EXPECTED = {
    "line": "line 3 is longer than the limit of 32 MiB",
    "first line": "line 1 is longer than the limit of 32 MiB",
    "open quote": "line 3: a quote opens a field",
    "columns": "the limit is 200,000",
    "classes": "the limit is 1,000,000",
    "categories": "the limit is 10,000",
    "unpacked text": "the limit is 500 times",
    "unpacked IDX": "the limit is 500 times",
    "unpacked archive": "the limit is 500 times",
    "example": "the limit is 256 MiB",
    "chunk": "the limit is 1 GiB",
}


def packed(head, filler, megabytes):
    """A gzip file may be many in a row, so 2 GB of content take no time to make."""
    return gzip.compress(head) + gzip.compress(filler * ((1 << 20) // len(filler))) * megabytes


def oversized(folder):
    rows = b"a,b\n1,2\n"
    contents = {
        "line": packed(rows, b"1", 2000),
        "first line": packed(b"", b"1,", 2000),
        "open quote": packed(rows + b'3,"', b"4,5\n", 2000),
        "columns": b"1," * limits.MAX_COLUMNS + b"1\n",
        "unpacked text": packed(rows, b"1," + b"0" * 16_381 + b"\n", 2000),
        "unpacked IDX": packed(struct.pack(">HBBII", 0, 8, 2, 2000, 1 << 20), b"\0", 2000),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    with zipfile.ZipFile(folder / "unpacked archive", "w") as archive:
        archive.writestr("x.npy", zlib.compress(bytes(1000), wbits=-15))
        archive.filelist[0].compress_type, archive.filelist[0].file_size = zipfile.ZIP_DEFLATED, 2_000_000_000
    with open(folder / "classes", "wb") as file:
        np.save(file, np.arange(limits.MAX_CLASSES + 1).repeat(2).reshape(-1, 2))
    zarr.create_array(folder / "example", shape=(2, 10**9), chunks=(1, 10**6), dtype="f4")
    zarr.create_array(folder / "chunk", shape=(10**9, 2), chunks=(10**9, 2), dtype="f4")
    sources = {name: {"path": name} for name in EXPECTED}
    return sources | {"classes": {"path": "classes", "label": 0}, "categories": {"path": "classes", "categorical": 0}}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    command = [sys.executable, "-c", READ_UNDER_A_CAP, json.dumps(oversized(folder))]
    return json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.slow
@pytest.mark.xdist_group("limits")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_limit_is_named_before_the_memory_runs_out(messages, name):
    assert EXPECTED[name] in messages[name]
