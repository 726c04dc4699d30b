"""Carries requests to Label Studio as tasks, and its annotations back as answers.

Label Studio cannot make a write conditional, so one task per request rests on three things. Every round reads the
tasks before it adds any. After a write whose outcome is unknown, which includes whatever a killed bridge had under
way, the next write waits for the server to finish it. And should twins appear all the same, the unlabelled one is
deleted.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx
from pydantic import ValidationError

from ...messaging.topics.interface import Topics
from ...schemas.clock import rfc3339, seconds_of
from ...schemas.errors import LabelsieveError, Outage, describe
from ...schemas.identity import parse_request_id
from ...schemas.records import Answer, LabelRequest
from ...schemas.settings import Settings
from . import interface, page
from .annotations import Task
from .backlog import Backlog
from .buckets import Buckets
from .client import Client, Refused
from .imports import Imports
from .marks import Marks, digest, subject_of, votes_of
from .pictures import Pictures
from .series import plot_of
from .strip import frames_of
from .votes import answers_due, voters_now

_log = logging.getLogger(__name__)

SETTLE_SECONDS = 5.0
_TASKS_A_CALL = 25
"""Few enough for the server to finish well within the settling time."""
_IMPORT_SECONDS = 30
"""How long a round waits for imports that the server has put off."""
_LOOK_BACK_SECONDS = 60
"""A change is stamped before it is committed, so it can appear behind a newer one."""
_TITLE_CHARACTERS = 50
_SKIP_IS_AN_ANSWER = "IGNORE_SKIPPED"
"""By default, Label Studio hands a skipped task to the next annotator."""


@dataclass
class _Project:
    """What the bridge remembers of one of its projects.

    `mark` names the job, the stream and task, and the layout. `stamps` are the recent changes already handled.

    `tasks` has each task's request id. `open_tasks` still want annotations, and `to_read` are tasks to look at again
    though they have not changed.
    """

    id: int
    mark: str
    config: str = ""
    since: str = rfc3339(0)
    stamps: dict[int, str] = field(default_factory=dict)
    refused_classes: set[str] = field(default_factory=set)
    classes: set[str] = field(default_factory=set)
    offer: page.Offer = field(default=page.Offer((), lambda *_: None))
    tasks: dict[int, str] = field(default_factory=dict)
    open_tasks: set[int] = field(default_factory=set)
    to_read: set[int] = field(default_factory=set)


class Bridge:
    """Keeps a project in Label Studio for each stream and task. Call `exchange` again and again.

    `title` starts each new project's name, and `report` is told of what happens, a line at a time.
    """

    def __init__(
        self,
        client: Client,
        topics: Topics,
        settings: Settings,
        title: str,
        report: Callable[[str], None],
        *,
        fetch_pictures: bool = True,
    ) -> None:
        self._pictures = Pictures(fetch=fetch_pictures)
        self._buckets = Buckets(client, settings.signed_buckets, self._warn)
        self._client = client
        self._settings = settings
        self._title = title
        self._report = report
        self._backlog = Backlog(topics)
        self._marks = Marks(client, topics, settings, self._warn)
        self._imports = Imports(client, self._warn)
        self._projects: dict[int, _Project] = {}
        self._tasks: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """The project of each task, by request id. A request that has just been sent is here with no task."""
        self._maybe_lost: set[str] = set()
        """Requests that may want a task and have none."""
        self._twinned: set[str] = set()
        self._emails: dict[str, str] = {}
        self._warned: set[str] = set()
        self._unsure_until = time.monotonic() + SETTLE_SECONDS

    def close(self) -> None:
        self._backlog.close()
        self._pictures.close()

    def exchange(self) -> None:
        """Make one round in both directions. It can be repeated after an outage."""
        while True:
            try:
                return self._round()
            except Outage:
                raise
            except LabelsieveError:
                # A project that is deleted in mid-round makes any call about it fail.
                if not self._forget_projects({listed["id"] for listed in self._client.projects()}):
                    raise

    def _round(self) -> None:
        self._backlog.catch_up(time.time())
        self._imports.wait(0)
        settling = time.monotonic() < self._unsure_until
        self._collect()
        if settling and self._unsent():
            self._settle()
            self._collect()
        while self._send_unsent():
            self._collect()

    def _settle(self) -> None:
        """Wait until any write whose outcome is unknown must have finished."""
        time.sleep(max(self._unsure_until - time.monotonic(), 0))

    def _send_unsent(self) -> bool:
        """Send a task for each request that lacks one.

        Return whether the tasks must be read again, as when an import failed or skips have closed a new task.
        """
        unsent, sent = self._unsent(), []
        for start in range(0, len(unsent), _TASKS_A_CALL):
            by_project = defaultdict(list)
            for request in self._pictures.ready(unsent[start : start + _TASKS_A_CALL], self._signed):
                by_project[self._mark(request)].append(request)
            for mark, requests in by_project.items():
                self._send(self._project(mark, requests[0]), requests)
                sent += requests
        self._imports.wait(_IMPORT_SECONDS if sent else 0)
        for project, request_ids in self._imports.take_done().items():
            self._report(f"Project {project}: tasks sent: {len(request_ids):,}")
            for request_id in request_ids:
                # The next round learns the task's id.
                self._tasks.setdefault(request_id, {})
        return any(request.get("answered_by") or request["request_id"] not in self._tasks for request in sent)

    def _signed(self, request: LabelRequest) -> str | None:
        """Return a signed link to the request's object, if it is in one of the buckets."""
        if not self._buckets.hold(uri := request["uri"] or ""):
            return None
        return self._buckets.signed(self._project(self._mark(request), request).id, uri)

    def _collect(self) -> None:
        """Read this job's projects, send their new answers, and note the tasks that are gone or doubled."""
        projects = self._current_projects()
        while self._backlog.changed:
            request_id = self._backlog.changed.pop()
            self._maybe_lost.add(request_id)
            for task, number in self._tasks.get(request_id, {}).items():
                self._projects[number].to_read.add(task)
        for project, listed in projects:
            self._set_up(project, listed)
            self._collect_from(project)
            if listed.get("task_number") != len(project.tasks):
                self._forget_deleted_tasks(project)
        for request_id in list(self._twinned):
            self._delete_twins(request_id)
        self._want_lost_again()

    def _current_projects(self) -> list[tuple[_Project, dict[str, Any]]]:
        """Return this job's projects, each with the server's listing. Adopt new ones, and forget those now gone."""
        marked = [(listed, mark) for listed in self._client.projects() if (mark := self._marks.of_project(listed))]
        known_marks = {project.id: project.mark for project in self._projects.values()}
        self._forget_projects({listed["id"] for listed, mark in marked if known_marks.get(listed["id"]) == mark})
        return [(self._projects.get(listed["id"]) or self._adopt(listed, mark), listed) for listed, mark in marked]

    def _forget_projects(self, remaining: set[int]) -> bool:
        """Forget all projects but the `remaining`, and return whether there were any."""
        gone = [known for known in self._projects.values() if known.id not in remaining]
        for project in gone:
            self._report(f"Project {project.id} is gone. Its open requests get new tasks.")
            for task in list(project.tasks):
                self._forget_task(task, project)
            del self._projects[project.id]
        return bool(gone)

    def _forget_deleted_tasks(self, project: _Project) -> None:
        existing = {task for task, _ in self._client.stamps(project.id, rfc3339(0))}
        if deleted := project.tasks.keys() - existing:
            self._report(f"Project {project.id}: tasks deleted: {len(deleted):,}. Open requests get new ones.")
        for task in deleted:
            self._forget_task(task, project)

    def _forget_task(self, task: int, project: _Project) -> None:
        project.open_tasks.discard(task)
        copies = self._tasks.get(project.tasks.pop(task, ""), {})
        if copies.get(task) == project.id:
            del copies[task]

    def _want_lost_again(self) -> None:
        """Put back the requests that have lost their task.

        Every task has just been looked for, so that is all with none.
        """
        self._maybe_lost |= {request_id for request_id, tasks in self._tasks.items() if not tasks}
        lost = {name for name in self._maybe_lost if not self._tasks.get(name)}
        self._backlog.want_again(lost, time.time())
        for request_id in lost:
            self._tasks.pop(request_id, None)
        self._maybe_lost.clear()

    def _adopt(self, listed: dict[str, Any], mark: str) -> _Project:
        self._report(f"Project {listed['id']}, {listed['title']}: {self._client.url}/projects/{listed['id']}")
        project = self._projects[listed["id"]] = _Project(listed["id"], mark, listed["label_config"])
        return project

    def _set_up(self, project: _Project, listed: dict[str, Any]) -> None:
        """Give a project what it lacks, whether it is new, was left half made, or is from an earlier release."""
        project.config = listed["label_config"]
        if config := interface.with_guess(project.config, project.mark):
            self._hide_columns(project)
        config = interface.with_hints(config or project.config, project.mark) or config
        if config and (refusal := self._configure(project, config)):
            self._warn(f"project {project.id} cannot show the model's guess: {refusal}")
        if listed["skip_queue"] != _SKIP_IS_AN_ANSWER:
            self._client.call("PATCH", f"/api/projects/{project.id}/", json={"skip_queue": _SKIP_IS_AN_ANSWER})
        self._offer_classes(project)

    def _hide_columns(self, project: _Project) -> None:
        self._settle()
        tabs = self._client.call("GET", "/api/dm/views/", params={"project": project.id})
        for tab in tabs or [{"data": {"title": "Tasks", "type": "list", "target": "tasks"}}]:
            hidden = tab["data"].get("hiddenColumns") or {}
            hidden = {
                mode: sorted({*hidden.get(mode, page.UNUSED_COLUMNS), *page.HIDDEN_COLUMNS})
                for mode in ("explore", "labeling")
            }
            content = {"project": project.id, "data": tab["data"] | {"hiddenColumns": hidden}}
            if tabs:
                self._change("PATCH", f"/api/dm/views/{tab['id']}/", content)
            else:
                self._create("/api/dm/views/", content)

    def _collect_from(self, project: _Project) -> None:
        """Handle the project's tasks that have changed since the last round, or are marked `to_read`."""
        if (newest := self._client.newest_change(project.id)) is None:
            return
        stamps = dict(self._client.stamps(project.id, project.since))
        changed = {task for task, stamp in stamps.items() if project.stamps.get(task) != stamp}
        received, ticked = 0, set[str]()
        for task in self._client.tasks(project.id, list(changed | project.to_read)):
            request_id = str(task.data.get("request_id"))
            if task.id is None:
                continue
            self._note_task(request_id, task.id, project)
            if parse_request_id(request_id):
                task.known_classes = project.classes
                received += self._send_answers(request_id, task, project)
                self._open_or_close(request_id, task)
                ticked |= task.ticked()
                if not task.is_labeled:
                    project.open_tasks.add(task.id)
                    self._renew_guess(task, project)
                else:
                    project.open_tasks.discard(task.id)
        # Earlier releases took a class off the list though annotations had it.
        if config := interface.with_former(project.config, ticked, project.offer.class_now):
            self._configure(project, config)
        if received:
            self._report(f"Project {project.id}: answers received: {received:,}")
        project.since, project.stamps = rfc3339(seconds_of(newest) - _LOOK_BACK_SECONDS), stamps
        project.to_read.clear()

    def _note_task(self, request_id: str, task: int, project: _Project) -> None:
        # On SQLite, a deleted task's id goes to the next new one.
        if project.tasks.get(task) != request_id:
            self._forget_task(task, project)
        project.tasks[task] = request_id
        if not parse_request_id(request_id):
            return
        self._tasks[request_id][task] = project.id
        if len(self._tasks[request_id]) > 1:
            self._twinned.add(request_id)

    def _send_answers(self, request_id: str, task: Task, project: _Project) -> int:
        """Send the answers of a task that the topic lacks, and return how many.

        An annotation without a label goes as a blank answer, which the job lists as a dead letter.
        """
        link = f"{self._client.url}/projects/{project.id}/data?task={task.id}"
        sent = self._backlog.sent(request_id)
        try:
            voters = voters_now(task, sent, self._email_of, votes=self._backlog.votes.get(request_id))
        except ValueError:
            self._warn(f"{link}: its answers are not sent, because `voters` in its data has been edited")
            return 0
        if voters != task.voters:
            # Before the answers go, so that no vote is ever sent that could not be withdrawn.
            task.data["voters"] = [voter.model_dump() for voter in voters]
            self._change("PATCH", f"/api/tasks/{task.id}/", {"data": task.data})
        answers = self._checked_answers(answers_due(task, voters, sent), task, link)
        self._backlog.send(answers)
        return len(answers)

    def _checked_answers(self, due: Iterable[dict[str, Any]], task: Task, link: str) -> list[Answer]:
        """Make answers of these fields, and warn with the task's `link` of any that leave its request open."""
        answers = []
        for fields in due:
            if isinstance(fields.get("label"), list) and not task.multi_label:
                fields["label"] = None
            # The project lists today's names, which may be newer than the request's.
            if edition := self._backlog.edits.edition(task.data.get("stream", ""), seconds_of(fields["answered_at"])):
                fields["class_version"] = edition
            try:
                answer = Answer(**fields)
            except ValidationError as error:
                self._warn(f"{link}: the request stays open: {describe(error)}")
                continue
            answers.append(answer)
            if answer.label is None and not answer.periods and answer.status == "ok":
                self._warn(f"{link}: the request stays open: an annotation or a region has no class, or too many")
        return answers

    def _open_or_close(self, request_id: str, task: Task) -> None:
        """Keep a task open just while its request lacks votes.

        Label Studio counts annotations, and the job counts votes. `overlap` makes up the difference.
        """
        if request_id not in self._backlog.votes:
            return
        if missing := self._backlog.votes_missing(request_id):
            overlap = len(task.annotations) + missing
        else:
            overlap = min(task.overlap, len({annotation.completed_by for annotation in task.annotations}))
        if (task.overlap, task.is_labeled) != (overlap, not missing):
            task.is_labeled = not missing
            self._change("PATCH", f"/api/tasks/{task.id}/", {"overlap": overlap, "is_labeled": task.is_labeled})

    def _renew_guess(self, task: Task, project: _Project) -> None:
        """Bring a task's guess up to date, so that a press of Submit cannot accept a class that is gone.

        The prediction is changed and never deleted, since an open page cannot submit once it is gone.
        """
        predictions = (stored for stored in task.predictions if stored["model_version"] == page.PREDICTOR)
        if not project.classes or (prediction := next(predictions, None)) is None:
            return
        if renewed := page.renewed_guess(task, prediction["result"], project.offer):
            task.data["guess"], result = renewed
            task.data["class_version"] = project.offer.edition
            self._change("PATCH", f"/api/tasks/{task.id}/", {"data": task.data})
            path = f"/api/predictions/{prediction['id']}/"
            try:
                self._change("PATCH", path, {"task": task.id, "result": result})
            except Refused:
                # A server that checks predictions may refuse a class that it does not list.
                self._change("PATCH", path, {"task": task.id, "result": []})

    def _email_of(self, user: str) -> str:
        """Return a user's email address, or their number if they have left the organisation."""
        if user not in self._emails:
            self._emails = self._emails | {user: user} | self._client.users()
        return self._emails[user]

    def _change(self, method: str, path: str, content: Any = None) -> None:
        """Change something on the server, unless a user has just deleted it."""
        try:
            self._client.call(method, path, json=content)
        except Refused as error:
            if error.status != httpx.codes.NOT_FOUND:
                raise

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            _log.warning("%s", text)

    def _delete_twins(self, request_id: str) -> None:
        """Delete a request's spare tasks. Labelled ones stay, and if there are none, the first does."""
        twins = [
            twin
            for task, project in sorted(self._tasks[request_id].items())
            for twin in self._client.tasks(project, [task])
            # On SQLite, a deleted task's id goes to the next new one.
            if twin.data.get("request_id") == request_id
        ]
        idle = [task.id for task in twins if task.id is not None and not task.counted()]
        spare = idle[1:] if len(idle) == len(twins) else idle
        for task in spare:
            self._change("DELETE", f"/api/tasks/{task}/")
            self._forget_task(task, self._projects[self._tasks[request_id][task]])
            self._report(f"Deleted task {task}, a second copy of {request_id}")
        self._twinned.remove(request_id)

    def _unsent(self) -> list[LabelRequest]:
        """Return the waiting requests that have no task and may be sent now."""
        waiting = self._backlog.waiting
        for request_id in [name for name in waiting if name in self._tasks]:
            del waiting[request_id]
        return [
            request | {"answered_by": self._backlog.barred(request_id)}
            for request_id, request in waiting.items()
            if self._imports.may_send(request_id)
        ]

    def _offer_classes(self, project: _Project) -> None:
        """Make the project list the classes that the job now offers."""
        offered = self._backlog.classes()
        subject = next((pair for pair in offered if digest(*pair) == subject_of(project.mark)), None)
        if subject is None:
            return
        classes, class_now = offered[subject], partial(self._backlog.class_now, *subject)
        edition = self._backlog.edits.edition(subject[0])
        if project.classes - classes or project.offer.edition != edition:
            project.to_read |= project.open_tasks
        project.classes, project.offer = classes, project.offer._replace(class_now=class_now, edition=edition)
        names = classes - project.refused_classes
        if self._list_classes(project, names):
            # One class that the server will not list must not stop the bridge, nor keep the others out.
            listed = names & interface.listed_classes(project.config)
            for name in sorted(names - listed):
                if refusal := self._list_classes(project, listed | {name}):
                    _log.warning("project %d does not list the class %r: %s", project.id, name, refusal)
                    project.refused_classes.add(name)
                else:
                    listed.add(name)
        project.offer = project.offer._replace(listed=interface.listed_classes(project.config))

    def _list_classes(self, project: _Project, names: set[str]) -> Refused | None:
        config = interface.with_classes(project.config, project.mark, names, project.offer.class_now)
        return self._configure(project, config) if config else None

    def _configure(self, project: _Project, config: str) -> Refused | None:
        """Save a project's labelling interface. Return the server's refusal if it finds that invalid."""
        try:
            self._client.call("PATCH", f"/api/projects/{project.id}/", json={"label_config": config})
        except Refused as error:
            if error.status != httpx.codes.BAD_REQUEST:
                raise
            return error
        project.config = config
        return None

    def _mark(self, request: LabelRequest) -> str:
        # A tie-break joins the project of the tied request, where the annotators are at work.
        first = "-".join(request["request_id"].split("-")[:2])
        return self._marks.of_request(request, self._backlog.votes.get(first, request["votes"]))

    def _project(self, mark: str, request: LabelRequest) -> _Project:
        """Return the oldest project with this mark, or make one that suits the request."""
        if known := [project for project in self._projects.values() if project.mark == mark]:
            return min(known, key=lambda project: project.id)
        stream, task = request["stream"], request["task"]
        subject = stream if task == "default" else f"{stream} / {task}"
        fixed = self._settings.for_stream(stream).fixed_classes(task)
        if plot := plot_of(request):
            config = interface.new_plot_interface(mark, plot, open_ended=not fixed)
        else:
            with_picture, with_strip = page.holds_picture(request), bool(frames_of(request))
            config = interface.new_interface(
                mark, with_picture=with_picture, with_strip=with_strip, open_ended=not fixed
            )
        settings = {
            "title": f"{self._title}: {subject}"[:_TITLE_CHARACTERS],
            "description": f"Label requests for {subject}. The bridge finds this project by the mark {mark}.",
            "label_config": config,
            "maximum_annotations": votes_of(mark),
            "skip_queue": _SKIP_IS_AN_ANSWER,
            "enable_empty_annotation": False,
            "model_version": page.PREDICTOR,
            "is_published": True,
        }
        listed = self._create("/api/projects/", settings)
        project = self._adopt(listed, mark)
        self._set_up(project, listed)
        return project

    def _send(self, project: _Project, requests: Sequence[LabelRequest]) -> None:
        users = self._client.users() if any(request.get("answered_by") for request in requests) else {}
        for group in self._imports.groups(requests):
            tasks = [
                page.task_for(request, project.offer, users, partial(self._buckets.link, project.id))
                for request in group
            ]
            self._imports.start(project.id, tasks, self._create)

    def _create(self, path: str, content: Any) -> Any:
        """Post something new. After an outage it may yet appear, so the next write must wait."""
        try:
            return self._client.call("POST", path, json=content)
        except Outage:
            self._unsure_until = time.monotonic() + SETTLE_SECONDS
            raise
