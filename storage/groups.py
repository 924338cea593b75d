"""A tree of arrays that exists once its manifest does: a cache entry, or a version of the store.

The manifest is the Zarr attributes of the tree's top group. It is written last, and has a checksum of its own.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.narrowing import can_pack
from batchloom.core.kernels.rows import Csr, Rows, index_dtype
from batchloom.storage.arrays import CHUNK_BYTES, Array, Codec, chunk_rows_for, dimension_names
from batchloom.storage.fs.base import UNFINISHED, Folder, Purpose
from batchloom.storage.packs import PackedArray, write_pack

METADATA = "zarr.json"

Facts = dict[str, Any]


def digest(value: object) -> str:
    """A hash of JSON's meaning, whatever the order of its keys."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def group_metadata(attributes: Facts) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, allow_nan=False).encode()


def read_attributes(folder: Folder) -> Facts:
    try:
        return dict(json.loads(folder.read(METADATA))["attributes"])
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(str(folder / METADATA), "is missing") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedError(str(folder / METADATA), "is damaged: it is not the metadata of a Zarr group") from None


@dataclass(frozen=True)
class CsrArray:
    """Sparse rows, stored as AnnData stores them."""

    data: Array
    indices: Array
    indptr: Array
    width: int

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def read(self, start: int = 0, stop: int | None = None) -> Csr:
        indptr: Index = self.indptr.read(start, (len(self) if stop is None else stop) + 1)
        first, last = int(indptr[0]), int(indptr[-1])
        return Csr(self.data.read(first, last), self.indices.read(first, last), indptr - first, self.width)


@dataclass(frozen=True)
class Group:
    folder: Folder
    facts: Facts
    """The attributes, as they were sealed."""
    manifest: Facts
    """`arrays`: each one's description; `groups`: each one's attributes; `objects` and `bytes`: their totals."""

    @classmethod
    def open(cls, folder: Folder) -> "Group":
        attributes = read_attributes(folder)
        if attributes.pop("checksum", None) != digest(attributes):
            raise DamagedError(str(folder / METADATA), "is damaged: it fails its checksum")
        return cls.of(folder, attributes)

    @classmethod
    def of(cls, folder: Folder, attributes: Facts) -> "Group":
        facts = {key: value for key, value in attributes.items() if key not in ("manifest", "checksum")}
        return cls(folder, facts, attributes["manifest"])

    @classmethod
    def find(cls, folder: Folder) -> "Group | None":
        """The group, if it is sealed and no object of it is absent or cut short. No chunk is read."""
        try:
            group = cls.open(folder)
        except DamagedError:
            return None
        sizes = folder.sizes()
        found = [sizes.get(name) for name in group.object_names()]
        return group if None not in found and sum(filter(None, found)) == group.manifest["bytes"] else None

    def __contains__(self, path: str) -> bool:
        return path in self.manifest["arrays"] or path in self.manifest["groups"]

    def array(self, path: str) -> Array:
        fields = self.manifest["arrays"][path]
        if "pack" in fields:
            return PackedArray.described(self.folder, fields)
        return Array.described(self.folder / path, fields)

    def rows(self, path: str) -> Array | CsrArray:
        """Features, dense or sparse."""
        if path in self.manifest["arrays"]:
            return self.array(path)
        data, indices, indptr = (self.array(f"{path}/{part}") for part in ("data", "indices", "indptr"))
        return CsrArray(data, indices, indptr, self.manifest["groups"][path]["shape"][1])

    def read(self, path: str) -> Values:
        return self.array(path).read()

    def read_group(self, path: str) -> dict[str, Values]:
        """Every array below a path, by its name there."""
        prefix = f"{path}/"
        return {
            name.removeprefix(prefix): self.read(name) for name in self.manifest["arrays"] if name.startswith(prefix)
        }

    def is_sound(self) -> bool:
        """Read every chunk."""
        return all(array.holds(0, len(array)) for array in map(self.array, self.manifest["arrays"]))

    @contextmanager
    def ignoring_damage(self) -> Iterator[None]:
        """Leave the block if this group is damaged. Damage to anything else, which a retry would mend, is raised."""
        try:
            yield
        except DamagedError as error:
            if not error.location.startswith(f"{self.folder}/"):
                raise

    def object_names(self) -> list[str]:
        """Everything below the manifest."""
        arrays = self.manifest["arrays"]
        names = list(dict.fromkeys(fields["pack"] for fields in arrays.values() if "pack" in fields))
        for path in self._zarr_nodes():
            chunks = self.array(path).objects() if path in arrays else ()
            names += [f"{path}/{name}" for name in (METADATA, *chunks)]
        return names

    def write_metadata(self) -> None:
        """Write what plain Zarr needs to read each group and array, which all follows from the manifest."""
        groups = self.manifest["groups"]

        def write(path: str) -> None:
            content = (
                group_metadata(groups[path])
                if path in groups
                else json.dumps(self.array(path).zarr_metadata()).encode()
            )
            self.folder.write(f"{path}/{METADATA}", content)

        self.folder.overlapping(write, self._zarr_nodes())

    def _zarr_nodes(self) -> list[str]:
        """The paths of all groups and arrays outside packs."""
        nodes = self.manifest["groups"] | self.manifest["arrays"]
        return [path for path, fields in nodes.items() if "pack" not in fields]


