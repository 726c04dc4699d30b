"""The ask-and-answer loop in memory: the job's Score, Decide and Train, with no Beam, broker or file."""

import math
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from threadpoolctl import ThreadpoolController

from ..labeling.audits import accuracy_of
from ..labeling.worth import forecast_for
from ..learning.data.rows import Rows
from ..learning.events.tracker import events_of
from ..learning.models.event_evidence import predictions_for_events
from ..learning.models.model import Model
from ..learning.models.scores import Scores
from ..learning.selection.strategies.protocol import Strategy
from ..learning.selection.strategies.registry import strategy_for
from ..learning.training.task_fit import check_learner
from ..ledger.ledger import Ledger
from ..ledger.queries import label_export
from ..ledger.stores.shards import SqlShards
from ..ledger.stores.streams import SqlStreams
from ..schemas.codecs.answers import periods_of
from ..schemas.codecs.outputs import PREDICTIONS, event_rows
from ..schemas.elements import Batch, NamedPeriod, Piece, Reply
from ..schemas.errors import BadRecord, LabelsieveError, describe
from ..schemas.identity import text_key
from ..schemas.label_sets import label_value, set_text
from ..schemas.records import Answer, Event, LabelRequest, as_text
from ..schemas.sample_checks import sound_rows
from ..schemas.sample_input import to_samples
from ..schemas.samples import DEFAULT_TASK, Fault, Samples, keep
from ..schemas.settings import JOB_CAPS, Settings, StreamSettings
from ..stages.decide import answers
from ..stages.decide.stage import DecideStage
from ..stages.edits import classes, erasure, imports, retraction
from ..stages.edits.apply import Proposal, make_edit
from ..stages.score.scorer import Scorer
from ..stages.score.stage import ScoreStage
from ..stages.train.stage import TrainStage
from ..stages.work import StreamWork

_Result = TypeVar("_Result")
_STREAM = "sieve"
_NO_DAILY_CAP = 2**60


@dataclass(frozen=True)
class BatchResult:
    """What `Sieve.ask` gives for a batch.

    Attributes:
        predictions: A row for each sample, with the fields of the `predictions` topic.
        faults: The rows, or their labels, that were refused, each with its reason.
        requests: The samples to label, as on the `label-requests` topic. They may be of earlier batches.
        events: The events that began or ended, as on the `events` topic.
    """

    predictions: pa.RecordBatch
    faults: list[Fault]
    requests: list[LabelRequest]
    events: list[Event]


