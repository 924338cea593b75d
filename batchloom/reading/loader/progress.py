"""Which epoch each pass over a loader gives, and how far it has come."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from batchloom.reading.loader.state import Position

Item = TypeVar("Item")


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
        self.running = this_pass = object()
        try:
            for batch in batches():
                if self.running is this_pass:
                    self.position = replace(self.position, step=self.position.step + 1)
                    self.following, self.loaded = before if is_peek else after
                yield batch
                if self.running is this_pass:
                    self.following, self.loaded = after
                    self._has_peeked = is_peek = False
        finally:
            if self.running is this_pass:
                self.running = None
