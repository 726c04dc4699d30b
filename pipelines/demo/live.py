"""Runs the real job, and feeds it digits one batch at a time."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

from ...labeling.stats import StreamStats
from ...learning.data.storage import unpack
from ...ledger.ledger import Ledger
from ...messaging.publisher import Publisher
from ...messaging.retry import STOPPING
from ...messaging.topics import open_topics
from ...schemas.arrays import Indices
from ...schemas.errors import LabelsieveError
from ...schemas.records import Answer, LabelRequest
from ...schemas.settings import Settings
from ...stages.decide.decider import pick_is_due
from ..streaming import check_settings, run_in_process
from .digits import CLASSES, Digits
from .home import BATCH_PREFIX, STREAM, claim_home, pass_over_earlier_demos
from .vendor import SimulatedVendor

_NAP_SECONDS = 0.02
_LEFT_OPEN = 2
"""A person who passes over a digit or two must not hold up the next batch."""


class Moment(NamedTuple):
    """How the demo stands. `accuracy` is the serving version's on the held-out digits, from `fitted` labels."""

    samples: int = 0
    bought: int = 0
    pending: int = 0
    version: int = 0
    fitted: int = 0
    accuracy: float | None = None


def demo_settings(given: Settings) -> Settings:
    """Return the demo's settings. It takes few of the user's, so that it never uses a real job's ledger or topics."""
    picking = Settings(strategy=given.strategy, seed=given.seed, classes=CLASSES, refit_after=0)
    check_settings(picking)
    prefix = given.topic_prefix + ("demo." if given.bootstrap_servers else "")
    place = {"bootstrap_servers": given.bootstrap_servers, "kafka": given.kafka, "topic_prefix": prefix}
    if given.bootstrap_servers:
        # An unreachable broker should cost nobody their last demo.
        open_topics(picking.model_copy(update=place)).close()
    # A job whose ledger is elsewhere would take the demo's samples for its own, and buy labels for them.
    return picking.model_copy(update=place | {"home": claim_home(given.home, spoken_for=given.ledger is not None)})


def stream_digits(settings: Settings, digits: Digits, *, simulate_vendor: bool) -> Generator[Moment, None, None]:
    """Yield each change, until all is streamed and answered or STOPPING is set. It leaves STOPPING set."""

    def answer(request: LabelRequest) -> Answer:
        return Answer(request_id=request["request_id"], label=digits.truth[request["sample_id"]], annotator="simulated")

    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings, create=True))
        ledger.register(STREAM)
        topics = stack.enter_context(open_topics(settings))
        pass_over_earlier_demos(ledger, topics)
        publisher = stack.enter_context(Publisher(STREAM, settings))
        vendor = stack.enter_context(closing(SimulatedVendor(topics, answer))) if simulate_vendor else None
        job = stack.enter_context(ThreadPoolExecutor(1)).submit(run_in_process, settings)
        stack.callback(STOPPING.set)

        batches, sent, moment = digits.batches(), 0, Moment()
        while not (STOPPING.is_set() or job.done()):
            stats = ledger.stream(STREAM).stats
            if stats.training.fit_error:
                raise LabelsieveError(f"the fit failed: {stats.training.fit_error}")
            if (latest := _moment(ledger, stats, digits, moment)) != moment:
                yield (moment := latest)
            is_all_sent = sent == len(batches)
            left_open = 0 if vendor or is_all_sent else _LEFT_OPEN
            if _has_learnt(stats, sent, left_open):
                if not is_all_sent:
                    _publish(publisher, digits, batches[sent], sent + 1)
                    sent += 1
                # Further rounds on old samples take a second each, so only the last batch waits for them.
                elif stats.picking.held_by or not pick_is_due(stats, {}, fitting=False):
                    break
            if vendor:
                vendor.work(_NAP_SECONDS)
            else:
                STOPPING.wait(10 * _NAP_SECONDS)
    job.result()


def _has_learnt(stats: StreamStats, batches_sent: int, left_open: int) -> bool:
    """Return whether the job has taken in every batch, and has fitted on the answers to all but a few requests."""
    return stats.intake.batches >= batches_sent and stats.requests.pending <= left_open and not stats.backlog.unfitted


def _publish(publisher: Publisher, digits: Digits, rows: Indices, number: int) -> None:
    pictures = [digits.picture(row) for row in rows]
    publisher.publish(digits.features[rows], batch=f"{BATCH_PREFIX}{number}", id=digits.ids(rows), uri=pictures)


def _moment(ledger: Ledger, stats: StreamStats, digits: Digits, last: Moment) -> Moment:
    accuracy, version = last.accuracy, stats.controls.serving
    if version != last.version:
        accuracy = digits.accuracy(unpack(ledger.weights(STREAM, version)))
    return Moment(
        stats.intake.samples,
        stats.purchases.spent,
        stats.requests.pending,
        version,
        stats.training.human_labels,
        accuracy,
    )
