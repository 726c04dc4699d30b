"""Status, the exporter and the report on a million answers, beside a small job: `python -m tools.benchmarks.operators`.

Times are of whole commands, start-up included. The large ledger is the small one with rows added by SQL.
"""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx

from labelsieve.labeling.stats import StreamStats
from labelsieve.labeling.stats.classes import ClassEntry, ClassTable

ANSWERS = 1_000_000
VERSIONS = DEAD_LETTERS = 10_000
REPEATS = 3
COMMAND = [sys.executable, "-m", "labelsieve.cli"]

_COUNT = "WITH RECURSIVE n(i) AS (SELECT :first UNION ALL SELECT i + 1 FROM n WHERE i + 1 < :end) "
# One request every 30 s for a year, in 20 classes, of which a tenth are audits and a seventh were mispredicted.
_REQUESTS = """INSERT INTO requests (stream, number, key, sample_id, task, reason, requested_at, due_at, votes_wanted,
        predicted, status, label)
    SELECT :stream, i, random(), 'sample-' || i, 'default', iif(i % 10, 'informative', 'audit'), :now + 30 * i,
        :now + 30 * i + 604800, 1, iif(random() % 7, i / 3 % 20, abs(random() % 20)), 'answered', i / 3 % 20 FROM n"""
_LABELS = """INSERT INTO labels (stream, key, sample_id, task, seen_at, label, origin, annotator, votes, labelled_at,
        revision, history)
    SELECT stream, key, sample_id, task, 10 * number, label, 'bought', 'annotator ' || (number % 40), 1,
        requested_at + 600, 1, json_array(json_array(0, label, 'annotator ' || (number % 40),
            json_array(requested_at + 600, number), requested_at + 600, 0, NULL, json_array(), NULL))
    FROM requests WHERE number >= :first"""
_FEATURES = """INSERT INTO features SELECT stream, key, '', 64, '{"own":64}', zeroblob(256)
    FROM requests WHERE number >= :first"""
_VERSIONS = """INSERT INTO versions SELECT :stream, i, json_set(note, '$.version', i), NULL
    FROM n, versions WHERE version = 1"""
_LETTERS = """INSERT INTO dead_letters (stream, reason, created_at, letter) SELECT :stream, 'wrong_width', :now,
    json_object('stream', :stream, 'reason', 'wrong_width', 'detail', 'too wide', 'payload', hex(zeroblob(500)))
    FROM n"""


def enlarge(ledger, answers):
    with closing(sqlite3.connect(ledger)) as database, database:
        stream, stored = database.execute("SELECT name, stats FROM streams WHERE name != ''").fetchone()
        stats = StreamStats.model_validate_json(stored)
        shared = {"stream": stream, "now": time.time()}
        for insert in (_REQUESTS, _LABELS, _FEATURES):
            database.execute(_COUNT + insert, shared | {"first": stats.requests.requested, "end": answers})
        if (newest := stats.training.model_version) < VERSIONS:
            database.execute(_COUNT + _VERSIONS, shared | {"first": newest + 1, "end": VERSIONS + 1})
            database.execute(_COUNT + _LETTERS, shared | {"first": 0, "end": DEAD_LETTERS})
        stats.purchases = stats.purchases.model_copy(update={"spent": answers})
        stats.intake = stats.intake.model_copy(update={"samples": 10 * answers})
        statuses = stats.requests.statuses | {"answered": answers}
        stats.requests = stats.requests.model_copy(update={"answers": answers, "statuses": statuses})
        stats.training = stats.training.model_copy(update={"model_version": VERSIONS})
        stats.dead_letters = {"wrong_width": DEAD_LETTERS}
        entries = tuple(ClassEntry(((0, f"class {each}"),)) for each in range(20))
        counts = dict.fromkeys(range(20), answers // 20)
        stats.classes = {"default": ClassTable(entries=entries, labels=answers, counts=counts, multi_label=False)}
        database.execute("UPDATE streams SET stats = ? WHERE name = ?", [stats.model_dump_json(), stream])


def median_seconds(action):
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def run(folder, *arguments):
    return subprocess.check_output([*COMMAND, *arguments], cwd=folder)


def scrape_seconds(folder):
    with subprocess.Popen(
        [*COMMAND, "metrics", "--port", "0"], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with httpx.Client(trust_env=False) as client:
                return median_seconds(lambda: client.get(url).raise_for_status())
        finally:
            server.terminate()


def measure(folder):
    commands = ("--version", "status", "metrics --once", "report")
    seconds = {each: median_seconds(lambda each=each: run(folder, *each.split())) for each in commands}
    return seconds | {"one scrape": scrape_seconds(folder)}


def export_cost(folder):
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    child = subprocess.Popen([*COMMAND, "labels", "export", "labels.parquet"], cwd=folder)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    if status:
        sys.exit("The export failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1_024


def main():
    with tempfile.TemporaryDirectory() as folder:
        print("Running the demo, for a small ledger", file=sys.stderr)
        run(folder, "demo")
        small = measure(folder)
        print(f"Adding rows up to {ANSWERS:,} answers", file=sys.stderr)
        for answers in (ANSWERS // 4, ANSWERS):
            enlarge(Path(folder) / ".labelsieve" / "ledger.db", answers)
            print("labels export of {:,}: {:.1f} s, peak {:.0f} MB".format(answers, *export_cost(folder)))
        [stream] = json.loads(run(folder, "status", "--json"))["streams"].values()
        large = measure(folder)
    print(f"{'median seconds':16}{'demo':>8}{stream['answered']:>12,} answers{'ratio':>8}")
    for name, seconds in large.items():
        print(f"{name:16}{small[name]:8.3f}{seconds:20.3f}{seconds / small[name]:8.1f}")


if __name__ == "__main__":
    main()
