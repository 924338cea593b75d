"""A DataLoader that knows its own rank, epoch and position, so that no trainer has to tell it.

Batches are read in the training process, whose threads read ahead, and travel to the DataLoader's workers in place of
indices. So each chunk is read once, and neither the order nor a state depends on the number of workers.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from torch.utils.data import DataLoader, Dataset, DistributedSampler

from batchloom.core.errors import InputError
from batchloom.reading.loader.held import Batch
from batchloom.reading.loader.state import State
from batchloom.torch.accelerate import PreparedPass, has_accelerator
from batchloom.torch.ranks import Data, RankLoader
from batchloom.torch.tensors import as_tensors

_DATALOADER_OPTIONS = (
    "collate_fn",
    "generator",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


def dataloader(store: Data, subset: str = "train", *, elastic: bool = False, **options: Any) -> "BatchLoader":
    """A DataLoader of whole batches, for a plain loop, Lightning or Accelerate. Each pass over it is a new epoch.

    Args:
        store: A store's path, or an opened data set.
        subset: "train", "validation" or "test". The train set is divided among the ranks of `torch.distributed`.
        elastic: The default of `load_state_dict`, for trainers that call it themselves.
        options: Those of `Dataset.loader`, and DataLoader's `num_workers`, `collate_fn`, `pin_memory` and the like.
    """
    for_torch = {name: options.pop(name) for name in _DATALOADER_OPTIONS if name in options}
    for_torch["collate_fn"] = for_torch.get("collate_fn") or _unchanged
    epochs = _Epochs(RankLoader("dataloader", store, subset, options), elastic)
    return BatchLoader(_Tensors(), batch_size=None, sampler=epochs, **for_torch)


class BatchLoader(DataLoader[Batch]):
    """What `dataloader` returns. It takes DataLoader's arguments, since Lightning builds copies from them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(self.sampler, _Epochs):
            raise InputError(
                "A batchloom dataloader takes no other sampler, as Lightning's overfit_batches would give it.\n"
                "To train on the same few batches, use shuffle=False and limit_train_batches."
            )
        self._epochs: _Epochs = self.sampler
        self._is_under_accelerate = self._has_begun = False

    def __len__(self) -> int:
        # Accelerate moves a schedule on by one step for each rank, since a plain DataLoader is whole until `prepare`.
        awaits_accelerate = has_accelerator() and not (self._is_under_accelerate or self._has_begun)
        return self._epochs.source.undivided_steps if awaits_accelerate else len(self._epochs)

    def __iter__(self) -> Iterator[Any]:
        # A generator, since Lightning makes the iterator before it names the epoch.
        loader, self._has_begun = self._epochs.source.loader, True
        with closing(loader._counting(super().__iter__)) as batches:
            if not self._is_under_accelerate:
                yield from batches
                return
            prepared, end = PreparedPass(), loader._progress.following.share(loader._epoch).steps.stop
            with prepared.announced():
                for batch in batches:
                    prepared.end_of_dataloader = loader._progress.position.step == end
                    yield prepared.placed(batch)

    def __getstate__(self) -> dict[str, Any]:
        """Persistent workers stay behind."""
        return vars(self) | {"_iterator": None}

    @property
    def epoch(self) -> int:
        """That of the pass that is under way, or else of the next."""
        progress = self._epochs.source.loader._progress
        return (progress.position if progress.running else progress.following).epoch

    def set_epoch(self, epoch: int) -> None:
        """Name the next pass's epoch. Naming that of a loaded state keeps its position."""
        self._epochs.source.loader.set_epoch(epoch)

    def state_dict(self) -> State:
        """The position after the last batch that was handed out, however far the workers have run ahead."""
        return self._epochs.source.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], elastic: bool | None = None) -> None:
        """The next pass gives the rest of the state's epoch, or if there is none, the epoch after it.

        With `elastic`, a train state of another world size is taken too.
        """
        self._epochs.source.loader.load_state_dict(state, self._epochs.elastic if elastic is None else elastic)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this, and would otherwise divide the batches among the ranks a second time."""
        # `prepare_data_loader` only asks, and sets nothing. A debugger asks too.
        self._is_under_accelerate |= sys._getframe(1).f_globals.get("__name__") == "accelerate.accelerator"
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_under_accelerate = value

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether `Accelerator.save_state` saves the position."""
        return self._epochs.source.subset == "train"


class _Epochs(DistributedSampler[Batch]):
    """One epoch after another. Lightning leaves a DistributedSampler in place, and tells it the epoch."""

    def __init__(self, source: RankLoader, elastic: bool) -> None:
        self.source, self.elastic = source, elastic

    def __len__(self) -> int:
        return len(self.source.loader)

    def __iter__(self) -> Iterator[Batch]:
        return self.source.loader._batches()

    def set_epoch(self, epoch: int) -> None:
        self.source.loader._progress.reach(epoch)


class _Tensors(Dataset[Batch]):
    """The sampler's "indices" are the batches themselves."""

    def __getitem__(self, batch: Batch) -> Batch:
        if not isinstance(batch, dict):
            raise InputError(
                "The `dataset` of a batchloom dataloader holds no examples.\n"
                "Iterate the dataloader itself, or give another DataLoader a BatchDataset."
            )
        return as_tensors(batch)


def _unchanged(batch: Batch) -> Batch:
    return batch
