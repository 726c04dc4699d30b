"""The `labelsieve` program in a process that can be killed and started again."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

from labelsieve.cli.main import main

# Forked from a process that has done the imports, so that kills fall on the work and not on Python's start.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["labelsieve.pipelines.flink.worker_log", "labelsieve.pipelines.streaming", "kafka", "psycopg", __name__]
)


class Copy:
    """Outside `wait`, it is an error for the program to end by itself."""

    def __init__(self, arguments: list[str], variables: dict[str, str], log: Path) -> None:
        self._arguments, self._variables, self._log = arguments, variables, log
        self.start()

    def start(self) -> None:
        self._log.write_bytes(b"")
        self._process = _PROCESSES.Process(target=_run, args=(self._arguments, self._variables, self._log))
        self._process.start()

    def reshard(self, shards: int) -> None:
        """It takes effect at the next start."""
        self._variables = self._variables | {"LABELSIEVE_SHARDS": str(shards)}

    def wait_until_running(self) -> None:
        while b"Running on" not in self._log.read_bytes():
            self.check(None)
            time.sleep(0.02)

    def wait(self) -> None:
        self._process.join()
        self.check(0)

    def kill(self) -> str:
        self.check(None)
        self.discard()
        return "the job"

    def discard(self) -> None:
        self._process.kill()
        self._process.join()

    def diagnosis(self) -> str:
        """The program's log, which ends with where each of its threads is."""
        assert self._process.pid
        os.kill(self._process.pid, signal.SIGUSR1)
        time.sleep(1)
        return self._log.read_text()

    def check(self, exit_code: int | None) -> None:
        if self._process.exitcode != exit_code:
            sys.exit(f"The job ended with status {self._process.exitcode}:\n{self._log.read_text()}")


def _run(arguments: list[str], variables: dict[str, str], log: Path) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    faulthandler.register(signal.SIGUSR1)
    os.environ.update(variables)
    sys.argv[1:] = arguments
    main()