@dataclass
class Draft:
    """A group that is being written. Tasks fill the arrays that it hands out, and then it is sealed."""

    folder: Folder
    chunk_bytes: int = CHUNK_BYTES
    durable: bool = False
    """True for a version of the store, which must survive a power cut and which other programs read."""
    twin: Folder | None = None
    """An earlier group, with which it shares the chunks that turn out the same."""
    _arrays: dict[str, Array] = field(default_factory=dict)
    _groups: dict[str, Facts] = field(default_factory=dict)

    def array(
        self, path: str, shape: tuple[int, ...], dtype: DTypeLike, codec: Codec = "none", chunk_rows: int | None = None
    ) -> Array:
        """Only an array without a codec can be mapped. "narrow" means "none" in a store, and for floats and text."""
        if codec == "narrow" and (self.durable or not can_pack(dtype)):
            codec = "none"
        chunk_rows = chunk_rows or chunk_rows_for(shape, dtype, self.chunk_bytes)
        native = np.dtype(dtype).newbyteorder("=")
        purpose: Purpose = "store" if self.durable else "cache"
        twin = self.twin / path if self.twin else None
        self._arrays[path] = Array(self.folder / path, shape, native, chunk_rows, codec, purpose, twin=twin)
        parent = path
        while parent := parent.rpartition("/")[0]:
            self._groups.setdefault(parent, {})
        return self._arrays[path]

    def csr_group(self, path: str, rows: int, example_shape: tuple[int, ...]) -> None:
        """Mark a group as sparse rows. Its arrays are `data`, `indices` and `indptr`."""
        self._groups[path] = {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [rows, math.prod(example_shape)],
            "example_shape": list(example_shape),
        }

    def put(self, path: str, rows: Rows) -> None:
        for name, values in self._as_arrays(path, rows).items():
            self.array(name, values.shape, values.dtype).write(values)

    def pack(self, number: int, arrays: Mapping[str, Rows]) -> None:
        """These arrays, by their paths, as one object. Only batchloom reads it, so it is for the cache alone."""
        assert not self.durable
        # Named as a chunk is, which is how housekeeping knows what is ours.
        name = f"c.{number}"
        flat = {at: values for path, rows in arrays.items() for at, values in self._as_arrays(path, rows).items()}
        self._arrays |= write_pack(self.folder, name, flat, self.chunk_bytes)
        for path in (path for path, rows in arrays.items() if isinstance(rows, Csr)):
            self._groups[path]["pack"] = name

    def adopt(self, other: "Draft") -> None:
        """Take over what a task has written to the same folder through another draft."""
        self._arrays |= other._arrays
        self._groups |= other._groups

    def copy(self, group: Group) -> None:
        """Share all the packs of a sound group that has nothing else."""
        for name in group.object_names():
            self.folder.copy(name, group.folder)
        self._arrays |= {path: replace(group.array(path), folder=self.folder) for path in group.manifest["arrays"]}
        self._groups |= group.manifest["groups"]

    def seal(self, facts: Facts) -> Group:
        for path, array in self._arrays.items() if self.durable else ():
            self._arrays[path] = replace(array, dimension_names=dimension_names(path, len(array.shape), self._arrays))
        manifest: Facts = {"arrays": {path: a.describe() for path, a in self._arrays.items()}, "groups": self._groups}
        group = Group(self.folder, facts, manifest)
        group.write_metadata()
        names = group.object_names()
        sizes = self.folder.sizes()
        if absent := [name for name in names if name not in sizes]:
            raise DamagedError(str(self.folder / absent[0]), "is missing")
        for name in sizes:
            if name.endswith(UNFINISHED):
                self.folder.remove(name)

        manifest |= {"objects": len(names), "bytes": sum(sizes[name] for name in names)}
        attributes = json.loads(json.dumps({**facts, "manifest": manifest}))
        content = group_metadata({**attributes, "checksum": digest(attributes)})
        if self.durable:
            self.folder.flush(names)
            self.folder.replace_durably(METADATA, content)
        else:
            self.folder.write(METADATA, content)
        return Group.of(self.folder, attributes)

    def _as_arrays(self, path: str, rows: Rows) -> dict[str, Values]:
        if not isinstance(rows, Csr):
            return {path: rows}
        self.csr_group(path, len(rows), (rows.width,))
        indices = rows.indices.astype(index_dtype(rows.width), copy=False)
        return {f"{path}/data": rows.data, f"{path}/indices": indices, f"{path}/indptr": rows.indptr}
