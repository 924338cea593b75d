"""File systems behind URLs: how they are opened, and what their libraries' errors mean."""

import errno
import io
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, BinaryIO

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.urls import hide_secrets, is_s3, split_options, without_secrets

ONLY_WRITER = "only_writer"
"""A storage option of our own: the user's word that no two processes write to a place at once."""

_CONNECTIONS = 64  # botocore's 10 would hold back a worker with more threads
_READ_AHEAD_BYTES = 4 << 20  # s3fs adds 50 MB to every read, which is several times a block
_ABOUT_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "TokenRetrievalError")


def file_system(location: str) -> tuple[Any, str]:
    """The file system and the path in it. No listing is remembered, since other processes write there too."""
    import fsspec

    name = without_secrets(location)
    url, options = split_options(location)
    options.pop(ONLY_WRITER, None)
    try:
        if is_s3(url):
            return _s3(url, options)
        files, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        fix = 'Install batchloom with its "s3" extra, which brings s3fs.' if is_s3(location) else error
        raise InputError(f"{name} needs a package that is not installed.\n{fix}") from None
    except ValueError:
        raise InputError(f"{name} is not a kind of URL that fsspec knows.\nCheck it.") from None
    files.invalidate_cache()
    return files, path


def _s3(location: str, options: dict[str, Any]) -> tuple[Any, str]:
    import fsspec

    path = location.partition("://")[2].rstrip("/")
    if without_secrets(location) != location:
        raise InputError(
            f"{without_secrets(location)} is given with credentials or a query, which S3 does not take from a URL.\n"
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give storage_options."
        )
    config = {"max_pool_connections": _CONNECTIONS, **fsspec.config.conf.get("s3", {}).get("config_kwargs", {})}
    config |= options.get("config_kwargs", {})
    options = {"default_block_size": _READ_AHEAD_BYTES, **options, "use_listings_cache": False, "config_kwargs": config}
    return fsspec.filesystem("s3", **options), path


@contextmanager
def requests_to(location: str) -> Iterator[None]:
    """Whatever a library raises becomes an OSError, which is retried, or an InputError, and holds no secret."""
    stop_if_cancelled()
    try:
        yield
    except (BatchloomError, CancelledError, MemoryError):
        raise
    except Exception as error:
        raise _translated(error, location) from None


def reply_code(error: BaseException) -> str | None:
    """S3's own name for a failure, which s3fs maps to errno values that cannot be told apart."""
    code: str | None = (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
    return code


def _translated(error: Exception, location: str) -> Exception:
    name = without_secrets(location)
    words = hide_secrets(getattr(error, "strerror", None) or str(error) or type(error).__name__, location).rstrip(".")
    if type(error).__name__ in _ABOUT_CREDENTIALS:
        return InputError(
            f"{name} needs credentials: {words}.\nSet AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
            "For a public bucket, set storage_options = { anon = true }, or outside a pipeline FSSPEC_S3_ANON=true."
        )
    # A library may look at its options as late as the first request.
    if isinstance(error, TypeError | ValueError | AttributeError) and split_options(location)[1]:
        return InputError(f"The storage_options of {name} are refused: {words}.\nCheck their names and values.")
    if is_s3(location) and (reply_code(error) == "NoSuchBucket" or "Invalid bucket name" in words):
        return InputError(f"The bucket of {name} does not exist.\nCheck its name and the endpoint, or create it.")
    for kind, number in ((FileNotFoundError, errno.ENOENT), (NotADirectoryError, errno.ENOTDIR)):
        if isinstance(error, kind):
            return kind(number, "No such object", name)
    if isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, words, name)
    return OSError(errno.ENOSPC if getattr(error, "errno", None) == errno.ENOSPC else errno.EIO, words, name)


def open_url(location: str) -> BinaryIO:
    with requests_to(location):
        files, path = file_system(location)
        return io.BufferedReader(_Download(files.open(path, "rb"), location))


class _Download(io.RawIOBase):
    """A file whose failures are I/O errors, so that no parser takes a broken connection for bad data."""

    def __init__(self, file: Any, location: str) -> None:
        self._file, self._location = file, location

    def readinto(self, buffer: Any) -> int:
        with requests_to(self._location):
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        with requests_to(self._location):
            return bytes(self._file.read())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with requests_to(self._location):
            self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._file.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def close(self) -> None:
        self._file.close()
        super().close()
