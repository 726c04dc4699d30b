"""`labelsieve dead-letters`."""

import time
from collections import Counter
from typing import Annotated

import typer

from ...schemas.clock import rfc3339
from ...schemas.errors import LabelsieveError
from ...schemas.records import DeadLetter
from ...schemas.settings import Settings
from ..console import say
from ..listing import JsonOption, print_json, print_table
from ..options import JOB, with_settings

dead_letters = typer.Typer(no_args_is_help=True, help="List the records that the job refused, and send them again.")
app = typer.Typer()
app.add_typer(dead_letters, name="dead-letters", rich_help_panel="Control")

_Stream = Annotated[str | None, typer.Option(help="Only those of this stream.")]
_Reason = Annotated[str | None, typer.Option(help="Only those refused for this reason.")]


@dead_letters.command("list")
@with_settings(*JOB)
def list_letters(
    settings: Settings,
    stream: _Stream = None,
    reason: _Reason = None,
    limit: Annotated[int | None, typer.Option(min=1, help="How many of the newest. Default: 20; all in JSON.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List dead letters that have not been sent again. JSON includes their payloads."""
    from ...ledger.ledger import Ledger
    from ...ledger.stores.dead_letters import find_letters

    with Ledger(settings) as ledger:
        letters = find_letters(ledger, stream, reason)
    shown = letters[-(limit or (len(letters) if as_json else 20)) :]
    if as_json:
        print_json(
            [{"number": stored.number, "created_at": rfc3339(stored.created_at), **stored.letter} for stored in shown]
        )
        return
    if not letters:
        say("No dead letters are waiting." if stream is None and reason is None else "No dead letters match.")
        return
    print_table(
        (">number", "reason", "record", "detail"),
        (
            (stored.number, stored.letter["reason"], _whereabouts(stored.letter), stored.letter["detail"])
            for stored in shown
        ),
    )
    reasons = Counter(stored.letter["reason"] for stored in letters)
    say(f"Showing {len(shown):,} of {len(letters):,}: {', '.join(f'{n:,} {why}' for why, n in reasons.most_common())}.")


@dead_letters.command("resend")
@with_settings(*JOB)
def resend_letters(
    settings: Settings,
    numbers: Annotated[list[int] | None, typer.Argument(help="Numbers from `dead-letters list`.")] = None,
    stream: _Stream = None,
    reason: _Reason = None,
    everything: Annotated[bool, typer.Option("--all", help="All that have not been sent again.")] = False,
) -> None:
    """Send dead letters again once their cause is mended. Any that fail again become new dead letters."""
    from ...ledger.ledger import Ledger
    from ...ledger.stores.dead_letters import find_letters
    from ...messaging.resend import resend
    from ...messaging.topics import open_topics

    if not (numbers or everything) and stream is None and reason is None:
        raise LabelsieveError("say which to send again: give their numbers, --reason, --stream or --all")
    with Ledger(settings) as ledger:
        chosen = find_letters(ledger, stream, reason, with_resent=bool(numbers))
        if wanted := set(numbers or ()):
            chosen = [stored for stored in chosen if stored.number in wanted]
            if missing := wanted - {stored.number for stored in chosen}:
                raise LabelsieveError(f"no dead letter matches the number {min(missing)}, so nothing was sent")
        with open_topics(settings, ledger, create=False) as topics:
            unsendable = resend(ledger, topics, chosen, time.time())
    say(f"Sent {len(chosen) - len(unsendable):,} again." if chosen else "No dead letters match.")
    if unsendable:
        raise LabelsieveError(
            f"{len(unsendable):,} could not be sent, first number {unsendable[0].number}:"
            " the topic no longer holds the record, or it still cannot be read"
        )


def _whereabouts(letter: DeadLetter) -> str:
    position = f"{letter['topic']}/{letter['partition']}@{letter['offset']}"
    return " ".join(filter(None, (letter["stream"], letter["id"], f"({position})")))
