"""A subset in its stored order, in large batches, for a reader that goes through it once and not by epochs."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from batchloom.reading.fields import describe_fields
from batchloom.reading.rebatching import of_size
from batchloom.reading.version import Version
from batchloom.storage.groups import CsrArray

if TYPE_CHECKING:
    from batchloom.reading.dataset import Dataset

_VALUES_IN_A_BATCH = 1 << 22
_FEWEST_SPARSE_ROWS = 1 << 14


def large_batches(
    data: "Dataset", subset: str, limit: int | None = None, ids: bool = False
) -> Iterator[dict[str, Any]]:
    """Read a subset, with a balanced train set's repeats. With a `limit`, no batch is larger than that."""
    version = data._version
    size = _VALUES_IN_A_BATCH // sum(math.prod(field["shape"]) for field in describe_fields(version).values())
    size = max(size, _FEWEST_SPARSE_ROWS if is_sparse(version) else 1)
    size = min(size, limit or size)
    stored = version.facts["batch_size"] if subset == "train" else None
    batches = data.loader(subset, batch_size=stored or size, shuffle=False, ids=ids)
    yield from of_size(batches, size) if stored else batches


def is_sparse(version: Version) -> bool:
    return isinstance(version.parts("train")[0].features, CsrArray)
