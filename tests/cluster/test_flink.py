"""The live loop on real Flink at parallelism 2, with real Kafka and PostgreSQL, as `make flink` starts them."""

import re
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from labelsieve.pipelines.flink.rest import Cluster
from labelsieve.schemas.records import Topic
from tests.support.command import labelsieve, wait_for
from tests.support.data import blobs
from tests.support.servers import (
    assert_all_on_loopback,
    drop_records,
    environment,
    family,
    in_background,
    listening_hosts,
    running,
)
from tools.benchmarks.faults.clients import Messages, Producer, Vendor, read_topics
from tools.benchmarks.faults.verifier import verify
from tools.servers.flink import Flink, Workers

pytestmark = [pytest.mark.flink, pytest.mark.kafka, pytest.mark.postgres, pytest.mark.slow, pytest.mark.timeout(900)]
CAPS = {"rate": 0.1, "max_labels": 10**6, "max_per_day": 10**6}
WAIT_SECONDS = 240


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    with running(Flink(tmp_path_factory.mktemp("flink"))) as cluster:
        yield cluster


class Site:
    """One job's topics, ledger and workers on the shared servers."""

    def __init__(self, flink, job, env, workers, log):
        self.job, self.env, self.workers, self.log = job, env, workers, log
        self.flags = [*flink.flags, *workers.flags, "--checkpointing_interval=2000"]
        self.place = job.settings.bootstrap_servers, job.settings.topic_prefix
        self.rest = Cluster(flink.address)

    @contextmanager
    def run(self, *flags):
        """Yields the command's process and Flink's id for the job."""
        with in_background(self.log, "run", *self.flags, *flags, env=self.env) as process:
            yield process, submitted(process, self.log)

    def wait_for_progress(self):
        """Until every stream has taken samples and fitted a model since now."""

        def counts():
            assert "error:" not in self.log.read_text()
            return {
                row.name: (row.stats.intake.samples, row.stats.controls.serving)
                for row in self.job.ledger.streams()[1:]
            }

        before = dict.fromkeys("abcd", (0, 0)) | counts()
        wait_for(
            lambda: all(
                samples > before[name][0] and version > before[name][1]
                for name, (samples, version) in (before | counts()).items()
            ),
            WAIT_SECONDS,
            "progress in every stream",
        )

    def wait_until_all_is_committed(self):
        partitions = self.job.topics.partitions(Topic.SAMPLES, Topic.LABELS)
        wait_for(
            lambda: self.job.ledger.committed_offsets(partitions) == self.job.topics.ends(partitions),
            WAIT_SECONDS,
            "the committed offsets",
        )


@pytest.fixture
def site(flink, make_job, on_kafka, on_postgres, tmp_path):
    job = make_job(**on_kafka, **on_postgres)
    env = environment(batch_timeout=2, refit_after=2, max_open=10**6, **CAPS, **on_kafka, **on_postgres)
    with running(Workers(tmp_path / "workers", environment(**on_postgres))) as workers:
        made = Site(flink, job, env, workers, tmp_path / "run.log")
        with closing(made.rest):
            yield made


def submitted(process, log):
    wait_for(lambda: "runs job" in log.read_text() or process.poll() is not None, WAIT_SECONDS, "the submission")
    return re.search(r"runs job (\w+)", log.read_text())[1]