class Sieve:
    """One stream in memory: `ask` takes samples and picks some, and `answer` learns their labels.

    Args:
        settings: A stream's settings to start from.
        strategy: The name of a strategy, or a `Strategy` of your own.
        values: Further settings, such as `rate=0.1`. Only the limits that are given here apply.
    """

    def __init__(
        self, settings: StreamSettings | None = None, /, *, strategy: str | Strategy | None = None, **values: Any
    ) -> None:
        if isinstance(strategy, str):
            values["strategy"], strategy = strategy, None
        names = set(StreamSettings.model_fields) - (JOB_CAPS if isinstance(settings, Settings) else set())
        try:
            self.settings = StreamSettings(**(settings.model_dump(include=names) if settings else {}) | values)
        except ValidationError as error:
            raise LabelsieveError(f"settings: {describe(error)}") from None
        chosen = strategy or strategy_for(self.settings)
        check_learner(self.settings)

        job = Settings(max_per_day=_NO_DAILY_CAP, streams={_STREAM: self.settings.model_dump()})
        self._ledger = ledger = Ledger(job, in_memory=True)
        ledger.register(_STREAM)
        [(self._shard, _)] = ledger.layout()[_STREAM]
        self._now = self._last_moment = 0.0
        self._rows_offered = self._batches = 0
        self._streams = SqlStreams(ledger, lambda: self._now, as_job=True)
        self._shards = SqlShards(ledger, self._streams.loaded, self._streams.clock)
        self._score = ScoreStage(self._shards, self._streams.clock)
        self._decide = DecideStage(self._streams, live=False, paced=False, strategies=lambda _: chosen)
        self._train = TrainStage(self._streams, self._score.save_stream, background=False)
        # One thread, as in the job, or the order of sums would make results depend on the machine.
        self._threads = ThreadpoolController()

    @property
    def model(self) -> Model:
        """The version that serves, for `Predictor`."""
        return self._run(lambda work: work.versions.serving().knowing(work.task_columns))

    @property
    def stats(self) -> SimpleNamespace:
        """A copy of the running counts, with the `advice` that `status` would give: go_on, stop or too_early."""

        def counts(work: StreamWork) -> SimpleNamespace:
            forecast = forecast_for(work.stats)
            return SimpleNamespace(**vars(work.stats.counts()), advice=forecast.advice if forecast else "too_early")

        return self._run(counts)

    def accuracy(self) -> dict[str, Any]:
        """Return the model's accuracy on recent samples, as shares from 0 to 1. It is measured on random audits.

        The keys are `estimate`, its 95% interval from `low` to `high`, and by class `recall` and `recall_interval`. A
        class that no audit has met has only the interval (0, 1). `answers` counts the audits behind it, and without any
        the `estimate` is None. `corrected` says whether it allows for the annotators' mistakes.
        """
        return self._run(lambda work: accuracy_of(work.stats, self.settings.votes).as_dict())

    def ask(self, data: Any = (), *, now: float | None = None, **columns: Any) -> BatchResult:
        """Take in a batch, predict it, and pick among it and the earlier candidates.

        Args:
            data: A (rows, width) array, a data frame, Arrow data or a list of dicts. Without it, just pick again.
            now: The time in seconds, on any clock, from which requests expire. By default it stands still.
            columns: Other fields of the samples, such as `id=` or `source=`: one value, or one for each row.
                Rows of an array without ids are numbered on from the last batch.

        Returns:
            The batch's `predictions`, `faults` and `events`, and the new `requests`, each a dict with a `sample_id`.
        """
        self._now = self._now if now is None else now
        samples, faults = to_samples(data, first_id=self._rows_offered, **columns)
        sound = sound_rows(len(samples), faults)
        rows = np.flatnonzero(sound)
        piece = Piece(
            _STREAM, keep(samples, sound), offsets=np.full(len(rows), self._batches), rows=rows, arrived=self._moment()
        )
        batch = Batch(_STREAM, str(self._batches), (piece,))
        self._rows_offered, self._batches = self._rows_offered + len(samples), self._batches + 1
        with self._threads.limit(limits=1):
            self._score.run(self._shard, lambda work: work.take([batch]))
            self._decide.take_in(_STREAM)
            self._train.fit_if_due(_STREAM, hurry=True)
            self._decide.decide([_STREAM])

        return self._result(faults)

    def _result(self, faults: list[Fault]) -> BatchResult:
        """Return what the stages would have sent to the topics, with the `faults` that were found before them."""
        predictions: list[pa.RecordBatch] = []
        requests: list[LabelRequest] = []
        events: list[Event] = []
        for entry in [*self._shards.take_entries(), *self._streams.take_entries()]:
            if outputs := entry.outputs:
                predictions += outputs.predictions
                requests += outputs.requests
                events += chain.from_iterable(map(event_rows, outputs.events))
                faults += [Fault(letter["row"] or 0, letter["reason"], letter["detail"]) for letter in outputs.letters]
        table = predictions[0] if predictions else pa.RecordBatch.from_pylist([], PREDICTIONS)
        return BatchResult(table, sorted(faults, key=lambda fault: fault.row), requests, events)

    def answer(self, labels: Mapping[Any, Any], *, annotator: str = "", now: float | None = None) -> None:
        """Learn from answers, and refit.

        Args:
            labels: An answer for each sample id. None skips the sample, and a blank leaves its request open.
                A multi-label task takes lists, and the empty one says that no class is there. In place of a label,
                give a list of periods: dicts of `start`, `end` and `label` within the request's stretch.
            annotator: Who gave them. It is needed with several `votes`.
            now: The time in seconds, as in `ask`.

        Answers that cannot be taken raise an error, after the others have been learnt.
        """
        self._now = self._now if now is None else now
        ids = {text_key(str(sample_id)): str(sample_id) for sample_id in labels}
        moment, replies = self._moment(), []
        for sample_id, said in labels.items():
            periods = _periods(sample_id, said)
            label = None if said is None or periods else _text(said)
            if label is None or label.strip():
                replies.append(
                    Reply(text_key(str(sample_id)), label, annotator, self._now, arrived=moment, periods=periods)
                )
        if refused := self._change(lambda work: answers.apply_replies(work, replies)):
            reply, error = refused[0]
            raise LabelsieveError(f"{len(refused)} answers were refused, first {ids[reply.key]!r}: {error}")

    def expire(self, now: float) -> None:
        """Close the requests that are past `expire_after` at `now`, in seconds as in `ask`, to make room for others."""
        self._now = now
        self._run(lambda work: answers.expire(work, now))

    def predict(self, data: Any, *, live: bool = False, **columns: Any) -> pa.RecordBatch:
        """Return a prediction for each sample, without remembering it, asking about it or looking at its label.

        Args:
            data, columns: As in `ask`. A bad row raises an error.
            live: Whether to predict each sample as the newest of its source, without the rows after it.

        Returns:
            A row for each sample, with the fields of the `predictions` topic, such as `id`, `label` and `confidence`.
        """

        def table(scorer: Scorer, scores: Scores, samples: Samples) -> pa.RecordBatch:
            return scores.table(_STREAM, "", samples, with_sets=scorer.takes_sets)

        return self._with_scores(data, columns, table, live=live)

    def events(self, data: Any, *, live: bool = False, **columns: Any) -> pa.Table:
        """Return a row for each event in samples that have a `source` and a `time`, in seconds.

        The arguments are those of `predict`. The rows have the fields of the `events` topic.
        """

        def table(_: Scorer, scores: Scores, samples: Samples) -> pa.Table:
            return events_of([pa.table(predictions_for_events(scores, samples))], _STREAM, self.settings)

        return self._with_scores(data, columns, table, live=live)

    def _with_scores(
        self, data: Any, columns: dict[str, Any], read: Callable[[Scorer, Scores, Samples], _Result], *, live: bool
    ) -> _Result:
        """Check and score samples that are not taken in, and return what `read` makes of their scores."""
        samples, faults = to_samples(data, first_id=self._rows_offered, **columns)
        if faults:
            raise LabelsieveError(f"row {faults[0].row}: {faults[0].detail}")

        def score(scorer: Scorer) -> _Result:
            model, assigned = scorer.model, samples
            if DEFAULT_TASK not in scorer.stats.intake.tasks or any(key.task == DEFAULT_TASK for key in model.tasks):
                assigned = model.assign_task(samples)
            encoded, fault_by_row = scorer.encoded(assigned)
            if fault_by_row:
                row = min(fault_by_row)
                raise LabelsieveError(f"row {row}: {fault_by_row[row].detail}")
            model.check_widths(encoded)
            return read(scorer, scorer.scores(Rows.of(encoded), live=live), encoded)

        with self._threads.limit(limits=1):
            return self._score.look(self._shard, score)

    def rows(self, samples: Samples) -> Rows:
        """Return checked samples as the model takes them, with named columns encoded. For labelsieve's own use."""
        return Rows.of(self._score.look(self._shard, lambda scorer: scorer.encoded(samples)[0]))

    def scores(self, rows: Rows, labelled: Samples | None = None) -> Scores:
        """Return the model's scores for some `rows`. It is for labelsieve's own use.

        The rows come first in a graph with their remembered neighbours.
        """
        return self._score.look(self._shard, lambda scorer: scorer.scores(rows, labelled))

    def export_labels(self, *, pseudo: bool = False) -> pa.Table:
        """Return every label that stands, as `labelsieve labels export` does. `pseudo` adds the pseudo-labels."""
        stream = self._ledger.stream(_STREAM)
        schema = label_export.schema_for([stream.stats], named=bool(self._ledger.columns(stream)))
        return pa.concat_tables(
            [schema.empty_table(), *label_export.labels_of(self._ledger, stream, schema, pseudo=pseudo)]
        )

    def import_labels(self, labels: Mapping[Any, Any]) -> int:
        """Set or correct labels, and return how many changed. They overrule any answers.

        Args:
            labels: A class, or in a multi-label task a list of them, for each id of a labelled or remembered sample.
        """
        given = [imports.GivenLabel(f"id {name!r}", str(name), _text(label)) for name, label in labels.items()]
        if blank := [row for row in given if labels.get(row.sample_id, "") is None or not row.label.strip()]:
            raise LabelsieveError(f"{blank[0].place}: the label is blank; `retract` takes one away")
        return self._edit(partial(imports.propose, given=given))

    def retract(self, ids: Iterable[Any] | None = None, *, annotator: str | None = None) -> int:
        """Take labels out of training, and return how many.

        Name the samples' `ids`, an `annotator`, or both for that annotator's labels of those samples.
        """
        if ids is None and annotator is None:
            raise LabelsieveError("say what to retract with `ids` or `annotator`")
        keys = None if ids is None else list(map(text_key, _names(ids)))
        return self._edit(partial(retraction.propose, annotator=annotator, keys=keys))

    def erase(self, ids: Iterable[Any] = (), *, sources: Iterable[str] = ()) -> int:
        """Forget the labels, fields and features of some samples or whole sources. Return how many samples went."""
        ids, sources = _names(ids), _names(sources)
        self._score.save_stream(_STREAM)
        erasure.refuse_unknown(_STREAM, *self._run(partial(erasure.unknown_names, ids=ids, sources=sources)))
        return len(self._edit(partial(erasure.propose, ids=ids, sources=sources)))

    @property
    def classes(self) -> dict[str, dict[str, int]]:
        """The number of labels of each class that is on offer, by task."""

        def counts(work: StreamWork, task: str) -> dict[str, int]:
            task_classes = work.classes(task)
            return {
                name: task_classes.table.counts.get(class_id, 0)
                for class_id, name in zip(task_classes.offered, task_classes.names(task_classes.offered), strict=True)
            }

        return self._run(lambda work: {task: counts(work, task) for task in work.stats.classes})

    def rename_class(self, old: str, new: str, *, task: str | None = None) -> None:
        """Give a class another name. `task` is needed only if there are several."""
        self._edit(lambda work: classes.rename(work, task, _text(old), _text(new)))

    def merge_classes(self, *old: str, into: str, task: str | None = None) -> None:
        """Move the labels of the `old` classes into one, which may be new."""
        self._edit(lambda work: classes.merge(work, task, list(map(_text, old)), _text(into)))

    def drop_class(self, name: str, *, task: str | None = None) -> None:
        """Remove a class. Its samples lose their labels."""
        self._edit(lambda work: classes.drop(work, task, _text(name)))

    def _run(self, act: Callable[[StreamWork], _Result]) -> _Result:
        """Do something in one transaction on the stream."""
        return self._streams.run(_STREAM, act)

    def _moment(self) -> float:
        """Return a time later than any before. The clock may stand still, and acts still need an order."""
        self._last_moment = max(self._now, math.nextafter(self._last_moment, math.inf))
        return self._last_moment

    def _edit(self, propose: Proposal[_Result]) -> _Result:
        return self._change(lambda work: make_edit(replace(work, now=self._moment()), propose))

    def _change(self, act: Callable[[StreamWork], _Result]) -> _Result:
        """Change labels in one transaction, and then fit if that is due."""
        self._score.save_stream(_STREAM)
        result = self._run(act)
        with self._threads.limit(limits=1):
            self._train.fit_if_due(_STREAM, hurry=True)
        self._streams.take_entries()
        return result


