"""A job's state in sentences, which `status` and the report share."""

from collections.abc import Iterator

from ..labeling.audits import Share, favour_rival
from ..labeling.stats.train import Gain
from ..labeling.worth import Forecast, doubt_about_stopping, forecast_for
from ..schemas.wording import counted
from .overview import Overview, StreamOverview

_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60))
_CLASSES_NAMED = 6
FEWEST_AUDITS = 20
"""An accuracy from fewer says little."""
FEWEST_AUDITS_OF_A_CLASS = 5
_DOUBTS = {
    "open_requests": "some requests are still open, or not yet learnt",
    "unknown_samples": "some of the latest samples are unlike any that has a label",
    "unseen_samples": "it has not yet picked from the latest samples",
    "drift": "the latest audits suggest that the data has changed",
    "few_audits": "too few random audits have checked the model on the present data",
}
_ADVICE = {
    "go_on": "Go on labelling.",
    "stop": "You can stop labelling.",
    "too_early": "It is too early to tell whether they would pay.",
}
_MANY_UNKNOWN = 0.1
"""Twice the most that ordinary samples give."""


def duration(seconds: float) -> str:
    """Return a length of time in the largest unit of which there are at least two, as in `90 s` or `3 h`."""
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds, 0) / size:,.0f} {unit}"


def money(amount: float, currency: str) -> str:
    """Return an amount after its currency, as in `$4.00` or `EUR 4.00`."""
    return f"{currency}{' ' if currency[-1:].isalpha() else ''}{amount:,.2f}"


def interval(share: Share) -> str:
    """Return a share's 95% interval, as in `81% to 99%`."""
    return f"{share.low:.0%} to {share.high:.0%}"


def accuracy(stream: StreamOverview) -> str:
    """Return the serving version's accuracy in words. From too few audits, only its interval is given."""
    if not (overall := stream.accuracy.overall):
        return "no audit answers yet"
    kind = "corrected for the annotators' mistakes" if stream.accuracy.corrected else "as agreement with the annotators"
    answers = counted(overall.answers, "audit answer")
    if overall.answers < FEWEST_AUDITS:
        return f"somewhere from {interval(overall)}, on only {answers}"
    return f"{overall.estimate:.0%} (95% interval {interval(overall)}) from {answers}, {kind}"


def worst_first(stream: StreamOverview) -> list[tuple[str, Share | None]]:
    """Return each class's recall: those that are most surely missed first, and last those with too few audits."""
    by_class = stream.accuracy.recall_by_name
    measured = [(name, share) for name, share in by_class.items() if share and has_enough_audits(share)]
    unmeasured = [(name, None) for name, share in by_class.items() if not has_enough_audits(share)]
    return [*sorted(measured, key=lambda item: item[1].high), *unmeasured]


def has_enough_audits(recall: Share | None) -> bool:
    return recall is not None and recall.answers >= FEWEST_AUDITS_OF_A_CLASS


def recall(stream: StreamOverview) -> str:
    """Return the recall of the worst few classes, and name those that have too few audits."""
    classes = worst_first(stream)
    parts = [first_few([f"{share.estimate:.0%} for {name!r} ({interval(share)})" for name, share in classes if share])]
    if unknown := [repr(name) for name, share in classes if not share]:
        parts.append(f"too few audits of {first_few(unknown)}")
    return "; ".join(filter(None, parts))


