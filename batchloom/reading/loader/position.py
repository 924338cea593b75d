"""Where a loader is in its stream of batches: how passes move it, and the JSON values in which it is saved."""

import numbers
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from batchloom.core.errors import InputError
from batchloom.reading.loader.epoch import Epoch
from batchloom.reading.loader.share import Share, Stop

State = dict[str, Any]
Item = TypeVar("Item")

# A state's `order` changes whenever the same settings come to give other batches, so that a release refuses what it
# would misread.
_ORDER, _ORDER_AFTER_A_STOP = 1, 2
_NOT_A_STATE = "This is not the state of a loader.\nGive what `state_dict` returned."


class Position(NamedTuple):
    epoch: int
    step: int = 0
    stops: tuple[Stop, ...] = ()

    def share(self, epoch: Epoch) -> Share:
        return Share(replace(epoch, number=self.epoch), self.stops)

    def saved(self, settings: State) -> State:
        state = {"order": _ORDER, **settings, "epoch": self.epoch, "step": self.step}
        if self.stops:
            state |= {"order": _ORDER_AFTER_A_STOP, "stops": [[*stop, 1] for stop in self.stops]}
        return state

    def stopped(self, world_size: int) -> "Position":
        """The same place, with the rest of the epoch to be divided anew."""
        return Position(self.epoch, self.step, (*self.stops, Stop(world_size, self.step)))


class Progress:
    position: Position
    """After the last batch that was handed out."""
    following: Position
    """Where the next pass starts."""
    loaded: Position | None
    """That of a state, until a pass has gone on from it."""
    running: object
    """Stands for the pass that is under way, if any. An older one that is still read moves no position."""

    def __init__(self, position: Position) -> None:
        self.go_to(position)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"running": None}

    def go_to(self, position: Position) -> None:
        self.position = self.following = position
        self.loaded = self.running = None
        self._has_peeked = False

    def load(self, position: Position, is_at_the_end: bool) -> None:
        self.go_to(position)
        self.loaded = position
        if is_at_the_end:
            self.following = Position(position.epoch + 1)

    def name(self, epoch: int) -> None:
        if self.loaded and epoch == self.loaded.epoch:
            self.load(self.loaded, is_at_the_end=False)
        else:
            self.go_to(Position(epoch))

    def reach(self, epoch: int) -> None:
        """Follow a trainer's own count, but never backwards: some start from 0 after a resume."""
        if epoch > self.position.epoch:
            self.name(max(epoch, self.following.epoch))

    def begin(self) -> None:
        self.position = self.following
        self.following, self.loaded = Position(self.position.epoch + 1), None

    def counting(self, batches: Callable[[], Iterable[Item]], among_ranks: bool) -> Generator[Item, None, None]:
        """One pass. `batches` gives those from `position` on."""
        # A rank that alone looks at one batch must stay in the others' epoch. A loop of such looks still moves on.
        is_peek, self._has_peeked = among_ranks and not self._has_peeked, True
        before = self.following, self.loaded
        self.begin()
        after = self.following, self.loaded
        epoch, first, stops = self.position
        self.running = this_pass = object()
        try:
            for step, batch in enumerate(batches(), first + 1):
                if self.running is this_pass:
                    self.position = Position(epoch, step, stops)
                    self.following, self.loaded = before if is_peek else after
                yield batch
                if self.running is this_pass:
                    self.following, self.loaded = after
                    self._has_peeked = is_peek = False
        finally:
            if self.running is this_pass:
                self.running = None


def position_of(state: Mapping[str, Any], settings: State, epoch: Epoch, elastic: bool) -> Position:
    """Where a loader of these settings goes on."""
    if not isinstance(state, Mapping) or not {"order", *settings, "epoch", "step"} - {"worker"} <= set(state):
        raise InputError(_NOT_A_STATE)
    if state["order"] != (_ORDER_AFTER_A_STOP if "stops" in state else _ORDER):
        raise InputError(
            "The state was saved by a release of batchloom that orders batches differently.\nStart the epoch anew."
        )
    for key in [*settings, "worker"]:
        if state.get(key) != settings.get(key) and not (key == "world_size" and elastic and epoch.training):
            raise InputError(_mismatch(key, state.get(key), settings.get(key), epoch.training))

    stops = state.get("stops", [])
    if not isinstance(stops, list | tuple) or not all(isinstance(at, list | tuple) and len(at) == 3 for at in stops):
        raise InputError(_NOT_A_STATE)
    position = Position(whole_number("The state's epoch", state["epoch"]))
    for world_size, step, _ in stops:
        position = _reached(position, epoch, world_size, step)[0].stopped(world_size)
    position, steps = _reached(position, epoch, state["world_size"], state["step"])
    # Lanes are DataLoader workers that each took a stretch of the epoch.
    in_lanes = any(stop[2] != 1 for stop in stops) or (state.get("lanes", 1) != 1 and position.step > steps.start)
    if in_lanes and position.step < steps.stop:
        warnings.warn(
            "The state was saved under the workers of a BatchDataset, which had an order of their own. "
            f"Epoch {position.epoch} starts again, so its first batches come a second time.",
            stacklevel=3,
        )
        return Position(position.epoch)
    if state["world_size"] == epoch.world_size:
        return position
    if position.step in (0, steps.stop):
        return Position(position.epoch, position.step and len(epoch))
    return position.stopped(state["world_size"])


def whole_number(name: str, value: object, least: int = 0, below: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (below is None or number < below):
            return number
    limits = f"of {least} or more" if below is None else f"from {least} to {below - 1}"
    raise InputError(f"{name} is {value!r}.\nIt must be a whole number {limits}.")


def _reached(start: Position, epoch: Epoch, world_size: object, step: object) -> tuple[Position, range]:
    """Where a job got to that began at `start`, and the steps that it had to take."""
    ranks = whole_number("The state's world_size", world_size, least=1)
    steps = start.share(epoch if ranks == epoch.world_size else replace(epoch, world_size=ranks, rank=0)).steps
    step = whole_number("The state's step", step, steps.start, below=steps.stop + 1)
    return start._replace(step=step), steps


def _mismatch(key: str, saved: object, here: object, training: bool) -> str:
    fix = f"{'Open the store' if key == 'version' else 'Make the loader'} with {key}={saved!r}"
    if key == "world_size" and training:
        fix = f"Pass elastic=True to divide the rest of the epoch among the new ranks. Or {fix.lower()}"
    return f"The state was saved with {key} {saved!r}, and this loader has {here!r}.\n{fix}, or start the epoch anew."
