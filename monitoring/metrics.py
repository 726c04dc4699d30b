"""Prometheus metrics. They are read from the ledger at each scrape, so one exporter serves every runner."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple, get_args
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..labeling.audits import Share
from ..labeling.stats.decide import Blocker
from ..labeling.stats.record import Histogram
from ..ledger.ledger import Ledger
from ..schemas.errors import LabelsieveError
from ..schemas.problems import ProblemKind
from ..schemas.reading_counts import LATE
from ..schemas.settings import Settings
from .overview import Overview, StreamOverview, read_overview

_log = logging.getLogger(__name__)


class Definition(NamedTuple):
    """One metric. `read` gives its value, or None for no series, nested in one mapping for each of its `labels`."""

    name: str
    kind: str
    labels: tuple[str, ...]
    meaning: str
    read: Callable[[Overview], Any]


def _of_job(name: str, kind: str, meaning: str, read: Callable[[Overview], Any], *labels: str) -> Definition:
    """Define a metric that is read from the whole job."""
    return Definition(f"labelsieve_{name}", kind, labels, meaning, read)


def _of_stream(name: str, kind: str, meaning: str, read: Callable[[StreamOverview], Any], *labels: str) -> Definition:
    """Define a metric that is read from each stream, and so has the label `stream`."""
    return _of_job(
        name, kind, meaning, lambda job: {stream.name: read(stream) for stream in job.streams}, "stream", *labels
    )


def _lag(job: Overview) -> dict[str, dict[str, int]]:
    by_topic: dict[str, dict[str, int]] = {}
    for partition, unread in job.lag.items():
        by_topic.setdefault(partition.topic.value, {})[str(partition.number)] = unread
    return by_topic


def _problems(stream: StreamOverview) -> dict[str, int] | None:
    kinds = [problem.kind for _, problem in stream.problems]
    return {kind: kinds.count(kind) for kind in get_args(ProblemKind)} if stream.settings.sensor else None


def _ends(share: Share | None) -> dict[str, float]:
    return {"low": share.low, "high": share.high} if share else {}


def _by_class(stream: StreamOverview, read: Callable[[Share], Any]) -> dict[str, dict[str, Any]]:
    recall = stream.accuracy.recall
    return {task: {name: read(share) for name, share in by_class.items() if share} for task, by_class in recall.items()}


_UP = _of_job("ledger_up", "gauge", "1 if the ledger could be read; if not, this is the only metric.", lambda _: 1)

# fmt: off
METRICS = (
    _UP,
    _of_job("last_read_timestamp_seconds", "gauge", "When the job last read its input.", lambda job: job.last_read_at),
    _of_job("lag_records", "gauge", "Records that were then unread.", _lag, "topic", "partition"),
    _of_stream("samples_total", "counter", "Samples taken in.", lambda s: s.stats.intake.distinct_samples),
    _of_stream("repeated_samples_total", "counter", "Samples ignored as repeats.",
               lambda s: s.stats.intake.repeated_samples),
    _of_stream("never_predicted_samples_total", "counter", "Samples that their topic dropped before any model.",
               lambda s: s.stats.intake.unpredicted_samples),
    _of_stream("readings_total", "counter", "Raw readings taken in.", lambda s: s.stats.readings.received),
    _of_stream("late_readings_total", "counter", "Those that came after their window had closed.",
               lambda s: s.stats.readings.outcomes.get(LATE, 0)),
    _of_stream("readings_left_out_total", "counter", "All that are in no sample, by reason.",
               lambda s: {LATE: 0} | s.stats.readings.left_out, "reason"),
    _of_stream("windows_left_out_total", "counter", "Windows that gave no sample, as for a gap in their readings.",
               lambda s: s.stats.readings.windows_left_out),
    _of_stream("sensor_problems", "gauge", "Open problems of the stream's sensors, by kind.", _problems, "problem"),
    _of_stream("frames_total", "counter", "Raw frames taken in.", lambda s: s.stats.intake.frames),
    _of_stream("predicted_samples_total", "counter", "Samples that a model has predicted.",
               lambda s: s.stats.intake.predicted_samples),
    _of_stream("unknown_samples_total", "counter", "Those of them that were unknown.",
               lambda s: s.stats.intake.unknown_samples),
    _of_stream("unknown_ratio", "gauge", "The unknown share of the last thousand or so.",
               lambda s: s.stats.intake.unknown_share),
    _of_stream("candidates", "gauge", "Samples that could be asked about.", lambda s: s.stats.picking.candidates),
    _of_stream("batches_total", "counter", "Batches scored.", lambda s: s.stats.intake.whole_batches),
    _of_stream("last_batch_timestamp_seconds", "gauge", "When the last batch was scored.",
               lambda s: s.stats.intake.last_batch_at),
    _of_stream("requests_total", "counter", "Label requests, by the reason for asking.",
               lambda s: s.stats.purchases.reasons, "reason"),
    _of_stream("pending_requests", "gauge", "Requests that are open.", lambda s: s.stats.requests.pending),
    _of_stream("answered_requests", "gauge", "Requests closed with a label.",
               lambda s: s.stats.requests.statuses["answered"]),
    _of_stream("skipped_requests", "gauge", "Requests closed by a skip or a retraction.",
               lambda s: s.stats.requests.statuses["skipped"]),
    _of_stream("expired_requests", "gauge", "Requests that ran out of time and still have no answer.",
               lambda s: s.stats.requests.statuses["expired"]),
    _of_stream("disputed_requests", "gauge", "Requests whose votes are tied.", lambda s: s.stats.requests.disputed),
    _of_stream("pending_requests_limit", "gauge", "How many requests may be open.", lambda s: s.open_limit),
    _of_stream("answers_total", "counter", "Answers applied, with skips and corrections.",
               lambda s: s.stats.requests.answers),
    _of_stream("repeated_answers_total", "counter", "Answers ignored as repeats.",
               lambda s: s.stats.requests.repeated_answers),
    _of_stream("retracted_answers_total", "counter", "Answers retracted.",
               lambda s: s.stats.requests.retracted_answers),
    _of_job("vendor_silence_seconds", "gauge", "How long requests have been open with no answer to any.",
            lambda job: {stream.name: stream.vendor_silence(job.now) for stream in job.streams}, "stream"),
    _of_stream("labels_bought_total", "counter", "Requests times their votes.", lambda s: s.stats.purchases.spent),
    _of_stream("label_price", "gauge", "The cost of one label, if a price is set.", lambda s: s.price),
    _of_stream("budget_labels", "gauge", "The stream's max_labels, if set.", lambda s: s.settings.max_labels),
    _of_stream("budget_left_labels", "gauge", "What is left of max_labels, if set.", lambda s: s.labels_left),
    _of_job("daily_budget_labels", "gauge", "The job's max_per_day.", lambda job: job.max_per_day),
    _of_job("daily_budget_left_labels", "gauge", "What is left of it in this UTC day.", lambda job: job.left_today),
    _of_stream("cost_total", "counter", "Money spent, at the prices of the time.", lambda s: s.cost),
    _of_stream("month_spend", "gauge", "Money spent in this UTC month.", lambda s: s.spent_this_month),
    _of_stream("month_budget", "gauge", "The stream's max_spend_per_month, if set.",
               lambda s: s.settings.max_spend_per_month),
    _of_job("job_month_budget", "gauge", "The job's max_spend_per_month, if set.", lambda job: job.max_spend_per_month),
    _of_stream("blocked", "gauge", "1 for the cap that stops the stream from asking.",
               lambda s: {cap: cap == s.blocked_by for cap in get_args(Blocker)}, "cap"),
    _of_stream("model_version", "gauge", "The version that serves; 0 before any.", lambda s: s.model_version),
    _of_stream("model_pinned", "gauge", "1 while a rollback pins a version.", lambda s: s.pinned is not None),
    _of_stream("model_kept_back", "gauge", "1 while the holdout set keeps the newest version from serving.",
               lambda s: s.stats.review.kept_back is not None),
    _of_stream("holdout_accuracy_ratio", "gauge", "The serving version's accuracy on the holdout set, if any.",
               lambda s: s.stats.review.holdout_accuracy),
    _of_stream("human_labels", "gauge", "Bought and published labels in the last fit.",
               lambda s: s.stats.training.human_labels),
    _of_stream("pseudo_labels", "gauge", "Pseudo-labels in the last fit.", lambda s: s.stats.training.pseudo_labels),
    _of_stream("pseudo_labels_checked_total", "counter", "Pseudo-labels whose sample was later labelled.",
               lambda s: s.stats.training.pseudo_labels_checked),
    _of_stream("pseudo_labels_right_total", "counter", "Those of them that proved right.",
               lambda s: s.stats.training.pseudo_labels_right),
    _of_stream("audit_accuracy_ratio", "gauge", "The serving version's accuracy, once audits are answered.",
               lambda s: s.accuracy.overall and s.accuracy.overall.estimate),
    _of_stream("audit_interval_ratio", "gauge", "The low and high end of its 95% interval.",
               lambda s: _ends(s.accuracy.overall), "end"),
    _of_stream("audit_answers", "gauge", "How many answers that accuracy rests on.",
               lambda s: s.accuracy.overall.answers if s.accuracy.overall else 0),
    _of_stream("recall_ratio", "gauge", "Recall of each class that an audit has met.",
               lambda s: _by_class(s, lambda share: share.estimate), "task", "class"),
    _of_stream("recall_interval_ratio", "gauge", "The low and high end of its 95% interval.",
               lambda s: _by_class(s, _ends), "task", "class", "end"),
    _of_stream("drifting", "gauge", "1 while the stream suspects drift.", lambda s: s.stats.training.drifting),
    _of_stream("drifts_total", "counter", "Times that a class was found to have changed.",
               lambda s: s.stats.training.drifts),
    _of_stream("fit_failures_total", "counter", "Fits that failed.", lambda s: s.stats.training.fit_failures),
    _of_stream("fit_failing", "gauge", "1 if the last fit failed.", lambda s: s.stats.training.fit_error is not None),
    _of_job("dead_letters_total", "counter", "Records refused; the stream is empty for those that belong to none.",
            lambda job: job.dead_letters, "stream", "reason"),
    _of_job("last_dead_letter_timestamp_seconds", "gauge", "When a record was last refused, if ever.",
            lambda job: job.last_dead_letter_at),
    _of_stream("step_duration_seconds", "histogram", "Time to score a batch.",
               lambda s: s.stats.intake.step_seconds),
    _of_stream("fit_duration_seconds", "histogram", "Time to fit a version.", lambda s: s.stats.training.fit_seconds),
    _of_stream("vendor_latency_seconds", "histogram", "Time from a request to its first answer.",
               lambda s: s.stats.requests.vendor_seconds),
)
# fmt: on


def serve_metrics(settings: Settings, host: str, port: int) -> WSGIServer:
    """Serve the metrics over HTTP from a daemon thread. The ledger need not exist yet."""
    try:
        server, _ = start_http_server(port, host, _registry(lambda: _scrape(settings)))
    except (OSError, OverflowError, UnicodeError) as error:
        raise LabelsieveError(f"cannot serve metrics on {host}:{port}: {error}") from None
    return server


def metrics_text(settings: Settings) -> bytes:
    """Return one scrape in Prometheus's text format. A ledger that cannot be read is an error."""
    return generate_latest(_registry(lambda: _read(settings)))


