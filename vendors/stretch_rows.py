"""What a sheet shows of each request's stretch."""

from collections.abc import Sequence
from datetime import tzinfo
from functools import partial
from typing import Any

from ..ledger.ledger import Ledger
from ..ledger.stores.streams import SqlStreams
from ..schemas.identity import text_key
from ..schemas.records import LabelRequest
from ..stages.periods.showing import shown_stretch
from ..stages.work import StreamWork
from .readable_times import readable_time


def with_stretches(
    ledger: Ledger, requests: Sequence[LabelRequest], zone: tzinfo, *, with_pictures: bool
) -> list[dict[str, Any]]:
    """Return each request as a sheet's row. Its `start` and `end` are blank there, for people to fill in."""
    cells: dict[tuple[str, str], dict[str, Any]] = {}
    stretched = [request for request in requests if request.get("start") is not None]
    for stream in {request["stream"] for request in stretched}:
        keys = [text_key(request["sample_id"]) for request in stretched if request["stream"] == stream]
        cells |= SqlStreams(ledger).read(stream, partial(_cells, keys=keys, zone=zone, with_pictures=with_pictures))
    return [
        {**request, "start": None, "end": None} | cells.get((request["stream"], request["sample_id"]), {})
        for request in requests
    ]


def _cells(
    work: StreamWork, keys: list[int], zone: tzinfo, *, with_pictures: bool
) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the cells that show the stretch of each of these requests, by stream and sample id."""
    requests, cells = work.requests.find(keys), {}
    for key, sample in work.labels.find(keys).items():
        start, end, picked = requests[key].shown_from, requests[key].shown_to, sample.time
        if start is None or end is None or picked is None:
            continue
        times = {"shown_from": start, "shown_to": end, "picked_from": picked, "picked_to": picked + sample.seconds}
        row: dict[str, Any] = {name: readable_time(seconds, zone) for name, seconds in times.items()}
        if with_pictures and (stretch := shown_stretch(work, requests[key], sample)):
            # Pillow and Matplotlib are slow to import, and a CSV file has no pictures.
            from ..features.previews.stretch_picture import Times, stretch_picture

            row["draw"] = partial(stretch_picture, stretch, Times(start, end, picked, zone))
        cells[work.name, sample.sample_id] = row
    return cells
