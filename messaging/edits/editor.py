"""How a command edits a job's streams."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

from ...ledger.ledger import Ledger
from ...ledger.stores.streams import SqlStreams
from ...schemas.errors import EditsMissing, LabelsieveError, NotAuthorized
from ...schemas.records import INPUT_TOPICS
from ...stages.edits.apply import Proposal, make_edit
from ..outbox_sender import OutboxSender
from ..recovery import recover
from ..topics import open_topics
from ..topics.interface import Topics
from .journal import send_edits

_Result = TypeVar("_Result")


class Editor:
    """Makes edits in a job's ledger and sends them to its topics. Use it as a context manager.

    It first takes back what a restored ledger lacks. If the topics are out of reach, `topics` is None and `problem`
    says why; edits are then still made.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.streams = ledger, SqlStreams(ledger)
        self.topics: Topics | None = None
        self.problem = ""
        try:
            self.topics = open_topics(ledger.settings, ledger, create=False)
            if not ledger.reads(self.topics.partitions(*INPUT_TOPICS)):
                raise LabelsieveError("the job has never read these topics; check --bootstrap-servers and topic_prefix")
            with suppress(NotAuthorized):
                recover(self.topics, self.streams, 1, must_read=False)
        except EditsMissing:
            self.__exit__()
            raise
        except LabelsieveError as error:
            self._give_up(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.topics:
            self.topics.close()

    def edit(self, stream: str, propose: Proposal[_Result]) -> _Result:
        """Make one stream's edit, and return what its proposal has to tell the user."""
        return self.edit_together({stream: propose})[stream]

    def edit_together(self, proposals: Mapping[str, Proposal[_Result]]) -> dict[str, _Result]:
        """Edit several streams in one transaction. What cannot be sent afterwards waits in the ledger for the job."""
        acts = {name: partial(make_edit, propose=proposal) for name, proposal in proposals.items()}
        results = self.streams.run_together(acts)
        try:
            if self.topics:
                send_edits(self.ledger, self.topics)
                with suppress(NotAuthorized):
                    OutboxSender(self.topics, self.ledger).deliver_now(self.streams.take_entries())
        except LabelsieveError as error:
            self._give_up(error)
        return results

    def _give_up(self, error: LabelsieveError) -> None:
        self.__exit__()
        self.topics, self.problem = None, str(error)
