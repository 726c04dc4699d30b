"""Compares what went into a finished job with what came out. It reads raw messages and the ledger's tables."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import pyarrow as pa
import sqlalchemy as sql

from tools.benchmarks.faults import feeds

Topics = dict[str, list[bytes]]


@dataclass
class Verdict:
    """`broken` has, for each promise that failed, the things that show it."""

    counts: dict[str, int] = field(default_factory=dict)
    broken: dict[str, list[Any]] = field(default_factory=dict)

    def check(self, fault: str, cases: Collection[Any]) -> None:
        if cases:
            self.broken[fault] = sorted(cases)


def verify(
    topics: Topics, ledger_url: str, rate: float, max_labels: int, max_per_day: int, held_out: int = 0
) -> Verdict:
    """The job must have run until idle, and had one annotator."""
    verdict = Verdict()
    engine = sql.create_engine(ledger_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)
    with engine.connect() as connection:
        stored = {name: json.loads(text) for name, text in connection.execute(sql.text(_STATS))}
        labels = {
            (stream, sample): label and _class_name(stored[stream], int(label))
            for stream, sample, label in connection.execute(sql.text(_LABELS))
        }
        held = [tuple(row) for row in connection.execute(sql.text(_HELD_OUT))]
        places = {tuple(row[:3]): row[3] is not None for row in connection.execute(sql.text(_PLACES))}
    stream_stats = {name: own["intake"] | own["requests"] | own["training"] for name, own in stored.items()}
    samples = _check_samples(verdict, topics, stream_stats)
    requests = _check_requests(verdict, topics, labels)
    bought = Counter(stream for stream, _ in requests.values())
    allowed = {stream: min(max_labels, math.ceil(Fraction(str(rate)) * count)) for stream, count in samples.items()}
    verdict.check("stream over budget", [(s, n, allowed.get(s, 0)) for s, n in bought.items() if n > allowed.get(s, 0)])
    days = Counter(json.loads(value)["requested_at"][:10] for value in set(topics["label-requests"]))
    verdict.check("day over budget", [(day, count) for day, count in days.items() if count > max_per_day])
    verdict.counts["labels allowed"] = min(sum(allowed.values()), max_per_day * max(len(days), 1))
    _check_answers(verdict, topics, requests, labels, stream_stats)
    _check_periods(verdict, topics, places)
    _check_readings(verdict, topics, stored)
    _check_events(verdict, topics)
    verdict.check("held-out sample lost or learnt", [(held_out, len(held))] if len(held) != held_out else [])
    verdict.check("held-out sample bought", {*held} & {*requests.values()})
    verdict.counts["held-out samples"] = len(held)
    notes = {(note["stream"], note["version"], value) for value, note in _parsed(topics["model-versions"])}
    announced = Counter(note[:2] for note in notes)
    verdict.check("version changed", [version for version, count in announced.items() if count > 1])
    made = {(name, number + 1) for name, stats in stream_stats.items() for number in range(stats["model_version"])}
    verdict.check("version not announced", made - announced.keys())
    verdict.counts["model versions"] = len(announced)
    return verdict


_STATS = "SELECT name, stats FROM streams"
_LABELS = "SELECT stream, sample_id, label FROM requests"
_PLACES = "SELECT stream, source, time, label FROM labels JOIN features USING (stream, key)"
_HELD_OUT = """SELECT stream, sample_id FROM labels JOIN features USING (stream, key)
    WHERE origin = 'holdout' AND label IS NULL"""


def _class_name(stats: dict[str, Any], class_id: int) -> str:
    [table] = stats["classes"].values()
    names, *_ = table["entries"][class_id]
    return names[-1][1]


def _check_samples(verdict: Verdict, topics: Topics, stream_stats: dict[str, Any]) -> Counter[str]:
    """Returns how many sound samples each stream was sent."""
    sound, faulty = set(), set()
    messages = [message for _, message in _parsed(topics["samples"])]
    for table in (pa.ipc.open_stream(value).read_all() for value in topics["samples"] if value.startswith(b"\xff")):
        messages.append({"stream": table.schema.metadata[b"stream"].decode(), "samples": table.to_pylist()})
    _check_extracted(verdict, topics, messages)
    for message in messages:
        for sample in message.get("samples", [message]):
            (faulty if None in sample["features"] else sound).add((message["stream"], sample["id"]))
    tables = [pa.ipc.open_stream(value).read_all() for value in topics["predictions"]]
    predicted = {
        key for table in tables for key in zip(table["stream"].to_pylist(), table["id"].to_pylist(), strict=True)
    }
    labelled = {
        key
        for table in (each.filter(each["label"].is_valid()) for each in tables)
        for key in zip(table["stream"].to_pylist(), table["id"].to_pylist(), strict=True)
    }
    modelled = {key for key in sound if stream_stats.get(key[0], {}).get("model_version")}
    verdict.check("sample left without a label though there is a model", modelled - labelled)
    letters = [letter for _, letter in _parsed(topics["dead-letters"])]
    refused = {(letter["stream"], letter["id"]) for letter in letters if letter["id"]}
    verdict.check("sample lost", (sound - predicted) | (faulty - refused))
    verdict.check("sound sample refused", sound & refused)
    verdict.check("prediction of no sample", predicted - sound)
    unreadable = {
        (each["partition"], each["offset"]) for each in letters if each["topic"] == "samples" and not each["id"]
    }
    garbage = len(topics["samples"]) - len(messages)
    verdict.check("unreadable message lost", [(garbage, len(unreadable))] if garbage != len(unreadable) else [])
    verdict.check("answer refused", [each["detail"] for each in letters if each["topic"] == "labels"])
    sent = Counter(stream for stream, _ in sound)
    counted = {stream: stream_stats.get(stream, {}).get("samples") for stream in sent}
    verdict.check("samples miscounted", [(s, n, counted[s]) for s, n in sent.items() if counted[s] != n])
    verdict.counts |= {"samples": len(sound), "broken samples and messages": len(faulty) + garbage}
    return sent


def _check_extracted(verdict: Verdict, topics: Topics, messages: list[Any]) -> None:
    """Each whole window of two seconds, and each second of frames, must have one id."""
    wanted = _expected_windows(topics)
    wanted |= {("frames", frame["source"], int(frame["time"])) for _, frame in _parsed(topics.get("frames", []))}
    ids = defaultdict(set)
    for message in messages:
        for sample in message["samples"] if message["stream"] in (*feeds.SETTINGS, "frames") else ():
            ids[message["stream"], sample["source"], int(sample["time"])].add(sample["id"])
    verdict.check("window or frame lost", wanted - ids.keys())
    verdict.check("seconds under two ids", [place for place, own in ids.items() if len(own) > 1 or place not in wanted])
    verdict.counts["windows and frames"] = len(ids)


def _expected_windows(topics: Topics) -> set[tuple[str, str, int]]:
    messages = (message for _, message in _parsed(topics.get("readings", [])))
    return feeds.expected_windows(each for each in messages if each["stream"] in feeds.SETTINGS)


def _check_readings(verdict: Verdict, topics: Topics, stored: dict[str, Any]) -> None:
    """Each reading is counted once, and only those of each source's last window may lack an outcome."""
    sent: Counter[str] = Counter()
    for _, message in _parsed(topics.get("readings", [])):
        sent[message["stream"]] += feeds.count_readings(message)
    counts = {stream: stored[stream]["readings"] for stream in sent}
    received = {stream: own["received"] for stream, own in counts.items()}
    verdict.check("readings miscounted", [(s, n, received[s]) for s, n in sent.items() if received[s] != n])
    still_open = {stream: own["received"] - sum(own["outcomes"].values()) for stream, own in counts.items()}
    verdict.check("readings without an outcome", [each for each in still_open.items() if not 0 <= each[1] <= 100])
    verdict.counts["readings"] = sent.total()


