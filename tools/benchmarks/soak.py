"""Ten million samples through the embedded job, then idle: `python -m tools.benchmarks.soak [SAMPLES [BATCH]]`.

Each batch is sent once the last is scored, so that the run has as many commits as hours of a live job. Retention is set
low, so that every topic reaches it.
"""

import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from labelsieve import Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from tools.benchmarks.workload import UNCAPPED, Workload, in_background, live_vendor, run_job, scored

PAID_TABLES = ("requests", "labels", "features")


def megabytes_stored(home):
    """Of the topics' file, the ledger's file, and the ledger's record of paid labels."""
    with closing(sqlite3.connect(home / "ledger.db")) as database:
        paid = database.execute(
            "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE tbl_name IN (?, ?, ?)", PAID_TABLES
        ).fetchone()[0]
    return [size / 2**20 for size in ((home / "topics.db").stat().st_size, (home / "ledger.db").stat().st_size, paid)]


def mean_since(now, before):
    count = sum(now.counts) - sum(before.counts)
    return 1_000 * (now.total - before.total) / count if count else float("nan")


def stats_of(ledger):
    return ledger.streams()[-1].stats


def soak(settings, samples=10_000_000, batch=500):
    workload, memory = Workload(), []
    with (
        Ledger(settings, create=True) as ledger,
        open_topics(settings) as topics,
        live_vendor(settings, workload),
        in_background(run_job, settings, False) as child,
    ):
        job, before, resident = psutil.Process(child.pid), stats_of(ledger), []
        print("   samples  resident MB  score ms  refit ms  topics MB  ledger MB  of which paid labels")
        for first in range(0, samples, batch):
            while scored(ledger) < first:
                time.sleep(0.005)
            topics.send(workload.batch(first, batch))
            resident.append(job.memory_info().rss / 2**20)
            if (first + batch) % (samples // 10) == 0:
                now = stats_of(ledger)
                memory.append((sum(resident) / len(resident), max(resident)))
                step, refit = (
                    mean_since(now.intake.step_seconds, before.intake.step_seconds),
                    mean_since(now.training.fit_seconds, before.training.fit_seconds),
                )
                stored = "".join(f"{size:11.0f}" for size in megabytes_stored(settings.home))
                print(
                    f"{first + batch:10,}{memory[-1][0]:13.0f}{step:9.1f}{refit:10.0f}{stored}",
                    flush=True,
                )
                before, resident = now, []
    growth = memory[-1][0] / memory[4][0] - 1
    print(f"peak {max(peak for _, peak in memory):.0f} MB; second half {growth:+.1%}")


def idle(settings, seconds=60):
    """Restart the job and send it nothing.

    It first loads its state, and after `refit_after` it fits the soak's last answers. Only then is it idle.
    """
    with Ledger(settings) as ledger, in_background(run_job, settings, False) as child:
        job, fits = psutil.Process(child.pid), stats_of(ledger).training.fits
        time.sleep(20)
        for name, duration in (("settling", settings.refit_after), ("idle", seconds)):
            used, resident = sum(job.cpu_times()[:2]), job.memory_info().rss
            time.sleep(duration)
            share, grown = (sum(job.cpu_times()[:2]) - used) / duration, (job.memory_info().rss - resident) / 2**20
            fits_before, fits = fits, stats_of(ledger).training.fits
            print(
                f"{name} for {duration:.0f} s: {share:.1%} of a core; resident memory {grown:+.1f} MB;"
                f" fits: {fits - fits_before}"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = Settings(home=Path(scratch), rate=0.01, local_retention_mb=2, **UNCAPPED)
        soak(chosen, *map(int, sys.argv[1:]))
        idle(chosen)
