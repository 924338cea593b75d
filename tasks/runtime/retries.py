"""Which failures are worth another attempt, and after how long."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from batchloom.core.errors import BatchloomError, DamagedError
from batchloom.storage.versions.root import DamagedRootError

Result = TypeVar("Result")

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENAMETOOLONG)
_FIXES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some room, or move run.cache or output.path. "),
    **dict.fromkeys((errno.EROFS, errno.EACCES), "Check the permissions or the credentials. "),
}


def is_transient(error: BaseException) -> bool:
    """Whether another attempt may succeed. A lost worker and a remote store's failure arrive as I/O errors too."""
    if isinstance(error, DamagedRootError):
        return False
    return isinstance(error, DamagedError) or (isinstance(error, OSError) and error.errno not in _LASTING)


def delays(retries: int) -> list[float]:
    return [min(_FIRST_DELAY * 2 ** min(retry, 16), _LONGEST_DELAY) for retry in range(retries)]


def patiently(stage: str, retries: int, attempt: Callable[[], Result]) -> Result:
    """Call `attempt`, and again after a growing delay while its failures are transient."""
    attempts = 0
    while True:
        attempts += 1
        try:
            return attempt()
        except Exception as error:
            if attempts > retries or not is_transient(error):
                final = final_error(stage, attempts, error)
                raise final from (error.__cause__ if final is error else error)
        time.sleep(delays(attempts)[-1])


def final_error(stage: str, attempts: int, error: BaseException) -> BaseException:
    """What the user sees when a stage has failed for good. Only a bug keeps its own type, and so its traceback."""
    if not isinstance(error, OSError | DamagedError) or isinstance(error, DamagedRootError):
        return error
    after = f" after {attempts} attempts" if attempts > 1 else ""
    cause, fix = str(error), ""
    if isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        fix = _FIXES.get(error.errno, "")
    return BatchloomError(
        f"{stage} failed{after}: {cause.rstrip('.')}.\n"
        f"{fix}The published version is untouched, and the next run goes on from the finished blocks."
    )
