"""Files on this machine and in object stores, as one type of path."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from ...schemas.errors import LabelsieveError
from ...schemas.extras import needed

_LIBRARIES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}
"""By scheme, which is also the name of the extra."""
_ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z\d+]+)://([^/]*)(?:/(.*))?", re.DOTALL)
"""The scheme, bucket and key of `s3://bucket/folder/a.csv`."""
_S3 = {"default_block_size": 8 * 2**20, "config_kwargs": {"signature_version": "s3v4"}}
"""The default block of 50 MiB is too much for a look at a file's end. Newer regions take no other signature."""
_LINK_SECONDS = 7 * 86_400
"""The longest that S3 allows."""


def to_path(name: str | os.PathLike[str]) -> Path:
    """Return the path of a local name or of an `s3://`, `gs://` or `az://` address.

    For an object store it is a UPath, which has Path's methods. So open it, and never pass it on as a name.
    """
    if not (address := _ADDRESS.fullmatch(str(name))):
        return Path(name)
    scheme = address[1]
    if scheme not in _LIBRARIES:
        raise LabelsieveError(f"{scheme}:// addresses are not read; give a local path, s3://, gs:// or az://")
    if not address[2] or ":" in address[2]:
        raise LabelsieveError(f"write {scheme}://BUCKET/KEY; credentials and endpoints come from the environment")
    needed(_LIBRARIES[scheme], scheme, f"{scheme}://")
    needed("upath", scheme, f"{scheme}://")
    from .store_paths import store_path

    # A preview server outlives any listing.
    options: dict[str, Any] = {"use_listings_cache": False} | (_S3 if scheme == "s3" else {})
    with _reaching(name):
        _check_access(path := store_path(str(name), scheme, **options))
    return cast(Path, path)


def _check_access(path: Any) -> None:
    """Fail on a wrong endpoint or wrong credentials, before any work is done.

    A right that is lacking passes, as it may not be needed.
    """
    try:
        with suppress(FileNotFoundError):
            path.fs.info(path.path)
    except PermissionError as refusal:
        # The answer to a HEAD has no body, so it takes a GET to learn the cause.
        try:
            with suppress(FileNotFoundError):
                if len(path.parts) > 1:
                    path.fs.cat_file(path.path, 0, 1)
        except PermissionError as error:
            if "(AccessDenied)" not in str(error.__cause__):
                raise refusal from None


def is_local(path: Path) -> bool:
    return isinstance(path, Path)


def is_same(one: Path, other: Path) -> bool:
    """Return whether two paths name the same file. Local ones must exist."""
    return one.samefile(other) if is_local(one) and is_local(other) else str(one).rstrip("/") == str(other).rstrip("/")


@contextmanager
def drafted(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file to write, which takes the place of `path` if nothing goes wrong."""
    if not is_local(path):
        # An upload that is closed early would be kept as it is.
        with tempfile.TemporaryDirectory() as folder:
            with drafted(draft := Path(folder, "draft")) as file:
                yield file
            with _reaching(path):
                remote: Any = path
                remote.fs.put_file(str(draft), remote.path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    """Write a file that appears whole or not at all."""
    with drafted(path) as file:
        file.write(content)


def bucket_of(uri: str | None) -> str | None:
    """Return the bucket of an object's `s3://` address, or None.

    An address with `..` has none, as a browser would follow it out of the bucket.
    """
    address = _ADDRESS.fullmatch(uri or "")
    return address[2] if address and address[1] == "s3" and address[3] and ".." not in address[3].split("/") else None


def signed_link(uri: str | None, buckets: Collection[str]) -> str | None:
    """Return a link that opens the object without credentials, or None unless it is in one of `buckets`."""
    if bucket_of(uri) not in buckets:
        return None
    with _reaching(uri):
        # A signature names the bucket's region, which this looks up.
        store = needed("s3fs", "s3", "signing links").S3FileSystem(cache_regions=True, **_S3)
        return str(store.sign(uri, expiration=_LINK_SECONDS))


@contextmanager
def _reaching(name: object) -> Iterator[None]:
    """Turn any error into a LabelsieveError that gives `name`, as the stores' libraries share no class of error."""
    try:
        yield
    except LabelsieveError:
        raise
    except Exception as error:
        raise LabelsieveError(f"{name}: {str(error) or type(error).__name__:.300}") from None
