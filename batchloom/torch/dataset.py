"""The loader as an IterableDataset of whole batches, for a DataLoader of the user's own."""

import pickle
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from batchloom.core.errors import InputError
from batchloom.reading.loader import Loader
from batchloom.reading.loader.cutting import Batch
from batchloom.reading.loader.position import Progress, State, whole_number
from batchloom.torch.places import as_tensors
from batchloom.torch.ranks import Data, RankLoader, place_in_group
from batchloom.torch.trainers import wrapper_reading

_INSTEAD = "batchloom.torch.dataloader(store, subset, …) in place of DataLoader(BatchDataset(…))"
_MAIL_BYTES = 1 << 16  # thousands of changes of the world size in one epoch


class BatchDataset(IterableDataset[Batch]):
    """Whole batches, for `DataLoader(dataset, batch_size=None)` or to iterate directly. Each pass is a new epoch.

    `data` is a store's path or an opened data set, and the options are those of `Dataset.loader`. For the train set,
    `rank` and `world_size` come from `torch.distributed` unless they are given.
    """

    def __init__(self, data: Data, subset: str = "train", **options: Any) -> None:
        self._source = RankLoader("BatchDataset", data, subset, options)
        # A worker has a copy of the data set, and tells the original through this which epoch it has begun.
        self._mail = torch.zeros(_MAIL_BYTES, dtype=torch.uint8, device="cpu").share_memory_()
        self._letters = 0
        self._named: int | None = None
        """What `set_epoch` has named since the last pass began."""
        self._is_read_by_a_worker = False

    def __getstate__(self) -> dict[str, Any]:
        self._loader()  # a spawned worker has no process group to ask
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._mail.share_memory_()  # pickling and deep copies give private memory

    def __len__(self) -> int:
        return len(self._source.loader)

    def __iter__(self) -> Iterator[Batch]:
        # The loader has threads of its own. Several workers would each read every chunk.
        worker = get_worker_info()
        return iter(()) if worker and worker.id else _Pass(self)

    @property
    def epoch(self) -> int:
        return self._loader().epoch

    def set_epoch(self, epoch: int) -> None:
        """Name the next pass's epoch. Naming that of a loaded state keeps its position."""
        loader = self._loader()
        if not wrapper_reading(self):
            loader.set_epoch(epoch)
            self._named = loader.epoch
        elif (ranks := loader._epoch.world_size) > 1 and place_in_group():
            raise InputError(
                f"The dataset holds the share of one of {ranks} ranks, and Accelerate would divide that again, so most "
                f"examples would never be seen.\nGive accelerator.prepare {_INSTEAD}."
            )
        else:
            loader._progress.reach(epoch)
        self._send(loader._progress)

    def state_dict(self, step: int | None = None) -> State:
        """The position after `step` batches of this epoch. Workers run ahead, so with them it must be given."""
        if step is None and get_worker_info():
            return {}  # torchdata asks each worker's data set and its iterator, which has the whole answer
        loader = self._loader()
        if step is not None:
            steps = loader._share.steps
            return loader.state_dict() | {"step": whole_number("step", step, steps.start, below=steps.stop + 1)}
        wrapper = wrapper_reading(self)
        if self._is_read_by_a_worker or (
            wrapper and not (wrapper.end_of_dataloader or wrapper.use_stateful_dataloader)
        ):
            raise InputError(
                f"Under {'Accelerate' if wrapper else 'DataLoader workers'}, the dataset cannot know how many batches "
                f"have been used.\nGive that number for this epoch: state_dict(step). Or use {_INSTEAD}."
            )
        return loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], elastic: bool = False) -> None:
        """As `Loader.load_state_dict`."""
        if state != {} or not get_worker_info():
            loader = self._loader()
            loader.load_state_dict(state, elastic)
            self._send(loader._progress)

    def _loader(self) -> Loader:
        """With the progress that another process has sent, if that is newer."""
        loader, mail = self._source.loader, self._mail.numpy()
        if mail[0] and (letter := pickle.loads(mail))[0] > self._letters:
            self._letters, loader._progress, self._named, self._is_read_by_a_worker = letter
        return loader

    def _send(self, progress: Progress) -> None:
        self._letters += 1
        self._is_read_by_a_worker = get_worker_info() is not None
        letter = pickle.dumps((self._letters, progress, self._named, self._is_read_by_a_worker))
        self._mail.numpy().data[: len(letter)] = letter


class _Pass:
    """torchdata's StatefulDataLoader saves and loads its state."""

    def __init__(self, dataset: BatchDataset) -> None:
        if get_worker_info():
            dataset._letters = 0  # a persistent worker goes by the mail too, not by what it has fetched ahead
        self._dataset, self._loader = dataset, dataset._loader()
        self._named, self._batches, self._has_begun = dataset._named, iter(self._loader), False
        # A worker fetches ahead, whether or not its batches are wanted. Only the making of a pass is sure to happen.
        if get_worker_info():
            self._announce()

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Batch:
        if not self._has_begun and not get_worker_info():
            self._announce()
        self._has_begun = True
        return as_tensors(next(self._batches))

    def state_dict(self) -> State:
        progress = self._loader._progress
        return (progress.position if self._has_begun else progress.following).saved(self._loader._settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """torchdata loads as the next pass begins, so a later epoch that was named in the meantime still holds."""
        if "turns" in state:  # counted by each worker for itself
            lanes = worker.num_workers if (worker := get_worker_info()) else 1
            state = state["start"] | {"step": state["start"]["step"] + state["turns"], "lanes": lanes}
        loader = self._loader
        loader.load_state_dict(state)
        has_ended = loader._progress.following.epoch > loader.epoch
        if self._named is not None and self._named >= loader.epoch:
            loader.set_epoch(self._named)
        if not has_ended:
            self._announce()
            return
        # torchdata drops this pass if the saved loop had ended too, so it must not use up an epoch.
        self._dataset._send(loader._progress)
        if loader._progress.loaded:
            self._batches, self._has_begun = iter(()), True

    def _announce(self) -> None:
        begun = copy(self._loader._progress)
        begun.begin()
        self._dataset._named = None
        self._dataset._send(begun)
