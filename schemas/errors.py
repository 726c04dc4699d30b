"""Errors that a user can act on."""

from pydantic import ValidationError

from . import limits


class LabelsieveError(Exception):
    """A fault in the input or the set-up. The command line shows its message without a traceback."""


class BadRecord(LabelsieveError):
    """A record that becomes a dead letter. `reason` is a short code, `detail` a sentence."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class NoModelYet(LabelsieveError):
    """The job has not fitted the model that is asked for."""


class Outage(LabelsieveError):
    """The broker or the database cannot be reached. The job waits and tries again."""


class RetentionGap(LabelsieveError):
    """Kafka no longer holds records that the job has not handled."""


class LogTruncated(LabelsieveError):
    """Kafka lost records that had been read, so their offsets may now hold others."""


class EditsMissing(LabelsieveError):
    """The ledger lacks edits that their topic no longer holds."""

    def __init__(self, which: str) -> None:
        super().__init__(
            f"the ledger lacks {which}, which retention or compaction has dropped from the edits topic. An erasure or a"
            " correction may be undone, so nothing is bought or served. Restore a newer backup, or run"
            " `labelsieve accept-gap` and then make those edits again"
        )


class NotAuthorized(LabelsieveError):
    """Kafka's access rules refuse this user a topic."""


class CopiesRemain(LabelsieveError):
    """A file could not be rewritten without what was erased from it."""


def too_large_message() -> BadRecord:
    return BadRecord("too_large", f"the message is over the limit of {limits.MESSAGE_BYTES:,} bytes")


class LedgerRestored(RuntimeError):
    """The ledger is older than what a running job has seen of it. Starting again mends that."""

    def __init__(self, message: str = "the ledger has been restored to an earlier state") -> None:
        super().__init__(message)


def describe(error: ValidationError) -> str:
    """Return one line that gives each fault's field, its rule and, unless it may be a secret, the value."""
    lines = []
    for fault in error.errors():
        field = ".".join(map(str, fault["loc"]))
        rule = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            rule = "no such setting"
        elif isinstance(fault["input"], str | int | float) and not field.startswith(("kafka", "ledger")):
            rule += f" (got {fault['input']!r:.80})"
        lines.append(f"{field}: {rule}" if field else rule)
    return "; ".join(lines)
