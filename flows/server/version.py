"""Whether a server that the user has named is new enough for Prefect's client."""

import re

import prefect
from prefect.client.base import ServerType
from prefect.settings import get_current_settings

from batchloom.core.errors import BatchloomError
from batchloom.core.urls import without_secrets

TO_RUN = (3, 6, 14)  # an older server refuses the connection on which the client sends its tasks' states
TO_SERVE = (3, 6, 22)  # an older one leaves a scheduled run pending for good


def require_version(oldest: tuple[int, int, int], other_way: str = "") -> None:
    """Of the server in Prefect's settings."""
    settings = get_current_settings()
    with prefect.get_client(sync_client=True) as client:
        if client.server_type is ServerType.CLOUD or not settings.client.server_version_check_enabled:
            return
        try:
            version = str(client.api_version())
        except Exception:
            return  # as for wrong credentials, which the client's next call reports
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < oldest:
        raise BatchloomError(
            f"The server at {without_secrets(str(settings.api.url))} runs Prefect {version}, and batchloom needs "
            f"{'.'.join(map(str, oldest))} or later.\n"
            f"Upgrade it, best to {prefect.__version__} as here, or unset PREFECT_API_URL{other_way}."
        )
