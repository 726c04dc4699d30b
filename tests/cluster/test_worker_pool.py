"""The pool of workers, spoken to as Beam's runner speaks to it."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import psutil
import pytest
from apache_beam.portability.api import beam_fn_api_pb2 as api
from apache_beam.portability.api import beam_fn_api_pb2_grpc as services

from labelsieve.pipelines.flink.java import free_port
from tests.support.command import wait_for
from tests.support.servers import in_background

pytestmark = [pytest.mark.slow, pytest.mark.flink]


class Runner(services.BeamFnControlServicer):
    """One job's end of the control stream."""

    def __init__(self):
        self.instructions, self.connected = queue.Queue(), threading.Event()

    def Control(self, responses, _):
        self.responses = responses
        self.connected.set()
        yield from iter(self.instructions.get, None)

    def is_answered(self):
        self.instructions.put(api.InstructionRequest(instruction_id="1", register=api.RegisterRequest()))
        return next(self.responses, None) is not None


@contextmanager
def job_with_a_worker(pool):
    runner, server = Runner(), grpc.server(ThreadPoolExecutor(2))
    services.add_BeamFnControlServicer_to_server(runner, server)
    endpoint = {"url": f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"}
    server.start()
    try:
        pool.StartWorker(api.StartWorkerRequest(worker_id="1-1", control_endpoint=endpoint), wait_for_ready=True)
        assert runner.connected.wait(60)
        yield runner
    finally:
        runner.instructions.put(None)
        server.stop(0)


def test_a_job_that_stops_ends_its_own_worker_and_not_another_jobs_with_the_same_id(tmp_path):
    port, ledger = free_port(), f"postgresql://job@127.0.0.1:{free_port()}/unused"
    with (
        in_background(tmp_path / "log", "workers", "--port", port, "--ledger", ledger) as process,
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        pool = services.BeamFnExternalWorkerPoolStub(channel)

        def processes():
            return set(psutil.Process(process.pid).children(recursive=True))

        with job_with_a_worker(pool) as first:
            before = processes()
            with job_with_a_worker(pool) as second:
                [theirs] = processes() - before
                first.instructions.put(None)
                pool.StopWorker(api.StopWorkerRequest(worker_id="1-1"))
                wait_for(lambda: before - processes(), 10, "the first job's worker to end")
                assert theirs.is_running()
                assert second.is_answered()
