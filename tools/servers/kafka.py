"""Apache Kafka as one node that is both broker and controller."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from labelsieve.pipelines.flink.java import QUICK_START, class_path, free_port, program
from tools.servers.server import Server

_BROKER = "org.apache.kafka:kafka_2.13:4.1.2"


class Kafka(Server):
    """`protocol` is that of the clients' listener, and `properties` are added to the broker's own.

    `plug_ins` are Java source files of classes that the properties name.
    """

    # A broker recovers from this, and a clean stop with many partitions takes half a minute.
    stop_signal = signal.SIGKILL

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        protocol: str = "PLAINTEXT",
        properties: dict[str, object] | None = None,
        plug_ins: Sequence[Path] = (),
    ) -> None:
        super().__init__(folder, port)
        self._plug_ins = plug_ins
        self.address = f"127.0.0.1:{self.port}"
        controller = f"127.0.0.1:{free_port()}"
        self._log_start = 0
        self._properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "INNER",
            "listeners": f"CLIENT://{self.address},INNER://127.0.0.1:{free_port()},CONTROLLER://{controller}",
            "listener.security.protocol.map": f"CLIENT:{protocol},INNER:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": self.folder / "data",
            "log.cleaner.dedupe.buffer.size": 2**22,
            "log.cleaner.backoff.ms": 500,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        } | (properties or {})

    def prepare(self) -> list[str]:
        if self._plug_ins:
            compiler = [program("javac", "a JDK"), "-cp", class_path(_BROKER), "-d", self.folder]
            subprocess.run([*compiler, *self._plug_ins], check=True)
        java = self._java()
        config = self.folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self._properties.items()))
        if not (self.folder / "data" / "meta.properties").exists():
            formatting = ["kafka.tools.StorageTool", "format", "--cluster-id", "labelsieve-local", "--config", config]
            subprocess.run([*java, *formatting], check=True, capture_output=True)
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        return [*java, "kafka.Kafka", str(config)]

    def ready(self) -> bool:
        return b"Kafka Server started" in self.log.read_bytes()[self._log_start :]

    def tool(self, name: str, *arguments: str) -> None:
        """Run one of Kafka's command classes against this broker."""
        subprocess.run([*self._java(), name, "--bootstrap-server", self.address, *arguments], check=True)

    def _java(self) -> list[str]:
        classes = f"{class_path(_BROKER)}{os.pathsep}{self.folder}"
        return [program("java", "Java 17"), "-Xmx1g", *QUICK_START, "-cp", classes]
