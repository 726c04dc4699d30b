"""Beam's job server, which turns the pipeline into a Flink job. Without a cluster it also runs that job."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

from ...schemas.errors import LabelsieveError
from .java import free_port
from .jvm import java_command, on_loopback, write_config
from .rest import Failure

_RECOVERY = {
    # Flink gives up after 30 failures with less than two minutes between one and the next.
    "restart-strategy.type": "exponential-delay",
    "restart-strategy.exponential-delay.max-backoff": "20 s",
    "restart-strategy.exponential-delay.reset-backoff-threshold": "2 min",
    "restart-strategy.exponential-delay.attempts-before-reset-backoff": 30,
    # The ledger holds the truth, so a checkpoint that an outage held up is no reason to restart.
    "execution.checkpointing.tolerable-failed-checkpoints": 2**31 - 1,
    # Chaining changes with the parallelism, and with it the ids by which a savepoint knows the operators.
    "pipeline.operator-chaining.enabled": False,
}


@contextmanager
def job_server(folder: Path, rest_port: int | None, jars: str) -> Iterator[tuple[str, set[str]]]:
    """Run the job server, and yield its address and the pipeline options that it takes.

    With a `rest_port`, it runs the job on a Flink of its own.
    """
    write_config(folder, _RECOVERY | (on_loopback(folder, rest_port) if rest_port else {}))
    port, log = free_port(), folder / "job-server.log"
    command = [
        *java_command("org.apache.beam.runners.flink.FlinkJobServerDriver", jars, runs_tasks=rest_port is not None),
        *("--job-host=127.0.0.1", f"--job-port={port}", "--artifact-port=0", "--expansion-port=-1"),
        *(f"--artifacts-dir={folder / 'artifacts'}", f"--flink-conf-dir={folder}"),
    ]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True) as java,
        grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.max_reconnect_backoff_ms", 200)]) as channel,
    ):
        ready = grpc.channel_ready_future(channel)
        while not ready.done():
            if java.poll() is not None:
                raise LabelsieveError(f"Beam's job server did not start: {Failure.of(log.read_text()).cause}")
            time.sleep(0.1)
        request = beam_job_api_pb2.DescribePipelineOptionsRequest()
        described = beam_job_api_pb2_grpc.JobServiceStub(channel).DescribePipelineOptions(request)
        yield f"127.0.0.1:{port}", {option.name for option in described.options}
