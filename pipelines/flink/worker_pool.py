"""Starts the Python processes that a Flink task manager on this host asks for."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc
from apache_beam.runners.worker.sdk_worker import SdkHarness

from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ...transforms.worker import lend_secrets

PORT = 50_000
_WATCH_SECONDS = 0.2
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    "MALLOC_ARENA_MAX": "1",
}
"""Beam copies each 10 MB of records several times, and glibc would ask the kernel for new pages every time."""


@contextmanager
def worker_pool(settings: Settings, port: int = PORT) -> Iterator[str]:
    """Run a pool, and yield its address.

    Beam's own pool runs code for any host that asks; this one listens on loopback only.
    """
    pool = _Pool(settings)
    server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0)])
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    try:
        port = server.add_insecure_port(f"127.0.0.1:{port}")
    except RuntimeError:
        raise LabelsieveError(f"the workers cannot listen on port {port}; is it in use?") from None
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()
        pool.close()


class _Pool:
    """The gRPC service through which Flink starts and stops workers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._workers: list[BaseProcess] = []
        self._lock = threading.Lock()
        # The matrices are small: more threads only spin, and would make results depend on the machine.
        os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
        os.environ.update(_KEEP_FREED_MEMORY | os.environ)
        # Workers are forked from one process that has done the imports, so they share its memory and start at once.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(
            [f"{__package__}.worker_log", __name__, "labelsieve.pipelines.streaming", "kafka", "psycopg"]
        )

    def StartWorker(self, request: Any, _: Any) -> Any:
        arguments = self._settings, request.control_endpoint.url, request.worker_id
        worker = self._processes.Process(target=_work, args=arguments)
        with self._lock:
            worker.start()
            self._workers = [*(earlier for earlier in self._workers if earlier.is_alive()), worker]
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, *_: Any) -> Any:
        """Do nothing: the runner has closed the worker's control stream by now, and that ends the worker.

        The request holds only an id, and every job numbers its workers alike, so it could mean another job's.
        """
        return beam_fn_api_pb2.StopWorkerResponse()

    def close(self) -> None:
        with self._lock:
            for worker in self._workers:
                worker.kill()


def _work(settings: Settings, control_address: str, name: str) -> None:
    """Be one worker. Nothing needs saving on the way out, since a transaction is committed whole or not at all."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    lend_secrets(settings)
    # Small messages set off full collections, which need not scan the loaded libraries.
    gc.freeze()
    try:
        harness = SdkHarness(control_address, worker_id=name)
        threading.Thread(target=_exit_when_unwanted, args=[harness], daemon=True).start()
        harness.run()
    finally:
        os._exit(0)


def _exit_when_unwanted(harness: SdkHarness) -> None:
    """End this process when the pool or the control stream ends.

    Beam would wait for its bundles, which an outage can hold for ever.
    """
    pool = multiprocessing.parent_process()
    while pool and pool.is_alive() and harness._alive:
        pool.join(_WATCH_SECONDS)
    os._exit(0)