def _names(given: Any) -> list[str]:
    """Return ids or sources as texts. One name stands for itself, and not for its letters."""
    return list(map(str, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))


def _periods(sample_id: Any, said: Any) -> tuple[NamedPeriod, ...]:
    """Return the periods in an answer, which are none if it is a label."""
    listed = said.get("periods", [said]) if isinstance(said, Mapping) else said
    if not (isinstance(listed, list | tuple) and any(isinstance(period, Mapping) for period in listed)):
        return ()
    try:
        given = [{**period, "label": label_value(_text(period.get("label")))} for period in listed]
        return periods_of(Answer(stream=_STREAM, sample_id=str(sample_id), periods=given))
    except (TypeError, AttributeError):
        raise LabelsieveError(f"{sample_id!r}: give each period as a dict of `start`, `end` and `label`") from None
    except (ValidationError, BadRecord) as error:
        raise LabelsieveError(
            f"{sample_id!r}: {describe(error) if isinstance(error, ValidationError) else error}"
        ) from None


def _text(label: Any) -> str:
    """Return a label or a set of labels as text, which is empty for None or NaN."""
    label = label.tolist() if isinstance(label, np.generic | np.ndarray) else label
    if isinstance(label, list | tuple | Set):
        return set_text(map(_text, label))
    return "" if label is None or label != label else str(as_text(label))
