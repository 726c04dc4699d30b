"""Serves the pictures that samples' `uri`s point to, and nothing else."""

import logging
import socket
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ...datasets.output.dataset import ABOUT, read_about
from ...datasets.storage.paths import is_local, to_path
from ...schemas.errors import LabelsieveError
from ..sensor.sketch import Sketch
from ..video.media import frame_at, is_image, read_image, tag_of
from .addresses import FRAME, PLOT
from .frames import frame_picture
from .plots import window_plot

_LOG = logging.getLogger(__name__)


class PreviewServer(ThreadingHTTPServer):
    """The server of `labelsieve preview`.

    A plot needs no folder. Frames come only from the files that the dataset `folders` were made from, found by content.
    """

    def __init__(self, folders: Sequence[Path], host: str, port: int) -> None:
        self._media: dict[Path, tuple[float, dict[str, str]]] = {}
        """For each folder, when it was made, and its files' paths by their tags."""
        for folder in folders:
            self._load(folder)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise LabelsieveError(f"cannot listen on {host}:{port}: {error.strerror}") from None

    def picture(self, path: str) -> tuple[str, bytes] | None:
        """Return the content type and the picture at an address, or None if it has none."""
        if plot := PLOT.search(path):
            return "image/png", window_plot(Sketch.decode(plot[1]))
        frame = FRAME.search(path)
        if not frame:
            return None
        tag, stamps, corners = frame.groups()
        file = self._file(tag)
        if not file:
            return None
        images = [read_image(file)] if is_image(file) else [frame_at(file, float(at)) for at in stamps.split("_")]
        box = None
        if corners:
            left, top, right, bottom = map(int, corners.split("_"))
            box = left, top, right, bottom
        return "image/jpeg", frame_picture(images, box)

    def _load(self, folder: Path) -> dict[str, str]:
        """Return the paths of a folder's files by their tags. A folder that is made again is read again."""
        made = (folder / ABOUT).stat().st_mtime if (folder / ABOUT).exists() else 0
        if folder not in self._media or self._media[folder][0] != made:
            self._media[folder] = made, read_about(folder).get("media", {})
        return self._media[folder][1]

    def _file(self, tag: str) -> Path | None:
        """Return the file with this tag, or None if no folder was made from it."""
        for folder in list(self._media):
            if name := self._load(folder).get(tag):
                path = folder / name if is_local(folder) and "://" not in name else to_path(name)
                if not path.is_file() or tag_of(path) != tag:
                    raise LabelsieveError(f"{path} has moved or changed since its features were made")
                return path
        return None


class _Handler(BaseHTTPRequestHandler):
    server: PreviewServer
    timeout = 30

    def do_GET(self) -> None:
        try:
            picture = self.server.picture(self.path.split("?")[0])
        except LabelsieveError as error:
            _LOG.warning(str(error))
            picture = None
        except ValueError:
            picture = None
        if picture is None:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        content_type, content = picture
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "private, max-age=86400")
        # Label Studio draws pictures on a canvas, which needs this header. An address cannot be guessed.
        self.send_header("Access-Control-Allow-Origin", "*")
        try:
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)
        except ConnectionError:
            self.close_connection = True

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        """Addresses hold users' data, so they are not logged."""
