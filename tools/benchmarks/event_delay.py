"""The delay from a fault to its event: `python -m tools.benchmarks.event_delay [--kafka]`.

A real `labelsieve run` has a model, and default settings but for the window. Each source sends in order and in real
time, and rattles for three windows in every six. A vendor answers, so the job goes on fitting. Each source's first
fault is left out, as the job has only just met it. The floor is a plain hop through a topic that the job does not
read, between the same two clients.
"""

import json
import os
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import typer

from labelsieve import Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.elements import Message
from labelsieve.schemas.records import Topic
from tools.benchmarks.faults.job_copy import Copy
from tools.servers.kafka import Kafka

WINDOW, HERTZ = 2, 50
CYCLE, FAULT_FROM = 6 * WINDOW, 3 * WINDOW
LESSON_START, LIVE_START = 1_700_000_040, 1_700_100_000
"""Both are multiples of CYCLE."""
LESSON_SECONDS = 20 * CYCLE
SHAPES = {
    "single": "One reading a message",
    "uneven": "The same, with stamps that are off by up to 30% of a step",
    "bursts": "Bursts of half a second",
    "samples": "One sample a message",
    "batches": "The same, each as a named batch",
}
READINGS_A_MESSAGE = {
    "single": 1,
    "uneven": 1,
    "bursts": HERTZ // 2,
}
"""The other shapes send a sample for each window."""
HOP = Topic.FRAMES


def is_rattling(times):
    return times % CYCLE >= FAULT_FROM


def label_at(moment):
    return "rattle" if is_rattling(moment) else "run"


def message_of(shape, source, times, noise, *, labelled=False):
    """The message for readings at these times. Each shape has a stream of its own."""
    values = noise.normal(size=(2, len(times))) * np.where(is_rattling(times), 6, 1)
    body, is_raw = {"source": source}, shape in READINGS_A_MESSAGE
    if not is_raw:
        body |= {"id": f"{source} {times[0]}", "time": times[0], "features": values.std(axis=1).tolist()}
        body |= {"label": label_at(times[0])} if labelled else {}
        body = {"batch": body["id"], "samples": [body]} if shape == "batches" else body
    else:
        stamps = times + noise.uniform(-0.3, 0.3, len(times)) / HERTZ * (shape == "uneven")
        body |= {"time": stamps.tolist(), "channels": dict(zip("xy", values.round(3).tolist(), strict=True))}
    value = json.dumps({"stream": shape} | body).encode()
    return Message(Topic.READINGS if is_raw else Topic.SAMPLES, source.encode(), value)


def teach(topics, shapes, folder, variables):
    """Give each stream a labelled recording, and with it a model."""
    noise, windows = np.random.default_rng(0), np.arange(LESSON_SECONDS * HERTZ).reshape(-1, WINDOW * HERTZ)
    for shape in shapes:
        topics.send([message_of(shape, "lesson", LESSON_START + own / HERTZ, noise, labelled=True) for own in windows])
    Copy(["run", "--until-idle"], variables, folder / "log").wait()
    starts = range(LESSON_START, LESSON_START + LESSON_SECONDS, FAULT_FROM)
    periods = [f"lesson,{at},{at + FAULT_FROM},{label_at(at)}" for at in starts]
    (folder / "periods.csv").write_text("\n".join(["source,start,end,label", *periods]))
    for shape in READINGS_A_MESSAGE.keys() & shapes:
        Copy(["labels", "import", str(folder / "periods.csv"), "--stream", shape], variables, folder / "log").wait()
    Copy(["run", "--until-idle"], variables, folder / "log").wait()


def schedule(shapes, sources, seconds):
    """Each message with the second at which it is due, and the window whose last reading it has, if any."""
    noise, planned = np.random.default_rng(1), []
    for shape in shapes:
        for number in range(sources):
            source, lag = f"press-{number}", noise.uniform(0, CYCLE)
            for own in np.arange(seconds // CYCLE * CYCLE * HERTZ).reshape(
                -1, READINGS_A_MESSAGE.get(shape, WINDOW * HERTZ)
            ):
                whole, rest = divmod(own[-1] + 1, WINDOW * HERTZ)
                completed = None if rest else (shape, source, LIVE_START + WINDOW * (whole - 1))
                message = message_of(shape, source, LIVE_START + own / HERTZ, noise)
                planned.append((lag + own[-1] / HERTZ, message, completed))
    return sorted(planned, key=lambda each: each[0])


