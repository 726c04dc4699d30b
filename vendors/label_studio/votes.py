"""Works out which answers make the job hold what each annotator of a task last did."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...schemas.clock import rfc3339, seconds_of
from .annotations import Task, Voter
from .backlog import Sent

_TICK = 0.002
"""Seconds by which one answer is dated after another. Times are written in whole milliseconds."""


def voters_now(
    task: Task, sent: Mapping[str, Sent], email_of: Callable[[str], str], *, votes: int | None
) -> list[Voter]:
    """The task's voters brought up to date, with the newest last. `votes` is None if the request is off its topic."""
    voters = task.voters
    annotations = {each.id: each for each in task.counted()}
    # Earlier releases sent users' numbers, as imports do. A new name would undo a retraction, or be a second vote.
    numbers_only = "voters" not in task.data and votes is None
    for annotation in annotations.values():
        if not (user := annotation.author) or not (at := annotation.updated_at):
            continue
        if any((each.annotation, each.user, each.at) == (annotation.id, user, at) for each in voters):
            continue
        maker = annotation.completed_by or user
        if maker != user and maker in sent and sent[maker].at == seconds_of(at):
            # This edit reached the job under the name of the annotation's maker.
            voters.append(Voter(annotation=None, user=maker, name=maker, at=at))
        name = next((each.name for each in voters if each.user == user and each.annotation is not None), None)
        name = name or (user if numbers_only or (user in sent and sent[user].counts) else email_of(user))
        voters = [each for each in voters if (each.annotation, each.user) != (annotation.id, user)]
        voters.append(Voter(annotation=annotation.id, user=user, name=name, at=at))

    def stands(voter: Voter) -> bool:
        # Where one vote is wanted, an edit by another is a review and takes its place. Otherwise both are votes.
        annotation = annotations.get(voter.annotation)
        return annotation is not None and (annotation.author == voter.user or votes != 1)

    return [each if stands(each) else each.model_copy(update={"annotation": None}) for each in voters]


def answers_due(task: Task, voters: list[Voter], sent: Mapping[str, Sent]) -> Iterator[dict[str, Any]]:
    """The fields of the answers that the topic lacks. Their times follow from `voters`, so none goes twice."""
    annotations = {each.id: each for each in task.annotations}
    withdrawals = {}
    for name in dict.fromkeys(voter.name for voter in voters):
        theirs = sorted((each for each in voters if each.name == name), key=lambda each: seconds_of(each.at))
        gone = [each for each in theirs if each.annotation is None]
        newest = next((each for each in reversed(theirs) if each.annotation is not None), None)
        # An older annotation counts again when a newer one is deleted, so it is dated after that one.
        at = newest.at if newest is theirs[-1] else rfc3339(seconds_of(theirs[-1].at) + _TICK * len(gone))
        if name in sent and sent[name].at >= seconds_of(at):
            continue
        if newest and annotations[newest.annotation].author == newest.user:
            fields = task.fields(annotations[newest.annotation], name) | {"answered_at": at}
            is_blank = fields["label"] is None and not fields["periods"] and fields["status"] == "ok"
            if is_blank and name in sent and sent[name].counts:
                withdrawals[name] = at
            else:
                yield fields
        elif newest is not theirs[-1]:
            withdrawals[name] = at
    names = {voter.name for voter in voters}
    for voter in voters:
        # An export made before the bridge met this user, and imported since, has added a vote under their number.
        copy = None if voter.user in names else sent.get(voter.user)
        if copy and copy.counts and copy.at <= seconds_of(voter.at):
            withdrawals[voter.user] = rfc3339(copy.at + _TICK)
    # Last, so that a vote which only changes hands never reopens its request.
    for name, at in withdrawals.items():
        yield {"request_id": task.data["request_id"], "status": "withdrawn", "annotator": name, "answered_at": at}
