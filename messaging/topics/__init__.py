"""The topics, on Kafka or in a local log."""

from functools import partial
from typing import TYPE_CHECKING

from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from .interface import Topics

if TYPE_CHECKING:
    from ...ledger.ledger import Ledger


def open_topics(settings: Settings, ledger: "Ledger | None" = None, *, create: bool = True) -> Topics:
    """Open Kafka's topics if the settings name brokers, or else the log under `home`. Missing ones are created.

    Give the `ledger` if its offsets will be used, so that partitions go by the names that it has for them.
    Without `create`, a missing local log is an error: it usually means a mistyped `--home`.
    """
    from ..wire_formats import WireFormats
    from .translated import TranslatedTopics

    formats = WireFormats(settings)
    if settings.bootstrap_servers:
        from .kafka import KafkaTopics

        if ledger is None:
            return TranslatedTopics(KafkaTopics(settings), formats)
        from ...ledger.stores.topic_ids import met_without_id

        return TranslatedTopics(KafkaTopics(settings, partial(met_without_id, ledger)), formats)
    if settings.inputs:
        raise LabelsieveError("inputs names Kafka topics, so it needs bootstrap_servers")
    from .local import LocalTopics

    return TranslatedTopics(LocalTopics(settings, create=create), formats)
