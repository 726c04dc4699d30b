"""Submits the job to Flink and stays with it until it is told to stop."""

import re
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.portable_runner import PortableRunner
from xxhash import xxh3_64_hexdigest

from ...ledger.database.connections import require_shared_ledger
from ...ledger.ledger import Ledger
from ...messaging.retry import STOPPING
from ...messaging.topics import open_topics
from ...schemas.errors import LabelsieveError, Outage
from ...schemas.partition import Partition
from ...schemas.records import Topic
from ...schemas.settings import Settings
from ...transforms.read import Reading
from ...transforms.worker import WorkerHandle
from ..streaming import build, divide_streams
from .java import class_path, free_port, jar_folder
from .job_server import job_server
from .jvm import FLINK_VERSIONS, runner_for
from .placement import KEY_GROUPS, slot_names
from .rest import ENDED, Cluster
from .worker_pool import PORT, worker_pool

_STAGES = 3
"""Naming the readers, reading, and the rest. Each subtask of each gets a Python process, and so a core, of its own."""
_POLL_SECONDS = 0.1
"""Flink holds a bundle's records in its heap, and passes them on only when the bundle ends."""
_DEFAULTS: dict[str, object] = {
    # Without checkpoints, Beam ends an endless source at once.
    "checkpointing_interval": 10_000,
    "max_bundle_time_mills": 100,
    "environment_type": "EXTERNAL",
    "sdk_location": "container",
}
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
    local, jar = given["flink_master"] in _NO_MASTER, given["flink_job_server_jar"]
    name, parallelism = given["job_name"] or _job_name(settings), max(given["parallelism"], 1)
    key_groups = max(given["max_parallelism"] if given["max_parallelism"] > 0 else KEY_GROUPS, parallelism)
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings, create=True))
        with open_topics(settings, ledger) as topics:
            inputs = topics.partitions(Topic.SAMPLES, Topic.LABELS)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="labelsieve-flink-")))
        rest_port = free_port()
        cluster = stack.enter_context(closing(Cluster(f"127.0.0.1:{rest_port}" if local else given["flink_master"])))
        if not local and parallelism > (slots := cluster.slots()):
            tell(f"Flink has {slots} slots, so the job will wait until it has {parallelism}.")
        jars = jar or _runner_jars(_own_version(beam_flags, given) if local else cluster.version(), tell)
        endpoint, known = stack.enter_context(job_server(folder, rest_port if local else None, jars))
        _check_flags(beam_flags, {*given, *known})
        defaults = _DEFAULTS | {
            "sdk_worker_parallelism": _STAGES * parallelism,
            "environment_config": stack.enter_context(worker_pool(settings, 0)) if local else f"127.0.0.1:{PORT}",
        }
        fixed = {
            "job_name": name,
            "job_endpoint": endpoint,
            "flink_master": "[local]" if local else cluster.url.partition("://")[2].rstrip("/"),
            "parallelism": parallelism,
            "max_parallelism": key_groups,
        }
        flags = [*_as_flags(defaults), *beam_flags, *_as_flags(fixed), "--streaming", "--no_save_main_session"]
        pipeline = beam.Pipeline(PortableRunner(), PipelineOptions(flags))
        worker = WorkerHandle.without_secrets(settings, slot_names(parallelism, key_groups))
        build(pipeline, worker, Reading(_POLL_SECONDS))
        if STOPPING.is_set():
            return

        for earlier in [] if local else cluster.live_jobs(name):
            tell(f"Cancelling Flink job {earlier}, an earlier run of this job.")
            _cancel(cluster, earlier)
        divide_streams(ledger, parallelism)
        started, result = time.time(), pipeline.run()
        job = _find_job(cluster, name, result)
        stack.callback(_note_stop, ledger, inputs)
        # A cluster of our own ends with the job server.
        if not local:
            stack.callback(_cancel, cluster, job)
        tell(f"Flink at {cluster.url} runs job {job} with parallelism {parallelism}.")
        told: set[int] = set()
        while not STOPPING.wait(1):
            try:
                if _has_ended(cluster, job, told, tell) or (until_idle and _caught_up(ledger, started)):
                    return
            except Outage as outage:
                if local and not _is_running(result):
                    raise LabelsieveError("Flink gave up on the job, or its process ended") from None
                tell(f"Waiting: {outage}")
                STOPPING.wait(5)


def _own_version(beam_flags: Sequence[str], given: dict[str, Any]) -> str:
    """Beam's default for the flag is its newest, and would change with each release."""
    is_named = any(flag.startswith("--flink_version") for flag in beam_flags)
    return str(given["flink_version"]) if is_named else FLINK_VERSIONS[0]


def _runner_jars(flink_version: str, tell: Callable[[str], None]) -> str:
    if not jar_folder(runner := runner_for(flink_version)).exists():
        tell(f"Fetching Beam's runner for Flink {flink_version} with Maven, once (170 MB).")
    return class_path(runner)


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


def _is_running(result: Any) -> bool:
    try:
        return result.state not in ("FAILED", "DONE", "CANCELLED")
    except grpc.RpcError:
        return False


def _find_job(cluster: Cluster, name: str, result: Any) -> str:
    while _is_running(result):
        with suppress(Outage):
            if jobs := cluster.live_jobs(name):
                return jobs[0]
        time.sleep(0.2)
    try:
        result.wait_until_finish()
    except (RuntimeError, grpc.RpcError) as error:
        raise LabelsieveError(f"Flink did not start the job: {error}") from None
    raise LabelsieveError("the job ended as it started; --checkpointing_interval must be above 0")


def _has_ended(cluster: Cluster, job: str, told: set[int], tell: Callable[[str], None]) -> bool:
    """Tells of the failures that are not yet in `told`, and raises one that no restart can mend."""
    state = cluster.state(job)
    for moment, failure in sorted(cluster.failures(job).items(), reverse=state == "FAILED"):
        if failure.lasting or state == "FAILED":
            raise LabelsieveError(failure.cause)
        if moment not in told:
            told.add(moment)
            tell(f"Flink restarts the job after: {failure.cause}")
    if state == "FAILED":
        raise LabelsieveError(f"Flink gave up on job {job}")
    if state in ENDED:
        tell(f"Flink job {job} was stopped from elsewhere.")
        STOPPING.set()
    return state in ENDED


def _caught_up(ledger: Ledger, since: float) -> bool:
    lag, read_at = ledger.lag()
    return (read_at or 0) > since and not any(lag.values())


def _note_stop(ledger: Ledger, inputs: list[Partition]) -> None:
    with suppress(Outage):
        ledger.note_stop(inputs)


def _cancel(cluster: Cluster, job: str) -> None:
    deadline = time.monotonic() + _CANCEL_SECONDS
    try:
        if cluster.state(job) not in ENDED:
            cluster.cancel(job)
        while cluster.state(job) not in ENDED and time.monotonic() < deadline:
            time.sleep(0.2)
    except Outage as outage:
        raise LabelsieveError(f"Flink job {job} may still be running: {outage}") from None
