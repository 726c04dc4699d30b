"""The job on a Flink cluster whose processes can be killed and started again."""

import itertools
import random
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tools.benchmarks.faults.job_copy import Copy
from tools.servers.flink import Flink, Workers

PARALLELISM = 4
_VICTIMS = ("a worker", "the task manager", "the worker pool", "the job manager", "a worker", "a worker")


class OnFlink:
    """Stands in for a `Copy`. Flink keeps no job through the loss of its job manager, so `run` is started again."""

    def __init__(self, arguments: list[str], variables: dict[str, str], log: Path) -> None:
        self._servers = ExitStack()
        self._flink = self._servers.enter_context(Flink(log.parent / "flink", slots=PARALLELISM))
        self._workers = self._servers.enter_context(Workers(log.parent / "workers", variables))
        self._run = Copy([*arguments, *self._flink.flags, *self._workers.flags], variables, log)
        self._victims = itertools.cycle(_VICTIMS)
        self._random = random.Random(0)
        self._killed = ""

    def kill(self) -> str:
        self.check(None)
        self._killed = next(self._victims)
        if self._killed == "a worker":
            # Those that read or run the stages have connections to the ledger.
            port = int(self._workers.spawn_options["env"]["LABELSIEVE_LEDGER"].split(":")[-1].split("/")[0])
            family = psutil.Process(self._workers.process.pid).children(recursive=True)
            self._random.choice([each for each in family if _talks_to(each, port)]).kill()
        else:
            self._server().stop(signal.SIGKILL)
        return self._killed

    def start(self) -> None:
        if self._killed != "a worker":
            self._server().start()
        if self._killed == "the job manager":
            self._run.discard()
            self._run.start()

    def reshard(self, shards: int) -> None:
        """It takes effect when `run` is next started."""
        self._run.reshard(shards)

    def wait_until_running(self) -> None:
        self._run.wait_until_running()

    def diagnosis(self) -> str:
        return self._run.diagnosis()

    def check(self, exit_code: int | None) -> None:
        self._run.check(exit_code)
        if self._flink.task_manager.process.poll() is not None:
            sys.exit(f"The task manager ended by itself:\n{self._flink.task_manager.log.read_text()[-3_000:]}")

    def discard(self) -> None:
        self._run.discard()
        self._servers.close()

    def _server(self):
        servers = {"the task manager": self._flink.task_manager, "the job manager": self._flink.job_manager}
        return servers.get(self._killed, self._workers)


def _talks_to(process: psutil.Process, port: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return any(link.raddr and link.raddr.port == port for link in process.net_connections())
    return False
