"""Folders in S3 and its likes. Credentials come from the usual AWS_* variables."""

import errno
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from functools import lru_cache
from typing import Any

import pyarrow as pa

from vm.config import Address
from vm.errors import ConfigError, ConflictError, OutageError, VmError, missing_extra
from vm.remote.secrets import redacted

try:
    from obstore import exceptions
    from obstore.store import S3Store
except ImportError as error:
    raise missing_extra("s3", "An s3:// address") from error

_PATIENCE = timedelta(seconds=20)  # for one request; a flow then tries the whole job again
_RETRIES = 6
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_")


class Bucket:
    """It holds no connection, so it can be sent to another process."""

    def __init__(self, root: Address) -> None:
        self.root = root

    def listing(self, prefix: str = "") -> Iterator[dict[str, Any]]:
        """The `name`, `size`, `e_tag` and `last_modified` of every object below a subfolder, page by page."""
        with self._client(prefix, is_listing=True) as client:
            for page in client.list(self._key(prefix), chunk_size=1000):
                for entry in page:
                    yield {**entry, "name": entry["path"].removeprefix(self.root.key).removeprefix("/")}

    def as_object(self) -> list[dict[str, Any]]:
        """The entry of the root itself, if it is an object and not a folder."""
        try:
            return [self.head("")] if self.root.key else []
        except FileNotFoundError:
            return []

    def head(self, name: str) -> dict[str, Any]:
        with self._client(name) as client:
            return {**client.head(self._key(name)), "name": name}

    def sizes(self, prefix: str) -> dict[str, int]:
        return {entry["name"]: entry["size"] for entry in self.listing(prefix)}

    def read(self, name: str) -> bytes:
        with self._client(name) as client:
            return bytes(client.get(self._key(name)).bytes())

    def read_range(self, name: str, start: int, end: int, e_tag: str | None) -> bytes:
        """With an `e_tag`, an object that has changed since raises `ConflictError`."""
        with self._client(name) as client:
            options: Any = {"range": (start, end)} | ({"if_match": e_tag} if e_tag else {})
            return bytes(client.get(self._key(name), options=options).bytes())

    def open(self, name: str, size: int | None = None, e_tag: str | None = None) -> pa.NativeFile:
        ranges = _Ranges(self, name, self.head(name)["size"] if size is None else size, e_tag)
        return pa.PythonFile(io.BufferedReader(ranges, 1 << 20), mode="r")

    def write(self, name: str, data: bytes) -> None:
        with self._client(name) as client:
            client.put(self._key(name), data)

    def swap(self, name: str, data: bytes, *, expected: bytes | None) -> None:
        """One conditional write. The server lets only one of two racing writers through."""
        with self._client(name) as client:
            mode: Any = "create"
            if expected is not None:
                current = client.get(self._key(name))
                mode = {"e_tag": current.meta["e_tag"]}
                if bytes(current.bytes()) != expected:
                    raise self._conflict(name)
            client.put(self._key(name), data, mode=mode)

    def delete(self, names: Iterable[str]) -> None:
        if keys := [self._key(name) for name in names]:
            with self._client("") as client:
                client.delete(keys)

    def lock(self, wait_s: float) -> AbstractContextManager[None]:
        return nullcontext()

    def _key(self, name: str) -> str:
        return (self.root / name).key

    def _conflict(self, name: str) -> ConflictError:
        return ConflictError(f"{self.root / name} was replaced while this job ran. Run it again.")

    @contextmanager
    def _client(self, name: str, *, is_listing: bool = False) -> Iterator[S3Store]:
        """The library's errors are not chained, since a server's answer can quote a key."""
        place = self.root / name
        settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
        try:
            yield _connect(self.root.bucket, settings)
        except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
            raise self._conflict(name) from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
            raise VmError(f"{place}: access is denied. Check the AWS_* variables.") from None
        except FileNotFoundError:
            if is_listing:
                raise VmError(f"{place}: there is no such bucket.") from None
            raise FileNotFoundError(errno.ENOENT, "No such object", str(place)) from None
        except exceptions.BaseError as error:
            cause = redacted(str(error).partition("\n")[0])[:400]
            raise OutageError(f"{place} cannot be reached. Check the AWS_* variables. {cause}") from None


def endpoint() -> str | None:
    """A server other than Amazon's, if the environment names one."""
    return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")


@lru_cache(maxsize=16)
def _connect(bucket: str, settings: tuple[tuple[str, str], ...]) -> S3Store:
    variables = dict(settings)
    has_credentials = any(name.startswith(_CREDENTIALS) for name in variables)
    if not has_credentials and variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise ConfigError(f"s3://{bucket}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    config: Any = {"endpoint": url} if (url := endpoint()) else {}
    return S3Store(
        bucket,
        config=config,
        client_options={"allow_http": True},  # only an endpoint that the user spelled so is plain HTTP
        retry_config={"max_retries": _RETRIES, "retry_timeout": _PATIENCE},
    )


class _Ranges(io.RawIOBase):
    """An object as a file, fetched as far as it is read."""

    def __init__(self, bucket: Bucket, name: str, size: int, e_tag: str | None) -> None:
        self._bucket, self._name, self._size, self._e_tag, self._position = bucket, name, size, e_tag, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count:
            end = self._position + count
            buffer[:count] = self._bucket.read_range(self._name, self._position, end, self._e_tag)
            self._position = end
        return count