def send_in_real_time(topics, planned):
    """Returns when the last reading of each window was due. A hop goes with each of those."""
    began, sent, completed_at = time.time(), 0, {}
    dues = began + np.array([each[0] for each in planned])
    while sent < len(planned):
        time.sleep(max(dues[sent] - time.time(), 0.002))
        until = int(dues.searchsorted(time.time(), "right"))
        completed = {planned[n][2]: dues[n] for n in range(sent, until) if planned[n][2]}
        hops = [Message(HOP, None, json.dumps({"due": due}).encode()) for due in completed.values()]
        topics.send([each[1] for each in planned[sent:until]] + hops)
        sent, completed_at = until, completed_at | completed
    return completed_at


class Listener(threading.Thread):
    """Notes when each hop and each rattle's first record can be read, and answers the requests."""

    def __init__(self, settings):
        super().__init__(daemon=True)
        self._settings, self.stopping = settings, threading.Event()
        self.hops, self.rattles = [], {}

    def run(self):
        with open_topics(self._settings) as topics, closing(topics.reader()) as reader:
            reader.seek(topics.ends(topics.partitions(HOP, Topic.EVENTS, Topic.LABEL_REQUESTS)))
            while not self.stopping.is_set():
                records, now, answers = reader.poll(0.2), time.time(), []
                for topic, body in ((each.partition.topic, json.loads(each.value)) for each in records):
                    if topic == HOP:
                        self.hops.append(now - body["due"])
                    elif topic == Topic.LABEL_REQUESTS:
                        answers.append({"request_id": body["request_id"], "label": label_at(body["time"] + 0.1)})
                    elif body["label"] == "rattle":
                        self.rattles.setdefault((body["stream"], body["source"], round(body["start"])), now)
                if answers:
                    topics.send([Message(Topic.LABELS, None, json.dumps(each).encode()) for each in answers])


def percentiles(seconds):
    return "p50 {:.0f} ms, p99 {:.0f} ms".format(*1_000 * np.percentile(seconds, [50, 99])) if len(seconds) else "none"


def report(completed_at, listener):
    delays, missed = defaultdict(list), defaultdict(int)
    for (shape, source, start), at in completed_at.items():
        if start % CYCLE == FAULT_FROM and start > LIVE_START + CYCLE:
            if heard_at := listener.rattles.get((shape, source, start)):
                delays[shape].append(heard_at - at)
            else:
                missed[shape] += 1
    for shape in (each for each in SHAPES if each in {*delays, *missed}):
        print(f"{SHAPES[shape]}: {len(delays[shape])} faults, and {missed[shape]} without an event at their start")
        print(f"  after the first window: {percentiles(delays[shape])}")
        print(f"  after the second: {percentiles(np.array(delays[shape]) - WINDOW)}")
    print(f"A plain hop: {percentiles(listener.hops)}")


def versions(settings):
    with Ledger(settings) as ledger:
        return sum(row.stats.counts().model_version for row in ledger.streams())


def main(kafka: bool = False, shapes: str = ",".join(SHAPES), sources: int = 5, seconds: int = 132) -> None:
    """Each of the shapes has so many sources, and all send to one job at once."""
    chosen = shapes.split(",")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        given = {"home": str(folder / "home")}
        given |= {"bootstrap_servers": stack.enter_context(Kafka(folder / "kafka")).address} if kafka else {}
        streams = {shape: {"sensor": {"window": WINDOW}} for shape in chosen if shape in READINGS_A_MESSAGE}
        variables = {f"LABELSIEVE_{name.upper()}": value for name, value in given.items()}
        variables["LABELSIEVE_STREAMS"] = json.dumps(streams)
        topics = stack.enter_context(open_topics(settings := Settings(**given)))
        topics.create(Topic.READINGS)
        topics.create(HOP)
        teach(topics, chosen, folder, variables)
        planned, versions_before = schedule(chosen, sources, seconds), versions(settings)

        job, listener = Copy(["run"], variables, folder / "log"), Listener(settings)
        stack.callback(job.discard)
        listener.start()
        job.wait_until_running()
        completed_at = send_in_real_time(topics, planned)
        time.sleep(settings.batch_timeout if "samples" in chosen else WINDOW)
        listener.stopping.set()
        listener.join()
        job.check(None)
        report(completed_at, listener)
        fitted = versions(settings) - versions_before
        print(
            f"{fitted} versions were fitted meanwhile. The load was {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores."
        )


if __name__ == "__main__":
    typer.run(main)
