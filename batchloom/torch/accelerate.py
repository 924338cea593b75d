"""What batchloom has to know of Accelerate. It is never imported here: a user who needs it has done that."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def has_accelerator() -> bool:
    state = sys.modules.get("accelerate.state")
    return bool(state and state.is_initialized())


def wrapper_reading(dataset: object) -> Any:
    """The loader that `Accelerator.prepare` made around this data set, while a loop runs over it. Otherwise None."""
    if (state := sys.modules.get("accelerate.state")) is None:
        return None
    wrapper = state.GradientState().active_dataloader
    inner = getattr(wrapper, "dataset", None)
    return wrapper if dataset is inner or dataset is getattr(inner, "dataset", None) else None


class PreparedPass:
    """Does for one pass what Accelerate's own loaders do besides dividing the batches."""

    remainder = 0  # no batch is padded, so `gather_for_metrics` has nothing to cut off

    def __init__(self) -> None:
        self.end_of_dataloader = False
        self._state = sys.modules["accelerate.state"]
        self.device = self._state.PartialState().device

    @contextmanager
    def announced(self) -> Iterator[None]:
        """`Accelerator.accumulate` then sees the last batch, and steps there however few it has added up."""
        gradients = self._state.GradientState()
        gradients._add_dataloader(self)
        try:
            yield
        finally:
            gradients._remove_dataloader(self)

    def placed(self, batch: Any, device: Any) -> Any:
        return sys.modules["accelerate.utils"].send_to_device(batch, device)