def _check_requests(verdict: Verdict, topics: Topics, labels: dict[Any, Any]) -> dict[str, tuple[str, str]]:
    """Returns each request's sample. A request may be delivered again, but only as the very same message."""
    decisions, requests = defaultdict(set), {}
    for value, request in _parsed(topics["label-requests"]):
        requests[request["request_id"]] = sample = request["stream"], request["sample_id"]
        decisions[sample].add(value)
    verdict.check("sample bought twice", [sample for sample, values in decisions.items() if len(values) > 1])
    verdict.check("request not sent", labels.keys() - decisions.keys())
    verdict.check("request not in the ledger", decisions.keys() - labels.keys())
    verdict.counts |= {
        "labels bought": len(requests),
        "requests delivered again": len(topics["label-requests"]) - len(requests),
    }
    return requests


def _check_answers(
    verdict: Verdict, topics: Topics, requests: dict[str, Any], labels: dict[Any, Any], stream_stats: dict[str, Any]
) -> None:
    given = ((answer["request_id"], answer.get("periods", [answer])[0]) for _, answer in _parsed(topics["labels"]))
    answers = [(requests[request_id], said["label"]) for request_id, said in given]
    verdict.check("answer lost", {sample for sample, label in answers if labels.get(sample) != label})
    counted = sum(stats["answers"] + stats["repeated_answers"] for stats in stream_stats.values())
    verdict.check("answers miscounted", [(len(answers), counted)] if counted != len(answers) else [])
    verdict.counts |= {"answers": len(answers), "answers repeated": len(answers) - len(set(answers))}


