"""From a batch of arrays to one of tensors."""

import warnings
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from batchloom.reading.loader.cutting import Batch


def as_tensors(batch: Batch) -> Batch:
    """Text becomes a list, and times become microseconds since 1970."""
    return {name: _converted(values) for name, values in batch.items()}


def moved(batch: Batch, device: torch.device) -> Batch:
    return {name: values if isinstance(values, list) else values.to(device) for name, values in batch.items()}


def collated_and_moved(collated: Any, device: torch.device) -> Any:
    """Whatever a `collate_fn` has made."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), collated)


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
