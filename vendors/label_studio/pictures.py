"""Makes sure that a task's picture will show, before anyone is paid to look at it."""

import base64
import io
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress

import httpx
from PIL import Image

from ...features.previews.addresses import FRAME, plot_in
from ...features.previews.outlines import thumbnail
from ...schemas.records import LabelRequest, StretchFrame
from .page import WEB
from .series import plot_of
from .strip import frames_of

_log = logging.getLogger(__name__)
_TIMEOUT = httpx.Timeout(20, connect=5)
_RETRY_SECONDS = 15
_FRAME_BYTES = 4 * 2**20
"""Far above the largest frame that `labelsieve preview` draws."""
_NOT_SIGNED_IN = (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)
_SIGNED = re.compile(r"[?&](x-amz-signature|x-goog-signature|signature|sig)=", re.IGNORECASE)
"""How S3, Google Cloud Storage, CloudFront and Azure sign a link."""
_REDIRECTS = 5


class WillNotShow(Exception):
    """A request's picture cannot be shown now. The message says why, and what would help."""


class Pictures:
    """Checks requests' pictures. Without `fetch`, no address is contacted, and all are left to annotators' browsers."""

    def __init__(self, *, fetch: bool) -> None:
        self._fetch = fetch
        self._http = httpx.Client(timeout=_TIMEOUT)
        self._retry_at: dict[str, float] = {}
        """By request, and by host if the host gave no reply."""
        self._warned: set[str] = set()

    def close(self) -> None:
        self._http.close()

    def ready(
        self, requests: Iterable[LabelRequest], signed: Callable[[LabelRequest], str | None]
    ) -> Iterator[LabelRequest]:
        """Yield the requests whose pictures will show, with plots and frames as `data:` URIs. The rest wait.

        `signed` gives a link to try for an object in a bucket. It goes no further.
        """
        self._retry_at = {name: at for name, at in self._retry_at.items() if at > time.monotonic()}
        for request in requests:
            if request["request_id"] in self._retry_at:
                continue
            if plot_of(request):
                yield request | {"uri": None}
                continue
            try:
                if (link := signed(request)) and self._fetch:
                    self._fetched(link, signed=True)
                uri = self._shown(request["uri"]) if request["uri"] else None
            except WillNotShow as problem:
                self._put_off(request, problem)
            else:
                yield self._with_thumbnails(request | {"uri": uri})

    def _put_off(self, request: LabelRequest, problem: WillNotShow) -> None:
        self._retry_at[request["request_id"]] = time.monotonic() + _RETRY_SECONDS
        if str(problem) not in self._warned:
            self._warned.add(str(problem))
            _log.warning("tasks wait for their pictures, starting with %r: %s", request["sample_id"], problem)

    def _with_thumbnails(self, request: LabelRequest) -> LabelRequest:
        """Bring in the neighbours that `labelsieve preview` serves. One that will not load holds nothing back."""
        if not (self._fetch and (stretch := request.get("stretch")) and frames_of(request)):
            return request
        return request | {"stretch": stretch | {"frames": list(map(self._inline, stretch["frames"]))}}

    def _inline(self, frame: StretchFrame) -> StretchFrame:
        if WEB.match(frame["uri"]) and FRAME.search(frame["uri"]):
            with suppress(WillNotShow):
                return frame | {"uri": thumbnail(self._fetched(frame["uri"], signed=False))}
        return frame

    def _shown(self, uri: str) -> str:
        """Return the `uri` to put in a task, or raise WillNotShow."""
        if uri.startswith("data:image/"):
            head, _, content = uri.partition(",")
            if head in ("data:image/png;base64", "data:image/jpeg;base64"):
                try:
                    Image.open(io.BytesIO(base64.b64decode(content + "=="))).verify()
                except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
                    raise WillNotShow("the `data:` URI holds no readable picture") from None
            return uri
        if not WEB.match(uri):
            return uri
        if plot := plot_in(uri):
            return _data_uri("png", plot)
        return self._fetched(uri, signed=bool(_SIGNED.search(uri))) if self._fetch else uri

    def _fetched(self, uri: str, *, signed: bool) -> str:
        """Check that an address answers, and return it, or a preview's frame as a `data:` URI. Raises WillNotShow.

        Messages name only the host, since an address may be signed.
        """
        try:
            url = httpx.URL(uri)
        except httpx.InvalidURL:
            raise WillNotShow("the `uri` is not a valid address") from None
        host, is_frame = url.netloc.decode(), bool(FRAME.search(uri))
        advice = (
            "is `labelsieve preview` running there, with the dataset's folder?"
            if is_frame
            else "if only annotators can reach it, pass --no-fetch-pictures"
        )
        unreachable = WillNotShow(f"{host} cannot be reached; {advice}")
        if host in self._retry_at:
            raise unreachable
        try:
            # The body is read only for a frame.
            with closing(self._opened(url, follow=signed)) as response:
                if _fails_for_annotators(response, signed=signed):
                    cause = "check the signed link's region, credentials and age; " if signed else ""
                    raise WillNotShow(f"{host} answers {response.status_code}; {cause}{advice}")
                if is_frame and _is_small_jpeg(response):
                    return _data_uri("jpeg", b"".join(response.iter_raw()))
        except (httpx.RequestError, UnicodeError):
            self._retry_at[host] = time.monotonic() + _RETRY_SECONDS
            raise unreachable from None
        return uri

    def _opened(self, url: httpx.URL, *, follow: bool) -> httpx.Response:
        """Return a response whose body is unread. httpx would read that of each redirect that it follows."""
        response = self._http.send(self._http.build_request("GET", url), stream=True)
        for _ in range(_REDIRECTS if follow else 0):
            if response.next_request:
                response.close()
                response = self._http.send(response.next_request, stream=True)
        return response


def _fails_for_annotators(response: httpx.Response, *, signed: bool) -> bool:
    """Return whether an annotator's browser would fail too.

    A refusal or a redirect may only mean that the bridge is not signed in. A signed link answers everyone alike.
    """
    asks_login = response.status_code in _NOT_SIGNED_IN or response.has_redirect_location
    return not response.is_success and (signed or not asks_login)


def _is_small_jpeg(response: httpx.Response) -> bool:
    size = response.headers.get("content-length", "")
    is_jpeg = response.is_success and response.headers.get("content-type") == "image/jpeg"
    return is_jpeg and size.isdecimal() and int(size) <= _FRAME_BYTES


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
