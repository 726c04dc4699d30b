"""Objects in buckets. Label Studio signs a link each time that it shows one, so no task holds a link or a key."""

import base64
from collections.abc import Callable, Collection

import httpx

from ...datasets.storage.paths import bucket_of
from ...schemas.errors import Outage
from .client import Client, Refused
from .pictures import WillNotShow

_STORAGES = "/api/storages/s3/"
_LINK_MINUTES = 60
"""A browser goes on fetching parts of a video from the link that it was first given."""
_ADVICE = "it needs AWS credentials of its own that can read the bucket"


class Buckets:
    """Connects each of `names` to the projects that show its objects."""

    def __init__(self, client: Client, names: Collection[str], warn: Callable[[str], None]) -> None:
        self._client = client
        self._names = names
        self._warn = warn
        self._connected: set[tuple[int, str]] = set()

    def hold(self, uri: str) -> bool:
        """Return whether the object is in one of these buckets, and warn if it is in another."""
        if (bucket := bucket_of(uri)) and bucket not in self._names:
            self._warn(f"annotators see only the address of objects in {bucket!r:.70}, which is not in signed_buckets")
        return bucket in self._names

    def link(self, project: int, uri: str) -> str | None:
        """Return an address on Label Studio's own host that leads someone who is signed in to a fresh link, or None."""
        return httpx.URL(self._client.url).path.rstrip("/") + _resolver(project, uri) if self.hold(uri) else None

    def signed(self, project: int, uri: str) -> str | None:
        """Return where `link` leads now, or None if the project's owner has Label Studio serve the objects itself."""
        bucket = bucket_of(uri) or ""
        if (project, bucket) not in self._connected:
            self._connect(project, bucket)
        response = self._client.request("GET", _resolver(project, uri))
        if response.is_error:
            self._connected.discard((project, bucket))
            raise WillNotShow(f"Label Studio cannot sign a link into {bucket}; {_ADVICE}")
        return response.headers["location"] if response.has_redirect_location else None

    def _connect(self, project: int, bucket: str) -> None:
        if bucket not in [
            existing["bucket"] for existing in self._client.call("GET", _STORAGES, params={"project": project})
        ]:
            # The filter matches no object, so that a press of Sync makes no tasks.
            storage = {"title": bucket, "bucket": bucket, "regex_filter": "^$", "presign_ttl": _LINK_MINUTES}
            try:
                self._client.call("POST", _STORAGES, json=storage | {"project": project, "presign": True})
            except (Refused, Outage):
                # Without credentials it answers 500, which must not hold up other tasks as an outage would.
                raise WillNotShow(f"Label Studio cannot connect to the bucket {bucket}; {_ADVICE}") from None
        self._connected.add((project, bucket))


def _resolver(project: int, uri: str) -> str:
    return f"/projects/{project}/resolve/?fileuri={base64.urlsafe_b64encode(uri.encode()).decode()}"
