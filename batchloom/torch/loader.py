"""A DataLoader that knows its own rank, epoch and position, so that no trainer has to tell it.

Batches are read in the training process, whose threads read ahead, and travel to the DataLoader's workers in place of
indices. So each chunk is read once, and neither the order nor a state depends on the number of workers.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from copy import copy
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader, Dataset, DistributedSampler

from batchloom.core.errors import InputError
from batchloom.reading.loader import Loader
from batchloom.reading.loader.held import Batch
from batchloom.reading.loader.state import Position, State, whole_number
from batchloom.torch.accelerate import PreparedPass
from batchloom.torch.ranks import Data, Request, place_in_group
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
    epochs = _Epochs(Request.of("dataloader", store, subset, options), elastic)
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
        self._is_under_accelerate = False

    def __iter__(self) -> Iterator[Any]:
        # A generator, since Lightning makes the iterator before it names the epoch.
        with closing(self._epochs.counting(super().__iter__)) as batches:
            if not self._is_under_accelerate:
                yield from batches
                return
            prepared = PreparedPass()
            with prepared.announced():
                for batch in batches:
                    prepared.end_of_dataloader = self._epochs.is_at_the_end
                    yield prepared.placed(batch)

    def __getstate__(self) -> dict[str, Any]:
        """Persistent workers stay behind."""
        return vars(self) | {"_iterator": None}

    @property
    def epoch(self) -> int:
        """That of the pass that is under way, or else of the next."""
        return self._epochs.epoch

    def set_epoch(self, epoch: int) -> None:
        """Name the next pass's epoch. Naming that of a loaded state keeps its position."""
        self._epochs.name(whole_number("epoch", epoch))

    def state_dict(self) -> State:
        """The position after the last batch that was handed out, however far the workers have run ahead."""
        return self._epochs.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], elastic: bool | None = None) -> None:
        """The next pass gives the rest of the state's epoch, or if there is none, the epoch after it.

        With `elastic`, a train state of another world size is taken too.
        """
        self._epochs.load_state_dict(state, elastic)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this, and would otherwise divide the batches among the ranks a second time."""
        self._is_under_accelerate = True
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_under_accelerate = value

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether `Accelerator.save_state` saves the position."""
        return self._epochs.request.subset == "train"


class _Epochs(DistributedSampler[Batch]):
    """One epoch after another. Lightning leaves a DistributedSampler in place, and tells it the epoch."""

    _position: Position
    """After the last batch that was handed out."""
    _next: Position
    """Where the next pass starts."""
    _pass: object
    """Stands for the pass that is under way, if any. An older one that is still read moves no position."""

    def __init__(self, request: Request, elastic: bool) -> None:
        self.request, self._elastic = request, elastic
        self._place, self._made = place_in_group(), request.loader()
        self._go_to(Position(self._made.epoch))

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        share = self._loader._share(self._position)
        return (batch for _, batch in self._loader._batches(share, range(self._position.step, share.steps.stop)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None}

    @property
    def epoch(self) -> int:
        return (self._position if self._pass else self._next).epoch

    @property
    def is_at_the_end(self) -> bool:
        return self._position.step == self._end

    def counting(self, start: Callable[[], Iterator[Any]]) -> Generator[Any, None, None]:
        """One pass. `start` makes the DataLoader's iterator, which draws from this sampler."""
        self._follow_the_group()
        self._go_to(self._next)
        self._next, self._is_loaded = Position(self._position.epoch + 1), False
        self._pass = own = object()
        try:
            for batch in start():
                if self._pass is own:
                    self._position = replace(self._position, step=self._position.step + 1)
                yield batch
        finally:
            if self._pass is own:
                self._pass = None

    def name(self, epoch: int) -> None:
        self._follow_the_group()
        if self._is_loaded and epoch == self._position.epoch:
            self._next = self._position
        else:
            self._go_to(Position(epoch))

    def set_epoch(self, epoch: int) -> None:
        """A trainer's own count, which never sets the loader back: Fabric's starts from 0 after a resume."""
        if epoch > self._position.epoch:
            self.name(max(epoch, self._next.epoch))

    def state_dict(self) -> State:
        settings = self._loader._settings()
        return self._position.saved(settings)

    def load_state_dict(self, state: Mapping[str, Any], elastic: bool | None) -> None:
        loader = copy(self._loader)
        loader.load_state_dict(state, self._elastic if elastic is None else elastic)
        self._go_to(loader._position)
        self._is_loaded = True
        if self.is_at_the_end:
            self._next = Position(self._position.epoch + 1)

    @property
    def _loader(self) -> Loader:
        self._follow_the_group()
        return self._made

    def _go_to(self, position: Position) -> None:
        self._position = self._next = position
        self._end = self._made._share(position).steps.stop
        self._is_loaded = False
        self._pass = None

    def _follow_the_group(self) -> None:
        """Lightning starts the process group after the loader is made."""
        if (place := place_in_group()) in (None, self._place):
            return
        state, following, was_loaded = self._position.saved(self._made._settings()), self._next, self._is_loaded
        self._place, self._made = place, self.request.loader()
        if was_loaded:
            self.load_state_dict(state, elastic=True)
        else:
            self._go_to(following)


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
