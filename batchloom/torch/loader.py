"""A DataLoader that knows its own rank, epoch and position, so that no trainer has to tell it.

Batches are made in the training process, by its threads. Only for a `collate_fn` do they pass through the DataLoader
and its workers, in place of indices. So each chunk is read once, and neither the order nor a state depends on workers.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from batchloom.core.errors import InputError
from batchloom.reading.loader.cutting import Batch, Host
from batchloom.reading.loader.position import State
from batchloom.torch.places import Device, as_tensors, place_for
from batchloom.torch.ranks import Data, RankLoader
from batchloom.torch.trainers import PreparedPass, has_accelerator, lightnings_device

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


def dataloader(
    store: Data,
    subset: str = "train",
    *,
    device: torch.device | str | int | None = None,
    elastic: bool = False,
    **options: Any,
) -> "BatchLoader":
    """A DataLoader of whole batches, for a plain loop, Lightning or Accelerate. Each pass over it is a new epoch.

    Args:
        store: A store's path, or an opened data set.
        subset: "train", "validation" or "test". The train set is divided among the ranks of `torch.distributed`.
        device: Where the batches lie. By default that of Lightning or Accelerate, and otherwise the CPU.
        elastic: The default of `load_state_dict`, for trainers that call it themselves.
        options: Those of `Dataset.loader`, and DataLoader's `num_workers`, `collate_fn`, `pin_memory` and the like.
    """
    for_torch = {name: options.pop(name) for name in _DATALOADER_OPTIONS if name in options}
    for_torch["collate_fn"] = for_torch.get("collate_fn") or _unchanged
    epochs = _Epochs(RankLoader("dataloader", store, subset, options), _usable(device), elastic)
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
        prepared, device = PreparedPass() if self._is_under_accelerate else None, self._epochs.device
        if device is None:
            device = prepared.device if prepared else lightnings_device(sys._getframe(1))
            device = None if device is None or device.type == "cpu" else device
        place = place_for(device, self.pin_memory) if self.collate_fn is _unchanged else None
        end = loader._progress.following.share(loader._epoch).steps.stop
        counting = loader._counting(partial(loader._batches, place) if place else super().__iter__)
        with closing(counting) as batches, prepared.announced() if prepared else nullcontext():
            for batch in batches:
                if prepared:
                    prepared.end_of_dataloader = loader._progress.position.step == end
                if device is None or isinstance(place, Device):
                    yield batch
                elif prepared:
                    yield sys.modules["accelerate.utils"].send_to_device(batch, device)
                else:
                    yield tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), batch)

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

    def __init__(self, source: RankLoader, device: torch.device | None, elastic: bool) -> None:
        self.source, self.device, self.elastic = source, device, elastic

    def __len__(self) -> int:
        return len(self.source.loader)

    def __iter__(self) -> Iterator[Batch]:
        return self.source.loader._batches(Host())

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


def _usable(device: torch.device | str | int | None) -> torch.device | None:
    """Without touching the device, after which no process could be forked that uses it."""
    if device is None:
        return None
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        raise InputError(f'device is {device!r}.\nGive a PyTorch device, such as "cuda", "cuda:1" or "cpu".') from None
    if found.type in ("cuda", "xpu") and (found.index or 0) >= (count := torch.get_device_module(found).device_count()):
        raise InputError(
            f"device is {device!r}, and PyTorch sees {count} of that kind.\n"
            "Check its build and the driver, or leave device out."
        )
    return found


def _unchanged(batch: Batch) -> Batch:
    return batch
