"""Events beside plain runs of the best guess: `python -m tools.benchmarks.events DATA_FOLDER`.

Feature tables get a tenth of the labels, and raw sets 100 answers. The plain rule takes runs of at least two rows.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from labelsieve.learning.events.quality import LabelledRecordings
from labelsieve.learning.events.tracker import events_of
from labelsieve.pipelines.replay.short_events import ShortEvents
from labelsieve.schemas.event_counts import EventCounts
from labelsieve.schemas.extraction import window_seconds
from tools.benchmarks import live, raw
from tools.benchmarks.labels import header, row

SETS = ("hapt", "salads50", "elec2", "pump_raw", "office_raw", "hapt_raw")
TEST_ROWS = 3_000


def seconds_of(samples):
    return window_seconds(samples["extractor"][0].as_py())


def plain_runs(sieve, samples, *, live):
    """Every row is made certain for the decoder, and too unsure to be an event alone."""
    table = pa.table(sieve.predict(samples, live=live)).drop_columns(["confidence"])
    same = {"confidence": 0.5, "odds": 100.0, "jump": 0.0, "seconds": float(seconds_of(samples)), "has_parent": False}
    for name, value in same.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return events_of([table], "", sieve.settings)


def decoded(sieve, samples, *, live):
    return sieve.events(samples, live=live)


def with_one_row(dataset, spliced):
    """Return the test samples and their labels, with only the first row of each spliced pair."""
    rows = np.arange(len(dataset.test))
    rows[spliced.events[:, 0]] += len(rows)
    labels = dataset.test_labels + spliced.labels
    return pa.concat_batches([dataset.test, spliced.samples]).take(rows), [labels[each] for each in rows]


def share_found(events, samples, labels, rows):
    """Return the percentage of the (events, rows) whose class has an event of at most twice their length over them."""
    events, times, sources = events.to_pylist(), np.asarray(samples["time"]), samples["source"].to_pylist()
    return 100 * np.mean(
        [
            any(
                (each["source"], each["label"]) == (sources[own[0]], labels[own[0]])
                and each["start"] <= times[own[-1]]
                and times[own[0]] + seconds_of(samples) <= each["end"] + 1e-6
                and each["samples"] <= 2 * len(own)
                for each in events
            )
            for own in rows
        ]
    )


def measures(method, sieve, dataset, spliced, *, live):
    test, labels = dataset.test, pa.array(dataset.test_labels, pa.string())
    truth = LabelledRecordings.of(test["source"], np.asarray(test["time"]), seconds_of(test), labels, 60)
    total = EventCounts.total(truth.quality(method(sieve, test, live=live)).by_class.values())
    short = [
        (spliced.samples, spliced.labels, spliced.events),
        (*with_one_row(dataset, spliced), spliced.events[:, :1]),
    ]
    found = [share_found(method(sieve, each[0], live=live), *each) for each in short]
    return 100 * total.f1, total.false_an_hour, *found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+", default=SETS)
    arguments = parser.parse_args()
    header("Set", "Decoded / plain runs", "F1", "False an hour", "Two rows found, %", "One row found, %")
    with threadpool_limits(1):
        for name in arguments.sets:
            folder, is_raw = arguments.folder / name, name in raw.WINDOWS
            dataset = raw.windows_of(folder, raw.WINDOWS[name]) if is_raw else live.shortened(folder, TEST_ROWS)
            runs = [
                (
                    raw.trained(dataset, seed) if is_raw else live.run(dataset, seed).sieve,
                    dataset,
                    ShortEvents.of(dataset.test, dataset.test_labels, seed),
                )
                for seed in range(arguments.seeds)
            ]
            for way in ("live", "whole file"):
                ours, plain = (
                    np.mean([measures(method, *each, live=way == "live") for each in runs], axis=0)
                    for method in (decoded, plain_runs)
                )
                row(name, way, *(f"{a:.1f} / {b:.1f}" for a, b in zip(ours, plain, strict=True)))


if __name__ == "__main__":
    main()
