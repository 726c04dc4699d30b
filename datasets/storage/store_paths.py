"""UPath's classes, changed so that a key is only ever a key, and a file needs no right to list its bucket."""

import errno
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from fsspec.utils import glob_translate  # type: ignore[import-untyped]
from upath._chain import FSSpecChainParser
from upath.implementations.cloud import AzurePath, CloudPath, GCSPath, S3Path

_UNCHAINED = FSSpecChainParser()
_UNCHAINED.link = "\0"
"""In place of `::`, which would chain one file system to another."""


class _StorePath(CloudPath):
    """A path in a store, which counts as absent where the store refuses to say.

    To someone who may not list, a store says "forbidden" of whatever is not there.
    """

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # UPath makes only registered classes, and registering these would change the rest of a user's program.
        return object.__new__(cls)

    def __init__(self, *segments: Any, **options: Any) -> None:
        options["chain_parser"] = _UNCHAINED
        if any("::" in str(segment) for segment in segments[1:]):
            # UPath looks for a protocol at the start of each segment.
            segments = (posixpath.join(*map(str, segments)),)
        super().__init__(*segments, **options)

    def exists(self, **_: Any) -> bool:
        with suppress(PermissionError):
            return super().exists()
        return False

    def is_dir(self, **_: Any) -> bool:
        with suppress(PermissionError):
            return super().is_dir()
        return False

    def stat(self, **_: Any) -> Any:
        with self._naming_refusals():
            return super().stat()

    def open(self, *arguments: Any, **options: Any) -> Any:
        with self._naming_refusals():
            return super().open(*arguments, **options)

    def __open_reader__(self) -> Any:
        return self.open("rb")

    def glob(self, pattern: str, **_: Any) -> Iterator[Any]:
        """Yield the paths under this folder that match. UPath would take the folder's name as part of the pattern."""
        depth = None if "**" in pattern else pattern.count("/") + 1
        folder, matches = self.path.rstrip("/") + "/", re.compile(glob_translate(pattern)).match
        for name in self.fs.find(self.path, maxdepth=depth, withdirs=True):
            if name.startswith(folder) and name != folder and matches(inside := name.removeprefix(folder)):
                yield self / inside

    def rglob(self, pattern: str, **_: Any) -> Iterator[Any]:
        return self.glob(f"**/{pattern}")

    @contextmanager
    def _naming_refusals(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            cause = "Forbidden: it is missing, or these credentials may not read it, or may not list it as a folder"
            raise PermissionError(errno.EACCES, cause, str(self)) from None


class _S3(_StorePath, S3Path):
    pass


class _Gcs(_StorePath, GCSPath):
    pass


class _Azure(_StorePath, AzurePath):
    pass


def store_path(address: str, scheme: str, **options: Any) -> Any:
    """Return the path of an address. `options` go to the store's fsspec file system."""
    return {"s3": _S3, "gs": _Gcs, "az": _Azure}[scheme](address, protocol=scheme, **options)
