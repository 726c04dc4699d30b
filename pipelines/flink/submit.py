"""Submits the job to Flink and stays with it until it is told to stop."""

import re
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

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
    """Refuse local topics or a local ledger, which Flink's workers could not share."""
    if not settings.bootstrap_servers:
        raise LabelsieveError(
            "a job on Flink needs Kafka, as its workers cannot share local topics; give --bootstrap-servers"
        )
    require_shared_ledger(settings)


@dataclass(frozen=True)
class _Options:
    """What the user's Beam flags ask for. `master` is None if Flink is to run on this machine."""

    flags: Sequence[str]
    names_known_to_python: Collection[str]
    master: str | None
    local_version: str
    job_server_jar: str | None
    job_name: str
    parallelism: int
    key_groups: int

    @classmethod
    def of(cls, flags: Sequence[str], settings: Settings) -> Self:
        values = PipelineOptions(list(flags)).get_all_options()
        if refused := [name for name in _NOT_FOR_US if _has_flag(flags, name)]:
            raise LabelsieveError(f"--{refused[0]} is not supported; name a cluster with --flink_master HOST:PORT")
        parallelism = max(values["parallelism"], 1)
        key_groups = values["max_parallelism"] if values["max_parallelism"] > 0 else KEY_GROUPS
        return cls(
            flags=flags,
            names_known_to_python=values.keys(),
            master=None if values["flink_master"] in _NO_MASTER else values["flink_master"],
            # Beam's default is its newest version, and would change with each release.
            local_version=str(values["flink_version"]) if _has_flag(flags, "flink_version") else FLINK_VERSIONS[0],
            job_server_jar=values["flink_job_server_jar"],
            job_name=values["job_name"] or _job_name(settings),
            parallelism=parallelism,
            key_groups=max(key_groups, parallelism),
        )

    @property
    def is_local(self) -> bool:
        return self.master is None


def run_on_flink(
    settings: Settings, beam_flags: Sequence[str], tell: Callable[[str], None], *, until_idle: bool = False
) -> None:
    """Run the job on Flink until STOPPING is set, or `until_idle`, and then cancel it.

    Without `--flink_master`, Flink and the workers run on this machine. `tell` gets lines for the user.
    """
    options = _Options.of(beam_flags, settings)
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings, create=True))
        with open_topics(settings, ledger) as topics:
            inputs = topics.partitions(Topic.SAMPLES, Topic.LABELS)
        cluster, endpoint = _start_job_server(stack, options, tell)
        workers = stack.enter_context(worker_pool(settings, 0)) if options.is_local else f"127.0.0.1:{PORT}"
        pipeline = _pipeline(settings, options, cluster, endpoint, workers)
        if STOPPING.is_set():
            return

        if not options.is_local:
            for earlier in cluster.live_jobs(options.job_name):
                tell(f"Cancelling Flink job {earlier}, an earlier run of this job.")
                _cancel(cluster, earlier)
        divide_streams(ledger, options.parallelism)
        started, result = time.time(), pipeline.run()
        job = _find_job(cluster, options.job_name, result)
        stack.callback(_note_stop, ledger, inputs)
        # A cluster of our own ends with the job server.
        if not options.is_local:
            stack.callback(_cancel, cluster, job)
        tell(f"Flink at {cluster.url} runs job {job} with parallelism {options.parallelism}.")
        _watch(
            cluster,
            job,
            tell,
            is_done=lambda: until_idle and _caught_up(ledger, started),
            is_lost=lambda: options.is_local and not _is_running(result),
        )


def _start_job_server(stack: ExitStack, options: _Options, tell: Callable[[str], None]) -> tuple[Cluster, str]:
    """Start Beam's job server for the cluster's version of Flink, and return the cluster and the server's address."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="labelsieve-flink-")))
    local_port = free_port() if options.is_local else None
    address = f"127.0.0.1:{local_port}" if options.master is None else options.master
    cluster = stack.enter_context(closing(Cluster(address)))
    if not options.is_local:
        slots = cluster.slots()
        if options.parallelism > slots:
            tell(f"Flink has {slots} slots, so the job will wait until it has {options.parallelism}.")
    jars = options.job_server_jar or _runner_jars(
        options.local_version if options.is_local else cluster.version(), tell
    )
    endpoint, names_known_to_java = stack.enter_context(job_server(folder, local_port, jars))
    _check_flags(options.flags, {*options.names_known_to_python, *names_known_to_java})
    return cluster, endpoint


def _pipeline(settings: Settings, options: _Options, cluster: Cluster, endpoint: str, workers: str) -> Any:
    """Build the job's pipeline. The user's flags overrule our defaults, but not what the job relies on."""
    defaults = _DEFAULTS | {"sdk_worker_parallelism": _STAGES * options.parallelism, "environment_config": workers}
    fixed = {
        "job_name": options.job_name,
        "job_endpoint": endpoint,
        "flink_master": "[local]" if options.is_local else cluster.url.partition("://")[2].rstrip("/"),
        "parallelism": options.parallelism,
        "max_parallelism": options.key_groups,
    }
    flags = [*_as_flags(defaults), *options.flags, *_as_flags(fixed), "--streaming", "--no_save_main_session"]
    pipeline = beam.Pipeline(PortableRunner(), PipelineOptions(flags))
    worker = WorkerHandle.without_secrets(settings, slot_names(options.parallelism, options.key_groups))
    build(pipeline, worker, Reading(_POLL_SECONDS))
    return pipeline


def _watch(
    cluster: Cluster, job: str, tell: Callable[[str], None], is_done: Callable[[], bool], is_lost: Callable[[], bool]
) -> None:
    """Report the job's failures until it ends or `is_done`. Wait through an outage, unless the job `is_lost`."""
    told: set[int] = set()
    while not STOPPING.wait(1):
        try:
            if _has_ended(cluster, job, told, tell) or is_done():
                return
        except Outage as outage:
            if is_lost():
                raise LabelsieveError("Flink gave up on the job, or its process ended") from None
            tell(f"Waiting: {outage}")
            STOPPING.wait(5)


def _has_flag(flags: Sequence[str], name: str) -> bool:
    return any(flag.startswith(f"--{name}") for flag in flags)


def _runner_jars(flink_version: str, tell: Callable[[str], None]) -> str:
    if not jar_folder(runner := runner_for(flink_version)).exists():
        tell(f"Fetching Beam's runner for Flink {flink_version} with Maven, once (170 MB).")
    return class_path(runner)


def _job_name(settings: Settings) -> str:
    """Return a name that is the same for every run on the same topics."""
    return f"labelsieve-{xxh3_64_hexdigest(f'{settings.bootstrap_servers} {settings.topic_prefix}'.encode())[:8]}"


def _as_flags(options: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items()]


def _check_flags(flags: Sequence[str], known: Collection[str]) -> None:
    """Refuse an unknown flag. Beam would drop it, and it may be a misspelt spending cap."""
    for flag in flags:
        if (named := re.match(r"--([^=]*)", flag)) and named[1] not in known:
            raise LabelsieveError(f"--{named[1]} is an option of neither labelsieve nor Beam's Flink runner")


def _is_running(result: Any) -> bool:
    try:
        return result.state not in ("FAILED", "DONE", "CANCELLED")
    except grpc.RpcError:
        return False


def _find_job(cluster: Cluster, name: str, result: Any) -> str:
    """Wait until Flink lists the job, and return its id."""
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
    """Return whether the job has ended. Tell of failures not yet in `told`, and raise one that no restart can mend."""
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
