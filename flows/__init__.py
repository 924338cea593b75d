"""All of Prefect. `prepare` is the flow, for your own flows and deployments."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchloom.flows.preparation import prepare as prepare

__all__ = ["prepare"]


def __getattr__(name: str) -> Any:
    # Imported on first use: Prefect takes seconds to load, and a server can be starting meanwhile.
    if name != "prepare":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from batchloom.flows.preparation import prepare

    return prepare


def __dir__() -> list[str]:
    return __all__
