"""The mark by which a bridge finds its projects: `labelsieve-JOB-SUBJECT-LAYOUT`.

Another job may use the same names and ids for other samples, and must not get these labels. So JOB is made from the id
of the topic of requests.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...messaging.topics.interface import Topics
from ...schemas.clock import rfc3339, seconds_of
from ...schemas.identity import text_key
from ...schemas.records import LabelRequest, Topic
from ...schemas.settings import Settings
from .annotations import Task
from .client import Client
from .page import holds_picture
from .series import plot_of
from .strip import frames_of

_REQUEST = TypeAdapter(LabelRequest)
_TASKS_COMPARED = 100


class Marks:
    """Makes the marks of one job's projects, and recognises them."""

    def __init__(self, client: Client, topics: Topics, settings: Settings, warn: Callable[[str], None]) -> None:
        self._client = client
        self._topics = topics
        self._warn = warn
        self._job = _job(settings.topic_prefix, topics.partitions(Topic.LABEL_REQUESTS)[0].log)
        # Kafka gives topics their ids when its brokers are upgraded to 2.8 or later.
        self._job_without_id = _job(settings.topic_prefix, "") if settings.bootstrap_servers else self._job
        self._foreign: set[int] = set()

    def of_request(self, request: LabelRequest, votes: int) -> str:
        """Return the mark of the project that a request belongs in.

        Its layout is the votes, then what is shown, then `m` for multi-label. What is shown is `t` for times with dates
        or `s` for seconds, and the digest of the channels' names; or else `p` for an inline picture and `f` for a strip
        of frames.
        """
        if plot := plot_of(request):
            shown = f"{'t' if plot.dated else 's'}{digest(*plot.names)}"
        else:
            shown = "p" * holds_picture(request) + "f" * bool(frames_of(request))
        layout = f"{votes}{shown}{'m' if request.get('multi_label') else ''}"
        return f"{self._job}-{digest(request['stream'], request['task'])}-{layout}"

    def of_project(self, listed: dict[str, Any]) -> str | None:
        """Return a project's mark, or None if it is not this job's.

        One that the job had before its topic had an id gets the new mark here.
        """
        if mark := _find(self._job, listed):
            return mark
        if listed["id"] in self._foreign or not (old := _find(self._job_without_id, listed)):
            return None
        mark = old.replace(self._job_without_id, self._job)
        if not self._has_our_tasks(listed["id"]):
            self._foreign.add(listed["id"])
            self._warn(
                f"project {listed['id']} is left alone: it was made for Kafka topics with no ids, and its tasks match"
                f" no request that is kept; if it is this job's, add the mark {mark} to its description"
            )
            return None
        changes = {name: (listed[name] or "").replace(old, mark) for name in ("description", "label_config")}
        self._client.call("PATCH", f"/api/projects/{listed['id']}/", json=changes)
        listed |= changes
        return mark

    def _has_our_tasks(self, project: int) -> bool:
        """Whether its newest tasks show what the topic's requests ask about, and came after them."""
        newest = [task for task, _ in self._client.stamps(project, rfc3339(0))][-_TASKS_COMPARED:]
        tasks = {task.data.get("request_id"): task for task in self._client.tasks(project, newest)}
        pairs = []
        for record in self._topics.read(Topic.LABEL_REQUESTS):
            with suppress(ValidationError):
                request = _REQUEST.validate_json(record.value)
                if request["request_id"] in tasks:
                    pairs.append((tasks[request["request_id"]], request))
        return all(_shows(task, request) for task, request in pairs) and any(
            seconds_of(task.created_at or rfc3339(0)) >= seconds_of(request["requested_at"]) for task, request in pairs
        )


def subject_of(mark: str) -> str:
    """Return the part of a mark that is the `digest` of its stream and task."""
    return mark.split("-")[2]


def votes_of(mark: str) -> int:
    return int(re.split("[a-z]", mark.split("-")[3])[0])


def digest(*names: str) -> str:
    key = text_key("\0".join(names))
    return f"{key % 2**48:012x}"


def _job(prefix: str, log: str) -> str:
    return f"labelsieve-{digest(prefix, log)}"


def _find(job: str, listed: dict[str, Any]) -> str | None:
    """Return this job's mark in a project's description or interface. Either will do, since people edit both."""
    mark = re.search(rf"{job}-\w+-\d+([ts][0-9a-f]{{12}}|p?f?)m?", f"{listed['description']} {listed['label_config']}")
    return mark[0] if mark else None


def _shows(task: Task, request: LabelRequest) -> bool:
    """Return whether a task shows the request's sample.

    A plot or a frame is in its task as a picture, and not by its address.
    """
    uri = task.data.get("uri") or ""
    same_uri = uri == (request["uri"] or "") or (uri.startswith("data:") and not holds_picture(request))
    same_uri = same_uri or ("series" in task.data and plot_of(request) is not None)
    return same_uri and (task.data.get("text") or "") == (request["text"] or "")