def _check_periods(verdict: Verdict, topics: Topics, is_labelled: dict[Any, bool]) -> None:
    """Each window inside a period has a label and features, and no two answers have marked the same time."""
    requests = {request["request_id"]: request for _, request in _parsed(topics["label-requests"])}
    marked = {
        (requests[answer["request_id"]]["stream"], requests[answer["request_id"]]["source"], each["start"], each["end"])
        for _, answer in _parsed(topics["labels"])
        for each in answer.get("periods", ())
    }
    windows = _expected_windows(topics)
    inside = Counter(
        (stream, source, at)
        for stream, source, start, end in marked
        for at in range(math.ceil(start), int(end) - 1)
        if (stream, source, at) in windows
    )
    verdict.check("window of a period without its label", [each for each in inside if not is_labelled.get(each)])
    verdict.check("time bought twice", [each for each, count in inside.items() if count > 1])
    verdict.counts["windows labelled by periods"] = len(inside)


def _check_events(verdict: Verdict, topics: Topics) -> None:
    """A record may be delivered again, but only unchanged."""
    records = [event for _, event in _parsed(list(set(topics["events"])))]
    begun, ended = (
        Counter(e["event_id"] for e in records if (e["end"] is None) == is_open) for is_open in (True, False)
    )
    verdict.check("event changed", [name for each in (begun, ended) for name, count in each.items() if count > 1])
    verdict.check("event never begun", ended.keys() - begun.keys())
    places = {(e["event_id"], (e["stream"], e["source"], e["start"], e["label"] or "", _cause(e))) for e in records}
    verdict.check("event moved", [name for name, count in Counter(name for name, _ in places).items() if count > 1])
    verdict.check("event under two ids", [at for at, count in Counter(at for _, at in places).items() if count > 1])
    still_open = Counter((e["stream"], e["source"], _cause(e)) for e in records if e["event_id"] not in ended)
    verdict.check("event never ended", [source for source, count in still_open.items() if count > 1])
    verdict.counts["events"] = len(begun)


def _cause(event: dict[str, Any]) -> str:
    """A source may have one open event of a class, and one of each problem."""
    return f"{event['problem']} {event.get('channel')}" if event.get("problem") else ""


def _parsed(values: list[bytes]) -> Iterator[tuple[bytes, Any]]:
    for value in values:
        try:
            yield value, json.loads(value)
        except ValueError:
            continue
