"""An IterableDataset of whole batches, for a DataLoader of the user's own."""

import sys
import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from batchloom.core.errors import InputError
from batchloom.reading.loader.held import Batch
from batchloom.reading.loader.state import Position, State, whole_number
from batchloom.torch.accelerate import wrapper_reading
from batchloom.torch.position import SharedPosition
from batchloom.torch.ranks import Data, Request, place_in_group
from batchloom.torch.tensors import as_tensors

_INSTEAD = "batchloom.torch.dataloader(store, subset, …) in place of DataLoader(BatchDataset(…))"


class BatchDataset(IterableDataset[Batch]):
    """Whole batches, for `DataLoader(dataset, batch_size=None)` or to iterate directly.

    `data` is a store's path or an opened data set, and the options are those of `Dataset.loader`. For the train set,
    `rank` and `world_size` come from `torch.distributed` unless they are given.
    """

    def __init__(self, data: Data, subset: str = "train", **options: Any) -> None:
        request = Request.of("BatchDataset", data, subset, options)
        self._has_no_rank = request.is_divided_by_the_group and place_in_group() is None
        self._loader = request.loader()
        self._shared = SharedPosition(Position(self._loader.epoch))
        self._step = 0
        self._named_before_loading: int | None = None

    def __len__(self) -> int:
        self._refuse_late_process_group()
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        return _Pass(self)

    @property
    def epoch(self) -> int:
        return self._shared.epoch

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch. Naming the present one keeps a position that was loaded."""
        epoch = whole_number("epoch", epoch)
        if wrapper := wrapper_reading(self):
            wrapper.iteration = epoch = self._epoch_under_accelerate(wrapper, epoch)
        if epoch != self.epoch:
            self._go_to(Position(epoch))
        self._shared.passes, self._shared.is_just_named = 0, True

    def state_dict(self, step: int | None = None) -> State:
        """The position after `step` batches of this epoch. Workers run ahead, so with them it must be given."""
        if step is None and get_worker_info():
            return {}  # torchdata asks each worker's data set and its iterator, which has the whole answer
        if step is None and (reader := self._reader_that_runs_ahead()):
            raise InputError(
                f"Under {reader}, the dataset cannot know how many batches have been used.\n"
                f"Give that number for this epoch: state_dict(step). Or use {_INSTEAD}."
            )
        position = Position(self.epoch, 0, self._shared.stops, self._shared.lanes)
        steps = self._loader._share(position).steps
        step = whole_number("step", self._step if step is None else step, steps.start, below=steps.stop + 1)
        return self._saved(replace(position, step=step))

    def load_state_dict(self, state: Mapping[str, Any], elastic: bool = False) -> None:
        """Iteration starts at the state's step, until it has reached the epoch's end or `set_epoch` names another.

        With `elastic`, a train state of another world size is taken too.
        """
        self._named_before_loading = self.epoch if self._shared.is_just_named else None
        if state != {} or not get_worker_info():
            self._go_to(self._loader._position_of(state, elastic))

    def _go_to(self, position: Position) -> None:
        self._shared.go_to(position)
        self._step = position.step

    def _saved(self, position: Position) -> State:
        return position.saved(self._loader._settings()) | {"lanes": position.lanes}

    def _reader_that_runs_ahead(self) -> str | None:
        if self._shared.in_workers:
            return "DataLoader workers"
        wrapper = wrapper_reading(self)
        return "Accelerate" if wrapper and not (wrapper.end_of_dataloader or wrapper.use_stateful_dataloader) else None

    def _refuse_late_process_group(self) -> None:
        if self._has_no_rank and (place := place_in_group()) and place[1] > 1:
            raise InputError(
                "The dataset was made before init_process_group, so every rank would train on all of it.\n"
                f"Make it afterwards, or give rank and world_size, or use {_INSTEAD}."
            )

    def _epoch_under_accelerate(self, wrapper: Any, counted: int) -> int:
        """Accelerate names the epoch as each pass begins, on every rank, by a count that starts from 0."""
        if (ranks := self._loader._epoch.world_size) > 1 and place_in_group():
            raise InputError(
                f"The dataset holds the share of one of {ranks} ranks, and Accelerate would divide that again, so most "
                f"examples would never be seen.\nGive accelerator.prepare {_INSTEAD}."
            )
        if counted == 0 and getattr(wrapper, "next_iter_state", None):
            warnings.warn(
                "After this resumed pass Accelerate counts the epochs from 1 again, and so repeats their orders. "
                f"Call set_epoch on the prepared loader before each epoch, or use {_INSTEAD}.",
                stacklevel=3,
            )
        start = self._shared.start
        return max(counted, start.epoch + (0 < start.step == self._loader._share(start).steps.stop))


class _Pass:
    """One worker's turns in one pass. torchdata's StatefulDataLoader saves and loads its state."""

    def __init__(self, dataset: BatchDataset) -> None:
        self._dataset, self._loader, self._shared = dataset, dataset._loader, dataset._shared
        worker = get_worker_info()
        self._worker: int = worker.id if worker else 0
        self._workers: int = worker.num_workers if worker else 1
        self._lanes = self._workers if self._loader._epoch.shuffle else 1
        # Read at the first batch, so that `set_epoch` may come after `iter`.
        self._start: Position | None = None
        self._turns_taken = 0
        self._batches: Generator[Batch, None, None] | None = None

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Batch:
        if self._batches is None:
            self._dataset._refuse_late_process_group()
            self._start = self._start or self._begin()
            self._shared.lanes, self._shared.in_workers = self._lanes, get_worker_info() is not None
            self._batches = _read(self._dataset, self._start, self._steps(self._start), self._worker, self._workers)
        batch = next(self._batches)
        self._turns_taken += 1
        return batch

    def close(self) -> None:
        if self._batches:
            self._batches.close()

    def state_dict(self) -> State:
        return {"start": self._dataset._saved(self._start or self._shared.start), "turns": self._turns_taken}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """torchdata loads as the next pass begins, so a later epoch that was named in the meantime still holds."""
        start, turns = self._loader._position_of(state["start"], elastic=False), state["turns"]
        if (named := self._dataset._named_before_loading) is not None and named > start.epoch:
            start, turns = Position(named), 0
        self._start, self._turns_taken = start, turns
        # The position is this iterator's alone: torchdata drops one whose pass had ended, and the next must be whole.
        self._shared.epoch, self._shared.step = start.epoch, 0
        if not start.stops:
            self._shared.stop_count = 0

    def _begin(self) -> Position:
        start = self._shared.start
        if not start.step:
            self._shared.stop_count = 0
        if self._worker == 0:
            self._shared.passes += 1
            epoch, has_lightning = self._loader._epoch, sys.modules.keys() & {"lightning", "pytorch_lightning"}
            if has_lightning and self._shared.passes == 2 and epoch.training and epoch.shuffle:
                warnings.warn(
                    f"Epoch {start.epoch} is read again in the same order, since Lightning never calls set_epoch. "
                    f"Call dataset.set_epoch(epoch) before each epoch, or use {_INSTEAD}.",
                    stacklevel=3,
                )
        return start

    def _steps(self, start: Position) -> range:
        share = self._loader._share(start)
        if share.steps.start < start.step < share.steps.stop and self._lanes != start.lanes:
            raise InputError(
                f"The state was saved under num_workers={start.lanes if start.lanes > 1 else '0 or 1'}, which orders "
                "the batches differently.\nUse the same num_workers to resume, or start the epoch anew."
            )
        if share.epoch.shuffle:
            return share.in_lanes(start.step, self._worker, self._workers)[self._turns_taken :]
        return range(start.step + self._worker, share.steps.stop, self._workers)[self._turns_taken :]


def _read(
    dataset: BatchDataset, start: Position, steps: range, worker: int, workers: int
) -> Generator[Batch, None, None]:
    """Not a method of `_Pass`, which would then be in a cycle, and keep its pools after a loop has left it."""
    share = dataset._loader._share(start)
    dataset._shared.begin(worker)
    dataset._step = share.steps.stop - len(steps)
    with closing(dataset._loader._batches(share, steps)) as batches:
        for _, batch in batches:
            dataset._step += 1
            yield as_tensors(batch)
    dataset._shared.finish(start, worker, workers)
