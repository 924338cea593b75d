"""Where a loader's threads make tensors: in the host's memory, or on a device.

All work for a GPU goes to one side stream, from the loader's own threads, and each waits for that stream before it
passes anything on. So a pinned buffer has been copied before it is read into again, and a batch is complete before
the training thread sees it. That thread only tells the allocator of its own stream, so that the memory of a dropped
batch is not used again while a queued training step has yet to read it.
"""

import math
import warnings
from functools import cache, partial
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
import torch

from batchloom.core.kernels.indexing import Values
from batchloom.reading.loader.cutting import Batch, Cut, Gather, Host

_WITH_STREAMS = ("cuda", "xpu")
_CUT_ON = (*_WITH_STREAMS, "cpu", "meta")  # others, such as MPS and XLA, must be fed from one thread


def place_for(device: torch.device | None, pin_memory: bool) -> Host:
    if device is not None and device.type in _CUT_ON:
        return Device(device)
    accelerator = pin_memory and torch.accelerator.current_accelerator(check_available=True)
    return Tensors(pinned=bool(accelerator and accelerator.type in _WITH_STREAMS))


class Tensors(Host):
    """In the host's memory. PyTorch's allocator uses pinned memory again only after the copies from it have ended."""

    def __init__(self, pinned: bool) -> None:
        self._pinned_for = torch.accelerator.current_device_index() if pinned else None

    def enter_thread(self) -> None:
        if self._pinned_for is not None:
            torch.accelerator.set_device_index(self._pinned_for)  # or every rank would open the first GPU

    def finish(self, batches: list[Batch]) -> list[Batch]:
        if self._pinned_for is None:
            return [as_tensors(batch) for batch in batches]
        return [{name: _pinned(values) for name, values in as_tensors(batch).items()} for batch in batches]


class Device(Host):
    """For one pass. Fields that a device cannot cut, such as text and sparse rows, are cut on the host."""

    run_bytes = 32 << 20

    def __init__(self, device: torch.device) -> None:
        self._has_streams = device.type in _WITH_STREAMS
        # "cuda" is the training thread's GPU, which need not be that of another thread.
        self._device = torch.empty(0, device=device).device
        self._stream = _side_stream(self._device)
        self._timelines: dict[int, tuple[Values, torch.Tensor]] = {}
        self._lock = Lock()

    def enter_thread(self) -> None:
        if self._has_streams:
            torch.accelerator.set_stream(self._stream)  # and with it the device

    def buffer(self, size: int) -> Values:
        memory: Values = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._has_streams).numpy()
        return memory

    def hold(self, cuts: dict[str, Cut], buffer: Values) -> dict[str, Cut]:
        copy = torch.from_numpy(buffer).to(self._device, non_blocking=True, copy=True)

        def there(values: Values) -> torch.Tensor:
            """As integers, which every device can index."""
            start = values.ctypes.data - buffer.ctypes.data
            memory = copy[start : start + values.nbytes] if 0 <= start < len(buffer) else self._timeline(values)
            return memory.view(getattr(torch, f"int{8 * values.itemsize}"))

        held = dict(cuts)
        for name, cut in cuts.items():
            if isinstance(cut, Gather) and cut.rows.size and cut.rows.dtype.kind in "biuf":
                rows, row, example = there(cut.rows), cut.rows[0].size, math.prod(cut.shape)
                dtype = torch.from_numpy(np.empty(0, cut.rows.dtype)).dtype
                held[name] = partial(_cut, rows.unfold(0, example, row), there(cut.firsts), dtype, cut.shape)
        self._stream.synchronize()
        return held

    def finish(self, batches: list[Batch]) -> list[Batch]:
        batches = [_moved(as_tensors(batch), self._device) for batch in batches]
        self._stream.synchronize()
        return batches

    def hand_over(self, batch: Batch) -> Batch:
        if self._has_streams:
            stream = torch.accelerator.current_stream(self._device)
            for values in batch.values():
                for tensor in _dense_parts(values):
                    tensor.record_stream(stream)
        return batch

    def _timeline(self, rows: Values) -> torch.Tensor:
        """One that serves every pool is sent once."""
        with self._lock:
            if id(rows) not in self._timelines:
                self._timelines[id(rows)] = rows, torch.from_numpy(rows.reshape(-1).view(np.uint8)).to(self._device)
            return self._timelines[id(rows)][1]


@cache
def _side_stream(device: torch.device) -> torch.Stream:
    """One for all passes, since the allocator keeps freed memory for each stream apart."""
    return torch.Stream(device)


def _cut(
    examples: torch.Tensor, firsts: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...], edges: list[int]
) -> list[torch.Tensor]:
    """One kernel for a whole run, of which each batch is a piece."""
    run = examples[firsts[edges[0] : edges[-1]]].contiguous().view(dtype).view(-1, *shape)
    # To autograd, the pieces of a plain split are one tensor, and none may be changed in place.
    return list(run.unsafe_split_with_sizes([high - low for low, high in pairwise(edges)]))


def _pinned(values: Any) -> Any:
    if isinstance(values, list):
        return values
    if values.is_sparse_csr:
        return values.pin_memory()
    pinned = torch.empty_like(values, pin_memory=True)
    pinned.numpy()[...] = values.numpy()  # PyTorch's own copy would start a thread on every core
    return pinned


def _dense_parts(values: Any) -> tuple[torch.Tensor, ...]:
    if isinstance(values, list):
        return ()
    return (values.crow_indices(), values.col_indices(), values.values()) if values.is_sparse_csr else (values,)


def as_tensors(batch: Batch) -> Batch:
    """Text becomes a list, and times become microseconds since 1970."""
    return {name: _converted(values) for name, values in batch.items()}


def _moved(batch: Batch, device: torch.device) -> Batch:
    return {name: values if isinstance(values, list) else values.to(device) for name, values in batch.items()}


def _converted(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        return values
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "U":
            return values.tolist()
        if values.dtype.kind == "M":
            values = values.astype("datetime64[us]", copy=False).view(np.int64)
        return torch.from_numpy(values)
    # Not every operation of PyTorch takes 32-bit indices.
    indptr, indices = (torch.from_numpy(part).long() for part in (values.indptr, values.indices))
    return torch.sparse_csr_tensor(
        indptr, indices, torch.from_numpy(values.data), size=values.shape, check_invariants=False
    )


# PyTorch says this once, for the first such tensor. The loader's threads could not filter it safely.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    torch.zeros((1, 1), device="cpu").to_sparse_csr()