def first_few(texts: list[str]) -> str:
    """Return the texts as a list in words, with only the number of those after the first few."""
    more = len(texts) - _CLASSES_NAMED
    return ", ".join(texts[:_CLASSES_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def worth(job: Overview, stream: StreamOverview) -> str | None:
    """Return what the latest labels gained, what as many again would, and whether to go on."""
    stats = stream.stats
    if not (stats.purchases.spent and stats.training.model_version) or stream.pinned or stats.review.kept_back:
        return None
    outlook = _outlook(job, stream)
    if outlook is None:
        return "It is too early to tell what more labels would gain."
    if stats.review.gain:
        return f"{_gained(job, stream, stats.review.gain)} {outlook}"
    return outlook


def _outlook(job: Overview, stream: StreamOverview) -> str | None:
    """Return what more labels would gain and whether to go on, or None if there is no forecast yet."""
    stats = stream.stats
    doubt, forecast = doubt_about_stopping(stats), forecast_for(stats)
    if stream.is_finished:
        if doubt:
            return f"It asks for no more labels now, but may still need some: {_DOUBTS[doubt]}."
        return "It needs no more labels for the samples that it has seen. You can stop labelling."
    if not forecast:
        return None
    if doubt and forecast.advice == "too_early":
        # The forecast rests on what is in doubt, so its figures would mislead.
        return f"It is too early to tell what more labels would gain: {_DOUBTS[doubt]}."
    labels = stats.own_labels if stats.periods.answers else forecast.labels
    return f"Another {_priced(job, stream, labels)} would gain {_points(forecast)}. {_ADVICE[forecast.advice]}"


def _gained(job: Overview, stream: StreamOverview, gain: Gain) -> str:
    """Return what the latest labels gained. Where answers mark periods, it counts those and not their windows."""
    labels = gain.bought // stream.settings.votes if stream.stats.periods.answers else gain.after - gain.before
    last = f"last {_priced(job, stream, labels)}" if labels else "latest labels"
    return f"On recent samples, the {last} gained {_points(gain)} of accuracy."


def _priced(job: Overview, stream: StreamOverview, labels: int) -> str:
    """Return a number of labels, with their cost at the mean price so far if there is one."""
    cost = stream.cost and stream.cost * labels * stream.settings.votes / stream.stats.purchases.spent
    noun = "answer" if stream.stats.periods.answers else "label"
    return counted(labels, noun) + (f" ({money(cost, job.currency)})" if cost else "")


def _points(gain: Gain | Forecast) -> str:
    """Return a gain in accuracy and its interval, in percentage points."""
    return f"about {100 * gain.estimate:.1f} points ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"


def _review_troubles(stream: StreamOverview) -> list[str]:
    """Return warnings about a version that is kept back, or an annotator who contradicts the others."""
    stats, troubles = stream.stats, []
    if stats.review.kept_back and not stream.pinned:
        newest = stats.training.model_version
        troubles.append(
            f"Version {newest} is kept back, since {stats.review.kept_back}. Version {stream.model_version} serves"
            f" while learning goes on. `labelsieve answers doubts` looks for wrong labels."
        )
        if counts := favour_rival(stats):
            troubles.append(
                f"Fresh audits favour the version that is kept back, by {counts[0]} to {counts[1]}. If the data has"
                f" changed, the holdout set is stale: replace it, or run `labelsieve models promote {newest}`."
            )
    if suspect := stats.review.suspect:
        entries, how = stats.classes[suspect.task].entries, ""
        if suspect.given is not None and suspect.expected is not None:
            how = f", giving {entries[suspect.given].name!r} for their {entries[suspect.expected].name!r}"
        troubles.append(
            f"The labels of {suspect.annotator!r} contradict the others' on like samples{how}."
            " `labelsieve answers doubts` lists them first."
        )
    return troubles


def job_state(job: Overview) -> str:
    """Return a sentence on whether the job runs, and how far behind its input it is."""
    if job.last_read_at is None:
        return "The job has not read its input yet."
    ago, unread = duration(job.now - job.last_read_at), sum(job.lag.values())
    if job.stopped_cleanly:
        return f"The job is not running: it last read its input {ago} ago."
    if not job.running:
        return f"The job has died or is stalled: it last read its input {ago} ago."
    return f"The job last read its input {ago} ago, with {counted(unread, 'record') if unread else 'nothing'} unread."


def stream_state(job: Overview, stream: StreamOverview) -> str:
    """Return a sentence on whether the stream is asking for labels, and if not, what would change that."""
    stats, settings = stream.stats, stream.settings
    last_batch = duration(job.now - (stats.intake.last_batch_at or job.now))
    match job.state(stream):
        case "paused":
            return "Not asking: paused. `labelsieve resume` lets it spend again."
        case "max_labels":
            return f"Not asking: its budget of {settings.max_labels:,} labels is spent. Raise `--max-labels` to go on."
        case "restore_gap":
            return (
                "Not asking: the ledger may lack requests that were sent, and the label-requests topic no longer shows"
                " them. `labelsieve accept-gap` lets it buy again, perhaps some labels a second time."
            )
        case "max_spend_per_month":
            return (
                "Not asking: the monthly budget is spread over the days, and the part up to today is spent. It goes on"
                " in a later UTC day, or with a higher `max_spend_per_month`."
            )
        case "max_per_day" if job.left_today >= settings.votes:
            return f"Not asking: its own {settings.max_per_day:,} labels a day are spent. It goes on at 00:00 UTC."
        case "max_per_day":
            return (
                f"Not asking: the job's {job.max_per_day:,} labels a day are spent. It goes on at 00:00 UTC,"
                f" in {duration(-job.now % 86_400)}, or with a higher `--max-per-day`."
            )
        case "vendor_silent":
            return "Not asking: the vendor let requests expire and has not answered since. Any answer restarts it."
        case "max_open" if not stream.open_limit:
            return "Not asking: `--max-open` is 0."
        case "max_open":
            return (
                f"Not asking: waiting for the vendor, who has {counted(stats.requests.pending, 'open request')}"
                f" (the limit is {stream.open_limit:,}) and has answered none for"
                f" {duration(stream.vendor_silence(job.now))}. `--max-open` sets the limit."
            )
        case "rate" if not settings.rate:
            return "Not asking: `--rate` is 0."
        case "rate":
            return f"Asking as fast as `--rate {settings.rate:g}` allows. The last batch came {last_batch} ago."
        case "target_accuracy":
            return (
                f"Asking only for audits: accuracy has reached the `target_accuracy` of {settings.target_accuracy:g}."
                " It goes on if accuracy falls below that."
            )
        case "job_stopped":
            return "Not asking: the job is not running. `labelsieve run` starts it."
        case "no_samples":
            since = "have arrived yet" if stats.intake.last_batch_at is None else f"for {last_batch}"
            repeats = (
                f" It has ignored {counted(stats.intake.repeated_samples, 'repeat')}."
                if stats.intake.repeated_samples
                else ""
            )
            return f"Not asking: no new samples {since}.{repeats}"
        case "model_sure":
            cause = "the model is sure of its candidates, or they" if stream.model_version else "its candidates"
            return f"Nothing more is worth a label now: {cause} are like ones already labelled or asked."
        case "asking":
            return f"Asking. The last batch came {last_batch} ago."


def periods(stream: StreamOverview) -> str:
    """Return how many periods annotators have drawn, in how many answers, and what those label."""
    counts = stream.stats.periods
    drawn = f"{counts.drawn:,} drawn in {counted(counts.answers, 'answer')}"
    return f"{drawn}, labelling {counted(counts.windows, 'more sample')}"


def guessed_right(right: int, answered: int) -> str:
    """Return the share of a source's answered requests in which the model's guess was right."""
    return f"{right / answered:.0%} of {answered:,}" if answered else "–"


def learning_troubles(stream: StreamOverview) -> list[str]:
    """Return a sentence for each thing that is amiss with the model, its labels or its fitting."""
    return [*_review_troubles(stream), *_model_troubles(stream), *_label_troubles(stream), *_fit_troubles(stream)]


def _model_troubles(stream: StreamOverview) -> Iterator[str]:
    """Yield warnings that the serving version is pinned, or does not know the latest samples."""
    stats = stream.stats
    if stream.pinned:
        yield (
            f"Version {stream.pinned} is pinned, so nothing is fitted "
            f"({counted(stats.backlog.unfitted, 'label')} waiting). `labelsieve models resume` lifts the pin."
        )
    if stats.intake.unknown_share >= _MANY_UNKNOWN:
        yield (
            f"{stats.intake.unknown_share:.0%} of the latest samples are unlike any that has a label."
            " `labelsieve status --by source` shows where they come from."
        )


def _label_troubles(stream: StreamOverview) -> Iterator[str]:
    """Yield warnings about labels that have been paid for but cannot be learnt."""
    stats = stream.stats
    if tied := stats.requests.disputed:
        yield (
            f"{counted(tied, 'request')} with tied votes {'is' if tied == 1 else 'are'} kept out of"
            " training. Each gets one more vote, as the budget allows."
        )
    if waiting := stats.requests.open_tie_breaks:
        sentence = f"{counted(waiting, 'tie-break')} must be answered by someone who has not voted on the sample."
        voters = sum(annotator.requests > 0 for annotator in stats.requests.annotators.values())
        if voters <= stream.settings.votes:
            sentence += f" Only {voters} people have answered, so another annotator is needed."
        yield sentence
    if uncut := stats.periods.without_readings:
        yield (
            f"{counted(uncut, 'labelled period')} could not be cut anew after the change of recipe, for lack of"
            " readings. Publish those readings again to bring them back. `labelsieve labels export --periods` gives"
            " the times of all periods."
        )
    if stream.without_features:
        yield (
            f"{counted(stream.without_features, 'label')} still {'lacks' if stream.without_features == 1 else 'lack'}"
            " the newest extractor's features. `labelsieve labels export --missing-features` lists them."
        )


def _fit_troubles(stream: StreamOverview) -> Iterator[str]:
    """Yield warnings that a model came too late, is drifting, or could not be fitted."""
    training = stream.stats.training
    if lost := stream.stats.intake.unpredicted_samples:
        yield f"{counted(lost, 'sample')} will get no prediction: their topic dropped them before there was a model."
    if training.drifting:
        yield "The data may be drifting: accuracy has just fallen, or a class is changing its meaning."
    if training.fit_error:
        serving = f"version {stream.model_version} still serves" if stream.model_version else "there is no model"
        yield f"The last fit failed, so {serving}: {training.fit_error}"
    elif not training.model_version and training.human_labels:
        yield "There is no model yet, because no task has labels of two classes."
