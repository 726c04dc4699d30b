"""Real sets through the commands, with the job running live: `python -m tools.benchmarks.commands DATASET...`.

Train rows are published in 20 files. After each, the open requests are exported, filled in and imported.
Then the stream is paused, and the job's own predictions for the test rows are scored.
"""

import csv
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from typer.testing import CliRunner

from labelsieve import Settings
from labelsieve.cli.main import app
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.outputs import rows_of
from labelsieve.schemas.records import Topic

BATCHES = 20


def labelsieve(home, *arguments):
    CliRunner().invoke(app, [*map(str, arguments), "--home", str(home)], catch_exceptions=False)


def wait_until(ledger, condition):
    deadline = time.monotonic() + 120
    while not condition(stats := ledger.streams()[-1].stats.counts()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the job is stuck at {stats}")
        time.sleep(0.02)
    return stats


def publish(home, ledger, rows):
    wanted = ledger.streams()[-1].stats.intake.samples + len(rows)
    pq.write_table(rows, home / "batch.parquet")
    labelsieve(home, "publish", home / "batch.parquet", "--stream", "s", "--batch-size", len(rows))
    return wait_until(ledger, lambda stats: stats.samples == wanted)


def answer(home, truth):
    labelsieve(home, "requests", "export", home / "todo.csv")
    with (home / "todo.csv").open(encoding="utf-8-sig") as todo, (home / "done.csv").open("w") as done:
        answers = [(row["request_id"], truth[row["sample_id"]]) for row in csv.DictReader(todo)]
        csv.writer(done).writerows([("request_id", "label"), *answers])
    labelsieve(home, "answers", "import", home / "done.csv")


def run(table, strategy, home):
    truth = dict(zip(table["id"].to_pylist(), table["label"].to_pylist(), strict=True))
    train, test = (table.filter(pc.equal(table["split"], split)) for split in ("train", "test"))
    (home / "job.toml").write_text("max_open = 1000\nmax_per_day = 100000\nrefit_after = 0\n")
    flags = ["--home", home, "--strategy", strategy, "--config", home / "job.toml"]
    settings = Settings(home=home)
    with Ledger(settings, create=True) as ledger, open_topics(settings) as topics:
        job = subprocess.Popen([sys.executable, "-m", "labelsieve.cli", "run", *flags], stderr=subprocess.DEVNULL)
        try:
            for rows in np.array_split(np.arange(len(train)), BATCHES):
                if publish(home, ledger, train.take(rows)).pending:
                    answer(home, truth)
                    wait_until(ledger, lambda stats: not stats.pending and not stats.unfitted)
            labelsieve(home, "pause")
            bought = publish(home, ledger, test).spent
        finally:
            job.terminate()
            job.wait()
        right = defaultdict(list)
        for row in [row for record in topics.read(Topic.PREDICTIONS) for row in rows_of(record.value)][len(train) :]:
            right[row["task"]].append(row["label"] == truth[row["id"]])
    return f"{bought:,} ({bought / len(train):.0%}) | {100 * np.mean([np.mean(each) for each in right.values()]):.1f}"


if __name__ == "__main__":
    print("| Set | Strategy | Labels bought | Accuracy |\n| --- | --- | --- | --- |")
    for folder in map(Path, sys.argv[1:]):
        for name in ("sfm", "typicality"):
            with tempfile.TemporaryDirectory() as scratch:
                figures = run(pa.concat_tables(read_tables(folder)), name, Path(scratch))
            print(f"| {folder.name} | {name} | {figures} |", flush=True)
