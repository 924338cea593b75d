"""NumPy's .npz archives, and SciPy's sparse matrices, which are saved as one."""

import struct
import zipfile
from dataclasses import replace

from batchloom.core.errors import InputError
from batchloom.core.kernels.rows import dense
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.sources.arrays.npy import read_header
from batchloom.storage.sources.files import check_decompressed_size, damaged, open_archive, open_raw
from batchloom.storage.sources.stored import RawArray, SparseArray, Stored, read_whole

_ENTRY_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field that follow


def arrays(location: str) -> dict[str, Stored]:
    name = without_secrets(location)
    with open_archive(location, name) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        members = {entry.filename.removesuffix(".npy"): _member(archive, entry, location) for entry in entries}
    if not {"format", "shape", "data"} <= members.keys():
        return dict(members)

    layout = dense(next(replace(members.pop("format"), shape=(1,)).read([0, 1]))).astype(str)[0]
    if layout != "csr" or not {"indices", "indptr"} <= members.keys() or members["shape"].shape != (2,):
        raise InputError(f"{name} holds a sparse matrix as {quoted(layout)}.\nSave it again after .tocsr().")
    shape = tuple(read_whole(members.pop("shape")).tolist())
    members.pop("_is_array", None)
    return {
        "x": SparseArray(name, shape, members.pop("data"), members.pop("indices"), members.pop("indptr")),
        **members,
    }


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, location: str) -> RawArray:
    name = f"{without_secrets(location)}, array {quoted(entry.filename.removesuffix('.npy'))}"
    if entry.flag_bits & 1:
        raise InputError(f"{name} is encrypted.\nUnpack it first.")
    check_decompressed_size(entry.file_size, entry.compress_size, name)
    with archive.open(entry) as stream:
        array = read_header(stream, name, location, compressed=entry.compress_type != zipfile.ZIP_STORED)
    if not array.dtype.hasobject and array.offset + array.size != entry.file_size:
        raise damaged(name, "its size is not what its header says")
    if array.compressed:
        return replace(array, member=entry.filename)
    # A member that is stored as it is can be read from any row on, and so by many tasks.
    with open_raw(location) as file:
        file.seek(entry.header_offset)
        skipped = _ENTRY_HEADER.size + sum(_ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size)))
    return replace(array, offset=entry.header_offset + skipped + array.offset)
