"""A batch holds whatever arrays its version lists beside `x`."""

import tracemalloc

import numpy as np
import pytest

import batchloom
from batchloom.reading.version import Part
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Sizes
from tests.reading import stores
from tests.reading.stores import WINDOW, cycle

FIELDS = {
    "name": lambda rows: np.char.add("né ", rows.astype(str)).astype("<U8"),
    "paid": lambda rows: np.datetime64("2024-01-01", "us") + rows,
    "id": lambda rows: rows.astype(np.uint64) + 2**63,
    "flags": lambda rows: (rows[:, None, None] + np.arange(6).reshape(2, 3)) % 2 == 0,
    "nothing": lambda rows: np.empty((len(rows), 0), np.int32),
}


def with_fields(published, monkeypatch, fields, chunk_bytes=300):
    """The data set, after each of its groups has gained arrays that follow from `row`."""
    group = Group.open(open_folder(published.result.store) / published.result.version)
    draft = Draft(group.folder, chunk_bytes)
    for path in group.manifest["arrays"]:
        array = group.array(path)
        draft.array(path, array.shape, array.dtype, array.codec, array.chunk_rows)
        if path.endswith("/row"):
            for name, of_rows in fields.items():
                draft.put(path.removesuffix("row") + name, of_rows(array.read()))
    draft.seal(group.facts)
    monkeypatch.setattr(Part, "companions", ["label", "row", *fields])
    return batchloom.open(published.result.store)


@pytest.mark.filterwarnings("ignore:The windows lie over more")
@pytest.mark.parametrize("memory", ["1GB", "1B"])
@pytest.mark.parametrize(
    ("make", "tables"),
    [
        (stores.table, {"partition": {"workers": 2}}),
        (stores.table, {"balance": {"batch_size": 12}}),
        (stores.series, {"window": WINDOW}),
    ],
)
def test_arrays_of_any_type_and_shape_stay_beside_their_rows(tmp_path, monkeypatch, make, tables, memory):
    data = with_fields(make(tmp_path, cycle(100), **tables), monkeypatch, FIELDS)
    batches = list(data.loader(batch_size=12, memory=memory))
    assert len(batches) >= 8
    for batch in batches:
        for name, of_rows in FIELDS.items():
            np.testing.assert_array_equal(batch[name], of_rows(batch["row"]), strict=True)


def test_many_arrays_keep_within_the_memory_together(tmp_path, monkeypatch):
    fields = {f"field{number}": lambda rows: np.tile(rows[:, None], 16) for number in range(20)}
    data = with_fields(stores.table(tmp_path, cycle(1600), Sizes()), monkeypatch, fields, chunk_bytes=1 << 10)
    loader = data.loader(batch_size=8, memory="1MB")
    tracemalloc.start()
    count = sum(len(batch["x"]) for batch in loader)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1600
    two_pools = 2 * 32 * len(fields) << 10
    assert peak < 10**6 + 1.25 * two_pools


@pytest.mark.parametrize("workers", [0, 1])
def test_pytorch_gets_text_as_a_list_and_times_as_microseconds(tmp_path, monkeypatch, workers):
    torch = pytest.importorskip("torch", reason="needs PyTorch; `make torch` installs its CPU build")
    from batchloom.torch import BatchDataset

    dataset = BatchDataset(with_fields(stores.table(tmp_path, cycle(20)), monkeypatch, FIELDS), batch_size=10)
    options = {"num_workers": 1, "multiprocessing_context": "fork"} if workers else {}
    first, second = torch.utils.data.DataLoader(dataset, batch_size=None, **options)
    for batch in (first, second):
        rows = batch["row"].tolist()
        assert batch["name"] == [f"né {row}" for row in rows]
        assert batch["paid"].dtype == torch.int64
        assert batch["paid"].tolist() == [1_704_067_200_000_000 + row for row in rows]
        assert batch["id"].tolist() == [2**63 + row for row in rows]
