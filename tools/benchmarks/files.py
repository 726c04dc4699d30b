"""`publish` and `predict`, in processor time beside Arrow's bare read: `python -m tools.benchmarks.files [WORD...]`.

Words such as `narrow`, `jsonl`, `start`, `python` or `events` pick shapes, formats and parts.
Imports count only under `start`.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, json, parquet
from pydantic_core import to_json
from threadpoolctl import threadpool_limits

from labelsieve import Predictor, Publisher, Sieve
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.learning.data.storage import pack
from tools.benchmarks.commands import labelsieve
from tools.benchmarks.workload import Workload

CELLS, SMALL, HELD, REPEATS = 6_000_000, 1_000, 1_000_000, 3
WIDTHS = {"narrow": 10, "medium": 64, "wide": 128, "widest": 4_096, "mixed": 8, "vectors": 128}
READS = {
    "csv": partial(csv.read_csv, read_options=csv.ReadOptions(use_threads=False)),
    "jsonl": partial(json.read_json, read_options=json.ReadOptions(use_threads=False)),
    "parquet": partial(parquet.read_table, use_threads=False),
}


def table_of(shape, rows):
    """`narrow` and `widest` have no ids, so the reader makes them."""
    workload, numbers = Workload(WIDTHS[shape]), np.arange(rows)
    values = workload.features(0, rows).astype(float).round(5)
    columns = {} if shape in ("narrow", "widest") else {"id": np.char.add("part-", numbers.astype(str))}
    if shape == "vectors":
        return pa.table(columns | {"features": pa.FixedSizeListArray.from_arrays(values.ravel(), workload.width)})
    if shape == "mixed":
        columns |= {
            "source": np.char.add("press-", (numbers % 20).astype(str)),
            "time": (np.datetime64("2025-03-14T09:00:00") + numbers).astype(str),
            "label": np.char.add("class-", workload.labels(numbers).astype(str)),
            "material": np.array(["steel", "cast iron", "brass"])[numbers % 3],
            "shift": np.array(["early", "late", "night", "weekend"])[numbers // 500 % 4],
        }
    return pa.table(columns | {f"f{place}": column for place, column in enumerate(values.T)})


def write(table, path):
    if path.suffix == ".jsonl":
        with path.open("wb") as file:
            file.writelines(to_json(row) + b"\n" for batch in table.to_batches(100) for row in batch.to_pylist())
    elif path.suffix == ".csv":
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    else:
        parquet.write_table(table, path)
    return path


def trained(shape, scratch):
    samples = next(read_tables(write(table_of(shape, 200), scratch / "train.parquet")))
    sieve, labels = Sieve(rate=1), Workload().labels(np.arange(len(samples))).tolist()
    sieve.ask(samples.select([name for name in samples.column_names if name != "label"]))
    sieve.answer(dict(zip(samples["id"].to_pylist(), labels, strict=True)))
    (scratch / f"{shape}.npz").write_bytes(pack(sieve.model))
    return sieve.model


def least(call, clock=time.process_time, repeats=REPEATS):
    seconds = []
    for _ in range(repeats):
        started = clock()
        call()
        seconds.append(clock() - started)
    return min(seconds)


def commands_for(shape, path):
    """`predict` writes the format that it reads."""
    return {
        "publish": ["publish", path, "--stream", "s"],
        "predict": ["predict", path, "--model", path.with_name(f"{shape}.npz"), "--out", path.with_stem("out")],
    }


def in_new_home(arguments):
    with tempfile.TemporaryDirectory() as home:
        labelsieve(home, *arguments)


def large_files(scratch, shapes, formats):
    print("| Shape | Format | Rows | Arrow's read | `publish` | `predict` |\n| --- | --- | --- | --- | --- | --- |")
    for shape in shapes:
        table = table_of(shape, CELLS // WIDTHS[shape])
        trained(shape, scratch)
        for kind in (each for each in formats if (shape, each) != ("vectors", "csv")):
            path = write(table, scratch / f"{shape}.{kind}")
            floor = least(partial(READS[kind], path))
            ratios = [least(partial(in_new_home, each)) / floor for each in commands_for(shape, path).values()]
            print(f"| {shape} | {kind} | {len(table):,} | {floor:.2f} s | {ratios[0]:.1f} × | {ratios[1]:.1f} × |")
            path.unlink()


def start(scratch):
    def wall(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return least(partial(subprocess.run, command, check=True, capture_output=True), time.perf_counter)

    trained("mixed", scratch)
    path = write(table_of("mixed", SMALL), scratch / "small.csv")
    floor = wall("-c", f"import numpy, pyarrow.csv; pyarrow.csv.read_csv({str(path)!r})")
    for name, arguments in commands_for("mixed", path).items():
        seconds = wall("-m", "labelsieve.cli", *arguments, "--home", scratch / "home")
        print(f"{name}, {SMALL:,} rows: {seconds:.2f} s on the clock, {seconds / floor:.1f} × a script that reads them")


def python(scratch):
    predictor = Predictor(trained("vectors", scratch))
    for rows in (1, 100, 50_000):
        array = Workload().features(0, rows)
        forms = {"an array": array, "dicts": [{"id": str(n), "features": row} for n, row in enumerate(array.tolist())]}
        for form, data in forms.items():
            with Publisher("s", home=tempfile.mkdtemp(dir=scratch)) as publisher:
                sent, predicted = (
                    1_000 * least(partial(call, data), repeats=REPEATS if rows > SMALL else 100)
                    for call in (publisher.publish, predictor.predict)
                )
            print(f"{rows:,} rows as {form}: Publisher.publish {sent:.2f} ms, Predictor.predict {predicted:.2f} ms")


def events(scratch):
    """The record of the samples that a job holds, beside the predictions of the same rows in a file."""
    table, home = table_of("mixed", HELD), scratch / "job"
    labelsieve(home, "publish", write(table[:SMALL], scratch / "first.parquet"), "--stream", "s", "--with-labels")
    labelsieve(home, "publish", write(table[SMALL:], scratch / "rest.parquet"), "--stream", "s")
    labelsieve(home, "run", "--until-idle")
    path, out = write(table, scratch / "all.parquet"), scratch / "out.parquet"
    for arguments in (["predict", path], ["events"]):
        seconds = least(partial(labelsieve, home, *arguments, "--out", out))
        print(
            f"{arguments[0]}, {HELD:,} samples: {seconds:.1f} s, {parquet.read_metadata(out).num_rows:,} rows written"
        )


def main(words):
    shapes, formats = ([name for name in names if name in words] for names in (WIDTHS, READS))
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        if shapes or formats or not words:
            large_files(Path(scratch), shapes or WIDTHS, formats or READS)
        for part in (start, python, events):
            if part.__name__ in words or not words:
                part(Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:])
