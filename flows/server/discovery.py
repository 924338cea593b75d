"""Which Prefect server there is to use, found without the seconds that it takes to load Prefect."""

import fcntl
import os
import ssl
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

from batchloom.core.errors import BatchloomError
from batchloom.core.urls import without_secrets

LOOPBACK = "127.0.0.1"
_SECONDS_TO_ANSWER = 30


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()


def state_folder() -> Path:
    """The folder for batchloom's few files. It lies beside Prefect's, so that no profile has to change."""
    prefect_home().mkdir(0o700, parents=True, exist_ok=True)
    folder = prefect_home() / "batchloom"
    folder.mkdir(exist_ok=True)
    return folder


def configured_api() -> str | None:
    """The value of PREFECT_API_URL. Prefect is slow to load, so it is asked only if one of its files may set that."""
    if "prefect" not in sys.modules:
        if url := os.environ.get("PREFECT_API_URL"):
            return url
        hints = {
            Path(os.environ.get("PREFECT_PROFILES_PATH") or prefect_home() / "profiles.toml"): b"PREFECT_API_URL",
            Path(".env"): b"PREFECT_API_URL",
            Path("prefect.toml"): b"url",
            Path("pyproject.toml"): b"tool.prefect",
        }
        if not any(path.is_file() and hint in path.read_bytes() for path, hint in hints.items()):
            return None
    from prefect.settings import get_current_settings

    # Prefect reads the environment once, and it may have been changed since.
    return get_current_settings().api.url or os.environ.get("PREFECT_API_URL") or None


@contextmanager
def announced(port: int) -> Iterator[None]:
    """Let runs find the server on this port. The lock ends with the process, so a file left behind misleads no one."""
    path = state_folder() / f"{port}.server"
    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def announced_apis() -> Iterator[str]:
    """The servers of `batchloom ui` and `batchloom serve`."""
    for path in sorted((prefect_home() / "batchloom").glob("*.server")):
        with suppress(FileNotFoundError), open(path) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                yield api_on(int(path.stem))


def api_on(port: int) -> str:
    return f"http://{LOOPBACK}:{port}/api"


def keep_on_this_machine() -> None:
    """Keep Prefect's client from reaching our own server through a proxy, and from sending usage data."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    proxies = urllib.request.getproxies_environment()
    if proxies.keys() - {"no"} and proxies.get("no") != "*" and LOOPBACK not in proxies.get("no", "").split(","):
        os.environ["no_proxy"] = ",".join(filter(None, (proxies.get("no"), LOOPBACK)))


def ping(api: str, seconds: float) -> None:
    """Raises `OSError` if nothing answers. Credentials and certificates are left for Prefect's client to judge."""
    proxies: dict[str, str] | None = {} if urlsplit(api).hostname in (LOOPBACK, "localhost") else None
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    try:
        opener.open(f"{without_secrets(api).rstrip('/')}/health", timeout=seconds).close()
    except HTTPError as refusal:
        refusal.close()
    except (HTTPException, ValueError) as error:
        raise OSError(str(error)) from None
    except OSError as error:
        if not isinstance(getattr(error, "reason", error), ssl.SSLError):
            raise


def require_answer(api: str, other_way: str = "") -> None:
    try:
        ping(api, _SECONDS_TO_ANSWER)
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise BatchloomError(
            f"No Prefect server answers at {without_secrets(api)}: {getattr(reason, 'strerror', None) or reason}.\n"
            f"Start it, or unset PREFECT_API_URL{other_way}."
        ) from None
