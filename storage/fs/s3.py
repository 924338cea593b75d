"""A prefix on S3, with one request for each object that is read or written.

s3fs brings the credentials, the connections and the retries. Its file-like calls are passed by: `makedirs` creates
buckets, `cat` asks for the size first, `ls` of an absent prefix lists its parent, and `rm` expands wildcards and
overlooks the keys that it failed to delete.
"""

import errno
import hashlib
import random
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.urls import split_options
from batchloom.storage.fs.base import UNFINISHED, Buffer, Folder, Purpose
from batchloom.storage.fs.remote import ONLY_WRITER, reply_code

_UPDATE_ATTEMPTS = 50
_LOST_THE_RACE = ("PreconditionFailed", "412", "ConditionalRequestConflict", "409", "NoSuchKey")
_KEYS_PER_DELETE = 1000
_MAY_NOT_DELETE = "It takes the permission s3:DeleteObject"

Condition = Callable[[str | None], dict[str, str]]
"""What makes a write depend on the ETag that was read, or on there having been no object."""

_TESTED: dict[tuple[str, str], Condition] = {}
"""By endpoint and location."""


class S3Folder(Folder):
    def read(self, name: str) -> bytes:
        with self._reaching(name) as (files, path):
            return bytes(files.cat_file(path, max_concurrency=1))

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        with self._reaching(name) as (files, path):
            files.pipe_file(path, b"".join(pieces))

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bool:
        for attempt in range(_UPDATE_ATTEMPTS):
            content, etag = self._read_for_update(name)
            if (changed := change(content)) is None:
                return False
            if self._write_if(name, changed, self._condition()(etag)):
                return True
            time.sleep(random.uniform(0, min(1, 0.02 * 2**attempt)))
        raise OSError(errno.EBUSY, "Other writers keep changing it", str(self / name))

    def check_updates(self) -> None:
        self._condition()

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
                    if failure["Code"] == "AccessDenied":
                        raise PermissionError(f"{failure['Key']} was not deleted: AccessDenied. {_MAY_NOT_DELETE}")
                    if failure["Code"] != "NoSuchKey":
                        raise OSError(f"{failure['Key']} was not deleted: {failure['Code']}")

    def _holds(self, name: str, pieces: Sequence[Buffer]) -> bool:
        with self._reaching(name) as (files, path):
            bucket, key, _ = files.split_path(path)
            etag = files.call_s3("head_object", Bucket=bucket, Key=key, **files.req_kw)["ETag"].strip('"')
        # An ETag is the MD5 of the content, except under some kinds of encryption. Then the content must be read.
        return etag == hashlib.md5(b"".join(pieces), usedforsecurity=False).hexdigest() or super()._holds(name, pieces)

    def _link(self, name: str, twin: Folder) -> None:
        with self._reaching(name) as (files, path), twin._reaching(name) as (_, original):
            (bucket, key, _), (from_bucket, from_key, _) = files.split_path(path), files.split_path(original)
            files.call_s3("copy_object", Bucket=bucket, Key=key, CopySource={"Bucket": from_bucket, "Key": from_key})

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

    def _condition(self) -> Condition:
        if split_options(self.location)[1].get(ONLY_WRITER) is True:
            return lambda _: {}
        with self._reaching() as (files, _):
            place = files.s3.meta.endpoint_url, self.location
        if place not in _TESTED:
            probe = f"probe.{secrets.token_hex(4)}{UNFINISHED}"
            try:
                _TESTED[place] = self._test_conditions(probe)
            finally:
                with suppress(OSError), self._reaching(probe) as (files, path):
                    files.rm_file(path)
        return _TESTED[place]

    def _test_conditions(self, probe: str) -> Condition:
        """Some servers ignore conditions, and some take an ETag only without the quotes in which they gave it."""
        # The content is always the same, so that a request which is sent twice does not change the ETag.
        self._write_if(probe, b"probe", _as_given(None))
        if (etag := self._read_for_update(probe)[1]) is None:
            raise self._unsafe("does not create an object under If-None-Match")
        condition = next((each for each in (_as_given, _unquoted) if self._write_if(probe, b"probe", each(etag))), None)
        if condition is None:
            raise self._unsafe("rejects If-Match with an object's own ETag")
        for header, wrong in (("If-Match", f'"{"0" * 32}"'), ("If-None-Match", None)):
            if self._write_if(probe, b"probe", condition(wrong)):
                raise self._unsafe(f"ignores {header}")
        return condition

    def _unsafe(self, fault: str) -> InputError:
        return InputError(
            f"The server of {self} {fault}, so two writers could undo each other's changes.\n"
            "Upgrade it, or use another. If only one process at a time ever writes there, "
            f"set storage_options = {{ {ONLY_WRITER} = true }}."
        )

    def _read_for_update(self, name: str) -> tuple[bytes | None, str | None]:
        """The content and its ETag, both from one reply."""
        from fsspec.asyn import sync

        try:
            with self._reaching(name) as (files, path):
                bucket, key, _ = files.split_path(path)
                reply = files.call_s3("get_object", Bucket=bucket, Key=key)
                return sync(files.loop, reply["Body"].read), reply["ETag"]
        except FileNotFoundError:
            return None, None

    def _write_if(self, name: str, content: bytes, condition: dict[str, str]) -> bool:
        with self._reaching(name) as (files, path):
            try:
                files.pipe_file(path, content, **condition)
            except OSError as error:
                if reply_code(error) in _LOST_THE_RACE:
                    return False
                if reply_code(error) in ("NotImplemented", "501"):
                    raise self._unsafe("has no conditional writes") from None
                raise
        return True


def _as_given(etag: str | None) -> dict[str, str]:
    return {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}


def _unquoted(etag: str | None) -> dict[str, str]:
    return _as_given(etag and etag.strip('"'))
