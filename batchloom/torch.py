"""A store's batches as PyTorch tensors."""

import os
import warnings
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.reading.dataset import Dataset, open
from batchloom.reading.loader import State, whole_number

try:
    import torch
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "batchloom.torch needs PyTorch.\nInstall the build that suits your machine, or batchloom's `torch` extra.",
        name="torch",
    ) from None

__all__ = ["BatchDataset"]

# The places in `_shared`. A lane is a stretch of the epoch that one worker reads, and `_SAVED_LANES` is their number
# in the loaded state.
_EPOCH, _START, _SAVED_LANES, _LANES, _IN_WORKERS = range(5)
_MOST_WORKERS = 4096


class BatchDataset(IterableDataset[dict[str, Any]]):
    """Whole batches, for `DataLoader(dataset, batch_size=None)` or to iterate directly.

    `data` is a store's path or what `batchloom.open` returned, and the options are those of `Dataset.loader`. For the
    train set, `rank` and `world_size` come from `torch.distributed` unless they are given.
    """

    def __init__(self, data: Dataset | str | os.PathLike[str], subset: str = "train", **options: Any) -> None:
        if "version" in options:
            raise InputError("BatchDataset takes no version.\nGive it batchloom.open(path, version=…) as its data.")
        if _is_distributed():
            if subset == "train" and options.get("rank") is None:
                options["rank"] = torch.distributed.get_rank()
            options.setdefault("world_size", torch.distributed.get_world_size())
        self._has_no_rank = subset == "train" and options.get("rank") is None
        self._loader = (data if isinstance(data, Dataset) else open(data)).loader(subset, **options)
        self._step = 0
        # In shared memory, so that persistent workers follow `set_epoch`.
        self._shared = torch.tensor([self._loader.epoch, 0, 1, 1, False], device="cpu")
        self._shared.share_memory_()
        self._has_finished = torch.zeros(_MOST_WORKERS, dtype=torch.bool, device="cpu")
        self._has_finished.share_memory_()

    def __len__(self) -> int:
        self._refuse_late_process_group()
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._refuse_late_process_group()
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        epoch, start, saved_lanes = self._shared[:_LANES].tolist()
        shuffles = self._loader._epoch.shuffle
        lanes = workers if shuffles else 1
        if 0 < start < len(self._loader) and lanes != saved_lanes:
            raise InputError(
                f"The state was saved under num_workers={saved_lanes if saved_lanes > 1 else '0 or 1'}, which orders "
                "the batches differently.\nUse the same num_workers to resume, or start the epoch anew."
            )
        self._shared[_LANES], self._shared[_IN_WORKERS] = lanes, worker is not None
        self._has_finished[number] = False
        loader = copy(self._loader)
        loader.set_epoch(epoch)
        turns = range(start + number, len(loader), workers)
        self._step = start
        for _, batch in loader._batches(_in_one_stretch(turns, len(loader)) if shuffles else turns):
            self._step += 1
            yield {name: _for_torch(values) for name, values in batch.items()}
        # The loaded position is spent only when every worker is through, since a late one has yet to read it.
        if self._shared[:_SAVED_LANES].tolist() == [epoch, start]:
            self._has_finished[number] = True
            if self._has_finished[:workers].all():
                self._shared[_START] = 0

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch. Naming the present one keeps a position that was loaded."""
        if whole_number("epoch", epoch) != self.epoch:
            self._go_to(epoch, 0, 1)

    def state_dict(self, step: int | None = None) -> State:
        """The position after `step` batches of this epoch. Workers run ahead, so with them it must be given."""
        if step is None and self._shared[_IN_WORKERS]:
            raise InputError(
                "Under DataLoader workers, the dataset cannot know how many batches have been used.\n"
                "Give that number for this epoch: state_dict(step)."
            )
        step = whole_number("step", self._step if step is None else step, below=len(self._loader) + 1)
        return self._loader.state_dict() | {"epoch": self.epoch, "step": step, "lanes": int(self._shared[_LANES])}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Iteration starts at the state's step, until it has reached the epoch's end or `set_epoch` names another."""
        self._loader.load_state_dict(state)
        self._go_to(state["epoch"], state["step"], state.get("lanes", 1))

    def _go_to(self, epoch: int, step: int, lanes: int) -> None:
        self._step = step
        self._has_finished.zero_()
        self._shared.copy_(torch.tensor([epoch, step, lanes, lanes, False], device="cpu"))

    def _refuse_late_process_group(self) -> None:
        if self._has_no_rank and _is_distributed() and torch.distributed.get_world_size() > 1:
            raise InputError(
                "The dataset was made before init_process_group, so every rank would train on all of it.\n"
                "Make it afterwards, or give rank and world_size."
            )


def _is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _in_one_stretch(turns: range, steps: int) -> range:
    """The steps for a worker's turns, which are every so many. Neighbouring steps spare it the others' chunks.

    The worker that has the last turn gets the last stretch, so a short batch still comes last.
    """
    workers = turns.step
    done, lane = divmod(turns.start, workers)
    lanes_before = [(steps + later) % workers for later in range((lane - steps) % workers)]
    first = sum(len(range(other, steps, workers)) for other in lanes_before) + done
    return range(first, first + len(turns))


def _for_torch(values: Any) -> Any:
    """A tensor, except that text becomes a list. Times are microseconds since 1970."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "U":
            return values.tolist()
        if values.dtype.kind == "M":
            values = values.astype("datetime64[us]", copy=False).view(np.int64)
        return torch.from_numpy(values)
    # Not every operation of PyTorch takes 32-bit indices.
    indptr, indices = (torch.from_numpy(part).long() for part in (values.indptr, values.indices))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            indptr, indices, torch.from_numpy(values.data), size=values.shape, check_invariants=False
        )
