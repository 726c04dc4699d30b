"""Works out which answers make the job hold what each annotator of a task last did."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...schemas.clock import rfc3339, seconds_of
from .annotations import Annotation, Task, Voter
from .backlog import Sent

_TICK = 0.002
"""Seconds by which one answer is dated after another. Times are written in whole milliseconds."""
_Annotations = Mapping[int | None, Annotation]
"""By id."""


def voters_now(
    task: Task, sent: Mapping[str, Sent], email_of: Callable[[str], str], *, votes: int | None
) -> list[Voter]:
    """Return the task's voters brought up to date, with the newest last.

    `sent` has what the labels topic holds by annotator. `votes` is how many the request takes, or None if it is off
    its topic.
    """
    voters = task.voters
    annotations = {annotation.id: annotation for annotation in task.counted()}
    # Earlier releases sent users' numbers, as imports do. A new name would undo a retraction, or be a second vote.
    numbers_only = "voters" not in task.data and votes is None

    def new_name(user: str) -> str:
        return user if numbers_only or _counts(user, sent) else email_of(user)

    for annotation in annotations.values():
        voters = _with_last_save(voters, annotation, sent, new_name)
    return [
        voter if _stands(voter, annotations, votes) else voter.model_copy(update={"annotation": None})
        for voter in voters
    ]


def _with_last_save(
    voters: list[Voter], annotation: Annotation, sent: Mapping[str, Sent], new_name: Callable[[str], str]
) -> list[Voter]:
    """Return the voters with whoever saved this annotation last, unless that save is known already."""
    user, at = annotation.author, annotation.updated_at
    if not user or not at:
        return voters
    if (annotation.id, user, at) in {(voter.annotation, voter.user, voter.at) for voter in voters}:
        return voters
    name = _name_in_use(user, voters) or new_name(user)
    others = [voter for voter in voters if (voter.annotation, voter.user) != (annotation.id, user)]
    maker = annotation.completed_by or user
    if maker != user and maker in sent and sent[maker].at == seconds_of(at):
        # This edit reached the job under the name of the annotation's maker.
        others.append(Voter(annotation=None, user=maker, name=maker, at=at))
    return [*others, Voter(annotation=annotation.id, user=user, name=name, at=at)]


def _name_in_use(user: str, voters: list[Voter]) -> str | None:
    return next((voter.name for voter in voters if voter.user == user and voter.annotation is not None), None)


def _stands(voter: Voter, annotations: _Annotations, votes: int | None) -> bool:
    """Return whether a voter's work is still there.

    Where one vote is wanted, an edit by another is a review and takes its place. Otherwise both are votes.
    """
    annotation = annotations.get(voter.annotation)
    return annotation is not None and (annotation.author == voter.user or votes != 1)


def answers_due(task: Task, voters: list[Voter], sent: Mapping[str, Sent]) -> Iterator[dict[str, Any]]:
    """Yield the fields of the answers that the topic lacks. Their times follow from `voters`, so none goes twice."""
    annotations = {annotation.id: annotation for annotation in task.annotations}
    withdrawals = {}
    for name, saves in _saves_by_name(voters).items():
        newest, at = _newest_standing(saves)
        if name in sent and sent[name].at >= seconds_of(at):
            continue
        if newest and annotations[newest.annotation].author == newest.user:
            fields = task.fields(annotations[newest.annotation], name) | {"answered_at": at}
            if _is_blank(fields) and _counts(name, sent):
                withdrawals[name] = at
            else:
                yield fields
        elif newest is not saves[-1]:
            withdrawals[name] = at
    # Last, so that a vote which only changes hands never reopens its request.
    for name, at in (withdrawals | _copies_to_withdraw(voters, sent)).items():
        yield {"request_id": task.data["request_id"], "status": "withdrawn", "annotator": name, "answered_at": at}


def _saves_by_name(voters: list[Voter]) -> dict[str, list[Voter]]:
    """Return each annotator's entries, from the oldest."""
    saves: dict[str, list[Voter]] = {voter.name: [] for voter in voters}
    for voter in sorted(voters, key=lambda voter: seconds_of(voter.at)):
        saves[voter.name].append(voter)
    return saves


def _newest_standing(saves: list[Voter]) -> tuple[Voter | None, str]:
    """Return one annotator's newest entry whose annotation is still there, and the time to give their answer."""
    standing = [save for save in saves if save.annotation is not None]
    newest = standing[-1] if standing else None
    if newest is saves[-1]:
        return newest, saves[-1].at
    # An older annotation counts again when a newer one is deleted, so it is dated after that one.
    return newest, rfc3339(seconds_of(saves[-1].at) + _TICK * (len(saves) - len(standing)))


def _copies_to_withdraw(voters: list[Voter], sent: Mapping[str, Sent]) -> dict[str, str]:
    """Return the time at which to withdraw each vote that the job also holds under its user's number.

    Such a copy comes of an export that was made before the bridge met this user, and was imported since.
    """
    names = {voter.name for voter in voters}
    withdrawals = {}
    for voter in voters:
        copy = None if voter.user in names else sent.get(voter.user)
        if copy and copy.counts and copy.at <= seconds_of(voter.at):
            withdrawals[voter.user] = rfc3339(copy.at + _TICK)
    return withdrawals


def _is_blank(fields: Mapping[str, Any]) -> bool:
    return fields["label"] is None and not fields["periods"] and fields["status"] == "ok"


def _counts(name: str, sent: Mapping[str, Sent]) -> bool:
    """Return whether the job counts a vote under this name."""
    return name in sent and sent[name].counts
