"""Sends tasks, and learns what became of them. Enterprise and SaaS import later, and answer only with an id."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import httpx

from ...schemas.records import LabelRequest
from .client import Client, Refused

_REFUSALS = (httpx.codes.BAD_REQUEST, httpx.codes.REQUEST_ENTITY_TOO_LARGE)
_POLL_SECONDS = 0.5
_LOST_SECONDS = 3_600
"""An import that has not ended by then has lost its worker."""
_RETRY_SECONDS = 300


class _Import(NamedTuple):
    project: int
    tasks: Sequence[dict[str, Any]]
    started_at: float

    @property
    def request_ids(self) -> list[str]:
        return [task["data"]["request_id"] for task in self.tasks]


class Imports:
    """The imports under way, and the requests that have failed.

    One request that the server will not take holds up no other. After a failure it goes alone, then without its guess,
    and then every few minutes.
    """

    def __init__(self, client: Client, warn: Callable[[str], None]) -> None:
        self._client = client
        self._warn = warn
        self._running: dict[int, _Import] = {}
        self._done: defaultdict[int, list[str]] = defaultdict(list)
        self._failures: Counter[str] = Counter()
        self._held_until: dict[str, float] = {}

    def may_send(self, request_id: str) -> bool:
        return time.monotonic() >= self._held_until.get(request_id, 0)

    def groups(self, requests: Sequence[LabelRequest]) -> list[list[LabelRequest]]:
        """Return the requests as they should go, in an import for each group."""
        fresh: list[LabelRequest] = []
        alone: list[list[LabelRequest]] = []
        for request in requests:
            failures = self._failures[request["request_id"]]
            if not failures:
                fresh.append(request)
            elif failures == 1:
                alone.append([request])
            else:
                alone.append([request | {"suggested": None, "suggested_labels": None, "suggested_periods": None}])
        return [fresh, *alone] if fresh else alone

    def start(self, project: int, tasks: Sequence[dict[str, Any]], post: Callable[[str, Any], Any]) -> None:
        """Begin to import tasks. `post` sends JSON to a path, and returns the answer."""
        begun = _Import(project, tasks, time.monotonic())
        try:
            answer = post(f"/api/projects/{project}/import", tasks)
        except Refused as error:
            if error.status not in _REFUSALS:
                raise
            self._fail(begun, str(error))
            return
        self._held_until |= dict.fromkeys(begun.request_ids, float("inf"))
        if "import" in answer:
            self._running[answer["import"]] = begun
        else:
            self._done[project] += begun.request_ids

    def wait(self, seconds: float) -> None:
        """Wait until no import is running, or for this long."""
        deadline = time.monotonic() + seconds
        while True:
            for number in list(self._running):
                self._check(number)
            if not self._running or time.monotonic() >= deadline:
                return
            time.sleep(_POLL_SECONDS)

    def take_done(self) -> dict[int, list[str]]:
        """Return, by project, the requests that have got their tasks since the last call."""
        done, self._done = self._done, defaultdict(list)
        for request_id in (name for names in done.values() for name in names):
            del self._held_until[request_id], self._failures[request_id]
        return done

    def _check(self, number: int) -> None:
        """Ask how a running import stands, and stop following it once it has completed, failed or timed out."""
        begun = self._running[number]
        try:
            state = self._client.call("GET", f"/api/projects/{begun.project}/imports/{number}/")
        except Refused as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise
            state = {"status": "failed", "error": "it is gone"}
        if state["status"] == "completed":
            self._done[begun.project] += begun.request_ids
        elif state["status"] == "failed" or time.monotonic() - begun.started_at > _LOST_SECONDS:
            self._fail(begun, f"Label Studio's import {number} failed: {state.get('error') or state['status']!s:.300}")
        else:
            return
        del self._running[number]

    def _fail(self, failed: _Import, cause: str) -> None:
        for request_id in failed.request_ids:
            self._failures[request_id] += 1
            self._held_until[request_id] = 0
            if self._failures[request_id] > 1 and "predictions" not in failed.tasks[0]:
                self._held_until[request_id] = time.monotonic() + _RETRY_SECONDS
                self._warn(f"request {request_id} has no task yet: {cause}")