def test_the_promises_hold_through_a_killed_worker_an_old_savepoint_and_a_fresh_start(site, flink, postgres, tmp_path):
    rest = site.rest
    with Vendor(*site.place, delay=1) as vendor, Producer(*site.place, Messages(list("abcd"), 0), 0.5) as producer:
        with site.run() as (process, job):
            site.wait_for_progress()

            def records_read():
                """By each subtask of the stage that reads, and of the one that scores."""
                stages = [
                    rest.ask(f"/jobs/{job}/vertices/{v['id']}") for v in rest.ask(f"/jobs/{job}")["vertices"][-2:]
                ]
                return [subtask["metrics"]["read-records"] for stage in stages for subtask in stage["subtasks"]]

            wait_for(lambda: all(records_read()), what="work on every subtask")
            assert records_read()[:2] == [1, 1]

            trigger = rest.ask(f"/jobs/{job}/savepoints", "POST", json={"target-directory": f"file://{tmp_path}"})
            saved = wait_for(lambda: rest.ask(f"/jobs/{job}/savepoints/{trigger['request-id']}").get("operation"))
            site.wait_for_progress()

            # Only the workers that read or score have connections to the ledger.
            busy = [
                each
                for each in family(site.workers.process)
                if any(link.raddr and link.raddr.port == postgres.port for link in each.net_connections())
            ]
            assert len(busy) == 4
            busy[-1].kill()
            wait_for(lambda: rest.ask(f"/jobs/{job}/checkpoints")["counts"]["restored"], WAIT_SECONDS, "the restart")
            site.wait_for_progress()
            assert "Flink restarts the job after" in site.log.read_text()
        assert (process.returncode, rest.state(job)) == (0, "CANCELED")

        # The ledger has moved on since the savepoint, which also holds more readers than are asked for now.
        with site.run(f"--savepoint_path={saved['location']}", "--parallelism=1") as (process, job):
            site.wait_for_progress()
            assert rest.ask(f"/jobs/{job}/checkpoints")["latest"]["restored"]["external_path"] == saved["location"]
            partitions = site.job.topics.partitions(Topic.SAMPLES)
            ends = site.job.topics.ends(partitions)
            wait_for(
                lambda: all(at >= ends[each] for each, at in site.job.ledger.committed_offsets(partitions).items()),
                WAIT_SECONDS,
            )
            process.kill()
        assert rest.state(job) == "RUNNING"

        with site.run() as (process, fresh):
            assert rest.state(job) == "CANCELED"
            site.wait_for_progress()
            assert rest.ask(f"/jobs/{fresh}/checkpoints")["counts"]["restored"] == 0
            producer.finish()
            site.wait_until_all_is_committed()
            vendor.finish()
            site.wait_until_all_is_committed()
            # Flink alone has done all the work: nothing else is run before the verdict.
            wait_for(lambda: not verify(read_topics(*site.place), site.env["LABELSIEVE_LEDGER"], **CAPS).broken, 90)
            assert postgres.password not in str(rest.ask(f"/jobs/{fresh}/config"))
            stored = [path for folder in (flink.folder, tmp_path) for path in folder.rglob("*") if path.is_file()]
            assert len(stored) > 5
            for path in stored:
                with suppress(FileNotFoundError):
                    assert postgres.password.encode() not in path.read_bytes(), path


def test_a_retention_gap_stops_the_job_on_flink(site):
    site.job.run()
    site.job.send(Topic.SAMPLES, *[b"dropped"] * 40)
    ends = site.job.topics.ends(site.job.topics.partitions(Topic.SAMPLES))
    fullest = max(ends, key=ends.get)
    drop_records(site.job.settings, Topic.SAMPLES, 2, fullest.number)
    with site.run() as (process, job):
        assert process.wait(WAIT_SECONDS) == 1
    assert site.log.read_text().splitlines()[-1] == (
        f"error: retention dropped offsets 0 to 1 of samples partition {fullest.number} before the job handled them;"
        " `labelsieve accept-gap` goes on without them"
    )
    assert site.rest.state(job) == "CANCELED"


def test_a_misspelt_cap_is_not_taken_for_one_of_beams_flags(site):
    done = labelsieve("run", *site.flags, "--max-label=5", env=site.env, check=False)
    assert done.returncode == 1
    assert "--max-label is an option of neither" in done.stderr


@pytest.mark.usefixtures("flink")
def test_without_a_cluster_flink_runs_on_loopback_until_idle(make_job, on_kafka, on_postgres, tmp_path):
    job = make_job(**on_kafka, **on_postgres)
    job.publish(blobs(100)[0])
    env = environment(rate=0.1, batch_timeout=600, **on_kafka, **on_postgres)
    flags = ("--runner", "FlinkRunner", "--parallelism", 2, "--until-idle")
    with in_background(tmp_path / "log", "run", *flags, env=env) as process:
        submitted(process, tmp_path / "log")
        # Beam opens its ports as the workers start.
        wait_for(lambda: len(listening_hosts(family(process))) > 10, WAIT_SECONDS, "Beam's ports")
        started = family(process)
        assert_all_on_loopback(started)
        assert process.wait(WAIT_SECONDS) == 0
    assert (len(job.predictions), len(job.requests)) == (100, 10)
    assert psutil.wait_procs(started, 30)[1] == []