class _Reader(Collector):
    def __init__(self, read: Callable[[], list[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()


def _registry(read: Callable[[], list[Metric]]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Reader(read))
    return registry


def _scrape(settings: Settings) -> list[Metric]:
    """Return all metrics, or only that the ledger is down."""
    try:
        return _read(settings)
    except LabelsieveError as error:
        _log.warning("%s", error)
        return [_family(_UP, 0)]


def _read(settings: Settings) -> list[Metric]:
    # Opened each time, so that the exporter outlives a restarted database and a ledger that is made anew.
    with Ledger(settings) as ledger:
        job = read_overview(ledger, time.time())
    return [_family(metric, metric.read(job)) for metric in METRICS]


def _family(definition: Definition, values: Any) -> Metric:
    name, kind, labels, meaning, _ = definition
    if kind == "histogram":
        histograms = HistogramMetricFamily(name, meaning, labels=labels)
        for names, histogram in _series(values):
            histograms.add_metric(names, _buckets(histogram), histogram.total)
        return histograms
    family = (CounterMetricFamily if kind == "counter" else GaugeMetricFamily)(name, meaning, labels=labels)
    for names, value in _series(values):
        family.add_metric(names, float(value))
    return family


def _series(values: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value in nested mappings, with the keys that lead to it."""
    if isinstance(values, Mapping):
        for name, each in values.items():
            yield from _series(each, (*names, name))
    elif values is not None:
        yield names, values


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts or [0] * len(bounds)), strict=True))
