"""Submits the job to Flink and stays with it until it is told to stop."""

import re
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.portable_runner import PortableRunner
from xxhash import xxh3_64_hexdigest

from ...connectors.java import free_port, jar_folder
from ...connectors.ledger.database import require_shared_ledger
from ...connectors.ledger.ledger import Ledger
from ...connectors.patience import STOPPING
from ...connectors.topics import open_topics
from ...schemas.errors import LabelsieveError, Outage
from ...schemas.settings import Settings
from ...transforms.read import Reading
from ...transforms.worker import WorkerHandle
from ..job import build
from .job_server import job_server
from .jvm import RUNNER, on_loopback
from .lanes import spread_lanes
from .rest import ENDED, Cluster, Failure
from .worker_pool import PORT, worker_pool

_STAGES = 3
"""Naming the lanes, reading, and stepping. Each subtask of each gets a Python process, and so a core, of its own."""
_POLL_SECONDS = 0.1
"""Flink passes records on only when a bundle ends."""
_CANCEL_SECONDS = 60
_NO_MASTER = ("[auto]", "[local]")
_NOT_FOR_US = ("job_endpoint", "flink_conf_dir", "flink_submit_uber_jar", "output_executable_path")


def check_shared(settings: Settings) -> None:
    if not settings.bootstrap_servers:
        raise LabelsieveError(
            "a job on Flink needs Kafka, as its workers cannot share local topics; give --bootstrap-servers"
        )
    require_shared_ledger(settings)


def run_on_flink(
    settings: Settings, beam_flags: Sequence[str], tell: Callable[[str], None], *, until_idle: bool = False
) -> None:
    """Without `--flink_master`, Flink and the workers run on this machine. Returns with the job cancelled."""
    given = PipelineOptions(list(beam_flags)).get_all_options()
    if refused := [name for name in _NOT_FOR_US if any(flag.startswith(f"--{name}") for flag in beam_flags)]:
        raise LabelsieveError(f"--{refused[0]} is not supported; name a cluster with --flink_master HOST:PORT")
    local = given["flink_master"] in _NO_MASTER
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings, create=True))
        open_topics(settings).close()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="labelsieve-flink-")))
        rest_port = free_port()
        cluster = stack.enter_context(closing(Cluster(f"127.0.0.1:{rest_port}" if local else given["flink_master"])))
        slots = 1 if local else cluster.slots()
        parallelism = given["parallelism"] if given["parallelism"] > 0 else 1
        if not local and parallelism > slots:
            raise LabelsieveError(f"--parallelism is {parallelism}, but Flink at {cluster.url} has {slots} slots")
        key_groups = max(given["max_parallelism"] if given["max_parallelism"] > 0 else 128, parallelism)

        if not (given["flink_job_server_jar"] or jar_folder(RUNNER).exists()):
            tell("Fetching Beam's Flink runner with Maven, once (170 MB).")
        config = on_loopback(folder, rest_port) if local else {}
        endpoint, java_options = stack.enter_context(job_server(folder, config, given["flink_job_server_jar"]))
        _check_flags(beam_flags, {*given, *java_options})
        name = _job_name(settings)
        defaults = {
            "job_name": name,
            "checkpointing_interval": 10_000,
            "max_bundle_time_mills": 20,
            "sdk_worker_parallelism": _STAGES * parallelism,
            "environment_type": "EXTERNAL",
            "environment_config": stack.enter_context(worker_pool(settings, 0)) if local else f"127.0.0.1:{PORT}",
            "sdk_location": "container",
        }
        fixed = {
            "job_endpoint": endpoint,
            "flink_master": "[local]" if local else cluster.url.partition("://")[2].rstrip("/"),
            "parallelism": parallelism,
            "max_parallelism": key_groups,
        }
        flags = [*_as_flags(defaults), *beam_flags, *_as_flags(fixed), "--streaming", "--no_save_main_session"]
        pipeline = beam.Pipeline(PortableRunner(), PipelineOptions(flags))
        reading = Reading(spread_lanes(parallelism, key_groups), _POLL_SECONDS)
        build(pipeline, WorkerHandle.without_secrets(settings), reading)

        name = given["job_name"] or name
        for earlier in [] if local else cluster.live_jobs(name):
            tell(f"Cancelling Flink job {earlier}, an earlier run of this job.")
            _cancel(cluster, earlier)
        if STOPPING.is_set():
            return
        started = time.time()
        job = _find_job(cluster, name, pipeline.run())
        # A cluster of our own ends with the job server.
        if not local:
            stack.callback(_cancel, cluster, job)
        tell(f"Flink at {cluster.url} runs job {job} with parallelism {parallelism}.")
        _watch(cluster, job, tell, lambda: until_idle and _caught_up(ledger, started), local=local)


def _job_name(settings: Settings) -> str:
    """The same for every run on the same topics."""
    return f"labelsieve-{xxh3_64_hexdigest(f'{settings.bootstrap_servers} {settings.topic_prefix}'.encode())[:8]}"


def _as_flags(options: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items()]


def _check_flags(flags: Sequence[str], known: Collection[str]) -> None:
    """Beam would drop an unknown flag, which may be a misspelt spending cap."""
    for flag in flags:
        if (named := re.match(r"--([^=]*)", flag)) and named[1] not in known:
            raise LabelsieveError(f"--{named[1]} is an option of neither labelsieve nor Beam's Flink runner")


def _find_job(cluster: Cluster, name: str, result: Any) -> str:
    while result.state not in ("FAILED", "DONE", "CANCELLED"):
        with suppress(Outage):
            if jobs := cluster.live_jobs(name):
                return jobs[0]
        time.sleep(0.2)
    try:
        result.wait_until_finish()
    except RuntimeError as error:
        raise LabelsieveError(f"Flink did not start the job: {error}") from None
    raise LabelsieveError("the job ended as it started; --checkpointing_interval must be above 0")


def _watch(cluster: Cluster, job: str, tell: Callable[[str], None], done: Callable[[], bool], *, local: bool) -> None:
    seen: set[int] = set()
    while not STOPPING.wait(1):
        try:
            state, failures = cluster.state(job), cluster.failures(job)
            if done():
                return
        except Outage as outage:
            if local and cluster.url in str(outage):
                raise LabelsieveError("Flink stopped") from None
            tell(f"Waiting: {outage}")
            STOPPING.wait(5)
            continue
        new: list[Failure] = [failure for moment, failure in failures.items() if moment not in seen]
        seen = set(failures)
        for failure in new:
            if failure.lasting:
                raise LabelsieveError(failure.cause)
            tell(f"Flink restarts the job after: {failure.cause}")
        if state == "FAILED":
            raise LabelsieveError(f"Flink gave up on job {job}")
        if state in ENDED:
            tell(f"Flink job {job} was stopped from elsewhere.")
            STOPPING.set()


def _caught_up(ledger: Ledger, since: float) -> bool:
    lag, read_at = ledger.lag()
    return (read_at or 0) > since and not any(lag.values())


def _cancel(cluster: Cluster, job: str) -> None:
    deadline = time.monotonic() + _CANCEL_SECONDS
    try:
        if cluster.state(job) not in ENDED:
            cluster.cancel(job)
        while cluster.state(job) not in ENDED and time.monotonic() < deadline:
            time.sleep(0.2)
    except Outage as outage:
        raise LabelsieveError(f"Flink job {job} may still be running: {outage}") from None
