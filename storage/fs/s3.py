"""A prefix on S3, with one request for each object that is read or written.

s3fs brings the credentials, the connections and the retries. Its file-like calls are passed by: `makedirs` creates
buckets, `cat` asks for the size first, `ls` of an absent prefix lists its parent, and `rm` expands wildcards and
overlooks the keys that it failed to delete.
"""

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

from batchloom.core.errors import InputError
from batchloom.storage.fs.base import Buffer, Folder, Purpose
from batchloom.storage.fs.remote import reply_code

_UPDATE_ATTEMPTS = 50
_LOST_THE_RACE = ("PreconditionFailed", "412", "ConditionalRequestConflict", "409", "NoSuchKey")
_KEYS_PER_DELETE = 1000


class S3Folder(Folder):
    def read(self, name: str) -> bytes:
        with self._reaching(name) as (files, path):
            return bytes(files.cat_file(path, max_concurrency=1))

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        with self._reaching(name) as (files, path):
            files.pipe_file(path, b"".join(pieces))

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bool:
        for attempt in range(_UPDATE_ATTEMPTS):
            content, condition = self._read_for_update(name)
            if (changed := change(content)) is None:
                return False
            if self._write_if(name, changed, condition):
                return True
            time.sleep(random.uniform(0, min(1, 0.02 * 2**attempt)))
        raise OSError(errno.EBUSY, "Other writers keep changing it", str(self / name))

    def children(self) -> list[str]:
        return sorted({name.rstrip("/") for name, _ in self._list(Delimiter="/")} - {""})

    def sizes(self) -> dict[str, int]:
        # Consoles and gateways mark a folder by an empty object whose key ends in a slash.
        return {name: entry["Size"] for name, entry in self._list() if name and not name.endswith("/")}

    def remove(self, name: str = "") -> None:
        target = S3Folder(f"{self.location}/{name}") if name else self
        below = [entry["Key"] for _, entry in target._list()]
        with target._reaching() as (files, path):
            bucket, key, _ = files.split_path(path)
            keys = [*below, key] if key else below
            for start in range(0, len(keys), _KEYS_PER_DELETE):
                objects = [{"Key": key} for key in keys[start : start + _KEYS_PER_DELETE]]
                reply = files.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": objects, "Quiet": True})
                for failure in reply.get("Errors", []):
                    if failure["Code"] != "NoSuchKey":
                        raise OSError(f"{failure['Key']} was not deleted: {failure['Code']}")

    def _list(self, **options: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Names below this prefix, with what S3 says of each, through all pages."""
        while True:
            with self._reaching() as (files, path):
                bucket, key, _ = files.split_path(path)
                prefix = f"{key}/" if key else ""
                page = files.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options, **files.req_kw)
            yield from ((entry["Key"][len(prefix) :], entry) for entry in page.get("Contents", []))
            yield from ((entry["Prefix"][len(prefix) :], entry) for entry in page.get("CommonPrefixes", []))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _read_for_update(self, name: str) -> tuple[bytes | None, dict[str, str]]:
        """The content, and the condition under which it is still that: both from one reply."""
        from fsspec.asyn import sync

        try:
            with self._reaching(name) as (files, path):
                bucket, key, _ = files.split_path(path)
                reply = files.call_s3("get_object", Bucket=bucket, Key=key)
                return sync(files.loop, reply["Body"].read), {"IfMatch": reply["ETag"]}
        except FileNotFoundError:
            return None, {"IfNoneMatch": "*"}

    def _write_if(self, name: str, content: bytes, condition: dict[str, str]) -> bool:
        with self._reaching(name) as (files, path):
            try:
                files.pipe_file(path, content, **condition)
            except OSError as error:
                if reply_code(error) in _LOST_THE_RACE:
                    return False
                if reply_code(error) in ("NotImplemented", "501"):
                    raise InputError(
                        f"The server of {self} has no conditional writes, which keep two runs apart.\n"
                        "Upgrade it, or use another."
                    ) from None
                raise
        return True
