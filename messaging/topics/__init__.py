"""The topics, on Kafka or in a local log."""

from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from .interface import Topics


def open_topics(settings: Settings, *, create: bool = True) -> Topics:
    """Kafka if the settings name brokers, and otherwise the log under `home`. Missing topics are created.

    Without `create`, a missing local log is an error: it usually means a mistyped `--home`.
    """
    from ..wire_formats import WireFormats
    from .translated import TranslatedTopics

    formats = WireFormats(settings)
    if settings.bootstrap_servers:
        from .kafka import KafkaTopics

        return TranslatedTopics(KafkaTopics(settings), formats)
    if settings.inputs:
        raise LabelsieveError("inputs names Kafka topics, so it needs bootstrap_servers")
    from .local import LocalTopics

    return TranslatedTopics(LocalTopics(settings, create=create), formats)
