"""What the servers share: a folder, a log, and a process that can be stopped, killed and started again."""

import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from labelsieve.pipelines.flink.java import free_port
from labelsieve.schemas.errors import LabelsieveError

_START_SECONDS = 180


def free_ports(count: int) -> list[int]:
    """Held all at once, because `free_port` may give the same one twice."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Server(ABC):
    """Its data outlives `stop`, so `start` may be called again. Raises NotInstalled if it cannot be had."""

    stop_signal = signal.SIGTERM

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.folder = folder.absolute()
        self.port = port or free_port()
        self.log = self.folder / "server.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.spawn_options: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def prepare(self) -> list[str]:
        """Write what the server needs into its folder, and return its command."""

    def ready(self) -> bool:
        return self._port_is_taken()

    def start(self) -> None:
        name = type(self).__name__
        if self._port_is_taken():
            raise LabelsieveError(f"{name} cannot start: port {self.port} is in use")
        self.folder.mkdir(parents=True, exist_ok=True)
        command = self.prepare()
        with self.log.open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches only the owner, which stops servers in order.
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True, **self.spawn_options
            )
        deadline = time.monotonic() + _START_SECONDS
        try:
            while not self.ready():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise LabelsieveError(f"{name} did not start; {self.log} ends: {self.log.read_text()[-2_000:]}")
                time.sleep(0.1)
        except BaseException:
            self.stop()
            raise

    def stop(self, how: signal.Signals | None = None) -> None:
        if process := self.process:
            self.process = None
            process.send_signal(how or self.stop_signal)
            try:
                process.communicate(timeout=60)
            finally:
                process.kill()

    def _port_is_taken(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
