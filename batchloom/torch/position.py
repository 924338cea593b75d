"""A BatchDataset's position, in shared memory so that persistent workers follow it."""

from typing import Any

import torch

from batchloom.core.errors import InputError
from batchloom.reading.loader.share import Stop
from batchloom.reading.loader.state import Position

_MOST_WORKERS = 4096
_MOST_STOPS = 1024


class _Slot:
    """An attribute that lies in the shared memory."""

    def __init__(self, place: int) -> None:
        self._place = place

    def __get__(self, shared: "SharedPosition", owner: object = None) -> int:
        return int(shared._slots[self._place])

    def __set__(self, shared: "SharedPosition", value: int) -> None:
        shared._slots[self._place] = value


class SharedPosition:
    epoch = _Slot(0)
    step = _Slot(1)
    """Where the next pass starts."""
    saved_lanes = _Slot(2)
    """Those of the loaded state. A lane is a stretch of the epoch that one worker reads."""
    lanes = _Slot(3)
    """Those of the last pass."""
    in_workers = _Slot(4)
    """Whether workers read the last pass."""
    passes = _Slot(5)
    """Begun since the epoch was named."""
    is_just_named = _Slot(6)
    """Whether nothing has been read or loaded since."""
    stop_count = _Slot(7)

    def __init__(self, position: Position) -> None:
        self._slots = torch.zeros(8, dtype=torch.int64, device="cpu").share_memory_()
        self._stops = torch.zeros((_MOST_STOPS, len(Stop._fields)), dtype=torch.int64, device="cpu").share_memory_()
        self._has_finished = torch.zeros(_MOST_WORKERS, dtype=torch.bool, device="cpu").share_memory_()
        self.go_to(position)

    def __setstate__(self, tensors: dict[str, Any]) -> None:
        """Pickling and deep copies give tensors in private memory."""
        vars(self).update({name: tensor.share_memory_() for name, tensor in tensors.items()})

    @property
    def stops(self) -> tuple[Stop, ...]:
        """Those of the loaded state. They stay until another pass begins, since the loop may yet save a state."""
        return tuple(Stop(*stop) for stop in self._stops[: self.stop_count].tolist())

    @property
    def start(self) -> Position:
        step = self.step
        return Position(self.epoch, step, self.stops if step else (), self.saved_lanes)

    def go_to(self, position: Position) -> None:
        if len(position.stops) > _MOST_STOPS:
            raise InputError(
                f"The world size has changed more than {_MOST_STOPS:,} times in this epoch.\n"
                "Use batchloom.torch.dataloader, or start the epoch anew."
            )
        self.epoch, self.step, self.stop_count = position.epoch, position.step, len(position.stops)
        self.saved_lanes = self.lanes = position.lanes
        self.in_workers = self.passes = self.is_just_named = 0
        self._stops[: len(position.stops)] = torch.tensor(position.stops, device="cpu").reshape(-1, len(Stop._fields))
        self._has_finished.zero_()

    def begin(self, worker: int) -> None:
        self._has_finished[worker] = self.is_just_named = False

    def finish(self, start: Position, worker: int, workers: int) -> None:
        """A loaded position is spent only when every worker is through, since a late one has yet to read it."""
        if (self.epoch, self.step) == (start.epoch, start.step):
            self._has_finished[worker] = True
            if self._has_finished[:workers].all():
                self.step = 0
