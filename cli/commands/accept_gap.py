"""`labelsieve accept-gap`."""

from typing import Annotated

import typer

from ...schemas.errors import EditsMissing
from ...schemas.records import INPUT_TOPICS, Topic
from ...schemas.settings import Settings
from ..console import say
from ..options import JOB, with_settings

app = typer.Typer()


@app.command("accept-gap", rich_help_panel="Control")
@with_settings(*JOB)
def accept_gap(
    settings: Settings,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the gaps and change nothing.")] = False,
) -> None:
    """Let the job go on without the records that Kafka lost to retention or to a truncated log."""
    from ...ledger.ledger import Ledger
    from ...ledger.stores.offsets import accept, lost_outputs
    from ...ledger.stores.streams import SqlStreams
    from ...messaging.gap_check import find_gaps
    from ...messaging.recovery import recover
    from ...messaging.topics import open_topics

    verdict = "Missing" if dry_run else "Accepted the loss of"
    with Ledger(settings) as ledger, open_topics(settings, ledger, create=False) as topics:
        partitions = topics.partitions(*INPUT_TOPICS)
        # A partition that the job has not met yet has no gap, wherever it starts.
        ledger.meet(topics.starts(partitions))
        gaps = find_gaps(topics, ledger, ledger.committed_offsets(partitions))
        for gap in gaps:
            if not dry_run:
                accept(ledger, gap)
            say(f"{verdict} {gap}{', which were truncated' if gap.truncated else ''}.")
        lacks_edits = False
        try:
            recover(topics, SqlStreams(ledger), 1)
        except EditsMissing:
            lacks_edits = True
            if not dry_run:
                recover(topics, SqlStreams(ledger), 1, may_lack_edits=True)
            say(f"{verdict} edits that were made since the ledger's backup.")
        if lost := lost_outputs(ledger, accept=not dry_run):
            say(f"{verdict} {lost:,} requests that the ledger may not know.")
    if not (gaps or lost or lacks_edits):
        say("There is no gap.")
    elif any(gap.partition.topic == Topic.LABELS for gap in gaps):
        say("Answers were lost. Their requests stay open, and the vendor can send the answers again.")
